"""What the service does between requests, and what must follow a reload."""

import time

from demur.engine.engine import Engine
from demur.engine.settings import Settings
from in_process import served_here
from running import LOANS_BUNDLE, STORED, metric, server_thread, wait_until


def test_audits_are_counted_rarely_without_the_decision_log():
    def counts(client):
        audits, calls = client.engine.storage.audits, []
        count = audits.counts
        audits.counts = lambda *arguments: calls.append(time.monotonic()) or count(*arguments)
        return calls

    with served_here(decision_log=False) as without, served_here() as with_log:
        wait_until(lambda: metric(without, "demur_review_backlog") == 0)
        rare, frequent = counts(without), counts(with_log)
        wait_until(lambda: frequent and frequent[-1] > frequent[0] + 0.9)
    assert rare == []


def test_the_limit_on_json_values_follows_a_reload(tmp_path):
    current = tmp_path / "current"
    current.symlink_to(STORED / "shapes")
    with server_thread(Engine(Settings(bundle=current))) as client:

        def refusal():
            return client.post("/predict", content=b"[" + b"," * 1_100_000).text

        assert "over 1,001,024 JSON values" in refusal()
        current.unlink()
        current.symlink_to(LOANS_BUNDLE)
        client.post("/model/reload").raise_for_status()
        assert "over 1,005,120 JSON values" in refusal()
