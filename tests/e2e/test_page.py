"""The chat page in Chromium, served by the binary. Where a test needs exact text, it supplies the answer's stream."""

import json
import re
import shutil

import pytest
from conftest import ROOT
from encoders import write_tiny
from playwright.sync_api import expect, sync_playwright
from servers import PATIENCE, serving

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is absent; `scripts/setup.sh pytest` installs it")
CAPITAL = "What is the capital of France?"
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
def server(build, smol_gguf):
    with serving(build, smol_gguf, "-c", 2048, "-t", 1, "--temp", 0, "--ignore-eos", "--alias", "smol") as started:
        yield started


@pytest.fixture(scope="module")
def browser():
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
    assert not faults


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


def test_a_real_chat_by_keyboard(visit, server):
    page = visit()
    expect(page.locator("#model")).to_have_text("smol")
    expect(page.locator("#prompt")).to_be_focused()
    configure(page, system="Be brief.", max_tokens=7, top_k=5)
    page.keyboard.type("Hello.")
    page.keyboard.press("Shift+Enter")
    page.keyboard.insert_text(CAPITAL)
    with page.expect_request(CHAT) as sent:
        page.keyboard.press("Enter")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Hello.\n{CAPITAL}"}]
    assert sent.value.post_data_json == {"messages": messages, "max_tokens": 7, "top_k": 5, "stream": True}
    reply = server.client.chat.completions.create(model="smol", messages=messages, max_tokens=7)
    assert "Paris" in reply.choices[0].message.content
    expect(finished(page).locator(".text")).to_have_text(reply.choices[0].message.content)
    expect(page.locator(".figures")).to_have_text(re.compile(r"7 tokens · [\d.]+ tokens/s · prompt .* token limit"))

    # Without a limit the answer goes on, with a live rate, until it is stopped; and then the server stops too.
    configure(page, max_tokens="")
    page.keyboard.press("Alt+r")
    expect(page.locator("#rate")).to_have_text(re.compile(r"[\d.]+ tokens/s"))
    expect(page.locator(".assistant[aria-busy=true]")).to_contain_text("Paris")
    page.keyboard.press("Escape")
    expect(finished(page)).to_contain_text("stopped")
    server.wait_for_metrics(requests_cancelled_total=1, requests_open=0)

    # A reload in the middle of an answer keeps the text so far.
    page.get_by_role("button", name="Regenerate").click()
    expect(page.locator(".assistant[aria-busy=true]")).to_contain_text("Paris")
    page.reload()
    expect(page.locator(".message")).to_have_text([re.compile("Hello"), re.compile("Paris")])


def test_markdown(visit):
    page = visit(permissions=["clipboard-read", "clipboard-write"])
    supply(page, "<think>Hmm.</think>\n" + MARKDOWN)
    say(page, "Show me")
    answer = finished(page)
    for selector, texts in {
        ".thought div": ["Hmm."],
        "h4": ["Plan"],
        "strong": ["bold"],
        "em": ["slanted"],
        "p > code": ["a < b"],
        "a[href='https://example.org/a_(b)']": ["link"],
        "ol[start='3'] > li > p": ["Third", "Fourth"],
        "ol > li > ul > li": ["inner one", "inner two"],
        "th": ["Type", "Bits"],
        "td": ["Q1_0", "1.125", "a | b", "2"],
        "td.align-right": ["1.125", "2"],
        "blockquote": ["Quoted"],
    }.items():
        assert answer.locator(selector).all_text_contents() == texts, selector
    expect(answer).to_contain_text("snake_case_name, 2 * 3 * 4")
    answer.locator("li .code button").click()
    code = "\n".join(line[3:] for line in MARKDOWN.split("```")[1].splitlines()[1:3])
    assert page.evaluate("navigator.clipboard.readText()") == code == answer.locator("pre").text_content()

    # The next turn carries the answer as it was written, without its reasoning.
    text = "> " * 3000 + "deep\n\n" + "**a [b `c _d " * 3000 + "\n\n```\nnever closed"
    bodies = supply(page, text)
    say(page, "More")
    expect(finished(page).locator("pre")).to_have_text("never closed")
    assert [message["content"] for message in bodies[0]["messages"]] == ["Show me", MARKDOWN, "More"]


def test_markdown_loses_nothing_that_the_model_wrote(visit):
    literal = ["42.", r"2**3**4, a*b*c and \(x\)", "~5 to ~10", "[1]: notes", "|a|b|\n|-|-|\n|1|2|3|", "<div>\nx"]
    page = visit()
    supply(page, "\n\n".join([*literal, "```make\nall:\n\tcc a.c\n```", "`a &amp; <b>`"]))
    say(page, "Show me")
    assert finished(page).locator(".text > p").all_text_contents() == [*literal, "a &amp; <b>"]
    assert page.locator("pre").text_content() == "all:\n\tcc a.c"


