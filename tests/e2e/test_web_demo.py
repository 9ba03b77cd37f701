"""The browser's demo page in Chromium, with a real model."""

# ruff: noqa: F811 (imported fixtures)

import re

import pytest
from browsers import CAPITAL, browser, native_answer, serve, site, visit  # noqa: F401
from playwright.sync_api import expect

pytestmark = pytest.mark.web
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def expected(onebit, smol_gguf):
    text = native_answer(onebit, smol_gguf, CAPITAL, "-n", 24)["text"]
    assert "Paris" in text
    return text


def download(page, url):
    page.fill("#url", url)
    page.press("#url", "Enter")


def configure(page, **fields):
    page.click("#open-settings")
    for name, value in fields.items():
        page.fill(f"#{name.replace('_', '-')}", str(value))
    page.press("#temperature", "Enter")


def say(page, text):
    page.fill("#prompt", text)
    page.click("#send")


def finished(page):
    expect(page.locator("#stop")).to_be_hidden()
    return page.locator(".assistant").last


def overflows(page):
    return page.evaluate("[...document.querySelectorAll('html, main > *')].some((e) => e.scrollWidth > innerWidth)")


@pytest.mark.parametrize("source", ["disk", "url"])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_real_model_answers_as_the_native_program_does(serve, visit, smol_gguf, expected, source, threads):
    page = visit(serve(smol_gguf, isolated=threads > 1))
    assert page.evaluate("typeof SharedArrayBuffer") == ("function" if threads > 1 else "undefined")
    expect(page.locator("#abilities")).to_contain_text("may use threads" if threads > 1 else "runs on one thread")
    if threads > 1:
        page.click("summary")
        page.fill("#threads", str(threads))
    if source == "disk":
        page.set_input_files("#file", smol_gguf)
    else:
        download(page, f"models/{smol_gguf.name}")
    expect(page.locator("#model")).to_have_text(smol_gguf.name)
    expect(page.locator("#model-facts")).to_have_text(re.compile(rf"^{threads} threads? · context 4096 · \d+ MiB"))
    configure(page, temperature=0, max_tokens=24)
    say(page, CAPITAL)
    expect(finished(page).locator(".text")).to_have_text(expected)
    expect(page.locator(".figures")).to_have_text(re.compile(r"\d+ tokens · [\d.]+ tokens/s · prompt"))


def test_a_chat_by_keyboard(serve, visit, smol_gguf):
    page = visit(serve(isolated=False))
    with page.expect_file_chooser() as chooser:
        expect(page.locator("#choose")).to_be_focused()  # also gives Chromium time to start catching the dialog
        page.keyboard.press("Enter")
    chooser.value.set_files(smol_gguf)
    expect(page.locator("#prompt")).to_be_focused()
    configure(page, temperature=0)
    page.focus("#prompt")
    page.keyboard.type("My name is Ada. Write a very long story about me.")
    page.keyboard.press("Enter")
    expect(page.locator(".assistant[aria-busy=true] .text")).to_contain_text("Ada")
    page.keyboard.press("Escape")
    expect(finished(page)).to_contain_text("stopped")

    configure(page, max_tokens=16)
    say(page, "What is my name?")
    expect(finished(page).locator(".text")).to_contain_text("Ada")
    page.press("#unload", "Enter")
    expect(page.locator("#choose")).to_be_focused()
    page.set_input_files("#file", smol_gguf)
    expect(page.locator("#prompt")).to_be_focused()
    expect(page.locator(".message")).to_have_count(4)
    page.press("#new-chat", "Enter")
    expect(page.locator(".message")).to_have_count(0)


def test_markup_stays_text_on_a_phone(serve, visit, smol_gguf, tmp_path):
    markup = "<b>Paris</b>"
    model = tmp_path / f"<img src=x>{'long' * 30}.gguf"
    model.symlink_to(smol_gguf)
    page = visit(serve(), **PHONE)
    assert not overflows(page)
    page.set_input_files("#file", model)
    expect(page.locator("#model")).to_have_text(model.name)
    configure(page, temperature=0, max_tokens=32)
    say(page, f"Repeat this HTML exactly: {markup}")
    expect(finished(page).locator(".text")).to_contain_text(markup)
    expect(page.locator("main b, main img")).to_have_count(0)
    assert not overflows(page)


def test_a_download_shows_progress_and_can_be_cancelled(serve, visit, tiny_gguf):
    page = visit(serve(tiny_gguf) + "?model=stalled/tiny.gguf")
    page.click("#download")
    expect(page.locator("#stage")).to_have_text("Downloading tiny.gguf")
    expect(page.locator("#amount")).to_have_text(re.compile(r"[1-9][\d.]* KiB of [\d.]+ [KM]iB"))
    assert 0 < page.evaluate("document.getElementById('progress').value") <= 0.5
    page.keyboard.press("Escape")
    expect(page.locator("#choose")).to_be_focused()
    expect(page.locator("#problem")).to_be_hidden()


def test_failures_are_shown_and_the_page_goes_on(serve, visit, tiny_gguf):
    page = visit(serve(tiny_gguf))
    download(page, "index.html")
    expect(page.locator("#problem")).to_contain_text("is a saved web page")
    page.click("summary")
    page.fill("#context", "64")
    download(page, "models/tiny.gguf")
    say(page, "Far too long. " * 50)
    expect(finished(page).locator(".error")).to_contain_text("64")
    configure(page, max_tokens=3)
    say(page, "Hi")
    expect(finished(page).locator(".figures")).to_contain_text("3 tokens")


def test_a_browser_without_simd_is_told_so(serve, visit):
    """Chromium cannot turn SIMD off, so this refuses modules that have its instructions' prefix."""
    script = "const validate = WebAssembly.validate; WebAssembly.validate = (b) => !b.includes(0xfd) && validate(b);"
    page = visit(serve(), script)
    expect(page.locator("#problem")).to_contain_text("this browser lacks WebAssembly SIMD")
    expect(page.locator("#choice")).to_be_hidden()
