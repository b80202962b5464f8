import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event

from demur import Client
from demur.base.errors import SettingsError
from demur.contract.decision_ids import new_id
from demur.contract.review import Feedback
from demur.engine import review_desk
from demur.store.database import Database
from demur.store.names import claim_name
from demur.store.tables import metadata, policy_changes
from in_process import served_here
from running import FRAUD_BUNDLE, STORED, free_port, logged, serve, wait_until
from synthetic import APPLICANT


def test_migrations_that_race_give_the_declared_schema(database):
    with ThreadPoolExecutor(4) as threads:
        opened = list(threads.map(Database, [database] * 4))
    with opened[0].transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "demur_schema"})
        assert compare_metadata(context, metadata) == []
    for each in opened:
        each.close()


def as_stored(reply, stored):
    """Leave out the fields that replies have gained since, and the one that schemas have lost."""
    if isinstance(stored, dict):
        stored.pop("decimal_mark", None)
        return {name: as_stored(reply[name], value) for name, value in stored.items()}
    if isinstance(stored, list):
        return [as_stored(*pair) for pair in zip(reply, stored, strict=True)]
    return reply


@pytest.mark.parametrize(
    ("schema", "bundle"),
    [(1, STORED / "loans"), (2, FRAUD_BUNDLE), (3, STORED / "loans"), (4, STORED / "loans")],
)
def test_each_schema_opens_whole(schema, bundle, tmp_path):
    folder = STORED.with_name(f"database-schema-{schema}")
    copy = shutil.copy(folder / "demur.db", tmp_path)
    flags = ("--database", f"sqlite:///{copy}", "--coverage", 0.7)
    if schema >= 4:  # It was stored under a name, and not for a path.
        flags += ("--name", "loans")
    with serve(bundle, *flags, DEMUR_RETENTION_DAYS="36500") as client:
        for route, stored in json.loads((folder / "replies.json").read_text()).items():
            assert as_stored(client.get(route).json(), stored) == stored


def test_an_older_database_gets_its_queue_and_its_feed(tmp_path):
    copy = shutil.copy(STORED.with_name("database-schema-3") / "demur.db", tmp_path)
    with served_here(f"sqlite:///{copy}", retention_days=36_500, coverage=0.7) as client:
        decisions = logged(client)
        feed = client.get("/labels").json()["labels"]
        assert {(each["decision_id"], each["id"], each["label"]) for each in feed} == {
            (each["decision_id"], each["id"], each["label"]) for each in decisions if each["label"]
        }
        waiting = [
            each for each in logged(client, labelled=False) if each["abstained"] or each["audit"]
        ]
        reply = client.post("/review/next", json={"reviewer": "new"}).json()
        assert (reply["remaining"], reply["classes"][-1]) == (len(waiting), "fraud")
        assert reply["case"]["decision_id"] == waiting[0]["decision_id"]


