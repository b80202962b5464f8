"""Open a bundle on a device. A GPU is used only if it scores as the CPU does."""

import logging
from collections.abc import Sequence

import numpy as np

from demur.base.arrays import Floats
from demur.base.errors import DeviceError
from demur.bundle import Bundle
from demur.inputs import Encoded
from demur.runtime.devices import Device, DeviceName, open_sessions
from demur.runtime.model import Model, softmax

logger = logging.getLogger(__name__)

_SAMPLES = 8
_DEVICE_TOLERANCE = 1e-3


class LoadedModel(Model):
    """A model with its bundle, whose classifier and calibration are those that the device uses."""

    def __init__(self, bundle: Bundle, device: DeviceName, threads: int | None = None) -> None:
        self.bundle = bundle
        self.version = bundle.version
        # Calibrating anew leaves the scores as they were.
        origin = bundle.manifest.settings.get("calibrated_from", self.version)
        self.versions_with_its_scores = self.version, str(origin)
        self.classes = bundle.manifest.classes
        self.schema = bundle.manifest.input
        seeded = np.random.default_rng(0)
        self.samples = [self.schema.synthetic(seeded) for _ in range(_SAMPLES)]
        super().__init__(bundle.classifier, bundle.u_scorer, self.schema, device, threads)


def load_model(bundle: Bundle, device: DeviceName, threads: int | None = None) -> LoadedModel:
    """A GPU runs the float graph, and a CPU the 8-bit one if there is one."""
    found, _ = open_sessions([], device, threads)
    if found.name == "cuda":
        model = LoadedModel(bundle, device, threads)
        found = model.device
    if found.name == "cuda":
        try:
            check_agreement(model, LoadedModel(bundle, "cpu", threads), model.samples)
        except DeviceError as error:
            if device == "cuda":
                raise DeviceError(f"cannot run on cuda: {error}") from error
            found = Device("cpu", str(error))
        else:
            _warn_if_slower(bundle)
            return model
    model = LoadedModel(bundle.on_cpu, "cpu", threads)
    model.device = found
    return model


def _warn_if_slower(bundle: Bundle) -> None:
    if not bundle.manifest.input.suits_gpu or b"MatMulInteger" in bundle.classifier:
        logger.warning(
            "A GPU probably slows this model, since a table takes many tiny steps, and trees and "
            "8-bit layers run partly on the CPU; compare with --device cpu"
        )


def check_agreement(model: Model, reference: Model, samples: Sequence[Encoded]) -> None:
    """Thresholds come from the CPU's scores. This also runs each padded size once."""
    expected = _comparable(reference, samples)
    for size in model.graphs.warm_sizes:
        picks = np.arange(size) % len(samples)
        try:
            found = _comparable(model, [samples[pick] for pick in picks.tolist()])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise DeviceError(f"a batch of {size} fails on it ({error})") from error
        # A wrapped model may have no variance, or no answer for a sample, on either device.
        both_absent = np.isnan(found) & np.isnan(expected[picks])
        gap = np.where(both_absent, 0, np.abs(found - expected[picks])).max()
        if not gap <= _DEVICE_TOLERANCE:
            raise DeviceError(f"its scores differ from the CPU's by {gap:.2g}")


def _comparable(model: Model, batch: Sequence[Encoded]) -> Floats:
    """Each from 0 to 1. Novelty has no upper limit, and matters most near 1."""
    tensors = model.graphs.run(model.schema.collate(batch))
    scores = tensors["u_score"], tensors["mc_variance"], 1 / (1 + tensors["novelty"])
    return np.column_stack([*scores, softmax(tensors["logits"])])
