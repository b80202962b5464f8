from pathlib import Path

import numpy as np
import pytest

from demur import DataError
from demur.data import Dataset
from demur.data.checks import Inspected
from demur.data.checks.groups import find_clusters
from demur.inputs import ImageSchema, TableSchema
from demur.inputs.table.columns import DateColumn
from demur_training.data.splits import split_examples

DIGESTS = np.append(np.random.default_rng(0).integers(1000, size=2000), 5000).astype(np.uint64)
LABELS = np.append((DIGESTS[:-1] % 10 == 0).astype(int), 2)
DISTINCT = np.arange(2001, dtype=np.uint64)
PATIENTS = np.arange(2001) // 4


def split(digests=DIGESTS, labels=LABELS, *, groups=None, ordered=False, seed=0, **fields):
    if groups is not None:
        fields |= {"group": "patient", "groups": list(map(str, groups))}
    kind = TableSchema if "columns" in fields else ImageSchema
    dataset, rows = Dataset(Path("data"), kind, [], [], [], **fields), np.arange(len(labels))
    clusters = find_clusters(dataset, rows, digests)
    dates = [DateColumn.unfitted("day", order=None)] * ("day" in dataset.columns)
    schema = TableSchema(columns=dates, target="label")
    data = Inspected(dataset, schema, ("a", "b", "c"), rows, labels, digests, clusters)
    return split_examples(data, ordered=ordered, seed=seed)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("by_group", [False, True])
def test_a_cluster_stays_on_one_side(ordered, by_group):
    keys = PATIENTS if by_group else DIGESTS
    parts = split(DISTINCT, groups=keys, ordered=ordered) if by_group else split(ordered=ordered)
    assert len(set(keys[parts.calibration])) > 70
    assert not set(keys[parts.calibration]) & set(keys[parts.pool])
    for fold in parts.folds(5):
        assert not set(keys[fold.train]) & set(keys[fold.validation])
        assert {*fold.train, *fold.validation} <= set(parts.pool)


@pytest.mark.parametrize("ordered", [False, True])
def test_those_who_come_often_have_their_share_of_the_calibration_cases(ordered):
    shares = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        comes_often = random.random(2001) < 0.5
        groups = np.where(comes_often, random.integers(40, size=2001), 40 + np.arange(2001))
        parts = split(DISTINCT, groups=groups, ordered=ordered, seed=seed)
        shares.append(comes_often[parts.calibration].mean())
    assert np.mean(shares) == pytest.approx(0.5, abs=0.03)
    assert np.std(shares) < 0.07


def test_random_folds_validate_on_every_example_once():
    parts = split()
    assert sorted(np.concatenate([f.validation for f in parts.folds(5)])) == parts.pool.tolist()
    assert all(len(f.train) + len(f.validation) == len(parts.pool) for f in parts.folds(5))


@pytest.mark.parametrize("seed", range(20))
def test_classes_keep_their_shares_and_a_lone_example_is_trained_on(seed):
    parts = split(seed=seed)
    clusters = np.bincount(LABELS[np.unique(DIGESTS, return_index=True)[1]])
    held = parts.calibration[np.unique(DIGESTS[parts.calibration], return_index=True)[1]]
    assert np.bincount(LABELS[held]) == pytest.approx(0.15 * clusters[:2], abs=1.5)
    assert len(LABELS) - 1 in parts.pool


def test_in_order_nothing_learns_from_its_future(caplog):
    parts = split(ordered=True)
    assert parts.pool.max() < parts.calibration.min()
    assert all(fold.train.max() < fold.validation.min() for fold in parts.folds(5))
    assert "earlier inputs of the groups that calibrate" in caplog.text
    assert "too late in the file to be learned: 'c'" in caplog.text


def test_a_file_that_is_not_in_time_order_is_noticed(caplog):
    with pytest.raises(DataError, match="sorted by label"):
        split(DISTINCT, np.sort(LABELS), ordered=True)
    days = list(map(str, np.datetime64("2020-01-01") + np.arange(2001)))
    split(DISTINCT, ordered=True, columns={"day": days})
    assert "do not rise" not in caplog.text
    split(DISTINCT, ordered=True, columns={"day": days[::-1]})
    assert "the dates in 'day' do not rise" in caplog.text


def test_an_image_under_two_labels_never_calibrates_but_a_row_may():
    digests, labels = np.append(DISTINCT, DISTINCT[:1000]), np.append(LABELS, LABELS[:1000] == 0)
    assert digests[split(digests, labels).calibration].min() >= 1000
    assert digests[split(digests, labels, columns={"x": []}).calibration].min() < 1000


def test_too_little_data_is_refused():
    with pytest.raises(DataError, match="only 5 different inputs"):
        split(DIGESTS % 5)


@pytest.mark.parametrize(
    ("rare", "calibration"),
    [(100, 450), (250, 750), (500, 564), (1400, 450)],
    ids=["out of reach", "barely", "enough", "not rare"],
)
def test_calibration_grows_until_a_rare_class_can_be_certified(rare, calibration):
    labels = (np.arange(3000) < rare).astype(int)
    cases = labels[split(np.arange(3000, dtype=np.uint64), labels).calibration]
    assert len(cases) == calibration
    assert cases.mean() == pytest.approx(rare / 3000, abs=1 / calibration)
