"""The learner of `demur train`: a network, trained by ReVaR or another method."""

import logging
import re
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from demur.base.arrays import Indices
from demur.base.errors import DeviceError
from demur.base.machine import usable_cpus
from demur.bundle.format import sha256
from demur.runtime.devices import DeviceName, check_device_name
from demur_training.data.examples import Examples
from demur_training.data.options import TrainingOptions
from demur_training.data.predictions import MC_PASSES, Predictions, Singles
from demur_training.data.preparation import Prepared
from demur_training.data.splits import TRUSTED_FOLDS, Fold, Roles, no_rows
from demur_training.export.backbone import FEATURES
from demur_training.export.graph import Graph, evaluate
from demur_training.export.torch_export import export_module
from demur_training.learners.learner import Fit, Learner
from demur_training.learners.neural.architecture import Architecture, Network
from demur_training.learners.neural.checkpoints import Checkpoints
from demur_training.learners.neural.methods import METHODS, Method
from demur_training.learners.neural.trainer import Job, Trainer

logger = logging.getLogger(__name__)


class NeuralLearner(Learner):
    """Every fit is a new network, from the same seed."""

    def __init__(self, job: Job, method: type[Method], examples: Examples | None = None) -> None:
        """The `examples` are needed only to export a fit."""
        super().__init__(job.plan.familiarity)
        self.job = job
        self.method = method
        self.examples = examples

    @classmethod
    def create(
        cls,
        architecture: Architecture,
        data: Prepared,
        options: TrainingOptions,
        out: Path,
        device: torch.device,
    ) -> Self:
        """Cache what need not be trained. Checkpoints go beside `out`."""
        examples, pool = data.examples, data.roles.pool
        # Cached features go by position, so inputs that are in no split count too.
        identity = data.manifest().model_dump_json() + sha256(examples.digests.tobytes())
        checkpoints = Checkpoints(out, identity)
        seen = _only_fold(data.roles).train if options.fine_tune else pool
        plan = architecture.plan(examples, seen, checkpoints, device)
        epochs = options.epochs or plan.recipe.epochs_for(len(pool))
        labels = torch.from_numpy(examples.labels)
        job = Job(plan, labels, data.roles, epochs, options.seed, device, checkpoints)
        return cls(job, METHODS[options.method], examples)

    def folds(self, roles: Roles) -> list[Fold]:
        if len(roles.trusted) and not self.method.trains_on_validation:
            return [roles.fold(no_rows(), roles.trusted)]
        # A trunk that trains is too slow for more than one fit.
        plan = self.job.plan
        if plan.scaling is None or plan.has_seen_labels or not self.method.refits:
            return [_only_fold(roles)]
        return super().folds(roles)

    def fit(self, rows: Fold) -> Fit:
        return self._train(rows, self.job.epochs)

    def refit(self, rows: Fold, earlier: Sequence[Fit]) -> Fit:
        """With nothing left to validate on, the earlier fits supply g and the time to stop."""
        fits = cast(Sequence[NeuralFit], earlier)
        epochs = statistics.median_high(fit.epochs for fit in fits)
        return self._train(rows, epochs, fits[0].method.weight_network)

    def _train(self, rows: Fold, epochs: int, weight_network: nn.Module | None = None) -> Fit:
        job = self.job
        torch.manual_seed(job.seed)
        network = job.plan.build(rows.train)
        method = self.method(job.task(rows), network)
        if weight_network is not None:
            method.weight_network.load_state_dict(weight_network.state_dict())
        network, epochs = Trainer(job, rows.name, network, method).run(epochs)
        return NeuralFit(self, rows, network.cpu(), method.cpu(), epochs)


def _only_fold(roles: Roles) -> Fold:
    return roles.folds(TRUSTED_FOLDS if len(roles.trusted) else 10)[0]


