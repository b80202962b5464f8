"""A certificate must describe the traffic, however often its rows repeat or its customers return.

Each promise is tried on many draws, beside a control that must fail.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import demur_training
from demur import Policy, Predictor, evaluate
from demur.base.errors import UncertifiableError
from demur.bundle import read_bundle
from demur.data.checks.groups import related
from demur.selection.scores import Scores
from demur.selection.targets import Task, resolve
from demur_training.data.options import TrainingOptions
from demur_training.data.preparation import Paths, divide, table_schema

TRIALS = 40
MOST_BROKEN = 5  # Of promises that each hold with 95%, more break once in 70 runs.
COLUMNS = ["a", "b", "c"]


def coarse(count, seed):
    """A third of the traffic is four rows whose label is a toss-up. The other rows are easy."""
    random = np.random.default_rng(seed)
    is_common = random.random(count) < 0.35
    cell = np.where(is_common, random.integers(4, size=count), random.integers(4, 600, count))
    label = (cell // 300 == 1) ^ (random.random(count) < np.where(is_common, 0.45, 0.005))
    return pd.DataFrame(
        {"a": cell // 100, "b": cell // 10 % 10, "c": cell % 10, "label": label * 1}
    )


def measured(count, seed):
    """No two rows are equal, and three labels in ten are noise."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 3)).round(4), columns=COLUMNS)
    return frame.assign(label=1 * ((frame.a > 0) ^ (random.random(count) < 0.3)))


def customers(count, seed):
    """Each has its own rows and label, by which a model can know it. Some come very often."""
    random = np.random.default_rng(seed)
    people = measured(count, seed).assign(customer_id=np.arange(count) + 1)
    visits = np.where(random.random(count) < 0.05, 30, 1)
    rows = people.loc[people.index.repeat(visits)].sample(frac=1, random_state=seed)
    return rows.assign(c=random.normal(size=len(rows)).round(4))


def learn_by_heart(frame, columns):
    """Return a model that answers a row that it knows as it was labelled, and else by `a`."""
    known = frame.groupby(columns).label.agg(["mean", "size"])

    def score(rows):
        found = rows[columns].join(known, on=columns).fillna(0)
        guess = 0.3 + 0.4 * (rows.a > frame.a.mean()).to_numpy()
        p = ((found["mean"] * found["size"]).to_numpy() + guess) / (found["size"].to_numpy() + 1)
        doubt, zeros = np.minimum(p, 1 - p), np.zeros(len(p))
        both = np.column_stack([1 - p, p])
        return Scores(both, 1 * (p > 0.5), doubt, 1 - doubt, zeros, zeros, zeros > 0)

    return score


def split(frame, **options):
    """Return the pool, the calibration cases and their groups, as `train` and `wrap` have them."""
    paths, options = Paths(frame), TrainingOptions(target="label", **options)
    dataset = paths.read_training(options)
    divided = divide(paths, dataset, table_schema(dataset, options), options, Path("out"))
    data, held = divided.examples, divided.roles.split.calibration
    sides = (frame.iloc[data.rows[places]] for places in (divided.roles.pool, held))
    return *sides, related(data.clusters[held])


def try_certificate(parts, traffic, limit, columns=COLUMNS):
    """Return the real coverage and whether the real error is over the limit."""
    pool, cases, group = parts
    score = learn_by_heart(pool, columns)
    task = Task(Policy(max_error=limit), score(cases).labelled(cases.label, group), ("0", "1"))
    try:
        rule = resolve(task).rule
    except UncertifiableError:
        return 0, False
    outcomes = score(traffic).labelled(traffic.label)
    answered = rule.answers(outcomes)
    return answered.mean(), answered.any() and outcomes.wrong[answered].mean() > limit


