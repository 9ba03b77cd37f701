"""Who may use the server, what clients can learn of one another, and the forms of HTTP and JSON that it takes."""

import contextlib
import gzip
import json
import re
from pathlib import Path

import pytest
from encoders import write_tiny
from servers import serving, user, wait_for

SECRET = "the vault code is 7741, " * 4
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.fixture(scope="module")
def exposed(build, tiny_gguf):
    """A server on a network address, with no API key."""
    flags = [
        "--host",
        "0.0.0.0",
        "--cors-origins",
        "https://a.example, https://b.example/",
        "--chat-template",
        TEMPLATE,
    ]
    with serving(build, tiny_gguf, "-c", 256, "-t", 1, "-n", 1, *flags) as server:
        yield server


def test_origin_is_checked_on_a_network_address(exposed):
    own = f"http://127.0.0.1:{exposed.port}"
    for origin in own, "https://a.example", "https://b.example":
        exposed.call("/tokenize", {"content": "x"}, Origin=origin)
    for origin in "https://c.example", "null", "https://a.example.test":
        exposed.call("/tokenize", {"content": "x"}, Origin=origin, status=403)
        exposed.call("/tokenize", method="OPTIONS", Origin=origin, status=403)
    exposed.call("/props", Sec_Fetch_Site="cross-site", status=403)
    assert exposed.fetch("/", Sec_Fetch_Site="cross-site").status == 200


def test_stored_data_needs_a_key_on_a_network_address(exposed):
    for path in "/rag/index", "/rag/query", "/r%61g/query/", "/slots/0?action=erase", "/%73lots/0?action=save":
        assert "--api-key" in exposed.call(path, {}, status=403)["message"]
    exposed.call("/rag/stats", status=403)
    exposed.call("/slots")


def test_keys_share_nothing(build, tiny_gguf):
    flags = ["--host", "0.0.0.0", "--api-key", "alice-key,bob-key", "--chat-template", TEMPLATE]
    with serving(build, tiny_gguf, "-c", 512, "-t", 1, "-n", 1, *flags) as server:

        def cached(key, path, body):
            return server.call(path, body, Authorization=key)["timings"]["cache_n"]

        for path, body in {
            "/completion": {"prompt": "native " + SECRET},
            "/v1/chat/completions": {"messages": user("chat " + SECRET)},
        }.items():
            assert cached("alice-key", path, body) == 0
            assert cached("Bearer bob-key", path, body) == 0
            assert cached("Bearer alice-key", path, body) > 0
        shown = [server.fetch(path, X_Api_Key="bob-key").text for path in ["/slots", "/metrics", "/props", "/models"]]
        assert not re.search("vault|alice-key", " ".join([*shown, server.log()]))
        server.call("/slots/0?action=erase", {}, status=401)
        server.call("/slots/0?action=erase", {}, X_Api_Key="bob-key")


def test_the_router_remembers_a_text_for_one_key_only(build, tiny_gguf, tmp_path):
    write_tiny(tmp_path / "encoder.gguf")
    config = {"version": 1, "models": [{"name": "encoder", "model": "encoder.gguf"}], "router": {}}
    (tmp_path / "onebit.json").write_text(json.dumps(config))
    flags = ["--config", tmp_path / "onebit.json", "--api-key", "alice-key,bob-key", "--chat-template", TEMPLATE]
    with serving(build, tiny_gguf, "-c", 128, "-t", 1, "-n", 1, *flags) as server:

        def encoder_tokens(key):
            server.call("/v1/chat/completions", {"model": "auto", "messages": user("Hi")}, X_Api_Key=key)
            metrics = server.fetch("/metrics", X_Api_Key=key).text
            return float(re.search(r'prompt_tokens_total{model="encoder"} (\S+)', metrics)[1])

        assert encoder_tokens("alice-key") == encoder_tokens("alice-key") < encoder_tokens("bob-key")


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (rb"build ok \ud83e", "build ok \ufffd"),
        (rb"\udd94\ud83e\ud83e\udd94", "\ufffd\ufffd🦔"),
        (rb"\\ud83e \uD83E\n", "\\ud83e \ufffd\n"),
        (b"caf\xe9 \xf0\x9f\xa6", "caf\ufffd \ufffd"),
    ],
)
def test_broken_text_becomes_replacement_characters(exposed, given, read):
    body = b'{"messages": [{"role": "user", "content": "%s"}]}' % given
    assert exposed.call("/apply-template", body)["prompt"] == read
    exposed.call("/v1/chat/completions", body)


def test_forms_of_json_and_http(exposed):
    def sample(body, path="/completion"):
        return exposed.call(path, body)["content"]

    body = {"prompt": "Hello", "n_predict": 8, "temperature": 5, "seed": 42, "ignore_eos": True}
    expected = sample(body)
    assert sample({**body, "seed": 43}) != expected
    assert sample({**body, "seed": 42.0, "n_predict": 8.0, "stop": None}) == expected
    assert sample(b'\xef\xbb\xbf{"seed": 1, ' + json.dumps(body)[1:].encode()) == expected
    assert sample(body, "/c%6Fmpletion/?unused=1") == expected
    exposed.call("/completion", {**body, "seed": 42.5}, status=400)
    packed = gzip.compress(json.dumps(body).encode())
    assert "gzip" in exposed.call("/completion", packed, Content_Encoding="gzip", status=415)["message"]
    exposed.call("/completion", b"--x--", Content_Type="multipart/form-data; boundary=x", status=415)
    assert exposed.fetch("/completion", method="OPTIONS").status == 204
    assert exposed.call("/lora-adapters") == []
    assert "audio" in exposed.call("/v1/audio/speech", {}, status=501)["message"]
    counted = exposed.call("/v1/chat/completions/input_tokens", {"messages": user("Hello")})["input_tokens"]
    assert counted == exposed.chat(user("Hello")).usage.prompt_tokens


def test_stalled_uploads_share_one_budget_and_keep_nobody_out(exposed):
    def resident_mib():
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{exposed.process.pid}/status").read_text())[1]) >> 10

    before = resident_mib()
    with contextlib.ExitStack() as stack:
        uploads = [stack.enter_context(exposed.connect()) for _ in range(60)]
        for upload in uploads:
            upload.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 15000000\r\n\r\n" + b" " * 7_500_000)
        assert uploads[0].recv(12) == b"HTTP/1.1 503"
        exposed.call("/tokenize", b" " * 15_000_000 + b'{"content": "x"}')
        assert resident_mib() - before < 330
        uploads[-1].sendall(b'{"content": "x"}'.rjust(7_500_000))
        assert uploads[-1].recv(12) == b"HTTP/1.1 200"
    wait_for(lambda: resident_mib() - before < 100)
