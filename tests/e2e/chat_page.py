"""Fixtures and steps for tests of the chat page in Chromium. Each test file supplies the fixture `server`."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from servers import PATIENCE

CHROMIUM = shutil.which("chromium")
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
CHAT = "**/v1/chat/completions"
MARKDOWN = """## Plan

Some **bold**, *slanted* and `a < b` text, snake_case_name, 2 * 3 * 4, and a [link](https://example.org/a_(b)).

3. Third
   - inner one
   - inner two
4. Fourth

   ```python
   if a < b and "**c**":
       print("a line that is a good deal wider than the screen of any phone that is on sale")
   ```

| Type | Bits |
|:---|---:|
| `Q1_0` | 1.125 |
| a \\| b | 2 |

> Quoted
"""


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is absent; `scripts/setup.sh pytest` installs it")
    expect.set_options(timeout=PATIENCE * 250)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, server):
    """Opens the page in a fresh profile. Fails the test on a script error or a request to another origin."""
    contexts, faults = [], []

    def open_page(target=server, **options):
        url = f"http://127.0.0.1:{target.port}/"
        context = browser.new_context(**options)
        contexts.append(context)
        context.route(lambda other: not other.startswith(url), lambda route: route.abort())
        context.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page = context.new_page()
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults, faults


def supply(page, text, ending="data: [DONE]\n\n"):
    """Mocks the chat route to stream this text. Returns a list that collects the request bodies."""
    bodies = []
    chunks = ({"choices": [{"delta": {"content": text[i : i + 50]}}]} for i in range(0, len(text), 50))
    stream = ":\n\n" + "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + ending

    def answer(route):
        bodies.append(route.request.post_data_json)
        route.fulfill(body=stream, content_type="text/event-stream")

    page.route(CHAT, answer)
    return bodies


def say(page, text):
    page.fill("#prompt", text)
    page.press("#prompt", "Enter")


def finished(page):
    expect(page.locator("#stop")).to_be_hidden()
    return page.locator(".assistant").last


def configure(page, **fields):
    page.keyboard.press("Alt+s")
    for name, value in fields.items():
        page.fill(f"[name={name}]", str(value))
    page.press("[name=seed]", "Enter")
    expect(page.locator("#settings")).to_be_hidden()


def stored(page):
    return page.evaluate("({...localStorage})")


def export(page):
    with page.expect_download() as download:
        page.click("#export")
    return download.value.path()


def reply(page, text, question="Show me"):
    """Has the model answer with this text, and returns the answer's element."""
    supply(page, text)
    say(page, question)
    return finished(page)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def contents(body):
    return [message["content"] for message in body["messages"]]
