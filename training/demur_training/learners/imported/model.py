"""Open a model of any origin, and match its inputs and classes to the user's data."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator
from torch import nn

from demur.base.errors import BundleError, DataError, SettingsError
from demur.data import class_indices, read_for_model
from demur.data.dataset import SourceLike, as_source
from demur.data.readers.paths import holds_images
from demur.inputs import ImageSchema
from demur_training.data.options import Options
from demur_training.data.preparation import (
    ExistingModel,
    Prepared,
    check_has_order,
    prepare,
    read_as_told,
)
from demur_training.export.graph import Session
from demur_training.learners.imported.boosters import as_booster, library_of
from demur_training.learners.imported.boosters.booster import Booster
from demur_training.learners.imported.boosters.lightgbm_model import LightGbm
from demur_training.learners.imported.boosters.xgboost_model import XgBoost
from demur_training.learners.imported.catboost_model import from_catboost, read_catboost
from demur_training.learners.imported.class_names import ASK, name_classes, read_classes
from demur_training.learners.imported.converted import USE_SCORES, Converted, WrapArguments, refusal
from demur_training.learners.imported.graphs import INPUT, SCORES
from demur_training.learners.imported.learner import ImportedLearner
from demur_training.learners.imported.onnx_file import from_onnx
from demur_training.learners.imported.preprocessing import Document
from demur_training.learners.imported.scikit import from_scikit_learn
from demur_training.learners.imported.torch_module import from_torch
from demur_training.learners.learner import Learner

# How each library's files begin. XGBoost's are JSON, or its binary form.
_FILES: dict[str, tuple[bytes, Callable[[Path], object]]] = {
    "catboost": (rb"CBM1", read_catboost),
    "lightgbm": (rb"tree\r?\nversion=", LightGbm.read),
    "xgboost": (rb"\s*\{.{0,12}?learner", XgBoost.read),
}


def read_arguments(
    data: SourceLike,
    options: Options,
    *,
    preprocess: object = None,
    classes: str | os.PathLike[str] | Sequence[object] | None = None,
    missing: float | None = None,
) -> WrapArguments:
    """Open what `wrap` was given beside the model."""
    if not isinstance(missing, Real | None):
        raise SettingsError(f"missing must be a number, not a {type(missing).__name__}")
    config = None if preprocess is None else Document.given(preprocess)
    names = None if classes is None else read_classes(classes)
    source = as_source(data)
    check_has_order(source, options)
    if holds_images(source):
        # Of data that comes split, this takes the test part: the model has seen the other.
        dataset = read_for_model(source, ImageSchema(size=1), labelled=True, group=options.group)
    else:
        dataset = read_as_told(source, options, needs_target=False, classes=())
    return WrapArguments(dataset, options, config, names, missing)


def convert(model: object, given: WrapArguments) -> Converted:
    """A new origin of models is a module here that gives a `Converted`, and a branch below."""
    if isinstance(model, str | os.PathLike):
        model = _read(Path(model), given)
    model = as_booster(model) or model
    if isinstance(model, XgBoost):
        if given.missing is not None:
            return from_scikit_learn(model.with_missing(given.missing), given)
        return replace(from_scikit_learn(model, given), may_hide_missing=np.isnan(model.missing))
    if given.missing is not None:
        raise SettingsError(
            "--missing is for a model of XGBoost, outside a pipeline; others store what is missing"
        )
    if isinstance(model, Path):
        return from_onnx(model, given)
    if library_of(model) == "catboost":
        return from_catboost(model, given)
    if isinstance(model, nn.Module):
        return from_torch(model, given)
    if isinstance(model, BaseEstimator | Booster):
        return from_scikit_learn(model, given)
    raise refusal(
        "the model must be a model file's path, a torch module, a scikit-learn classifier or a "
        f"booster, not a {type(model).__name__}"
    )


def _read(path: Path, given: WrapArguments) -> object:
    """Go by the file's first bytes. One that may be ONNX is left for later."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    if start.startswith(b"\x80") or path.suffix.lower() in (".pkl", ".pickle", ".joblib"):
        line = f"demur_training.wrap(joblib.load({str(path)!r}), {str(given.dataset.path)!r})"
        raise SettingsError(
            f"{path} is not an ONNX model but a pickle, which can run any code, so Demur does not "
            f"open it. If you trust it, run this in Python: import demur_training, joblib; {line}"
        )
    for library, (pattern, read) in _FILES.items():
        if re.match(pattern, start, re.DOTALL):
            try:
                return read(path)
            except ImportError as error:
                raise SettingsError(f"wrapping {path} needs {library}: pip install it") from error
            except SettingsError:
                raise
            except Exception as error:  # Each library has errors of its own.
                cause = str(error).partition("\n")[0]
                raise SettingsError(f"{library} cannot read {path}: {cause}") from error
    return path


def import_model(model: object, given: WrapArguments, out: Path) -> tuple[Learner, Prepared]:
    """Convert the model, name its outputs, and prepare the data for it."""
    try:
        converted = convert(model, given)
        session = Session(converted.graph)
    except BundleError as error:
        raise BundleError(f"{error}. {USE_SCORES}") from error
    dataset, schema = given.dataset, converted.schema
    if dataset.columns:  # Again, now that the model has settled the target and the types.
        known, group = list(map(str, given.classes or converted.classes or ())), given.options.group
        dataset = read_for_model(dataset.source, schema, labelled=True, group=group, classes=known)
    trial = session({INPUT: schema.synthetic(np.random.default_rng(0)).tensor[None]})
    outputs = max(2, trial[SCORES].shape[1])
    # Without any label, `labelled_rows` raises the error that says so.
    labels = list(filter(None, dataset.labels)) or dataset.labelled_rows()[1]
    names = name_classes(outputs, given.classes, converted.classes, set(labels))
    try:
        class_of = dict(zip(labels, class_indices(labels, names.names), strict=True))
    except DataError as error:
        raise DataError(f"{error}. {ASK}") from error
    data = prepare(dataset, schema, given.options, out, ExistingModel(names.names, class_of))
    return ImportedLearner(converted, session, names, data), data
