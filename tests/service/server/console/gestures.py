"""What a user does on the page, and reads from it."""

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def says(page, element_id, words):
    expect(page.locator(f"#{element_id}")).to_contain_text(words)


def slide(page, *keys):
    for key in keys:
        page.get_by_role("slider").press(key)


def tick(page, label):
    """Where a tick of the curve's coverage axis is, halfway up the chart."""
    page.get_by_role("slider").scroll_into_view_if_needed()
    # In one step, since the chart may be redrawn between two.
    return page.get_by_role("slider").evaluate(
        """(chart, label) => {
            const texts = [...chart.querySelectorAll(":scope > svg > text.middle")];
            const box = texts.find((text) => text.textContent === label).getBoundingClientRect();
            return { x: box.x + box.width / 2, y: box.y - chart.clientHeight / 2 };
        }""",
        label,
    )


def fill_row(page, row):
    for name, value in row.items():
        field = page.get_by_label(name, exact=True)
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(str(value))


def decision_on(page, act):
    """The service's reply to the trial that `act` makes."""
    with page.expect_response("**/predict*") as reply:
        act()
    return reply.value.json()
