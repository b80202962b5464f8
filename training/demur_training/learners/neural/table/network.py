"""Tables: embeddings into two MLPs that share their weights, after TabM."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from demur.base.arrays import Indices
from demur.inputs import TableSchema
from demur_training.data.examples import Examples
from demur_training.data.predictions import FAMILIAR_ROWS
from demur_training.export.graph import evaluate
from demur_training.learners.neural.architecture import LastLayer, Network, Plan, Recipe
from demur_training.learners.neural.checkpoints import Checkpoints
from demur_training.learners.steps import RowEncoder

_MEMBERS = 2
_WIDTH = 256
_DEPTH = 3
_EMBEDDING_WIDTH = 192  # For all columns together.
_RECIPE = Recipe(
    learning_rate=1e-2,
    weight_decay=0.1,
    batch_size=256,
    steps=1600,
    min_epochs=10,
    max_epochs=60,
    min_steps=200,
    rounds_products=True,
)
# With enough rows, larger batches at a higher rate get further in the same time.
_MANY_ROWS = 8000
_LARGE_RECIPE = replace(_RECIPE, learning_rate=2e-2, weight_decay=0.03, batch_size=512, steps=900)
_QUANTILES = 8
_MAX_LEAVES = 32
_BITS_PER_SPLIT = 6  # What a split must explain, for each class beyond the first.


class TableNetwork:
    """Rows are standardised and flagged once; the embeddings and all after them train."""

    def __init__(self, schema: TableSchema) -> None:
        self.schema = schema

    def plan(
        self, examples: Examples, pool: Indices, checkpoints: Checkpoints, device: torch.device
    ) -> Plan:
        rows = examples.tensors[np.arange(len(examples))]
        encoder = RowEncoder(examples.schema, rows[pool])
        features = torch.from_numpy(evaluate(encoder.add_to, rows))

        def build(train: Indices) -> Network:
            embedding = ColumnEmbedding(encoder, features[train], examples.labels[train])
            last = LastLayer(_WIDTH, len(examples.classes), dropout=0.2, members=_MEMBERS)
            body = nn.Sequential(embedding, _SharedMlp(embedding.slots, embedding.size))
            return Network(nn.Identity(), body, last, features.shape[1])

        recipe = _LARGE_RECIPE if len(pool) >= _MANY_ROWS else _RECIPE
        return Plan(features.numpy(), build, recipe, FAMILIAR_ROWS, encoder.add_to)


class _SharedMlp(nn.Module):
    """(n, slots, size) -> (n, members, width). Members differ in their scales and biases alone."""

    def __init__(self, slots: int, size: int) -> None:
        super().__init__()
        self.input_scale = nn.Parameter(torch.randn(_MEMBERS, slots, 1).repeat(1, 1, size))
        widths = [slots * size] + [_WIDTH] * (_DEPTH - 1)
        self.layers = nn.ModuleList(nn.Linear(width, _WIDTH, bias=False) for width in widths)
        self.scale = nn.Parameter(torch.ones(_DEPTH, _MEMBERS, _WIDTH))
        self.bias = nn.Parameter(torch.zeros(_DEPTH, _MEMBERS, _WIDTH))

    def forward(self, embedded: Tensor) -> Tensor:
        hidden = (embedded[:, None] * self.input_scale).flatten(2)
        for depth, layer in enumerate(self.layers):
            if depth and self.training:
                # One mask for all members: drawing it is a large part of a step on a CPU.
                hidden = hidden * nn.functional.dropout(torch.ones_like(hidden[:, :1]), 0.1)
            hidden = nn.functional.silu(layer(hidden) * self.scale[depth] + self.bias[depth])
        return hidden


class ColumnEmbedding(nn.Module):
    """(n, features) -> (n, slots, size): a slot for each number, and for each column's flags."""

    def __init__(self, encoder: RowEncoder, features: Tensor, labels: Indices) -> None:
        super().__init__()
        self.numbers = len(encoder.number_columns)
        flagged, owners = torch.tensor(encoder.flag_columns).unique(return_inverse=True)
        self.slots = self.numbers + len(flagged)
        self.size = min(max(_EMBEDDING_WIDTH // self.slots, 2), 16)  # Wide tables stay affordable.
        numbers = features[:, : self.numbers]
        self.of_numbers = _PiecewiseLinear(numbers, labels, self.size) if self.numbers else None
        self.of_flags = _FlagEmbedding(owners, self.size) if len(flagged) else None

    def forward(self, features: Tensor) -> Tensor:
        parts = []
        if self.of_numbers is not None:
            parts.append(self.of_numbers(features[:, : self.numbers]))
        if self.of_flags is not None:
            parts.append(self.of_flags(features[:, self.numbers :]))
        return torch.cat(parts, dim=1)


class _PiecewiseLinear(nn.Module):
    """A smooth trend, plus a ramp across each bin. The ramps start at zero."""

    start: Tensor
    steepness: Tensor
    mean_ramp: Tensor

    def __init__(self, sample: Tensor, labels: Indices, size: int) -> None:
        super().__init__()
        edges = [torch.from_numpy(bin_edges(values.numpy(), labels)) for values in sample.T]
        steepness = [1 / e.diff().clamp(min=1e-30) for e in edges]
        self.register_buffer("start", pad_sequence([e[:-1] for e in edges], batch_first=True))
        self.register_buffer("steepness", pad_sequence(steepness, batch_first=True))
        total = sum(self._ramps(part).sum(dim=0) for part in sample.split(1024))
        self.register_buffer("mean_ramp", torch.as_tensor(total) / len(sample))
        self.ramp_weight = nn.Parameter(torch.zeros(*self.start.shape, size))
        self.trend_weight = nn.Parameter(0.5 * torch.randn(len(edges), size))
        self.bias = nn.Parameter(torch.zeros(len(edges), size))

    def _ramps(self, numbers: Tensor) -> Tensor:
        return ((numbers[:, :, None] - self.start) * self.steepness).clamp(0, 1)

    def forward(self, numbers: Tensor) -> Tensor:
        trend = numbers / (1 + (numbers / 3).square()).sqrt()  # Levels off at three deviations.
        ramps = (self._ramps(numbers) - self.mean_ramp).transpose(0, 1) @ self.ramp_weight
        return ramps.transpose(0, 1) + trend[:, :, None] * self.trend_weight + self.bias


class _FlagEmbedding(nn.Module):
    """Look up each raised flag's vector, in the slot of the column that owns the flag."""

    ownership: Tensor

    def __init__(self, owners: Tensor, size: int) -> None:
        super().__init__()
        self.register_buffer("ownership", nn.functional.one_hot(owners).float())
        self.weight = nn.Parameter(0.2 * torch.randn(len(owners), size))

    def forward(self, flags: Tensor) -> Tensor:
        table = self.ownership[:, :, None] * self.weight[:, None, :]
        return (flags @ table.flatten(1)).reshape(-1, *table.shape[1:])


def bin_edges(values: NDArray[np.float32], labels: Indices) -> NDArray[np.float32]:
    """Return quantiles, and the values on both sides of each split that a tree finds worthwhile.

    The narrow bin between those two lets the network take a sharp step, as trees do.
    """
    distinct, ranks = np.unique(values, return_inverse=True)
    if len(distinct) == 1:
        return np.array([distinct[0], distinct[0] + 1], np.float32)
    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=_MAX_LEAVES,
        min_samples_leaf=4,
        min_impurity_decrease=_BITS_PER_SPLIT * (len(np.unique(labels)) - 1) / len(labels),
        random_state=0,
    ).fit(ranks[:, None], labels)
    below = tree.tree_.threshold[tree.tree_.feature == 0].astype(int)
    quantiles = np.quantile(values, np.linspace(0, 1, _QUANTILES + 1), method="nearest")
    return np.unique(np.concatenate([quantiles, distinct[below], distinct[below + 1]]))
