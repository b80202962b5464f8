"""One flow for `train` and `wrap`: prepare, cross-fit, score, export, write.

The two differ only in the learner that they hand to `build_bundle`.
"""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Literal

import pandas as pd
import torch
from torch import nn

from demur.base.errors import BundleError, SettingsError
from demur.bundle import check_destination, write_bundle
from demur.runtime.devices import DeviceName
from demur_training.calibration import calibrate
from demur_training.data.options import Options, TrainingOptions
from demur_training.data.preparation import Paths, Prepared, prepare
from demur_training.learners.ensemble import Ensemble
from demur_training.learners.imported.class_names import read_classes
from demur_training.learners.imported.converted import WrapArguments
from demur_training.learners.imported.learner import ImportedLearner
from demur_training.learners.imported.model import first_look, import_model
from demur_training.learners.imported.preprocessing import Document
from demur_training.learners.learner import Learner
from demur_training.learners.neural.learner import ARCHITECTURES, NeuralLearner, training_device
from demur_training.learners.neural.methods import check_method
from demur_training.learners.suspects import SUSPECTS, log_suspects, rank_suspects, suspects_as_csv
from demur_training.learners.text.ngrams import NgramLearner
from demur_training.learners.trees.learner import tree_learners
from demur_training.learning import Learned, export, learn

logger = logging.getLogger(__name__)


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    validation: str | os.PathLike[str] | None = None,
    unlabeled: str | os.PathLike[str] | None = None,
    add: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    target: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    category: Sequence[str] = (),
    number: Sequence[str] = (),
    text: Sequence[str] = (),
    text_model: str | None = None,
    group: str | None = None,
    split: Literal["random", "ordered"] = "random",
    has_header: bool = True,
    backbone: str | None = None,
    image_size: int | None = None,
    fine_tune: bool = False,
    int8: bool = False,
    trees: bool = True,
    method: str = "revar",
    epochs: int | None = None,
    seed: int = 0,
    examples: bool = False,
    device: DeviceName = "auto",
) -> Path:
    """Train on `data`, write a bundle to `out` and return its path.

    The arguments are those of `demur train`. Repeating an interrupted call resumes it.
    """
    check_method(method, has_unlabeled=unlabeled is not None)
    options = TrainingOptions.checked(
        target=target,
        drop=drop,
        keep=keep,
        category=category,
        number=number,
        text=text,
        text_model=text_model,
        group=group,
        split=split,
        has_header=has_header,
        backbone=backbone,
        image_size=image_size,
        fine_tune=fine_tune,
        int8=int8,
        trees=trees,
        method=method,
        epochs=epochs,
        seed=seed,
    )
    paths, folder = Paths.given(data, validation, unlabeled, add), Path(out)
    check_destination(folder)
    with training_device(device) as where, _disk_errors(folder):
        network, prepared = set_up_training(paths, options, folder, where)
        learner = with_companions(network, prepared, trees=trees)
        build_bundle(learner, prepared, folder, show_examples=examples)
        network.job.checkpoints.remove()
    return folder


def wrap(
    model: object,
    data: str | os.PathLike[str] | pd.DataFrame,
    out: str | os.PathLike[str] | None = None,
    *,
    target: str | None = None,
    preprocess: str | os.PathLike[str] | Mapping[str, object] | nn.Module | None = None,
    classes: str | os.PathLike[str] | Sequence[object] | None = None,
    drop: Sequence[str] = (),
    group: str | None = None,
    split: Literal["random", "ordered"] = "random",
    has_header: bool = True,
    seed: int = 0,
    examples: bool = False,
) -> Path:
    """Write a bundle that predicts as `model` does and can abstain, and return its path.

    `model` is a torch module, a scikit-learn classifier or pipeline, a model of LightGBM, XGBoost
    or CatBoost, or the path of such a model or of an ONNX file.
    `data` is labelled, and the model was not trained on it. `out` is by default a new folder in
    the current one: `wrapped`, or `wrapped-2` and so on. The rest is as for `demur wrap`.
    """
    options = Options.checked(
        target=target, drop=drop, group=group, split=split, has_header=has_header, seed=seed
    )
    folder = _new_folder() if out is None else Path(out)
    check_destination(folder)
    config = None if preprocess is None else Document.given(preprocess)
    names = None if classes is None else read_classes(classes)
    with _as_file(data) as path:
        given = WrapArguments(first_look(path, options), options, config, names)
        learner, prepared = set_up_wrapping(model, given, folder)
        build_bundle(learner, prepared, folder, show_examples=examples)
    return folder


