"""Serve a table, images and text with Demur and its peers, and print the ratios.

Needs wrk, and `pip install -r benchmarks/serving/requirements.txt`. Run nothing else meanwhile.
"""

import argparse
import asyncio
import base64
import json
import math
import time
from collections import defaultdict
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.printing import print_table
from benchmarks.serving import bare
from benchmarks.serving.load import Speed, arrivals, wrk
from benchmarks.serving.servers import Setup, start
from demur import Predictor
from demur.base.machine import usable_cpus
from demur.bundle import default_bundle_path, read_bundle
from demur.data import read_for_model
from demur.inputs.table.cells import is_number

_BODIES = 100
_BULK = 1000
_OVERLOAD_SECONDS = 20


def request_bodies(bundle: Path, data: Path) -> list[bytes]:
    inputs = read_for_model(data, read_bundle(bundle).manifest.input, labelled=False).inputs
    documents = [
        {"features": {name: float(v) if is_number(str(v)) else v for name, v in each.items()}}
        if isinstance(each, dict)
        else {"image": base64.b64encode(Path(str(each)).read_bytes()).decode()}
        for each in inputs[:: len(inputs) // _BODIES + 1]
    ]
    return [json.dumps(document).encode() for document in documents]


def by_workers(server: str, *bundles: Path) -> list[Setup]:
    return [Setup(server, bundle, n) for bundle in bundles for n in sorted({1, usable_cpus()})]


def peers(bundle: Path, batch: int) -> list[Setup]:
    """The settings tried for each server. Its best in each test is the one reported."""
    cpus = usable_cpus()
    tuned = [(1, 1), (cpus, 1), (1, batch), (cpus, batch // 2)]
    batching = [Setup(s, bundle, *pair) for s in ("litserve", "mosec") for pair in tuned]
    return by_workers("fastapi", bundle) + batching


def compare(
    candidates: list[Setup], bodies: list[bytes], loads: list[int], options: argparse.Namespace
) -> None:
    """Measure in turns, so that a slow spell of the machine falls on all alike."""
    speeds: dict[tuple[int, Setup], list[Speed]] = defaultdict(list)
    bare_rates = []
    predictor = Predictor(candidates[0].bundle, device=options.device)
    sources = [_source(body) for body in bodies]
    [expected] = predictor.predict(sources[:1])
    for _ in range(options.rounds):
        bare_rates.append(bare.rate(predictor, sources, options.seconds))
        for setup in candidates:
            # One at a time, since some servers poll when idle.
            with start(setup, options.device, bodies[0]) as server:
                assert server.first_reply.keys() == expected.model_dump().keys()
                wrk(server.url, bodies, max(loads), seconds=1)
                for load in loads:
                    time.sleep(0.7)  # For what the last test left in its queue.
                    speeds[load, setup].append(wrk(server.url, bodies, load, options.seconds))
    for load in loads:
        _print_best({s: _median(speeds[load, s]) for s in candidates}, load, median(bare_rates))


def _source(body: bytes) -> bytes | dict[str, object]:
    document = json.loads(body)
    return document.get("features") or base64.b64decode(document["image"])


def _median(speeds: list[Speed]) -> Speed:
    return Speed(*map(median, zip(*(vars(speed).values() for speed in speeds), strict=True)))


def _print_best(speeds: dict[Setup, Speed], connections: int, alone: float) -> None:
    best = {
        (setup.server, setup.bundle, setup.logs, setup.keeps_inputs): setup
        for setup in sorted(speeds, key=lambda setup: speeds[setup].per_second)
    }
    default = next(iter(speeds))
    ours = speeds[best[default.server, default.bundle, False, False]].per_second
    rows = [
        (
            *(setup.server, setup.bundle.name, str(setup), f"{speed.per_second:,.0f}"),
            *(f"{n:.2f}" for n in (ours / speed.per_second, speed.median_ms, speed.p99_ms)),
        )
        for setup, speed in speeds.items()
        if setup == default or setup in best.values()
    ]
    rows.append(("bare", default.bundle.name, "", f"{alone:,.0f}", f"{ours / alone:.2f}", "", ""))
    print(f"Connections: {connections}\n")
    print_table(
        ("server", "bundle", "setup", "answers/s", "Demur / it", "median ms", "p99 ms"), rows
    )


def in_bulk(bundle: Path, bodies: list[bytes], options: argparse.Namespace) -> None:
    """Send a thousand rows at a time, in each form that takes several."""
    rows = list(islice(cycle(json.loads(body)["features"] for body in bodies), _BULK))
    tensors = []
    for name, datatype in read_bundle(bundle).manifest.input.tensor_types.items():
        data = [row[name] if datatype == "FP64" else str(row[name]) for row in rows]
        tensors.append({"name": name, "shape": [_BULK], "datatype": datatype, "data": data})
    forms = {
        "/predict": {"instances": [{"features": row} for row in rows]},
        f"/v2/models/{bundle.name}/infer": {"inputs": tensors},
    }
    with start(Setup("demur", bundle), options.device, bodies[0]) as server:
        for path, form in forms.items():
            speed = wrk(server.address + path, [json.dumps(form).encode()], 1, options.seconds)
            print(f"{_BULK:,} rows to {path}: {speed.median_ms:.1f} ms.\n")


def overload(setup: Setup, bodies: list[bytes], device: str) -> None:
    """Have 400 callers retry at once. Then offer four times the capacity, and half of it."""
    with start(setup, device, bodies[0]) as server:
        capacity = wrk(server.url, bodies, 16, seconds=8).per_second
        retried = wrk(server.url, bodies, 400, seconds=_OVERLOAD_SECONDS).per_second
        time.sleep(3)
        rush = np.arange(0, _OVERLOAD_SECONDS, 1 / (4 * capacity))
        calm = np.arange(_OVERLOAD_SECONDS, _OVERLOAD_SECONDS + 4, 2 / capacity)
        memory = [server.megabytes()]
        for _ in range(2):
            replies = asyncio.run(arrivals(server.port, bodies, [*rush, *calm]))
            memory.append(server.megabytes())
    answers, refusals = ([r for r in replies if r.status == status] for status in (200, 503))
    assert len(answers) + len(refusals) == len(replies)
    rate = sum(r.sent + r.seconds < _OVERLOAD_SECONDS for r in answers) / _OVERLOAD_SECONDS
    answer_p99, refusal_p99 = (
        np.quantile([r.seconds for r in each if r.sent < _OVERLOAD_SECONDS] or [math.nan], 0.99)
        for each in (answers, refusals)
    )
    last_refusal = max((r.sent for r in refusals), default=0) - _OVERLOAD_SECONDS
    print(
        f"With 400 callers that retry at once, {retried / capacity:.0%} of capacity is answered.\n"
        f"Overload: {rate / capacity:.0%} of a capacity of {capacity:.0f} a second is answered. "
        f"p99: answers {answer_p99:.2f} s, refusals {refusal_p99:.3f} s. Refusals end "
        f"{max(last_refusal, 0):.2f} s after the rush. Megabytes before, and after each of two: "
        f"{', '.join(f'{each:.0f}' for each in memory)}.\n"
    )


def footprint(device: str) -> None:
    bundle = default_bundle_path()
    bodies, seconds = request_bodies(bundle, bundle.with_name("samples")), []
    for _ in range(3):
        with start(Setup("demur", bundle, logs=True), device, bodies[0]) as server:
            seconds.append(server.seconds_to_start)
            idle, speed = server.megabytes(), wrk(server.url, bodies, 64, seconds=2)
            busy = server.megabytes()
    print(
        f"Default model: first answer after {median(seconds):.1f} s, in {idle:.0f} MB; "
        f"{busy:.0f} MB after {speed.per_second:,.0f} requests a second.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for kind in ("--table", "--images", "--text"):
        about = "a bundle for every server, its data, and more bundles for Demur alone"
        parser.add_argument(kind, nargs="+", type=Path, metavar="PATH", help=about)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=4)
    options = parser.parse_args()
    if any(paths and len(paths) < 2 for paths in (options.table, options.images, options.text)):
        parser.error("--table, --images and --text each take a bundle and then its data")
    footprint(options.device)
    if options.table:
        bundle, data, *others = options.table
        logging = [replace(setup, logs=True) for setup in by_workers("demur", bundle)]
        keeping = [replace(setup, keeps_inputs=True) for setup in logging]
        candidates = by_workers("demur", bundle, *others) + logging + keeping + peers(bundle, 64)
        bodies = request_bodies(bundle, data)
        compare(candidates, bodies, [1, 64], options)
        in_bulk(bundle, bodies, options)
    if options.images:
        bundle, data, *others = options.images
        candidates = by_workers("demur", bundle, *others) + peers(bundle, batch=8)
        bodies = request_bodies(bundle, data)
        compare(candidates, bodies, [16], options)
        cost = bare.cost_of_uncertainty(Predictor(bundle, device=options.device))
        print(f"The U-Score and the MC variance add {cost - 1:.1%} to the logits alone.\n")
        overload(candidates[0], bodies, options.device)
    if options.text:
        bundle, data, *others = options.text
        usual = by_workers("sentence_transformers", bundle)
        candidates = by_workers("demur", bundle, *others) + usual
        compare(candidates, request_bodies(bundle, data), [1, 64], options)


if __name__ == "__main__":
    main()
