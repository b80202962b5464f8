import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from demur.engine import batcher
from demur.engine.engine import Engine
from demur.engine.settings import Settings
from running import LOANS_BUNDLE, begin_request, metric, server_thread, wait_until
from synthetic import APPLICANT


class GatedModel:
    """Wraps the real model, so that a test can hold it mid-batch and see what reaches it."""

    def __init__(self, score):
        self.score, self.gate, self.ages = score, threading.Event(), []

    def __call__(self, batch):
        ages = [int(encoded.tensor[0]) for encoded in batch]
        self.ages += ages
        self.gate.wait(120)
        if 66 in ages:
            raise RuntimeError("secret")
        return [] if 77 in ages else self.score(batch)


@pytest.fixture
def gated(request, monkeypatch):
    monkeypatch.setattr(batcher, "_INLINE_SECONDS", 0)  # Or the gate would hold the event loop.
    limits = getattr(request, "param", {"max_queue": 12})
    engine = Engine(Settings(bundle=LOANS_BUNDLE, **limits))
    engine.batcher.throughput.seconds_per_item = 0.01
    model = engine.deployment.model.score = GatedModel(engine.deployment.model.score)
    with server_thread(engine) as client, ThreadPoolExecutor(70) as threads:

        def enqueue(age):
            waiting = engine.admission.inputs
            reply = threads.submit(ask, client, age)
            wait_until(lambda: engine.admission.inputs > waiting and model.ages)
            return reply

        try:
            yield client, model, enqueue
        finally:
            model.gate.set()


def ask(client, age):
    return client.post("/predict", json={"features": APPLICANT | {"age": age}})


def test_a_full_queue_refuses_and_the_rest_is_served_oldest_first(gated):
    client, model, enqueue = gated
    replies = [enqueue(age) for age in range(20, 32)]
    refusal = ask(client, 50)
    assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
    assert refusal.json()["error"]["code"] == "overloaded"
    assert client.get("/readyz").status_code == 200
    assert metric(client, "demur_queue_length") == 12
    model.gate.set()
    assert [reply.result().status_code for reply in replies] == [200] * 12
    assert model.ages == list(range(20, 32))


@pytest.mark.parametrize("gated", [{"max_wait_seconds": 0.105}], indirect=True)
def test_a_burst_may_wait_but_an_overload_is_cut_to_the_stated_wait(gated):
    client, model, enqueue = gated
    replies = [enqueue(20) for _ in range(64)]
    assert not any(reply.done() for reply in replies)
    assert "over 0.105 s of work" in ask(client, 20).json()["error"]["message"]
    assert [reply.result().status_code for reply in replies[11:]] == [503] * 53
    model.gate.set()
    assert [reply.result().status_code for reply in replies[:11]] == [200] * 11
    assert len(model.ages) == 11
    assert ask(client, 20).status_code == 200


@pytest.mark.parametrize("headers", ["", "Content-Type: application/json\r\n"])
def test_the_work_of_a_client_that_left_is_dropped(gated, headers):
    client, model, enqueue = gated
    first = enqueue(20)
    body = json.dumps({"features": APPLICANT}).encode()
    with begin_request(client, body, len(body), headers):
        wait_until(lambda: metric(client, "demur_queue_length") == 2)
    wait_until(lambda: metric(client, "demur_queue_length") == 1)
    model.gate.set()
    assert first.result().status_code == ask(client, 21).status_code == 200
    assert model.ages == [20, 21]
    assert metric(client, "demur_predictions_total") == 2
    assert metric(client, "demur_request_duration_seconds_count", status="499") == 1


@pytest.mark.parametrize("gated", [{}], indirect=True)
def test_a_long_request_shares_the_model_with_a_short_one(gated):
    client, model, enqueue = gated
    many = {"instances": [{"features": APPLICANT | {"age": 20}}] * 1000}
    with ThreadPoolExecutor(1) as thread:
        long = thread.submit(client.post, "/predict", json=many)
        wait_until(lambda: model.ages)
        short = enqueue(21)
        model.gate.set()
        assert short.result().status_code == 200
        assert len(long.result().json()["results"]) == 1000
    assert model.ages.index(21) <= 10


def test_only_the_input_that_breaks_inference_fails(gated):
    _, model, enqueue = gated
    replies = [enqueue(age) for age in (20, 21, 66, 23, 24)]
    model.gate.set()
    assert [reply.result().status_code for reply in replies] == [200, 200, 500, 200, 200]
    assert replies[2].result().json()["error"]["code"] == "inference_failed"
    assert "secret" not in replies[2].result().text


def test_the_probes_say_when_the_batcher_has_died(gated):
    client, model, enqueue = gated
    replies = [enqueue(77), enqueue(20)]
    model.gate.set()
    assert [reply.result().status_code for reply in replies] == [503, 503]
    assert client.get("/healthz").status_code == client.get("/readyz").status_code == 503
    assert ask(client, 20).status_code == 503