def test_text_stays_text(visit, server):
    lines = [
        "<script>document.title = 'ran'</script>",
        "<img src=missing onerror=\"document.title = 'ran'\"> <b>&amp;</b>",
        "[click](javascript:document.title='ran') [data](data:text/html,hello)",
    ]
    page = visit()
    supply(page, "\n\n".join([*lines, "![picture](http://127.0.0.1/picture.png)"]))
    say(page, lines[1] + " **mine**")
    assert finished(page).locator(".text > p").all_text_contents() == [*lines, "picture"]
    assert page.locator(".user").text_content() == lines[1] + " **mine**"
    assert page.locator(":is(#messages, #chats) :is(script, img, b, strong)").count() == 0
    assert page.locator("#messages a").all_text_contents() == ["picture"]
    assert page.title() == "onebit"
    policy = server.fetch("/").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-") and "unsafe" not in policy


def test_errors_are_shown_and_lose_nothing(visit, build, tiny_gguf):
    with serving(build, tiny_gguf, "-c", 128, "-n", 8, "--ignore-eos", "--api-key", "sesame") as locked:
        page = visit(locked)
        expect(page.get_by_role("alert")).to_contain_text("API key is missing or wrong")
        say(page, "Hello")
        expect(finished(page).locator(".error")).to_contain_text("API key is missing or wrong")
        configure(page, key="sesame")
        expect(page.get_by_role("alert")).to_have_count(0)
        page.get_by_role("button", name="Try again").click()
        expect(finished(page)).to_contain_text("8 tokens")
        assert "sesame" not in json.dumps(stored(page))

        say(page, "far too long " * 100)
        expect(finished(page).locator(".error")).to_contain_text("exceeds the available context size")
        say(page, "Short")
        expect(finished(page)).to_contain_text("8 tokens")
    kept = finished(page).text_content()
    page.keyboard.press("Alt+r")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert finished(page).text_content() == kept

    for ending, words in [("", "connection was lost"), ('data: {"error":{"message":"no device"}}\n\n', "no device")]:
        supply(page, "Half an ans", ending)
        say(page, "Again")
        expect(finished(page)).to_contain_text(re.compile(f"Half an ans.*{words}"))


def test_conversations_are_kept(visit):
    page = visit()
    supply(page, "Noted.")
    for title in ["First", "Second"]:
        page.keyboard.press("Alt+n")
        say(page, title)
        finished(page)
    page.fill("#prompt", "A draft")
    page.reload()
    expect(page.locator("#chats li")).to_have_text(["Second", "First"])
    expect(page.locator("#prompt")).to_have_value("A draft")
    page.get_by_role("button", name="First", exact=True).click()
    expect(page.locator(".text")).to_have_text(["First", "Noted."])
    assert [json.loads(text)["version"] for text in stored(page).values()] == [1, 1]

    other = page.context.new_page()
    other.goto(page.url)
    page.get_by_role("button", name="Delete First").click()
    expect(other.locator("#chats li")).to_have_text(["Second"])
    page.get_by_role("button", name="Undo").click()
    expect(other.locator("#chats li")).to_have_text(["First", "Second"])

    # Two tabs continue the same conversation, while the first one's answer is still streaming.
    held = []
    page.route(CHAT, lambda route: held.append(route))
    page.keyboard.press("Alt+r")
    supply(other, "Elsewhere.")
    other.get_by_role("button", name="First", exact=True).click()
    say(other, "Meanwhile")
    finished(other)
    held[0].fulfill(body='data: {"choices":[{"delta":{"content":"Here."}}]}\n\ndata: [DONE]\n\n')
    expect(other.locator("#chats li")).to_have_count(3)
    endings = {json.loads(text)["messages"][-1]["content"] for text in stored(page).values()}
    assert endings == {"Noted.", "Elsewhere.", "Here."}


