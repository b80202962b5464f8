"""From the user's paths to checked, encoded examples that each have a role."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import JsonValue

from demur.base.arrays import Floats, Indices
from demur.base.errors import DataError, SettingsError, listing
from demur.bundle import Manifest
from demur.bundle.seen import SOURCE, checksum
from demur.data import (
    Dataset,
    Source,
    SourceLike,
    as_source,
    class_indices,
    held_out_parts,
    read_for_model,
    read_for_training,
)
from demur.data.checks import ColumnChoices, Inspected, infer_schema, inspect, narrow_schema
from demur.data.checks.groups import grouped, with_group
from demur.data.checks.repeats import pair_copies
from demur.data.disk_array import DiskArray
from demur.data.labels import new_classes
from demur.data.readers.paths import holds_images
from demur.data.weights import is_export, read_weights
from demur.inputs import Batch, InputSchema, TableSchema, columns_of
from demur.inputs.table.cells import name_key
from demur.inputs.table.columns import NumberColumn
from demur.selection.drift import warning_shares
from demur.selection.reviewed import thin
from demur_training.data.examples import Examples, cells_of, encode_examples, join, summarise
from demur_training.data.options import Options, TrainingOptions
from demur_training.data.splits import Roles, Sources, assign_roles, calibration_size, no_rows

logger = logging.getLogger(__name__)

_MAX_CALIBRATION_CASES = 10_000


@dataclass(frozen=True)
class Paths:
    """The user's data sets, as files or as DataFrames."""

    training: Source
    validation: Source | None = None
    unlabeled: Source | None = None
    added: tuple[Source, ...] = ()
    calibration: Source | None = None  # In place of a part of the others.

    @classmethod
    def given(
        cls,
        training: SourceLike,
        validation: SourceLike | None,
        unlabeled: SourceLike | None,
        added: SourceLike | Sequence[SourceLike] | None,
    ) -> Self:
        """From the arguments of `train`."""
        several = added if isinstance(added, list | tuple) else [added]
        return cls(
            as_source(training),
            None if validation is None else as_source(validation),
            None if unlabeled is None else as_source(unlabeled),
            tuple(as_source(each) for each in several if each is not None),
        )

    def read_training(self, options: Options) -> Dataset:
        """Read the training data, whose schema is not yet known."""
        source = self.training if self.validation is None else self.validation
        is_folder = isinstance(source, Path) and source.is_dir() and holds_images(source)
        if options.split == "ordered" and is_folder:
            raise SettingsError(
                "a folder has no order; for --split ordered, list the images in a CSV"
            )
        return read_for_training(
            self.training,
            options.target,
            has_header=options.has_header,
            drop=options.drop,
            group=options.group,
            category=options.category if isinstance(options, TrainingOptions) else (),
        )


@dataclass(frozen=True)
class Datasets:
    """What `Paths` holds, once it is read."""

    training: Dataset
    validation: Dataset | None
    unlabeled: Dataset | None
    added: Sequence[Dataset]
    calibration: Dataset | None

    @classmethod
    def read(cls, paths: Paths, training: Dataset, schema: InputSchema, options: Options) -> Self:
        classes = sorted(set(filter(None, training.labels)))

        def read(source: Source) -> Dataset:
            data = read_for_model(
                source, schema, labelled=True, group=options.group, classes=classes
            )
            return grouped(data, schema, ungrouped=options.ungrouped)

        unlabeled = paths.unlabeled
        datasets = cls(
            training=training,
            validation=None if paths.validation is None else read(paths.validation),
            unlabeled=None
            if unlabeled is None
            else read_for_model(unlabeled, schema, labelled=False),
            added=[read(source) for source in paths.added],
            calibration=None if paths.calibration is None else read(paths.calibration),
        )
        for dataset in datasets.added:
            if not any(dataset.labels):
                raise DataError(f"--add: {dataset.path} has no labels")
        return datasets

    @property
    def to_calibrate_on(self) -> Dataset:
        return self.calibration or self.validation or self.training


@dataclass(frozen=True)
class ExistingModel:
    """The classes of a model that is already trained. Its schema's categories are kept too."""

    classes: tuple[str, ...]
    class_of: Mapping[str, int]  # For each label of the data. -1 where the model lacks it.


