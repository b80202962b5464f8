"""From any learner to a bundle's graphs: cross-fit it, fit the U-Scorer, and export both."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur.base.arrays import Tensors
from demur.base.errors import BundleError
from demur.data.checks import Inspected
from demur.runtime.model import Model
from demur_training.data.examples import Examples
from demur_training.data.splits import Roles
from demur_training.learners.learner import Fit, Learner, cross_fit
from demur_training.scorer.clusters import Clusters
from demur_training.scorer.u_scorer import HeldOut, Scorer, fit_scorer

BATCH_SIZES = (1, 2, 7, 64)

# Absolute, beside a relative 1e-3. Deep trunks sum in another order, so they need some room.
_TOLERANCES = {
    "logits": 2e-3,
    "mc_variance": 1e-5,
    "u_score": 1e-4,
    "instance_weight": 1e-4,
    "novelty": 1e-4,
}


@dataclass(frozen=True)
class Learned:
    """A classifier and its U-Scorer, before they are exported."""

    fits: list[Fit]  # The last is the one to serve.
    scorer: Scorer


class Exported(NamedTuple):
    """A bundle's graphs."""

    classifier: bytes
    u_scorer: bytes
    quantised: bytes | None = None  # The classifier in 8 bits.


def learn(learner: Learner, examples: Inspected, roles: Roles, seed: int) -> Learned:
    """Cross-fit the learner, and fit the U-Scorer on what each fit held out."""
    fits, classes = cross_fit(learner, roles, examples.labels), len(examples.classes)
    parts = []
    for fit in fits:
        # A refit has no validation rows, and is tried on those of the fit before it.
        if len(fit.rows.validation):
            rows = fit.rows.validation
        features = fit.features(fit.rows.train)
        clusters = Clusters.of(features, fit.labels, classes, learner.familiarity, seed)
        parts.append(HeldOut(fit.predict(rows), examples.labels[rows], clusters))
    held_out = parts if len(fits[-1].rows.validation) else parts[:-1]
    scorer = fit_scorer(held_out, parts[-1], keeps_predictions=learner.keeps_predictions)
    return Learned(fits, scorer)


def export_graphs(learned: Learned, examples: Examples) -> Exported:
    """Raises unless the graphs in floating point run as the fit does."""
    fit, scorer = learned.fits[-1], learned.scorer
    head, u_scorer = scorer.classifier(fit.to_onnx()), scorer.u_scorer.SerializeToString()
    train = fit.rows.train
    sample = train[np.linspace(0, len(train) - 1, max(BATCH_SIZES)).astype(int)]
    expected = {size: scorer(fit.predict_uncached(sample[:size])) for size in BATCH_SIZES}

    backbones, quantised = fit.backbones, None
    if backbones and backbones.quantised:
        quantised = backbones.quantised.ahead_of(head)
    classifier = backbones.exact.ahead_of(head) if backbones else head.SerializeToString()
    # On the CPU whatever trained it: that is the reference for every other device.
    model = Model(classifier, u_scorer, examples.schema, device="cpu")
    for size in BATCH_SIZES:
        batch = examples.schema.collate(examples.encoded(sample[:size]))
        check_parity(model.graphs.run(batch), expected[size])
    return Exported(classifier, u_scorer, quantised)


def check_parity(actual: Tensors, expected: Tensors) -> None:
    """Raise unless the graphs' outputs for a batch are those that the fit gave."""
    for name, tolerance in _TOLERANCES.items():
        may_be_absent = name in ("mc_variance", "instance_weight")
        is_close = actual[name].shape == expected[name].shape and np.allclose(
            actual[name], expected[name], 1e-3, tolerance, equal_nan=may_be_absent
        )
        if not is_close:
            raise BundleError(
                f"the exported {name} differs from the trained model's at batch size "
                f"{len(expected[name])}, so no bundle was written"
            )
