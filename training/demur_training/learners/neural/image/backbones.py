"""Pretrained timm backbones: frozen, with a head on their cached features, or fine-tuned."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from demur.base.arrays import Indices
from demur.base.errors import BundleError, SettingsError, suggestion
from demur.data import Dataset
from demur.inputs import Batch, ImageSchema
from demur_training.data.examples import Examples
from demur_training.data.predictions import Singles
from demur_training.export.backbone import FEATURES, Backbone
from demur_training.export.graph import evaluate
from demur_training.export.torch_export import export_module
from demur_training.learners.neural import frozen
from demur_training.learners.neural.architecture import LastLayer, Network, Plan, Recipe
from demur_training.learners.neural.checkpoints import Checkpoints
from demur_training.learners.neural.image import pixels
from demur_training.learners.neural.image.pixels import Normalise, RandomShift
from demur_training.learners.neural.image.transformer import TransformerStages
from demur_training.learners.steps import RootScale, Standardise

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
_PINNED = {DEFAULT_BACKBONE: f"timm/{DEFAULT_BACKBONE}@4610ca143709d58a633b6397a74412c2c3842454"}
_SMALLEST_SIZE, _LARGEST_SIZE = 112, 224

_FINE_TUNE_RECIPE = Recipe(
    learning_rate=2e-3,
    trunk_rate=0.1,
    weight_decay=0.05,
    batch_size=32,
    steps=500,
    min_epochs=5,
    max_epochs=10,
)
_SCALED_AT_ONCE = 4096
_TORCH_BATCH = 32


class _Pretrained:
    largest_dinov2_size: ClassVar[int]

    def __init__(self, name: str | None, dataset: Dataset, image_size: int | None) -> None:
        self.name = name = name or DEFAULT_BACKBONE
        backbone = _load(name)
        config = backbone.pretrained_cfg
        survey = pixels.survey(dataset)
        size = image_size or self._usual_size(config, survey.side)
        self.schema = ImageSchema(
            size=size, whole_image=True, bits=survey.bits, target=dataset.target
        )
        self.is_transformer = TransformerStages.can_read(backbone)
        if config.get("fixed_input_size") and not self.is_transformer:
            own = config["input_size"][-1]
            if size != own:
                raise SettingsError(f"{name} takes images of {own} pixels; omit --image-size")
        blank = torch.zeros(1, 3, size, size)
        try:
            with torch.no_grad():
                stages = (
                    TransformerStages(backbone, size)
                    if self.is_transformer
                    else _ThreeStages(backbone, blank)
                )
                self.width = stages(blank).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise SettingsError(f"{self.name} does not run on {size} pixels: {error}") from error
        self.pooled = stages.final_features
        self.extractor = nn.Sequential(Normalise(config["mean"], config["std"]), stages).eval()
        self.familiarity = pixels.image_familiarity(stages.early_features, self.pooled)

    def _usual_size(self, config: dict[str, Any], side: int) -> int:
        """Twice the images' own, within limits, unless the backbone knows only one size."""
        is_dinov2 = "dinov2" in config["architecture"]
        if config.get("fixed_input_size") and not is_dinov2:
            return int(config["input_size"][-1])
        largest = self.largest_dinov2_size if is_dinov2 else _LARGEST_SIZE
        return min(max(2 * side, _SMALLEST_SIZE), largest)


class Frozen(_Pretrained):
    """The backbone runs once, and only a head is trained."""

    largest_dinov2_size = 182  # 13 patches across. In 8 bits, as fast as 9 in floating point.

    def __init__(
        self,
        name: str | None,
        dataset: Dataset,
        image_size: int | None,
        *,
        knows_traffic: bool = False,
        int8: bool | None = None,
    ) -> None:
        """With a sample of the traffic in hand, there is no change of style to guard against."""
        super().__init__(name, dataset, image_size)
        self.knows_traffic = knows_traffic
        self._int8 = int8 if self.is_transformer else bool(int8)

    def plan(
        self, examples: Examples, pool: Indices, checkpoints: Checkpoints, device: torch.device
    ) -> Plan:
        backbones = frozen.in_both_precisions(self.export(), examples, pool, self._int8)
        if device.type == "cpu":
            features = frozen.extract_on_cpu(backbones, examples, checkpoints)
        else:
            in_torch = self.in_torch(device)
            features = frozen.extract(
                lambda rows: in_torch(examples.tensors[rows]), len(examples), checkpoints
            )
        return replace(self.plan_head(features, pool, len(examples.classes)), backbones=backbones)

    def export(self) -> Backbone:
        random = np.random.default_rng(0)
        sample = Batch.of([self.schema.synthetic(random) for _ in range(3)])
        example = (torch.from_numpy(sample.tensor[:2]),)
        graph = export_module(self.extractor, example, ["input"], [FEATURES])
        exported = Backbone(graph, self.schema)
        expected = self.in_torch(torch.device("cpu"))(sample.tensor)
        if not np.abs(exported.open()(sample) - expected).max() <= 1e-2 * expected.std():
            raise BundleError(f"in ONNX, {self.name} differs from torch; try another backbone")
        return exported

    def in_torch(self, device: torch.device) -> Callable[[NDArray[Any]], Singles]:
        """Return a function from images to their (n, width) features."""
        backbone = copy.deepcopy(self.extractor)
        backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        @torch.no_grad()
        def features(images: NDArray[Any]) -> Singles:
            batches = torch.from_numpy(images).split(_TORCH_BATCH)
            return torch.cat([backbone(batch.to(device)).cpu() for batch in batches]).numpy()

        return features

    def plan_head(self, features: Singles, pool: Indices, classes: int) -> Plan:
        """Scale the (n, width) features in place, and plan the head that trains on them."""
        sample = frozen.scale_sample(features, pool)
        scaling = (Standardise(sample) if self.is_transformer else RootScale(sample)).add_to
        for start in range(0, len(features), _SCALED_AT_ONCE):
            chunk = features[start : start + _SCALED_AT_ONCE]
            chunk[:] = evaluate(scaling, chunk)

        def build(_: Indices) -> Network:
            stages = _StageDropout(self.width, self.width if self.knows_traffic else self.pooled)
            return frozen.head(self.width, classes, stages, nn.Dropout(0.5))

        return Plan(features, build, frozen.RECIPE, self.familiarity, scaling, is_pretrained=True)


