import base64
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from demur import Predictor
from demur.engine.engine import Engine
from demur.engine.settings import Settings
from running import SAMPLES, metric, server_thread
from synthetic import APPLICANT, image_bytes, loans

SNEAKER = (SAMPLES / "sneaker.png").read_bytes()
BASE64 = base64.b64encode(SNEAKER).decode()
CURL_DEFAULT = {"content-type": "application/x-www-form-urlencoded"}
FIELDS = {
    *("id", "decision_id", "prediction", "abstained", "reason", "u_score", "mc_variance"),
    *("confidence", "candidates", "threshold", "audit", "warnings", "model_version"),
    *("policy_version", "queued"),
}


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {"image": BASE64}},
        {"json": {"image": f"data:image/png;base64,{BASE64}"}},
        {"json": {"image": base64.encodebytes(SNEAKER).decode()}},
        {"json": {"image": base64.urlsafe_b64encode(SNEAKER).decode().rstrip("=")}},
        {"content": json.dumps({"image": BASE64}), "headers": CURL_DEFAULT},
        {"content": SNEAKER, "headers": {"content-type": "image/png"}},
        {"content": SNEAKER, "headers": CURL_DEFAULT},
        {"content": SNEAKER},
        {"files": {"image": ("sneaker.png", SNEAKER)}},
        {"files": {"file": ("sneaker.png", SNEAKER)}},
    ],
)
def test_every_form_gives_the_same_decision(image_server, request_):
    [expected] = Predictor().predict([SNEAKER])
    reply = image_server.post("/predict", **request_).json()
    assert reply.keys() == FIELDS
    assert (reply["prediction"], reply["abstained"], reply["reason"]) == ("sneaker", False, None)
    assert reply["u_score"] == pytest.approx(expected.u_score, rel=1e-4)
    assert reply["mc_variance"] > 0


def test_an_abstention_withholds_the_prediction(image_server):
    response = image_server.post("/predict", content=(SAMPLES / "shirt.png").read_bytes())
    reply = response.json()
    assert response.status_code == 200
    assert (reply["prediction"], reply["abstained"], reply["reason"]) == (None, True, "uncertain")
    assert reply["u_score"] > reply["threshold"]
    probabilities = [candidate["probability"] for candidate in reply["candidates"]]
    assert len(probabilities) == 5
    assert probabilities == sorted(probabilities, reverse=True)
    assert probabilities[0] == reply["confidence"]


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {"image": BASE64, "id": "17", "details": True}},
        {"json": {"image": BASE64, "id": 17, "details": True}},
        {"content": SNEAKER, "params": {"id": "17", "details": "true"}},
        {"files": {"image": ("a.png", SNEAKER)}, "data": {"id": "17", "details": "true"}},
    ],
)
def test_id_and_details(image_server, request_):
    reply = image_server.post("/predict", **request_).json()
    assert reply.keys() == FIELDS | {"probabilities", "instance_weight"}
    assert reply["id"] == "17"
    assert len(reply["probabilities"]) == 10
    assert sum(reply["probabilities"].values()) == pytest.approx(1)
    assert 0 < reply["instance_weight"] < 1


