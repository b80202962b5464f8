"""The guard in real servers. The tests play the reviewers, and so choose the error."""

import asyncio
import itertools
import random
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from demur.bundle import read_bundle, write_bundle
from demur.engine.guard import GuardKeeper
from demur.store import guard
from in_process import served_here
from running import FRAUD_BUNDLE, LOANS_BUNDLE, decide, serve, wait_until
from synthetic import loans, payments

POLICY = {"max_error": 0.15, "audit_rate": 1}
SEEDS = itertools.count(100)


def traffic(client, count, rows=loans):
    fields = ("id", "outcome", "kind")
    return decide(
        client,
        [{k: v for k, v in row.items() if k not in fields} for row in rows(count, next(SEEDS))],
    )


def send(client, labels, **fields):
    items = [{"decision_id": d["decision_id"], "label": label, **fields} for d, label in labels]
    for start in range(0, len(items), 500):
        client.post("/feedback", json={"items": items[start : start + 500]}).raise_for_status()


def review(client, decisions, error=0.0, **fields):
    """Label the cases, of which about this share contradict the model."""
    draws = random.Random(0)
    cases = [each for each in decisions if each["abstained"] or each["audit"]]
    send(client, [(d, d["candidates"][draws.random() < error]["label"]) for d in cases], **fields)


def promise(client):
    return client.get("/policy", headers={"connection": "close"}).json()["promise"]


def becomes(client, state):
    wait_until(lambda: promise(client)["state"] == state, 60, f"the state {state}")
    return promise(client)


def guarded(decisions):
    return sum(each["reason"] == "guarded" for each in decisions) / len(decisions)


def put(client, **changes):
    return client.put("/policy", json=POLICY | changes).raise_for_status().json()


def tighten(client):
    decisions = traffic(client, 200)
    review(client, decisions, error=0.6)
    becomes(client, "tightened")
    return decisions


def test_the_guard_tightens_and_lets_go(database):
    with serve(LOANS_BUNDLE, DEMUR_DATABASE=database) as client:
        assert promise(client) is None
        state = put(client)
        assert state["promise"]["state"] == "unwatched"
        assert state["effective"]["certified"]
        review(client, traffic(client, 200), error=0.03)
        (target,) = becomes(client, "holding")["targets"]
        assert target["lower"] < target["audited"] < target["upper"] < target["limit"] == 0.15
        assert sum(span["audits"] for span in target["history"]) == target["audits"] > 100

        tighten(client)
        assert not client.get("/policy").json()["effective"]["certified"]
        decisions = traffic(client, 200)
        assert guarded(decisions) > 0.5
        for each in decisions:
            assert each["abstained"] == (each["u_score"] > each["threshold"])
            if each["reason"] == "guarded":
                assert each["u_score"] <= state["effective"]["threshold"]
        review(client, decisions)
        wait_until(
            lambda: review(client, traffic(client, 100)) or promise(client)["state"] == "holding"
        )
        assert guarded(traffic(client, 200)) == 0
        assert client.get("/policy").json()["effective"]["certified"]

        changes = client.get("/policy/history").json()["changes"]
        states = [each["promise"]["state"] for each in changes if each["author"] == "guard"]
        assert states == ["holding", "tightened", "holding"]
        assert changes[-1]["version"] == state["version"]
        assert client.log().count("The promise is tightened") == 1


def test_workers_share_one_state_which_outlives_a_restart_and_a_new_audit_rate(tmp_path):
    file = tmp_path / "demur.db"
    with serve(LOANS_BUNDLE, "--workers", 2, DEMUR_DATABASE=f"sqlite:///{file}") as client:
        put(client)
        tighten(client)
        wait_until(lambda: len({str(promise(client)) for _ in range(20)}) == 1)
        before = promise(client)
        changed = put(client, audit_rate=0.05)["promise"]
        assert (changed["state"], changed["since"]) == ("tightened", before["since"])
        assert changed["certified_at"] == before["certified_at"]
        assert changed["audit_rate"] > 0.1
        client.headers["connection"] = "close"
        assert all(guarded(traffic(client, 30)) > 0.3 for _ in range(10))
        assert client.log().count("The promise is tightened") == 1

    with serve(LOANS_BUNDLE, DEMUR_DATABASE=f"sqlite:///{file}") as client:
        decisions = traffic(client, 200)
        assert guarded(decisions) > 0.5
        assert promise(client)["since"] == before["since"]
        one = next(each for each in decisions if each["reason"] == "guarded")
        number = client.get(f"/decisions/{one['decision_id']}").json()["guard"]

    with closing(sqlite3.connect(file)) as stored:
        ceilings = "SELECT state ->> '$.stances[0].ceilings' FROM guards WHERE number = ?"
        assert repr(one["threshold"]) in stored.execute(ceilings, [number]).fetchone()[0]
        assert stored.execute("SELECT type FROM events").fetchall().count(("promise.changed",)) == 1


