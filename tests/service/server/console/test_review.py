import re

import pytest
from playwright.sync_api import expect

from programs import nginx
from running import LOANS_BUNDLE, SAMPLES, decide, logged, serve, wait_until
from synthetic import APPLICANT

from .gestures import PHONE, button, says

REFERRING = ("--keep-inputs", "--coverage", 0)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def server():
    with serve(LOANS_BUNDLE, *REFERRING) as client:
        yield client


@pytest.fixture
def reviewer(tab):
    def sign_in(server, name, **options):
        page = tab(server, **options)
        page.clock.install()
        page.finished = []
        page.on("requestfinished", lambda request: page.finished.append(request.url))
        page.goto(f"{page.home}review")
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
        return page

    return sign_in


def refer(server, *ids, **features):
    body = {"features": APPLICANT | features}
    return [server.post("/predict", json=body | {"id": id}).json()["decision_id"] for id in ids]


def add_classes(server, *names):
    decided = zip(decide(server, [APPLICANT] * len(names)), names, strict=True)
    items = [{"decision_id": d["decision_id"], "label": n, "new_class": True} for d, n in decided]
    server.post("/feedback", json={"items": items}).raise_for_status()


def shows(page, id):
    expect(page.locator("#case-title")).to_have_text(f"Case {id}")


def shows_with_the_next_loaded(page, id):
    def count_inputs():
        page.wait_for_timeout(20)  # Events arrive only during a call to the browser.
        return sum(url.endswith("/input") for url in page.finished)

    shows(page, id)
    wait_until(lambda: count_inputs() >= 2, 60)
    page.evaluate("fetch('console/icon.svg').then((reply) => reply.text())")  # Lets it be read.


def history(server, decision_id, count):
    def labels():
        return server.get(f"/decisions/{decision_id}").json()["labels"]

    wait_until(lambda: len(labels()) >= count, 60)
    return [(each["label"], each["reviewer"], each["note"], each["assisted"]) for each in labels()]


def standing(server):
    return {each["id"]: each["label"] for each in logged(server, labelled=True) if each["id"]}


def test_two_reviewers_clear_the_queue_by_keyboard(server, reviewer):
    refer(server, *range(12))
    pages = {"ana": reviewer(server, "ana"), "bo": reviewer(server, "bo")}
    seen = {}

    def work_a_round():
        for (name, page), key in zip(pages.items(), "13", strict=True):
            title = re.fullmatch(r"Case (\d+)", page.locator("#case-title").text_content())
            if title:
                assert title[1] not in seen
                seen[title[1]] = "defaulted" if name == "ana" else "repaid"
                page.keyboard.press(key)
        return len(seen) == 12

    wait_until(work_a_round)
    for page in pages.values():
        says(page, "case-title", "All done")
    assert {each["id"]: each["label"] for each in logged(server)} == seen
    assert set(seen.values()) == {"defaulted", "repaid"}

    refer(server, "fresh")
    wait_until(
        lambda: any("fresh" in page.locator("#case").inner_text() for page in pages.values())
    )


def test_undo_skip_a_note_and_a_new_class(server, reviewer):
    a, b, c = refer(server, "a", "b", "c")
    page = reviewer(server, "ana")
    shows(page, "a")
    says(page, "progress", "3 left")
    page.keyboard.type("#1 payment missed\n2")
    shows(page, "b")
    page.keyboard.press("Control+z")
    shows(page, "a")
    page.keyboard.type("PAID\n")
    shows(page, "b")
    assert history(server, a, 3) == [
        ("late", "ana", "1 payment missed", False),
        (None, "ana", None, False),
        ("repaid", "ana", "1 payment missed", False),
    ]

    page.keyboard.press("ArrowRight")
    shows(page, "c")
    says(page, "last", "You skipped case b")
    page.keyboard.type(f"{MARKUP}\n")
    shows(page, "c")  # Enter alone adds no class.
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    says(page, "case-title", "Nothing for you")
    assert history(server, c, 1) == [(MARKUP, "ana", None, False)]

    other = reviewer(server, "bo")
    shows(other, "b")
    button(other, MARKUP).click()
    assert history(server, b, 1) == [(MARKUP, "bo", None, False)]