@dataclass(frozen=True)
class Prepared:
    """All the examples, where each came from, and what it is for."""

    datasets: Datasets
    options: Options
    examples: Examples
    sources: Sources
    roles: Roles
    training_inputs: int  # The first so many examples are the training file's, copies included.

    @property
    def calibration_source(self) -> Dataset:
        return replace(self.examples.dataset, path=self.datasets.to_calibrate_on.path)

    def manifest(self, **settings: JsonValue) -> Manifest:
        """Describe the data and the options, with any further `settings`."""
        given, roles, examples = self.datasets, self.roles, self.examples
        parts: dict[str, tuple[Dataset | None, Indices]] = {
            "training": (given.training, roles.untrusted if given.validation else roles.split.pool),
            "validation": (given.validation, roles.trusted),
            "unlabeled": (given.unlabeled, roles.unlabeled),
            "added": (given.added[-1] if given.added else given.to_calibrate_on, roles.added),
            "calibration": (given.to_calibrate_on, roles.split.calibration),
        }
        return Manifest(
            classes=examples.classes,
            input=examples.schema,
            data={
                role: summarise(dataset, examples.digests[rows], examples.labels[rows])
                for role, (dataset, rows) in parts.items()
                if dataset and len(rows)
            },
            warnings=warning_shares([examples.warnings[row] for row in roles.split.calibration]),
            settings={
                **settings,
                **self.options.model_dump(mode="json"),
                SOURCE: [*checksum(examples.digests[: self.training_inputs])],
                "demur": version("demur"),
            },
        )


@dataclass(frozen=True)
class Divided:
    """Checked examples that have their roles, while the schema may still change."""

    datasets: Datasets
    options: Options
    data: Inspected
    sources: Sources
    roles: Roles
    training_inputs: int
    on_disk: DiskArray | None  # The tensors, where they are slow to make.

    def encode(self, schema: InputSchema, *, keeps_categories: bool = False) -> Prepared:
        data = self.data
        if self.on_disk is not None:
            examples = Examples(
                **vars(data),
                tensors=self.on_disk,
                warnings=[()] * len(data),
                texts=[None] * len(data),
            )
        else:
            # From the pool alone, so that calibration cases meet the schema as new inputs will.
            narrowed = narrow_schema(schema, data.dataset, data.rows[self.roles.pool].tolist())
            schema = _same_categories(narrowed, schema) if keeps_categories else narrowed
            examples = encode_examples(data, with_group(schema, data.dataset))
        return Prepared(
            self.datasets, self.options, examples, self.sources, self.roles, self.training_inputs
        )


def table_schema(dataset: Dataset, options: TrainingOptions) -> TableSchema:
    """Choose the columns and their types, without a look at the labels."""
    if options.backbone or options.image_size:
        raise SettingsError("--backbone and --image-size are for images")
    drop, keep = options.drop, options.keep
    if options.columns:
        keep, wanted = options.columns, set(map(name_key, options.columns))
        drop = tuple(name for name in dataset.columns if name_key(name) not in wanted)
    choices = ColumnChoices(drop, keep, options.category, options.number, options.text)
    return infer_schema(dataset, logger.warning, choices, has_header=options.has_header)


def prepare(
    paths: Paths,
    training: Dataset,
    schema: InputSchema,
    options: Options,
    out: Path,
    *,
    keep: Sequence[str] = (),
    existing: ExistingModel | None = None,
) -> Prepared:
    """Divide and encode the data, for a schema that is settled."""
    divided = divide(paths, training, schema, options, out, keep=keep, existing=existing)
    return divided.encode(schema, keeps_categories=existing is not None)


def divide(
    paths: Paths,
    training: Dataset,
    schema: InputSchema,
    options: Options,
    out: Path,
    *,
    keep: Sequence[str] = (),
    existing: ExistingModel | None = None,
) -> Divided:
    """Check and split the data. Tensors that are slow to make go on the disk of `out`.

    The columns in `keep` are not checked for leaks.
    """
    training = grouped(training, schema, ungrouped=options.ungrouped)
    schema = with_group(schema, training)
    others = Datasets.read(paths, training, schema, options)  # First, so that a slip costs no time.
    weights = read_weights(others.to_calibrate_on)
    on_disk = None
    if schema.is_large:
        scratch = next(parent for parent in out.resolve().parents if parent.exists())
        on_disk = DiskArray(schema.synthetic(np.random.default_rng(0)).tensor, scratch)

    def collect(batch: Batch) -> None:
        if on_disk is not None:
            for tensor in batch.tensor:
                on_disk.append(tensor)

    # Of data that comes split, an existing model is given the test part itself.
    test_parts = [] if existing else held_out_parts(training.path)
    first = inspect(
        training, schema, logger.warning, keep=keep, against=test_parts, collect=collect
    )
    data, sources = _with_other_sources(first, others, weights, collect)
    size = _half if existing else calibration_size
    is_ordered = options.split == "ordered"
    roles = assign_roles(data, sources, ordered=is_ordered, seed=options.seed, size=size)
    if others.unlabeled and not len(roles.unlabeled):
        raise DataError(
            f"--unlabeled: {others.unlabeled.path} has no inputs besides calibration cases"
        )
    if existing:
        numbers = np.array([existing.class_of[name] for name in data.classes], np.int64)
        data = replace(data, classes=existing.classes, labels=numbers[data.labels])
    return Divided(others, options, data, sources, roles, len(first), on_disk)


