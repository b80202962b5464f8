"""A frozen backbone's features for a data set, computed once and kept in the work folder."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from demur.data import Dataset
from demur.data.checks import inspect
from demur.data.disk_array import DiskArray
from demur.inputs import Batch
from demur_training.learners.neural.checkpoints import Checkpoints
from demur_training.learners.neural.frozen import extract
from demur_training.learners.neural.image.backbones import Frozen

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Features:
    """One entry for each readable image."""

    rows: Tensor  # Places in the data set.
    digests: Tensor  # As signed integers, which torch can store.
    values: Tensor


def cache_key(dataset: Dataset, backbone: Frozen) -> str:
    """Lists of the same files share a key, whatever their labels."""
    # An archive's ids are row numbers, which its parts can share.
    archive = (dataset.path.resolve(), dataset.labels) if dataset.path.suffix == ".npz" else ""
    identity = f"{archive} {backbone.name} {backbone.schema.size} {list(dataset.ids)}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def features_of(dataset: Dataset, backbone: Frozen, work: Path, device: torch.device) -> Features:
    key = cache_key(dataset, backbone)
    cache = Checkpoints(work / "features", "all")
    if saved := cache.load(key):
        return Features(**saved)
    pixels = DiskArray(backbone.schema.synthetic(np.random.default_rng(0)).tensor, work)

    def collect(batch: Batch) -> None:
        for image in batch.tensor:
            pixels.append(image)

    data = inspect(dataset, backbone.schema, logger.warning, labelled=False, collect=collect)
    chunks = Checkpoints(work / key, key)
    rows, digests = torch.from_numpy(data.rows), torch.from_numpy(data.digests.view(np.int64))
    in_torch = backbone.in_torch(device)
    values = extract(lambda part: in_torch(pixels[part]), len(pixels), chunks)
    features = Features(rows, digests, torch.from_numpy(values))
    cache.save(key, vars(features))
    chunks.remove()
    return features
