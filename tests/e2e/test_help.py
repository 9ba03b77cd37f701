"""The command line as a newcomer meets it: help, aliases, typos, words as the prompt, and `ps`."""

import json
import re
import shlex
import socket
import sys

import pytest
from conftest import ROOT
from model_stores import add_ollama
from test_server_on_demand import serve

sys.path.insert(0, str(ROOT / "scripts"))
import manual  # noqa: E402


@pytest.fixture(scope="module")
def commands(build):
    return list(manual.read_commands(build / "bin/onebit", []).walk())


def test_every_command_has_readable_help(onebit, commands):
    for command in commands:
        text = onebit("help", *command.words).stdout
        assert text == onebit(*command.words, "--help").stdout
        assert command.examples and all(option.help for option in command.options), command.words
        assert not re.search(r"INT\b|FLOAT|TEXT:|REQUIRED|Excludes|Needs:|\{false\}", text), command.words
        assert max(map(len, text.splitlines())) <= 100
    headings = re.findall(r"^(\w[\w ]*).*:$", onebit("help", "run").stdout, re.M)
    assert headings[:4] == ["Examples", "Arguments", "Options", "Generation"] and "Device and memory" in headings


def test_every_example_is_accepted(onebit, commands):
    """With --help after it, only unknown commands and flags fail; nothing is run."""
    flags = {" ".join(each.words): {name for option in each.options for name in option.names} for each in commands}
    for example in (example for command in commands for example in command.examples):
        for line in re.findall(r"onebit ([^|]*)", example):
            words = shlex.split(line)
            usage = re.search(r"Usage: onebit ([a-z ]*)", onebit(*words, "--help").stdout)[1].strip()
            assert {word for word in words if word.startswith("-")} <= flags[usage] | {"-np"}, example


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        ("lsit", "list"),
        ("rnu model", "run"),
        ("help serv", "serve"),
        ("rag serch x", "search"),
        ("run model hello --tmep 0", "--temp"),
        ("chat model --ctxsize=9", "--ctx-size"),
        ("run --sytem x", "--system"),
        ("ls --catalouge", "--catalogue"),
        ("serve model --prot 0", "--port"),
    ],
)
def test_a_typo_gets_a_suggestion(onebit, arguments, meant):
    result = onebit(*arguments.split(), status=2)
    assert re.search(rf"Did you mean {meant}[?,]", result.stderr) and result.stdout == ""


def test_words_after_the_model_are_the_prompt(onebit, tiny_gguf):
    def prompt(*arguments, **options):
        return json.loads(onebit("run", "--json", "-n", 0, "-t", 1, *arguments, **options).stdout)["prompt_tokens"]

    words = ["list", "[1,2]", "++", "-5", "- item", "help"]
    expected = prompt(tiny_gguf, "-p", " ".join(words))
    assert prompt(tiny_gguf, *words) == expected
    assert prompt(words[0], "-m", tiny_gguf, *words[1:3], "--temp", 0, "-c64", *words[3:]) == expected
    assert prompt(tiny_gguf, "-p", *words) == expected
    assert prompt(tiny_gguf, "what", "--", "is", "-np", "--help") == prompt(tiny_gguf, "-p", "what is -np --help")
    assert prompt(tiny_gguf, "Why?", stdin="piped") == prompt(tiny_gguf, "-p", "piped\n\nWhy?")
    assert "MODEL is required" in onebit("run", status=2).stderr


def test_show_is_info(onebit, tiny_gguf):
    assert json.loads(onebit("show", tiny_gguf, "--json").stdout)["check"] == "ok"


def test_ps_shows_what_the_server_has_loaded(store, tiny_gguf):
    add_ollama(store.folder / ".ollama/models", "fern:1b", tiny_gguf, params={"num_ctx": 256})
    with serve(store, "--api-key", "made-up") as server:
        store.env["LLAMA_ARG_PORT"] = str(server.port)
        assert "--api-key" in store("ps", status=1)
        store.env["LLAMA_API_KEY"] = "made-up"
        assert store("ps").split() == ["NAME", "SIZE", "DEVICE", "CONTEXT", "UNLOADS"]
        for keep_alive, words in ("10m", "in (9|10) minutes"), (-1, "never"):
            server.call("/models/load", {"model": "fern:1b", "keep_alive": keep_alive}, Authorization="Bearer made-up")
            assert re.search(rf"^fern:1b +[\d.]+ [KM]iB +cpu +256 +{words}$", store("ps"), re.M)
        listed = json.loads(store("ps", "--json", "--host", f"http://127.0.0.1:{server.port}/"))
        assert [model["name"] for model in listed] == ["fern:1b"]


def test_ps_says_when_no_server_answers(onebit):
    with socket.socket() as reserved:  # bound, so that no one else listens there
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        said = onebit("ps", "--host", "127.0.0.1", "--port", port, status=1).stderr
    assert f"no server answers at http://127.0.0.1:{port}" in said and "onebit serve" in said
