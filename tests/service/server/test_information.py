import math
import re

import pytest

from demur.base import errors
from demur.engine.settings import Settings
from running import LOANS_BUNDLE, ROOT, decide, metric, serve
from synthetic import APPLICANT, loans

ROWS = loans(600, seed=9)


def test_model_describes_what_to_send(table_server):
    model = table_server.get("/model").json()
    assert (model["name"], model["classes"]) == ("loans", ["defaulted", "late", "repaid"])
    columns = {column["name"]: column["type"] for column in model["input"]["columns"]}
    assert columns == {"age": "number", "income": "number", "job": "category", "branch": "category"}
    coverages = [point["coverage"] for point in model["risk_coverage"]]
    assert len(coverages) == 20
    assert coverages == sorted(coverages)


def test_the_openapi_schema_is_whole(table_server):
    assert table_server.get("/docs").status_code == 200
    response = table_server.get("/openapi.json")
    schema = response.json()
    assert {"/predict", "/policy", "/model", "/healthz", "/readyz"} <= schema["paths"].keys()
    forms = schema["paths"]["/predict"]["post"]["requestBody"]["content"]
    assert forms.keys() == {"application/json", "multipart/form-data", "image/*"}
    references = set(re.findall(r'"\$ref":"([^"]+)"', response.text))
    assert references
    assert references <= {f"#/components/schemas/{n}" for n in schema["components"]["schemas"]}


def test_metrics_before_traffic_and_for_unknown_routes():
    with serve(LOANS_BUNDLE, "--coverage", "0.6", DEMUR_MAX_ERROR="0.2") as client:
        assert math.isnan(metric(client, "demur_coverage"))
        assert metric(client, "demur_coverage_target") == 0.6
        assert client.get("/made-up").json()["error"]["code"] == "not_found"
        assert client.get("/predict").json()["error"]["code"] == "method_not_allowed"
        assert metric(client, "demur_request_duration_seconds_count", route="/predict") == 1
        text = client.get("/metrics").text
        assert re.search(r"on (cpu|cuda): \w+", client.log())
    assert "made-up" not in text
    assert 'demur_predictions_total{outcome="abstained"} 0.0' in text
    for histogram in ("u_score", "mc_variance", "batch_size", "request_duration_seconds"):
        assert f"# TYPE demur_{histogram} histogram" in text


def test_without_the_key_nothing_tells_the_columns_or_their_values(table_server):
    assert "branch" in table_server.get("/openapi.json").text
    with serve(LOANS_BUNDLE, DEMUR_API_KEY="key", DEMUR_ADMIN_KEY="admin") as client:
        key = {"authorization": "Bearer key"}
        client.post("/predict", json={"features": APPLICANT | {"branch": "new"}}, headers=key)
        opened = set()
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            for method in methods:
                reply = client.request(method, re.sub("{.+?}", "loans", path), content="{")
                assert "branch" not in reply.text
                assert (reply.status_code == 401) == ("security" in methods[method])
                if reply.status_code != 401:
                    opened.add(path.rpartition("/")[2])
        assert opened == {"healthz", "readyz", "metrics", "live", "ready"}
        assert not re.search("branch|clerk", client.get("/openapi.json").text)
        assert client.get("/v2", headers=key).json()["name"] == "demur"


def test_histograms_are_those_of_the_decisions():
    with serve(LOANS_BUNDLE) as client:
        scores = [each["u_score"] for each in decide(client, ROWS[:200])]
        assert metric(client, "demur_u_score_sum") == pytest.approx(sum(scores))
        assert (
            metric(client, "demur_u_score_count") == metric(client, "demur_batch_size_sum") == 200
        )
        for bound in ("0.01", "0.1", "1.0", "+Inf"):
            below = sum(score <= float(bound) for score in scores)
            assert metric(client, "demur_u_score_bucket", le=bound) == below


def test_quality_names_the_fields_whose_warnings_have_risen():
    with serve(LOANS_BUNDLE) as client:
        decide(client, ROWS[:600])
        traffic = client.get("/quality").json()["traffic"]
        assert (traffic["has_drifted"], traffic["risen_warnings"]) == (False, [])
        decide(client, [row | {"age": None, "job": "spy"} for row in ROWS[:300]])
        decide(client, [row | {"age": 3900} for row in ROWS[:100]])
        traffic = client.get("/quality").json()["traffic"]
        risen = {(each["field"], each["code"]): each["share"] for each in traffic["risen_warnings"]}
        assert risen.keys() == {
            ("age", "unseen_missing"),
            ("job", "unseen_category"),
            ("age", "out_of_range"),
        }
        assert risen["job", "unseen_category"] == 0.3
        assert metric(client, "demur_risen_warnings") == 2


def test_the_manual_lists_every_route_setting_error_and_metric():
    def pages(*names):
        return "".join((ROOT / "docs" / f"{name}.md").read_text() for name in names)

    with serve(LOANS_BUNDLE, "--max-error", 0.2) as client:
        paths = client.get("/openapi.json").json()["paths"]
        metrics = set(re.findall(r"# TYPE (demur_\w+)", client.get("/metrics").text))
    assert set(re.findall(r"`(demur_\w+[a-z])[`{]", pages("monitoring"))) == metrics
    routes = set(re.findall(r"(?m)^\| `[A-Z]+ (/[^`?]*)", pages("http"))) | {"/readyz"}
    assert routes - {"/"} == {path for path in paths if not path.startswith("/v2")}
    settings = set(re.findall(r"`DEMUR_(\w+)`", pages("serving", "limits")))
    assert settings - {"MAX_PIXELS"} == {name.upper() for name in Settings.model_fields}
    codes = {each.code for each in vars(errors).values() if hasattr(each, "code")}
    assert codes <= set(re.findall(r"`(\w+)`", pages("limits")))


@pytest.mark.parametrize("body", ["", "null", "[]", "7", "{", '{"x": 1}'])
def test_a_body_that_fits_no_model_is_refused_in_our_words(table_server, body):
    for method, path in (("PUT", "/policy"), ("POST", "/feedback"), ("POST", "/review/next")):
        reply = table_server.request(method, path, content=body)
        assert reply.status_code == 422
        assert reply.json()["error"]["code"].startswith("invalid_")