class NeuralFit(Fit):
    """It rests on the CPU, and goes to the device only to infer."""

    def __init__(
        self, learner: NeuralLearner, rows: Fold, network: Network, method: Method, epochs: int
    ) -> None:
        super().__init__(rows, method.believed_labels().numpy())
        self._job, self._plan, self._examples = learner.job, learner.job.plan, learner.examples
        self.backbones = self._plan.backbones
        self.network, self.method, self.epochs = network, method, epochs
        torch.manual_seed(self._job.seed)  # The same dropout masks for every fit.
        self.served = ServedNetwork(network, method.own_score(network)).eval()

    @torch.no_grad()
    def predict(self, rows: Indices) -> Predictions:
        return Predictions(*(each.numpy() for each in self.served.outputs(*self._infer(rows))))

    @torch.no_grad()
    def predict_uncached(self, rows: Indices) -> Predictions:
        inputs = self._unscaled(rows)
        if self._plan.scaling:
            inputs = evaluate(self._plan.scaling, inputs)
        return Predictions(*(each.numpy() for each in self.served(torch.from_numpy(inputs))))

    def features(self, rows: Indices) -> Singles:
        return self._plan.inputs[rows] if self._plan.scaling else self._infer(rows)[0].numpy()

    @torch.no_grad()
    def label_beliefs(self, rows: Indices) -> Singles:
        _, hidden = self._infer(rows)
        return self.method.label_beliefs(self.network.last(hidden), torch.from_numpy(rows)).numpy()

    def to_onnx(self) -> onnx.ModelProto:
        plan, graph, rows = self._plan, Graph(), np.arange(3)
        inputs = graph.input(FEATURES if self.backbones else "input", self._unscaled(rows[:1])[0])
        if plan.scaling:
            inputs = plan.scaling(graph, inputs)
        example, names = (
            torch.from_numpy(plan.inputs[rows]),
            ["logits", "features", "passes", "weight"],
        )
        network = export_module(self.served, (example,), ["input"], names)
        return graph.finish(graph.include(network, input=inputs))

    def _unscaled(self, rows: Indices) -> NDArray[Any]:
        assert self._examples is not None
        batch = self._examples.encoded(rows)
        return self.backbones.exact.open()(batch) if self.backbones else batch.tensor

    def _infer(self, rows: Indices) -> tuple[Tensor, Tensor]:
        features, hidden = self._job.infer(self.network.to(self._job.device), rows)
        self.network.cpu()
        return features, hidden


class ServedNetwork(nn.Module):
    """Runs the network once, and its last layer again under each of a fixed set of masks.

    The masks are constants: ONNX Runtime removes Dropout nodes, and random ones would give an
    input a different score each time.
    """

    masks: Tensor

    def __init__(self, network: Network, own_score: nn.Module) -> None:
        super().__init__()
        self.network, self.own_score = network, own_score
        self.register_buffer("masks", network.last.draw_masks(MC_PASSES))

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        features = self.network.trunk(inputs)
        return self.outputs(features, self.network.body(features))

    def outputs(self, features: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
        """The first four fields of `Predictions`."""
        last = self.network.last
        return last(hidden), features, last(hidden, self.masks), self.own_score(features)


@contextmanager
def training_device(requested: DeviceName) -> Iterator[torch.device]:
    """Yield the device. The caller's random state and thread count are restored afterwards."""
    check_device_name(requested)
    cause = "as requested" if requested == "cpu" else _why_no_gpu()
    if cause and requested == "cuda":
        raise DeviceError(f"torch cannot train on cuda: {cause}")
    if cause and requested == "auto" and torch.cuda.is_available():
        logger.warning("Not using the GPU: %s", cause)
    on_gpu = cause is None
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, usable_cpus()))
    logger.info("Training on %s", torch.cuda.get_device_name() if on_gpu else "the CPU")
    try:
        with (
            torch.random.fork_rng(devices=[torch.cuda.current_device()] if on_gpu else []),
            # TF32 would make cached features differ from the ones served.
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        ):
            yield torch.device("cuda" if on_gpu else "cpu")
    finally:
        torch.set_num_threads(threads)


def _why_no_gpu() -> str | None:
    if not torch.cuda.is_available():
        return "it finds no GPU" if torch.version.cuda else "this build of it has no CUDA support"
    built_for = [
        int(each) for each in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(built_for, default=0):
        needed = min(built_for) / 10
        return f"this card has compute capability {major}.{minor}, and torch needs {needed}"
    return None
