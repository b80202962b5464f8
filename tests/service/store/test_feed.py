"""Labels on their way to and from a team's own systems: the feed, the webhook, ids and names."""

import base64
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from standardwebhooks import Webhook

from demur import Client
from demur.base.errors import SettingsError
from demur.engine import webhook
from demur.engine.settings import Settings
from demur.store import retention
from in_process import served_here
from programs import nginx
from running import ROOT, decide, logged, metric, wait_until
from synthetic import APPLICANT, loans

SECRET = "whsec_" + base64.b64encode(b"twenty-four random bytes").decode()


def give(client, label, **fields):
    return client.post("/feedback", json={"label": label} | fields)


def ask(client, id, row=APPLICANT):
    return client.post("/predict", json={"id": id, "features": row}).json()


@contextmanager
def listening(handle):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers = handle(self.path, dict(self.headers), body)
            self.send_response(status)
            for name, value in (headers | {"content-length": "0"}).items():
                self.send_header(name, value)
            self.end_headers()

        do_GET = do_POST  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Receiver:
    def __init__(self):
        self.status, self.seconds, self.tries, self.taken = 204, 0, [], []

    def __call__(self, path, headers, body):
        event, status = Webhook(SECRET).verify(body, headers), self.status
        self.tries.append((path, headers["webhook-id"]))
        time.sleep(self.seconds)
        if status == 204:
            self.taken.append(event)
        return status, {"location": "/elsewhere"}


def test_the_feed_tells_of_labels_corrections_and_undos_in_order(database):
    with served_here(database, coverage=0) as server, Client(server.base_url) as client:
        start = client.get_labels()
        a, b = (each.decision_id for each in client.predict([APPLICANT] * 2, ids=["A", "B"]))
        client.send_feedback({b: "late"}, reviewer="ana")
        client.send_feedback({a: "late", b: "repaid"}, reviewer="bo")
        client.send_feedback({a: "late"}, reviewer="bo")
        client.take_back_label(a, reviewer="bo")
        first = client.get_labels(after=start.next, limit=3)
        rest = client.get_labels(after=first.next)
        assert [(each.id, each.label, each.reviewer) for each in first.labels + rest.labels] == [
            ("B", "late", "ana"),
            ("A", "late", "bo"),
            ("B", "repaid", "bo"),
            ("A", None, "bo"),
        ]
        end = client.get_labels(after=rest.next, wait=0.01)
        assert (start.labels, end.labels, end.next) == ([], [], rest.next)
        assert "has not come so far" in server.get("/labels?after=99").text


def test_a_follower_misses_no_label_that_two_replicas_take(database):
    with served_here(database, coverage=0) as one, served_here(database, coverage=0) as other:
        ids, seen, after = [d["decision_id"] for d in decide(one, [APPLICANT] * 60)], [], ""
        with ThreadPoolExecutor(6) as reviewers:
            done = reviewers.map(
                lambda id, c: give(c, "late", decision_id=id), ids, [one, other] * 30
            )
            deadline = time.monotonic() + 60
            while len(seen) < len(ids) and time.monotonic() < deadline:
                feed = other.get("/labels", params={"after": after, "limit": 7}).json()
                seen, after = seen + [each["decision_id"] for each in feed["labels"]], feed["next"]
            assert all(reply.is_success for reply in done)
    assert sorted(seen) == sorted(ids)


def test_repeats_make_one_case_that_is_labelled_by_the_callers_id(database):
    policy = '{"coverage": 1, "audit_rate": 1}'
    with served_here(database, policy=policy, keep_inputs=True) as client:
        sent = [ask(client, "T-1")["decision_id"] for _ in range(3)]
        assert client.post("/review/next", json={"reviewer": "ana"}).json()["remaining"] == 1
        assert client.get(f"/decisions/{sent[2]}/input").json() == {"features": APPLICANT}
        assert give(client, "late", id="T-1").json() == {"stored": 3}
        sent.append(ask(client, "T-1")["decision_id"])
        assert [each["label"] for each in logged(client)] == ["late"] * 4
        assert [each["decision_id"] for each in client.get("/labels").json()["labels"]] == sent
        give(client, "repaid", decision_id=sent[1])
        assert [each["label"] for each in logged(client)] == ["repaid"] * 4
        quality = client.get("/quality").json()
        assert (quality["audited"]["labelled"], quality["backlog"]["cases"]) == (1, 0)
        assert len(client.get("/review/export").json()["cases"]) == 1

        client.delete(f"/decisions/{sent[3]}/input")
        assert client.get(f"/decisions/{sent[0]}/input").status_code == 404
        ask(client, "T-1", APPLICANT | {"age": 50})
        assert give(client, "late", id="T-1").status_code == 409
        assert give(client, "late").status_code == 422


