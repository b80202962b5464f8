"""The path that the service takes its model from, at the start and at each reload."""

import json
import logging
import threading
from contextlib import suppress

from demur.base.errors import BundleError, DemurError
from demur.base.machine import usable_cpus
from demur.bundle import Bundle, default_bundle_path, read_bundle
from demur.bundle.format import MANIFEST
from demur.engine.settings import Settings
from demur.runtime.loader import LoadedModel, load_model

logger = logging.getLogger(__name__)


class ModelSource:
    """Every method blocks."""

    def __init__(self, settings: Settings) -> None:
        # Not resolved, so that a reload follows a link that has been moved.
        self.path = (settings.bundle or default_bundle_path()).absolute()
        self._device = settings.device
        self._threads = settings.threads or max(1, usable_cpus() // settings.workers)
        self._finding = threading.Lock()
        self._found: LoadedModel | None = None

    def load(self, bundle: Bundle | None = None) -> LoadedModel:
        """Verify the bundle at the path, unless another is given, and run it once."""
        try:
            model = load_model(bundle or read_bundle(self.path), self._device, self._threads)
            model.score(model.samples[:1])
        except DemurError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise BundleError(f"the model in {self.path} does not run: {error}") from error
        return model

    def holds(self, version: str) -> bool:
        """Whether the bundle says that it is this model, which costs little to ask."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            return bool(json.loads((self.path / MANIFEST).read_bytes())["model_version"] == version)
        return False

    def find(self, version: str) -> LoadedModel | None:
        """Load the bundle only if it is this model, and only once for callers who ask together."""
        with self._finding:
            if not (self._found and self._found.version == version) and self.holds(version):
                try:
                    self._found = self.load()
                except DemurError as error:
                    logger.error("Cannot load model %s: %s", version, error)
            return self._found if self._found and self._found.version == version else None
