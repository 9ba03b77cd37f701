"""Launch scripts that were written for llama-server: its flags, its variables and its config.ini."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT
from servers import PATIENCE, running, serving, user

LLAMA_SERVER = Path(os.environ.get("LLAMA_CPP", ROOT / "build/llama.cpp")) / "bin/llama-server"
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}|{{ a }}{{ b }}|{{ preserve_reasoning }}"


@pytest.fixture
def start(build):
    """Returns a function that has the server parse these settings and exit, without loading a model."""

    def run(*flags, **env):
        command = [build / "bin/onebit-server", *map(str, flags), "--list-devices"]
        return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True, timeout=PATIENCE)

    return run


def documented_flags():
    """Yields (spellings, number of values, variable) of each entry in llama-server's help."""
    text = subprocess.run([LLAMA_SERVER, "--help"], capture_output=True, text=True, check=True).stdout
    for entry in re.split(r"\n(?=-+\w)", text)[1:]:
        names, values = re.match(r"((?:-[\w.-]+, +)*-[\w.-]+)((?: \S+)*)", entry).groups()
        variable = re.search(r"\(env: (\w+)\)", entry)
        yield re.split(", +", names), 2 if values == " START END" else int(bool(values)), variable and variable[1]


@pytest.mark.skipif(not LLAMA_SERVER.exists(), reason="llama.cpp is absent; `scripts/setup.sh llama.cpp` installs it")
def test_every_flag_and_variable_is_taken_or_refused_by_name(start):
    flags = list(documented_flags())
    assert len(flags) > 200
    unknown = "not a flag|no such variable|not expected|two models|needs a value"
    samples = {"--samplers": "top_k", "--sampling-seq": "k", "--adaptive-decay": "0.5"}  # where "1" is invalid
    always_on = {"--kv-unified", "--cont-batching", "--metrics", "--jinja"}  # so the log does not mention them
    for names, values, variable in flags:
        value = next((samples[name] for name in names if name in samples), "1")
        for name in set(names) - {"-h", "--help", "--usage", "--version"}:
            model = [] if {"-m", "-hf"} & set(names) else ["-m", "absent.gguf"]  # a stray value is then "two models"
            result = start(*model, name, *[value] * values)
            assert not re.search(unknown, result.stderr), name
            if result.returncode == 0:
                assert result.stdout.startswith("Available devices:"), name
            else:
                assert result.returncode == 2 and any(each in result.stderr for each in names), (name, result.stderr)
        if variable and variable != "HF_TOKEN":
            result = start(**{variable: "1"})
            assert not re.search(unknown, result.stderr), variable
            assert variable in result.stderr or always_on & set(names), (variable, result.stderr)


@pytest.mark.parametrize(
    ("flags", "env", "named"),
    [
        (["--api-key-file", ""], {}, "--api-key-file is empty"),
        (["--api-key-file="], {}, "--api-key-file is empty"),
        (["--api-key", " , "], {}, "--api-key"),
        (["--chat-template-file", ""], {}, "--chat-template-file is empty"),
        (["--host", ""], {}, "--host is empty"),
        (["--apikey", "secret"], {}, "--apikey"),
        (["-afoo"], {}, "-afoo"),
        (["-m", "a.gguf", "-hf", "a/b"], {}, "two models"),
        (["--ssl_key_file", "key.pem"], {}, "TLS"),
        ([], {"LLAMA_API_KEY": ""}, "LLAMA_API_KEY is empty"),
        ([], {"LLAMA_ARG_API_KEY_FILE": ""}, "LLAMA_ARG_API_KEY_FILE is empty"),
        ([], {"LLAMA_ARG_API_KEY": "secret"}, "keys go in LLAMA_API_KEY"),
        ([], {"LLAMA_ARG_SSL_CERT_FILE": "cert.pem"}, "LLAMA_ARG_SSL_CERT_FILE is not supported"),
        ([], {"LLAMA_ARG_SKIP_CHAT_PARSING": "true"}, "LLAMA_ARG_SKIP_CHAT_PARSING is not supported"),
        ([], {"LLAMA_ARG_UI": "nope"}, "LLAMA_ARG_UI is 'nope'"),
    ],
)
def test_a_setting_that_cannot_be_honoured_stops_the_start(start, flags, env, named):
    result = start(*flags, **env)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and named in line and "secret" not in line


def test_a_misspelt_key_in_config_ini_stops_the_start(start, tmp_path):
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp/config.ini").write_text("apikey = secret\n")
    result = start(XDG_CONFIG_HOME=str(tmp_path))
    assert result.returncode == 2 and "'apikey'" in result.stderr and "secret" not in result.stderr


