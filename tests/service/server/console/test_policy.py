from playwright.sync_api import expect

from demur.selection.bounds import percent_bound

from .gestures import button, says, slide, tick

KEPT = {"always_review": ["late"], "audit_rate": 0.25, "confidence_level": 0.9}


def in_force(server):
    return server.get("/policy").json()


def test_a_drag_previews_exactly_and_applying_keeps_the_rest(table_server, console):
    before = table_server.put("/policy", json={"coverage": 0.7, **KEPT}).json()
    page = console(table_server)
    page.mouse.move(**tick(page, "80%"))
    page.mouse.down()
    page.mouse.move(**tick(page, "60%"), steps=5)
    page.mouse.up()
    says(page, "consequences", "answer 60% of inputs")
    exact = table_server.put("/policy", json={"coverage": 0.6, **KEPT, "dry_run": True}).json()
    shown = page.locator("#effect-rows td:last-child").all_inner_texts()
    figures = exact["effective"]
    assert shown[1] == f"{figures['expected_error']:.2%}"
    assert shown[2] == percent_bound(figures["error_bound"], 2)
    assert in_force(table_server) == before

    page.get_by_label("Note for the history").fill("fewer answers")
    button(page, "Apply").click()
    says(page, "policy-summary", f"Version {before['version'] + 1} is in force: answer 60%")
    change = table_server.get("/policy/history").json()["changes"][-1]
    assert change["policy"] == {"coverage": 0.6, **KEPT}
    assert (change["author"], change["note"]) == ("console", "fewer answers")


def test_a_certified_policy_is_set_and_never_replaced_unawares(image_server, console):
    kept = KEPT | {"always_review": ["shirt"]}
    image_server.put("/policy", json={"coverage": 0.8, "adaptive": True, **kept})
    page = console(image_server)
    page.get_by_label("Certified error").check()
    slide(page, "ArrowLeft")
    says(page, "consequences", "Coverage 75.0%")
    says(page, "consequences", "will stop adapting")
    button(page, "Apply").click()
    says(page, "policy-summary", "certified with 90% confidence")
    certified = in_force(image_server)
    assert certified["policy"] == {
        "max_error": certified["policy"]["max_error"],
        "bound": "band",
        **kept,
    }
    assert 0 <= certified["policy"]["max_error"] - certified["effective"]["error_bound"] < 1e-4

    page.get_by_label("Coverage target").check()
    slide(page, "End")
    says(page, "consequences", "It reaches only")
    says(page, "consequences", "This change drops max_error")
    expect(button(page, "Replace certified policy")).to_be_enabled()
    button(page, "Discard").click()
    expect(page.locator("#consequences")).to_be_empty()
    assert in_force(image_server) == certified


def test_a_change_made_first_elsewhere_is_not_overwritten(table_server, console):
    def get_in_first(route):
        if route.request.method == "PUT" and not rivals:
            rivals.append(table_server.put("/policy", json={"coverage": 0.5, "adaptive": True}))
        route.continue_()

    page, rivals = console(table_server, refusals="409"), []
    slide(page, "PageDown")
    says(page, "consequences", "answer 70% of inputs")
    page.route("**/policy", get_in_first)
    button(page, "Apply").click()
    says(page, "policy-error", "Not applied")
    says(page, "policy-news", "changed elsewhere")
    assert in_force(table_server) == rivals[0].json()

    button(page, "Apply").click()
    says(page, "policy-news", "Applied")
    assert in_force(table_server)["policy"] == {"coverage": 0.7, "adaptive": True}

    table_server.put("/policy", json={"threshold": 0.125})
    says(page, "policy-summary", "answer U-Scores up to 0.125")
