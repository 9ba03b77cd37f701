"""The chat page in Chromium, served by the binary. Where a test needs exact text, it supplies the answer's stream."""

# ruff: noqa: F811 (imported fixtures)

import json
import re

import pytest
from chat_page import (  # noqa: F401
    CHAT,
    MARKDOWN,
    PHONE,
    browser,
    configure,
    contents,
    export,
    finished,
    press,
    reply,
    say,
    stored,
    supply,
    visit,
)
from conftest import ROOT
from encoders import write_tiny
from playwright.sync_api import expect
from servers import serving

CAPITAL = "What is the capital of France?"


@pytest.fixture(scope="module")
def server(build, smol_gguf):
    with serving(build, smol_gguf, "-c", 2048, "-t", 1, "--temp", 0, "--ignore-eos", "--alias", "smol") as started:
        yield started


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
    assert [json.loads(text)["version"] for text in stored(page).values()] == [2, 2]

    other = page.context.new_page()
    other.goto(page.url)
    page.hover("#chats li:has-text('First')")
    press(page, "Delete First")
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


def test_an_edit_is_a_new_version_and_the_old_one_stays(visit):
    page = visit()
    texts, editor = page.locator(".text"), page.get_by_label("Edited message")
    reply(page, "One.", "First")
    reply(page, "Two.", "Second")
    page.keyboard.press("ArrowUp")
    expect(editor).to_have_value("Second")
    editor.fill("Dropped")
    page.keyboard.press("Escape")
    expect(texts).to_have_text(["First", "One.", "Second", "Two."])

    bodies = supply(page, "Uno.")
    page.locator(".user .edit").first.click()
    editor.fill(" ")
    page.keyboard.press("Enter")
    editor.fill("Primero")
    page.keyboard.press("Enter")
    expect(texts).to_have_text(["Primero", "Uno."])
    assert [contents(body) for body in bodies] == [["Primero"]]
    finished(page)
    page.reload()
    expect(page.locator(".versions")).to_have_text("2/2")
    press(page, "Previous version")
    expect(texts).to_have_text(["First", "One.", "Second", "Two."])

    # An edited answer asks nothing, keeps what follows, and is what the model sees from then on.
    page.locator(".assistant .edit").first.click()
    editor.fill("**Won.**")
    press(page, "Save")
    expect(texts).to_have_text(["First", "Won.", "Second", "Two."])
    page.keyboard.press("Alt+r")
    expect(texts).to_have_text(["First", "Won.", "Second", "Uno."])
    assert contents(bodies[1]) == ["First", "**Won.**", "Second"]
    finished(page)

    # Another tab's change does not close an open editor, and neither tab's work is lost.
    other = page.context.new_page()
    other.goto(page.url)
    page.locator(".user .edit").last.click()
    editor.fill("Mine")
    press(other, "First")
    reply(other, "Three.", "Theirs")
    expect(page.locator("#chats li")).to_have_count(1)
    editor.press("Enter")
    expect(page.locator("#chats li")).to_have_count(2)
    finished(page)
    assert {json.loads(text)["messages"][-2]["content"] for text in stored(page).values()} == {"Mine", "Theirs"}

    fresh = visit()
    fresh.set_input_files("#import-file", export(page))
    fresh.locator("#chats .title").first.click()
    expect(fresh.locator(".versions").nth(1)).to_have_text("2/2")
    fresh.locator(".assistant").get_by_label("Previous version").click()
    expect(fresh.locator(".text")).to_have_text(["First", "One.", "Second", "Two."])
    fresh.locator(".user").get_by_label("Next version").click()
    expect(fresh.locator(".text")).to_have_text(["Primero", "Uno."])


def test_chats_are_renamed_and_searched(visit):
    page = visit()
    titles = page.locator("#chats .title span")
    reply(page, "Bake the <b>crème</b> brûlée (a+b) for an hour.", "Dessert")
    page.keyboard.press("Alt+n")
    reply(page, "An hour by train.", "Travel")
    for typed, key in [("Lost", "Escape"), ("  ", "Enter"), ("<i>Sweet</i> things", "Enter")]:
        page.hover("#chats li:last-child")
        press(page, "Rename Dessert")
        page.keyboard.type(typed)
        page.keyboard.press(key)
    page.reload()
    expect(titles).to_have_text(["Travel", "<i>Sweet</i> things"])

    page.keyboard.press("Alt+k")
    for query, count in {"HOUR": 2, "trav": 1, "(a+b": 1, "train bake": 0, "sweet creme": 1}.items():
        page.fill("#search", query)
        expect(titles).to_have_count(count)
        assert page.is_visible("#no-chats") == (count == 0)
    expect(page.locator("#chats small")).to_contain_text("Bake the <b>crème</b>")
    page.keyboard.press("Enter")
    expect(page.locator(".user .text")).to_have_text("Dessert")
    page.press("#search", "Escape")
    expect(titles).to_have_count(2)


def test_a_damaged_or_full_store_loses_nothing(visit):
    page = visit()
    unreadable = {
        "onebit.chat.cut": '{"version":1,"id":"cut","title":"Cut sh',
        "onebit.chat.odd": '{"version":1,"id":"odd","title":"Odd","updated":1,"messages":[null]}',
        "onebit.chat.new": '{"version":3,"id":"new","title":"Newer","updated":1,"messages":[]}',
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

    # The chat that changed is now in the current version, with all that it held. The other entries are untouched.
    [key] = [key for key, text in stored(page).items() if text != entries[key]]
    before, after = json.loads(entries[key]), json.loads(stored(page)[key])
    assert (after["version"], after["title"], after["messages"][:2]) == (2, before["title"], before["messages"])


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
        with page.expect_request("**/rag/query") as search:
            say(page, "And where?")
        assert [turn["content"] for turn in search.value.post_data_json["history"]] == [
            "What do otters do?",
            "They swim [1].",
        ]
        expect(finished(page).locator(".sources")).to_have_count(1)
        page.uncheck("#use-documents")
        say(page, "Thanks.")
        expect(finished(page).locator(".sources")).to_have_count(0)
        assert "Otters <img src=x> swim." in bodies[0]["messages"][0]["content"]
        assert contents(bodies[2]) == [
            "What do otters do?",
            "They swim [1].",
            "And where?",
            "They swim [1].",
            "Thanks.",
        ]
