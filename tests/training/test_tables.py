import csv
import json
import logging
import subprocess
from datetime import date, timedelta

import numpy as np
import onnx
import pytest
import torch

import demur_training
from demur import BundleError, DemurError, Policy, Predictor
from demur.bundle import read_bundle
from demur.cli import training as commands
from demur.runtime.model import Model
from demur.selection.quality import auarc
from demur_training.learning import check_parity
from running import DEMUR, LOANS_BUNDLE, ROOT, demur, metric, serve, wait_until
from synthetic import loans, write_csv

USUAL = Policy(coverage=0.8)
FRESH = loans(1000, seed=2)


def encoded(predictor, rows):
    return torch.from_numpy(np.stack([predictor.try_encode(row).tensor for row in rows]))


def test_the_public_names():
    assert demur_training.__all__ == ["calibrate", "train", "wrap"]


def test_the_model_learns_and_its_u_score_ranks_its_errors(trained):
    decisions = Predictor(trained[0], policy=USUAL).predict(FRESH, details=True)
    best = np.array([decision.candidates[0].label for decision in decisions])
    wrong = best != [row["outcome"] for row in FRESH]
    u_score = np.array([decision.u_score for decision in decisions])
    softmax = np.array([-decision.confidence for decision in decisions])
    assert wrong.mean() < 0.22
    assert auarc(u_score, wrong) > max(0.92, auarc(softmax, wrong) - 0.001)
    assert u_score.mean() == pytest.approx(wrong.mean(), abs=0.04)
    assert len({decision.instance_weight for decision in decisions}) > 900


def test_mc_variance_equals_torch_dropout_with_the_same_masks(trained):
    folder, fit, scorer = trained
    predictor = Predictor(folder, policy=USUAL, device="cpu")
    outputs = predictor.model.graphs.run({"input": encoded(predictor, FRESH[:64]).numpy()})
    features, distances = (torch.from_numpy(outputs[name]) for name in ("features", "distances"))
    scale, pull = scorer.calibrator.inverse_temperature, scorer.calibrator.distance_weight
    with torch.no_grad():
        hidden, last = fit.network.hidden(features), fit.network.last
        passes = [scale * last(hidden * mask) - pull * distances for mask in fit.served.masks]
    expected = torch.stack(passes).softmax(dim=2).var(dim=0, correction=0).sum(dim=1)
    served = [decision.mc_variance for decision in predictor.predict(FRESH[:64])]
    assert len(passes) == 10
    assert min(served) > 0
    assert max(served) > 1e-4
    assert served == pytest.approx(expected.tolist(), abs=1e-5)


def test_the_graphs_hold_no_dropout_node_and_no_path(trained):
    for name in ("classifier.onnx", "u_scorer.onnx"):
        assert "Dropout" not in {node.op_type for node in onnx.load(trained[0] / name).graph.node}
        assert str(ROOT).encode() not in (trained[0] / name).read_bytes()


def test_the_export_check_notices_a_difference(trained, monkeypatch):
    folder, fit, scorer = trained
    bundle, rows = read_bundle(folder), np.arange(64)
    model = Model(bundle.classifier, bundle.u_scorer, bundle.manifest.input, "cpu")
    batch = {"input": encoded(Predictor(folder, policy=USUAL), loans(64, seed=1)).numpy()}
    check_parity(model.graphs.run(batch), scorer(fit.predict_uncached(rows)))
    monkeypatch.setattr(fit.served, "masks", torch.ones_like(fit.served.masks))
    with pytest.raises(BundleError, match="differs from the trained"):
        check_parity(model.graphs.run(batch), scorer(fit.predict_uncached(rows)))


def test_calibration_is_what_serving_gives_on_rows_never_trained_on(trained):
    predictor = Predictor(trained[0], policy=USUAL, device="cpu")
    unseen = [
        r for r in loans(1500, 1) if predictor.try_encode(r).digest not in predictor.bundle.seen
    ]
    served = {round(decision.u_score, 4) for decision in predictor.predict(unseen)}
    assert len(predictor.bundle.calibration) == pytest.approx(225, abs=5)
    stored = {round(u, 4) for u in predictor.bundle.calibration.u_score.tolist()}
    assert served <= stored
    assert len(stored - served) <= 2  # Separate cases that equal a training row by chance.


def test_a_killed_run_resumes_and_gives_the_same_model(
    trained, loans_csv, tmp_path, caplog, capsys
):
    out, flags = tmp_path / "bundle", ["--target", "outcome", "--epochs", "12", "--no-trees"]
    command = [*DEMUR, "train", loans_csv, *flags, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: process.poll() is not None or list(tmp_path.glob(".*/*/Fit 2*.pt")))
        process.kill()
    assert not out.exists()

    caplog.set_level(logging.INFO, "demur_training")
    commands.train(
        loans_csv, out, target="outcome", epochs=12, trees=False
    )  # Here torch is loaded.
    assert "Resuming" in caplog.text
    assert "Leaving out the column 'id'" in caplog.text
    assert read_bundle(out).version == read_bundle(trained[0]).version
    assert list(tmp_path.iterdir()) == [out]
    printed = capsys.readouterr().out
    assert "target coverage" in printed
    assert printed.endswith(f"demur serve {out}\n")


