"""What one careless or hostile caller can cost the others."""

import asyncio
import socket
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from demur.contract.open_inference import InferenceRequest
from demur.contract.prediction import Instance
from demur.server import app
from running import LOANS_BUNDLE, begin_request, serve
from synthetic import APPLICANT

PROBE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def server():
    limits = {"DEMUR_MAX_BODY_BYTES": "5000", "DEMUR_MAX_BUFFERED_BYTES": "5000"}
    with serve(LOANS_BUNDLE, DEMUR_MAX_HEADER_SECONDS="2", **limits) as client:
        yield client


def connect(server):
    return socket.create_connection(("127.0.0.1", server.base_url.port), timeout=120)


def read_all(connection):
    received = b""
    with suppress(ConnectionResetError):
        while piece := connection.recv(2**16):
            received += piece
    return received


@pytest.mark.parametrize(
    ("model", "body"),
    [
        (Instance, dict.fromkeys(map(str, range(100_000)))),
        (InferenceRequest, {"inputs": [1] * 100_000, "outputs": [1] * 100_000}),
        (InferenceRequest, {"inputs": [dict.fromkeys(map(str, range(100_000)))]}),
    ],
    ids=["fields", "items", "nested"],
)
def test_a_heap_of_faults_makes_few_errors(model, body):
    with pytest.raises(ValidationError) as caught:
        model.model_validate(body)
    assert caught.value.error_count() < 100


def test_pipelining_has_an_end(server):
    with connect(server) as connection:
        connection.sendall(PROBE * 3000)
        replies = read_all(connection)
    assert 1000 < replies.count(b"200 OK") < 3000
    assert b"connection: close" in replies[-300:]


@pytest.mark.parametrize(
    "padding", [b"X: " + b"x" * 70_000 + b"\r\n", b"X: y\r\n" * 40_000], ids=len
)
def test_headers_have_a_size(server, padding):
    with connect(server) as connection, suppress(BrokenPipeError):
        connection.sendall(PROBE[:-2] + padding + b"\r\n")
        assert read_all(connection).startswith(b"HTTP/1.1 431")
    assert server.get("/healthz", headers={"cookie": "x" * 30_000}).is_success


def test_headers_have_a_time_and_a_connection_in_use_outlasts_it(server):
    with connect(server) as used, connect(server) as slow, connect(server) as silent:
        used.sendall(PROBE)
        assert b"200 OK" in used.recv(2**16)
        slow.sendall(PROBE[:-2])
        assert read_all(slow).startswith(b"HTTP/1.1 408")
        assert read_all(silent) == b""
        used.sendall(PROBE.replace(b"Host", b"Connection: close\r\nHost"))
        assert b"200 OK" in read_all(used)


def test_keep_alive_can_be_set():
    with serve(LOANS_BUNDLE, DEMUR_KEEP_ALIVE_SECONDS="1") as client, connect(client) as connection:
        connection.sendall(PROBE)
        connection.settimeout(60)  # Less than the default.
        assert b"200 OK" in read_all(connection)


def test_connections_are_limited_and_idle_ones_lock_nobody_out():
    with serve(LOANS_BUNDLE, DEMUR_MAX_CONNECTIONS="4") as client, ExitStack() as stack:
        idle = [stack.enter_context(connect(client)) for _ in range(10)]
        for connection in idle[:6]:
            assert read_all(connection).startswith(b"HTTP/1.1 503")
        for connection in idle[6:]:
            connection.sendall(PROBE)
            assert b"200 OK" in connection.recv(2**16)
        assert client.get("/healthz", headers={"connection": "close"}).is_success

        expect = "Expect: 100-continue\r\n"
        busy = []
        for _ in range(4):
            busy.append(stack.enter_context(begin_request(client, b"", 2, expect)))
            assert b"100 Continue" in busy[-1].recv(2**16)
        refusal = client.post("/predict", json={"features": APPLICANT})
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        assert "4 connections" in refusal.json()["error"]["message"]
        for connection in busy:
            connection.sendall(b"{}")
            assert connection.recv(2**16).startswith(b"HTTP/1.1 422")


def test_a_refused_body_is_not_read_to_its_end(server):
    with begin_request(server, b"", length=10**10) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
        with pytest.raises(ConnectionError):
            connection.sendall(bytes(100 * 2**20))


def test_an_operator_gets_through_when_callers_cannot(server):
    with begin_request(server, b" " * 4999, 5000, "Expect: 100-continue\r\n") as connection:
        assert b"100 Continue" in connection.recv(100)  # So it has taken what came.
        assert server.post("/predict", json={"features": APPLICANT}).status_code == 503
        assert server.put("/policy", json={"coverage": 0.5}).is_success


def test_a_connection_that_ignores_retry_after_is_made_to_wait(monkeypatch):
    clock, pauses = SimpleNamespace(now=0), []

    async def sleep(seconds):
        pauses.append(seconds)
        clock.now += seconds

    monkeypatch.setattr(app, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(app, "asyncio", SimpleNamespace(sleep=sleep))
    refusals = app.Backoff()
    for clock.now, port in [(0, 1), (0.25, 2), (0.25, 1), (1.5, 2)]:
        asyncio.run(refusals.hold(("127.0.0.1", port)))
    assert pauses == [0.75]
