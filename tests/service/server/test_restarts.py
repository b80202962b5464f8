import json
import socket
import sqlite3
from contextlib import closing

import pytest

from running import LOANS_BUNDLE, STORED, begin_request, decide, demur, logged, serve, wait_until
from synthetic import APPLICANT, loans


@pytest.fixture
def state(tmp_path):
    return ("--database", f"sqlite:///{tmp_path}/demur.db")


def policy_at_start(*arguments):
    with serve(*arguments) as client:
        state = client.get("/policy").json()
    return state["policy"], state["version"]


def test_what_was_acknowledged_survives_a_kill(state):
    with serve(LOANS_BUNDLE, *state) as client:
        decide(client, [APPLICANT])
        [decision] = logged(client)
        client.post("/feedback", json={"decision_id": decision["decision_id"], "label": "late"})
        changed = client.put("/policy", json={"max_error": 0.1, "author": "risk"}).json()
        client.process.kill()
    with serve(LOANS_BUNDLE, *state) as client:
        assert client.get("/policy").json() == changed
        assert client.get("/policy/history").json()["changes"][-1]["author"] == "risk"
        assert logged(client) == [decision | {"label": "late"}]


def test_a_flag_replaces_the_stored_policy_only_when_it_changes(state):
    with serve(LOANS_BUNDLE, *state, "--coverage", 0.5) as client:
        client.put("/policy", json={"coverage": 0.6})
        port = client.base_url.port
        assert demur("serve", LOANS_BUNDLE, *state, "--port", port, "--coverage", 1).returncode == 2
    assert policy_at_start(LOANS_BUNDLE, *state, "--coverage", 0.5) == ({"coverage": 0.6}, 2)
    assert policy_at_start(LOANS_BUNDLE, *state, "--coverage", 0.7) == ({"coverage": 0.7}, 3)
    assert policy_at_start(LOANS_BUNDLE, *state, "--name", "other") == ({"coverage": 0.8}, 1)
    assert policy_at_start(STORED / "shapes", *state, "--name", "loans") == ({"coverage": 0.7}, 4)


def test_a_stored_threshold_is_not_applied_to_another_model(state):
    with serve(LOANS_BUNDLE, *state) as client:
        client.put("/policy", json={"threshold": 0.1})
    result = demur("serve", STORED / "shapes", *state, "--name", "loans", "--port", 0)
    assert result.returncode == 2
    assert "does not suit this model" in result.stderr


def test_sigterm_finishes_requests_and_writes_their_decisions(state):
    body = json.dumps({"instances": [{"features": row} for row in loans(300)]}).encode()
    with serve(LOANS_BUNDLE, *state) as client, begin_request(client, body[:9], len(body)) as slow:
        client.get("/readyz")  # By now the service has the slow request.
        client.process.terminate()

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0

        wait_until(is_closed)
        slow.sendall(body[9:])
        assert slow.makefile("rb").read().count(b"decision_id") == 300
        client.process.wait(60)
        lines = [json.loads(line) for line in client.log().splitlines()]
    assert {line["level"] for line in lines} == {"info"}
    assert any(line.get("policy_version") == 1 for line in lines)
    with serve(LOANS_BUNDLE, *state) as client:
        assert len(logged(client)) == 300


@pytest.mark.parametrize("flag", ['{"max_error": 0.1}', '{"max_error": 0.1, "audit_rate": 0}'])
def test_flags_that_were_stored_without_a_rate_still_count_as_unchanged(state, tmp_path, flag):
    with serve(LOANS_BUNDLE, *state, "--policy", flag) as client:
        client.put("/policy", json={"coverage": 0.6})
    with closing(sqlite3.connect(tmp_path / "demur.db")) as database, database:
        database.execute("UPDATE starts SET policy = ?", ['{"max_error": 0.1}'])
    assert policy_at_start(LOANS_BUNDLE, *state, "--policy", flag) == ({"coverage": 0.6}, 2)


def test_a_zero_that_is_newly_written_out_stops_the_default_audits(state):
    certified = {"max_error": 0.1, "bound": "sequence"}
    started, _ = policy_at_start(LOANS_BUNDLE, *state, "--max-error", 0.1)
    assert started == certified | {"audit_rate": 0.05}
    flag = '{"max_error": 0.1, "audit_rate": 0}'
    started, _ = policy_at_start(LOANS_BUNDLE, *state, "--policy", flag)
    assert started == certified | {"audit_rate": 0}
