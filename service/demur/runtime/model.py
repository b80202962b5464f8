"""The classifier and the U-Scorer, run one after the other on a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.inputs import Encoded
from demur.runtime.devices import DeviceName, open_sessions
from demur.selection.scores import Scores

MAX_BATCH_SIZE = 64


class Model:
    """The two graphs of a bundle. The U-Scorer reads the classifier's outputs by name."""

    def __init__(self, classifier: bytes, u_scorer: bytes, device: DeviceName) -> None:
        self.device, sessions = open_sessions([classifier, u_scorer], device)
        self._stages = [
            (
                session,
                [i.name for i in session.get_inputs()],
                [o.name for o in session.get_outputs()],
            )
            for session in sessions
        ]

    def run(self, batch: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return every tensor of both graphs, by name."""
        tensors = {"input": batch}
        for session, inputs, outputs in self._stages:
            values = session.run(outputs, {name: tensors[name] for name in inputs})
            tensors.update(zip(outputs, values, strict=True))
        return tensors

    def score(self, inputs: Sequence[Encoded]) -> list[Scores]:
        return [
            scores
            for start in range(0, len(inputs), MAX_BATCH_SIZE)
            for scores in self._score_batch(inputs[start : start + MAX_BATCH_SIZE])
        ]

    def _score_batch(self, inputs: Sequence[Encoded]) -> list[Scores]:
        tensors = self.run(np.stack([encoded.tensor for encoded in inputs]))
        logits = tensors["logits"].astype(np.float64)
        with np.errstate(invalid="ignore"):  # A non-finite logit becomes an abstention.
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        predicted = probabilities.argmax(axis=1).tolist()
        valid = (np.isfinite(tensors["u_score"]) & np.isfinite(probabilities).all(axis=1)).tolist()
        u_score, mc_variance, instance_weight, novelty = (
            tensors[name].tolist()
            for name in ("u_score", "mc_variance", "instance_weight", "novelty")
        )
        return [
            Scores(
                probabilities=probabilities[row],
                predicted=predicted[row],
                u_score=u_score[row],
                mc_variance=mc_variance[row],
                instance_weight=instance_weight[row],
                # The graph scales novelty so that 1 is the edge of the familiar.
                unfamiliar=not novelty[row] <= 1 or encoded.out_of_range,
                valid=valid[row],
                warnings=encoded.warnings,
            )
            for row, encoded in enumerate(inputs)
        ]
