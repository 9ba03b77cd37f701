"""Runs the code blocks of docs/guide as they are written, page by page and in order.

These things differ from a user's machine:

- HOME and the current folder are temporary, and ~/notes holds NOTES.
- The Hub is a mock. Every language model that the guide names is SmolLM2-135M-Instruct, made greedy by its own
  sampling defaults. all-MiniLM-L6-v2 is itself.
- Ollama's store, LM Studio's and ~/models each hold that model, under the name that the guide uses.
- Answers end after 40 tokens.
- A block that ends by starting a server runs until the page's next such block. It listens on a free loopback port,
  which stands for 8080 in the blocks after it.
"""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import tomllib
from dataclasses import dataclass

import encoders
import pytest
from conftest import ROOT
from hub_mock import MockHub
from model_stores import add_ollama
from servers import PATIENCE, Server, wait_for

PAGES = sorted((ROOT / "docs/guide").glob("*.md"))
MARK = "<!-- not run by test_guide.py -->\n"

# The first line of each block that has MARK, with the reason.
NOT_RUN = {
    "make run": "installs packages and builds",
    "sudo apt install ./onebit_*.deb": "changes the system",
    "./install.sh": "needs the packages; test_packages.py runs it",
    "docker build -t onebit build/packages": "needs Docker",
    "ANTHROPIC_BASE_URL=http://127.0.0.1:8080 ANTHROPIC_AUTH_TOKEN=none claude": "needs Claude Code",
}

NOTES = {
    "flat.md": "# The flat\n\nThe lease ends on 30 September.\n",
    "bread.md": "# Bread\n\nBake the loaf for forty minutes.\n",
    "private/diary.md": "# Diary\n\nWhen does the lease end? That is a secret.\n",
}


@dataclass
class Block:
    language: str
    text: str
    marked: bool


@dataclass
class Result:
    out: str
    log: str
    status: int
    server: Server | None

    @property
    def json(self):
        return json.loads(self.out)


