"""Coverage under an adaptive policy, on a stream that moves from one data set to another."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.printing import print_table
from demur import Policy, Predictor
from demur.data import read_for_model
from demur.selection.scores import Scores

_SETTLED = 500


def scores_of(predictor: Predictor, data: Path) -> Scores:
    schema = predictor.schema
    inputs = read_for_model(data, schema, labelled=False).inputs
    return Scores.join([predictor.score([schema.encode(each)]) for each in inputs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "before", "after"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    predictor, rows = Predictor(options.bundle), []
    before, after = scores_of(predictor, options.before), scores_of(predictor, options.after)
    shuffled = after.select(np.random.default_rng(0).permutation(len(after)))
    for order, shifted in (("shuffled", shuffled), ("by class", after)):
        for target in (0.3, 0.5, 0.8):
            predictor.policy = Policy(coverage=target, adaptive=True)
            deployment, stream = predictor.deployment, Scores.join([before, shifted])
            answered, reachable, tracker = [], [], deployment.selection.adaptive
            for row in range(len(stream)):
                answered.append(deployment.decide(stream.select(slice(row, row + 1))).answered[0])
                reachable.append(tracker is not None and tracker.is_reachable)
            del answered[: len(before) + _SETTLED], reachable[: len(before) + _SETTLED]
            runs = np.convolve(answered, np.ones(_SETTLED) / _SETTLED, "valid")
            fixed = deployment.selection.rule.answers(shifted)[_SETTLED:]
            span = f"{runs.min():.1%} to {runs.max():.1%}"
            shares = (f"{np.mean(answered):.1%}", span, f"{np.mean(fixed):.1%}")
            rows.append((order, str(target), *shares, f"{np.mean(reachable):.0%}"))
    print_table(("order", "target", "coverage", "over any 500", "fixed", "time reachable"), rows)


if __name__ == "__main__":
    main()
