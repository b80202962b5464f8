"""Policies that are typed, and what the page says of them."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from demur.contract.targets import TARGET_FIELDS
from demur.selection.bounds import percent_bound, percent_interval
from demur.server.console.targets import targets_module
from running import FRAUD_BUNDLE, decide, serve, wait_until
from synthetic import payments

from .gestures import PHONE, button, fill_row, says, slide

COSTS = {"review": 1, "error": 2, "miss": {"fraud": 20}}


@pytest.fixture(scope="module")
def _fraud_server():
    with serve(FRAUD_BUNDLE, "--coverage", 0.8) as server:
        yield server


@pytest.fixture
def fraud_server(_fraud_server):
    _fraud_server.put("/policy", json={"coverage": 0.8}).raise_for_status()
    return _fraud_server


def features(rows):
    return [{name: row[name] for name in ("amount", "hour", "place")} for row in rows]


def kind(page, title):
    page.get_by_role("radio", name=title, exact=True).check()


def name_class(page, label, number):
    """Fill the last row of a setting by class."""
    page.get_by_label("Class", exact=True).last.select_option(label)
    page.get_by_label(f"for {label}").last.fill(number)


def class_cells(page, table, label):
    heading = page.get_by_role("rowheader", name=re.compile(f"^{label}"))
    return page.locator(f"#{table} tr").filter(has=heading).locator("td")


def apply(page, server, name="Apply"):
    button(page, name).click()
    says(page, "policy-news", "Applied")
    return server.get("/policy").json()


def test_a_typed_error_target_is_certified_in_sequence(image_server, console):
    page = console(image_server, refusals="422")
    kind(page, "Certified error")
    field = page.get_by_label("Highest error to certify")
    for typed, words in [("two", "Type a percentage"), ("100", "must be below 100%")]:
        field.fill(typed)
        expect(field).to_have_accessible_description(re.compile(words))
        expect(button(page, "Apply")).to_be_disabled()

    field.fill("0.001")
    refusal = image_server.put("/policy", json={"max_error": 0.00001, "bound": "sequence"})
    says(page, "preview-error", refusal.json()["error"]["message"])

    field.fill("2,9 %")
    says(page, "consequences", "2.9%, certified with 95% confidence; audit 5% of answers")
    expect(page.get_by_label("Share of answers to audit")).to_have_value("5")
    certified = {"max_error": 0.029, "bound": "sequence", "audit_rate": 0.05}
    assert apply(page, image_server)["policy"] == certified
    expect(field).to_have_value("2.9")

    page.get_by_label("I chose this target beforehand").uncheck()
    says(page, "consequences", "by the curve's band")
    after = apply(page, image_server, "Replace certified policy")
    assert after["policy"] == certified | {"bound": "band"}


def test_the_handle_the_ring_and_the_field_agree(image_server, console):
    image_server.put("/policy", json={"max_error": 0.02, "bound": "sequence"})
    page = console(image_server)
    field = page.get_by_label("Highest error to certify")
    for move in (lambda: slide(page, "Home"), lambda: field.fill("5")):
        move()
        expect(button(page, "Replace certified policy")).to_be_enabled()
        says(page, "consequences", f"at or below {field.input_value()}%")
        coverage = page.locator("#effect-rows td:last-child").first.inner_text()
        expect(page.locator(".handle text")).to_have_text(f"{float(coverage[:-1]):.0f}%")
        ring = page.locator("#curve circle.preview").get_attribute("cx")
        expect(page.locator(".handle line")).to_have_attribute("x1", ring)

    slide(page, "ArrowLeft")
    expect(page.get_by_label("I chose this target beforehand")).not_to_be_checked()
    assert apply(page, image_server, "Replace certified policy")["policy"]["bound"] == "band"


def test_miss_rates_are_typed_by_class_beside_an_error_target(fraud_server, console):
    page = console(fraud_server, viewport={"width": 360, "height": 640})
    before = fraud_server.get("/policy").json()["effective"]
    says(page, "policy-warnings", before["warnings"][0]["message"])
    kind(page, "Certified miss rate")
    name_class(page, "fraud", "10")
    button(page, "Add a class").click()
    name_class(page, "fraud", "20")
    says(page, "target-fields", "This class is named twice")
    name_class(page, "theft", "20")
    says(page, "consequences", "at or below 10% for “fraud” and 20% for “theft”, certified")
    button(page, "Remove theft").click()
    page.get_by_label("Highest error to certify (optional)").fill("8")
    says(page, "consequences", "error at or below 8% and keep the miss rate at or below 10% for")
    shown = class_cells(page, "class-effects", "fraud").all_text_contents()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    after = apply(page, fraud_server)
    assert after["policy"] == {
        "max_miss": {"fraud": 0.1},
        "max_error": 0.08,
        "bound": "sequence",
        "audit_rate": 0.05,
    }
    now, then = before["classes"]["fraud"], after["effective"]["classes"]["fraud"]
    assert shown[1] == f"{now['wrong']}, preview {then['wrong']}"
    assert shown[4] == ", preview ".join(percent_bound(each["miss_bound"]) for each in (now, then))

    slide(page, "End")
    says(page, "consequences", re.compile("drops max_error and max_miss for .fraud."))
    button(page, "Discard").click()
    expect(page.get_by_label("Highest miss rate to certify for fraud")).to_have_value("10")


def test_a_drag_beside_a_miss_rate_sets_a_ceiling_and_keeps_the_class(fraud_server, console):
    protected = {"max_miss": {"fraud": 0.3}, "audit_rate": 0, "guard": False}
    fraud_server.put("/policy", json={"coverage": 0.4, **protected}).raise_for_status()
    page = console(fraud_server)
    says(page, "policy-summary", "answer at most 40% of inputs and keep the miss rate")
    slide(page, "PageDown")
    expect(page.get_by_label("Share of inputs to answer (optional)")).to_have_value("30")
    after = apply(page, fraud_server, "Replace certified policy")
    assert after["policy"] == {"coverage": 0.3, **protected}


def test_audits_and_the_guard_are_switched(image_server, console):
    page = console(image_server)
    audits, guard = page.get_by_label("Share of answers to audit"), page.get_by_label("Guard:")
    expect(guard).to_be_hidden()
    audits.fill("200")
    expect(audits).to_have_accessible_description(re.compile("at most 100%"))
    slide(page, "PageDown")
    expect(button(page, "Apply")).to_be_disabled()
    audits.fill("10")
    assert apply(page, image_server)["policy"] == {"coverage": 0.7, "audit_rate": 0.1}

    kind(page, "Certified error")
    page.get_by_label("Highest error to certify").fill("3")
    guard.uncheck()
    audits.fill("0")
    says(page, "consequences", re.compile("keep the guard off.*stops the audits"))
    unwatched = {"max_error": 0.03, "bound": "sequence", "audit_rate": 0}
    assert apply(page, image_server)["policy"] == unwatched | {"guard": False}
    guard.check()
    assert apply(page, image_server, "Replace certified policy")["policy"] == unwatched


def test_costs_are_previewed(fraud_server, console):
    decide(fraud_server, features(payments(1000)))
    page = console(fraud_server)
    kind(page, "Costs")
    page.get_by_label("Cost of a review").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Cost of a wrong answer")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Cost of a wrong answer").fill("2")
    says(page, "consequences", "a review costs 1 and a wrong answer 2.")
    button(page, "Add a class").click()
    name_class(page, "fraud", "20")
    says(page, "consequences", "a wrong answer 2, but a miss costs 20 for “fraud”.")
    says(page, "effect-rows", re.compile(r"Referrals a day[\d,]+$"))

    after = apply(page, fraud_server)
    assert after["policy"] == {"costs": COSTS}
    says(page, "effect-rows", f"Cost per input{after['effective']['expected_cost']:.3g}")
    expect(page.locator("#effect-rows")).not_to_contain_text("Threshold")


def test_a_trial_is_explained_where_no_threshold_applies(fraud_server, console):
    def is_overruled(decision):
        return decision["prediction"] not in (None, decision["candidates"][0]["label"])

    page, rows = console(fraud_server), features(payments(300))
    for policy, is_wanted, words in [
        ({"max_miss": {"fraud": 0.1}}, lambda d: d["reason"] == "possible_miss", "possible miss"),
        ({"costs": COSTS}, lambda d: d["reason"] == "uncertain", "review is expected to cost less"),
        ({"costs": COSTS | {"review": 5}}, is_overruled, "is likelier, but this answer"),
    ]:
        fraud_server.put("/policy", json=policy).raise_for_status()
        decided = zip(rows, decide(fraud_server, rows), strict=True)
        fill_row(page, next(row for row, decision in decided if is_wanted(decision)))
        button(page, "Decide").click()
        says(page, "verdict", words)
        expect(page.locator("#scale")).to_be_hidden()


def test_audits_are_shown_by_true_class(fraud_server, console):
    fraud_server.put("/policy", json={"coverage": 0.8, "audit_rate": 1})
    page, rows = console(fraud_server), payments(200, seed=1)
    expect(page.locator("#class-audits")).to_be_hidden()
    decided = zip(decide(fraud_server, features(rows)), rows, strict=True)
    items = [{"decision_id": each["decision_id"], "label": row["kind"]} for each, row in decided]
    fraud_server.post("/feedback", json={"items": items}).raise_for_status()
    fraud = wait_until(lambda: fraud_server.get("/quality").json()["classes"].get("fraud"))
    cells = class_cells(page, "class-audits", "fraud")
    expect(cells.last).to_have_text(percent_interval(fraud["lower"], fraud["upper"]))
    for fate, text in zip(("right", "wrong", "referred"), cells.all_text_contents(), strict=False):
        count, share = text.removesuffix("%").split()
        assert int(count) == fraud[fate]
        assert float(share) == pytest.approx(100 * fraud["shares"][fate], abs=0.051)


def test_of_many_classes_the_named_and_the_worst_come_first(image_server, console):
    reply = image_server.put("/policy", json={"max_miss": {"bag": 0.05}}).json()
    classes = reply["effective"]["classes"]
    page = console(image_server, **PHONE)
    headings = page.locator("#class-effects tbody th")
    expect(headings).to_have_count(6)
    expect(headings.nth(0)).to_contain_text("bag")
    expect(headings.nth(1)).to_contain_text(max(classes, key=lambda label: classes[label]["miss"]))
    button(page, "Show all 10 classes").scroll_into_view_if_needed()
    place = button(page, "Show all 10 classes").bounding_box()["y"]
    button(page, "Show all 10 classes").tap()
    expect(headings).to_have_count(10)
    assert button(page, "Show fewer classes").bounding_box()["y"] == place


def test_on_a_phone_apply_keeps_its_place(fraud_server, console):
    page = console(fraud_server, **PHONE)
    kind(page, "Certified miss rate")
    place = button(page, "Apply").bounding_box()
    expect(button(page, "Apply")).to_be_in_viewport()
    name_class(page, "fraud", "10")
    says(page, "consequences", "at or below 10%")
    assert button(page, "Apply").bounding_box() == place
    button(page, "Apply").tap()
    says(page, "policy-news", "Applied")
    expect(page.locator("#policy-news")).to_be_in_viewport()
    expect(page.get_by_label("Highest miss rate to certify for fraud")).to_be_in_viewport()


def test_the_kinds_of_policy_come_from_the_service(table_server, tab, monkeypatch):
    renamed = replace(TARGET_FIELDS["threshold"], title="Cut-off", wording="cut at {threshold}")
    monkeypatch.setitem(TARGET_FIELDS, "threshold", renamed)
    monkeypatch.delitem(TARGET_FIELDS, "costs")
    module = {"body": targets_module(), "content_type": "text/javascript"}
    page = tab(table_server)
    page.route("**/targets.js", lambda route: route.fulfill(**module))
    page.goto(page.home)
    titles = [target.title for target in TARGET_FIELDS.values()]
    expect(page.locator("#target-kind label")).to_have_text(titles)
    kind(page, "Cut-off")
    slide(page, "PageDown")
    says(page, "consequences", "Coverage 70.")
    says(page, "consequences", f"cut at {page.get_by_label('Highest U-Score').input_value()}.")
