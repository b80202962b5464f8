"""A CatBoost model, through its own export to ONNX."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from numpy.typing import NDArray

from demur.base.errors import SettingsError
from demur_training.learners.imported.converted import (
    OTHER_THRESHOLD,
    Answers,
    Converted,
    WrapArguments,
    refusal,
)
from demur_training.learners.imported.feeds import feed_for
from demur_training.learners.imported.preprocessing import Document


def read_catboost(path: Path) -> Any:
    import catboost

    return catboost.CatBoostClassifier().load_model(str(path))


def from_catboost(model: Any, given: WrapArguments) -> Converted:
    if not model.is_fitted():
        raise SettingsError("this CatBoost model is not fitted yet")
    if not len(model.classes_):
        raise refusal("this CatBoost model is not a classifier")
    if model.get_cat_feature_indices() or model.get_text_feature_indices():
        raise refusal("CatBoost cannot export a model with categories or text")
    threshold = float(model.get_metadata().get("binclass_probability_threshold", 0.5))
    if threshold != 0.5:
        raise refusal(f"with its probability threshold of {threshold:g}, it {OTHER_THRESHOLD}")
    names = model.feature_names_
    if given.preprocess is None and names[0] != "0":
        given = replace(given, preprocess=Document("the model", {"columns": names}))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        try:
            model.save_model(str(path), format="onnx")
        except Exception as error:  # CatBoost's own.
            raise refusal(f"CatBoost cannot export this model ({error})") from error
        graph = onnx.load(path)
    classes = model.classes_.tolist()
    feed = feed_for(graph, given, None, classes)

    def original(rows: NDArray[Any]) -> Answers:
        [numbers] = feed.arrays(rows).values()
        labels = pd.Index(model.classes_).get_indexer(np.ravel(model.predict(numbers, "Class")))
        return Answers.of(model.predict(numbers, "Probability"), len(rows), labels)

    return feed.ahead_of(graph, "a CatBoost model", classes, original)
