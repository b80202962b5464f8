"""Try each column of text with quick models, so that names do not make a table model slow."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.naive_bayes import ComplementNB

from demur.base.arrays import Floats, Indices
from demur.data.checks import Inspected
from demur.data.schema_inference import text_reader
from demur.inputs import TableSchema
from demur_training.data.temperature import fit_temperature
from demur_training.learners.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_ROWS = 5000
_LETTERS = 1000
_STANDARD_ERRORS = 2.5
_LEAST_GAIN = 0.01  # As a share of the log loss.


def without_useless_text(
    schema: TableSchema, data: Inspected, pool: Indices, forced: Sequence[str]
) -> TableSchema:
    """Judge by the `pool` alone. Where text is all that there is, its longest column stays."""
    dataset = data.dataset
    texts = [column.name for column in schema.columns if column.type == "text"]
    others = [column for column in schema.columns if column.type != "text"]
    forced = [str(schema.resolve(name)) for name in forced]
    if not others and not forced:
        forced = [max(texts, key=lambda name: sum(len(str(c)) for c in dataset.columns[name]))]
    tried = [name for name in texts if name not in forced]
    if not tried:
        return schema
    plain = schema.changed(columns=others, text=None, ignored=(*schema.ignored, *texts))
    sample = np.random.default_rng(0).permutation(pool)[:_ROWS]
    rows, labels = (
        data.rows[sample].tolist(),
        np.unique(data.labels[sample], return_inverse=True)[1],
    )
    entries = np.array([[0, *plain.encode(dataset.inputs[row]).tensor] for row in rows])
    groups = data.clusters[sample]
    trees = ExtraTreesClassifier(50, min_samples_leaf=5, max_features=0.5, random_state=0)
    by_others = np.log(_held_out(trees, entries, labels, groups) + 0.01)

    useless = []
    for name in tried:
        cells = [str(dataset.columns[name][row])[:_LETTERS] for row in rows]
        by_text = np.log(_held_out(ComplementNB(), Vocabulary(cells).matrix(cells), labels, groups))
        if not _helps(by_others, by_text, labels):
            logger.warning("Leaving out the text in %r, which is no help. --text uses it.", name)
            useless.append(name)
    columns = [column for column in schema.columns if column.name not in useless]
    ignored = (*schema.ignored, *useless)
    return schema.changed(columns=columns, ignored=ignored, text=text_reader(dataset, columns))


def _held_out(model: Any, inputs: Any, labels: Indices, groups: Indices) -> Floats:
    folds = GroupKFold(min(4, max(2, len(set(groups)))))
    with warnings.catch_warnings(action="ignore"):  # Of rare classes that a fold lacks.
        found = cross_val_predict(
            model, inputs, labels, groups=groups, cv=folds, method="predict_proba"
        )
    return np.asarray(found + 1e-9)


def _helps(by_others: Floats, by_text: Floats, labels: Indices) -> bool:
    """Both are held-out (n, classes) logits."""
    losses = []
    for second in (np.zeros_like(by_text), by_text):
        first_weight, second_weight = fit_temperature(by_others, -second, labels)
        joined = log_softmax(first_weight * by_others + second_weight * second, axis=1)
        losses.append(-joined[np.arange(len(labels)), labels])
    gains = losses[0] - losses[1]
    noise = _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    return bool(gains.mean() > max(noise, _LEAST_GAIN * losses[0].mean()))
