"""The chat page's model picker and attachments, on a server that has every model of its machine."""

# ruff: noqa: F811 (imported fixtures)

import json
import re
import shutil

import pytest
from chat_page import CHAT, browser, configure, contents, finished, press, say, stored, supply, visit  # noqa: F401
from encoders import write_tiny
from hub_mock import MockHub
from hub_user import User
from libraries import needs_poppler, pdf
from office_files import lease
from playwright.sync_api import expect
from test_server_on_demand import serve


@pytest.fixture(scope="module")
def hub(tiny_gguf):
    with MockHub() as mock:
        mock.repos["acme/tiny"] = {"tiny-Q1_0.gguf": tiny_gguf.read_bytes()}
        yield mock


def serve_all(build, hub, home, *flags):
    """Starts `onebit serve` for a user whose stores are all empty."""
    return serve(User(build.resolve() / "bin/onebit", home, hub), "-c", 512, "--ignore-eos", *flags)


@pytest.fixture(scope="module")
def server(build, hub, tiny_gguf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in "first", "second":
        shutil.copy(tiny_gguf, folder / f"{name}.gguf")
    write_tiny(folder / "encoder.gguf")
    with serve_all(build, hub, tmp_path_factory.mktemp("home"), "--models-dir", folder) as started:
        yield started


def states(server):
    return {model["id"]: model["status"]["value"] for model in server.call("/v1/models")["data"]}


def attach(page, files):
    chosen = [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
    page.set_input_files("#attach-file", chosen)
    expect(page.locator("#draft-files")).not_to_contain_text("reading")


def test_each_chat_has_its_model(visit, server):
    page = visit()
    expect(page.locator("#model-facts")).to_have_text("not loaded")
    page.keyboard.press("Alt+m")
    expect(page.locator("#model-list strong")).to_have_text(["first", "second"])
    assert set(states(server).values()) == {"unloaded"}
    page.click("#model-list strong:text-is('second')")
    expect(page.locator("#model-state .loaded")).to_be_visible()
    assert states(server) == {"encoder": "unloaded", "first": "unloaded", "second": "loaded"}
    with page.expect_request(CHAT) as sent:
        say(page, "Hello")
    assert sent.value.post_data_json["model"] == "second"
    expect(finished(page).locator(".figures")).to_contain_text("second · 4 tokens")

    page.keyboard.press("Alt+n")
    page.click("#open-models")
    press(page, "Unload second")
    expect(page.locator("#model-list .loaded")).to_have_count(0)
    assert states(server)["second"] == "unloaded"
    page.click("#model-list strong:text-is('first')")
    expect(page.locator("#model")).to_have_text("first")

    # The older chat goes back to its own model, which its next message loads.
    page.reload()
    press(page, "Hello")
    expect(page.locator("#model")).to_have_text("second")
    expect(page.locator("#model-facts")).to_have_text(re.compile("not loaded.*context of 512 tokens"))
    say(page, "Again")
    expect(finished(page).locator(".figures")).to_contain_text("second · 4 tokens")
    expect(page.locator("#model-state .loaded")).to_be_visible()


def test_a_first_model_is_downloaded_with_progress(visit, build, hub, tiny_gguf, tmp_path):
    def download(name):
        page.fill("#pull-name", name)
        page.keyboard.press("Enter")

    with serve_all(build, hub, tmp_path) as empty:
        page = visit(empty)
        expect(page.locator("#first-model")).to_be_visible()
        say(page, "Hello")
        expect(page.locator("#no-models")).to_be_visible()
        expect(page.locator("#catalogue option[value='bonsai-8b']")).to_be_attached()
        download("acme/absent")
        expect(page.locator("#models-error")).to_contain_text("acme/absent")

        size = tiny_gguf.stat().st_size
        hub.faults["tiny-Q1_0.gguf"] = [{"stall": size // 2}, {"stall": size // 4}]
        download("acme/tiny")
        expect(page.locator("#pull-amount")).to_have_text(re.compile(r"[1-9]\d* [kM]B of \d+ [kM]B"))
        assert 0 < page.evaluate("document.getElementById('pull-bar').value") <= 0.5
        page.click("#pull-cancel")
        expect(page.locator("#models-error")).to_be_hidden()
        download("acme/tiny")
        page.keyboard.press("Escape")
        expect(page.locator("#downloading")).to_have_text(re.compile(r"↓ [1-7]\d%"))
        hub.release.set()
        press(page, "Use it")
        assert hub.downloads()[-1].range

        # The message that had no model to go to is still there.
        expect(page.locator("#model")).to_contain_text("acme/tiny")
        page.press("#prompt", "Enter")
        expect(finished(page)).to_contain_text("4 tokens")

        page.click("#open-models")
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Delete acme/tiny").click()
        expect(page.locator("#no-models")).to_be_visible()
        assert states(empty) == {}


@needs_poppler
def test_attached_files_reach_the_model_as_text(visit):
    page = visit()
    bodies = supply(page, "Noted.")
    configure(page, system="Be brief.")
    notes = "Grüße <b>\n```\ncode\n```"
    files = {
        "<i>notes.md": notes.replace("\n", "\r\n").encode("utf-8-sig"),
        "picture.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        "lease.pdf": pdf("The rent is 900.", ""),
        "empty.txt": b"",
        "main.rs": b"fn main() {}",
        "lease.docx": lease(),
    }
    attach(page, files)
    expect(page.locator("#notice-files")).to_have_text(re.compile(r"picture.png.*lease.pdf.*no text.*empty.txt", re.S))
    page.reload()
    for name in "main.rs", "lease.docx":
        press(page, f"Remove {name}")
    expect(page.locator("#draft-files li")).to_have_text([re.compile(r"<i>notes.md\d+ tokens"), re.compile("lease")])
    say(page, "How much?")
    finished(page)
    rent = 'File: "lease.pdf"\n```\nThe rent is 900.\n```\n\n'
    question = f'File: "<i>notes.md"\n````\n{notes}\n````\n\n{rent}How much?'
    assert contents(bodies[0]) == ["Be brief.", question]
    expect(page.locator("#draft-files li")).to_have_count(0)

    # They are kept with the chat and sent with later turns, until an edit removes them.
    page.reload()
    expect(page.locator(".files summary")).to_have_text(["<i>notes.md", "lease.pdf"])
    assert page.locator("#messages :is(b, i)").count() == 0
    say(page, "Sure?")
    finished(page)
    assert contents(bodies[1]) == ["Be brief.", question, "Noted.", "Sure?"]
    page.locator(".user .edit").first.click()
    press(page, "Remove <i>notes.md")
    page.keyboard.press("Enter")
    finished(page)
    assert contents(bodies[2]) == ["Be brief.", f"{rent}How much?"]


def test_dropped_and_oversized_files(visit):
    page = visit()
    supply(page, "Noted.")
    expect(page.locator("#model")).to_have_text("first")
    drop = """([name, size]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["word ".repeat(size / 5)], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(drop, ["huge.txt", 12_000_005])
    expect(page.locator("#notice-files")).to_contain_text("huge.txt is over 12 MB")
    page.evaluate(drop, ["long.txt", 5000])
    expect(page.locator("#notice-files-size")).to_contain_text("context holds 512")

    # A file can be sent with no message, and then names the chat.
    page.press("#prompt", "Enter")
    expect(finished(page)).to_contain_text("Noted.")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert [json.loads(text)["title"] for text in stored(page).values()] == ["long.txt"]