def test_complaints_do_not_count_and_corrections_do():
    with serve(LOANS_BUNDLE) as client:
        put(client)
        decisions = traffic(client, 200)
        review(client, decisions)
        audits = becomes(client, "holding")["targets"][0]["audits"]
        review(client, traffic(client, 100), error=1, source="complaint")
        assert put(client)["promise"]["targets"][0]["audits"] == audits
        assert promise(client)["state"] == "holding"

        review(client, decisions, error=0.6)
        becomes(client, "tightened")
        review(client, decisions)
        becomes(client, "holding")


def test_a_few_audits_that_were_passed_over_count_against_a_low_limit():
    with served_here() as client:
        put(client, max_error=0.05)
        audits = [each for each in traffic(client, 700) if each["audit"]]
        audits.sort(key=lambda each: each["decision_id"])
        review(client, [each for place, each in enumerate(audits) if place % 14])
        found = put(client, max_error=0.05)["promise"]
        assert (found["state"], "passed over" in found["note"]) == ("unwatched", True)
        assert found["targets"][0]["upper"] > 0.05
        review(client, audits)
        assert put(client, max_error=0.05)["promise"]["state"] == "holding"


def test_repeats_do_not_count():
    with serve(LOANS_BUNDLE) as client:
        put(client)
        row = {"age": 75, "income": 90000, "job": "nurse", "branch": "007"}
        body = {"features": row, "id": "again"}
        review(client, [client.post("/predict", json=body).json() for _ in range(40)], error=1)
        found = put(client)["promise"]
        assert (found["state"], found["targets"][0]["audits"]) == ("unwatched", 1)


def test_repeats_push_no_label_out_of_the_window(monkeypatch):
    for window in ("WINDOW_CASES", "WINDOW_AUDITS"):
        monkeypatch.setattr(guard, window, 100)
    with served_here() as client:
        put(client)
        row = {"age": 75, "income": 90000, "job": "nurse", "branch": "007"}
        body = {"features": row, "id": "again"}
        review(client, [client.post("/predict", json=body).json(), *traffic(client, 90)])
        before = put(client)["promise"]
        client.post("/predict", json={"instances": [body] * 300})
        client.get("/decisions")  # Which writes them.
        assert put(client)["promise"]["targets"] == before["targets"]
    assert before["state"] == "holding"


def test_an_early_outcome_pushes_no_older_label_out_of_the_window(database, monkeypatch):
    for window in ("WINDOW_CASES", "WINDOW_AUDITS"):
        monkeypatch.setattr(guard, window, 100)
    with served_here(database) as client:
        put(client)
        old, new = traffic(client, 100), traffic(client, 400)
        review(client, new[-5:])
        review(client, old, error=0.6)
        found = put(client)["promise"]
    assert found["state"] == "tightened"
    assert found["targets"][0]["audits"] > 50


def test_what_a_miss_limit_refers_is_not_taken_for_drift():
    with served_here(bundle=FRAUD_BUNDLE, coverage=0.8) as client:
        client.put("/policy", json={"max_miss": {"fraud": 0.2}}).raise_for_status()
        decisions = traffic(client, 400, payments)
        client.get("/decisions")  # Which writes them.
        served, storage = client.engine.deployment, client.engine.storage
        evidence = guard.Guards(storage.database, storage.name).evidence(
            [served.model.version],
            served.model.classes,
            served.selection.rule,
            datetime.now(UTC),
            with_probabilities=True,
        )
    reasons = [each["reason"] for each in sorted(decisions, key=lambda each: each["decision_id"])]
    assert "possible_miss" in reasons
    assert evidence.recent.unfamiliar.tolist() == [each == "unfamiliar" for each in reasons]
    assert evidence.recent_certified.tolist() == [each is None for each in reasons]


def test_audits_alone_can_show_that_a_miss_rate_is_broken():
    policy = {"max_miss": {"fraud": 0.2}, "audit_rate": 1, "guard": False}
    with served_here(bundle=FRAUD_BUNDLE, coverage=0.8) as client:
        client.put("/policy", json=policy).raise_for_status()
        audits = [each for each in traffic(client, 400, payments) if each["audit"]]
        send(client, [(each, each["prediction"]) for each in audits])
        found = client.put("/policy", json=policy).json()["promise"]
        assert (found["state"], "referrals have labels" in found["note"]) == ("unwatched", True)
        send(client, [(each, "fraud") for each in audits])
        assert becomes(client, "broken")["targets"][0]["alarm"]


def test_without_the_guard_the_promise_is_broken_and_the_rule_stays():
    with serve(LOANS_BUNDLE) as client:
        put(client)
        tighten(client)
        state = put(client, guard=False)
        assert (state["promise"]["state"], state["effective"]["certified"]) == ("broken", False)
        assert guarded(traffic(client, 200)) == 0
        assert put(client)["promise"]["state"] == "tightened"
        assert guarded(traffic(client, 200)) > 0.5


def test_a_miss_rate_is_guarded():
    with serve(FRAUD_BUNDLE, "--coverage", 0.8) as client:
        client.put("/policy", json={"max_miss": {"fraud": 0.2}, "audit_rate": 1}).raise_for_status()
        decisions = traffic(client, 400, payments)
        send(client, zip(decisions, itertools.cycle(["fine", "fraud"]), strict=False))
        (target,) = becomes(client, "tightened")["targets"]
        assert target["label"] == "fraud"
        assert target["lower"] > 0.2
        later = traffic(client, 200, payments)
        assert guarded(later) > 0.2
        assert all(
            d["candidates"][0]["label"] != "fraud" for d in later if d["reason"] == "guarded"
        )


