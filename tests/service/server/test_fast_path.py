"""A small JSON request that arrives whole takes the fast path. Without its type, it never does."""

import json
import re
import socket

import pytest

from demur.engine.engine import Engine
from demur.engine.settings import Settings
from demur.server.bodies import read_json
from demur.server.process import protocol
from running import LOANS_BUNDLE, begin_request, metric, request_bytes, server_thread
from synthetic import APPLICANT

KEY = "Authorization: Bearer key\r\n"
JSON = "Content-Type: application/json\r\n"
ROW = {"features": APPLICANT}


@pytest.fixture
def client(monkeypatch):
    engine = Engine(Settings(bundle=LOANS_BUNDLE, api_key="key", max_instances=3))
    bodies = []

    def watched(body, limits):
        bodies.append(body)
        return read_json(body, limits)

    monkeypatch.setattr(protocol, "read_json", watched)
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
        ROW | {"coverage": 1},
        {"features": APPLICANT | {"age": float("nan")}},
        {"features": APPLICANT | {"age": 3900, "job": "spy"}},
        {"image": "AAAA"},
        {"instances": [ROW, {"id": "bad"}, ROW]},
        {"instances": []},
        {"instances": [ROW] * 4},
        [],
    ]
    bodies, statuses = [b"{", *(json.dumps(each).encode() for each in documents)], set()
    for key in (KEY, ""):
        for body in bodies:
            reply = ask(client, body, key + JSON)
            assert reply == ask(client, body, key)
            statuses.add(int(reply[0].split()[1]))
    assert client.fast_bodies == bodies  # Those without the key are refused unread.
    assert statuses == {200, 401, 413, 422}
    assert metric(client, "demur_request_duration_seconds_count", route="/predict") == 44
    assert metric(client, "demur_queue_length") == 0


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
    assert client.fast_bodies


def test_a_fault_is_a_500_that_frees_its_place(client):
    client.engine.deployment.model.try_encode = None
    head, body = ask(client, json.dumps(ROW).encode(), KEY + JSON)
    assert (b" 500 " in head, json.loads(body)["error"]["code"]) == (True, "internal_error")
    assert (len(client.fast_bodies), client.engine.admission.inputs) == (1, 0)
