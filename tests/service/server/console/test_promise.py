"""What the console says of the promise, of changed traffic and of the reviewers."""

import re

import pytest
from playwright.sync_api import expect

from running import LOANS_BUNDLE, decide, serve
from synthetic import APPLICANT, loans

from .gestures import PHONE, button, fill_row, says


def features(rows):
    return [{name: row[name] for name in APPLICANT} for row in rows]


def label_wrongly(server, decisions):
    items = [
        {"decision_id": each["decision_id"], "label": "late" if is_repaid else "repaid"}
        for each in decisions
        if each["audit"]
        for is_repaid in [each["prediction"] == "repaid"]
    ]
    server.post("/feedback", json={"items": items}).raise_for_status()


@pytest.mark.parametrize(("guard", "title"), [(False, "is broken"), (True, "has tightened")])
def test_the_promise_leads_and_follows_the_audits(console, guard, title):
    with serve(LOANS_BUNDLE) as server:
        page = console(server, **PHONE)
        says(page, "promise-title", "No promise")
        policy = {"max_error": 0.15, "audit_rate": 1, "guard": guard}
        server.put("/policy", json=policy).raise_for_status()
        says(page, "promise-title", "is unwatched")
        says(page, "promise-targets", "Limit15%")
        says(page, "promise-facts", "Certified on 2,000 cases")

        decisions = decide(server, features(loans(100)))
        says(page, "live-verdict", "On target")
        label_wrongly(server, decisions)
        says(page, "promise-title", title)
        expect(page.locator("#promise-title")).to_be_in_viewport()
        says(page, "promise-targets", "Audited lately100.0%")
        says(page, "promise-note", server.get("/policy").json()["promise"]["note"][:30])
        says(page, "policy-summary", "The certificate does not hold for this traffic")
        expect(page.locator("#promise circle").first).to_be_attached()
        expect(page.locator("#live-verdict")).not_to_contain_text("On target")
        says(page, "forecast", "That is no measurement")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        if guard:
            rows = features(loans(100, seed=1))
            decided = zip(rows, decide(server, rows), strict=True)
            row = next(row for row, each in decided if each["reason"] == "guarded")
            fill_row(page, {name: value or "" for name, value in row.items()})
            button(page, "Decide").click()
            says(page, "verdict", "The certified rule would answer it")


def test_fields_whose_warnings_have_risen_are_named(console):
    with serve(LOANS_BUNDLE) as server:
        page = console(server)
        decide(server, [row | {"age": None, "branch": None} for row in features(loans(300))])
        says(page, "live-verdict", re.compile("Warnings have risen: “age” is missing.*“branch”"))
        expect(page.locator("#live-verdict")).not_to_contain_text("On target")


def test_audits_that_are_not_yet_counted_are_not_called_absent(table_server, console):
    def lag(route):
        route.fulfill(json=route.fetch().json() | {"counted_at": None})

    page = console(table_server)
    says(page, "live-figures", "Audits are off")
    page.route("**/quality", lag)
    says(page, "live-figures", "Still being counted")


def test_the_review_key_shows_pace_agreement_and_confused_classes(console):
    settings = {
        "DEMUR_REVIEW_KEY": "review",
        "DEMUR_ADMIN_KEY": "admin",
        "DEMUR_SECOND_OPINION": "1",
    }
    with serve(LOANS_BUNDLE, "--keep-inputs", "--coverage", 0, **settings) as server:
        page = console(server)
        server.headers["authorization"] = "Bearer review"
        decide(server, features(loans(4)))
        for reviewer, labels in {"ana": ["late"] * 4, "bo": ["late"] * 3 + ["repaid"]}.items():
            for label in labels:
                case = server.post("/review/next", json={"reviewer": reviewer}).json()["case"]
                given = {"decision_id": case["decision_id"], "reviewer": reviewer, "label": label}
                server.post("/feedback", json=given).raise_for_status()
        for key in ("wrong", "review"):
            expect(page.locator("#reviewer-tables")).to_be_hidden()
            page.get_by_label("Review key").fill(key)
            button(page, "Show reviewers").click()
        says(page, "reviewer-rows", re.compile(r"ana4[\d.]+ s75% of 4"))
        says(page, "confusion-rows", "“late” and “repaid”1")
        expect(page.get_by_label("Review key")).to_be_hidden()
