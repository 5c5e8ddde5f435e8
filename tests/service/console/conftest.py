import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from service.store.database import new_id

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def locale():
    return "en-GB"


@pytest.fixture
def visitor(browser, service, locale):
    """A page that is not signed in. Its test fails if it throws, runs a user's text or calls another host."""
    faults = []
    with browser.new_context(base_url=service.url, locale=locale) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog)
        )
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        ours = (f"{service.url}/", f"blob:{service.url}/", "data:")
        page.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
        yield page
    assert faults == []


@pytest.fixture
def key(service):
    return service.new_key(new_id("console"))


@pytest.fixture
def page(visitor, key):
    """Signed in to a new, empty project."""
    visitor.goto("/")
    visitor.get_by_label("API key").fill(key)
    visitor.keyboard.press("Enter")
    expect(visitor.get_by_text("No datasets yet")).to_be_visible()
    return visitor
