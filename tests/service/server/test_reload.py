import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from demur import Client
from demur.bundle import default_bundle_path, read_bundle, write_bundle
from in_process import served_here
from running import LOANS_BUNDLE, SAMPLES, STORED, decide, demur, logged, serve, wait_until
from synthetic import loans

SHAPES = STORED / "shapes"
IMAGE = (SAMPLES / "bag.png").read_bytes()


@pytest.fixture
def current(tmp_path):
    point(tmp_path / "current", default_bundle_path())
    return tmp_path / "current"


def point(link, bundle):
    link.with_name("next").symlink_to(bundle)
    link.with_name("next").replace(link)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_no_request_fails_or_mixes_two_models(current, workers):
    """The two bundles differ in their classes and in their image size."""
    bundles = {b.version: b for b in map(read_bundle, (default_bundle_path(), SHAPES))}
    done, replies = threading.Event(), []

    def ask():
        while not done.is_set():
            replies.append(client.post("/predict", content=IMAGE, headers={"connection": "close"}))

    with serve(current, "--workers", workers) as client, ThreadPoolExecutor(6) as threads:
        states = [client.get("/policy").json()]
        askers = [threads.submit(ask) for _ in range(6)]
        try:
            for bundle in (SHAPES, default_bundle_path()) * 2:
                point(current, bundle)
                states.append(client.post("/model/reload").raise_for_status().json())
                wait_until(lambda: client.log().count(f'"Policy {len(states)}') == workers)
                wait_until(lambda: any(version(r) == len(states) for r in replies[-9:]))
        finally:
            done.set()
        assert [asker.result() for asker in askers] == [None] * 6
    assert [state["version"] for state in states] == [1, 2, 3, 4, 5]
    assert states[0]["effective"] == states[2]["effective"] != states[1]["effective"]
    for reply in replies:
        decision = reply.raise_for_status().json()
        effective = states[version(reply) - 1]["effective"]
        assert decision["threshold"] == effective["threshold"]
        classes = bundles[effective["model_version"]].manifest.classes
        assert decision["candidates"][0]["label"] in classes


def version(reply):
    return reply.json().get("policy_version")


def test_a_bad_or_unsuitable_bundle_leaves_the_old_one(current, tmp_path):
    write_bundle(replace(read_bundle(SHAPES), classifier=b"no graph"), tmp_path / "bad", str)
    with serve(current) as client:
        for bundle, policy, cause in [
            (tmp_path / "absent", {"coverage": 0.5}, "does not exist"),
            (tmp_path / "bad", {"coverage": 0.5}, "does not run"),
            (SHAPES, {"threshold": 0.1}, "means nothing to another"),
            (SHAPES, {"max_error": 0.01}, "cannot be certified"),
            (SHAPES, {"coverage": 0.5, "always_review": ["coat"]}, "no class 'coat'"),
        ]:
            before = client.put("/policy", json=policy).raise_for_status().json()
            point(current, bundle)
            error = client.post("/model/reload").json()["error"]
            assert (error["code"], cause in error["message"]) == ("reload_refused", True)
            assert client.get("/policy").json() == before
            assert client.post("/predict", content=IMAGE).json()["prediction"] == "bag"


@pytest.mark.slow
def test_a_replica_takes_up_the_model_when_it_reaches_its_path(current, tmp_path):
    point(late := tmp_path / "late", default_bundle_path())
    flags = ("--name", "shared", "--database", f"sqlite:///{tmp_path}/db")
    with serve(current, *flags) as first, serve(late, *flags) as second:
        point(current, SHAPES)
        reloaded = first.post("/model/reload").json()
        assert reloaded.pop("comparison")["cases"] == 0
        wait_until(lambda: second.get("/policy").json()["version"] == 2)
        assert second.post("/predict", content=IMAGE).json()["prediction"] == "bag"
        point(late, SHAPES)
        wait_until(lambda: second.get("/policy").json() == reloaded)


@pytest.mark.skipif(sys.platform != "linux", reason="moves the state folder by XDG_STATE_HOME")
def test_a_namesake_by_chance_does_not_change_a_running_policy(current, tmp_path):
    (tmp_path / "other").mkdir()
    point(tmp_path / "other" / "current", SHAPES)
    state = {"DEMUR_DATABASE": "", "XDG_STATE_HOME": str(tmp_path)}
    with (
        serve(current, **state) as first,
        serve(tmp_path / "other/current", "--coverage=1", **state) as second,
    ):
        assert second.get("/policy").json()["policy"] == {"coverage": 1}
        assert ["--name current" in each.log() for each in (first, second)] == [False, True]
        assert len(first.get("/policy/history").json()["changes"]) == 1
        assert first.get("/policy").json()["policy"] == {"coverage": 0.8}
    assert (tmp_path / "demur" / "demur.db").exists()


