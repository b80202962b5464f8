import pytest
from playwright.sync_api import expect

from running import SAMPLES
from synthetic import APPLICANT

from .gestures import button, decision_on, fill_row, says

HAND_OVER = """([type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "given.png", { type: "image/png" }));
    const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
}"""


def test_a_sample_is_shown_against_the_threshold(image_server, console):
    page = console(image_server)
    for name, verdict in [("shirt", "Abstained"), ("coat", "Answered: coat")]:
        decision = decision_on(page, button(page, name).click)
        says(page, "verdict", verdict)
        assert decision["id"] == "console"
        shown = page.locator("#scores dt + dd").all_inner_texts()
        scores = [decision["u_score"], decision["mc_variance"]]
        assert list(map(float, shown)) == pytest.approx(scores, rel=0.05)
        expect(page.locator("#candidates li")).to_have_text(
            [f"{each['label']}{each['probability']:.1%}" for each in decision["candidates"]]
        )
        dot, zone = (page.locator(f"#scale-{part}").bounding_box() for part in ("dot", "answered"))
        assert (dot["x"] + dot["width"] / 2 > zone["x"] + zone["width"]) == decision["abstained"]


def test_an_image_is_dropped_pasted_or_chosen(image_server, console):
    def choose(file):
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose an image").click()
        chooser.value.set_files(file)

    page = console(image_server, refusals="422")
    for gesture, name in [("drop", "bag"), ("paste", "coat")]:
        page.evaluate(HAND_OVER, [gesture, list((SAMPLES / f"{name}.png").read_bytes())])
        says(page, "verdict", f"Answered: {name}")

    choose({"name": "a.pdf", "mimeType": "application/pdf", "buffer": b"%PDF-1.7"})
    refusal = image_server.post("/predict", files={"image": b"%PDF-1.7"}).json()["error"]
    says(page, "trial-error", refusal["message"])
    expect(page.locator("#decision")).to_be_hidden()

    choose(SAMPLES / "sneaker.png")
    says(page, "verdict", "Answered: sneaker")
    expect(page.locator("#trial-error")).to_be_empty()


def test_the_form_follows_the_schema(table_server, console):
    page = console(table_server, refusals="422")
    expect(page.get_by_label("income")).to_have_accessible_description("7349 to 214963, or missing")
    fill_row(page, APPLICANT)
    decision = decision_on(page, button(page, "Decide").click)
    direct = table_server.post("/predict", json={"features": APPLICANT}).json()
    assert decision["u_score"] == pytest.approx(direct["u_score"])

    fill_row(page, {"age": "", "income": 9e9, "job": "(a new value)"})
    button(page, "Decide").click()
    expect(page.locator("#warnings li")).to_contain_text(
        ["age is missing", "income is far outside", "job has a value that training never saw"]
    )
    says(page, "verdict", "unlike the training data")

    fill_row(page, {"age": "forty"})
    button(page, "Decide").click()
    says(page, "trial-error", "features.age: expected a number")
    expect(page.get_by_label("age", exact=True)).to_have_attribute("aria-invalid", "true")

    example = decision_on(page, button(page, "Try an example").click)
    assert example["warnings"] == []
    expect(page.get_by_label("income")).to_have_value("39746")  # Midway by orders of magnitude.


def test_a_null_variance_and_a_new_reason_are_put_in_words(table_server, console):
    def alter(route):
        changes = {"mc_variance": None, "abstained": True, "prediction": None, "reason": "embargo"}
        route.fulfill(json=route.fetch().json() | changes)

    page = console(table_server)
    page.route("**/predict*", alter)
    button(page, "Try an example").click()
    says(page, "verdict", "embargo")
    says(page, "scores", "This model has no dropout")
