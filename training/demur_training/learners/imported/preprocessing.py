"""How inputs must be prepared for a model. It is read from a config or asked for, never guessed."""

import json
import logging
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from PIL import Image
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from demur.base.errors import SettingsError, describe, listing
from demur.inputs.image.schema import Framing, Interpolation

logger = logging.getLogger(__name__)

_Side = Annotated[int, Field(ge=1, le=4096)]
_Positive = Annotated[float, Field(gt=0)]

IMAGE_EXAMPLE = (
    '{"resize": 256, "crop": 224, "interpolation": "bilinear", '
    '"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}'
)
_CONVNEXT_SQUASHES_FROM = 384
_TIMM_KEYS = ("input_size", "interpolation", "crop_pct", "mean", "std")
MODEL_CONFIG, PROCESSOR_CONFIG = "config.json", "preprocessor_config.json"

_PROCESSOR_KEYS = {"image_mean", "image_processor_type", "feature_extractor_type", "do_resize"}
_ASK = (
    "give --preprocess (in Python, preprocess=) a timm config.json, a Hugging Face "
    f"{PROCESSOR_CONFIG}, or JSON with the values that training used, in this form: {IMAGE_EXAMPLE}"
)


class _Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ImageRecipe(_Recipe):
    """Resize, crop the centre, then (pixel / divisor - mean) / std."""

    resize: _Side | tuple[_Side, _Side]  # The shorter side, or the height and width.
    crop: _Side | tuple[_Side, _Side] | None = None
    interpolation: Interpolation
    mean: tuple[float, ...]
    std: tuple[_Positive, ...]
    divisor: _Positive = 255
    channel_order: Literal["rgb", "bgr"] = "rgb"
    layout: Literal["nchw", "nhwc"] | None = None
    rounds_down: bool = False

    @field_validator("interpolation", "channel_order", "layout", mode="before")
    @classmethod
    def _in_any_case(cls, word: object) -> object:
        return word.strip().lower() if isinstance(word, str) else word

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise ValueError("mean and std need three numbers each, or one for grey images")
        if self.crop is None and isinstance(self.resize, int):
            raise ValueError(
                "one number for resize is the shorter side, and needs a crop; to squash the image, "
                "give [height, width]"
            )
        if any(a > b for a, b in zip(self.framing.crop, _pair(self.resize), strict=True)):
            raise ValueError("crop is larger than resize")
        return self

    @property
    def framing(self) -> Framing:
        return Framing(
            resize=self.resize,
            crop=_pair(self.crop or self.resize),
            interpolation=self.interpolation,
            rounds_down=self.rounds_down,
        )


class TableRecipe(_Recipe):
    """These columns in this order, each as (value - mean) / std."""

    columns: tuple[str, ...] = Field(min_length=1)
    mean: tuple[float, ...] | None = None
    std: tuple[_Positive, ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(
            each is not None and len(each) != len(self.columns) for each in (self.mean, self.std)
        ):
            raise ValueError(
                f"mean and std need one number for each of {len(self.columns)} columns"
            )
        return self


def _pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _from_timm(config: Mapping[str, Any]) -> ImageRecipe:
    """Read the steps off the transform that timm makes of a `pretrained_cfg`."""
    from timm.data.transforms_factory import create_transform  # Here, as it takes seconds to load.

    absent = [key for key in _TIMM_KEYS if config.get(key) is None]
    if absent:  # timm would take ImageNet's.
        raise ValueError(f"it lacks {listing(absent)}")
    given = {key: config[key] for key in _TIMM_KEYS}
    given["input_size"] = tuple(given["input_size"])
    resize, crop, *_ = create_transform(**given, crop_mode=config.get("crop_mode")).transforms
    if type(resize).__name__ != "Resize":
        raise ValueError("timm's steps for this crop_mode and input_size cannot be reproduced")
    return ImageRecipe(
        resize=resize.size,
        crop=crop.size,
        interpolation=resize.interpolation.value,
        mean=config["mean"],
        std=config["std"],
    )


def _from_processor(config: Mapping[str, Any]) -> ImageRecipe:
    """Read the steps off transformers' own processor, and try that they give its pixels."""
    from transformers import AutoImageProcessor  # Likewise.

    if not any(map(config.get, ("image_processor_type", "feature_extractor_type", "model_type"))):
        raise ValueError("it has no image_processor_type, on which the meaning of size depends")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, PROCESSOR_CONFIG).write_text(json.dumps(dict(config)))
        Path(folder, MODEL_CONFIG).write_text(json.dumps({"model_type": config.get("model_type")}))
        processor = AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False
        )
    steps = processor.to_dict()
    resize = _size(steps["size"])
    crop = _size(steps["crop_size"]) if steps.get("do_center_crop") else None
    if "crop_pct" in steps and isinstance(resize, int):  # ConvNeXt's.
        crop, is_large = resize, resize >= _CONVNEXT_SQUASHES_FROM
        resize = (resize, resize) if is_large else int(resize / steps["crop_pct"])
    recipe = ImageRecipe.model_validate(
        {
            "resize": resize,
            "crop": crop,
            "interpolation": Image.Resampling(steps["resample"]).name,
            "mean": steps["image_mean"] if steps.get("do_normalize") else (0, 0, 0),
            "std": steps["image_std"] if steps.get("do_normalize") else (1, 1, 1),
            "divisor": 1 / steps["rescale_factor"] if steps.get("do_rescale") else 1,
            "rounds_down": True,
        }
    )
    noise = np.random.default_rng(0).integers(256, size=(67, 90, len(recipe.mean)), dtype=np.uint8)
    image = Image.fromarray(noise.squeeze())
    pixels = np.atleast_3d(np.asarray(recipe.framing.apply(image)))
    ours = ((pixels / recipe.divisor - recipe.mean) / recipe.std).transpose(2, 0, 1)
    [theirs] = processor(image)["pixel_values"]
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, atol=1e-3):
        raise ValueError(f"Demur cannot follow the steps of {type(processor).__name__}")
    return recipe