def _half(clusters: int) -> int:
    """An existing model spares more for calibration: the rest has only a few numbers to fit."""
    return min(clusters // 2, _MAX_CALIBRATION_CASES)


def _same_categories(narrowed: InputSchema, original: InputSchema) -> InputSchema:
    """Take only ranges and missing values from the narrowed schema."""
    columns = tuple(
        own.model_copy(update={"has_missing": found.has_missing})
        if own.type == "category"
        else found
        for own, found in zip(columns_of(original), columns_of(narrowed), strict=True)
    )
    return original.model_validate(dict(original) | {"columns": columns})


def _with_other_sources(
    training: Inspected, others: Datasets, weights: Floats, collect: Callable[[Batch], None]
) -> tuple[Inspected, Sources]:
    """Return all the examples as one data set. A label that is absent or no class is -1.

    `weights` are those of the data set that calibration draws on.
    """
    reviewed = [*others.added]
    if others.calibration and others.validation and is_export(others.validation):
        reviewed.append(others.validation)
    training = replace(training, classes=_with_new_classes(training.classes, reviewed))
    parts = [training]

    def place(part: Inspected, which: Indices) -> Indices:
        start = sum(map(len, parts))
        parts.append(part)
        return start + which

    sources = Sources(training.cases)
    if not others.validation and not others.calibration:
        sample, rest = _fair_sample(training, training.cases, weights)
        sources = Sources(sample, added=rest)
    if others.validation:
        part, sample = _read_labelled(training, others.validation, collect)
        rest = no_rows()
        if not others.calibration:
            sample, rest = _fair_sample(part, sample, weights)
        places = place(part, np.arange(len(part)))
        sources = replace(sources, validation=places[sample], added=places[rest])
    if others.unlabeled:
        part = _read_like(training, others.unlabeled, collect)
        sources = replace(sources, unlabeled=place(part, part.cases))
    later, added = np.empty(0, np.uint64), [sources.added]
    for dataset in reversed(others.added):  # Where exports overlap, the later label is corrected.
        part, labelled = _read_labelled(training, dataset, collect)
        fresh = labelled[pair_copies(part.schema, later, part.digests[labelled]) < 0]
        later = np.append(later, part.digests[fresh])
        added.insert(1, place(part, fresh))
    sources = replace(sources, added=np.concatenate(added))
    if others.calibration:
        part, labelled = _read_labelled(training, others.calibration, collect)
        sample, _ = _fair_sample(part, labelled, weights)
        sources = replace(sources, calibration=place(part, sample))
    return join(parts), sources


def _with_new_classes(classes: tuple[str, ...], added: Sequence[Dataset]) -> tuple[str, ...]:
    labels = [label for dataset in added for label in dataset.labels if label is not None]
    new, counts = new_classes(labels, classes), Counter(labels)
    if new:
        logger.warning(
            "The added data brings new classes, with %d cases: %s. Correct any that is a slip. "
            "Thresholds and bounds allow for a class only if the calibration cases have it too.",
            sum(counts[label] for label in new),
            listing(new),
        )
    return (*classes, *new)


def _read_labelled(
    training: Inspected, dataset: Dataset, collect: Callable[[Batch], None]
) -> tuple[Inspected, Indices]:
    """Return the readable inputs, and the places among them of the cases that have a label."""
    part = _read_like(training, dataset, collect)
    rows, names = dataset.labelled_rows()
    labels = np.full(len(dataset), -1)
    labels[rows] = class_indices(names, training.classes, may_be_new=is_export(dataset))
    return replace(part, labels=labels[part.rows]), part.cases[np.isin(part.rows[part.cases], rows)]


def _fair_sample(data: Inspected, cases: Indices, weights: Floats) -> tuple[Indices, Indices]:
    """Of an export's cases, return a sample of the traffic, and the others that have a class."""
    by_label = np.argsort(data.labels[cases], kind="stable")
    sample = cases[thin(weights[data.rows[cases]], by_label)]
    if len(sample) < len(cases):
        logger.info(
            "By their weights, these %d reviewed cases make a sample of the traffic with %d",
            len(cases),
            len(sample),
        )
    rest = np.setdiff1d(cases, sample)
    return sample, rest[data.labels[rest] >= 0]


def _read_like(
    training: Inspected, dataset: Dataset, collect: Callable[[Batch], None]
) -> Inspected:
    def report(finding: str) -> None:
        logger.warning("%s: %s", dataset.path, finding)

    part = inspect(dataset, training.schema, report, labelled=False, collect=collect)
    for column in columns_of(training.schema):
        if column.type == "number" and _is_on_another_scale(column, part):
            report(
                f"Most values of {column.name!r} lie outside the training data's range, "
                f"{column.minimum:g} to {column.maximum:g}. Check its unit and decimal mark."
            )
    return replace(part, classes=training.classes, labels=np.full(len(part), -1))


def _is_on_another_scale(column: NumberColumn, part: Inspected) -> bool:
    """These values widen the range that serving checks, so nothing later would notice."""
    cells = cells_of(part.dataset, column)
    values = np.array([column.encode(cells[row])[0] for row in part.rows.tolist()])
    outside = (values < column.minimum) | (values > column.maximum)
    return bool(outside.sum() > np.isfinite(values).sum() / 2)
