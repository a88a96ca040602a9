import shutil

import pytest

from tests.support.prometheus import require

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
PATIENCE_MS = 90_000


@pytest.fixture(scope="module")
def chromium():
    require("chromium")
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        yield browser
        browser.close()


@pytest.fixture
def page(rig, chromium):
    """Its `errors` must be empty when the test ends. It closes before the rig's sidecar does."""
    context = chromium.new_context(viewport={"width": 1280, "height": 800})
    page = context.new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.errors, page.requested = [], []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("request", lambda request: page.requested.append(request.url))
    yield page
    context.close()
    assert page.errors == []
