import numpy as np

from demur_training.export.graph import evaluate
from demur_training.learners.steps import AsLogits


def test_logits_keep_the_order_of_classes_and_their_ties():
    votes = np.float32([[0.5, 0.0, 0.5], [0.0, 1.0, 0.0], [0.33, 0.33, 0.34]])
    logits = 0.3 * evaluate(AsLogits(3, floor=0.01).add_to, votes)
    assert np.isfinite(logits).all()
    assert logits.argmax(axis=1).tolist() == [0, 1, 2]
    halves = evaluate(AsLogits(1, floor=1e-30).add_to, np.float32([[0.5], [0.6]]))
    assert halves.argmax(axis=1).tolist() == [0, 1]