def test_the_guess_is_fetched_only_on_request_and_recorded(server, reviewer):
    a, b = refer(server, "a", MARKUP, age=10**20 + 1, job=MARKUP, income=None)
    page, urls = reviewer(server, "ana"), []
    page.on("request", lambda request: urls.append(request.url))
    shows(page, "a")
    expect(page.locator("#input dd")).to_have_text([str(10**20 + 1), "missing", MARKUP, "007"])
    page.keyboard.press("1")
    shows(page, MARKUP)
    assert history(server, a, 1)[0][3] is False
    assert not [url for url in urls if url.endswith((a, b, "guess", "explanation"))]

    page.keyboard.press("!")
    says(page, "guess", "“age” is far outside the training range")
    says(page, "why", re.compile("less sure|No one part"))
    page.keyboard.press("1")
    assert history(server, b, 1)[0][3] is True


def test_the_page_says_what_is_asked_in_a_reviewers_words(server, reviewer):
    refer(server, "a", "b")
    page = reviewer(server, "ana", **PHONE)
    says(page, "question", f"“{server.get('/model').json()['input']['target']}”")
    button(page, "Why?").tap()
    says(page, "why", re.compile("less sure|No one part"))
    expect(page.locator("#why")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#answer")).not_to_contain_text(re.compile("U-Score|threshold"))

    wide = {"features": {f"column {n}": "some value" for n in range(60)}}
    page.route("**/input", lambda route: route.fulfill(json=wide))
    page.reload()
    expect(page.locator("#input dd")).to_have_count(60)
    assert page.locator("#input").evaluate("box => box.scrollHeight - box.clientHeight") == 0
    button(page, "late").tap()
    shows(page, "b")
    expect(page.locator("#input dd").first).to_be_in_viewport()


def test_words_are_marked_whole_in_any_script(server, reviewer):
    text = "card cards (c++) मेरा कार्ड 我的card丢了"
    words = ["card", "c++", "कार्ड", "丢了", "मे"]
    parts = [{"part": word, "effect": 0.5, "column": "message"} for word in words]
    page = reviewer(server, "ana")
    page.route("**/input", lambda route: route.fulfill(json={"features": {"message": text}}))
    page.route("**/explanation", lambda route: route.fulfill(json={"parts": parts}))
    refer(server, "a")
    shows(page, "a")
    page.keyboard.press("!")
    expect(page.locator("mark")).to_have_text(["card", "c++", "कार्ड", "card", "丢了"])
    expect(page.locator("#input dd")).to_have_text(text)


def test_unsaved_labels_are_shown_and_outlive_a_closed_tab(server, reviewer):
    refer(server, "a", "b", "c")
    page = reviewer(server, "ana")
    shows_with_the_next_loaded(page, "a")
    page.route("**/feedback", lambda route: None)  # The service stalls.
    page.keyboard.type("12")
    says(page, "unsaved", "2 changes not saved yet: “defaulted” for case a; “late” for case b")
    expect(page.locator("#unsaved")).to_be_visible()
    expect(page.locator("#progress")).to_have_text("3 left")
    page.close()
    assert standing(server) == {}

    again = page.context.new_page()
    again.goto(f"{page.home}review")
    says(again, "waiting", "Labels by ana are not saved yet")
    button(again, "Start").click()
    shows(again, "c")
    assert standing(server) == {"a": "defaulted", "b": "late"}
    expect(again.locator("#unsaved")).to_be_empty()
    assert again.evaluate("localStorage.length") == 0


def test_a_late_failure_leaves_the_case_and_its_note_alone(server, reviewer):
    a, b = refer(server, "a", "b")
    page, stalled = reviewer(server, "ana", refusals="ERR_FAILED"), []
    shows_with_the_next_loaded(page, "a")
    page.route("**/feedback", lambda route: stalled.append(route), times=1)
    page.keyboard.type("2#call ")
    says(page, "unsaved", "“late” for case a")
    stalled[0].abort()
    says(page, "progress", "1 left · 1 done")
    page.keyboard.type("0123\n3")
    says(page, "progress", "2 done")
    assert history(server, b, 1) == [("repaid", "ana", "call 0123", False)]
    assert history(server, a, 1) == [("late", "ana", None, False)]


def test_a_refused_label_is_named_and_holds_up_no_other(server, reviewer):
    refer(server, "a", "b")
    page = reviewer(server, "ana", refusals="422")
    shows_with_the_next_loaded(page, "a")
    refusal = {"error": {"code": "invalid_input", "message": "too many classes"}}
    page.route("**/feedback", lambda route: route.fulfill(status=422, json=refusal), times=1)
    page.keyboard.type("12")
    says(page, "refused", "Not saved: “defaulted” for case a. The service says: too many classes")
    shows(page, "a")
    wait_until(lambda: standing(server) == {"b": "late"}, 60)


def test_a_case_that_the_service_has_forgotten_jams_nothing(server, reviewer):
    refer(server, "a", "b")
    page = reviewer(server, "ana", refusals="404")
    shows_with_the_next_loaded(page, "a")
    unknown = server.post("/review/next", json={"reviewer": "bo", "skip": "0" * 32})
    refusal = {"status": unknown.status_code, "json": unknown.json()}
    page.route("**/review/next", lambda route: route.fulfill(**refusal), times=1)
    page.keyboard.press("ArrowRight")
    button(page, "Go on").click()
    shows(page, "a")


def test_a_reload_or_a_pause_forgets_neither_the_note_nor_the_asking(server, reviewer):
    [a] = refer(server, "a")
    page = reviewer(server, "ana")
    shows(page, "a")
    page.keyboard.type("?#see file\n")
    says(page, "guess", "The model's guess")
    page.reload()
    says(page, "guess", "You have seen the guess")
    page.clock.set_system_time(page.evaluate("Date.now()") / 1000 + 600)  # The laptop slept.
    page.keyboard.press("1")
    says(page, "case-title", "Paused")
    button(page, "Go on").click()
    shows(page, "a")
    assert standing(server) == {}
    page.keyboard.press("2")
    assert history(server, a, 1) == [("late", "ana", "see file", True)]


def test_an_undo_is_instant_takes_back_ones_own_label_and_is_sent_once(server, reviewer):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    a, _ = refer(server, "a", "b")
    page = reviewer(server, "ana", refusals="ERR_FAILED")
    shows_with_the_next_loaded(page, "a")
    page.keyboard.press("1")
    says(page, "progress", "1 done")
    page.route("**/feedback", lose_the_reply, times=1)
    page.keyboard.press("Control+z")
    page.keyboard.press("2")
    says(page, "progress", "1 done")
    assert [label for label, *_ in history(server, a, 3)] == ["defaulted", None, "late"]
    assert standing(server) == {"a": "late"}

    server.post("/feedback", json={"decision_id": a, "label": "repaid", "reviewer": "chief"})
    page.keyboard.press("Control+z")
    says(page, "case", "Somebody else has taken your case")
    assert standing(server) == {"a": "repaid"}


def test_every_case_that_is_held_after_an_undo_is_renewed(server, reviewer):
    def is_renewal(response):
        return len((response.request.post_data_json or {}).get("holding", ())) == 3

    ids = refer(server, "a", "b", "c")
    page = reviewer(server, "ana")
    shows_with_the_next_loaded(page, "a")
    with page.expect_response(f"**/{ids[2]}/input"):
        page.keyboard.press("1")
    with page.expect_response(is_renewal):
        page.keyboard.press("Control+z")
    with page.expect_response(is_renewal) as renewal:
        page.clock.fast_forward("01:05")
    assert sorted(renewal.value.json()["held"]) == ids
    assert server.post("/review/next", json={"reviewer": "bo"}).json()["case"] is None


def test_a_double_click_acts_once(server, reviewer):
    refer(server, *"abcde")
    page = reviewer(server, "ana")
    shows_with_the_next_loaded(page, "a")
    button(page, "Skip").dblclick()
    shows(page, "b")
    for id, done in [("c", 1), ("d", 2)]:
        button(page, "late").dblclick()
        shows(page, id)
        says(page, "progress", f"{done} done")
    button(page, "Undo").dblclick()
    says(page, "progress", "4 left · 1 done")
    shows(page, "c")
    assert standing(server) == {"b": "late"}


def test_among_many_classes_digits_search(server, reviewer):
    add_classes(server, "rollover_401k", *(f"topic_{n:03}_é" for n in range(60)))
    refer(server, "a", "b", "c")
    page = reviewer(server, "ana")
    shows(page, "a")
    page.keyboard.type("401k\n")
    shows(page, "b")
    page.keyboard.type("top 049 e\n")
    says(page, "progress", "2 done")
    assert standing(server) == {"a": "rollover_401k", "b": "topic_049_é"}


def test_a_key_never_comes_to_mean_another_class(server, reviewer):
    refer(server, *"abcd")
    page = reviewer(server, "ana")
    shows_with_the_next_loaded(page, "a")
    add_classes(server, "3")
    for id, done in [("b", 1), ("c", 2)]:
        page.keyboard.press("3")
        says(page, "progress", f"{4 - done} left")
        shows(page, id)
    expect(button(page, "3")).to_be_visible()
    page.keyboard.press("3")
    expect(page.get_by_role("searchbox")).to_have_value("3")
    wait_until(lambda: standing(server) == {"a": "repaid", "b": "repaid"}, 60)


def test_an_image_on_a_phone_with_the_review_key_alone(reviewer):
    keys = {"DEMUR_API_KEY": "api", "DEMUR_REVIEW_KEY": "review", "DEMUR_ADMIN_KEY": "admin"}
    with serve(*REFERRING, **keys) as server:
        server.headers["authorization"] = "Bearer admin"
        decision = server.post("/predict?id=a", content=(SAMPLES / "shirt.png").read_bytes()).json()
        page = reviewer(server, "ana", refusals="401", **PHONE)
        for key in ("api", "review"):
            says(page, "refusal", "needs the review key" if key == "api" else "did not accept")
            page.get_by_label("Review key").fill(key)
            button(page, "Start").tap()
        shows(page, "a")
        image = page.get_by_alt_text("The image to label")
        wait_until(lambda: image.bounding_box()["width"] > 250)
        width = image.bounding_box()["width"]
        button(page, "Zoom in").tap()
        assert image.bounding_box()["width"] == pytest.approx(2 * width, abs=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        button(page, "Why?").tap()
        expect(page.locator(".region").first).to_have_css("border-color", "rgb(255, 255, 255)")
        expect(page.locator("#why li").first).to_be_in_viewport()
        button(page, "shirt").tap()
        assert history(server, decision["decision_id"], 1) == [("shirt", "ana", None, True)]


def test_a_signing_in_proxy_names_the_reviewer_under_a_prefix(tab):
    settings = {"DEMUR_REVIEW_KEY": "review", "DEMUR_REVIEWER_HEADER": "X-Reviewer"}
    with serve(LOANS_BUNDLE, *REFERRING, **settings) as server:
        [a] = refer(server, "a")
        with nginx(server.base_url, prefix="/team/demur", users={"ana": "pw"}, key="review") as url:
            page = tab(server, f"{url}/", http_credentials={"username": "ana", "password": "pw"})
            page.goto(page.home)
            says(page, "backlog", "Waiting: 1 case")
            page.get_by_role("link", name="Review").click()
            shows(page, "a")
            says(page, "reviewer", "ana")
            expect(button(page, "Sign out")).to_be_hidden()
            page.keyboard.type("!2")
            says(page, "progress", "1 done")
            page.close()
        assert history(server, a, 1)[0][:2] == ("late", "ana")
