"""A deployment in the caller's own process."""

import logging
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from demur.base.errors import BundleError, InputError, SettingsError
from demur.bundle import Bundle, default_bundle_path, read_bundle, restore_bundle
from demur.contract.decision import Decision
from demur.contract.policy import Policy
from demur.contract.policy_flags import as_policy
from demur.inputs import Batch, Encoded, Frame, Input, several
from demur.runtime.deployment import Deployment
from demur.runtime.devices import DeviceName
from demur.runtime.loader import load_model
from demur.runtime.model import MAX_BATCH_SIZE
from demur.selection.scores import Scores
from demur.selection.starting import starting_policy

logger = logging.getLogger(__name__)

AnyFrame = TypeVar("AnyFrame", bound=Frame)


class Predictor:
    """A bundle, loaded and verified, with a policy. Safe to share between threads.

    `predict`, `predict_frame`, `policy`, `classes` and `model_version` are public.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        policy: Policy | Mapping[str, object] | None = None,
        device: DeviceName = "auto",
        threads: int | None = None,
    ) -> None:
        """Load the bundle at `path`, or the default one.

        With no policy, it takes the one that `demur serve` would start with. The model runs on
        `threads`, by default all that the process may use.
        """
        if not isinstance(path, str | os.PathLike | None):
            raise BundleError(f"a bundle is given by its path, not as a {type(path).__name__}")
        if not (threads is None or (isinstance(threads, int) and threads > 0)):
            raise SettingsError(f"threads must be a whole number above 0, not {threads!r}")
        bundle = read_bundle(default_bundle_path() if path is None else Path(path))
        self._load(bundle, device, threads, None if policy is None else as_policy(policy))

    def _load(
        self,
        bundle: Bundle,
        device: DeviceName,
        threads: int | None,
        policy: Policy | None,
        version: int = 1,
    ) -> None:
        self.model = load_model(bundle, device, threads)
        self.bundle, self.schema = self.model.bundle, bundle.manifest.input
        self._device, self._threads = device, threads
        self._policy_lock = threading.Lock()
        self._deployment = Deployment.derive(self.model, policy, version) if policy else None

    def __getstate__(self) -> tuple[Any, ...]:
        """With the bundle's contents, since a worker on another machine may lack its path."""
        deployment = self._deployment
        policy = (deployment.policy, deployment.version) if deployment else (None,)
        return dict(self.bundle.files), self._device, self._threads, *policy

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        files, *rest = state
        self._load(restore_bundle(files), *rest)

    @property
    def deployment(self) -> Deployment:
        """The starting policy is chosen late, so that a model that has none can be given one."""
        with self._policy_lock:
            if self._deployment is None:
                start = starting_policy(self.bundle.calibration, self.classes)
                self._deployment = Deployment.derive(self.model, start.policy)
                if start.note:
                    logger.warning("%s", start.note)
            return self._deployment

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes

    @property
    def model_version(self) -> str:
        return self.model.version

    @property
    def policy(self) -> Policy:
        """The policy in force. Assigning one that cannot be met raises and changes nothing."""
        return self.deployment.policy

    @policy.setter
    def policy(self, policy: Policy | Mapping[str, object]) -> None:
        with self._policy_lock:
            version = self._deployment.version + 1 if self._deployment else 2
            self._deployment = Deployment.derive(self.model, as_policy(policy), version)

    def predict(self, inputs: Iterable[Input] | Frame, *, details: bool = False) -> list[Decision]:
        """Decide on images (paths, bytes, PIL images or arrays) or on rows, as dictionaries.

        Raises InputError, with the position, for the first input that cannot be used.
        """
        deployment = self.deployment
        parts, warnings, batch = [], [], []
        for position, source in enumerate(several(inputs)):
            encoded = self.try_encode(self.schema.from_python(source))
            if isinstance(encoded, InputError):
                raise type(encoded)(f"inputs[{position}]: {encoded}") from encoded
            batch.append(encoded)
            warnings.append(encoded.warnings)
            if len(batch) == MAX_BATCH_SIZE:
                parts.append(self.score(batch))
                batch = []
        if batch or not parts:
            parts.append(self.score(batch))
        decided, count = deployment.decide(Scores.join(parts)), len(warnings)
        return decided.objects(warnings, [None] * count, [details] * count)

    def predict_frame(self, frame: AnyFrame, *, details: bool = False) -> AnyFrame:
        """Decide on the rows of a DataFrame of pandas or Polars, and return one with its index.

        A row that cannot be read gets an `error`. `details` adds each class's probability.
        """
        from demur.data.decisions import decide_frame  # Serving starts without the readers.

        return cast(AnyFrame, decide_frame(self.deployment, frame, details=details))

    def try_encode(self, source: object) -> Encoded | InputError:
        return self.model.try_encode(source)

    def score(self, batch: Batch | Sequence[Encoded]) -> Scores:
        return self.model.score(batch)