class FineTuned(_Pretrained):
    """The backbone trains too, more slowly than the last layer."""

    largest_dinov2_size = 126

    def plan(
        self, examples: Examples, pool: Indices, checkpoints: Checkpoints, device: torch.device
    ) -> Plan:
        def build(_: Indices) -> Network:
            standardise = nn.BatchNorm1d(self.width, affine=False)
            trunk = nn.Sequential(RandomShift(), copy.deepcopy(self.extractor), standardise)
            last = LastLayer(self.width, len(examples.classes), dropout=0.3)
            return Network(trunk, nn.Identity(), last, self.width)

        recipe = _FINE_TUNE_RECIPE
        if self.is_transformer:  # At a convolutional network's rate, it forgets what it knew.
            recipe = replace(recipe, trunk_rate=0.005)
        return Plan(examples.tensors, build, recipe, self.familiarity)


class _ThreeStages(nn.Module):
    """The pooled output, and the two stages before it, which are less tied to ImageNet's classes.

    The later of the two is pooled by quadrant, which keeps some of the layout.
    """

    def __init__(self, backbone: Any, blank: Tensor) -> None:
        super().__init__()
        self.backbone = backbone
        self.early_features, self.final_features = 0, backbone(blank).shape[1]
        # Not every timm model hands out three stages; those give their pooled output alone.
        with suppress(AttributeError, AssertionError, ValueError), torch.no_grad():
            _, (early, _, _) = backbone.forward_intermediates(blank, indices=3)
            self.early_features = early.shape[1]

    def forward(self, images: Tensor) -> Tensor:
        if not self.early_features:
            pooled: Tensor = self.backbone(images)
            return pooled
        final, (early, late, _) = self.backbone.forward_intermediates(images, indices=3)
        side = late.shape[-1]
        quadrants = nn.functional.avg_pool2d(late, (side + 1) // 2, stride=max(1, side // 2))
        pooled = self.backbone.forward_head(final, pre_logits=True)
        return torch.cat([early.mean((2, 3)), quadrants.flatten(1), pooled], dim=1)


def _load(name: str) -> Any:
    import timm  # Here, as it takes seconds to load and tables have no use for it.

    if ":" not in name and not timm.is_model(name):
        hint = suggestion(name, [*timm.list_models(), "small-cnn"])
        raise SettingsError(f"--backbone: timm has no model {name!r}; {hint}")
    pin = {"hf_hub_id": _PINNED[name]} if name in _PINNED else None
    try:
        return timm.create_model(name, True, pretrained_cfg_overlay=pin, num_classes=0).eval()
    except Exception as error:  # timm, the hub and the network each raise their own.
        raise SettingsError(
            f"cannot load the weights of {name}: {error}. Without a network, give --backbone "
            "local-dir:FOLDER or small-cnn."
        ) from error


class _StageDropout(nn.Module):
    """Hide the earlier stages from half of the training examples.

    They carry colour and texture, and a head that leans on them fails when the style changes.
    """

    is_earlier: Tensor

    def __init__(self, width: int, pooled: int) -> None:
        super().__init__()
        self.register_buffer("is_earlier", (torch.arange(width) < width - pooled).float())

    def forward(self, features: Tensor) -> Tensor:
        hidden = torch.rand_like(features[:, :1]).round() if self.training else 0.5
        return features * (1 - hidden * self.is_earlier)