def by_rows(frame):
    """The control, which takes every row for a separate case."""
    rows = frame.sample(frac=1, random_state=0)
    return rows[len(rows) // 6 :], rows[: len(rows) // 6], None


def test_rows_that_repeat_in_the_traffic_count_every_time():
    traffic, found, control = coarse(20_000, 1000), [], []
    for seed in range(TRIALS):
        pool, cases, group = split(coarse(4000, seed))
        found.append(try_certificate((pool, cases, group), traffic, 0.05))
        control.append(try_certificate((pool, cases.drop_duplicates(COLUMNS), None), traffic, 0.05))
    coverage, broken = np.transpose(found)
    assert broken.sum() <= MOST_BROKEN
    assert np.median(coverage) > 0.6
    assert sum(is_broken for _, is_broken in control) > TRIALS / 2


COPIED = {
    "a block": lambda frame, _: pd.concat([frame, frame, frame]),
    "equal ids": lambda frame, seed: frame.assign(order_id=frame.index + 1).sample(
        frac=3, replace=True, random_state=seed
    ),
    "shuffled": lambda frame, seed: pd.concat([frame] * 3).sample(frac=1, random_state=seed),
    "one class drawn again": lambda frame, seed: pd.concat(
        [frame, frame[frame.label == 1].sample(frac=4, replace=True, random_state=seed)]
    ).sample(frac=1, random_state=seed),
}


@pytest.mark.parametrize("how", COPIED)
def test_copies_do_not_flatter_a_model_that_learns_by_heart(how):
    traffic, broken, control = measured(5000, 1000), 0, 0
    for seed in range(TRIALS // 2):
        frame = COPIED[how](measured(500, seed), seed)
        pool, cases, group = split(frame)
        assert not cases.duplicated(COLUMNS).any()
        broken += try_certificate((pool, cases, group), traffic, 0.2)[1]
        control += try_certificate(by_rows(frame), traffic, 0.2)[1]
    assert broken <= MOST_BROKEN // 2
    assert control > TRIALS / 4


def test_common_rows_of_one_class_are_traffic():
    """As with spam, of which a few messages come very often."""
    frame = measured(1000, 0)
    spam = frame[frame.label == 1]
    often = spam.sample(1500, replace=True, weights=1 / np.arange(1, len(spam) + 1), random_state=0)
    pool, cases, _ = split(pd.concat([frame, often]).sample(frac=1, random_state=0))
    assert len(pool) + len(cases) == 2500


def test_a_rare_class_in_a_corner_of_a_coarse_table_is_traffic():
    cell = np.random.default_rng(0).integers(1000, size=4000)
    frame = pd.DataFrame({"a": cell // 100, "b": cell // 10 % 10, "c": cell % 10})
    pool, cases, _ = split(frame.assign(label=1 * (frame.sum(axis=1) < 5)))
    assert len(pool) + len(cases) == 4000


def test_customers_who_come_often_neither_flatter_the_model_nor_narrow_its_bound():
    traffic, columns = customers(8000, 1000), ["a", "b"]
    found, one_side, unrelated = [], 0, 0
    for seed in range(TRIALS):
        frame = customers(1500, seed)
        pool, cases, group = split(frame, drop="customer_id")
        assert not set(pool.customer_id) & set(cases.customer_id)
        assert len(pool) + len(cases) == len(frame)
        found.append(try_certificate((pool, cases, group), traffic, 0.28, columns)[1])
        unrelated += try_certificate((pool, cases, None), traffic, 0.28, columns)[1]
        one_side += try_certificate(by_rows(frame), traffic, 0.28, columns)[1]
    assert sum(found) <= MOST_BROKEN < min(unrelated, one_side)


def test_groups_can_be_turned_off():
    assert split(customers(300, 0), drop="customer_id", group="none")[2] is None


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    past = coarse(3000, 500)
    model = LogisticRegression().fit(past[COLUMNS], past.label)
    out = tmp_path_factory.mktemp("coarse") / "wrapped"
    return demur_training.wrap(model, coarse(4000, 501), out, target="label")


def test_wrap_and_calibrate_keep_the_commonest_rows(wrapped, tmp_path, caplog):
    traffic = coarse(10_000, 1000)
    again = demur_training.calibrate(wrapped, coarse(2000, 502), tmp_path / "again")
    assert "Left out" not in caplog.text
    for bundle in (wrapped, again):
        assert len(read_bundle(bundle).calibration) == 2000
        assert evaluate(bundle, traffic, policy={"max_error": 0.2}).error < 0.2
        assert evaluate(bundle, traffic, policy={"coverage": 0.5}).coverage == pytest.approx(
            0.5, abs=0.1
        )
    assert "flatter" not in caplog.text


def test_calibrate_counts_an_oversampled_row_once(wrapped, tmp_path):
    frame = COPIED["one class drawn again"](measured(500, 0), 0)
    again = demur_training.calibrate(wrapped, frame, tmp_path / "again")
    assert len(read_bundle(again).calibration) == 500


def test_the_file_that_a_model_learned_from_is_known_again(wrapped, tmp_path, caplog):
    evaluate(wrapped, coarse(4000, 501), policy={"coverage": 0.5})
    assert "were in training" in caplog.text
    both = pd.concat([coarse(4000, 501), coarse(1000, 503)])
    again = demur_training.calibrate(wrapped, both, tmp_path / "again")
    assert 1000 <= len(Predictor(again).bundle.calibration) < 1200


def test_a_split_that_makes_the_calibration_cases_unfamiliar_names_the_column(tmp_path, caplog):
    rows = measured(1200, 0)
    rows["meter"] = np.where(rows.index < 600, 0, 5000) + rows.b.abs().round(2)
    model = LogisticRegression().fit(rows[[*COLUMNS, "meter"]], rows.label)
    demur_training.wrap(model, rows, tmp_path / "random", target="label")
    assert "unfamiliar" not in caplog.text
    demur_training.wrap(model, rows, tmp_path / "ordered", target="label", split="ordered")
    assert "100% of the calibration cases are unfamiliar" in caplog.text
    assert "They differ most in 'meter'." in caplog.text