def test_a_damaged_or_full_store_loses_nothing(visit):
    page = visit()
    unreadable = {
        "onebit.chat.cut": '{"version":1,"id":"cut","title":"Cut sh',
        "onebit.chat.odd": '{"version":1,"id":"odd","title":"Odd","updated":1,"messages":[null]}',
        "onebit.chat.new": '{"version":2,"id":"new","title":"Newer","updated":1,"messages":[]}',
        "onebit.settings": "[",
    }
    page.evaluate("entries => Object.assign(localStorage, entries) && 0", unreadable)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("damaged or from another version: 4")
    supply(page, "Noted.")
    configure(page, seed=1)
    say(page, "Before")
    finished(page)
    assert set(unreadable.values()) < set(stored(page).values())

    page.evaluate("""() => { for (let size = 1 << 22; size >= 1; size >>= 1) {
        try { localStorage[`filler${size}`] = "x".repeat(size); } catch {} } }""")
    say(page, "After")
    expect(page.locator("#notice-storage")).to_contain_text("storage is full")
    expect(finished(page)).to_contain_text("Noted.")
    key = "onebit.chat." + page.evaluate("sessionStorage['onebit.chat']")
    assert len(json.loads(page.evaluate("key => localStorage[key]", key))["messages"]) == 2
    file = export(page)
    assert set(json.loads(file.read_text())["unreadable"].values()) == set(unreadable.values())

    page.evaluate("localStorage.removeItem(`filler${1 << 22}`)")
    say(page, "Room again")
    finished(page)
    expect(page.locator("#notice-storage")).to_have_count(0)
    assert len(json.loads(page.evaluate("key => localStorage[key]", key))["messages"]) == 6

    fresh = visit()
    fresh.set_input_files("#import-file", {"name": "a.json", "mimeType": "application/json", "buffer": b"null"})
    expect(fresh.get_by_role("alert")).to_contain_text("not an export")
    fresh.set_input_files("#import-file", file)
    fresh.get_by_role("button", name="Before", exact=True).click()
    expect(fresh.locator(".text")).to_have_text(["Before", "Noted.", "After", "Noted."])


def test_what_release_4315cdb_stored_opens_whole(visit):
    released = ROOT / "tests/data/released/page-1"
    entries = json.loads((released / "local-storage.json").read_text(encoding="utf-8"))
    page, imported = visit(), visit()
    page.evaluate("entries => Object.assign(localStorage, entries) && 0", entries)
    page.reload()
    imported.set_input_files("#import-file", released / "export.json")
    for each in page, imported:
        expect(each.locator("#chats li")).to_have_text(["Grüße", "What do otters do?"])
        each.get_by_role("button", name="Grüße", exact=True).click()
        expect(finished(each)).to_contain_text(re.compile("Half an ans.*connection was lost"))
        each.get_by_role("button", name="What do otters do?", exact=True).click()
        parts = ["Check the notes.", "They swim [1]. 🦦", "[1] otters.txt, line 1", "Otters swim.", "7 tokens"]
        expect(finished(each)).to_contain_text(re.compile(".*".join(map(re.escape, parts))))
    assert stored(page) == entries
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    bodies = supply(page, "Noted.")
    say(page, "More")
    expect(finished(page)).to_contain_text("Noted.")
    assert (bodies[0]["temperature"], bodies[0]["top_k"], bodies[0]["messages"][0]["content"]) == (0.5, 5, "Be brief.")


def test_a_phone_in_the_dark(visit):
    page = visit(color_scheme="dark", **PHONE)
    supply(page, MARKDOWN)
    page.fill("#prompt", "x" * 200)
    page.get_by_role("button", name="Send").tap()
    finished(page)
    assert page.evaluate("[document.body.scrollWidth, document.getElementById('scroller').scrollWidth]") == [360, 360]
    expect(page.locator("#prompt")).to_be_in_viewport(ratio=1)
    expect(page.locator("#sidebar")).to_be_hidden()
    page.get_by_role("button", name="Conversations").tap()
    page.get_by_role("button", name="New chat").tap()
    expect(page.locator("#sidebar")).to_be_hidden()
    expect(page.locator("#welcome")).to_be_visible()

    expect(page.locator("body")).to_have_css("background-color", "rgb(22, 24, 26)")
    page.get_by_role("button", name="Settings").tap()
    page.select_option("[name=theme]", "light")
    page.get_by_role("button", name="Save").tap()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(253, 253, 252)")


def test_answers_from_an_index_show_their_sources_as_text(visit, build, onebit, tiny_gguf, tmp_path):
    assert not visit().is_visible("#documents")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/<b>otters.txt").write_text("Otters <img src=x> swim.")
    flags = ["--encoder", write_tiny(tmp_path / "encoder.gguf")]
    onebit("rag", "index", tmp_path / "docs", "--store", tmp_path / "index", *flags)
    with serving(build, tiny_gguf, "--rag-store", tmp_path / "index", *flags) as indexed:
        page = visit(indexed)
        bodies = supply(page, "They swim [1].")
        expect(page.locator("#documents")).to_contain_text("1 file")
        page.check("#use-documents")
        say(page, "What do otters do?")
        expect(finished(page).locator(".sources summary")).to_have_text("[1] <b>otters.txt, line 1")
        page.reload()
        expect(page.locator(".sources div")).to_have_text("Otters <img src=x> swim.")
        page.uncheck("#use-documents")
        say(page, "Thanks.")
        expect(finished(page).locator(".sources")).to_have_count(0)
        assert "Otters <img src=x> swim." in bodies[0]["messages"][0]["content"]
        assert [turn["content"] for turn in bodies[1]["messages"]] == [
            "What do otters do?",
            "They swim [1].",
            "Thanks.",
        ]
