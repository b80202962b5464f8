import numpy as np
import onnx
import pytest
from PIL import Image

import demur_training
from demur import DemurError, Predictor
from demur.data import read_for_training
from demur_training.learners.neural.image.small_cnn import SmallCnn
from synthetic import local_backbone, shape, write_shapes


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = write_shapes(tmp_path_factory.mktemp("shapes"), each=100)
    (folder / "disc" / "broken.png").write_bytes(b"not a picture")
    return folder


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def accuracy(bundle):
    random, kinds = np.random.default_rng(7), ["cross", "disc"] * 30
    decisions = Predictor(bundle).predict([shape(kind, random) for kind in kinds])
    assert max(decision.mc_variance for decision in decisions) > 0
    return np.mean([d.candidates[0].label == k for d, k in zip(decisions, kinds, strict=True)])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_small_cnn(shapes, tmp_path, caplog, device):
    options = {"backbone": "small-cnn", "epochs": 15, "device": device, "examples": True}
    out = demur_training.train(shapes, tmp_path / "out", **options)
    assert accuracy(out) > 0.9
    assert "broken.png: image: not a readable image" in caplog.text
    assert (out / "report.html").read_text().count("data:image/jpeg") == 16


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("test_resnet", {"epochs": 15}, 112),
        ("test_resnet", {"int8": True, "epochs": 15, "image_size": 64}, 64),
        ("test_vit", {"int8": False, "epochs": 10}, 160),
        ("test_vit", {"image_size": 50, "epochs": 20}, 50),
        ("test_vit", {"fine_tune": True, "image_size": 48}, 48),
        ("test_resnet", {"fine_tune": True, "image_size": 48}, 48),
    ],
)
def test_timm_backbones(shapes, tmp_path, name, options, size):
    backbone = local_backbone(tmp_path, name)
    out = demur_training.train(shapes, tmp_path / "out", backbone=backbone, **options)
    assert Predictor(out).bundle.manifest.input.size == size
    assert accuracy(out) > 0.8
    graphs = {path.name: operators(path) for path in out.glob("classifier*.onnx")}
    assert "QuantizeLinear" not in graphs["classifier.onnx"]
    assert ("MultiHeadAttention" in graphs["classifier.onnx"]) == (name == "test_vit")
    is_frozen_transformer = name == "test_vit" and "fine_tune" not in options
    has_8_bits = "QuantizeLinear" in graphs.get("classifier-int8.onnx", ())
    assert has_8_bits == options.get("int8", is_frozen_transformer)


def test_without_a_network_the_default_backbone_is_not_replaced(shapes, tmp_path, monkeypatch):
    def offline(name, *_, **__):
        raise OSError(f"no network for {name}")

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(DemurError, match=r"dinov2.*give --backbone"):
        demur_training.train(shapes, tmp_path / "out")


def test_an_unknown_backbone_is_refused(shapes, tmp_path):
    with pytest.raises(DemurError, match="did you mean 'resnet18'"):
        demur_training.train(shapes, tmp_path / "out", backbone="resnet-18")


def test_training_learns_how_many_bits_the_images_use(tmp_path):
    for label, peak in (("dim", 900), ("bright", 4000)):
        (tmp_path / label).mkdir()
        Image.fromarray(np.full((8, 8), peak, np.uint16)).save(tmp_path / label / "a.png")
    assert SmallCnn(read_for_training(tmp_path, None, has_header=True), None).schema.bits == 12
