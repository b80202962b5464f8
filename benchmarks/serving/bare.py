"""ONNX Runtime with no server, no decoding and no reply: the most that a bundle allows."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from statistics import median

import onnx

from demur import Predictor
from demur.base.arrays import Tensors
from demur.base.machine import usable_cpus
from demur.runtime.devices import open_sessions
from demur.runtime.model import Graphs


def rate(predictor: Predictor, sources: Sequence[object], seconds: float) -> float:
    """Inputs a second through `classifier.onnx`, under the best of several ways to run it."""
    schema, cpus, rates = predictor.schema, usable_cpus(), []
    inputs = [schema.encode(source) for source in sources]
    on_cpu = predictor.model.device.name == "cpu"
    ways = list(product({1, cpus}, (1, 4, 16))) if on_cpu else [(1, 64)]
    for callers, size in ways:
        graphs = _open(predictor, [predictor.bundle.classifier], threads=cpus // callers)
        batches = [schema.collate([inputs[at] for at in b]) for b in schema.batches(inputs, size)]
        graphs.run(batches[0])
        count = partial(_passes_a_second, graphs, batches)
        with ThreadPoolExecutor(callers) as threads:
            rates.append(len(inputs) * sum(threads.map(count, [seconds / len(ways)] * callers)))
    return max(rates)


def cost_of_uncertainty(predictor: Predictor, pairs: int = 150) -> float:
    """The time of both graphs, over that of a graph cut down to its logits, in alternate runs."""
    bundle = predictor.bundle
    whole = onnx.shape_inference.infer_shapes(onnx.load_from_string(bundle.classifier))
    logits = onnx.utils.Extractor(whole).extract_model(["input"], ["logits"]).SerializeToString()
    full, plain = _open(predictor, [bundle.classifier, bundle.u_scorer]), _open(predictor, [logits])
    batch = predictor.schema.collate(predictor.model.samples[:4])

    def seconds(graphs: Graphs) -> float:
        started = time.perf_counter()
        graphs.run(batch)
        return time.perf_counter() - started

    return median(seconds(full) / seconds(plain) for _ in range(pairs))


def _open(predictor: Predictor, graphs: list[bytes], threads: int | None = None) -> Graphs:
    return Graphs(open_sessions(graphs, predictor.model.device.name, threads)[1])


def _passes_a_second(graphs: Graphs, batches: Sequence[Tensors], seconds: float) -> float:
    started, passes = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        for batch in batches:
            graphs.run(batch)
        passes += 1
    return passes / elapsed
