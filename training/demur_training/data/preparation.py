"""From the user's paths to checked, encoded examples that each have a role."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import JsonValue

from demur.base.arrays import Indices
from demur.base.errors import DataError, SettingsError
from demur.bundle import Manifest
from demur.bundle.seen import SOURCE, checksum
from demur.data import (
    Dataset,
    Source,
    SourceLike,
    as_source,
    held_out_parts,
    read_for_model,
    read_for_training,
)
from demur.data.checks import ColumnChoices, Inspected, infer_schema, inspect, narrow_schema
from demur.data.checks.groups import grouped, with_group
from demur.data.disk_array import DiskArray
from demur.data.readers.paths import holds_images
from demur.data.weights import read_weights
from demur.inputs import Batch, InputSchema, InputWarning, TableSchema, columns_of
from demur.inputs.table.cells import name_key
from demur.selection.drift import warning_shares
from demur_training.data.combining import Datasets, combine
from demur_training.data.examples import Examples, encode_examples, summarise
from demur_training.data.options import Options, TrainingOptions
from demur_training.data.splits import Roles, Sources, assign_roles, calibration_size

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
        check_has_order(self.training if self.validation is None else self.validation, options)
        category = options.category if isinstance(options, TrainingOptions) else ()
        return read_as_told(self.training, options, category=category)

    def read_others(self, training: Dataset, schema: InputSchema, options: Options) -> Datasets:
        """Read the rest as a model of this schema would."""
        classes = sorted(set(filter(None, training.labels)))

        def read(source: Source) -> Dataset:
            data = read_for_model(
                source, schema, labelled=True, group=options.group, classes=classes
            )
            return grouped(data, schema, ungrouped=options.ungrouped)

        validation = None if self.validation is None else read(self.validation)
        calibration = None if self.calibration is None else read(self.calibration)
        added, unlabeled = [read(source) for source in self.added], None
        if self.unlabeled is not None:
            unlabeled = read_for_model(self.unlabeled, schema, labelled=False)
        for dataset in added:
            if not any(dataset.labels):
                raise DataError(f"--add: {dataset.path} has no labels")
        return Datasets(training, validation, unlabeled, added, calibration)


def read_as_told(source: Source, options: Options, **more: Any) -> Dataset:
    """`read_for_training`, with the options that `train` and `wrap` share."""
    told = options.model_dump(include={"target", "has_header", "drop", "group"})
    return read_for_training(source, **told, **more)


def check_has_order(source: Source, options: Options) -> None:
    is_folder = isinstance(source, Path) and source.is_dir() and holds_images(source)
    if options.split == "ordered" and is_folder:
        raise SettingsError("a folder has no order; for --split ordered, list the images in a CSV")


@dataclass(frozen=True)
class ExistingModel:
    """The classes of a model that is already trained. Its schema's categories are kept too."""

    classes: tuple[str, ...]
    class_of: Mapping[str, int]  # For each label of the data. -1 where the model lacks it.


@dataclass(frozen=True)
class Divided:
    """All the examples, where each came from, and what it is for. The schema may still change."""

    datasets: Datasets
    options: Options
    examples: Inspected
    sources: Sources
    roles: Roles
    training_inputs: int  # The first so many examples are the training file's, copies included.

    def encode(self, schema: InputSchema, *, keeps_categories: bool = False) -> "Prepared":
        examples = self.examples
        if not isinstance(examples, Examples):  # Tensors too large for memory are made already.
            # From the pool alone, so that calibration cases meet the schema as new inputs will.
            dataset, pool = examples.dataset, examples.rows[self.roles.pool].tolist()
            narrowed = narrow_schema(schema, dataset, pool)
            schema = _same_categories(narrowed, schema) if keeps_categories else narrowed
            examples = encode_examples(examples, with_group(schema, dataset))
        fields: dict[str, Any] = vars(self) | {"examples": examples}
        return Prepared(**fields)


@dataclass(frozen=True)
class Prepared(Divided):
    """The same, with their tensors."""

    examples: Examples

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
    dataset: Dataset,
    schema: InputSchema,
    options: Options,
    out: Path,
    existing: ExistingModel | None = None,
) -> Prepared:
    """Divide and encode one data set, for a schema that is settled."""
    keep = list(dataset.columns) if existing else []  # What it reads is not ours to question.
    divided = divide(Paths(dataset.source), dataset, schema, options, out, keep, existing)
    return divided.encode(schema, keeps_categories=existing is not None)


def divide(
    paths: Paths,
    training: Dataset,
    schema: InputSchema,
    options: Options,
    out: Path,
    keep: Sequence[str] = (),
    existing: ExistingModel | None = None,
) -> Divided:
    """Check and split the data. Large tensors go on the disk of `out`.

    The columns in `keep` are not checked for leaks.
    """
    training = grouped(training, schema, ungrouped=options.ungrouped)
    schema = with_group(schema, training)
    others = paths.read_others(training, schema, options)  # First, so that a slip costs no time.
    weights = read_weights(others.to_calibrate_on)
    on_disk = None
    warnings: list[tuple[InputWarning, ...]] = []
    if schema.is_large:
        scratch = next(parent for parent in out.resolve().parents if parent.exists())
        on_disk = DiskArray(schema.synthetic(np.random.default_rng(0)).tensor, scratch)

    def collect(batch: Batch) -> None:
        if on_disk is not None:
            warnings.extend(batch.warnings)
            for tensor in batch.tensor:
                on_disk.append(tensor)

    # Of data that comes split, an existing model is given the test part itself.
    test_parts = [] if existing else held_out_parts(paths.training)
    first = inspect(
        training,
        schema,
        logger.warning,
        keep=keep,
        against=test_parts,
        is_whole=not others.added,
        collect=collect,
    )
    data, sources = combine(first, others, weights, collect)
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
    if on_disk is not None:
        data = Examples(**vars(data), tensors=on_disk, warnings=warnings, texts=[None] * len(data))
    return Divided(others, options, data, sources, roles, len(first))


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
