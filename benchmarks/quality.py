"""Train Demur and its references on every task, and print the tables of the docs.

Results are kept in the work folder, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

import numpy as np

from benchmarks import references
from benchmarks.printing import print_table
from benchmarks.tasks import TASKS, Task
from benchmarks.unfamiliar import abstention_rates
from demur import Predictor
from demur.base.arrays import Flags, Floats
from demur.contract.policy import DEFAULT_POLICY
from demur.data.evaluation import Evaluation
from demur.data.scoring import score_labelled
from demur.selection.quality import auarc, cumulative_errors, ece

Run = dict[str, Any]

ERROR_RATES = (0.01, 0.05, 0.2)

_OTHER_SCORES = ("softmax", "mc_dropout", "instance_weight")
_FOREIGN = {
    "flowers": ("pacs/photo", "pacs/art_painting", "cifar10/test", "pneumonia.npz"),
    "clinc150": ("text/clinc150/out-of-scope.csv",),
}


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def train(task: Task, data: Path, bundle: Path, seed: int) -> float:
    """Return the seconds that the whole command takes."""
    target = ["--target", task.target] if task.target else []
    command = ["train", str(data / task.train), "--out", str(bundle), "--seed", str(seed), *target]
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "demur", *command], check=True, stdout=sys.stderr)
    return time.monotonic() - started


def measure(task: Task, data: Path, bundle: Path) -> Run:
    predictor = Predictor(bundle, policy=DEFAULT_POLICY)
    outcomes = score_labelled(predictor, data / task.test).outcomes
    run = Evaluation.of(predictor.bundle, outcomes).model_dump()
    run["answered"] = answered_at(ERROR_RATES, outcomes.u_score, outcomes.wrong)
    run["ece_noise"], run["u_score_ece_noise"] = map(noise, (outcomes.confidence, outcomes.u_score))
    if task.target or task.name in _FOREIGN:
        others = [data / folder for folder in _FOREIGN.get(task.name, ())]
        run["abstained"] = abstention_rates(predictor, data / task.test, others)
    return run


def measure_reference(name: str, task: Task, data: Path, work: Path) -> Run:
    predicted = references.predict(name, task, data, work)
    score, wrong = predicted.score, predicted.wrong
    return {
        "name": name,
        "accuracy": 1 - wrong.mean(),
        "auarc": auarc(score, wrong),
        "answered": answered_at(ERROR_RATES, score, wrong),
    }


def answered_at(rates: Sequence[float], score: Floats, wrong: Flags) -> list[float]:
    """For each error rate, the largest share of the cases that a threshold answers within it."""
    answers = np.cumsum(np.unique(score, return_counts=True)[1])  # No threshold splits a tie.
    errors = cumulative_errors(score, wrong)[answers - 1].round()
    return [float(answers[errors <= rate * answers].max(initial=0) / len(score)) for rate in rates]


def noise(probability: Floats) -> float:
    """The 95th percentile of ECE when outcomes are drawn from the probabilities themselves."""
    draws = np.random.default_rng(0).random((500, len(probability))) < probability
    return float(np.quantile([ece(probability, happened) for happened in draws], 0.95))


def aurc(runs: list[Run], score: str | None = None) -> float:
    return 1 - mean(float(run["auarc_by_score"][score] if score else run["auarc"]) for run in runs)


def percent(runs: list[Run], key: str, decimals: int = 2) -> str:
    return f"{100 * mean(run[key] for run in runs):.{decimals}f}"


def print_comparison(ours: dict[Task, list[Run]], theirs: dict[Task, list[Run]]) -> None:
    """For tasks of one kind. Demur is held against the best of each task's references."""
    best = {task: max(theirs[task], key=lambda run: run["auarc"]) for task in ours}
    ratios = {task: aurc(runs) / aurc([best[task]]) for task, runs in ours.items()}
    names = [run["name"] for run in theirs[next(iter(ours))]]
    print_table(
        ("task", *(f"AURC: {name}" for name in names), "Demur", "ratio", "by seed", "seconds"),
        (
            (
                task.name,
                *(f"{100 * aurc([run]):.3f}" for run in theirs[task]),
                f"{100 * aurc(runs):.3f}",
                f"{ratios[task]:.2f}",
                ", ".join(f"{aurc([run]) / aurc([best[task]]):.2f}" for run in runs),
                f"{runs[0]['seconds']:.0f}",
            )
            for task, runs in ours.items()
        ),
    )
    summary = f"geometric mean {geometric_mean(ratios.values()):.3f}"
    print(f"AURC ratio over {len(ratios)} tasks: {summary}, worst {max(ratios.values()):.3f}\n")

    rows = []
    for task, runs in ours.items():
        own = np.mean([[run["accuracy"], *run["answered"]] for run in runs], axis=0)
        other = [best[task]["accuracy"], *best[task]["answered"]]
        pairs = zip(own, other, strict=True)
        rows.append([task.name, *(f"{100 * a:.1f} ({100 * b:.1f})" for a, b in pairs)])
    rates = (f"answered at {rate:.0%} error" for rate in ERROR_RATES)
    print_table(("task", "accuracy (reference)", *rates), rows)


def print_scores(ours: dict[Task, list[Run]]) -> None:
    print_table(
        (
            "task",
            "U-Score / softmax",
            "U-Score / MC dropout",
            "U-Score / raw weight",
            "confidence ECE (noise)",
            "U-Score ECE (noise)",
        ),
        (
            (
                task.name,
                *(f"{aurc(runs) / aurc(runs, score):.3f}" for score in _OTHER_SCORES),
                *(
                    f"{percent(runs, key, 1)} ({percent(runs, f'{key}_noise', 1)})"
                    for key in ("ece", "u_score_ece")
                ),
            )
            for task, runs in ours.items()
        ),
    )
    print_table(
        ("model", "input", "abstained at coverage 0.8"),
        (
            (task.name, probe, percent([run["abstained"] for run in runs], probe, 1))
            for task, runs in ours.items()
            for probe in runs[0].get("abstained", ())
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that benchmarks/tasks.py describes")
    parser.add_argument("work", type=Path, help="a folder for bundles and results")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", nargs="+", choices=[task.name for task in TASKS])
    arguments = parser.parse_args()
    data, work = arguments.data, arguments.work
    work.mkdir(parents=True, exist_ok=True)
    tasks = [task for task in TASKS if not arguments.tasks or task.name in arguments.tasks]

    ours: dict[Task, list[Run]] = {task: [] for task in tasks}
    for seed in range(arguments.seeds):
        for task in tasks:
            name = f"{task.name}-{seed}"
            seconds = remembered(
                work / f"{name}.seconds", partial(train, task, data, work / name, seed)
            )
            run = remembered(work / f"{name}.json", partial(measure, task, data, work / name))
            ours[task].append(run | {"seconds": seconds})
    theirs = {
        task: [measure_reference(name, task, data, work) for name in references.references(task)]
        for task in tasks
    }
    tables = {task: runs for task, runs in ours.items() if task.target and not task.texts}
    images = {task: runs for task, runs in ours.items() if not task.target}
    texts = {task: runs for task, runs in ours.items() if task.texts}
    for of_one_kind in filter(None, (tables, images, texts)):
        print_comparison(of_one_kind, theirs)
    print_scores(ours)


if __name__ == "__main__":
    main()