def test_a_bad_instance_fails_alone_and_in_its_place(image_server):
    truncated = base64.b64encode(SNEAKER[:90]).decode()
    instances = [
        {"id": "a", "image": BASE64},
        {"id": "b", "image": truncated},
        {"id": "c", "image": BASE64, "details": True},
        {"id": "d", "picture": BASE64},
        7,
    ]
    results = image_server.post("/predict", json={"instances": instances}).json()["results"]
    assert [result["id"] for result in results] == ["a", "b", "c", "d", None]
    assert [result.get("prediction") for result in results[:3]] == ["sneaker", None, "sneaker"]
    assert ["probabilities" in result for result in results[:3]] == [False, False, True]
    assert results[1].keys() == results[3].keys() == results[4].keys() == {"id", "error"}
    assert "truncated" in results[1]["error"]["message"]
    assert image_server.post("/predict", json={"instances": []}).json() == {"results": []}


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"json": {"image": BASE64, "coverage": 1}}, 422, "coverage: unknown field"),
        ({"content": SNEAKER, "params": {"threshold": 1}}, 422, "threshold: unknown field"),
        ({"json": {"image": "https://example.invalid/secret.png"}}, 422, "no URL or path"),
        ({"json": {"image": str(SAMPLES / "sneaker.png")}}, 422, "no URL or path"),
        ({"json": {"features": {"secret": 1}}}, 422, "takes an image"),
        ({"json": {}}, 422, "exactly one of image and features"),
        ({"json": ["secret"]}, 422, "JSON object"),
        ({"content": b'{"image": "secret'}, 422, "not valid JSON"),
        ({"content": b"[" * 100_000}, 422, "not valid JSON"),
        ({"content": b""}, 422, "empty"),
        ({"content": b"%PDF-1.7 secret"}, 422, "PDF"),
        ({"content": SNEAKER, "headers": {"content-type": "application/json"}}, 422, "JSON"),
        ({"content": b"<secret/>", "headers": {"content-type": "text/xml"}}, 415, "Content-Type"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 422, "malformed"),
        ({"files": [("a", ("a", SNEAKER)), ("b", ("b", SNEAKER))]}, 422, "more than one file"),
        ({"json": {"instances": [{}] * 1025}}, 413, "at most 1024"),
    ],
)
def test_refusals_name_the_cause_and_echo_nothing(image_server, request_, status, cause):
    response = image_server.post("/predict", **request_)
    assert response.status_code == status
    assert response.json()["error"].keys() == {"code", "message"}
    assert cause in response.json()["error"]["message"]
    assert "secret" not in response.text


@pytest.mark.parametrize(
    "age", ["NaN", "Infinity", "1e999", "1e39", "9" * 400, "[39]", "true", '"old"']
)
def test_a_bad_number_is_refused_by_name(table_server, age):
    body = json.dumps({"features": APPLICANT}).replace("39", age)
    response = table_server.post("/predict", content=body)
    assert response.status_code == 422
    assert response.json()["error"]["message"].startswith("features.age: ")


def test_under_a_path_prefix_fastapis_own_route_does_the_same():
    with server_thread(Engine(Settings()), root_path="/models/a") as client:
        assert client.post("/predict", content=SNEAKER).json()["prediction"] == "sneaker"
        assert client.post("/predict", content=b"{").json()["error"]["code"] == "invalid_input"


def _noisy_images():
    random, pixels = np.random.default_rng(0), np.asarray(Image.open(SAMPLES / "shirt.png"))
    noisy = np.clip(pixels + random.normal(0, 12, (64, *pixels.shape)), 0, 255).astype(np.uint8)
    return [{"image": base64.b64encode(image_bytes(Image.fromarray(n))).decode()} for n in noisy]


@pytest.mark.parametrize("kind", ["image", "table"])
def test_64_inputs_at_once_each_get_the_answer_they_get_alone(request, kind):
    client = request.getfixturevalue(f"{kind}_server")
    bodies = _noisy_images() if kind == "image" else [{"features": r} for r in loans(64, seed=5)]

    def ask(body):
        return client.post("/predict", json=body).json()

    alone = [ask(body) for body in bodies]
    assert len({reply["u_score"] for reply in alone}) == 64
    with ThreadPoolExecutor(64) as threads:
        concurrent = list(threads.map(ask, bodies))
    batches = metric(client, "demur_batch_size_count")
    together = ask({"instances": bodies})["results"]
    assert metric(client, "demur_batch_size_count") < batches + 64

    for replies in (concurrent, together):
        for reply, expected in zip(replies, alone, strict=True):
            assert reply["prediction"] == expected["prediction"]
            for score in ("u_score", "mc_variance", "confidence"):
                assert math.isclose(reply[score], expected[score], abs_tol=1e-5)


def test_an_offer_of_http2_is_declined_and_the_body_read(table_server):
    """Java's HttpClient makes the offer by default."""
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEA"}
    body = b'{"features": {"age": 39, "income": 1, "job": "clerk", "branch": "007"}}'
    for content in (body, iter([body[:9], body[9:]]), body):
        assert table_server.post("/predict", content=content, headers=offer).json()["candidates"]
    assert table_server.get("/readyz", headers=offer).status_code == 200
