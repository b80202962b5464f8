import csv
import json
import random
import stat

import pytest

from demur import Client, Predictor
from demur.data import read_for_model
from in_process import served_here
from running import LOANS_BUNDLE, ROOT, SAMPLES, demur, serve
from synthetic import APPLICANT, loans

AUDITING = ("--keep-inputs", "--policy", '{"coverage": 0.8, "audit_rate": 0.25}')


def review(client, inputs, labels):
    """Send the inputs, and label each referral and audit. Return the decisions."""
    decisions = client.predict(inputs)
    pairs = zip(decisions, labels, strict=True)
    client.send_feedback(
        {d.decision_id: y for d, y in pairs if d.abstained or d.audit}, new_class=True
    )
    return decisions


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_weights_make_reviewed_cases_stand_for_the_traffic(tmp_path):
    rows, out = loans(2000, seed=8), tmp_path / "reviewed.csv"
    with serve(LOANS_BUNDLE, *AUDITING) as server, Client(server.base_url) as client:
        decisions = review(client, rows, [row["outcome"] for row in rows])
        assert demur("export", "--url", server.base_url, "--out", out).returncode == 0
        assert "never overwritten" in demur("export", "--url", server.base_url, "--out", out).stderr
    exported = read_rows(out)
    assert list(exported[0]) == [*APPLICANT, "outcome", "demur_weight"]
    weights = [4 if each.audit else 1 for each in decisions if each.audit or each.abstained]
    assert sorted(float(row["demur_weight"]) for row in exported) == sorted(weights)

    figures = json.loads(demur("evaluate", LOANS_BUNDLE, out, "--json").stdout)
    coverage = sum(not each.abstained for each in decisions) / len(rows)
    assert figures["coverage"] == pytest.approx(coverage, abs=0.04)
    assert weights.count(4) / len(weights) < coverage - 0.2  # What it would be without weights.


def test_what_weights_cannot_mend_is_marked_and_refused(tmp_path):
    rows = loans(300, seed=8)
    labels = [row["outcome"] for row in rows]
    with serve(LOANS_BUNDLE, "--keep-inputs") as server, Client(server.base_url) as client:

        def export(name, *flags):
            result = demur("export", "--url", server.base_url, "--out", tmp_path / name, *flags)
            return result.stderr, demur("evaluate", LOANS_BUNDLE, tmp_path / name)

        assert "no case has both" in export("nothing.csv")[0]
        review(client, rows, labels)
        warning, evaluation = export("unaudited.csv")
        assert (evaluation.returncode, "no_audits" in warning) == (2, True)
        assert "no answers were audited" in evaluation.stderr

        client.set_policy({"coverage": 0.8, "audit_rate": 0.5})
        first = review(client, rows, labels)[0]
        since = ("--since", client.get_decision(first.decision_id).time.isoformat())
        assert export("audited.csv", *since)[1].returncode == 0
        client.predict(rows)
        assert "marked backlog" in export("behind.csv", *since)[1].stderr
        assert export("complete.csv", "--complete")[1].returncode == 0


def test_a_missing_label_voids_the_weights_but_an_erased_input_does_not():
    rows = loans(1500, seed=8)
    auditing = '{"coverage": 1, "audit_rate": 1, "guard": false}'
    with (
        served_here(policy=auditing, keep_inputs=True) as server,
        Client(server.base_url) as client,
    ):
        labels = {
            d.decision_id: r["outcome"] for d, r in zip(client.predict(rows), rows, strict=True)
        }
        skipped = set(random.Random(0).sample(sorted(labels), 75))
        client.send_feedback({id: label for id, label in labels.items() if id not in skipped})
        for complete in (False, True):
            reviewed = client.get_reviewed_cases(complete=complete)
            assert ({case.weight for case in reviewed.cases}, reviewed.span) == ({"backlog"}, None)
        client.send_feedback(labels)
        for id in list(labels)[:200:40]:
            client.delete_input(id)
        assert [case.weight for case in client.get_reviewed_cases().cases] == [1] * 1495


def test_text_is_safe_in_a_spreadsheet_and_comes_back_as_it_was(tmp_path):
    jobs, out = ["=1+1", "'=1", 'a,"b"\nc', "NA", "-5", "n\0l"], tmp_path / "reviewed.csv"
    flags = ("--keep-inputs", "--coverage", 0)
    with serve(LOANS_BUNDLE, *flags) as server, Client(server.base_url) as client:
        review(client, [APPLICANT | {"job": job} for job in jobs], ["@home"] * len(jobs))
        jobs[-1] = "n\ufffdl"
        demur("export", "--url", server.base_url, "--out", out)
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    assert not any(cell.startswith(("=", "@")) for row in read_rows(out) for cell in row.values())
    dataset = read_for_model(out, Predictor(LOANS_BUNDLE).schema, labelled=True)
    assert (sorted(dataset.columns["job"]), set(dataset.labels)) == (sorted(jobs), {"@home"})


def test_images_are_exported_with_a_list(tmp_path):
    paths, out = sorted(SAMPLES.iterdir()), tmp_path / "reviewed"
    with serve("--keep-inputs", "--coverage", 0) as server, Client(server.base_url) as client:
        review(client, paths, [path.stem for path in paths])
        refusal = demur("export", "--url", server.base_url, "--out", tmp_path / "images.csv")
        demur("export", "--url", server.base_url, "--out", out)
    assert "must name a folder" in refusal.stderr
    figures = json.loads(demur("evaluate", ROOT / "models/fashion-mnist", out, "--json").stdout)
    assert (figures["n"], figures["accuracy"]) == (len(paths), 1)
