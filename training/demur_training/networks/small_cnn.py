"""A small convolutional network, trained from scratch."""

import torch
from torch import nn

from demur.datasets import Dataset
from demur.inputs import ImageSchema
from demur.selection.scores import Indices
from demur_training.data.examples import Examples
from demur_training.networks.architecture import Plan, Recipe
from demur_training.networks.network import LastLayer, Network
from demur_training.networks.pixels import Normalise, RandomShift, survey
from demur_training.workspace import Workspace

SMALL_CNN = "small-cnn"

_FEATURES = 96
_RECIPE = Recipe(
    learning_rate=4e-3, weight_decay=0.05, batch_size=64, steps=3000, min_epochs=15, max_epochs=60
)


class SmallCnn:
    def __init__(self, dataset: Dataset, image_size: int | None) -> None:
        images = survey(dataset)
        size = image_size or min(max(images.side, 16), 64)
        self.schema = ImageSchema(size=size, channels=1 if images.grey else 3)

    def plan(
        self, examples: Examples, pool: Indices, workspace: Workspace, device: torch.device
    ) -> Plan:
        def build(_: Indices) -> Network:
            last = LastLayer(_FEATURES, len(examples.classes), dropout=0.3)
            return Network(_trunk(self.schema), nn.ReLU(), last, _FEATURES)

        return Plan(torch.from_numpy(examples.tensors), build, _RECIPE)


def _trunk(schema: ImageSchema) -> nn.Module:
    """Convolve and halve until at most 4 x 4 places are left."""
    layers = [RandomShift(), Normalise([0.5], [0.25]), *_convolution(schema.channels, 24)]
    layers.append(nn.MaxPool2d(2))
    channels, side = 24, schema.size // 2
    while side > 4:
        wider = min(channels + 24, 64)
        layers += [*_convolution(channels, wider), *_convolution(wider, wider), nn.MaxPool2d(2)]
        channels, side = wider, side // 2
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(channels * side * side, _FEATURES, bias=False),
        nn.BatchNorm1d(_FEATURES, affine=False),
    )


def _convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]
