"""A gateway before a real service fails as scripted. Pauses are recorded, and not made."""

import asyncio
import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from demur import AsyncClient, Client, Policy, ServiceError
from demur.client import clients
from running import free_port
from synthetic import APPLICANT

PASS, DROP, STALL = "pass", "drop", "stall"


def refusal(code, status=503, after=None):
    return status, json.dumps({"error": {"code": code, "message": "no"}}).encode(), after


class Gateway(BaseHTTPRequestHandler):
    def relay(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        step = server.script.pop(0) if server.script else PASS
        server.paths.append(self.path)
        if step == STALL:
            self.rfile.read()  # Until the client gives up.
        elif step in (PASS, DROP):
            path = self.path.removeprefix("/demur")
            reply = server.behind.request(self.command, path, content=body)
            if step == PASS:
                self.reply(reply.status_code, reply.content)
        else:
            self.reply(*step)

    do_GET = do_POST = do_PUT = relay  # noqa: N815

    def reply(self, status, body, retry_after=None):
        self.send_response_only(status)
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def pauses(monkeypatch):
    async def record(seconds):
        made.append(seconds)

    made = []
    monkeypatch.setattr(clients, "time", SimpleNamespace(sleep=made.append))
    monkeypatch.setattr(clients, "anyio", SimpleNamespace(sleep=record))
    return made


@pytest.fixture
def gateway(table_server, pauses):
    with HTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.behind, server.script, server.paths = table_server, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/demur/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with Client(server.url) as server.client:
            yield server
        server.shutdown()


def test_retry_after_is_honoured_in_seconds_and_as_a_date(gateway, pauses):
    in_a_minute = formatdate(time.time() + 60, usegmt=True)
    gateway.script = [refusal("overloaded", after=after) for after in (7, in_a_minute, "soon")]
    assert len(gateway.client.predict([APPLICANT])) == 1
    assert 7 < pauses[0] <= 7.25
    assert 2 < pauses[1] <= 60.5
    assert 0.5 <= pauses[2] <= 1
    assert gateway.paths == ["/demur/predict"] * 4


def test_the_async_client_retries_alike(gateway, pauses):
    async def ask():
        async with AsyncClient(gateway.url) as client:
            return await client.get_policy()

    gateway.script = [(429, b"slow down", 3), DROP, (502, b"<html>")]
    assert asyncio.run(ask()).policy == Policy(coverage=0.8)
    assert (len(pauses), int(pauses[0])) == (3, 3)


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (refusal("overloaded", after=3600), "overloaded"),
        (refusal("internal_error", 500), "internal_error"),
        (refusal("from_a_later_version", 418), "from_a_later_version"),
        ((200, b"<html>"), "unexpected_reply"),
        (STALL, "unreachable"),
    ],
)
def test_what_waiting_would_not_mend_is_raised_at_once(gateway, pauses, step, code):
    gateway.script = [step]
    with (
        Client(gateway.url, timeout=0.2 if step == STALL else 60) as client,
        pytest.raises(ServiceError) as caught,
    ):
        client.get_model()
    assert (caught.value.code, pauses) == (code, [])


def test_pauses_grow_until_the_retries_are_spent(pauses):
    address = f"127.0.0.1:{free_port()}"
    with (
        Client(f"http://ada:secret@{address}", retries=4) as client,
        pytest.raises(ServiceError, match=f"cannot reach http://{address}") as caught,
    ):
        client.set_policy(Policy(coverage=1))
    assert (caught.value.code, caught.value.status) == ("unreachable", 0)
    assert (len(pauses), pauses) == (4, sorted(pauses))


@pytest.mark.parametrize("step", [DROP, (504, b""), refusal("database_unavailable", after=1)])
def test_a_change_that_may_have_been_made_is_not_repeated(gateway, step):
    gateway.script = [step]
    with pytest.raises(ServiceError, match="may have been made"):
        gateway.client.set_policy(Policy(coverage=0.5))
    assert len(gateway.paths) == 1


def test_a_change_that_was_refused_and_a_dry_run_are_repeated(gateway):
    version = gateway.client.get_policy().version
    gateway.script = [DROP, PASS, refusal("overloaded")]
    assert gateway.client.set_policy(Policy(coverage=0.5), dry_run=True).version == version
    assert gateway.client.set_policy(Policy(coverage=0.5)).version == version + 1


def test_an_outage_keeps_what_was_decided_before_it(gateway):
    gateway.script = [PASS, *[refusal("not_ready")] * 6]
    with pytest.raises(ServiceError) as caught:
        gateway.client.predict([APPLICANT] * 300, ids=range(300))
    assert caught.value.code == "not_ready"
    assert [each.id for each in caught.value.results] == list(map(str, range(256)))


def test_a_proxys_own_413_halves_the_chunk(gateway):
    gateway.script = [(413, b"<html>")]
    assert len(gateway.client.predict([APPLICANT] * 8)) == 8
    assert len(gateway.paths) == 3
