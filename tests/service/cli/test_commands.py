import csv
import json
import socket

import pytest

from demur import Predictor
from running import LOANS_BUNDLE, ROOT, SAMPLES, demur
from synthetic import loans, write_csv

FASHION = ROOT / "models" / "fashion-mnist"


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_predict_a_folder_and_a_file():
    result = demur("predict", FASHION, SAMPLES, SAMPLES / "bag.png", "--coverage", "1")
    paths = [*sorted(SAMPLES.glob("*.png")), SAMPLES / "bag.png"]
    assert result.returncode == 0
    assert [(d["id"], d["prediction"]) for d in lines(result)] == [(str(p), p.stem) for p in paths]


def test_predict_keeps_going_past_a_bad_row(tmp_path):
    rows = loans(3)
    rows[1]["age"] = "old"
    result = demur("predict", LOANS_BUNDLE, write_csv(tmp_path / "rows.csv", rows))
    first, second, third = lines(result)
    assert [first["id"], second["id"], third["id"]] == ["1", "2", "3"]
    assert second["error"]["code"] == "invalid_input"
    assert third["u_score"] == pytest.approx(Predictor(LOANS_BUNDLE).predict(rows[2:])[0].u_score)
    assert result.returncode == 2
    assert "row 2: features.age" in result.stderr


def test_evaluate_agrees_with_the_predictions(tmp_path):
    rows = loans(400, seed=3)
    result = demur("evaluate", LOANS_BUNDLE, write_csv(tmp_path / "rows.csv", rows), "--json")
    [figures] = lines(result)
    decisions = Predictor(LOANS_BUNDLE).predict(rows)
    pairs = sorted(zip(decisions, rows, strict=True), key=lambda pair: pair[0].u_score)
    right = [decision.candidates[0].label == row["outcome"] for decision, row in pairs]
    assert (figures["n"], figures["accuracy"]) == (400, pytest.approx(sum(right) / 400))
    assert figures["auarc"] == pytest.approx(sum(sum(right[:k]) / k for k in range(1, 401)) / 400)
    assert 0 < figures["augrc"] < 1 - figures["accuracy"]
    assert 0 < figures["ece"] < 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("serve", "no-such-bundle"), "does not exist"),
        (("serve", SAMPLES), "not a bundle"),
        (("serve", "--coverage", "80"), "coverage: Input should be less than or equal to 1"),
        (("serve", "--coverage", "0.5", "--max-error", "0.1"), "not both"),
        (("serve", "--max-error", "0.00001"), "cannot be certified"),
        (("predict", LOANS_BUNDLE, SAMPLES), "takes rows of a table"),
        (("predict", FASHION, "no-such.png"), "does not exist"),
        (("evaluate", FASHION, SAMPLES), "has no labels"),
    ],
)
def test_a_users_mistake_gets_one_line_and_status_2(arguments, message):
    result = demur(*arguments, DEMUR_PORT="0")
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert message in line


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = demur("serve", "--port", taken.getsockname()[1])
    assert result.returncode == 2
    assert "already in use" in result.stderr


def test_predict_writes_a_csv_and_never_over_another(tmp_path):
    rows, out = loans(3), tmp_path / "out.csv"
    rows[0]["job"], rows[1]["age"] = "pilot", "old"
    arguments = ("predict", LOANS_BUNDLE, write_csv(tmp_path / "rows.csv", rows))
    printed = lines(demur(*arguments))
    assert demur(*arguments, "--out", out).stdout == ""
    first, second, third = csv.DictReader(out.read_text().splitlines())
    assert first["warnings"] == "unseen_category: job"
    assert (second["id"], second["error"]) == ("2", printed[1]["error"]["message"])
    assert float(third["u_score"]) == printed[2]["u_score"]
    assert "already exists" in demur(*arguments, "--out", tmp_path / "rows.csv").stderr
    assert {path.name for path in tmp_path.iterdir()} == {"rows.csv", "out.csv"}


def test_evaluate_warns_of_inputs_that_were_trained_on(tmp_path):
    seen = loans(100)  # The start of the bundle's training data.
    for rows in (seen, [row | {"age": row["age"] + 0.5} for row in seen]):
        result = demur("evaluate", LOANS_BUNDLE, write_csv(tmp_path / "rows.csv", rows))
        assert ("were in training" in result.stderr) == (rows is seen)


@pytest.mark.parametrize("command", [(), ("serve",), ("train",), ("policy",)])
def test_help_shows_no_value_beside_a_switch(command):
    shown = demur(*command, "--help").stdout
    assert "--help" in shown
    assert "<bool>" not in shown
