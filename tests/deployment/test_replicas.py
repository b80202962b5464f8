"""Two services on one real PostgreSQL."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx

from running import LOANS_BUNDLE, decide, logged, metric, serve, wait_until
from synthetic import APPLICANT


def test_nothing_acknowledged_is_lost_when_a_replica_and_then_the_database_die(postgres):
    url, done = postgres.new_database(), threading.Event()
    labelled, changes, decided = [], [], []

    def acknowledged(send):
        with suppress(httpx.TransportError, RuntimeError):  # The replica is dead, or replaced.
            reply = send()
            assert reply.status_code in (200, 503), reply.text
            return reply.is_success and reply.json()

    def work(number):
        while not done.is_set():
            [decision] = decide(replicas[0], [APPLICANT])  # The survivor never fails to answer.
            decided.append(id := decision["decision_id"])
            other, feedback = replicas[number % 2], {"decision_id": id, "label": "late"}
            if acknowledged(lambda: other.post("/feedback", json=feedback)):  # noqa: B023
                labelled.append(id)
            change = {"coverage": 0.5 + number / 10, "note": id}
            if state := acknowledged(lambda: other.put("/policy", json=change)):  # noqa: B023
                changes.append((state["version"], id))

    def more(of):
        enough = len(of) + 30
        wait_until(lambda: len(of) > enough or any(each.done() for each in load))

    with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        replicas = [stack.enter_context(serve(LOANS_BUNDLE, "--database", url)) for _ in range(2)]
        load = [threads.submit(work, number) for number in range(4)]
        try:
            more(changes)
            replicas[1].process.kill()
            more(changes)
            replicas[1] = stack.enter_context(serve(LOANS_BUNDLE, "--database", url))
            more(changes)
            postgres.kill()
            more(decided)
            postgres.start()
            more(changes)
        finally:
            done.set()
        assert [each.result() for each in load] == [None] * 4

        history = replicas[1].get("/policy/history").json()["changes"]
        assert [change["version"] for change in history] == list(range(1, len(history) + 1))
        assert set(changes) <= {(change["version"], change["note"]) for change in history}
        assert {each["decision_id"] for each in logged(replicas[0])} == set(decided)
        assert {each["decision_id"] for each in logged(replicas[1], labelled=True)} >= set(labelled)
        for replica in replicas:
            wait_until(lambda r=replica: r.get("/policy").json()["version"] == len(history))


def test_prediction_goes_on_while_the_database_hangs_or_is_gone(postgres):
    flags = ("--database", postgres.new_database(), "--coverage", 0.5)
    with serve(LOANS_BUNDLE, *flags, DEMUR_MAX_UNWRITTEN_DECISIONS="10") as client:
        postgres.signal(signal.SIGSTOP)
        try:
            decisions = decide(client, [APPLICANT] * 25)
            feedback = {"decision_id": decisions[0]["decision_id"], "label": "late"}
            hung = client.post("/feedback", json=feedback)
        finally:
            postgres.kill()
        for refusal in (hung, client.put("/policy", json={"coverage": 1})):
            assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
            assert refusal.json()["error"]["code"] == "database_unavailable"
        wait_until(lambda: metric(client, "demur_database_up") == 0)
        assert client.get("/policy").json()["policy"] == {"coverage": 0.5}
        assert client.get("/readyz").status_code == 200
        assert metric(client, "demur_decisions_dropped_total") == 15

        postgres.start()
        wait_until(lambda: metric(client, "demur_database_up") == 1)
        assert len(logged(client)) == 10
        assert "Traceback" not in client.log()
