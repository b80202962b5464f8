import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from running import DEMUR, LOANS_BUNDLE, STORED, demur, metric, serve, server_process, wait_until
from synthetic import APPLICANT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def workers_of(client):
    children = Path(f"/proc/{client.process.pid}/task/{client.process.pid}/children").read_text()
    pids = map(int, children.split())
    return [pid for pid in pids if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def test_workers_share_one_policy_and_counters_that_never_fall():
    with server_process(*DEMUR, "serve", LOANS_BUNDLE, "--workers", 2) as client:
        client.headers["connection"] = "close"  # So that each request may reach either.
        for count in range(1, 41):
            if count == 20:
                os.kill(workers_of(client)[0], signal.SIGKILL)
                wait_until(lambda: client.log().count('"Model loans') == 3)
            client.put("/policy", json={"coverage": count % 2})
            decision = client.post("/predict", json={"features": APPLICANT}).json()
            assert (decision["policy_version"], decision["abstained"]) == (count + 1, not count % 2)
            # A worker counts a decision just after it has replied.
            assert metric(client, "demur_predictions_total") >= count - 1
            wait_until(lambda n=count: metric(client, "demur_predictions_total") == n, seconds=30)
            assert metric(client, "demur_policy_version") == count + 1
            if count < 20:
                assert metric(client, "demur_coverage") == (count + 1) // 2 / count
        assert len(client.get("/policy/history").json()["changes"]) == 41
    assert client.process.returncode == 0


def test_a_death_neither_swaps_the_model_nor_stops_the_others(tmp_path):
    (link := tmp_path / "current").symlink_to(LOANS_BUNDLE)
    with serve(link, "--workers", 2) as client:
        client.headers["connection"] = "close"
        link.unlink()
        link.symlink_to(STORED / "shapes")
        os.kill(workers_of(client)[0], signal.SIGKILL)
        wait_until(lambda: client.log().count("the bundle has changed") == 2)
        assert {client.get("/policy").json()["version"] for _ in range(20)} == {1}
        link.unlink()
        link.symlink_to(LOANS_BUNDLE)
        wait_until(lambda: client.log().count('"Model current') == 3)
        assert {client.get("/policy").json()["version"] for _ in range(20)} == {1}


def test_workers_stop_with_their_parent():
    with serve(LOANS_BUNDLE, "--workers", 2) as client:
        client.process.kill()

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0

        assert wait_until(is_closed)


def test_a_users_mistake_is_told_once():
    result = demur("serve", "no-such-bundle", "--workers", 2, "--port", 0)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "does not exist" in result.stderr
