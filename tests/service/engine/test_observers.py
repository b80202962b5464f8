from types import SimpleNamespace

from demur.engine.engine import Engine
from demur.engine.observers import recent
from demur.engine.observers.observer import Observer
from demur.engine.settings import Settings
from demur.engine.shared_memory import SharedMemory
from running import LOANS_BUNDLE, server_thread
from synthetic import APPLICANT


class Listener(Observer):
    def __init__(self):
        self.heard = []

    def observe(self, observation):
        ids = [decision.decision_id for decision in observation.decisions]
        self.heard += zip(ids, observation.sources, strict=True)


def as_tensors(*rows):
    columns = {name: [str(row[name]) for row in rows] for name in APPLICANT}
    tensor = {"datatype": "BYTES", "shape": [len(rows)]}
    return {"inputs": [tensor | {"name": name, "data": data} for name, data in columns.items()]}


def test_an_observer_hears_of_each_decision_that_is_sent_and_of_no_other():
    engine, listener = Engine(Settings(bundle=LOANS_BUNDLE)), Listener()
    engine.observers.append(listener)
    bad = APPLICANT | {"age": "old"}
    with server_thread(engine) as client:
        alone = client.post("/predict", json={"features": APPLICANT}).json()
        several = {"instances": [{"features": bad}, {"features": APPLICANT}]}
        _, among = client.post("/predict", json=several).json()["results"]
        infer = "/v2/models/loans/infer"
        assert client.post(infer, json=as_tensors(APPLICANT, bad)).status_code == 422
        outputs = client.post(infer, json=as_tensors(APPLICANT)).json()["outputs"]
    [by_protocol] = (each["data"][0] for each in outputs if each["name"] == "decision_id")
    assert listener.heard == [
        (alone["decision_id"], APPLICANT),
        (among["decision_id"], APPLICANT),
        (by_protocol, {name: str(value) for name, value in APPLICANT.items()}),
    ]


def test_the_daily_rate_counts_every_worker_and_forgets_what_is_older(monkeypatch):
    clock, memory = SimpleNamespace(now=0), bytearray(SharedMemory.size(2))
    monkeypatch.setattr(recent, "time", SimpleNamespace(monotonic=lambda: clock.now))
    window, other_worker = recent.RecentWindow(SharedMemory(memory)), SharedMemory(memory, 1)

    def rate_at(hours, decisions):
        for _ in range(decisions):
            other_worker.count_decision()
        clock.now = 3600 * hours
        return window.decisions_per_day()

    assert rate_at(0, 0) is None
    assert rate_at(0, 10) == 10 * 24 * 60
    assert rate_at(12, 2000) == 2 * 2010
    assert rate_at(36, 50) == 50


def test_an_observer_that_raises_fails_no_request_and_silences_no_other():
    class Faulty(Observer):
        def observe(self, observation):
            raise RuntimeError("a bug")

    engine, listener = Engine(Settings(bundle=LOANS_BUNDLE)), Listener()
    engine.observers += [Faulty(), listener]
    with server_thread(engine) as client:
        assert client.post("/predict", json={"features": APPLICANT}).status_code == 200
    assert len(listener.heard) == 1