def test_older_policies_and_undos_keep_their_meaning(database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("demur.store.database.SCHEMA", "3")
        old, id = Database(database), new_id("loans")
    with closing(old), old.transaction() as connection:
        connection.exec_driver_sql("INSERT INTO starts (name) VALUES ('loans')")
        connection.exec_driver_sql(
            """INSERT INTO policy_changes VALUES
            ('other', 1, '2026-01-01 00:00:00.000000', NULL, NULL, '{"max_error": 0.1}', '{}')"""
        )
        for number, said in enumerate(["'late', 'ana'", "'repaid', 'bo'", "NULL, 'ana'"], 1):
            connection.exec_driver_sql(
                f"INSERT INTO label_history VALUES ('loans', '{id}', {number}, {said}, NULL, "
                f"'review', FALSE, '2026-01-0{number} 00:00:00.000000')"
            )
        connection.exec_driver_sql(
            f"INSERT INTO labels VALUES ('loans', '{id}', 'late', '2026-01-01 00:00:00.000000', "
            "'late', FALSE, NULL)"
        )
    monkeypatch.setattr(review_desk, "_WRITING_TIME", timedelta(0))
    with served_here(database) as client:
        client.post("/feedback", json={"decision_id": id, "label": None}).raise_for_status()
        first, second = client.get("/labels").json()["labels"]
        with client.engine.storage.database.transaction() as connection:
            policy = (
                connection.execute(policy_changes.select().filter_by(name="other")).one().policy
            )
    assert policy == {"max_error": 0.1, "bound": "band", "audit_rate": 0}
    assert (first["label"], first["reviewer"], second["label"]) == ("late", "ana", None)
    assert first["time"] == "2026-01-01T00:00:00Z"


def test_a_name_belongs_to_a_path_unless_it_is_given(database):
    with closing(Database(database)) as store:
        first, second = (claim_name(store, None, Path(f"/{at}/model")) for at in "ab")
        assert first == "model" != second
        assert claim_name(store, None, Path("/b/../b/model")) == second
        assert claim_name(store, "model", Path("/c/other")) == "model"
        assert claim_name(store, None, Path("/a/model")) == "model"
        assert claim_name(store, "prod", Path("/a/model")) != claim_name(store, None, Path("/prod"))


@pytest.mark.slow
def test_a_replica_waits_while_another_migrates(database):
    with closing(Database(database)) as first, ThreadPoolExecutor(1) as replica:
        with first.exclusive():
            second = replica.submit(Database, database)
            time.sleep(4)
        second.result().close()


@pytest.mark.slow
def test_postgres_is_set_up_whatever_its_defaults(postgres):
    latin = postgres.new_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    with pytest.raises(SettingsError, match="encoding is LATIN1"):
        Database(latin)

    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as admin:
        name = admin.info.dbname
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    with served_here(url) as client, psycopg.connect(url) as other:
        storage = client.engine.storage
        with storage.database.transaction() as connection:
            level = connection.exec_driver_sql("SHOW transaction_isolation").scalar()
        assert level == "read committed"
        other.execute("LOCK TABLE events")
        assert client.get("/labels").status_code == 503
        waiting = (
            "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'events'::regclass"
        )
        wait_until(lambda: other.execute(waiting).fetchone() == (0,), 10)


def test_a_newer_schema_is_refused(database):
    opened = Database(database)
    with opened.transaction() as connection:
        connection.exec_driver_sql("UPDATE demur_schema SET version_num = '99'")
    opened.close()
    with pytest.raises(SettingsError, match="schema 99, newer"):
        Database(database)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hunter2.db", "not a URL"),
        ("mysql://me:hunter2@127.0.0.1/db", "neither"),
        ("sqlite://", "neither"),
        ("sqlite:///{text}", "not a database"),
        ("sqlite:///{text}/demur.db", "cannot make a folder"),
        ("postgres://me:hunter2@127.0.0.1:{port}/db?password=hunter2", "connection failed"),
    ],
)
def test_a_bad_address_is_explained_without_its_password(address, cause, tmp_path):
    (text := tmp_path / "notes.txt").write_text("Not a database. " * 50)
    with pytest.raises(SettingsError, match=cause) as caught:
        Database(address.format(text=text, port=free_port()))
    assert "hunter2" not in str(caught.value)
    assert text.read_text() == "Not a database. " * 50


def steps_of(work, storage):
    """Those of SQLite's machine, which unlike time are the same at every run."""

    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.append(threading.get_ident()), 10)

    steps = []
    event.listen(storage.database.file.engine, "checkout", count)
    work(storage)
    event.remove(storage.database.file.engine, "checkout", count)
    return steps.count(threading.get_ident())


def test_counting_audits_reads_no_referral():
    def count(storage):
        storage.audits.counts(storage.retention.kept_since(), storage.retention.kept_since())

    with served_here(coverage=0, keep_inputs=True) as client, Client(client.base_url) as sender:
        sender.predict([APPLICANT] * 500)
        assert steps_of(count, client.engine.storage) < 50


def test_a_reviewers_work_does_not_grow_with_the_log():
    def turn(storage):
        reviewer = next(reviewers)
        claimed = storage.queue.claim(reviewer, [], None, storage.retention.kept_since())
        label = Feedback(id=claimed.case.id, label=reviewer, reviewer=reviewer, new_class=True)
        storage.labels.add({"": label}, [], None)

    reviewers = iter(["ana", "bo"])
    with (
        served_here(coverage=0, keep_inputs=True, second_opinion=1e-9) as client,
        Client(client.base_url) as sender,
    ):
        sender.predict([APPLICANT] * 10, ids=range(10))
        few = steps_of(turn, client.engine.storage)
        sender.predict([APPLICANT] * 2000, ids=range(10, 2010))
        sender.send_feedback(dict.fromkeys(range(1, 1000), "late"), by="id")
        assert steps_of(turn, client.engine.storage) < 1.5 * few
