"""One flow for `train` and `wrap`: prepare, cross-fit, score, export, write.

The two differ only in the learner that they hand to `build_bundle`.
"""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Literal

import torch
from torch import nn

from demur.base.errors import BundleError
from demur.bundle import check_destination, write_bundle
from demur.data import SourceLike
from demur.inputs import columns_of
from demur.runtime.devices import DeviceName
from demur_training.calibration import calibrated_bundle
from demur_training.data.options import Options, TrainingOptions, as_path
from demur_training.data.preparation import Paths, Prepared, divide, table_schema
from demur_training.learners.ensemble import Ensemble
from demur_training.learners.imported.model import import_model, read_arguments
from demur_training.learners.learner import Learner
from demur_training.learners.neural.image import image_architecture
from demur_training.learners.neural.learner import NeuralLearner, training_device
from demur_training.learners.neural.methods import check_method
from demur_training.learners.neural.table import table_architecture
from demur_training.learners.neural.table.text_trial import without_useless_text
from demur_training.learners.suspects import SUSPECTS, log_suspects, rank_suspects, suspects_as_csv
from demur_training.learners.text.ngrams import NgramLearner
from demur_training.learners.trees.learner import tree_learners
from demur_training.learning import Learned, export_graphs, learn

logger = logging.getLogger(__name__)


def train(
    data: SourceLike,
    out: str | os.PathLike[str],
    *,
    validation: SourceLike | None = None,
    unlabeled: SourceLike | None = None,
    add: SourceLike | Sequence[SourceLike] = (),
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
    int8: bool | None = None,
    trees: bool = True,
    method: str = "revar",
    epochs: int | None = None,
    seed: int = 0,
    examples: bool = False,
    device: DeviceName = "auto",
) -> Path:
    """Train on `data`, write a bundle to `out` and return its path.

    The arguments are those of `demur train`, and a table may be a DataFrame. Repeating an
    interrupted call resumes it.
    """
    options = TrainingOptions.checked(**locals())
    paths = Paths.given(data, validation, unlabeled, add)
    return train_on(paths, options, as_path("out", out), device)


def train_on(paths: Paths, options: TrainingOptions, out: Path, device: DeviceName) -> Path:
    check_method(options.method, has_unlabeled=paths.unlabeled is not None)
    check_destination(out)
    with training_device(device) as where, _disk_errors(out):
        network, prepared = set_up_training(paths, options, out, where)
        learner = with_companions(network, prepared, trees=options.trees)
        build_bundle(learner, prepared, out)
        network.job.checkpoints.remove()
    return out


def wrap(
    model: object,
    data: SourceLike,
    out: str | os.PathLike[str] | None = None,
    *,
    target: str | None = None,
    preprocess: str | os.PathLike[str] | Mapping[str, object] | nn.Module | None = None,
    classes: str | os.PathLike[str] | Sequence[object] | None = None,
    missing: float | None = None,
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
    options = Options.checked(**locals())
    folder = _new_folder() if out is None else as_path("out", out)
    check_destination(folder)
    given = read_arguments(data, options, preprocess=preprocess, classes=classes, missing=missing)
    build_bundle(*import_model(model, given, folder), folder)
    return folder


def set_up_training(
    paths: Paths, options: TrainingOptions, out: Path, device: torch.device
) -> tuple[NeuralLearner, Prepared]:
    """Choose a network, and prepare the data for it."""
    dataset = paths.read_training(options)
    if dataset.columns:
        schema = table_schema(dataset, options)
        divided = divide(paths, dataset, schema, options, out, keep=options.keep)
        schema = without_useless_text(schema, divided.examples, divided.roles.pool, options.text)
        architecture = table_architecture(schema, dataset, options)
    else:  # The network decides how images are read.
        architecture = image_architecture(dataset, options, paths.validation is not None)
        divided = divide(paths, dataset, architecture.schema, options, out)
    data = divided.encode(architecture.schema)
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
    types = {column.type for column in columns_of(examples.schema)}
    if "text" in types:
        members["n-grams"] = NgramLearner(examples, data.roles.pool, data.options.seed)
    if trees and types - {"text"}:
        members |= tree_learners(examples, data.options.seed)
    return Ensemble(members) if len(members) > 1 else network


def build_bundle(learner: Learner, data: Prepared, out: Path) -> Learned:
    """Take any learner through the steps after preparation, and write its bundle to `out`."""
    examples, roles = data.examples, data.roles
    learned = learn(learner, examples, roles, data.options.seed)

    logger.info("Exporting to ONNX, checking and calibrating")
    graphs = export_graphs(learned, examples)
    bundle, report = calibrated_bundle(data, learner.settings, *graphs)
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
