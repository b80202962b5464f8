import math
import sqlite3
from contextlib import closing

import pytest
from scipy.stats import binomtest

from demur.store import tables
from demur.store.database import Database
from demur.store.retention import Retention
from running import LOANS_BUNDLE, decide, logged, metric, serve, wait_until
from synthetic import APPLICANT, loans

ROWS = loans(1500, seed=4)


def label(client, pairs, **more):
    items = [{"decision_id": d["decision_id"], "label": row["outcome"]} | more for d, row in pairs]
    assert client.post("/feedback", json={"items": items}).json() == {"stored": len(items)}


def test_live_error_comes_from_labelled_audits_alone(database):
    with serve(LOANS_BUNDLE, "--database", database) as client:
        weighted, answers = 0, 0
        for rate in (0.5, 0.1):
            client.put("/policy", json={"coverage": 0.9, "audit_rate": rate}).raise_for_status()
            pairs = list(zip(decide(client, ROWS), ROWS, strict=True))
            audits = [(d, row) for d, row in pairs if d["audit"]]
            assert not any(d["abstained"] for d, _ in audits)
            assert len(audits) == pytest.approx(rate * 0.9 * len(ROWS), abs=100)

            label(client, [(d, {"outcome": "late"}) for d, _ in pairs[:500] if not d["audit"]])
            unknown = client.get("/quality").json()["audited"]
            assert (unknown["error"], unknown["pending"]) == (None, len(audits))
            assert math.isnan(metric(client, "demur_audited_error", scope="policy"))

            done, waiting = audits[:-10], audits[-10:]
            label(client, [(d, {"outcome": "late"}) for d, _ in done])
            label(client, done)  # Corrects the labels above.
            pending = logged(client, audited=True, labelled=False)[-10:]
            assert [d["decision_id"] for d in pending] == [d["decision_id"] for d, _ in waiting]
            wrong = sum(d["prediction"] != row["outcome"] for d, row in done)
            interval = binomtest(wrong, len(done)).proportion_ci()
            quality = client.get("/quality").json()
            assert quality["audited"] == pytest.approx(
                {"error": wrong / len(done), "lower": interval.low, "upper": interval.high}
                | {"sampled": len(audits), "labelled": len(done), "pending": 10}
                | {"overdue": 0, "assisted": 0}
            )
            assert quality["audited_last_day"] == quality["audited"]
            assert metric(client, "demur_audits", scope="policy", state="labelled") == len(done)
            weighted, answers = (
                weighted + wrong / len(done) * len(audits) / rate,
                answers + len(audits) / rate,
            )

        assert [each["policy_version"] for each in quality["history"]] == [None, 2, 3]
        assert quality["history"][0]["audited"]["error"] == pytest.approx(weighted / answers)
        assert "hunter2" not in client.log()


def test_the_log_holds_each_decision_and_no_input(database):
    with serve(LOANS_BUNDLE, "--database", database) as client:
        decisions = decide(client, ROWS)
        odd = {"id": "'); DROP TABLE decisions; %s ?\0", "features": ROWS[0] | {"job": "spy"}}
        client.post("/predict", json=odd).raise_for_status()
        client.post("/predict", json={"features": ROWS[0]})
        *entries, odd_entry, repeat = logged(client)
        for entry, decision in zip(entries, decisions, strict=True):
            shared = entry.keys() & decision.keys()
            assert len(shared) == 12
            assert {name: entry[name] for name in shared} == {n: decision[n] for n in shared}
        assert odd_entry["id"] == odd["id"].replace("\0", "\ufffd")
        assert repeat["input_hash"] == entries[0]["input_hash"] != odd_entry["input_hash"]
        abstained = [entry for entry in logged(client) if entry["abstained"]]
        assert logged(client, abstained=True) == abstained != []
        assert "spy" not in client.log() + str(odd_entry)


def test_bad_feedback_names_its_place_and_stores_nothing(table_server):
    [decision] = decide(table_server, [APPLICANT])
    good = {"decision_id": decision["decision_id"], "label": "late"}
    earlier = logged(table_server, labelled=True)  # Other tests share this server.
    for change, status, cause in [
        ({"decision_id": "0" * 32}, 404, "items.1.decision_id"),
        ({"decision_id": decision["decision_id"][:-1]}, 404, "items.1.decision_id"),
        ({"decision_id": "é"}, 404, "items.1.decision_id"),
        ({"label": "Repayed"}, 422, "did you mean 'repaid'?"),
        ({"label": " "}, 422, "items.1.label"),
        ({"label": "\0", "new_class": True}, 422, "items.1.label"),
    ]:
        reply = table_server.post("/feedback", json={"items": [good, good | change]})
        assert (reply.status_code, cause in reply.text) == (status, True), reply.text
    assert logged(table_server, labelled=True) == earlier
    table_server.post("/feedback", json=good | {"label": "fraud", "new_class": True})
    added = [entry for entry in logged(table_server, labelled=True) if entry not in earlier]
    assert [entry["label"] for entry in added] == ["fraud"]
    assert table_server.get("/decisions?labeled=false").status_code == 422


def test_with_the_log_off_nothing_pretends_to_review():
    with serve(LOANS_BUNDLE, DEMUR_DECISION_LOG="false") as client:
        [decision] = decide(client, [APPLICANT])
        feedback = {"decision_id": decision["decision_id"], "label": "late"}
        for reply in (client.get("/decisions"), client.post("/feedback", json=feedback)):
            assert reply.json()["error"]["code"] == "decision_log_off"
        assert client.put("/policy", json={"coverage": 1, "audit_rate": 1}).status_code == 422