def set_up_training(
    paths: Paths, options: TrainingOptions, out: Path, device: torch.device
) -> tuple[NeuralLearner, Prepared]:
    """Choose a network, and prepare the data for it."""
    dataset = paths.read_training(options)
    architecture = ARCHITECTURES[dataset.kind](dataset, options, paths.validation is not None)
    data = prepare(paths, dataset, architecture.schema, options, out, keep=options.keep)
    logger.info(
        "%d classes; %d examples to learn from, and %d set aside for calibration",
        len(data.examples.classes),
        len(data.roles.pool),
        len(data.roles.split.calibration),
    )
    return NeuralLearner.create(architecture, data, options, out, device), data


def with_companions(network: Learner, data: Prepared, *, trees: bool) -> Learner:
    """Join the network to the other learners that its columns call for."""
    examples, members = data.examples, {"network": network}
    types = {column.type for column in examples.schema.columns}
    if "text" in types:
        members["n-grams"] = NgramLearner(examples, data.roles.pool, data.options.seed)
    if trees and types - {"text"}:
        members |= tree_learners(examples, data.options.seed)
    return Ensemble(members) if len(members) > 1 else network


def set_up_wrapping(
    model: object, given: WrapArguments, out: Path
) -> tuple[ImportedLearner, Prepared]:
    """Convert a model, and prepare the data for it."""
    imported = import_model(model, given)
    dataset, schema = imported.dataset, imported.converted.schema
    keep = list(dataset.columns)  # What the model reads is not ours to question.
    paths, options = Paths(dataset.path), given.options
    data = prepare(paths, dataset, schema, options, out, keep=keep, existing=imported.existing)
    return ImportedLearner(imported, data), data


def build_bundle(
    learner: Learner, data: Prepared, out: Path, *, show_examples: bool = False
) -> Learned:
    """Take any learner through the steps after preparation, and write its bundle to `out`."""
    examples, roles = data.examples, data.roles
    learned = learn(learner, examples, roles, data.options.seed)

    logger.info("Exporting to ONNX, checking and calibrating")
    graphs, model = export(learned, examples)
    bundle, report = calibrate(graphs, model, data, learner.settings, examples=show_examples)
    learner.check_served(roles.split.calibration, bundle.calibration.predicted)
    if learner.keeps_predictions:  # It learned nothing from these labels, so none can be mended.
        write_bundle(bundle, out, report)
    else:
        suspects = rank_suspects(learned.fits, data.sources.training, examples.labels).doubted
        write_bundle(bundle, out, report, beside={SUSPECTS: suspects_as_csv(suspects, examples)})
        log_suspects(suspects, examples, out / SUSPECTS)
    return learned


@contextmanager
def _disk_errors(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BundleError(
            f"cannot write working files beside {out}: {error.strerror or error}; once that is "
            "mended, the same command resumes"
        ) from error


def _new_folder() -> Path:
    names = (Path("wrapped" if number == 1 else f"wrapped-{number}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


@contextmanager
def _as_file(data: str | os.PathLike[str] | pd.DataFrame) -> Iterator[Path]:
    if isinstance(data, str | os.PathLike):
        yield Path(data)
    elif isinstance(data, pd.DataFrame):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "DataFrame.csv")
            data.to_csv(path, index=False)
            yield path
    else:
        raise SettingsError(f"data must be a path or a DataFrame, not a {type(data).__name__}")
