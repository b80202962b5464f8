import json
from contextlib import chdir

import catboost
import lightgbm
import numpy as np
import onnx
import pytest
import torch
import xgboost
from PIL import Image
from skl2onnx import to_onnx
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timm.data import create_transform
from torch import nn

from demur import BundleError, DataError, Predictor
from demur.base.errors import SettingsError
from demur.selection.quality import auarc
from demur_training import wrap
from demur_training.calibration import calibrate
from running import demur, serve
from synthetic import write_shapes

INPUTS = ["age", "income", "job", "branch", "owns home", "stamp"]
CONFIG = {
    "input_size": (3, 16, 16),
    "crop_pct": 0.9,
    "interpolation": "bicubic",
    "mean": (0.3,) * 3,
    "std": (0.2,) * 3,
}


def best(decisions):
    return [decision.candidates[0].label for decision in decisions]


@pytest.fixture(scope="module")
def trees(past, recent, tmp_path_factory):
    model = HistGradientBoostingClassifier(max_iter=20, categorical_features=["job", "branch"])
    model.fit(past[INPUTS], past["outcome"])
    folder = tmp_path_factory.mktemp("trees")
    (folder / "wrapped").mkdir()
    with chdir(folder):
        return model, wrap(model, recent).resolve()


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A module with one logit, left in training mode, and its own probabilities for files."""
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(3, 4, 4, 4), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(64, 1)
    )
    module.pretrained_cfg, transform = CONFIG, create_transform(**CONFIG)

    def tensors(files):
        return torch.stack([transform(Image.open(file)) for file in files])

    files = sorted(write_shapes(tmp_path_factory.mktemp("old"), 20).glob("*/*"))
    images, truth = tensors(files), torch.arange(40.0)[:, None] // 20
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(15):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(module(images), truth).backward()
        optimiser.step()
    return module, tensors


def test_trees_keep_their_predictions_and_their_ranking(trees, past, as_rows):
    model, bundle = trees
    assert bundle.name == "wrapped-2"
    rows = past.assign(age=past["age"] + 0.5, income=past["income"].to_numpy()[::-1])
    decisions = Predictor(bundle).predict(as_rows(rows[INPUTS]))
    assert best(decisions) == model.predict(rows[INPUTS]).tolist()
    assert {decision.mc_variance for decision in decisions} == {None}
    wrong = np.not_equal(best(decisions), rows["outcome"].tolist())
    own = auarc(-model.predict_proba(rows[INPUTS]).max(axis=1), wrong)
    assert auarc(np.array([decision.u_score for decision in decisions]), wrong) >= own - 0.001


def test_the_bundle_is_served_evaluated_and_recalibrated(trees, past, as_rows, tmp_path):
    model, bundle = trees
    past.to_csv(data := tmp_path / "rows.csv", index=False)
    calibrate(bundle, data, tmp_path / "again")
    for folder in (bundle, tmp_path / "again"):
        page = (folder / "report.html").read_text()
        assert "dropout has no meaning" in page
        assert "scikit-learn HistGradientBoostingClassifier" in page
        assert "Raw ReVaR weight" not in page

    figures = json.loads(demur("evaluate", tmp_path / "again", data, "--json").stdout)
    assert figures["accuracy"] == pytest.approx(model.score(past[INPUTS], past["outcome"]))
    assert figures["auarc_by_score"]["mc_dropout"] is None
    with serve(tmp_path / "again") as client:
        reply = client.post("/predict", json={"features": as_rows(past[INPUTS])[0]}).json()
    assert reply["candidates"][0]["label"] == model.predict(past[INPUTS][:1])[0]
    assert reply["mc_variance"] is None


def test_a_torch_module_gets_dropout_on_its_last_layer(network, pictures, tmp_path):
    module, tensors = network
    predictor = Predictor(wrap(module, pictures, tmp_path / "bundle"))
    assert module.training
    files = sorted(write_shapes(tmp_path / "new", 30, seed=9).glob("*/*"))
    logits = module.eval()(tensors(files))[:, 0]
    decisions = predictor.predict(files)
    assert best(decisions) == ["disc" if logit > 0 else "cross" for logit in logits]
    assert all(decision.mc_variance > 0 for decision in decisions if decision.confidence < 0.99)
    [alone] = predictor.predict(files[5:6])
    assert alone.mc_variance == pytest.approx(decisions[5].mc_variance, abs=1e-5)
    [blank] = predictor.predict([Image.new("RGB", (24, 24), "white")])
    assert blank.reason == "unfamiliar"


def test_a_module_without_a_config_is_asked_for_its_preprocessing(pictures, recent_csv, tmp_path):
    with pytest.raises(SettingsError, match=r'preprocess=.*"interpolation"'):
        wrap(nn.Linear(2, 3), pictures, tmp_path / "bundle")
    with pytest.raises(SettingsError, match=r'preprocess=.*\{"columns": \["id"'):
        wrap(nn.Linear(2, 3), recent_csv, tmp_path / "bundle", target="outcome")
    with pytest.raises(SettingsError, match=r"fails on a batch of shape \(3, 1\)"):
        wrap(
            nn.Linear(2, 3),
            recent_csv,
            tmp_path / "bundle",
            target="outcome",
            preprocess={"columns": ["age"]},
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": xgboost.DMatrix([[1]])}, "not a DMatrix"),
        ({"model": lightgbm.Dataset([[1]])}, "not a Dataset"),
        ({"model": lightgbm.CVBooster()}, "not a CVBooster"),
        ({"model": catboost.Pool([[1]])}, "not a Pool"),
        ({"model": xgboost.Booster()}, "not fitted"),
        ({"classes": 3}, "classes must be"),
        ({"classes": {"late", "repaid", "defaulted"}}, "classes must be"),
        ({"examples": "never"}, "examples"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message, trees, recent, tmp_path):
    with pytest.raises(SettingsError, match=message):
        wrap(**{"model": trees[0], "data": recent, "out": tmp_path / "out"} | arguments)


def test_classes_may_be_a_dictionary_as_in_a_file(past, recent, tmp_path):
    model = LogisticRegression().fit(past[["age"]], 1 * (past["outcome"] == "repaid"))
    rows = recent[["age"]].assign(label=np.where(recent["outcome"] == "repaid", "good", "bad"))
    bundle = wrap(model, rows, tmp_path / "out", classes={"good": 1, "bad": 0})
    assert Predictor(bundle).classes == ("bad", "good")


class Cautious(LogisticRegression):
    def predict(self, rows):
        return self.classes_[(self.decision_function(rows) > 1).astype(int)]


class Shifted(StandardScaler):
    def transform(self, rows):
        return super().transform(rows) + 0.1


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([Cautious()], r"would change \d+ of .* row \d+: .* tuned threshold"),
        ([Shifted(), LogisticRegression()], "scores differ from its own"),
    ],
)
def test_a_model_that_would_change_is_refused(steps, message, past, recent, tmp_path):
    model = make_pipeline(*steps).fit(past[["age"]], past["owns home"])
    with pytest.raises(BundleError, match=message):
        wrap(model, recent, tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_the_wrong_class_order_is_refused_and_the_right_one_named(past, recent, tmp_path):
    model = LogisticRegression().fit(past[["age"]], past["outcome"] != "repaid")
    rows = recent[["age"]].assign(label=np.where(recent["outcome"] == "repaid", "good", "bad"))
    with pytest.raises(DataError, match=r"labels that the model lacks.*--classes"):
        wrap(model, rows, tmp_path / "bundle")
    with pytest.raises(DataError, match=r'class order is wrong.*\["good", "bad"\]'):
        wrap(model, rows, tmp_path / "bundle", classes=["bad", "good"])


def test_the_command_wraps_an_onnx_file(past, recent, recent_csv, as_rows, tmp_path):
    names = ["age", "rooms"]
    model = LogisticRegression().fit(
        past[names], np.unique(past["outcome"], return_inverse=True)[1]
    )
    onnx.save(to_onnx(model, np.float32([[1, 1]])), tmp_path / "model.onnx")
    (tmp_path / "steps.json").write_text(json.dumps({"columns": names}))
    (tmp_path / "classes.txt").write_text("defaulted\nlate\nrepaid\n")
    result = demur(
        *("wrap", tmp_path / "model.onnx", recent_csv, "--out", tmp_path / "bundle"),
        *("--preprocess", tmp_path / "steps.json", "--classes", tmp_path / "classes.txt"),
    )
    assert result.returncode == 0, result.stderr
    assert "Serve it:" in result.stdout
    predictor = Predictor(tmp_path / "bundle")
    decisions = predictor.predict(as_rows(recent[names]))
    assert best(decisions) == [predictor.classes[at] for at in model.predict(recent[names])]
    assert all(decision.mc_variance > 0 for decision in decisions)
