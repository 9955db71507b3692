import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """A browser. It is closed early, since other tests cannot install programs inside Playwright's event loop."""
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if a script breaks, or the page wants what its own policy forbids."""
    faults = []
    with browser.new_context() as context:

        def open_page(url):
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
            page.goto(url)
            return page

        yield open_page
    assert not faults
