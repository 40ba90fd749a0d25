"""A headless Chromium that notes every error and every request."""

import contextlib
import shutil
from pathlib import Path

from support import absent, need


@contextlib.contextmanager
def chromium():
    need("chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        absent("playwright")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


@contextlib.contextmanager
def visit(browser, target, **options):
    """Fails on any console message, dialog, or request other than for a page that is opened."""
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}, **options})
    page.set_default_timeout(30_000)
    faults = []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda asked: asked.is_navigation_request() or faults.append(asked.url))
    try:
        page.goto(target if "://" in str(target) else Path(target).absolute().as_uri())
        page.wait_for_function("() => !document.body.innerText.includes('Loading…')")
        yield page
        assert faults == []
    finally:
        page.close()


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True, level=2))


def column(part, number):
    cells = part.locator(f"table tbody td:nth-child({number})").all_inner_texts()
    return [cell.strip() for cell in cells]


def every_tab(page):
    """Opens each tab and each choice of a list, and returns all the words that were shown."""
    return page.evaluate(
        """async () => {
          const seen = [document.body.innerText];
          for (const tab of document.querySelectorAll("[role=tab]")) {
            tab.click();
            await null;
            seen.push(document.body.innerText);
          }
          for (const list of document.querySelectorAll("select")) {
            for (const option of [...list.options].slice(0, 8)) {
              list.value = option.value;
              list.dispatchEvent(new Event("change"));
              seen.push(document.body.innerText);
            }
          }
          return seen.join("\\n");
        }"""
    )
