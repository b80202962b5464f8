"""Requests that Triton's client would not make."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur import InputError
from demur.server.bodies import json_limits
from demur.server.open_inference.inputs import read_tensors, split_body
from running import LOANS_BUNDLE, SAMPLES, serve
from synthetic import APPLICANT

INFER = "/v2/models/loans/infer"
LENGTH = "Inference-Header-Content-Length"
AGE = {"name": "age", "shape": [1], "datatype": "INT32", "data": [39]}
OTHERS = [
    {"name": "income", "shape": [1], "datatype": "FP32", "data": [None]},
    {"name": "Job", "shape": [1, 1], "datatype": "BYTES", "data": [["clerk"]]},
    {"name": "branch", "shape": [1], "datatype": "BYTES", "data": ["007"]},
]


def request(binary=None, beside=None, **age):
    """A good request, but for the tensor `age` and what stands beside the inputs."""
    in_binary = {"data": None, "parameters": {"binary_data_size": len(binary)}} if binary else {}
    document = json.dumps({"inputs": [AGE | in_binary | age, *OTHERS], **(beside or {})}).encode()
    headers = {LENGTH: str(len(document))} if binary else {}
    return {"content": document + (binary or b""), "headers": headers}


def compressed(content, encoding="gzip"):
    return {"content": content, "headers": {"content-encoding": encoding}}


def test_json_and_binary_tensors_mix(strict_server):
    plain = strict_server.post(INFER, **request()).json()
    mixed = strict_server.post(INFER, **request(b"\x27\0\0\0")).json()
    pairs = zip(plain["outputs"], mixed["outputs"], strict=True)
    assert [one["name"] for one, other in pairs if one != other] == ["decision_id"]
    assert plain["outputs"][3]["data"] == [None]
    assert "id" not in plain


def test_no_elements_give_empty_outputs(strict_server):
    inputs = [each | {"shape": [0], "data": []} for each in (AGE, *OTHERS)]
    outputs = strict_server.post(INFER, json={"inputs": inputs}).json()["outputs"]
    assert {(*each["shape"], *each["data"]) for each in outputs} == {(0,)}


def test_a_bare_image(image_server):
    image = (SAMPLES / "bag.png").read_bytes()
    reply = image_server.post(
        "/v2/models/fashion-mnist/infer", content=image, headers={LENGTH: "0"}
    )
    assert reply.content[int(reply.headers[LENGTH]) :].startswith(b"\3\0\0\0bag\0")


@pytest.mark.parametrize(
    ("name", "element", "cause"),
    [("image", "bag.png", "base64"), ("image", None, "empty"), ("pixels", "", "one, 'image'")],
)
def test_what_is_no_image(image_server, name, element, cause):
    inputs = [{"name": name, "shape": [1], "datatype": "BYTES", "data": [element]}]
    reply = image_server.post("/v2/models/fashion-mnist/infer", json={"inputs": inputs})
    assert (reply.status_code, cause in reply.json()["error"]) == (422, True)


GOOD = request()["content"]
REFUSED = [
    ({"content": b""}, 422, "empty"),
    ({"content": b"\xff"}, 422, "not valid JSON"),
    ({"json": {"inputs": []}}, 422, "at least 1"),
    ({"json": {"inputs": OTHERS}}, 422, "lacks 'age'"),
    ({"json": {"inputs": [AGE, AGE]}}, 422, "given twice"),
    ({"json": {"inputs": [e | {"shape": [2**62]} for e in (AGE, *OTHERS)]}}, 413, "at most 5"),
    ({"json": {"inputs": [{}] * 200}}, 413, "200 tensors"),
    (request(name="aeg"), 422, "did you mean 'age'"),
    (request(shape=[]), 422, "[n] or [n, 1]"),
    (request(shape=[1, 2**62]), 422, "[n] or [n, 1]"),
    (request(shape=[-1]), 422, "inputs.0.shape.0"),
    (request(shape=[2], data=[1, 2]), 422, "differ in length"),
    (request(datatype="BF16"), 422, "inputs.0.datatype"),
    (request(data=[1, 2]), 422, "its data has 2"),
    (request(data=["39"]), 422, "not of the datatype INT32"),
    (request(data=[[[39]]]), 422, "not of the datatype INT32"),
    (request(data=[10**400]), 422, "finite"),
    (request(data=None), 422, "exactly one of"),
    (request(b"abcd", data=[39]), 422, "exactly one of"),
    (request(b"abc"), 422, "take 4 bytes"),
    (request(b"abcd", parameters={"binary_data_size": 2**62}), 422, "but 4 follow"),
    (request(b"abcd", parameters={"binary_data_size": -4}), 422, "binary_data_size"),
    (request(b"\xff\xff\xff\xff39", datatype="BYTES"), 422, "runs past"),
    (request(b"\0\0", datatype="BYTES"), 422, "runs past"),
    (request(b"\1\0\0\0003\0", datatype="BYTES"), 422, "holds more"),
    (request(b"\1\0\0\0\xff", datatype="BYTES"), 422, "UTF-8"),
    (request(parameters={"shared_memory_region": "r"}), 422, "not served"),
    (request(beside={"parameters": {"coverage": 1}}), 422, "cannot override the policy"),
    (request(beside={"outputs": [{"name": "uscore"}]}), 422, "did you mean 'u_score'"),
    (request(beside={"id": "x" * 1025}), 422, "id:"),
    *[
        ({"content": GOOD, "headers": {LENGTH: length}}, 422, LENGTH)
        for length in ("-1", "", "1e3", "9999", "9" * 5000, b"\xb2")
    ],
    ({"content": GOOD, "headers": {LENGTH: "0"}}, 422, "each is one column"),
    ({"content": GOOD.ljust(3001)}, 413, "3,000 bytes"),
    (compressed(gzip.compress(GOOD.ljust(2_000_000))), 413, "inflates to more than 3,000"),
    (compressed(gzip.compress(GOOD)[:-3]), 422, "whole gzip stream"),
    (compressed(gzip.compress(GOOD) * 2), 422, "whole gzip stream"),
    (compressed(GOOD, "deflate"), 422, "whole deflate stream"),
    (compressed(GOOD, "br"), 415, "gzip or deflate"),
]


@pytest.mark.parametrize(("sent", "status", "cause"), REFUSED, ids=[each[2] for each in REFUSED])
def test_a_malformed_request_is_refused_by_name(strict_server, sent, status, cause):
    reply = strict_server.post(INFER, **sent)
    assert reply.status_code == status
    assert cause in reply.json()["error"]
    assert strict_server.engine.admission.buffered_bytes == 0


@given(st.data())
def test_a_damaged_request_is_read_or_refused(strict_server, data):
    sent, engine = request(b"\2\0\0\00039", datatype="BYTES"), strict_server.engine
    body, limits = bytearray(sent["content"]), json_limits(engine)
    schema = engine.deployment.model.schema
    for _ in range(data.draw(st.integers(1, 3))):
        body[-data.draw(st.integers(1, len(body)))] = data.draw(st.sampled_from(b'09-[]" \0\xff'))
    try:
        asked, binary = split_body(bytes(body), sent["headers"][LENGTH], schema, limits)
        requests = read_tensors(asked, binary, schema, limits)
    except InputError:
        return
    assert len(requests) == 1


def test_every_failure_has_the_protocols_shape(strict_server, monkeypatch):
    def failure(method, path):
        reply = strict_server.request(method, path, content=GOOD)
        assert {name: type(value) for name, value in reply.json().items()} == {"error": str}
        return reply.status_code, reply.headers.get("retry-after")

    engine = strict_server.engine
    assert failure("GET", "/v2/models/loans/config") == (404, None)
    assert failure("POST", "/v2/models/loans/versions/1/infer") == (404, None)
    assert failure("GET", INFER) == failure("PUT", "/v2") == (405, None)
    assert strict_server.get("/v2x").json()["error"]["code"] == "not_found"
    monkeypatch.setattr(engine.deployment.model, "score", None)
    assert failure("POST", INFER) == (500, None)
    monkeypatch.setattr(engine.admission, "inputs", engine.settings.max_queue)
    assert failure("POST", INFER) == (503, "1")
    monkeypatch.setattr(engine.batcher, "alive", False)
    for probe in ("health/live", "health/ready", "models/loans/ready"):
        assert failure("GET", f"/v2/{probe}") == (503, "1")
    monkeypatch.setattr(engine, "check_alive", None)
    assert failure("GET", "/v2/health/live") == (500, None)


def test_a_caller_learns_whether_a_referral_was_stored():
    tensor = {"datatype": "BYTES", "shape": [1]}
    inputs = [tensor | {"name": name, "data": [str(value)]} for name, value in APPLICANT.items()]
    request = {"inputs": inputs, "outputs": [{"name": "abstained"}, {"name": "queued"}]}
    for room, is_stored in (("1000000", True), ("1", False)):
        flags = ("--keep-inputs", "--coverage", 0)
        with serve(LOANS_BUNDLE, *flags, DEMUR_MAX_KEPT_BYTES=room) as client:
            outputs = client.post("/v2/models/loans/infer", json=request).json()["outputs"]
        assert [each["data"] for each in outputs] == [[True], [is_stored]]
