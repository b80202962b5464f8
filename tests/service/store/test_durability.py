"""No case is lost, and no input leaks: crashes, outages, limits of time and room, and erasure."""

import os
import signal
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from time import time_ns
from types import SimpleNamespace

import httpx
import pytest

from demur import Client
from demur.base.errors import DatabaseError
from demur.contract import decision_ids
from demur.contract.decision_ids import new_id
from demur.store import retention, tables
from demur.store.database import Database
from in_process import served_here
from running import LOANS_BUNDLE, decide, logged, metric, serve, wait_until
from synthetic import APPLICANT, loans

ROWS = loans(400, seed=6)
REFERRING = ("--keep-inputs", "--coverage", 0)


def state(client, decision):
    return client.get(f"/decisions/{decision['decision_id']}/label").json()["state"]


def give(client, decision, label="late"):
    return client.post("/feedback", json={"decision_id": decision["decision_id"], "label": label})


def has_input(client, decision):
    return client.get(f"/decisions/{decision['decision_id']}/input").is_success


def backlog(client):
    return client.get("/quality").json()["backlog"]


def test_every_acknowledged_case_outlives_a_kill(database):
    flags, acknowledged = (LOANS_BUNDLE, "--database", database, *REFERRING), {}

    def call(number):
        with suppress(httpx.HTTPError):
            while True:
                reply = client.post("/predict", json={"features": APPLICANT | {"age": number}})
                assert reply.json()["queued"] is True
                acknowledged[reply.json()["decision_id"]] = number

    with serve(*flags) as client, ThreadPoolExecutor(8) as callers:
        calls = callers.map(call, range(20, 28))
        wait_until(lambda: len(acknowledged) > 200)
        os.killpg(client.process.pid, signal.SIGKILL)
        list(calls)
    with serve(*flags) as server, Client(server.base_url) as client:
        kept = client.get_inputs(list(acknowledged))
        assert [row["age"] for row in kept] == list(acknowledged.values())