@pytest.mark.slow
def test_a_database_that_takes_no_writes_shows_as_down(tmp_path):
    with serve(LOANS_BUNDLE, "--database", f"sqlite:///{tmp_path}/db") as client:
        with closing(sqlite3.connect(tmp_path / "db", timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            decide(client, [APPLICANT])
            wait_until(lambda: metric(client, "demur_database_up") == 0)
            assert client.get("/quality").json()["traffic"]["decisions"] == 1
        wait_until(lambda: metric(client, "demur_database_up") == 1)
        assert len(logged(client)) == 1


def test_complaints_and_late_audits_claim_only_what_is_known():
    with serve(LOANS_BUNDLE, "--policy", '{"coverage": 0.8, "audit_rate": 0.3}') as client:
        audits = [(d, row) for d, row in zip(decide(client, ROWS), ROWS, strict=True) if d["audit"]]
        wrong = [(d, row) for d, row in audits if d["prediction"] != row["outcome"]]
        backlog = client.get("/quality").json()["backlog"]["cases"]

        label(client, wrong, source="complaint")
        quality = client.get("/quality").json()
        assert (quality["audited"]["error"], quality["audited"]["pending"]) == (None, len(audits))
        assert quality["backlog"]["cases"] == backlog == metric(client, "demur_review_backlog")

        label(client, wrong)  # As a caller does who knows nothing of `source`.
        audited = client.get("/quality").json()["audited"]
        assert audited["lower"] < len(wrong) / len(audits) < audited["upper"]

        label(client, audits, assisted=True)
        audited = client.get("/quality").json()["audited"]
        assert (audited["overdue"], audited["assisted"]) == (0, len(audits))
        assert audited["error"] == pytest.approx(len(wrong) / len(audits))


def test_an_audit_falls_overdue_with_time():
    policy = '{"coverage": 1, "audit_rate": 1}'
    with serve(LOANS_BUNDLE, "--policy", policy, DEMUR_AUDIT_DUE_HOURS="1e-9") as client:
        first, *_ = decide(client, [APPLICANT] * 50)
        label(client, [(first, {"outcome": first["prediction"]})])
        audited = client.get("/quality").json()["audited"]
        assert (audited["overdue"], audited["lower"], audited["upper"] > 0.99) == (49, 0, True)


def test_an_auditor_finds_a_decision_and_every_label_that_it_has_had(database):
    with serve(LOANS_BUNDLE, "--database", database, "--coverage", 0.5) as client:
        decide(client, ROWS[:20])
        body = {"id": "A/17 é", "features": APPLICANT | {"job": "spy"}}
        decision = client.post("/predict", json=body).json()
        client.put("/policy", json={"coverage": 0.9})
        route = f"/decisions/{decision['decision_id']}"

        def give(label, **fields):
            feedback = {"decision_id": decision["decision_id"], "label": label} | fields
            client.post("/feedback", json=feedback).raise_for_status()
            return client.get(f"{route}/label").json()["label"]

        assert client.get(f"{route}/label").json() == {"label": None, "state": "pending"}
        assert give("late", reviewer="ana", note="see file") == "late"
        assert give("late", reviewer="ana", note="see file") == "late"  # After a lost reply.
        assert give("repaid", reviewer="bo", assisted=True) == "repaid"
        assert give(None, reviewer="bo") == "late"
        record = client.get(route).json()
        assert [
            (each["label"], each["reviewer"], each["assisted"]) for each in record["labels"]
        ] == [
            ("late", "ana", False),
            ("repaid", "bo", True),
            (None, "bo", False),
        ]
        assert (record["label"], record["policy"]) == ("late", {"coverage": 0.5})
        assert record["warnings"] == decision["warnings"] != []
        assert give(None) is None

        for filters in ({"id": body["id"]}, {"since": record["time"]}):
            assert [each["id"] for each in logged(client, **filters)] == [body["id"]]
        assert len(logged(client, until=record["time"])) == 20
        assert client.get(f"/decisions/{'0' * 32}").status_code == 404


def stored_rows(database):
    with closing(Database(database)) as store, store.transaction() as connection:
        kinds = (tables.decisions, tables.labels, tables.label_history, tables.inputs)
        return [len(connection.execute(table.select()).all()) for table in kinds]


@pytest.mark.parametrize("name", ["loans", "renamed"])
def test_old_decisions_are_deleted_under_any_name(database, name):
    flags = (LOANS_BUNDLE, "--database", database, "--keep-inputs", "--coverage", 0)
    with serve(*flags) as client:
        [decision] = decide(client, [APPLICANT])
        label(client, [(decision, ROWS[0])])
    assert stored_rows(database) == [1, 1, 1, 1]
    if name != "loans":
        with closing(Database(database)) as store:
            Retention(store, name, 1e-9, 1e-9).expire()
            assert stored_rows(database) == [1, 1, 1, 1]  # Each has its own periods.
            Retention(store, "loans", 1e-9, 1e-9).store()
    with serve(*flags, "--name", name, DEMUR_RETENTION_DAYS="1e-9") as client:
        wait_until(lambda: stored_rows(database) == [0, 0, 0, 0])
        feedback = {"decision_id": decision["decision_id"], "label": "late"}
        late = client.post("/feedback", json=feedback).json()["error"]["message"]
        assert ("kept for" if name == "loans" else "no such decision") in late