def _size(size: Mapping[str, int | None]) -> int | tuple[int, int]:
    if shorter := size.get("shortest_edge"):
        return shorter
    if (height := size.get("height")) and (width := size.get("width")):
        return height, width
    raise ValueError("a size must give shortest_edge, or height and width")


@dataclass(frozen=True)
class Document:
    """A config, as the user gave it or as it came with the model."""

    origin: str  # For messages.
    content: Mapping[str, Any]

    @classmethod
    def given(cls, source: Any) -> Self:
        """Take a path, a dictionary, or the `transforms()` of torchvision's weights."""
        if isinstance(source, str | os.PathLike):
            return cls.read(Path(source))
        if isinstance(source, Mapping):
            return cls("preprocess", source)
        if type(source).__name__ != "ImageClassification":
            raise SettingsError(
                "preprocess must be a path, a dictionary or torchvision's weights.transforms(), "
                f"not a {type(source).__name__}; a bundle runs no Python code, so write its steps "
                f"in this form: {IMAGE_EXAMPLE}"
            )
        steps = {"resize": source.resize_size[0], "crop": source.crop_size[0]}
        steps |= {"interpolation": source.interpolation.value, "mean": source.mean}
        return cls("preprocess", steps | {"std": source.std})

    @classmethod
    def read(cls, path: Path) -> Self:
        """A processor's config is joined with the model's beside it, which names the classes."""
        content = _read_object(path)
        beside = path.with_name(MODEL_CONFIG)
        if _PROCESSOR_KEYS & content.keys() and beside.is_file():
            model = _read_object(beside)
            content = {key: model.get(key) for key in ("model_type", "id2label")} | content
        return cls(str(path), content)

    @classmethod
    def beside(cls, model: Path) -> Self | None:
        # Repositories on the Hugging Face hub keep their graphs in a folder named onnx.
        folders = model.absolute().parents[: 2 if model.absolute().parent.name == "onnx" else 1]
        paths = (folder / name for folder in folders for name in (PROCESSOR_CONFIG, MODEL_CONFIG))
        return next((cls.read(path) for path in paths if path.is_file()), None)

    @property
    def is_library_config(self) -> bool:
        return bool({"pretrained_cfg", "input_size", *_PROCESSOR_KEYS} & self.content.keys())


def read_json(path: Path) -> Any:
    """Raises SettingsError."""
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid JSON: {error}") from error


def image_recipe(given: Document | None, own: Document | None) -> ImageRecipe:
    """Follow what the user gave, or else what came with the model."""
    document = given or (own if own and own.is_library_config else None)
    if document is None:
        raise SettingsError(f"nothing says how to prepare images for this model; {_ASK}")
    content = document.content
    try:
        if _PROCESSOR_KEYS & content.keys():
            recipe = _from_processor(content)
        elif document.is_library_config:
            recipe = _from_timm(content.get("pretrained_cfg", content))
        else:
            recipe = ImageRecipe.model_validate(content)
    except Exception as error:  # The libraries raise many types.
        cause = describe(error) if isinstance(error, ValidationError) else error
        raise SettingsError(f"{document.origin}: {cause}. Mend it, or {_ASK}") from error
    shown = recipe.model_dump_json(exclude_defaults=True)
    logger.info("Preparing images as %s says: %s", document.origin, shown)
    return recipe


def table_recipe(given: Document | None) -> TableRecipe | None:
    """What the user gave, if anything."""
    if given is None:
        return None
    try:
        return TableRecipe.model_validate(given.content)
    except ValidationError as error:
        raise SettingsError(
            f"{given.origin}: {describe(error)}. For a table, write the model's inputs in order, "
            'as {"columns": ["age", "income"]}'
        ) from error


def _read_object(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise SettingsError(f"{path} must hold one JSON object")
    return content