@pytest.mark.slow
def test_a_reply_says_so_if_its_case_is_not_safe(tmp_path):
    with serve(LOANS_BUNDLE, "--database", f"sqlite:///{tmp_path}/db", *REFERRING) as client:
        with closing(sqlite3.connect(tmp_path / "db", timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            decisions = decide(client, ROWS[:1]) + decide(client, ROWS[1:2])
        assert [each["queued"] for each in decisions] == [False, False]
        assert all(state(client, d) == "pending" and has_input(client, d) for d in decisions)


def test_a_commit_whose_reply_is_lost_counts_its_cases_once(database):
    def add_in_silence(*arguments, **options):
        add(*arguments, **options)
        raise DatabaseError("no reply")

    with served_here(database, keep_inputs=True, coverage=0, max_kept_bytes=1000) as client:
        cases = client.engine.storage.cases
        add, cases.add = cases.add, add_in_silence
        decisions = decide(client, ROWS[:3]) + decide(client, ROWS[3:20])
        cases.add = add
        lost = [state(client, each) for each in decisions].count("lost")
        with client.engine.storage.database.transaction() as connection:
            [totals] = connection.execute(tables.totals.select())
            sizes = [row.size for row in connection.execute(tables.inputs.select())]
    assert (totals.input_bytes, totals.lost, totals.waiting) == (sum(sizes), lost, 20 - lost)


def test_an_erasure_that_overtakes_its_case_holds():
    def fail(*_):
        raise DatabaseError("down")

    with served_here(keep_inputs=True, coverage=0) as client:
        cases = client.engine.storage.cases
        add, cases.add = cases.add, fail
        erased, other = decide(client, ROWS[:2])
        client.delete(f"/decisions/{erased['decision_id']}/input").raise_for_status()
        cases.add = add
        assert [state(client, each) for each in (erased, other)] == ["pending", "pending"]
        assert [has_input(client, each) for each in (erased, other)] == [False, True]


def test_a_full_store_refuses_new_cases_and_evicts_none(database):
    with served_here(database, keep_inputs=True, coverage=0, max_kept_bytes=1000) as client:
        first = decide(client, ROWS[:2])
        give(client, first[0])
        decisions = first + decide(client, ROWS[2:40])
        queued = [each for each in decisions if each["queued"]]
        assert queued[:10] == decisions[:10]
        assert [has_input(client, d) for d in decisions] == [d["queued"] for d in decisions]
        assert state(client, decisions[-1]) == "lost"
        counts, lost = backlog(client), 40 - len(queued)
        assert (counts["cases"], counts["lost"]) == (len(queued) - 1, lost)
        assert metric(client, "demur_inputs_dropped_total") == lost

        client.delete(f"/decisions/{first[0]['decision_id']}/input")
        assert decide(client, ROWS[:1])[0]["queued"]


def test_inputs_and_answers_expire_long_before_cases_and_labels(database, monkeypatch):
    def after(days):
        monkeypatch.setattr(retention, "_days_ago", lambda d: days_ago(d) + timedelta(days))
        # One pass must do, since under steady traffic every pass finds something newly old.
        assert not client.engine.storage.retention.expire()

    days_ago = retention._days_ago
    with served_here(database, keep_inputs=True, coverage=0.5) as client:
        decisions = decide(client, ROWS[:40])
        done, late, *waiting = (each for each in decisions if each["abstained"])
        disputed, plain, *_ = (each for each in decisions if not each["abstained"])
        assert (plain["queued"], state(client, plain)) == (None, "none")
        give(client, done), give(client, disputed)
        assert state(client, late) == "pending"

        after(31)
        states = [state(client, each) for each in (done, late, disputed, plain)]
        assert states == ["labelled", "expired", "labelled", "none"]
        assert not has_input(client, done)
        assert len(logged(client)) == len(waiting) + 3
        wait_until(lambda: backlog(client)["expired"] == len(waiting) + 1, 20)
        assert backlog(client)["cases"] == 0
        assert give(client, late).is_success
        assert state(client, late) == "labelled"
        assert "kept for 30 days" in give(client, plain).text

        after(731)
        assert (logged(client), state(client, done)) == ([], "expired")
        assert client.get("/labels").json()["labels"] == []
        assert "kept for 730 days" in give(client, done).text
    with closing(Database(database)) as store, store.transaction() as connection:
        [totals] = connection.execute(tables.totals.select())
    assert (totals.waiting, totals.input_bytes, totals.answer_bytes) == (0, 0, 0)


def test_a_case_that_the_log_never_got_is_lost():
    with served_here() as client:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(decision_ids, "time", SimpleNamespace(time_ns=lambda: time_ns() - 10**10))
            older = [new_id("loans"), new_id("loans", is_plain=True)]
        states = [state(client, {"decision_id": id}) for id in (new_id("loans"), *older)]
    assert states == ["pending", "lost", "none"]


def test_plain_answers_are_bounded_by_size_and_the_file_shrinks(tmp_path):
    database, file = f"sqlite:///{tmp_path}/db", tmp_path / "db"
    instances = [{"id": f"{n:01000}", "features": row} for n, row in enumerate(ROWS)]
    with served_here(database, coverage=0.95) as client:
        replies = [client.post("/predict", json={"instances": instances}) for _ in range(3)]
    decisions, size = [d for r in replies for d in r.json()["results"]], file.stat().st_size
    with served_here(database, max_answer_bytes=23_000) as client:
        wait_until(lambda: file.stat().st_size < size / 2)
        answers = sorted(each["decision_id"] for each in decisions if not each["abstained"])
        assert [each["decision_id"] for each in logged(client, abstained=False)] == answers[-10:]
        assert len(logged(client, abstained=True)) == len(decisions) - len(answers)


def test_erasure_says_that_it_is_pending_while_a_read_lasts(tmp_path):
    def is_on_disk():
        # By another process, since closing a file here would drop the reader's locks.
        return subprocess.run(["grep", "-rq", "taxidermist", tmp_path]).returncode == 0

    with serve(LOANS_BUNDLE, "--database", f"sqlite:///{tmp_path}/db", *REFERRING) as client:
        first, second = decide(client, [APPLICANT | {"job": "taxidermist"}] * 2)
        # The service's own upkeep may be in the way at first.
        path = f"/decisions/{first['decision_id']}/input"
        wait_until(lambda: client.delete(path).status_code == 204, seconds=20)
        with closing(sqlite3.connect(tmp_path / "db")) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM inputs").fetchall()
            assert client.delete(f"/decisions/{second['decision_id']}/input").status_code == 202
            assert (has_input(client, second), is_on_disk()) == (False, True)
        wait_until(lambda: not is_on_disk())
        assert client.get(f"/decisions/{second['decision_id']}").is_success


def test_other_users_cannot_read_the_database(tmp_path):
    folder = tmp_path / "state"
    Database(f"sqlite:///{folder}/db").close()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for mode in (None, 0o644):
        if mode:
            (folder / "db").chmod(mode)
        with closing(Database(f"sqlite:///{folder}/db")) as store, store.exclusive():
            assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}


def on_a_full_disk(folder):
    """Run in a mount namespace, with a small file system on `folder`."""

    def fill():
        with suppress(OSError), open(f"{folder}/filler", "ab", buffering=0) as file:  # noqa: PTH123
            while True:
                file.write(bytes(4096))

    flags = (LOANS_BUNDLE, "--database", f"sqlite:///{folder}/db", "--keep-inputs")
    with serve(*flags, "--coverage", 0.9) as client:
        cases = [each for each in decide(client, ROWS * 10) if each["abstained"]]
        wait_until(lambda: os.path.exists(f"{folder}/db-reserve"), 30)  # noqa: PTH110
    fill()
    with serve(*flags, "--coverage", 0.9) as client:
        assert client.delete(f"/decisions/{cases[0]['decision_id']}/input").is_success
        wait_until(lambda: "nearly full" in client.log(), 30)
        bulky = [{"id": f"{n:01000}", "features": APPLICANT} for n in range(200)]
        client.put("/policy", json={"coverage": 1}).raise_for_status()
        for _ in range(20):  # More than the room that is left.
            client.post("/predict", json={"instances": bulky})
        wait_until(lambda: decide(client, [APPLICANT | {"age": 900}])[0]["queued"], 30)
        wait_until(lambda: give(client, cases[1]).is_success, 30)
        client.put("/policy", json={"coverage": 0}).raise_for_status()
        wait_until(lambda: not decide(client, ROWS[:200])[0]["queued"], 60)
        assert give(client, cases[2]).is_success
        assert client.delete(f"/decisions/{cases.pop()['decision_id']}/input").is_success
        assert None not in Client(client.base_url).get_inputs([c["decision_id"] for c in cases[1:]])


@pytest.mark.slow
def test_on_a_full_disk_the_service_starts_erases_and_takes_cases(tmp_path):
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount += ['mount -t tmpfs -o size=12m tmpfs "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("no file system can be mounted")
    paths = os.pathsep.join(filter(None, sys.path))
    subprocess.run(
        [*mount, sys.executable, __file__, tmp_path],
        check=True,
        env=os.environ | {"PYTHONPATH": paths},
    )


if __name__ == "__main__":
    on_a_full_disk(sys.argv[1])


def test_an_expired_input_leaves_the_files_of_a_quiet_service(tmp_path):
    def is_on_disk():  # In another process, since closing the file here would drop SQLite's locks.
        return subprocess.run(["grep", "-rq", "a secret job", tmp_path]).returncode == 0

    settings = {"keep_inputs": True, "coverage": 0, "retention_days": 2 / 86_400}
    with served_here(f"sqlite:///{tmp_path}/db", **settings) as client:
        decide(client, [ROWS[0] | {"job": "a secret job"}])
        assert is_on_disk()
        wait_until(lambda: not is_on_disk(), 15)
