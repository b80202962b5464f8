import re
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from programs import program

OFF_THE_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE_MS = 120_000  # The limit only keeps a failure from hanging.


@pytest.fixture(scope="package")
def browser():
    """Not for the whole session: Playwright's event loop would break other tests' own."""
    expect.set_options(timeout=PATIENCE_MS)
    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK)
        yield browser
        browser.close()


@pytest.fixture
def tab(browser):
    """Make a blank tab for a server's console, whose address is `page.home`.

    The test fails if the page logs an error or asks for anything outside its home. Chromium logs
    each refused request, so a test names those it expects in `refusals`, a pattern.
    """

    @contextmanager
    def watched(server, prefix, refusals, options):
        faults, urls = [], []
        with browser.new_context(**options) as context:
            context.set_default_timeout(PATIENCE_MS)
            context.on("console", lambda m: m.type == "error" and faults.append(m.text))
            context.on("weberror", lambda event: faults.append(event.error.stack))
            context.on("request", lambda request: urls.append(request.url))
            # Chromium takes a moment to begin intercepting, so a request could slip past a test's
            # first route. This one matches nothing, and keeps interception on from the start.
            context.route("nowhere", lambda route: route.fallback())
            page = context.new_page()
            page.home = str(server.base_url.join(prefix))
            yield page
            for each in context.pages:
                each.unroute_all(behavior="ignoreErrors")
        if server.is_closed:  # The test stopped it, and the page went on asking.
            faults = [fault for fault in faults if "net::ERR_" not in fault]
        expected = f"Failed to load resource.*({refusals})"
        assert [fault for fault in faults if not (refusals and re.match(expected, fault))] == []
        own = (page.home, f"blob:{server.base_url.join(prefix).join('/')}")
        assert [url for url in urls if not url.startswith(own)] == []

    with ExitStack() as tabs:
        yield lambda server, prefix="/", refusals=None, **options: tabs.enter_context(
            watched(server, prefix, refusals, options)
        )


@pytest.fixture
def console(tab):
    """Open a server's console, and wait until it shows the policy."""

    def open_console(server, **options):
        page = tab(server, **options)
        page.goto(page.home)
        expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", re.compile(r"\d"))
        return page

    return open_console