def test_a_restart_after_a_refused_reload_serves_the_accepted_model(tmp_path, database):
    path, flags = tmp_path / "model", ("--database", database, "--max-error", 0.01)
    shutil.copytree(default_bundle_path(), path)
    with serve(path, *flags) as client:
        accepted = client.get("/policy").json()["effective"]
        shutil.rmtree(path)
        shutil.copytree(SHAPES, path)
        assert client.post("/model/reload").status_code == 422
    with serve(path, *flags) as client:
        assert client.get("/policy").json()["effective"] == accepted
        assert "last accepted" in client.log()
        reloaded = client.post("/model/reload", json={"policy": {"coverage": 0.5}}).json()
        assert (reloaded["policy"], reloaded["version"]) == ({"coverage": 0.5}, 2)
        assert reloaded["effective"]["model_version"] == read_bundle(SHAPES).version
    shutil.rmtree(path)
    assert "does not exist" in demur("serve", path, *flags, "--port", 0).stderr


def test_a_threshold_outlives_a_new_calibration(tmp_path):
    old, current = read_bundle(LOANS_BUNDLE), tmp_path / "current"
    manifest = old.manifest.model_copy(update={"settings": {"calibrated_from": old.version}})
    write_bundle(replace(old, manifest=manifest), tmp_path / "new", str)
    point(current, LOANS_BUNDLE)
    with serve(current, "--policy", '{"threshold": 0.1}') as client:
        point(current, tmp_path / "new")
        assert client.post("/model/reload").json()["policy"] == {"threshold": 0.1}


def label_traffic(client, rows):
    decisions = decide(client, rows)
    with Client(client.base_url) as reviewer:
        pairs = zip(decisions, rows, strict=True)
        reviewer.send_feedback({d["decision_id"]: row["outcome"] for d, row in pairs})


def test_a_reload_is_tried_on_labelled_cases_and_refused_if_they_contradict_it(tmp_path):
    def copy(name, **settings):
        manifest = loans_model.manifest.model_copy(update={"settings": {"copy": name, **settings}})
        write_bundle(replace(loans_model, manifest=manifest), tmp_path / name, str)
        point(current, tmp_path / name)

    loans_model, current = read_bundle(LOANS_BUNDLE), tmp_path / "current"
    policy = json.dumps({"max_error": 0.15, "audit_rate": 1, "guard": False})
    flags = ("--keep-inputs", "--policy", policy, "--database", f"sqlite:///{tmp_path}/db")
    point(current, LOANS_BUNDLE)
    with serve(current, *flags) as client:
        untried = client.post("/model/reload").json()["comparison"]
        assert (untried["cases"], untried["is_cleared"]) == (0, False)
        assert "for lack of labelled cases" in untried["verdict"]

        label_traffic(client, loans(300, seed=11))
        copy("same")
        tried = client.post("/model/reload").raise_for_status().json()["comparison"]
        assert tried["cases"] == 300
        assert tried["measures"]["error"]["difference"] == 0

        label_traffic(client, [row | {"outcome": "late"} for row in loans(300, seed=12)])
        accepted = client.get("/policy").json()["effective"]["model_version"]
        copy("stale")
        assert "contradict the certificate" in client.post("/model/reload").text
        newest = logged(client)[-1]["decision_id"]
    with serve(current, *flags) as client:
        assert client.get("/policy").json()["effective"]["model_version"] == accepted
        copy("retrained", reviewed_until=newest)
        used = client.post("/model/reload").json()["comparison"]
        assert (used["cases"], "nor calibrated on" in used["verdict"]) == (0, True)


def test_a_dry_run_changes_nothing_and_a_reload_says_who_and_why(current):
    with serve(current) as client:
        before, url = client.get("/policy").json(), ("--url", client.base_url)
        point(current, SHAPES)
        for slip in ({"json": {"dryrun": True}}, {"params": {"dry_run": True}}):
            assert client.post("/model/reload", **slip).status_code == 422
        trial = demur("reload", *url, "--dry-run")
        assert "would replace" in trial.stderr
        assert client.get("/policy").json() == before

        demur("reload", *url, "--author", "ana", "--note", "more shapes")
        change = client.get("/policy/history").json()["changes"][-1]
        assert (change["version"], change["author"], change["note"]) == (2, "ana", "more shapes")
        assert change["effective"] == json.loads(trial.stdout)["effective"]


def test_a_refused_dry_run_does_not_change_what_a_restart_serves(current, tmp_path):
    database = f"sqlite:///{tmp_path}/db"
    with served_here(database, bundle=current) as client:
        point(current, SHAPES)
        slip = {"dry_run": True, "policy": {"coverage": 0.5, "always_review": ["cirlce"]}}
        assert client.post("/model/reload", json=slip).status_code == 422
    with served_here(database, bundle=current) as client:
        assert client.get("/model").json()["model_version"] == read_bundle(SHAPES).version