@pytest.fixture
def current(tmp_path):
    (tmp_path / "current").symlink_to(LOANS_BUNDLE)
    return tmp_path / "current"


def point_at_a_copy(link, **settings):
    bundle = read_bundle(LOANS_BUNDLE)
    manifest = bundle.manifest.model_copy(update={"settings": settings})
    write_bundle(replace(bundle, manifest=manifest), link.with_name("next"), lambda _: "")
    link.unlink()
    link.symlink_to(link.with_name("next"))


def test_a_model_that_was_calibrated_before_the_trouble_is_not_cleared(current):
    with served_here(bundle=current, keep_inputs=True) as client:
        put(client)
        review(client, early := traffic(client, 50))
        calibrated, learned = (max(d["decision_id"] for d in e) for e in (early, tighten(client)))
        point_at_a_copy(current, reviewed_until=learned, calibrated_until=calibrated)
        assert not client.post("/model/reload").json()["effective"]["certified"]


def test_late_labels_count_for_a_model_that_was_only_calibrated_anew(current):
    with served_here(bundle=current) as client:
        put(client)
        decisions = traffic(client, 200)
        point_at_a_copy(current, calibrated_from=read_bundle(LOANS_BUNDLE).version)
        client.post("/model/reload").raise_for_status()
        review(client, decisions, error=0.6)
        assert put(client)["promise"]["state"] == "tightened"


def test_inherited_doubt_outlives_a_change_to_another_kind_of_limit(current):
    with served_here(bundle=current) as client:
        put(client)
        tighten(client)
        point_at_a_copy(current, seed=1)
        client.post("/model/reload").raise_for_status()
        client.put("/policy", json={"max_miss": {"defaulted": 0.3}}).raise_for_status()
        assert not put(client)["effective"]["certified"]
        assert guarded(traffic(client, 200)) > 0.5


@pytest.mark.parametrize("how", ["under a coverage", "with the referrals unlabelled"])
def test_a_reload_that_tests_no_rate_clears_no_doubt(current, how):
    with served_here(bundle=current, keep_inputs=True) as client:
        put(client, max_error=0.12)
        review(client, early := traffic(client, 50))
        point_at_a_copy(current, reviewed_until=max(each["decision_id"] for each in early))
        later, policy = traffic(client, 200), {"coverage": 0.8}
        if how != "under a coverage":
            later, policy = [each for each in later if each["audit"]], None
        review(client, later, error=0.6)
        becomes(client, "tightened")
        reloaded = client.post("/model/reload", json={"policy": policy}).raise_for_status().json()
        assert not reloaded["comparison"]["is_cleared"]
        assert not put(client)["effective"]["certified"]


def test_doubt_carries_over_to_a_new_model_until_labels_clear_it(current):
    with serve(current) as client:
        put(client)
        tighten(client)
        point_at_a_copy(current, seed=1)
        state = client.post("/model/reload").raise_for_status().json()
        assert state["effective"]["model_version"] != read_bundle(LOANS_BUNDLE).version
        assert (state["promise"]["state"], state["effective"]["certified"]) == ("tightened", False)
        decisions = traffic(client, 200)
        assert guarded(decisions) > 0.5
        review(client, decisions)
        wait_until(
            lambda: review(client, traffic(client, 100)) or promise(client)["state"] == "holding"
        )


@pytest.mark.parametrize("hears_last", ["reconciler", "guard"])
def test_a_replica_stays_guarded_until_the_new_model_reaches_it(
    current, tmp_path, monkeypatch, hears_last
):
    monkeypatch.setattr(f"demur.engine.{hears_last}._POLL_SECONDS", 1)
    shared = {"database": f"sqlite:///{tmp_path}/db", "name": "shared", "keep_inputs": True}
    with served_here(bundle=current, **shared) as first, served_here(**shared) as late:
        put(first)
        newest = max(each["decision_id"] for each in tighten(first))
        wait_until(lambda: promise(late))
        becomes(late, "tightened")
        point_at_a_copy(current, reviewed_until=newest)
        state = first.post("/model/reload").raise_for_status().json()
        assert state["effective"]["certified"]
        wait_until(lambda: late.get("/policy").json()["version"] == state["version"])
        time.sleep(1.5)  # For it to read the guard's stored state.
        assert not late.get("/policy").json()["effective"]["certified"]
        assert guarded(traffic(late, 200)) > 0.5


def test_labels_are_read_before_the_first_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(GuardKeeper, "follow", lambda _: asyncio.Event().wait())
    with served_here(f"sqlite:///{tmp_path}/db") as client:
        put(client)
        review(client, traffic(client, 200), error=0.6)
    with served_here(f"sqlite:///{tmp_path}/db") as client:
        assert promise(client)["state"] == "tightened"
