import json
import re

import pytest
from scipy.stats import binomtest

from demur import Policy, Predictor
from running import FRAUD_BUNDLE, LOANS_BUNDLE, ROOT, SAMPLES, STORED, demur
from synthetic import loans, payments, write_csv

POLICY = {"max_miss": {"fraud": 0.2}}


def evaluate(*arguments):
    result = demur("evaluate", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_slices_agree_with_the_predictions(tmp_path):
    rows = [row | {"Team": "[red]" if row["id"] % 3 else ""} for row in payments(900, seed=2)]
    (policy := tmp_path / "policy.json").write_text(json.dumps(POLICY))
    data = write_csv(tmp_path / "rows.csv", rows)
    figures = evaluate(FRAUD_BUNDLE, data, "--policy", policy, "--by", "hour", "--by", "team")
    decisions = Predictor(FRAUD_BUNDLE, policy=Policy(**POLICY)).predict(payments(900, seed=2))
    printed = demur("predict", FRAUD_BUNDLE, data, "--policy", policy).stdout.splitlines()
    assert [json.loads(line)["prediction"] for line in printed] == [d.prediction for d in decisions]
    assert figures["policy"] == POLICY
    assert figures["coverage"] == sum(not each.abstained for each in decisions) / 900

    def belongs(row, column, value):
        if column == "Team":
            return (row["Team"] or "(missing)") == value
        low, high = re.fullmatch(r"(?:(\d+) )?(?:and over|(?:to )?under (\d+))", value).groups()
        return int(low or 0) <= row["hour"] < int(high or 24)

    assert sum(each["cases"] for each in figures["slices"]) == 2 * 900
    for each in figures["slices"]:
        pairs = zip(decisions, rows, strict=True)
        own = [
            (d.prediction, r["kind"]) for d, r in pairs if belongs(r, each["column"], each["value"])
        ]
        wrong = [said != truth for said, truth in own if said]
        interval = binomtest(sum(wrong), len(wrong)).proportion_ci()
        assert (each["cases"], each["coverage"]) == (len(own), len(wrong) / len(own))
        expected = (sum(wrong) / len(wrong), interval.low, interval.high)
        assert (each["error"], each["lower"], each["upper"]) == pytest.approx(expected)
        missed = sum(truth == "fraud" and said not in (None, truth) for said, truth in own)
        assert each["misses"].get("fraud", {"wrong": 0})["wrong"] == missed

    result = demur("evaluate", FRAUD_BUNDLE, data, "--by", "Team", "--policy", '{"coverage": 0.9}')
    assert re.search(r"true class +cases +right +wrong +referred", result.stdout)
    assert re.search(r"\[red\] +600 ", result.stdout)
    assert re.search(
        r"answer \d+% of all inputs, run: demur policy --max-miss fraud", result.stderr
    )


def test_each_target_gets_a_verdict_that_allows_for_chance(tmp_path):
    def verdicts(rows, policy):
        arguments = (write_csv(tmp_path / "rows.csv", rows), "--policy", json.dumps(policy))
        found = evaluate(FRAUD_BUNDLE, *arguments)["targets"]
        assert found[0]["message"] in demur("evaluate", FRAUD_BUNDLE, *arguments).stdout
        return {(each["target"], each["label"]): each["verdict"] for each in found}

    rows, both = payments(2000, seed=2), {"max_error": 0.3, "max_miss": {"fraud": 0.2}}
    shifted = [row | {"kind": "theft"} if row["id"] % 2 else row for row in rows]
    assert verdicts(rows, both)["max_error", None] == "met"
    assert verdicts(shifted, both)["max_error", None] == "missed"
    assert set(verdicts(shifted[:4], both).values()) == {"unclear"}
    assert verdicts(rows, {"coverage": 0.6}) == {("coverage", None): "met"}
    strange = [row | {"hour": 9999} if row["id"] % 2 else row for row in rows]
    assert verdicts(strange, {"coverage": 0.6}) == {("coverage", None): "missed"}


def test_missing_numbers_codes_and_too_many_values_have_slices(tmp_path):
    rows = [row | {"customer": f"c{row['id'] % 60}"} for row in loans(300)]
    by = [flag for name in ("income", "branch", "customer", "outcome") for flag in ("--by", name)]
    slices = evaluate(LOANS_BUNDLE, write_csv(tmp_path / "rows.csv", rows), *by)["slices"]
    cases = {(each["column"], each["value"]): each["cases"] for each in slices}
    assert cases["income", "(missing)"] == sum(row["income"] is None for row in rows)
    assert cases["branch", "007"] == sum(row["branch"] == "007" for row in rows)
    assert cases["customer", "(all others)"] == 50
    assert sum(cases.values()) == 4 * 300


def test_images_are_sliced_by_a_column_of_their_list(tmp_path):
    rows = [
        {"path": path, "label": path.stem, "site": len(path.stem)} for path in SAMPLES.iterdir()
    ]
    arguments = (ROOT / "models" / "fashion-mnist", write_csv(tmp_path / "list.csv", rows))
    slices = evaluate(*arguments, "--by", "site")["slices"]
    assert [(each["value"], each["cases"]) for each in slices] == [(n, 1) for n in "3457"]
    refusal = demur("evaluate", *arguments, "--by", "cite")
    assert (refusal.returncode, "did you mean 'site'?" in refusal.stderr) == (2, True)


def test_two_models_are_compared_under_one_policy(tmp_path):
    data, other = write_csv(tmp_path / "rows.csv", loans(600, seed=3)), LOANS_BUNDLE
    this = STORED.with_name("bundle-format-2") / "loans"
    policy = ("--policy", '{"costs": {"review": 1, "error": 4}}')
    comparison = evaluate(this, data, *policy, "--against", other)["comparison"]
    for side, bundle in (("this", this), ("other", other)):
        alone = evaluate(bundle, data, *policy)
        alone["miss:late"] = alone["classes"]["late"]["miss"]
        for measure in ("accuracy", "auarc", "coverage", "error", "cost", "miss:late"):
            assert comparison[measure][side] == pytest.approx(alone[measure])
    assert "no clear difference" in demur("evaluate", other, data, "--against", other).stdout
    refusal = demur("evaluate", this, data, "--against", other, "--policy", '{"threshold": 0.1}')
    assert "means nothing to another model" in refusal.stderr
