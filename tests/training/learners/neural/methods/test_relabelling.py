import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from demur_training.learners.neural.methods import Task
from demur_training.learners.neural.methods.labels import Relabelled, leave_one_out


def test_leave_one_out_equals_refitting_without_each_example():
    torch.manual_seed(0)
    features, targets = torch.randn(12, 5).double(), torch.eye(3).double()[torch.arange(12) % 3]
    x, y = features.numpy(), targets.numpy() - 1 / 3
    ridge = Ridge(alpha=0.3 * 12, fit_intercept=False)
    expected = [ridge.fit(np.delete(x, i, 0), np.delete(y, i, 0)).predict(x)[i] for i in range(12)]
    assert leave_one_out(features, targets).numpy() == pytest.approx(np.array(expected), abs=1e-6)


@pytest.mark.parametrize(("noise", "least_right"), [(0.0, 0.97), (0.6, 0.85)])
def test_wrong_labels_are_mended_and_right_ones_kept(noise, least_right):
    """The classes overlap, so overruling every label that looks wrong would fail without noise."""
    torch.manual_seed(0)
    truth, rows = torch.arange(3000) % 3, torch.arange(3000)
    features = torch.randn(3000, 20) + 1.6 * (torch.eye(3, 20)[truth] - torch.eye(3, 20).mean(0))
    flipped = (truth == 0) & (torch.rand(3000) < noise) & (rows >= 300)
    labels = torch.where(flipped, 1, truth)
    task = Task(labels, rows[:2900], rows[2900:], rows[:300], rows[:0], None, 1)
    doubt = Relabelled(task, features, 3)
    assert doubt.soft_labels[:300].tolist() == torch.eye(3)[truth[:300]].tolist()
    assert (doubt.soft_labels.argmax(dim=1) == truth)[300:2900].float().mean() > least_right

    log_p = torch.randn(5, 2, 3).log_softmax(dim=2)
    targets = doubt.soft_labels[500:505]
    members = [torch.nn.functional.cross_entropy(each, targets) for each in log_p.unbind(1)]
    assert doubt.losses(log_p, rows[500:505]).mean() == pytest.approx(sum(members) / 2)
