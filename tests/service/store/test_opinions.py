"""Whose label stands: undo, late labels, second opinions, and how the team does."""

import random
from datetime import timedelta

import pytest

from demur.store import queue
from in_process import served_here
from running import decide
from synthetic import APPLICANT, loans

CLASSES = ["defaulted", "late", "repaid"]
AUDITING = '{"coverage": 1, "audit_rate": 1, "guard": false}'


def give(client, id, label, reviewer=None, **more):
    """Return the label that then stands."""
    feedback = {"decision_id": id, "label": label, "reviewer": reviewer} | more
    client.post("/feedback", json=feedback).raise_for_status()
    return client.get(f"/decisions/{id}/label").json()["label"]


def turn(client, reviewer, **more):
    return client.post("/review/next", json={"reviewer": reviewer} | more).json()


def next_id(client, reviewer):
    return (turn(client, reviewer)["case"] or {}).get("decision_id")


def referrals(client, count=1):
    return sorted(each["decision_id"] for each in decide(client, [APPLICANT] * count))


def test_undo_takes_back_ones_own_label_and_only_once(database):
    with served_here(database, coverage=0) as client:
        [id] = referrals(client)
        give(client, id, "late", "ana")
        give(client, id, "repaid", "ana")
        assert give(client, id, "defaulted", "bo") == "defaulted"
        assert give(client, id, None, "cy") == "defaulted"
        assert give(client, id, None, "ana") == "defaulted"
        assert give(client, id, None, "ana") == "defaulted"  # After a lost reply.
        assert give(client, id, None, "bo") == "late"
        assert give(client, id, None, "bo") == "late"


def test_an_outbox_can_be_sent_again_at_any_time():
    with served_here(coverage=0) as client:
        [id] = referrals(client)
        for _ in range(2):
            for key, label in enumerate(["late", None, "repaid"]):
                give(client, id, label, "ana", key=str(key))
            assert give(client, id, "defaulted", "bo", key="b") == "defaulted"
        assert len(client.get(f"/decisions/{id}").json()["labels"]) == 4


def test_after_an_undo_the_case_is_held_and_a_late_label_replaces_none(database, monkeypatch):
    with served_here(database, coverage=0) as client:
        a, b = referrals(client, 2)
        give(client, next_id(client, "ana"), "late", "ana")
        give(client, a, None, "ana")
        assert next_id(client, "bo") == b

        monkeypatch.setattr(queue, "CLAIM_TIME", timedelta(0))
        assert turn(client, "ana", holding=[a, b])["held"] == [a]  # And then she leaves.
        monkeypatch.undo()
        assert next_id(client, "cy") == a
        assert turn(client, "ana", holding=a)["held"] == []
        give(client, a, "repaid", "cy")
        assert give(client, a, "late", "ana") == "repaid"
        assert len(client.get(f"/decisions/{a}").json()["labels"]) == 4


def test_a_label_that_follows_an_undo_is_still_one_opinion():
    with served_here(coverage=0, second_opinion=1) as client:
        [id] = referrals(client)
        for reviewer, label in [("ana", "late"), ("bo", "repaid"), ("cy", "repaid")]:
            give(client, id, label, reviewer)
        give(client, id, None, "ana")
        assert give(client, id, "defaulted", "ana") == "repaid"


def test_asking_for_the_guess_is_remembered_by_the_service():
    with served_here(coverage=0) as client:
        [id] = referrals(client)
        assert "assisted" not in turn(client, "ana")["case"]
        guess = client.post("/review/guess", json={"reviewer": "ana", "decision_id": id}).json()
        assert list(guess) == ["candidates", "reason", "warnings"]
        assert turn(client, "ana")["case"]["assisted"]
        for label in ("late", None, "repaid"):
            give(client, id, label, "ana")
        give(client, id, "late", "bo")
        # She has not had the case from the queue, so hers is a correction.
        client.post("/review/guess", json={"reviewer": "cy", "decision_id": id})
        assert give(client, id, "defaulted", "cy") == "defaulted"
        history = client.get(f"/decisions/{id}").json()["labels"]
        assert [each["assisted"] for each in history] == [True, False, True, False, True]


def test_added_classes_are_limited_and_keep_their_order(database):
    with served_here(database, coverage=0, max_added_classes=2) as client:
        a, b, c = referrals(client, 3)
        give(client, a, "zebra", new_class=True)
        give(client, b, "aardvark", new_class=True)
        assert turn(client, "ana")["classes"] == [*CLASSES, "zebra", "aardvark"]
        third = {"decision_id": c, "label": "moose", "new_class": True}
        assert "DEMUR_MAX_ADDED_CLASSES" in client.post("/feedback", json=third).text
        give(client, a, None)
        assert client.post("/feedback", json=third).is_success


def test_the_first_label_stands_until_two_others_agree(database):
    with served_here(database, coverage=0, second_opinion=1) as client:
        [id] = referrals(client)
        first = turn(client, "ana")
        assert give(client, id, "late", "ana") == "late"
        assert (next_id(client, "ana"), turn(client, "ana")["remaining"]) == (None, 0)
        assert client.get("/quality").json()["backlog"]["cases"] == 0
        assert turn(client, "bo") == first
        assert give(client, id, "repaid", "bo") == "late"
        assert [next_id(client, name) for name in ("ana", "bo", "cy")] == [None, None, id]
        assert give(client, id, "repaid", "cy") == "repaid"
        assert give(client, id, "late", "ana") == "repaid"  # Sent again, and so no correction.
        assert next_id(client, "di") is None
        feed = client.get("/labels").json()["labels"]
        assert [each["label"] for each in feed] == ["late", "repaid"]

        quality = client.get("/quality").json()
        agreement = {each["reviewer"]: each["agreement"] for each in quality["reviewers"]}
        assert agreement == {"ana": 0, "bo": 0.5, "cy": 0.5}
        assert quality["confusions"] == [{"labels": ["late", "repaid"], "cases": 1}]

        [id] = referrals(client)
        give(client, id, "late", "ana")
        assert give(client, id, "defaulted") == "defaulted"  # An outcome needs no second opinion.
        assert next_id(client, "bo") is None


@pytest.mark.slow
@pytest.mark.parametrize(("share", "least", "most"), [(0, 0.03, 0.07), (0.01, 0, 0.01)])
def test_second_opinions_keep_reviewers_errors_from_the_models_account(share, least, most):
    """The model errs 3% of the time, and each reviewer 5%, always towards the same wrong class."""
    draw = random.Random(0)
    with served_here(policy=AUDITING, second_opinion=share) as client:
        answers = {d["decision_id"]: d["prediction"] for d in decide(client, loans(1000, seed=2))}
        answers = {id: answer for id, answer in answers.items() if answer}
        is_wrong = {id: draw.random() < 0.03 for id in answers}

        def feedback(id, reviewer):
            other = CLASSES[CLASSES.index(answers[id]) - 1]
            label = other if is_wrong[id] != (draw.random() < 0.05) else answers[id]
            return {"decision_id": id, "label": label, "reviewer": reviewer}

        items = [feedback(id, "ana") for id in answers]
        client.post("/feedback", json={"items": items}).raise_for_status()
        for reviewer in ("bo", "cy"):
            while id := next_id(client, reviewer):
                item = feedback(id, reviewer) if id in answers else {"decision_id": id}
                client.post(
                    "/feedback", json={"label": "late", "reviewer": reviewer} | item
                ).raise_for_status()
        audited = client.get("/quality").json()["audited"]["error"]
    assert least <= abs(audited - sum(is_wrong.values()) / len(answers)) <= most
