import re

import pytest
from playwright.sync_api import Error, expect

from running import metric, wait_until

from .gestures import button, says, slide, tick


def test_only_the_consoles_own_files_are_served(table_server):
    script = table_server.get("/console/main.js")
    assert script.headers["content-type"].startswith("text/javascript")
    assert script.headers["x-content-type-options"] == "nosniff"
    for name in ("routes.py", "index.html", "..%2Froutes.py", "made-up.js"):
        assert table_server.get(f"/console/{name}").json()["error"]["code"] == "not_found"
    assert "made-up" not in table_server.get("/metrics").text
    assert metric(table_server, "demur_request_duration_seconds_count", route="/console/{name}")
    paths = table_server.get("/openapi.json").json()["paths"]
    assert not [path for path in paths if path == "/" or "console" in path]


def test_the_browser_is_told_to_load_nothing_from_elsewhere(table_server, browser):
    page = browser.new_page()  # Unwatched, since this logs an error.
    rules = page.goto(str(table_server.base_url)).headers["content-security-policy"].split("; ")
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(rules)
    sources = {source for rule in rules if "-src" in rule for source in rule.split()[1:]}
    assert sources == {"'none'", "'self'", "blob:"}
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>text</b>'")
    page.close()


def test_it_works_under_a_path_prefix(image_server, tab):
    def strip_prefix(route):
        route.continue_(url=route.request.url.replace("/team/demur/", "/"))

    page = tab(image_server, prefix="/team/demur/")
    page.route("**/team/demur/**", strip_prefix)
    page.goto(page.home)
    button(page, "bag").click()
    says(page, "verdict", "Answered: bag")
    slide(page, "PageUp")
    says(page, "consequences", "answer 90% of inputs")
    assert page.get_by_role("link", name="Model report").evaluate("link => link.href") == (
        f"{page.home}model/report"
    )


def test_the_keyboard_alone_tries_previews_and_applies(image_server, console):
    def tab_to(target):
        for _ in range(12):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                break
        expect(target).to_be_focused()
        expect(target).to_have_css("outline-style", "solid")

    page = console(image_server)
    slider = page.get_by_role("slider", name="Coverage to preview")
    tab_to(button(page, "shirt"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("status").filter(has_text="Abstained")).to_be_visible()
    tab_to(slider)
    for key, value in [("Home", 0), ("ArrowLeft", 0), ("End", 100), ("Escape", 80), ("PageUp", 90)]:
        page.keyboard.press(key)
        expect(slider).to_have_attribute("aria-valuenow", str(value))
    page.keyboard.press("ArrowRight")
    says(page, "consequences", "91% of inputs")
    tab_to(button(page, "Apply"))
    page.keyboard.press("Enter")
    says(page, "policy-news", "Applied")
    expect(slider).to_be_focused()
    says(page, "decision-age", "no longer in force")
    assert image_server.get("/policy").json()["policy"] == {"coverage": 0.91}


def test_a_phone_drags_by_touch_and_never_scrolls_sideways(table_server, console):
    def swipe(start, end):
        middle = {axis: (start[axis] + end[axis]) / 2 for axis in start}
        steps = [("Start", [start]), ("Move", [middle]), ("Move", [end]), ("End", [])]
        for kind, points in steps:
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

    phone = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "color_scheme": "dark"}
    page = console(table_server, **phone)
    screen = page.context.new_cdp_session(page)
    button(page, "Try an example").tap()
    expect(page.locator("#verdict strong")).to_be_in_viewport()
    swipe(tick(page, "80%"), tick(page, "40%"))
    says(page, "consequences", "answer 40% of inputs")

    start, scrolled = tick(page, "60%"), page.evaluate("scrollY")
    swipe(start, start | {"y": start["y"] - 80})
    wait_until(lambda: page.evaluate("scrollY") != scrolled, what="scrolling from the chart")
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", "40")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64
