"""A small, plain request takes the fast path, and gets what the route would give it."""

import asyncio
import json
import re
import socket
import threading
from types import SimpleNamespace

import pytest

from demur.engine.engine import Engine
from demur.engine.settings import Settings
from demur.server.process import fast_path
from demur.server.routes.predict import answer
from running import LOANS_BUNDLE, begin_request, metric, request_bytes, server_thread, wait_until
from synthetic import APPLICANT

KEY = "Authorization: Bearer key\r\n"
JSON = "Content-Type: application/json\r\n"
BY_ROUTE = "Connection: keep-alive, x\r\n"
ROW = {"features": APPLICANT}


@pytest.fixture
def client(monkeypatch):
    engine = Engine(Settings(bundle=LOANS_BUNDLE, api_key="key", max_instances=3))
    bodies = []

    def watched(engine, body, *rest):
        bodies.append(body)
        return answer(engine, body, *rest)

    monkeypatch.setattr(fast_path, "answer", watched)
    with server_thread(engine) as client:
        client.fast_bodies, client.engine = bodies, engine
        yield client


def read_reply(stream):
    head = b"".join(iter(stream.readline, b"\r\n"))
    body = stream.read(int(re.search(rb"content-length: (\d+)", head)[1]))
    return re.sub(rb"date: .*", b"", head), re.sub(rb'"decision_id":"\w+",', b"", body)


def ask(client, body, headers):
    with begin_request(client, body, len(body), headers) as connection:
        return read_reply(connection.makefile("rb"))


def test_both_ways_give_the_same_bytes(client):
    documents = [
        ROW,
        ROW | {"id": 7, "details": True},
        ROW | {"id": "a"},
        ROW | {"id": "a" * 1025},
        ROW | {"coverage": 1},
        {"features": APPLICANT | {"age": float("nan")}},
        {"features": APPLICANT | {"age": 3900, "job": "spy"}},
        {"image": "AAAA"},
        {"instances": [ROW, {"id": "bad"}, ROW]},
        {"instances": []},
        {"instances": [ROW] * 4},
        [],
    ]
    bodies, statuses = [b"", b"{", *(json.dumps(each).encode() for each in documents)], set()
    for key in (KEY, ""):
        for body in bodies:
            reply = ask(client, body, key + JSON)
            assert reply == ask(client, body, key + JSON + BY_ROUTE)
            statuses.add(int(reply[0].split()[1]))
    assert client.fast_bodies == bodies  # Those without the key are refused unread.
    assert statuses == {200, 401, 413, 422}
    assert metric(client, "demur_request_duration_seconds_count", route="/predict") == 56
    assert metric(client, "demur_queue_length") == 0


def test_the_usual_client_takes_it_with_any_type_and_a_query(client):
    """httpx sends the head and the body apart."""
    body, key = json.dumps(ROW).encode(), {"authorization": "Bearer key"}
    for _ in range(20):
        assert client.post("/predict?id=a%20b", content=body, headers=key).json()["id"] == "a b"
    assert len(client.fast_bodies) > 10  # A stalled machine may leave some to the route.


@pytest.mark.parametrize(("version", "header"), [(b"1.0", ""), (b"1.1", "Connection: close\r\n")])
def test_a_connection_for_one_request_takes_it_and_is_closed(client, version, header):
    """As nginx and urllib make them by default."""
    request = request_bytes(json.dumps(ROW).encode(), headers=KEY + header)
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as peer:
        peer.sendall(request.replace(b"1.1", version, 1))
        head, _, body = peer.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.endswith(b"connection: close")
    assert (json.loads(body)["policy_version"], len(client.fast_bodies)) == (1, 1)


@pytest.mark.parametrize(
    "doubtful",
    ["Content-Length: 2\r\n", "Transfer-Encoding: chunked\r\n", "X : y\r\n", "X: y\nZ: w\r\n"],
)
def test_a_doubtful_head_is_left_to_the_parser(client, doubtful):
    head, _ = ask(client, json.dumps(ROW).encode(), KEY + doubtful)
    assert (head.split()[1], client.fast_bodies) == (b"400", [])


@pytest.fixture
def gate(monkeypatch):
    """Holds the fast path's requests until it is opened, from the event loop."""
    gate = SimpleNamespace(has_request=threading.Event(), open=asyncio.Event())

    async def slow(*arguments):
        gate.has_request.set()
        await gate.open.wait()
        return await answer(*arguments)

    monkeypatch.setattr(fast_path, "answer", slow)
    return gate


def test_a_request_sent_behind_one_in_progress_waits_its_turn(client, gate):
    first, second = (json.dumps(ROW | {"id": id}).encode() for id in "ab")
    client.engine.observers.append(SimpleNamespace(observe=lambda _: gate.open.set()))
    with begin_request(client, first, len(first), KEY) as connection:
        wait_until(gate.has_request.is_set)
        connection.sendall(request_bytes(second, headers=KEY))
        ask(client, first, KEY + BY_ROUTE)  # Its decision opens the gate.
        replies = connection.makefile("rb")
        assert [json.loads(read_reply(replies)[1])["id"] for _ in "ab"] == ["a", "b"]


def test_a_request_in_progress_outlasts_a_shutdown(gate, monkeypatch):
    engine, shutdown = Engine(Settings(bundle=LOANS_BUNDLE)), fast_path.FastPathProtocol.shutdown
    monkeypatch.setattr(
        fast_path.FastPathProtocol, "shutdown", lambda self: (shutdown(self), gate.open.set())
    )
    with server_thread(engine) as client:
        body = json.dumps(ROW).encode()
        connection = begin_request(client, body, len(body))
        wait_until(gate.has_request.is_set)
    with connection:
        head, _ = read_reply(connection.makefile("rb"))
    assert head.startswith(b"HTTP/1.1 200")
    assert b"connection: close" in head


def test_pipelined_and_split_requests_are_answered_in_order(client):
    bodies = [json.dumps(ROW | {"id": str(n)} if n % 3 else {}).encode() for n in range(7)]
    stream = b"".join(request_bytes(body, headers=KEY + JSON) for body in bodies)
    for cut in range(1, len(stream), 37):
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as peer:
            peer.sendall(stream[:cut])
            client.get("/readyz")  # By now the service has read the first piece.
            peer.sendall(stream[cut:])
            replies = peer.makefile("rb")
            ids = [json.loads(read_reply(replies)[1]).get("id") for _ in bodies]
        assert ids == [None, "1", "2", None, "4", "5", None]


def test_a_fault_is_a_500_that_frees_its_place(client):
    client.engine.deployment.model.try_encode = None
    head, body = ask(client, json.dumps(ROW).encode(), KEY + JSON)
    assert (b" 500 " in head, json.loads(body)["error"]["code"]) == (True, "internal_error")
    assert (len(client.fast_bodies), client.engine.admission.inputs) == (1, 0)
