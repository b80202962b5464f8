"""Kept inputs, the reviewers' queue and explanations."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
from PIL import Image, ImageDraw

from demur.engine.engine import Engine
from demur.engine.settings import Settings
from demur.store import queue
from in_process import served_here
from running import (
    FRAUD_BUNDLE,
    LOANS_BUNDLE,
    STORED,
    decide,
    demur,
    logged,
    metric,
    serve,
    server_thread,
    wait_until,
)
from synthetic import APPLICANT, image_bytes, loans

ROWS = loans(200, seed=6)
AUDITING = ("--keep-inputs", "--policy", '{"coverage": 0.8, "audit_rate": 0.2}')
REFERRING = ("--keep-inputs", "--coverage", 0)


def route(decision, part=""):
    return f"/decisions/{decision['decision_id']}{part}"


def next_case(client, reviewer, **more):
    return client.post("/review/next", json={"reviewer": reviewer} | more).json()


def next_id(client, reviewer, **more):
    return (next_case(client, reviewer, **more)["case"] or {}).get("decision_id")


def test_only_referrals_and_audits_are_kept_and_only_the_models_columns(database):
    with serve(LOANS_BUNDLE, "--database", database, *AUDITING) as client:
        decisions = decide(client, ROWS)
        assert len({(each["abstained"], each["audit"]) for each in decisions}) == 3
        for decision, row in zip(decisions, ROWS, strict=True):
            reply = client.get(route(decision, "/input"))
            if decision["abstained"] or decision["audit"]:
                assert reply.json() == {"features": {name: row[name] for name in APPLICANT}}
            else:
                assert reply.json()["error"]["code"] == "input_not_kept"


def test_a_row_that_the_database_refuses_costs_no_other():
    def add(rows):
        if any(row.id == "13" for row in rows):
            raise ValueError
        return add_answers(rows)

    with served_here(coverage=1) as client:
        log = client.engine.storage.decisions
        add_answers, log.add_answers = log.add_answers, add
        instances = [{"id": str(n), "features": APPLICANT} for n in range(40)]
        client.post("/predict", json={"instances": instances})
        assert (len(logged(client)), metric(client, "demur_decisions_dropped_total")) == (39, 1)


def test_nothing_is_kept_unless_asked_for(table_server):
    [decision] = decide(table_server, [APPLICANT | {"age": 900}])
    assert "--keep-inputs" in table_server.get(route(decision, "/input")).json()["error"]["message"]
    assert "needs the decision log" in demur("serve", "--keep-inputs", "--no-decision-log").stderr


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_an_image_is_kept_upright_and_without_its_tags(format):
    tags = Image.Exif()
    tags.update({0x010E: "the patient's name", 0x0112: 6})
    sent = image_bytes(Image.new("RGB", (40, 20), "teal"), format, exif=tags)
    with serve(*REFERRING) as client:
        kept = client.get(route(client.post("/predict", content=sent).json(), "/input"))
    assert kept.headers["content-type"] == f"image/{format.lower()}"
    assert b"patient" in sent
    assert b"patient" not in kept.content
    assert Image.open(io.BytesIO(kept.content)).size == (20, 40)


@pytest.mark.slow
def test_reviewers_on_two_replicas_never_share_a_case(database):
    flags = (LOANS_BUNDLE, "--database", database, *AUDITING)
    with serve(*flags, "--workers", 2) as first, serve(*flags) as second:
        decisions = decide(first, ROWS[:100]) + decide(second, ROWS[100:])
        waiting = sorted(d["decision_id"] for d in decisions if d["abstained"] or d["audit"])
        wait_until(lambda: next_case(first, "0")["remaining"] == len(waiting))

        def work(number):
            client, done = (first, second)[number % 2], []
            while (reply := next_case(client, str(number)))["remaining"]:
                if reply["case"]:
                    assert client.get(route(reply["case"], "/input")).is_success
                    done.append(reply["case"]["decision_id"])
                    client.post("/feedback", json={"decision_id": done[-1], "label": "late"})
            return done

        with ThreadPoolExecutor(4) as reviewers:
            done = [each for own in reviewers.map(work, range(4)) for each in own]
        assert sorted(done) == waiting


def test_the_queue_goes_oldest_first_and_takes_cases_back(database, monkeypatch):
    engine = Engine(Settings(bundle=LOANS_BUNDLE, database=database, keep_inputs=True, coverage=0))
    with server_thread(engine) as client:
        a, b, c = sorted(each["decision_id"] for each in decide(client, ROWS[:3]))
        reply = next_case(client, "ana")
        assert (list(reply["case"]), reply["remaining"]) == (["decision_id", "id", "time"], 3)
        assert [next_id(client, name) for name in ("ana", "bo", "ana")] == [a, b, a]
        assert next_id(client, "ana", skip=a) == c
        assert next_id(client, "bo", holding=b) == a
        assert next_id(client, "cy") is None

        monkeypatch.setattr(queue, "CLAIM_TIME", timedelta(0))
        assert next_id(client, "ana") == c  # Her last request before she leaves.
        assert next_id(client, "cy") == c

        client.post("/feedback", json={"decision_id": c, "label": "fraud", "new_class": True})
        reply = next_case(client, "cy")
        assert (reply["classes"], reply["remaining"]) == (
            ["defaulted", "late", "repaid", "fraud"],
            2,
        )
        assert client.post("/review/next", json={"reviewer": ""}).status_code == 422


def test_each_route_takes_its_own_key():
    keys = {"DEMUR_API_KEY": "api", "DEMUR_REVIEW_KEY": "review", "DEMUR_ADMIN_KEY": "admin"}
    with serve(LOANS_BUNDLE, *REFERRING, **keys) as client:
        caller = {"authorization": "Bearer api"}
        decision = client.post("/predict", json={"features": APPLICANT}, headers=caller).json()
        for method, path, allowed in [
            ("GET", "/review", {"none", "api", "review"}),
            ("POST", "/review/next", {"review"}),
            ("GET", "/review/export", {"review"}),
            ("GET", "/review/reviewer", {"review"}),
            ("GET", "/labels", {"review"}),
            ("GET", route(decision), {"review"}),
            ("GET", route(decision, "/label"), {"api"}),
            ("GET", route(decision, "/input"), {"review"}),
            ("GET", route(decision, "/explanation"), {"review"}),
            ("DELETE", route(decision, "/input"), set()),
        ]:
            for key in ("none", "api", "review", "admin"):
                options = {"headers": {"authorization": f"Bearer {key}"}, "json": {"reviewer": "a"}}
                reply = client.request(method, path, **options)
                assert reply.is_success == (key in {*allowed, "admin"}), (method, path, key)


def test_an_explanation_finds_the_true_cause_and_is_no_traffic(tmp_path):
    bundle = shutil.copytree(FRAUD_BUNDLE, tmp_path / "model")
    with serve(bundle, *REFERRING) as client:
        # In `payments`, fraud follows the amount, and has nothing to do with the hour.
        decisions = decide(client, [{"amount": 900, "hour": 14, "place": "home"}])
        assert decisions[0]["candidates"][0]["label"] == "fraud"
        parts = client.get(route(decisions[0], "/explanation")).json()["parts"]
        assert [each["part"] for each in parts] == ["amount", "place", "hour"]
        assert (metric(client, "demur_predictions_total"), len(logged(client))) == (1, 1)

        shutil.rmtree(bundle)
        shutil.copytree(LOANS_BUNDLE, bundle)
        client.post("/model/reload").raise_for_status()
        assert client.get(route(decisions[0], "/explanation")).status_code == 409


def test_an_explanation_marks_the_regions_that_hold_the_shape():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 90, (24, 24, 3), dtype=np.uint8))
    ImageDraw.Draw(picture).ellipse((1, 1, 16, 16), fill="white")
    with serve(STORED / "shapes", *REFERRING) as client:
        decision = client.post("/predict", content=image_bytes(picture)).json()
        parts = client.get(route(decision, "/explanation")).json()["parts"]
    assert (decision["candidates"][0]["label"], len(parts)) == ("disc", 25)
    assert all(max(each["box"][2:]) <= 0.8 for each in parts[:3])
