import copy

import pytest
import torch
from torch.nn.functional import cross_entropy

from demur_training.methods import Batch, Method
from demur_training.methods.revar import Revar, look_ahead_rate, meta_loss
from demur_training.networks.network import LastLayer
from demur_training.networks.weigher import Weigher


def random_batch(count):
    features, hidden = torch.randn(count, 4).double(), torch.randn(count, 2, 5).double()
    return Batch(features, hidden, torch.randint(3, (count,)))


def objective_from_the_slides(method, last, batch, validation, masks):
    """A real SGD step on a copy, then dropout applied pass by pass. Shares no closed form."""
    ahead = copy.deepcopy(last)
    logits = ahead.member_logits(batch.hidden)
    losses = sum(cross_entropy(each, batch.labels, reduction="none") for each in logits.unbind(1))
    weights = method.weigher(batch.features).detach()
    (weights / weights.mean() * losses).mean().backward()
    torch.optim.SGD(ahead.parameters(), lr=look_ahead_rate(batch.hidden).item()).step()

    def predict(hidden):
        return ahead.member_logits(hidden).mean(dim=1)

    passes = torch.stack([predict(validation.hidden * mask).softmax(dim=1) for mask in masks])
    variance = passes.var(dim=0, correction=0).sum(dim=1).mean()
    return (cross_entropy(predict(validation.hidden), validation.labels) + variance).item()


def test_the_meta_gradient_matches_finite_differences():
    torch.manual_seed(0)
    method, last = Revar(Weigher(4).double()), LastLayer(5, 3, dropout=0.4, members=2).double()
    for parameter in (*last.parameters(), *method.parameters()):
        torch.nn.init.normal_(parameter, std=0.5)
    batch, validation, masks = random_batch(8), random_batch(6), last.draw_masks(5)

    loss = meta_loss(last, batch, method.weights(batch.features), validation, masks)
    loss.backward()
    arguments = (method, last, batch, validation, masks)
    assert loss.item() == pytest.approx(objective_from_the_slides(*arguments), abs=1e-12)

    for parameter in method.parameters():
        values, estimates = parameter.data.view(-1), []
        for index in range(len(values)):
            values[index] += 1e-5
            above = objective_from_the_slides(*arguments)
            values[index] -= 2e-5
            below = objective_from_the_slides(*arguments)
            values[index] += 1e-5
            estimates.append((above - below) / 2e-5)
        assert max(map(abs, estimates)) > 1e-4
        assert parameter.grad.view(-1).tolist() == pytest.approx(estimates, abs=1e-8)


def test_weights_fall_where_labels_are_wrong():
    def draw(corrupt):
        points = torch.randn(128, 4)
        flipped = (points[:, 1] > 0.5) & corrupt
        return Batch(points, points[:, None], ((points[:, 0] > 0) ^ flipped).long())

    torch.manual_seed(0)
    method, last = Revar(Weigher(4)), LastLayer(4, 2, dropout=0.1)
    optimiser = torch.optim.SGD(last.parameters(), lr=0.1)
    for step in range(1500):
        batch = draw(corrupt=True)
        method.learn_weights(step, last, batch, lambda: draw(corrupt=False))
        optimiser.zero_grad()
        method.loss(last, batch).backward()
        optimiser.step()
    points = torch.randn(2000, 4)
    weights = method.weights(points)
    assert weights[points[:, 1] > 0.5].mean() < 0.6 * weights[points[:, 1] <= 0.5].mean()


def test_erm_is_plain_cross_entropy():
    torch.manual_seed(0)
    last, batch = LastLayer(5, 3, dropout=0.0, members=2).double(), random_batch(8)
    torch.nn.init.normal_(last.weight)
    members = [cross_entropy(batch.hidden[:, m] @ last.weight[m], batch.labels) for m in range(2)]
    loss = Method(Weigher(4).double()).loss(last, batch)
    assert loss.item() == pytest.approx(sum(members).item() / 2)
