import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax

from demur import Client, DataError, Policy, Predictor
from demur_training.data.options import Options
from demur_training.scores import wrap_scores
from running import demur, serve
from synthetic import write_csv

CLASSES = ["fine", "fraud", "theft"]


def scored(count, seed, classes=CLASSES):
    """The true labels, and the logits of a model that is twice too sure of itself."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (count, len(classes)))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return [classes[label] for label in labels], 2 * logits


def rows_of(labels, scores, names=CLASSES):
    pairs = zip(labels, scores.tolist(), strict=True)
    return [dict(zip(names, each, strict=True)) | {"label": label} for label, each in pairs]


def wrapped(folder, rows, **options):
    wrap_scores(write_csv(folder / "scores.csv", rows), folder / "out", Options(), **options)
    return Predictor(folder / "out")


@pytest.mark.parametrize(
    ("classes", "names", "write"),
    [
        (CLASSES, CLASSES, lambda logits: softmax(logits, axis=1).round(4)),
        (CLASSES, [f"P({c})" for c in CLASSES], lambda logits: 100 * softmax(logits, axis=1)),
        (CLASSES, CLASSES, lambda logits: logits),
        (CLASSES[:2], ["fine"], lambda logits: softmax(logits, axis=1)[:, :1]),
        (["0", "1"], ["score"], lambda logits: np.diff(logits)),
    ],
)
def test_scores_on_any_scale_are_calibrated_and_keep_their_prediction(
    classes, names, write, tmp_path
):
    labels, logits = scored(2000, 0, classes)
    predictor = wrapped(tmp_path, rows_of(labels, write(logits), names))
    labels, logits = scored(2000, 1, classes)
    decisions = predictor.predict(rows_of(labels, write(logits), names))
    best = np.array([each.candidates[0].label for each in decisions])
    assert best.tolist() == [classes[each] for each in logits.argmax(axis=1)]
    error = np.mean(best != labels)
    assert np.mean([each.u_score for each in decisions]) == pytest.approx(error, abs=0.03)
    assert 1 - softmax(logits, axis=1).max(axis=1).mean() < error - 0.06  # As they came.
    assert np.mean([each.abstained for each in decisions]) == pytest.approx(0.2, abs=0.04)


def test_equal_scores_are_separate_cases_and_bad_ones_get_no_answer(tmp_path):
    labels, logits = scored(1000, 0, CLASSES[:2])
    predictor = wrapped(tmp_path, rows_of(labels, softmax(logits, axis=1).round(1), CLASSES[:2]))
    assert len(predictor.bundle.calibration) == 500
    predictor.policy = Policy(costs={"review": 1, "error": 2, "miss": {"fraud": 20}})
    rows = [{"fine": a, "fraud": b} for a, b in ((0, 1), (0.9, 0.9), (None, 1), (-0.1, 1.1))]
    assert [each.reason for each in predictor.predict(rows)] == [None, *["invalid_score"] * 3]


@pytest.mark.parametrize(
    ("names", "write", "message"),
    [
        (CLASSES, lambda p: p * 1.2, "row 1 sum to 1.2"),
        (["fine", "froad", "theft"], lambda p: p, "no column of scores for 'fraud'"),
        (["fraud", "theft", "fine"], lambda p: p, "named after its own class"),
    ],
)
def test_scores_that_make_no_sense_are_refused(names, write, message, tmp_path):
    labels, logits = scored(300, 0)
    with pytest.raises(DataError, match=message):
        wrapped(tmp_path, rows_of(labels, write(softmax(logits, axis=1)), names))


def test_a_stray_value_does_not_turn_probabilities_into_logits(tmp_path, tmp_path_factory):
    labels, logits = scored(300, 0, ["0", "1"])
    shares = softmax(logits, axis=1)[:, 1:]
    shares[:2, 0] = -1.2e-07, 1.0000001
    predictor = wrapped(tmp_path, rows_of(labels, shares, ["score"]))
    decisions = predictor.predict([{"score": score} for score in (-1.2e-07, 0.3, 0.7, 1.0000001)])
    assert [each.candidates[0].label for each in decisions] == ["0", "0", "1", "1"]
    shares[4] = -1
    with pytest.raises(DataError, match="row 5 sum to -1"):
        wrapped(tmp_path_factory.mktemp("stray"), rows_of(labels, shares, ["score"]))


@pytest.mark.parametrize("classes", [["0", "1"], CLASSES])
def test_the_top_class_and_its_score_are_named_as_such(classes, tmp_path):
    labels, logits = scored(300, 0, classes)
    rows = rows_of(labels, softmax(logits, axis=1).max(axis=1, keepdims=True), ["score"])
    rows = [row | {"best": classes[at]} for row, at in zip(rows, logits.argmax(1), strict=True)]
    with pytest.raises(DataError, match="predicted class in 'best' and that class's score"):
        wrapped(tmp_path, rows)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda p: p.max(axis=1), "never below a half"),
        (lambda p: np.log(p[:, 1]), "never above 0"),
        (lambda p: np.where(np.arange(len(p)) % 10, p[:, 1], -1), "row 1 sum to -1"),
    ],
    ids=["the top class's", "logarithms", "with a mark for none"],
)
def test_a_lone_score_that_cannot_be_one_classs_is_refused(write, message, tmp_path):
    labels, logits = scored(300, 0, ["0", "1"])
    rows = rows_of(labels, write(softmax(logits, axis=1))[:, None], ["score"])
    with pytest.raises(DataError, match=message):
        wrapped(tmp_path, [row | {"best": f"LABEL_{row['label']}"} for row in rows])


def test_a_prediction_beside_one_classs_score_does_no_harm(tmp_path):
    labels, logits = scored(300, 0, ["0", "1"])
    rows = rows_of(labels, softmax(logits, axis=1)[:, 1:], ["score"])
    predictor = wrapped(tmp_path, [row | {"best": round(row["score"])} for row in rows])
    assert predictor.predict([{"score": 0.2}])[0].candidates[0].label == "0"


def test_without_torch_other_columns_travel_to_reviewers_and_slices(tmp_path):
    labels, logits = scored(400, 0)
    rows = [
        row | {"shop": f"s{n % 2}", "name": "x"} for n, row in enumerate(rows_of(labels, logits))
    ]
    data, out = write_csv(tmp_path / "scores.csv", rows), tmp_path / "out"
    program = "import sys, demur.cli as c; c.app(standalone_mode=False)\n"
    program += "assert not {'torch', 'sklearn', 'pandas'} & set(sys.modules)"
    arguments = ["wrap", "--scores", data, "--keep", "shop", "--out", out]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)

    with serve(out, "--keep-inputs", "--coverage", 0) as server, Client(server.base_url) as client:
        [decision] = client.predict(rows[:1])
        assert list(client.get_input(decision.decision_id)) == [*CLASSES, "shop"]
        assert len(client.get_explanation(decision.decision_id)) == 3
        client.send_feedback({decision.decision_id: "fine"})
        demur("export", "--url", server.base_url, "--out", tmp_path / "export.csv")
    assert (tmp_path / "export.csv").read_text().startswith("fine,fraud,theft,shop,label,")
    slices = json.loads(demur("evaluate", out, data, "--by", "shop", "--json").stdout)["slices"]
    assert [each["cases"] for each in slices] == [200, 200]
