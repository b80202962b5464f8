"""Copies of a case, against separate cases that are equal. Each claim is tried on many draws."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from demur.bundle.seen import SOURCE, checksum, find_seen
from demur.data import Dataset
from demur.data.checks.repeats import find_copies, pair_copies
from demur.inputs import ImageSchema, TableSchema

ROWS = TableSchema(columns=[], target="label")
SEEDS = range(20)
# Each draws the inputs of so many separate cases.
TRAFFIC = {
    "a few cells": lambda random, count: random.integers(12, size=count),
    "skewed cells": lambda random, count: random.geometric(0.08, count),
    "many cells": lambda random, count: random.integers(700, size=count),
    "messages": lambda random, count: np.where(
        random.random(count) < 0.4, random.zipf(1.4, count), random.integers(2**60, size=count)
    ),
    "measurements": lambda random, count: random.integers(2**60, size=count),
}
each_traffic = pytest.mark.parametrize("traffic", TRAFFIC)


def draw(traffic, seed, count=2000):
    random = np.random.default_rng(seed)
    inputs = TRAFFIC[traffic](random, count).astype(np.uint64)
    scrambled = (inputs + 1) * np.uint64(0x9E3779B97F4A7C15)
    return scrambled * (scrambled >> 17), random.random(count) < 0.2


def copies(digests, labels, **columns):
    dataset = Dataset(Path("data"), TableSchema, [], [], list(map(str, labels)), columns=columns)
    places = np.arange(len(digests))
    return find_copies(dataset, ROWS, places, digests) != places


def bundle_of(digests, *, counted=True, schema=ROWS):
    data = {"training": SimpleNamespace(rows=len(digests))}
    settings = {SOURCE: checksum(digests)} if counted else {}
    manifest = SimpleNamespace(input=schema, data=data, settings=settings)
    return SimpleNamespace(manifest=manifest, seen=(np.sort if counted else np.unique)(digests))


@each_traffic
@pytest.mark.parametrize("order", ["as they came", "sorted", "sorted in part"])
def test_rows_that_are_equal_by_chance_are_separate_cases(traffic, order):
    for seed in SEEDS:
        digests, labels = draw(traffic, seed)
        keys = {"as they came": 0 * digests, "sorted": digests, "sorted in part": digests >> 61}
        places = np.argsort(keys[order], kind="stable")
        assert not copies(digests[places], labels[places]).any()


@each_traffic
def test_a_block_that_recurs_is_a_copy_whatever_its_ids(traffic):
    places = np.r_[0:1500, 1200:2000]  # Two exports that overlap.
    for seed in SEEDS:
        digests, labels = draw(traffic, seed)
        found = copies(digests[places], labels[places], id=list(range(len(places))))
        assert found[1500:1800].mean() > 0.95
        assert found.sum() < 305


@each_traffic
@pytest.mark.parametrize("name", ["order_id", "Unnamed: 0"])
def test_equal_rows_with_equal_ids_are_copies(traffic, name):
    for seed in SEEDS:
        digests, labels = draw(traffic, seed)
        places = np.random.default_rng(seed).integers(2000, size=3000)
        found = copies(digests[places], labels[places], **{name: (places + 1).tolist()})
        assert sorted(places[~found]) == sorted(set(places))


@pytest.mark.parametrize("times", ["at random", "evenly"])
def test_rows_with_ids_of_their_own_are_separate_cases_however_they_repeat(times):
    digests, is_bot = draw("measurements", 0)
    which = np.random.default_rng(0).integers(30, size=is_bot.sum())
    digests[is_bot] = which if times == "at random" else np.arange(is_bot.sum()) // 5
    assert copies(digests, is_bot).any()
    assert copies(digests, is_bot, index=list(range(2000))).any()  # Resampling renumbers this.
    assert not copies(digests, is_bot, order_id=list(range(2000))).any()


def test_the_equal_rows_of_one_customer_are_separate_cases():
    digests, labels = draw("a few cells", 0)
    customers = np.random.default_rng(1).zipf(1.3, 2000).tolist()
    assert not copies(digests, labels, customer_id=customers).any()
    constant = np.array(customers, np.uint64)
    assert not copies(constant, constant % 2, customer_id=customers, id=list(range(2000))).any()


@pytest.mark.parametrize(
    ("traffic", "copied", "times"),
    [("measurements", 300, 2), ("measurements", 100, 5), *((name, 2000, 3) for name in TRAFFIC)],
)
def test_rows_that_were_multiplied_and_shuffled_are_copies(traffic, copied, times):
    for seed in SEEDS:
        digests, labels = draw(traffic, seed)
        places = np.append(np.arange(2000), np.repeat(np.arange(copied), times - 1))
        places = np.random.default_rng(seed).permutation(places)
        found = copies(digests[places], labels[places])
        assert sorted(digests[places][~found]) == sorted(digests)


@each_traffic
@pytest.mark.parametrize("count", [200, 6000])
@pytest.mark.parametrize("counted", [True, False])
def test_fresh_traffic_is_not_taken_for_the_training_data(traffic, count, counted):
    for seed in SEEDS:
        known, fresh = draw(traffic, seed)[0], draw(traffic, 100 + seed, count)[0]
        assert not find_seen(bundle_of(known, counted=counted), fresh).any()
        assert (pair_copies(ROWS, known, fresh) == -1).all()


@each_traffic
def test_the_training_file_is_known_again_among_fresh_cases(traffic):
    for seed in SEEDS:
        known, fresh = draw(traffic, seed)[0], draw(traffic, 100 + seed)[0]
        shuffled = np.random.default_rng(seed).permutation(known)
        both = np.append(fresh, shuffled)
        assert sorted(both[~find_seen(bundle_of(known), both)]) == sorted(fresh)
        assert np.mean(pair_copies(ROWS, known, np.append(fresh, known))[2000:] >= 0) > 0.95


@pytest.mark.parametrize("traffic", ["messages", "measurements"])
def test_what_is_left_without_scattered_training_cases_is_like_the_traffic(traffic):
    for seed in SEEDS:
        known, fresh = draw(traffic, seed)[0], draw(traffic, 100 + seed)[0]
        mixed = np.random.default_rng(seed).permutation(np.append(known[:800], fresh))
        left = mixed[~find_seen(bundle_of(known), mixed)]
        assert len(left) == pytest.approx(2000, rel=0.07)
        assert np.isin(left, known).mean() == pytest.approx(np.isin(fresh, known).mean(), abs=0.05)


def test_an_equal_image_is_always_a_copy():
    known, fresh = draw("many cells", 0)[0], draw("many cells", 1)[0]
    found = find_seen(bundle_of(known, schema=ImageSchema(size=8)), fresh)
    assert found.tolist() == np.isin(fresh, known).tolist()