def blocks(page):
    found = re.findall(rf"^({MARK})?```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)
    return [Block(language, text, bool(mark)) for mark, language, text in found]


def served(result, **headers):
    return {model["id"]: model for model in result.server.call("/v1/models", **headers)["data"]}


def context_of(result):
    return [model["max_model_len"] for model in served(result).values()]


# For each page, in order: a phrase of each block that runs, and what must be true of its result.
CHECKS = {
    "first-answer": {
        "capital of France": lambda r: "Paris" in r.out and "device: " in r.log and "device: " not in r.out,
        "note.txt": lambda r: "Tuesday" in r.out,
        "onebit chat": lambda r: "Paris" in r.out,
        "--json-schema": lambda r: list(r.json) == ["city"] and isinstance(r.json["city"], str),
    },
    "choosing-a-model": {
        "doctor": lambda r: re.search(r"^cpu: .* free$", r.out, re.M),
        "--catalogue": lambda r: re.search(r"^bonsai-8b .* prism-ml/Bonsai-8B-gguf$", r.out, re.M),
        "pull": lambda r: r.out.strip().endswith("Q4_K_M.gguf") and os.path.isfile(r.out.strip()),
        "onebit rm": lambda r: "Qwen3-4B" in r.out and "removed" in (r.out + r.log).lower(),
        "info": lambda r: re.search(r"context: +8192 tokens.*\nmemory: +weights .* is free", r.out),
        "--memory-budget": lambda r: "Rome" in r.out,
    },
    "serving": {
        "onebit serve": lambda r: "<title>" in r.server.fetch("/").text,
        "chat/completions": lambda r: "Paris" in r.json["choices"][0]["message"]["content"],
        "import openai": lambda r: "Rome" in r.out,
        "--api-key-file": lambda r: r.server.fetch("/v1/models").status == 401,
        "Bearer": lambda r: len(r.json["data"]) == 1,
        "--config": lambda r: served(r).keys() == {"large", "small", "embed"},
        "embeddings": lambda r: len(r.json["data"][0]["embedding"]) == 384,
    },
    "coding-agents": {
        "onebit serve": lambda r: context_of(r) == [32768],
        "/v1/messages": lambda r: "Paris" in r.json["content"][0]["text"],
        "wire_api": lambda r: "Paris" in r.json["output"][0]["content"][0]["text"],
    },
    "documents": {
        "rag index": lambda r: "2 added" in r.out + r.log,
        "rag index\n": lambda r: "2 unchanged" in r.out,
        "rag search": lambda r: r.out.index("flat.md") < r.out.index("bread.md") and "secret" not in r.out,
        "rag ask": lambda r: "September" in r.out and "flat.md" in r.out + r.log,
        "--rag-store": lambda r: r.server.call("/rag/stats")["files"] == 2,
        "/rag/query": lambda r: [passage["name"] for passage in r.json["results"]] == ["flat.md"],
        "rag rm": lambda r: r.server.call("/rag/stats")["files"] == 0,
    },
    "switching": {
        "onebit list": lambda r: "llama3.2:3b" in r.out and "gemma-3-1b-it" in r.out,
        "onebit run": lambda r: "Paris" in r.out,
        "onebit serve": lambda r: "llama3.2:3b" in served(r),
        "import ollama": lambda r: "Rome" in r.out,
        "onebit ps": lambda r: "llama3.2:3b" in r.out and "gemma" not in r.out,
        "chat/completions": lambda r: "Paris" in r.json["choices"][0]["message"]["content"],
        "onebit-server": lambda r: "bonsai" in served(r) and context_of(r) == [4096] and "-fa" in r.log,
        "/completion": lambda r: "Paris" in r.json["content"],
        "--models-dir": lambda r: served(r)["my-model"]["status"]["value"] == "unloaded",
        "/models/load": lambda r: served(r)["my-model"]["status"]["value"] == "loaded",
    },
    "troubleshooting": {
        "doctor": lambda r: re.search(r"^gpu", r.out, re.M | re.I) or "CUDA" in r.out or "ROCm" in r.out,
        "--memory-budget": lambda r: re.search(r"does not fit.*weights.*cache.*scratch", r.log),
        "archs": lambda r: "qwen3" in r.out,
        "pull": lambda r: os.path.isfile(r.out.strip()),
        "bench": lambda r: "pp64" in r.out and "tg16" in r.out,
    },
    "install": {},
}
STATUSES = {("troubleshooting", "--memory-budget"): 3}  # every other block exits with 0


@pytest.fixture(scope="module")
def home(onebit, smol_folder, build, tmp_path_factory):
    """The environment of a user whose Hub is the mock. The pages share it, and so their downloads."""
    folder = tmp_path_factory.mktemp("guide")
    greedy = folder / "greedy"
    greedy.mkdir()
    for path in smol_folder.iterdir():
        if path.name != "generation_config.json":
            (greedy / path.name).symlink_to(path)
    (greedy / "generation_config.json").write_text('{"do_sample": true, "top_k": 1}')
    onebit("convert", greedy, "-o", folder / "smol.gguf", "--type", "Q8_0")
    smol = (folder / "smol.gguf").read_bytes()
    add_ollama(folder / ".ollama/models", "llama3.2:3b", smol)
    lm_studio = ".lmstudio/models/lmstudio-community/gemma-3-1b-it-GGUF/gemma-3-1b-it-Q8_0.gguf"
    for name in lm_studio, "models/my-model.gguf":
        (folder / name).parent.mkdir(parents=True)
        (folder / name).hardlink_to(folder / "smol.gguf")
    for name, text in NOTES.items():
        (folder / "notes" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "notes" / name).write_text(text)
    minilm = encoders.downloaded(encoders.MINILM)

    with MockHub() as hub:
        hub.commit = "1" * 40
        for line in (ROOT / "src/hub/names/catalogue.txt").read_text().splitlines():
            if line.endswith(".gguf"):
                *_, repository, file = line.split()
                hub.repos[repository] = {file: smol}
        files = [path for path in minilm.rglob("*") if path.is_file()]
        hub.repos[encoders.MINILM] = {str(path.relative_to(minilm)): path.read_bytes() for path in files}
        path = f"{(build / 'bin').resolve()}:{os.environ['PATH']}"
        yield {"HOME": str(folder), "PATH": path, "HF_ENDPOINT": hub.url, "LLAMA_ARG_N_PREDICT": "40"}
    shutil.rmtree(folder)


class Reader:
    """Follows one page."""

    def __init__(self, environment, folder):
        self.options = {"env": environment, "cwd": folder, "encoding": "utf-8"}
        self.log_path = folder / "server.log"
        self.process = self.server = None

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def serve(self, text):
        self.close()
        text = re.sub(r"^(\w+=\w+ )?(onebit[ -]serve)", r"\1exec \2", text.replace("0.0.0.0", "127.0.0.1"), flags=re.M)
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(["bash", "-ec", f"{text.rstrip()} --port 0"], stderr=log, **self.options)
        self.server = Server(self.process, self.log_path)
        wait_for(lambda: self.server.fetch("/health").status == 200)
        return Result("", self.server.log(), 0, self.server)

    def run(self, block):
        text = block.text
        if re.search(r"onebit[ -]serve", text):
            return self.serve(text)
        if "onebit ps" in text:
            text = f"{text.rstrip()} --port {self.server.port}"
        if ":8080" in text:
            text = text.replace(":8080", f":{self.server.port}")
        if block.language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as out:
                exec(text, {})
            return Result(out.getvalue(), "", 0, self.server)
        if block.language == "toml":  # Codex's settings: ask the API that they name, as Codex would
            settings = tomllib.loads(text)
            provider = settings["model_providers"][settings["model_provider"]]
            body = json.dumps({"model": settings["model"], "input": "What is the capital of France?"})
            text = f"curl {provider['base_url']}/{provider['wire_api']} -d '{body}'"
        else:
            assert block.language == "sh"
        typed = "What is the capital of France?\n" if "onebit chat" in text else ""
        text = re.sub(r"onebit (run|chat|rag ask)", r"\g<0> -n 40", text)
        done = subprocess.run(["bash", "-ec", text], input=typed, capture_output=True, timeout=PATIENCE, **self.options)
        return Result(done.stdout, done.stderr, done.returncode, self.server)


def test_only_the_listed_blocks_are_left_out():
    marked = [block.text.splitlines()[0] for page in PAGES for block in blocks(page) if block.marked]
    assert sorted(marked) == sorted(NOT_RUN)
    for page in PAGES:
        prose = re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
        assert "\n\n    " not in prose and "```" not in prose, f"{page.name} has a block that this test cannot see"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_of_a_page(page, home, tmp_path):
    runnable = [block for block in blocks(page) if not block.marked]
    with contextlib.closing(Reader(home, tmp_path)) as reader:
        for block, (phrase, check) in zip(runnable, CHECKS[page.stem].items(), strict=True):
            assert phrase in block.text
            result = reader.run(block)
            shown = f"{block.text}\n{result.out}\n{result.log}"
            assert result.status == STATUSES.get((page.stem, phrase), 0), shown
            assert check(result), shown
