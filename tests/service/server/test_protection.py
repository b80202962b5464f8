"""Policies that protect a class, from `PUT /policy` to replies, the log and the audits."""

import json
import re
import shlex
from collections import Counter

import pytest

from demur import Client, PolicyError, Predictor
from running import FRAUD_BUNDLE, LOANS_BUNDLE, STORED, decide, demur, logged, metric, serve
from synthetic import payments, write_csv

ROWS = payments(3000, seed=1)
CALIBRATION_CASES = 1492
# Reviews are so dear that it answers "fraud" where "fine" is likelier.
COSTS = {"review": 1.5, "error": 2, "miss": {"fraud": 20}}


@pytest.fixture(scope="module")
def server():
    with serve(FRAUD_BUNDLE, "--coverage", 0.8) as client:
        yield client


def put(client, policy):
    return client.put("/policy", json=policy).raise_for_status().json()["effective"]


def fates(decisions, rows, label):
    answers = [
        d["prediction"] for d, row in zip(decisions, rows, strict=True) if row["kind"] == label
    ]
    return Counter("referred" if a is None else "right" if a == label else "wrong" for a in answers)


def test_a_missed_class_is_named_with_a_command_that_protects_it(server):
    effective = put(server, {"coverage": 0.9})
    before = fates(decide(server, ROWS), ROWS, "fraud")
    assert sum(each["cases"] for each in effective["classes"].values()) == CALIBRATION_CASES
    [message] = (w["message"] for w in effective["warnings"] if "'fraud'" in w["message"])
    assert json.dumps(message)[1:-1] in server.log()

    advised = re.search(r"at most (\d+)% of them, and answer (\d+)%", message)
    rate = int(advised[1]) / 100
    _, *command = shlex.split(message.partition("run: ")[2])
    result = demur(*command, "--url", server.base_url)
    state = json.loads(result.stdout)
    fraud = state["effective"]["classes"]["fraud"]
    assert (state["policy"], state["effective"]["certified"]) == (
        {"max_miss": {"fraud": rate}, "audit_rate": 0.05},
        True,
    )
    assert fraud["miss"] == fraud["wrong"] / fraud["cases"] < fraud["miss_bound"] <= rate
    assert round(100 * state["effective"]["expected_coverage"]) == int(advised[2]) >= 10
    assert "mostly fails 'fraud'" in message
    assert "mostly fails 'fraud'" not in result.stderr

    decisions = decide(server, ROWS)
    after = fates(decisions, ROWS, "fraud")
    assert after["wrong"] / after.total() <= rate < before["wrong"] / before.total()
    assert {d["reason"] for d in decisions} - {"unfamiliar"} == {None, "possible_miss"}
    assert all(d["prediction"] in (None, d["candidates"][0]["label"]) for d in decisions)
    assert {d["threshold"] for d in decisions} == {1}


def test_a_change_says_what_promise_it_drops_and_coverage_drops_none(server):
    def dropped(effective):
        return [w["code"] for w in effective["warnings"] if w["code"].endswith("dropped")]

    put(server, {"max_miss": {"fraud": 0.2}})
    state = json.loads(demur("policy", "--url", server.base_url, "--coverage", 0.3).stdout)
    assert state["policy"] == {"coverage": 0.3, "max_miss": {"fraud": 0.2}, "audit_rate": 0.05}
    assert state["effective"]["expected_coverage"] <= 0.301
    assert dropped(state["effective"]) == []
    both = ["target_dropped", "audits_dropped"]
    assert dropped(put(server, {"coverage": 0.8, "dry_run": True})) == both
    assert dropped(put(server, {"max_miss": {"fraud": 0.3}, "audit_rate": 0})) == both[1:]
    assert server.get("/policy").json()["policy"]["audit_rate"] == 0


def test_a_model_with_no_safe_default_stops_and_shows_the_choices(tmp_path):
    rows = write_csv(tmp_path / "rows.csv", ROWS[:5])
    for command in (("serve", FRAUD_BUNDLE, "--port", 0), ("predict", FRAUD_BUNDLE, rows)):
        result = demur(*command)
        assert (result.returncode, "--coverage 0.5 answers 50%" in result.stderr) == (2, True)
    predictor = Predictor(FRAUD_BUNDLE)
    with pytest.raises(PolicyError, match="Choose a policy"):
        predictor.predict(ROWS[:5])
    predictor.policy = {"coverage": 0.5}
    assert len(predictor.predict(ROWS[:5])) == 5


def test_a_policy_that_cannot_reach_its_target_says_so(server):
    warning = put(server, {"coverage": 0.8, "always_review": ["fine"]})["warnings"][0]
    assert warning["code"] == "target_unreachable"
    assert re.search(r"only \d%, not 80%: always_review refers 9\d%", warning["message"])
    free_reviews = put(server, {"costs": {"review": 0, "error": 1}})
    assert [each["code"] for each in free_reviews["warnings"]] == ["answers_nothing"]


