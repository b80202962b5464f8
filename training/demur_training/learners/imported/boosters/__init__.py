"""LightGBM's and XGBoost's models. Their libraries are needed to wrap them, and not to serve."""

from collections.abc import Callable

from sklearn.exceptions import NotFittedError

from demur.base.errors import SettingsError
from demur_training.learners.imported.boosters.booster import Booster
from demur_training.learners.imported.boosters.lightgbm_model import LightGbm
from demur_training.learners.imported.boosters.xgboost_model import XgBoost

_BY_LIBRARY: dict[str, Callable[[object], Booster]] = {"lightgbm": LightGbm, "xgboost": XgBoost}


def library_of(model: object) -> str:
    """The package that the model's class, or the class that it extends, comes from."""
    if "predict" not in dir(type(model)):  # Such as a library's data set.
        return ""
    packages = [each.__module__.partition(".")[0] for each in type(model).__mro__]
    return next((name for name in packages if name in (*_BY_LIBRARY, "catboost")), packages[0])


def as_booster(model: object) -> Booster | None:
    """Take either library's booster or scikit-learn class. None for any other model."""
    if isinstance(model, Booster):
        return model
    kind = _BY_LIBRARY.get(library_of(model))
    try:
        return kind(model) if kind else None
    except NotFittedError as error:
        raise SettingsError(f"this {type(model).__name__} is not fitted yet") from error
