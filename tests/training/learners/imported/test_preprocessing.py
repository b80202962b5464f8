import numpy as np
import pytest
from PIL import Image
from timm.data import create_transform
from torchvision.models import ResNet50_Weights

from demur.base.errors import SettingsError
from demur.inputs import ImageSchema
from demur_training.learners.imported.preprocessing import Document, image_recipe, table_recipe
from synthetic import image_bytes

SCALING = {"mean": [0.5] * 3, "std": [0.25] * 3}
TIMM = {"input_size": [3, 20, 20], "interpolation": "bicubic", "crop_pct": 0.875, **SCALING}
OWN = {"resize": 24, "crop": 20, "interpolation": "BILINEAR", **SCALING}
PROCESSOR = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}


def recipe(content):
    return image_recipe(Document("config.json", content), None)


@pytest.mark.parametrize(
    "change", [{}, {"interpolation": "bilinear", "crop_pct": 0.95}, {"crop_mode": "squash"}]
)
def test_pixels_are_those_of_timms_transform(change, tmp_path):
    schema = ImageSchema(size=20, framing=recipe({"pretrained_cfg": TIMM | change}).framing)
    transform = create_transform(**TIMM | change, normalize=False)
    random = np.random.default_rng(0)
    for height, width in random.integers(8, 200, (25, 2)):
        noise = Image.fromarray(random.integers(256, size=(height, width, 3), dtype=np.uint8))
        (path := tmp_path / "noise.jpg").write_bytes(image_bytes(noise, "JPEG"))
        expected = transform(Image.open(path)).permute(1, 2, 0).numpy()
        assert (schema.encode(path).tensor == expected).all()


def test_torchvisions_own_transform_is_followed():
    transform = ResNet50_Weights.IMAGENET1K_V2.transforms()
    steps = image_recipe(Document.given(transform), None)
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(91, 64, 3), dtype="u1"))
    pixels = ImageSchema(size=224, framing=steps.framing).encode(noise).tensor
    scaled = (pixels / steps.divisor - steps.mean) / steps.std
    assert np.allclose(scaled, transform(noise).permute(1, 2, 0), atol=1e-5)
    with pytest.raises(SettingsError, match="not a Compose"):
        Document.given(create_transform(20))


def test_a_sliver_is_not_enlarged_whole():
    schema = ImageSchema(size=224, framing=recipe(OWN | {"resize": 4096, "crop": 224}).framing)
    assert (schema.encode(Image.new("L", (60_000, 1), 77)).tensor == 77).all()


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "crop_pct": 0.875},
            (256, (224, 224), "bicubic"),
        ),
        (
            {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 384}},
            ((384, 384), (384, 384), "bicubic"),
        ),
        (
            {"image_processor_type": "DeiTImageProcessor", "size": 256, "crop_size": 224},
            ((256, 256), (224, 224), "bicubic"),
        ),
        ({"model_type": "vit", "size": 224}, ((224, 224), (224, 224), "bilinear")),
        (
            {
                "image_processor_type": "CLIPImageProcessorFast",
                "size": 230,
                "crop_size": 224,
                "resample": 0,
            },
            (230, (224, 224), "nearest"),
        ),
    ],
)
def test_size_means_what_it_does_to_each_hugging_face_processor(config, expected):
    framing = recipe(PROCESSOR | config).framing
    assert (framing.resize, framing.crop, framing.interpolation) == expected
    assert framing.rounds_down


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"resize": 24, "crop": 20, **SCALING}, "interpolation: Field required"),
        (OWN | {"crop": None}, "needs a crop"),
        (OWN | {"crop": 30}, "crop is larger"),
        (OWN | {"std": [1, 0, 1]}, "std.1: Input should be greater than 0"),
        (OWN | {"mean": [0.5]}, "three numbers each"),
        (OWN | {"flip": True}, "flip: unknown field"),
        (TIMM | {"crop_mode": "border"}, "crop_mode"),
        (PROCESSOR | {"size": 224}, "no image_processor_type"),
        (
            PROCESSOR | {"size": 224, "image_processor_type": "LevitImageProcessor"},
            "steps of Levit",
        ),
        ({"input_size": [3, 20, 20], "interpolation": "bicubic", "crop_pct": 1}, "lacks 'mean'"),
    ],
)
def test_nothing_is_guessed(content, message):
    with pytest.raises(SettingsError, match=f'config.json: .*{message}.*"resize": 256'):
        recipe(content)


def test_a_table_recipe_needs_a_mean_for_each_column():
    with pytest.raises(SettingsError, match="each of 2 columns"):
        table_recipe(Document("config.json", {"columns": ["a", "b"], "mean": [0]}))


@pytest.mark.parametrize(("text", "message"), [("{'a': 1}", "not valid JSON"), ("[]", "object")])
def test_a_broken_file_is_named(text, message, tmp_path):
    (tmp_path / "steps.json").write_text(text)
    with pytest.raises(SettingsError, match=f"steps.json .*{message}"):
        Document.read(tmp_path / "steps.json")