def test_a_repeat_has_no_second_chance_of_an_audit():
    with served_here(policy='{"coverage": 1, "audit_rate": 0.5}') as client:
        instances = [{"id": str(n), "features": APPLICANT} for n in range(200)]
        replies = [client.post("/predict", json={"instances": instances}).json() for _ in range(2)]
    first, second = ([each["audit"] for each in reply["results"]] for reply in replies)
    assert first == second
    assert 70 < sum(first) < 130


def test_a_webhook_that_fails_loses_nothing_through_a_restart(database, monkeypatch):
    monkeypatch.setattr(webhook, "_REPLY_SECONDS", 0.3)
    monkeypatch.setattr(webhook, "_FIRST_PAUSE_SECONDS", 0.01)
    with listening(receiver := Receiver()) as url:
        settings = {"coverage": 0, "webhook_url": f"{url}/hook", "webhook_secret": SECRET}
        with served_here(database, **settings) as client:
            receiver.status, receiver.seconds = 307, 0.5
            for id in "ABC":
                give(client, "late", decision_id=ask(client, id)["decision_id"], reviewer="ana")
            wait_until(lambda: len(receiver.tries) > 1)
            receiver.seconds = 0
            wait_until(lambda: len(receiver.tries) > 3)
            assert metric(client, "demur_webhook_lag_seconds") > 0.3
        assert [path for path, _ in set(receiver.tries)] == ["/hook"]
        receiver.status = 204
        monkeypatch.undo()
        with served_here(database, **settings) as one, served_here(database, **settings) as other:
            for id, client in zip("DEFG", [one, other] * 2, strict=True):
                give(client, "late", decision_id=ask(client, id)["decision_id"])
            wait_until(lambda: len(receiver.taken) >= 7)
            wait_until(lambda: metric(one, "demur_webhook_lag_seconds") == 0)
            feed = one.get("/labels").json()["labels"]
    assert [(e["type"], e["data"]) for e in receiver.taken] == [("case.labelled", e) for e in feed]


def test_the_webhook_outlives_a_quiet_month(monkeypatch):
    monkeypatch.setattr(retention, "_ABANDONED_WEBHOOK_DAYS", 1 / 86_400)
    monkeypatch.setattr(webhook, "_RENEWAL_SECONDS", 0.1)
    with (
        listening(receiver := Receiver()) as url,
        served_here(coverage=0, webhook_url=url, webhook_secret=SECRET) as client,
    ):
        time.sleep(1.1)
        client.engine.storage.retention.expire()
        give(client, "late", decision_id=ask(client, "A")["decision_id"])
        wait_until(lambda: receiver.taken, 10)


def test_an_outcome_that_comes_when_it_is_due_counts_after_the_inputs_have_gone():
    periods = {"retention_days": 1e-6, "label_retention_days": 1}
    with served_here(policy='{"coverage": 1, "audit_rate": 1}', **periods) as client:
        id = ask(client, "A")["decision_id"]
        wait_until(lambda: client.get(f"/decisions/{id}/label").json()["state"] == "expired")
        give(client, "late", id="A").raise_for_status()
        assert client.get("/quality").json()["audited"]["labelled"] == 1