def test_a_refused_setting_that_is_switched_off_again_is_taken(start):
    assert start("--no-skip-chat-parsing", LLAMA_ARG_SKIP_CHAT_PARSING="1").returncode == 0
    assert start(LLAMA_ARG_SKIP_CHAT_PARSING="1", LLAMA_ARG_NO_SKIP_CHAT_PARSING="").returncode == 0
    assert start("-fa", "--no_mmap", "-t4", LLAMA_ARG_SSL_KEY_FILE="", LLAMA_ARG_CONNECT="0").returncode == 0


def test_flags_override_variables_which_override_config_ini(build, tiny_gguf, tmp_path):
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp/config.ini").write_bytes(
        b"\xef\xbb\xbf[*]\r\nAPI_Key = ini\xc2\xa0; a comment\r\ntemp = 0.1\r\ntop-k = 3\r\nLLAMA_ARG_TOP_P = 0.5\r\n"
        b"no-slots = true\r\n[other-model]\r\ntop-p = 0.9\r\n"
    )
    env = {
        "XDG_CONFIG_HOME": str(tmp_path),
        "LLAMA_API_KEY": 'variable,"a,b"',
        "LLAMA_ARG_MODEL": str(tiny_gguf),
        "LLAMA_ARG_PORT": "0",
        "LLAMA_ARG_HOST": "0.0.0.0",
        "LLAMA_ARG_CTX_SIZE": "128",
        "LLAMA_ARG_TEMPERATURE": "0.2",
        "LLAMA_ARG_TOP_K": "4",
        "LLAMA_ARG_EMBEDDINGS": "0",
        "LLAMA_ARG_NO_WEBUI": "1",
    }
    flags = [
        "--top_k",
        5,
        "--host",
        "127.0.0.1",
        "--api-key",
        "flag",
        "--device",
        "cpu",
        "-r",
        r"a\n",
        "--stop",
        r"b\n",
    ]
    with running(build / "bin/onebit-server", *flags, env=env) as server:
        server.call("/props", status=401)
        for key in "ini", "variable", "a,b", "flag":
            settings = server.call("/props", X_Api_Key=key)["default_generation_settings"]
        params = settings["params"]
        assert (settings["n_ctx"], params["top_p"], params["temperature"], params["top_k"]) == (128, 0.5, 0.2, 5)
        assert params["stop"] == ["a\n", r"b\n"]
        server.call("/", X_Api_Key="flag", status=404)
        server.call("/slots", X_Api_Key="flag", status=501)
        assert "0.0.0.0" not in server.log() and "variable," not in server.log()


def test_key_files_as_people_save_them(build, onebit, tiny_gguf, tmp_path):
    files = {
        "bom": b"\xef\xbb\xbfbom\r\n",
        "wide": "# keys\r\nwide\r\n".encode("utf-16"),
        "mac": b"old\rmac\r",
        "spaced": b"\n\t spaced\xc2\xa0\t\n\n",
        "unended": b"unended",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    flags = [word for name in files for word in ["--api-key-file", tmp_path / name]]
    with serving(build, tiny_gguf, "-c", 128, *flags) as server:
        for key in files:
            server.call("/v1/models", Authorization=f"Bearer {key}")
        for key in "# keys", "":
            server.call("/v1/models", Authorization=f"Bearer {key}", status=401)
    for data in b"", b"\xef\xbb\xbf \r\n", b"# only a comment\n":
        (tmp_path / "none").write_bytes(data)
        assert "no API key" in onebit("serve", tiny_gguf, "--api-key-file", tmp_path / "none", status=2).stderr


def test_names_prefix_templates_and_addresses(build, tiny_gguf, tmp_path):
    path = str(tmp_path / "a.sock")
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(path)
    flags = ["--alias", "b, a", "-a", "c", "--api-prefix", "/llama", "--host", f"{path},127.0.0.1"]
    flags += ["--no-jinja", "--chat-template", TEMPLATE, "--no-reasoning-preserve", "--offline"]
    flags += ["--chat-template-kwargs", '{"a": 1, "b": 2}', "--chat-template-kwargs", '{"b": 3}']
    with serving(build, tiny_gguf, "-c", 256, "--kv-unified-per-slot", 64, *flags) as server:
        (model,) = server.call("/llama/v1/models")["data"]
        assert (model["id"], model["max_model_len"]) == ("a", 64)
        assert server.call("/llama/apply-template", {"messages": user("Hi")})["prompt"] == "Hi|13|False"
        server.call("/v1/models", status=404)
        server.call("/llamas/health", status=404)
        assert server.fetch("/llama").headers["Location"] == "/llama/"
        assert server.fetch("/llama/").text.startswith("<!doctype html>")
        with socket.socket(socket.AF_UNIX) as local:
            local.connect(path)
            local.sendall(b"GET /llama/health HTTP/1.0\r\nHost: any.test\r\n\r\n")
            assert json.loads(local.makefile().read().split("\n\n")[1]) == {"status": "ok"}
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    assert not os.path.exists(path)
