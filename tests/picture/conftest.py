import os

import pytest

from .browsing import CHROMIUM, PATIENCE_MS, chromium


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running in the thread."""
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page from a file. It must ask for nothing else, and log no error."""
    path, requests, complaints = tmp_path / "page.html", [], []
    tab = browser.new_page(viewport={"width": 1280, "height": 800})
    tab.set_default_timeout(PATIENCE_MS)
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text) if message.type == "error" else None)
    tab.on("pageerror", lambda error: complaints.append(error.message))

    def opened(page):
        path.write_bytes(page)
        tab.goto(path.as_uri())
        return tab

    yield opened
    tab.close()
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