def test_flags_build_and_change_a_policy_of_each_kind(server):
    def policy(*flags):
        result = demur("policy", "--url", server.base_url, *flags)
        return json.loads(result.stdout)["policy"] if result.stdout else result.stderr

    put(server, {"coverage": 0.8})
    assert "costs.error: Field required" in policy("--review-cost", 1)
    assert policy("--review-cost", 1.5, "--error-cost", 2, "--miss-cost", "fraud=20") == {
        "costs": COSTS
    }
    assert policy("--review-cost", 1) == {"costs": COSTS | {"review": 1}}
    sequence = {"max_error": 0.1, "bound": "sequence", "audit_rate": 0.05}
    assert policy("--max-error", 0.1) == sequence
    both = policy("--max-miss", "fraud=0.2", "--max-miss", "theft=0.3")
    assert both == sequence | {"max_miss": {"fraud": 0.2, "theft": 0.3}}
    assert policy("--max-miss", "fraud=", "--max-miss", "theft=") == sequence
    assert "as in fraud=0.05, not 'fraud=5%'" in policy("--max-miss", "fraud=5%")
    assert "no class '<=50K'" in policy("--max-miss", "<=50K=0.1")
    assert "needs at least 2,995" in policy("--max-miss", "fraud=0.001")


def test_under_costs_all_that_follows_goes_by_the_label_answered(database):
    policy = json.dumps({"costs": COSTS, "audit_rate": 1})
    with serve(FRAUD_BUNDLE, "--database", database, "--policy", policy) as client:
        rows = ROWS[:900]
        results = client.post(
            "/predict", json={"instances": [{"features": row} for row in rows], "details": True}
        ).json()["results"]
        answers = [d for d in results if not d["abstained"]]
        assert any(d["prediction"] != d["candidates"][0]["label"] for d in answers)
        assert "uncertain" in {d["reason"] for d in results}
        assert [d["prediction"] for d in logged(client)] == [d["prediction"] for d in results]

        with Client(client.base_url) as reviewer:
            reviewer.send_feedback(
                {d["decision_id"]: r["kind"] for d, r in zip(results, rows, strict=True)}
            )
        quality = client.get("/quality").json()
        counted = {label: fates(results, rows, label) for label in ("fine", "fraud", "theft")}
        wrong = sum(each["wrong"] for each in counted.values())
        assert quality["audited"]["error"] == pytest.approx(wrong / len(answers))
        for label, each in counted.items():
            found = quality["classes"][label]
            assert Counter({name: found[name] for name in found["shares"]}) == each
            assert found["lower"] <= found["miss"] == each["wrong"] / each.total() < found["upper"]
        miss = metric(client, "demur_audited_miss", **{"class": "fraud", "estimate": "point"})
        assert miss == quality["classes"]["fraud"]["miss"]

        chances = [
            d["u_score"]
            if d["prediction"] == d["candidates"][0]["label"]
            else 1 - d["probabilities"][d["prediction"]]
            for d in answers
        ]
        assert metric(client, "demur_expected_errors_total") == pytest.approx(sum(chances))
        assert quality["traffic"]["expected_error"] == pytest.approx(sum(chances) / len(answers))

        effective = client.get("/policy").json()["effective"]
        paid = sum(
            1.5 * each["referred"] + COSTS["miss"].get(label, 2) * each["wrong"]
            for label, each in effective["classes"].items()
        )
        assert effective["expected_cost"] == pytest.approx(paid / CALIBRATION_CASES)
        assert (effective["threshold"], effective["certified"]) == (1, False)


def test_an_older_bundle_does_what_it_can_and_names_the_way_to_more():
    with serve(STORED / "loans") as server:
        effective = put(server, {"max_miss": {"defaulted": 0.1}})
        refusal = server.put("/policy", json={"costs": COSTS | {"miss": {"late": 20}}})
    assert effective["classes"]["defaulted"]["miss_bound"] <= 0.1
    assert [each["code"] for each in effective["warnings"]] == ["older_bundle"]
    assert (refusal.status_code, "demur calibrate" in refusal.text) == (422, True)


def test_the_report_is_served_in_a_sandbox(table_server):
    reply = table_server.get("/model/report")
    assert reply.content == (LOANS_BUNDLE / "report.html").read_bytes()
    assert reply.headers["content-security-policy"].startswith("sandbox; default-src 'none'")


def test_the_report_needs_the_callers_key(strict_server):
    assert strict_server.get("/model/report", headers={"authorization": ""}).status_code == 401
    assert strict_server.get("/model/report").status_code == 200
