import numpy as np
import pytest

from demur import DataError
from demur_training.data.splits import split_examples

DIGESTS = np.append(np.random.default_rng(0).integers(1000, size=2000), 5000).astype(np.uint64)
LABELS = np.append((DIGESTS[:-1] % 10 == 0).astype(int), 2)


def test_duplicates_stay_on_one_side_and_calibrate_once(caplog):
    split = split_examples(DIGESTS, LABELS, seed=0)
    assert "counts each distinct input once" in caplog.text
    assert len(set(DIGESTS[split.calibration])) == len(split.calibration)
    assert not set(DIGESTS[split.calibration]) & set(DIGESTS[split.pool])
    folds = split.folds(5)
    for fold in folds:
        assert not set(DIGESTS[fold.train]) & set(DIGESTS[fold.validation])
        assert sorted([*fold.train, *fold.validation]) == split.pool.tolist()
    assert sorted(np.concatenate([fold.validation for fold in folds])) == split.pool.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_classes_keep_their_shares_and_a_lone_example_is_trained_on(seed):
    split = split_examples(DIGESTS, LABELS, seed)
    clusters = np.bincount(LABELS[np.unique(DIGESTS, return_index=True)[1]])
    assert np.bincount(LABELS[split.calibration]) == pytest.approx(0.15 * clusters[:2], abs=1.5)
    assert len(LABELS) - 1 in split.pool


def test_too_little_data_is_refused():
    with pytest.raises(DataError, match="only 5 different inputs"):
        split_examples(DIGESTS % 5, LABELS, seed=0)
