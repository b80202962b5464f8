"""The one path from an input to a decision. HTTP, the CLI and Python callers all take it."""

import math
import os
import threading
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from demur.bundle import default_bundle_path, read_bundle
from demur.decision import Candidate, Decision
from demur.errors import InputError
from demur.inputs import Encoded, Input
from demur.runtime.devices import DeviceName
from demur.runtime.model import MAX_BATCH_SIZE, Model
from demur.selection.policy import DEFAULT_COVERAGE, Policy
from demur.selection.rule import Rule
from demur.selection.scores import Scores
from demur.selection.thresholds import OperatingPoint, resolve

_MAX_CANDIDATES = 5


@dataclass(frozen=True, slots=True)
class ActivePolicy:
    """A policy with all that derives from it. It is swapped whole, so no decision mixes two."""

    policy: Policy
    version: int
    rule: Rule
    expected: OperatingPoint


class Predictor:
    """A bundle, loaded and verified, with a policy. Safe to share between threads.

    `predict`, `policy`, `classes` and `model_version` are public. The service uses the rest to
    put its batcher between the stages of `predict`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        policy: Policy | None = None,
        device: DeviceName = "auto",
    ) -> None:
        """Load the bundle at `path`, or the default one. The default policy is coverage 0.8."""
        self.bundle = read_bundle(default_bundle_path() if path is None else Path(path))
        self._policy_lock = threading.Lock()
        self.active = self.preview(policy or Policy(coverage=DEFAULT_COVERAGE), version=1)
        self.model = Model(self.bundle.classifier, self.bundle.u_scorer, device)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.bundle.manifest.classes

    @property
    def model_version(self) -> str:
        return self.bundle.version

    @property
    def policy(self) -> Policy:
        """The policy in force. Assigning one that cannot be met raises and changes nothing."""
        return self.active.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        with self._policy_lock:
            self.active = self.preview(policy, self.active.version + 1)

    def predict(self, inputs: Iterable[Input], *, details: bool = False) -> list[Decision]:
        """Decide on images (paths, bytes, PIL images or arrays) or on feature dictionaries.

        Raises InputError, with the position, for the first input that cannot be used.
        """
        one_array = isinstance(inputs, np.ndarray) and inputs.ndim == 3 and inputs.shape[2] <= 4
        if one_array or isinstance(inputs, str | bytes | os.PathLike | Mapping | Image.Image):
            raise InputError("predict takes a list of inputs; put a single one in a list")
        scores: list[Scores] = []
        batch: list[Encoded] = []
        for position, source in enumerate(inputs):
            encoded = self.try_encode(source)
            if isinstance(encoded, InputError):
                raise type(encoded)(f"inputs[{position}]: {encoded}") from encoded
            batch.append(encoded)
            if len(batch) == MAX_BATCH_SIZE:
                scores += self.score(batch)
                batch = []
        scores += self.score(batch)
        active = self.active
        return [self.decide(each, active, details=details) for each in scores]

    def preview(self, policy: Policy, version: int) -> ActivePolicy:
        rule, expected = resolve(policy, self.bundle.calibration, self.classes)
        return ActivePolicy(policy, version, rule, expected)

    def try_encode(self, source: object) -> Encoded | InputError:
        try:
            return self.bundle.manifest.input.encode(source)
        except InputError as error:
            return error

    def score(self, batch: Sequence[Encoded]) -> list[Scores]:
        return self.model.score(batch)

    def decide(
        self, scores: Scores, active: ActivePolicy, *, id: str | None = None, details: bool = False
    ) -> Decision:
        reason = active.rule.reason_to_abstain(scores)
        classes, probabilities = self.classes, scores.probabilities
        best = np.argsort(-probabilities, kind="stable")[:_MAX_CANDIDATES].tolist()
        every_class = zip(classes, map(_finite, probabilities), strict=True)
        return Decision(
            id=id,
            decision_id=uuid.uuid4().hex,
            prediction=None if reason else classes[scores.predicted],
            abstained=reason is not None,
            reason=reason,
            u_score=_finite(scores.u_score),
            mc_variance=_finite(scores.mc_variance),
            confidence=_finite(scores.confidence),
            candidates=[
                Candidate(label=classes[i], probability=_finite(probabilities[i])) for i in best
            ],
            threshold=active.rule.threshold,
            warnings=list(scores.warnings),
            model_version=self.model_version,
            policy_version=active.version,
            probabilities=dict(every_class) if details else None,
            instance_weight=_finite(scores.instance_weight) if details else None,
        )


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