@pytest.mark.parametrize("columns", [("age",), ("job", "branch", "decade")])
def test_tables_of_one_kind_of_column_train(tmp_path, columns):
    rows = [row | {"decade": f"{row['age'] // 10}0s"} for row in loans(300)]
    data = write_csv(
        tmp_path / "t.csv", [{c: row[c] for c in (*columns, "outcome")} for row in rows]
    )
    out = demur_training.train(data, tmp_path / "out", target="outcome", epochs=2, method="erm")
    decisions = Predictor(out, policy=USUAL).predict(
        [{c: row[c] for c in columns} for row in rows], details=True
    )
    assert all(0 < decision.u_score < 1 for decision in decisions)
    assert {decision.instance_weight for decision in decisions} == {0.5}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"outcome": "late"}, {}, "one class"),
        ({}, {"target": "income"}, "continuous"),
        ({}, {"drop": ["agee"]}, "did you mean 'age'"),
        ({}, {"method": "revr"}, "did you mean 'revar'"),
        ({}, {"epochs": 0}, "epochs"),
        ({}, {"backbone": "resnet18"}, "for images"),
        ({}, {"int8": True}, "frozen"),
        ({}, {"split": "newest"}, "'random' or 'ordered'"),
        ({}, {"group": "job"}, "only 4 different groups"),
        ({}, {"device": "tpu"}, "auto, cpu or cuda"),
    ],
)
def test_refusals(tmp_path, change, options, message):
    data = write_csv(tmp_path / "t.csv", [row | change for row in loans(200)])
    with pytest.raises(DemurError, match=message):
        demur_training.train(data, tmp_path / "out", **{"target": "outcome"} | options)
    assert list(tmp_path.iterdir()) == [data]


def test_calibrate_uses_only_fresh_cases(trained, tmp_path):
    old = read_bundle(trained[0])
    predictor = Predictor(trained[0], policy=USUAL)
    seen = [r for r in loans(200, seed=1) if predictor.try_encode(r).digest in old.seen]
    data = write_csv(tmp_path / "fresh.csv", FRESH + FRESH[:50] + seen)

    result = demur("calibrate", trained[0], data, "--out", tmp_path / "new")
    new = read_bundle(tmp_path / "new")
    assert "repeat another" in result.stderr
    assert "was trained on" in result.stderr
    assert len(FRESH) - 8 <= len(new.calibration) <= len(FRESH)
    assert (new.classifier, new.u_scorer) == (old.classifier, old.u_scorer)
    assert new.version != old.version
    manifest = json.loads((tmp_path / "new" / "manifest.json").read_text())
    assert manifest["data"]["calibration"]["name"] == "fresh.csv"


def test_a_leak_stops_training_until_the_user_decides(tmp_path, set_up):
    rows = [row | {"closed as": row["outcome"].upper()} for row in loans(200)]
    data, options = write_csv(tmp_path / "t.csv", rows), {"target": "outcome", "epochs": 1}
    with pytest.raises(DemurError, match="--drop 'closed as' or"):
        demur_training.train(data, tmp_path / "out", **options)
    _, prepared = set_up(data, drop=["closed as"], **options)
    assert "closed as" in prepared.manifest().input.ignored


def test_dates_groups_order_and_hostile_labels_from_training_to_serving(tmp_path):
    names = {"defaulted": "=1+1", "late": "<script>", "repaid": 'a"\\\n}b'}
    rows = [
        row
        | {"outcome": names[row["outcome"]], "client": f"c{row['id'] // 3}"}
        | {"opened": f"{date(2020, 1, 1) + timedelta(row['id']):%d/%m/%Y}"}
        for row in loans(600)
    ]
    data, out = write_csv(tmp_path / "t.csv", rows), tmp_path / "out"
    demur_training.train(data, out, target="outcome", group="client", split="ordered", epochs=4)
    predictor = Predictor(out, policy=Policy(coverage=1))
    seen = [predictor.try_encode(row).digest in predictor.bundle.seen for row in rows]
    assert seen == [True] * 512 + [False] * 88
    assert len(predictor.bundle.calibration) == 88
    assert len(set(predictor.bundle.calibration.group)) == 30
    assert "<script" not in (out / "report.html").read_text()
    doubted = (out / "mislabelled.csv").read_text()
    assert ",'=1+1," in doubted
    assert ",=" not in doubted

    spellings = ("03/04/2020", "2020-04-03", "3 April 2020", date(2020, 4, 3), "2020-03-04")
    *same, other = predictor.predict([rows[0] | {"opened": each} for each in spellings])
    assert [d.u_score for d in same] == pytest.approx([same[0].u_score] * 4, rel=1e-4)
    assert other.u_score != pytest.approx(same[0].u_score, rel=1e-4)

    demur("predict", out, data, "--coverage", "1", "--out", tmp_path / "decisions.csv")
    with (tmp_path / "decisions.csv").open(newline="") as file:
        written = {row["best_candidate"] for row in csv.DictReader(file)}
    assert written == {"'=1+1", "<script>", names["repaid"]}
    with serve(out, "--coverage", "0") as client:
        client.post("/predict", json={"instances": [{"features": row} for row in rows]})
        counts = [metric(client, "demur_abstentions_total", **{"class": n}) for n in names.values()]
    assert min(counts) > 0
    assert sum(counts) == 600

    fresh = [row | {"age": row["age"] + 0.5} for row in rows]
    data = write_csv(tmp_path / "fresh.csv", fresh)
    demur_training.calibrate(out, data, tmp_path / "new")
    groups = read_bundle(tmp_path / "new").calibration.group
    assert (len(groups), len(set(groups))) == (600, 201)


def test_the_servers_of_other_tests_run_what_training_writes(trained):
    def form(folder):
        manifest = json.loads((folder / "manifest.json").read_text())
        graphs = (onnx.load(folder / name).graph for name in ("classifier.onnx", "u_scorer.onnx"))
        return (
            manifest["format_version"],
            [set(part) for part in (manifest, manifest["files"], manifest["input"])],
            # Only a model of several members has their disagreement.
            [{output.name for output in graph.output} - {"disagreement"} for graph in graphs],
        )

    assert form(LOANS_BUNDLE) == form(trained[0])
