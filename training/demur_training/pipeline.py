"""The whole of training, from a user's data to a bundle."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import ValidationError

from demur.bundle import Bundle, Manifest, check_destination, write_bundle
from demur.bundle.manifest import sha256
from demur.checks import inspect
from demur.datasets import Dataset, held_out_parts, read_for_training
from demur.datasets.disk_array import DiskArray
from demur.errors import BundleError, SettingsError, describe, suggestion
from demur.inputs import ImageSchema, TableSchema
from demur.runtime.devices import DeviceName
from demur.runtime.model import MAX_BATCH_SIZE, Model
from demur.scoring import ScoredData
from demur.selection.scores import Outcomes
from demur_training.data.examples import Examples, image_examples, summarise, table_examples
from demur_training.data.splits import Split, split_examples
from demur_training.devices import training_device
from demur_training.export import check_parity, export_graphs
from demur_training.fitting.crossfit import cross_fit
from demur_training.fitting.trainer import Job
from demur_training.methods import METHODS
from demur_training.networks import choose_architecture
from demur_training.networks.quantised import QuantisedBackbone
from demur_training.options import Options
from demur_training.report import render_report
from demur_training.scorer.assembly import assemble
from demur_training.scorer.graphs import Classifier, UScorer
from demur_training.workspace import Workspace

logger = logging.getLogger(__name__)


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    target: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    group: str | None = None,
    split: Literal["random", "ordered"] = "random",
    has_header: bool = True,
    backbone: str | None = None,
    image_size: int | None = None,
    fine_tune: bool = False,
    int8: bool = False,
    method: str = "revar",
    epochs: int | None = None,
    seed: int = 0,
    examples: bool = False,
    device: DeviceName = "auto",
) -> Path:
    """Train on `data`, write a bundle to `out` and return its path.

    The arguments are those of `demur train`. Repeating an interrupted call resumes it.
    """
    if method not in METHODS:
        raise SettingsError(f"there is no method {method!r}; {suggestion(method, METHODS)}")
    try:
        options = Options(
            target=target,
            drop=drop,
            keep=keep,
            group=group,
            split=split,
            has_header=has_header,
            backbone=backbone,
            image_size=image_size,
            fine_tune=fine_tune,
            int8=int8,
            method=method,
            epochs=epochs,
            seed=seed,
        )
    except ValidationError as error:
        raise SettingsError(describe(error)) from error
    folder = Path(out)
    check_destination(folder)
    with training_device(device) as where, _disk_errors(folder):
        _train(Path(data), folder, options, where, show_examples=examples)
    return folder


def _train(
    data: Path, out: Path, options: Options, device: torch.device, *, show_examples: bool
) -> None:
    if options.split == "ordered" and data.is_dir():
        raise SettingsError("a folder has no order; for --split ordered, list the images in a CSV")
    dataset = read_for_training(
        data, options.target, has_header=options.has_header, drop=options.drop, group=options.group
    )
    architecture = choose_architecture(dataset, options)
    scratch = next(parent for parent in out.resolve().parents if parent.exists())
    examples, split = _prepare(dataset, architecture.schema, options, held_out_parts(data), scratch)
    manifest = _manifest(examples, split, options)
    logger.info(
        "%d classes; %d examples to learn from, and %d set aside for calibration",
        len(examples.classes),
        len(split.pool),
        len(split.calibration),
    )

    # Cached features go by position, so inputs that are in no split count too.
    workspace = Workspace(out, manifest.model_dump_json() + sha256(examples.digests.tobytes()))
    plan = architecture.plan(examples, split.pool, workspace, device)
    epochs = options.epochs or plan.recipe.epochs_for(len(split.pool))
    job = Job(plan, torch.from_numpy(examples.labels), epochs, options.seed, device, workspace)
    final, held_out = cross_fit(job, split, METHODS[options.method])
    classifier, scorer = assemble(final, held_out, plan.familiarity, options.seed)

    logger.info("Exporting to ONNX, checking against torch and calibrating")
    graphs, model = _export(classifier, scorer, plan.quantised, examples, split)
    scored = _calibrate(model, examples, split)
    bundle = Bundle(manifest, *graphs, scored.outcomes, np.unique(examples.digests[split.pool]))
    write_bundle(bundle, out, lambda stored: render_report(stored, scored, examples=show_examples))
    workspace.remove()


def _prepare(
    dataset: Dataset,
    schema: ImageSchema | TableSchema,
    options: Options,
    test_parts: list[Path],
    scratch: Path,
) -> tuple[Examples, Split]:
    """Check, split and encode the data. `scratch` is a folder with room for the images."""
    pixels = DiskArray(schema.synthetic(np.random.default_rng(0)).tensor, scratch)
    data = inspect(
        dataset,
        schema,
        logger.warning,
        keep=options.keep,
        against=test_parts,
        collect=lambda encoded: None if dataset.columns else pixels.append(encoded.tensor),
    )
    split = split_examples(data, ordered=options.split == "ordered", seed=options.seed)
    if dataset.columns:
        return table_examples(data, split.pool), split
    return image_examples(data, pixels), split


def _manifest(examples: Examples, split: Split, options: Options) -> Manifest:
    roles = {"training": split.pool, "calibration": split.calibration}
    return Manifest(
        classes=examples.classes,
        input=examples.schema,
        data={
            role: summarise(examples.dataset, examples.digests[rows], examples.labels[rows])
            for role, rows in roles.items()
        },
        settings={**options.model_dump(mode="json"), "demur": version("demur")},
    )


def _export(
    classifier: Classifier,
    scorer: UScorer,
    quantised: QuantisedBackbone | None,
    examples: Examples,
    split: Split,
) -> tuple[tuple[bytes, bytes], Model]:
    spread = split.pool[np.linspace(0, len(split.pool) - 1, 64).astype(int)]
    sample = torch.from_numpy(examples.tensors[spread])
    front = quantised or torch.nn.Identity()
    graphs = export_graphs(classifier, scorer, front(sample[:3]))
    if quantised:
        graphs = quantised.ahead_of(graphs[0]), graphs[1]
    # On the CPU whatever trained it: that is the reference for every other device.
    model = Model(*graphs, device="cpu")
    check_parity(model, lambda batch: classifier(front(batch)), scorer, sample)
    return graphs, model


def _calibrate(model: Model, examples: Examples, split: Split) -> ScoredData:
    rows = split.calibration
    batches = np.split(rows, range(MAX_BATCH_SIZE, len(rows), MAX_BATCH_SIZE))
    scores = [each for batch in batches for each in model.score(examples.encoded(batch))]
    outcomes = Outcomes.collect(scores, examples.labels[rows].tolist())
    return ScoredData(examples.dataset, examples.rows[rows], outcomes, examples.digests[rows])


@contextmanager
def _disk_errors(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BundleError(
            f"cannot write working files beside {out}: {error.strerror or error}; once that is "
            "mended, the same command resumes"
        ) from error
