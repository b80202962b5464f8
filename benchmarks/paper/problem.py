"""A setting's data, as labelled features."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
from scipy.stats import truncnorm
from torch import Tensor

from benchmarks.paper.features import features_of
from benchmarks.paper.settings import Setting
from demur.base.arrays import Indices
from demur.base.errors import DataError
from demur.data import Dataset, class_indices, read_for_model, read_for_training
from demur.data.checks import Inspected
from demur.data.checks.groups import find_clusters
from demur_training.data.splits import part_of
from demur_training.learners.neural.image.backbones import Frozen

K = TypeVar("K")
V = TypeVar("V")

_CLEAN_EXAMPLES = 1000
_MOST_SHARED = 0.02  # Public sets have a few duplicates across their parts.


@dataclass(frozen=True)
class Part:
    data: Inspected
    features: Tensor

    def select(self, which: Indices) -> Self:
        return replace(self, data=part_of(self.data, which), features=self.features[which])

    def relabel(self, labels: Indices) -> Self:
        return replace(self, data=replace(self.data, labels=labels))


@dataclass(frozen=True)
class Problem:
    backbone: Frozen
    train: Part
    test: Part
    validation: Part | None
    unlabeled: Part | None
    true_labels: Indices | None  # For `train`.
    votes: Tensor | None  # For `test`: (n, classes) shares.

    @classmethod
    def load(
        cls, setting: Setting, folder: Path, backbone_name: str, work: Path, device: torch.device
    ) -> Self:
        training = read_for_training(folder / setting.train, None, has_header=True)
        backbone = Frozen(backbone_name, training, None)
        # The tables were measured on centre squares.
        backbone.schema = backbone.schema.model_copy(update={"whole_image": False})
        classes = tuple(sorted(set(training.labelled_rows()[1])))

        def encode(dataset: Dataset, labelled: bool = True) -> Part:
            features = features_of(dataset, backbone, work, device)
            rows, digests = features.rows.numpy(), features.digests.numpy().view(np.uint64)
            labels = np.full(len(dataset), -1)
            if labelled:
                places, names = dataset.labelled_rows()
                labels[places] = class_indices(names, classes)
            clusters = find_clusters(dataset, rows, digests)
            data = Inspected(
                dataset, backbone.schema, classes, rows, labels[rows], digests, clusters
            )
            usable = np.flatnonzero((data.labels >= 0) | (not labelled))
            return Part(data, features.values).select(usable)

        def read(path: str, labelled: bool = True) -> Part:
            dataset = read_for_model(folder / path, backbone.schema, labelled=labelled)
            return encode(dataset, labelled)

        train, test = encode(training), read(setting.test)
        truth = None
        if setting.true_labels:
            right = encode(
                read_for_training(folder / setting.true_labels, None, has_header=True)
            ).data
            by_image = dict(zip(right.digests.tolist(), right.labels.tolist(), strict=True))
            digests = train.data.digests.tolist()
            truth = np.array(_look_up(by_image, digests, train.data, setting.true_labels))
        validation = read(setting.validation) if setting.validation else None
        for part in filter(None, (train, validation)):
            if np.isin(test.data.digests, part.data.digests).mean() > _MOST_SHARED:
                raise DataError(
                    f"the test images overlap with {part.data.dataset.path}. Of data that comes "
                    "split, only --train takes the training part; name the other parts' folders"
                )
        return cls(
            backbone=backbone,
            train=train,
            test=test,
            validation=validation,
            unlabeled=read(setting.unlabeled, labelled=False) if setting.unlabeled else None,
            true_labels=truth,
            votes=_read_votes(folder / setting.votes, test.data) if setting.votes else None,
        )

    def drawn(self, setting: Setting, seed: int) -> Self:
        """Make the parts that the setting leaves to chance."""
        random = np.random.default_rng(seed)
        if setting.flip_rate:
            count = len(self.train.data)
            clean, rest = np.split(random.permutation(count), [min(_CLEAN_EXAMPLES, count // 5)])
            train = self.train.select(np.sort(rest))
            pooled = train.features[:, -self.backbone.pooled :]
            noisy = train.relabel(flip(train.data.labels, pooled, setting.flip_rate, random))
            validation = self.train.select(np.sort(clean))
            return replace(self, train=noisy, validation=validation, true_labels=train.data.labels)
        if setting.target_labels:
            # The same test half for every seed.
            shuffled = np.random.default_rng(0).permutation(len(self.test.data))
            test, spare = np.array_split(shuffled, 2)
            labelled, unlabeled = np.split(random.permutation(spare), [setting.target_labels])
            return replace(
                self,
                test=self.test.select(test),
                validation=self.test.select(labelled),
                unlabeled=self.test.select(unlabeled),
            )
        return self


def flip(labels: Indices, features: Tensor, rate: float, random: np.random.Generator) -> Indices:
    """Each example has its own chance of a flip, and its features decide to which class."""
    classes, spread = labels.max() + 1, 0.1
    chance = truncnorm(-rate / spread, (1 - rate) / spread, rate, spread).rvs(len(labels), random)
    standard = ((features - features.mean(0)) / (features.std(0) + 1e-6)).numpy()
    flipped = labels.copy()
    for label in range(classes):
        own = np.flatnonzero((labels == label) & (random.random(len(labels)) < chance))
        pull = standard[own] @ random.standard_normal((standard.shape[1], classes))
        pull[:, label] = -np.inf
        flipped[own] = (pull + random.gumbel(size=pull.shape)).argmax(axis=1)
    return flipped


def _look_up(table: Mapping[K, V], keys: Sequence[K], data: Inspected, source: str) -> list[V]:
    for row, key in zip(data.rows.tolist(), keys, strict=True):
        if key not in table:
            raise DataError(f"{source} has no entry for {data.dataset.locate(row)}")
    return [table[key] for key in keys]


def _read_votes(path: Path, test: Inspected) -> Tensor:
    with path.open(newline="", encoding="utf-8-sig") as file:
        by_image = {(path.parent / row["path"]).resolve(): row for row in csv.DictReader(file)}
    images = [Path(test.dataset.ids[row]).resolve() for row in test.rows]
    rows = _look_up(by_image, images, test, str(path))
    votes = torch.tensor([[float(row[name]) for name in test.classes] for row in rows])
    return votes / votes.sum(dim=1, keepdim=True)
