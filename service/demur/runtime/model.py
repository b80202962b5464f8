"""The classifier and the U-Scorer, run one after the other on a batch."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from demur.base.arrays import Floats, Tensors
from demur.base.errors import InputError
from demur.inputs import Batch, Encoded, InputKind
from demur.runtime.devices import DeviceName, open_sessions
from demur.selection.scores import Scores

# cuDNN plans anew for each shape, so a GPU sees only these.
PADDED_SIZES = (1, 4, 16, 32, 64)

MAX_BATCH_SIZE = PADDED_SIZES[-1]
_SHORTEST_PADDED = 16

SCORE_TENSORS = ("logits", "u_score", "mc_variance", "instance_weight", "novelty")


class Graphs:
    """Graphs that each read the earlier ones' outputs by name, through the host's memory."""

    warm_sizes: tuple[int, ...] = (1,)
    rows_a_batch = 512  # Of a plain table, whose steps are tiny.

    def __init__(self, sessions: Sequence[ort.InferenceSession]) -> None:
        self._stages = [
            (s, [i.name for i in s.get_inputs()], [o.name for o in s.get_outputs()])
            for s in sessions
        ]

    def run(self, batch: Tensors) -> Tensors:
        """Return the inputs and every graph's outputs."""
        tensors = dict(batch)
        for session, inputs, outputs in self._stages:
            values = session.run(outputs, {name: tensors[name] for name in inputs})
            tensors.update(zip(outputs, values, strict=True))
        return tensors


class BoundGraphs(Graphs):
    """Pads each batch to a fixed size, and brings only the `wanted` tensors off the device."""

    warm_sizes = PADDED_SIZES
    rows_a_batch = MAX_BATCH_SIZE

    def __init__(
        self,
        sessions: Sequence[ort.InferenceSession],
        device: str,
        wanted: Collection[str],
        ragged: Collection[str] = (),
    ) -> None:
        super().__init__(sessions)
        self._device = device
        self._wanted = wanted
        self._ragged = ragged

    def run(self, batch: Tensors) -> Tensors:
        [count] = {len(tensor) for tensor in batch.values()}
        size = next(size for size in PADDED_SIZES if size >= count)
        values = {}
        for name, tensor in batch.items():
            shape = tensor.shape[1:]
            if name in self._ragged:  # Their length varies too, and 0 is their padding.
                shape = (max(_SHORTEST_PADDED, 1 << (tensor.shape[1] - 1).bit_length()),)
            padded = np.zeros((size, *shape), tensor.dtype)
            padded[tuple(map(slice, tensor.shape))] = tensor
            values[name] = ort.OrtValue.ortvalue_from_numpy(padded)
        bindings = []  # Each owns its outputs, so all must outlive the run.
        for session, inputs, outputs in self._stages:
            binding = session.io_binding()
            bindings.append(binding)
            for name in inputs:
                binding.bind_ortvalue_input(name, values[name])
            for name in outputs:
                binding.bind_output(name, "cpu" if name in self._wanted else self._device)
            session.run_with_iobinding(binding)
            values.update(zip(outputs, binding.get_outputs(), strict=True))
        return {name: values[name].numpy()[:count].copy() for name in self._wanted}


class Model:
    """The two graphs of a bundle, on one device."""

    def __init__(
        self,
        classifier: bytes,
        u_scorer: bytes,
        schema: InputKind,
        device: DeviceName,
        threads: int | None = None,
    ) -> None:
        self.schema = schema
        self.device, sessions = open_sessions([classifier, u_scorer], device, threads)
        on_cpu = self.device.name == "cpu"
        self.graphs = (
            Graphs(sessions)
            if on_cpu
            else BoundGraphs(sessions, "cuda", SCORE_TENSORS, schema.ragged_tensors)
        )

    def try_encode(self, source: object) -> Encoded | InputError:
        try:
            return self.schema.encode(source)
        except InputError as error:
            return error

    def score(self, inputs: Batch | Sequence[Encoded]) -> Scores:
        """Score any number of inputs, a batch at a time."""
        if not len(inputs):  # Only a run tells the number of classes.
            return self.score([self.schema.synthetic(np.random.default_rng(0))]).select(slice(0))
        whole = Batch.of(inputs)
        most = MAX_BATCH_SIZE if self.schema.suits_gpu else self.graphs.rows_a_batch
        batches = list(self.schema.batches(whole, most))
        scores = Scores.join([self._score_batch(whole.take(places)) for places in batches])
        order = [at for places in batches for at in places]
        return scores if order == sorted(order) else scores.select(np.argsort(order))

    def _score_batch(self, batch: Batch) -> Scores:
        tensors = self.graphs.run(self.schema.collate(batch))
        probabilities = softmax(tensors["logits"])
        u_score, mc_variance, instance_weight = (
            tensors[name].astype(np.float64) for name in SCORE_TENSORS[1:4]
        )
        is_valid = np.isfinite(u_score + probabilities[:, 0])
        if not is_valid.all():
            probabilities[~is_valid] = 0
            for score in (u_score, mc_variance, instance_weight):
                score[~is_valid] = np.inf
        return Scores(
            probabilities=probabilities,
            predicted=probabilities.argmax(axis=1),
            u_score=u_score,
            confidence=probabilities.max(axis=1),
            mc_variance=mc_variance,
            instance_weight=instance_weight,
            # The graph scales novelty so that 1 is the edge of the familiar.
            unfamiliar=~(tensors["novelty"] <= 1) | batch.out_of_range,
        )


def softmax(logits: NDArray[Any]) -> Floats:
    """(n, classes). SciPy's takes as long as a small model does."""
    logits = logits.astype(np.float64)
    with np.errstate(invalid="ignore"):  # A non-finite logit becomes an abstention.
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: Floats = odds / odds.sum(axis=1, keepdims=True)
    return probabilities