def test_the_webhook_tells_of_a_case_that_expires():
    with listening(receiver := Receiver()) as url:
        settings = {"webhook_url": url, "webhook_secret": SECRET, "retention_days": 1e-5}
        with served_here(coverage=0, keep_inputs=True, **settings) as client:
            id = ask(client, "A")["decision_id"]
            [event] = wait_until(lambda: receiver.taken, 30)
            assert client.get(f"/decisions/{id}/label").json()["state"] == "expired"
    assert (event["type"], event["data"]["id"]) == ("case.expired", "A")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"webhook_url": "http://127.0.0.1/"}, "needs DEMUR_WEBHOOK_SECRET"),
        ({"webhook_url": "hunter2", "webhook_secret": SECRET}, "must be like https"),
        ({"webhook_url": "http://127.0.0.1/", "webhook_secret": "hunter2"}, "whsec_"),
        ({"reviewer_header": "X-Reviewer"}, "needs DEMUR_REVIEW_KEY"),
    ],
)
def test_settings_that_cannot_work_are_refused(given, cause):
    with pytest.raises(SettingsError, match=cause) as caught:
        Settings.from_flags(**given)
    assert "hunter2" not in str(caught.value)


def test_the_guides_proxy_names_the_reviewer():
    """nginx is real, and a stand-in signs people in as oauth2-proxy's `/oauth2/auth` does."""

    def sign_in(path, headers, _):
        name = {"session=1": "zoë@example.com".encode().decode("latin-1")}.get(
            headers.get("Cookie")
        )
        return (202, {"X-Auth-Request-Email": name}) if name else (401, {})

    keys = {"review_key": "REVIEW_KEY", "admin_key": "admin", "reviewer_header": "X-Reviewer"}
    [guide] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/integration.md").read_text(), re.S)
    with served_here(coverage=0, **keys) as client, listening(sign_in) as signer:
        guide = guide.replace("http://127.0.0.1:4180", signer)
        guide = guide.replace("http://127.0.0.1:8000", str(client.base_url).rstrip("/"))
        id = ask(client, "A")["decision_id"]
        with nginx(client.base_url, locations=guide) as url, httpx.Client(trust_env=False) as http:
            assert not http.get(f"{url}/review/reviewer").is_success
            http.headers = {"Cookie": "session=1", "x-reviewer": "bo"}
            assert http.get(f"{url}/review").is_success
            assert http.get(f"{url}/review/reviewer").json() == {"reviewer": "zoë@example.com"}
            assert http.post(f"{url}/review/next", json={}).json()["case"]["decision_id"] == id
            feedback = {"decision_id": id, "label": "late", "reviewer": "bo"}
            elsewhere = {"sec-fetch-site": "cross-site"}
            assert http.post(f"{url}/feedback", json=feedback, headers=elsewhere).status_code == 403
            http.post(f"{url}/feedback", json=feedback).raise_for_status()

        client.headers = {"x-reviewer": "cy"}
        assert give(client, "repaid", decision_id=id).status_code == 401
        assert client.get("/quality").json()["reviewers"] is None
        client.headers = {"x-reviewer": "cy", "authorization": "Bearer admin"}
        give(client, "repaid", decision_id=id)
        client.headers = {"authorization": "Bearer REVIEW_KEY"}
        assert give(client, "late", decision_id=id, reviewer="bo").status_code == 403
        history = client.get(f"/decisions/{id}").json()["labels"]
        assert [each["reviewer"] for each in history] == ["zoë@example.com", None]


def test_the_guides_outcomes_need_no_reviewer(capsys):
    program = re.findall(r"```python\n(.*?)```", (ROOT / "docs/integration.md").read_text(), re.S)[
        0
    ]
    rows = loans(300, seed=1)
    given = {
        "rows": rows,
        "ids": range(300),
        "outcomes": {n: r["outcome"] for n, r in enumerate(rows)},
    }
    with served_here() as client:
        exec(program.replace("http://localhost:8000", str(client.base_url)), given)
        answers = [(d, r) for d in logged(client, abstained=False) for r in [rows[int(d["id"])]]]
        assert client.get("/quality").json()["backlog"]["cases"] == 0
    error = sum(d["prediction"] != row["outcome"] for d, row in answers) / len(answers)
    assert float(capsys.readouterr().out) == pytest.approx(error)
