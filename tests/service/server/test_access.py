import pytest

from demur.engine.engine import Engine
from demur.engine.settings import Settings
from running import LOANS_BUNDLE, serve, server_thread
from synthetic import APPLICANT


def statuses(client, key=None):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    return {
        "predict": client.post("/predict", json={"features": APPLICANT}, headers=headers),
        "model": client.get("/model", headers=headers),
        "read policy": client.get("/policy", headers=headers),
        "change policy": client.put("/policy", json={"coverage": 0.5}, headers=headers),
        "history": client.get("/policy/history", headers=headers),
        "reload": client.post("/model/reload", headers=headers),
        "decisions": client.get("/decisions", headers=headers),
        "feedback": client.post("/feedback", json={"items": []}, headers=headers),
        "inputs": client.post("/review/inputs", json={"decision_ids": []}, headers=headers),
        "quality": client.get("/quality", headers=headers),
        "probe": client.get("/readyz", headers=headers),
        "metrics": client.get("/metrics", headers=headers),
    }


def allowed(client, key=None):
    responses = statuses(client, key)
    assert {response.status_code for response in responses.values()} <= {200, 401}
    return {name for name, response in responses.items() if response.is_success}


def test_each_key_opens_its_routes():
    keys = {f"DEMUR_{kind.upper()}_KEY": f"{kind}-key" for kind in ("admin", "review", "api")}
    with serve(LOANS_BUNDLE, **keys) as client:
        always = {"probe", "metrics"}
        reading = always | {"predict", "model", "read policy", "quality"}
        reviewing = always | {"decisions", "feedback", "inputs", "quality"}
        assert allowed(client) == allowed(client, "wrong") == always
        assert allowed(client, "api-key") == reading
        assert allowed(client, "review-key") == reviewing
        assert allowed(client, "admin-key") == set(statuses(client))
        assert "-key" not in client.log()


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://example.invalid"},
        {"origin": "null"},
        {"host": "example.invalid"},
        {"x-forwarded-for": "127.0.0.1"},
        {"forwarded": "for=127.0.0.1"},
    ],
)
def test_without_a_key_only_a_direct_local_caller_changes_the_policy(table_server, headers):
    assert table_server.put("/policy", json={"coverage": 1}, headers=headers).status_code == 403
    assert table_server.get("/policy").json()["policy"] == {"coverage": 0.8}
    own_page = {"origin": str(table_server.base_url).rstrip("/")}
    assert table_server.put("/policy", json={"coverage": 1}, headers=own_page).status_code == 200


def test_without_a_key_a_public_service_has_no_admin():
    # Only the setting says so: the test's own socket is on loopback.
    with server_thread(Engine(Settings(bundle=LOANS_BUNDLE, host="0.0.0.0"))) as client:
        responses = statuses(client)
    assert responses["predict"].status_code == 200
    for route in ("change policy", "history", "reload", "decisions", "feedback"):
        assert responses[route].status_code == 403
    assert "DEMUR_ADMIN_KEY" in responses["history"].text
