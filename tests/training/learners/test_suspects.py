import numpy as np

from demur_training.data.splits import Fold, no_rows
from demur_training.learners.learner import Fit
from demur_training.learners.suspects import rank_suspects

ROWS = np.arange(6000)


class Oracle(Fit):
    """Knows each example's true chance of the rare class."""

    predict = to_onnx = None

    def __init__(self, chance):
        super().__init__(Fold(ROWS, no_rows()), None)
        self.beliefs = np.column_stack([1 - chance, chance])

    def label_beliefs(self, rows):
        return self.beliefs[rows]


def test_a_rare_class_is_not_doubted_for_being_rare_and_its_wrong_labels_still_are():
    random = np.random.default_rng(0)
    chance = 1 / (1 + np.exp(4 - 2.5 * random.normal(size=len(ROWS))))
    truth = (random.random(len(ROWS)) < chance).astype(int)
    flipped = random.permutation(np.flatnonzero(truth == 0))[:100]
    labels = np.isin(ROWS, flipped) | truth

    listed = rank_suspects([Oracle(chance)], ROWS, labels).doubted.examples
    is_listed = np.isin(ROWS, listed)
    assert np.mean(chance[truth == 1] < 0.5) > 0.5  # So "another class is likelier" lists most.
    assert is_listed[truth == 1].mean() < 0.2
    assert is_listed[truth == 0].mean() < 0.05
    assert is_listed[flipped].mean() > 0.7
    assert np.isin(listed[:30], flipped).mean() > np.isin(listed[-100:], flipped).mean()
