"""Fixtures for the browser's build: Chromium, and servers of the site that can also misbehave."""

import gzip
import json
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts"))
import web_server  # noqa: E402
from web_bench import WITHOUT_RELAXED  # noqa: E402, F401

PATIENCE = 60_000  # milliseconds
CAPITAL = "What is the capital of France?"


class Moody(web_server.Handler):
    """Serves /FAULT/NAME with that fault, to any origin. Every file gets a strict Content-Security-Policy."""

    def end_headers(self):
        self.send_header("Content-Security-Policy", "script-src 'self' 'wasm-unsafe-eval'")
        super().end_headers()

    def do_GET(self):
        _, fault, *name = self.path.split("/")
        if fault not in ("cut", "stalled", "unsized", "compressed", "huge", "forbidden"):
            return super().do_GET()
        data = self.models[f"/models/{name[0]}"].read_bytes()
        self.send_response(403 if fault == "forbidden" else 200)
        self.send_header("Access-Control-Allow-Origin", "*")
        if fault == "compressed":
            data = gzip.compress(data, 1)
            self.send_header("Content-Encoding", "gzip")
        if fault != "unsized":
            self.send_header("Content-Length", str(5 << 30 if fault == "huge" else len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault in ("cut", "stalled") else data)
        if fault in ("stalled", "huge"):
            self.rfile.read(1)  # until the browser gives up


@pytest.fixture(scope="session")
def site(build):
    folder = build / "web" / "site"
    assert (folder / "onebit" / "engine.wasm").is_file(), "the browser's build is missing; `make test-web` makes it"
    return folder


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is absent; `scripts/setup.sh pytest` installs it"
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def serve(site):
    """Starts a server of the site and these models, and gives its address."""
    with ExitStack() as servers:

        def start(*models, isolated=True, folder=site):
            start.urls.append(servers.enter_context(web_server.serving(folder, list(models), isolated, handler=Moody)))
            return start.urls[-1]

        start.urls = []
        yield start


@pytest.fixture
def visit(browser, serve):
    """Opens a page in a fresh profile. Afterwards: no script failed, and no request went anywhere else."""
    contexts, faults, requests = [], [], []

    def open_page(url, script="", **options):
        context = browser.new_context(**options)
        contexts.append(context)
        context.set_default_timeout(PATIENCE)
        context.add_init_script(script)
        context.on("request", lambda request: requests.append(request.url))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page = context.new_page()
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults, faults
    assert not [url for url in requests if not url.startswith(tuple(serve.urls))]


def native_answer(onebit, model, prompt, *flags):
    return json.loads(onebit("run", model, "-p", prompt, "--temp", 0, "--device", "cpu", "--json", *flags).stdout)
