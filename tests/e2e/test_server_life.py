"""Scheduling, bad input, faults and stopping. Most of it runs on tests/tools/scripted_server.cpp, which repeats the
last eight tokens for ever, runs two sequences at once, and queues two more requests."""

import contextlib
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from servers import PATIENCE, events, running, serving, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # openai's warning about /v1/completions
FAULT, HANG, PAUSE, NOT_FINITE = range(40000, 40004)
LOOP = list(range(1000, 1008))
ENDLESS = {"prompt": LOOP}
BRIEF = {"prompt": LOOP, "max_tokens": 8}
COMPLETIONS = "/v1/completions"


@pytest.fixture
def server(build, smol_gguf):
    with running(build / "tests" / "scripted_server", smol_gguf) as started:
        yield started


def ids(server, text):
    return server.call("/tokenize", {"content": text, "parse_special": False})["tokens"]


def script(tokens):
    """Returns a prompt that the scripted server answers with these tokens."""
    return {"prompt": (tokens + LOOP)[:8], "max_tokens": len(tokens)}


def texts(server, body):
    """Makes the request both with and without streaming."""
    chunks = server.stream(COMPLETIONS, body)[:-1]
    return {
        server.call(COMPLETIONS, body)["choices"][0]["text"],
        "".join(each["choices"][0]["text"] for each in chunks),
    }


def test_bad_bytes_become_replacement_characters(server):
    hedgehog = ids(server, "🦔")
    assert len(hedgehog) > 1
    assert texts(server, script(hedgehog)) == {"🦔"}
    assert texts(server, script(hedgehog[:-1])) == {"\ufffd"}
    assert texts(server, script(hedgehog[:1] + ids(server, "x"))) == {"\ufffdx"}
    table = server.call(COMPLETIONS, {**script(hedgehog), "logprobs": 2})["choices"][0]["logprobs"]
    assert "".join(name.removeprefix("bytes:") for name in table["tokens"]) == r"\xf0\x9f\xa6\x94"


def test_a_control_token_that_is_spelled_out_does_not_end_the_answer(server):
    assert texts(server, script(ids(server, "<|im_end|>"))) == {"<|im_end|>"}


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_pages(server, stream):
    def leave(connection, cancelled):
        connection.close()
        return server.wait_for_metrics(requests_cancelled_total=cancelled)

    other = server.send(COMPLETIONS, {**ENDLESS, "stream": True})
    server.wait_for_metrics(requests_processing=1)
    reading = server.send(COMPLETIONS, {"prompt": LOOP * 7000, "stream": stream})
    server.wait_for_metrics(requests_processing=2)
    queued = server.send(COMPLETIONS, {**ENDLESS, "stream": stream})
    server.wait_for_metrics(requests_deferred=1)
    assert leave(queued, 1)["requests_deferred"] == 0
    after = leave(reading, 2)
    assert after["prompt_tokens_total"] == 0, "it read its prompt to the end"
    assert after["pages_in_use"] <= after["tokens_predicted_total"] // 32 + 2
    decoding = server.send(COMPLETIONS, {**ENDLESS, "stream": stream})
    server.wait_for_metrics(requests_processing=2)
    produced = int(leave(decoding, 3)["tokens_predicted_total"])

    words = server.call("/tokenize", {"content": LOOP, "with_pieces": True})["tokens"]
    response = other.getresponse()
    for i, event in zip(range(produced + 8), events(response), strict=False):
        assert event["choices"][0]["text"] == words[i % 8]["piece"]
    after = leave(other, 4)
    assert (after["pages_in_use"], after["requests_processing"]) == (0, 0)
    server.wait_for_metrics(requests_open=0)


def test_a_client_that_leaves_during_a_step_gets_no_further_one(server):
    leaving = server.send(COMPLETIONS, {"prompt": [PAUSE] + LOOP * 100})
    server.wait_for_metrics(requests_deferred=1)
    leaving.close()
    server.call("/props")  # so the network thread has now seen the disconnect
    server.process.send_signal(signal.SIGUSR1)
    after = server.wait_for_metrics(requests_cancelled_total=1)
    assert (after["n_decode_total"], after["pages_in_use"]) == (1, 0)


def test_a_full_queue_says_when_to_retry(server):
    holders = [server.send(COMPLETIONS, ENDLESS) for _ in range(2)]
    server.wait_for_metrics(requests_processing=2)
    waiters = [server.send(COMPLETIONS, BRIEF) for _ in range(2)]
    server.wait_for_metrics(requests_deferred=2)
    with pytest.raises(openai.RateLimitError) as caught:
        server.client.completions.create(model="any", **BRIEF)
    assert caught.value.response.headers["Retry-After"] == "1"
    assert [slot["is_processing"] for slot in server.call("/slots")] == [True, True]
    holders[0].close()
    assert [json.load(each.getresponse())["usage"]["completion_tokens"] for each in waiters] == [8, 8]
    assert server.metrics()["requests_rejected_total"] == 1


@pytest.mark.parametrize(
    "prompt", [[PAUSE, *LOOP * 2000, HANG], [[PAUSE, *LOOP], *[LOOP] * 300, [HANG]]], ids=["long prompt", "large batch"]
)
def test_a_short_request_passes(server, prompt):
    """The long prompt never finishes, so the short one is answered only if it overtakes."""
    with contextlib.closing(server.send(COMPLETIONS, {"prompt": prompt, "max_tokens": 2})):
        wait_for(lambda: server.metrics()["requests_deferred"])
        response = server.send(COMPLETIONS, {**BRIEF, "stream": True}).getresponse()
        server.process.send_signal(signal.SIGUSR1)
        assert list(events(response))[-2]["usage"]["completion_tokens"] == 8


def test_requests_that_outgrow_the_cache_together_take_turns(build, smol_gguf):
    bodies = [{"prompt": [1000 + i] * 50, "max_tokens": 30, "temperature": 0, "ignore_eos": True} for i in range(2)]
    with serving(build, smol_gguf, "-c", 128) as server, ThreadPoolExecutor(2) as pool:
        together = server.call(COMPLETIONS, {**bodies[0], "prompt": [body["prompt"] for body in bodies]})["choices"]
        assert server.metrics()["preemptions_total"] > 0
        apart = [reply["choices"][0]["text"] for reply in pool.map(lambda body: server.call(COMPLETIONS, body), bodies)]
        assert [choice["text"] for choice in together] == apart
        full = server.call("/completion", {"prompt": [1000] * 120, "ignore_eos": True})
        assert (full["truncated"], full["stop_type"], full["tokens_predicted"]) == (True, "limit", 9)


def test_during_a_long_step_streams_get_heartbeats_and_health_turns_503(server):
    assert server.call("/health") == {"status": "ok"}
    response = server.send(COMPLETIONS, {"prompt": [PAUSE, *LOOP], "max_tokens": 1, "stream": True}).getresponse()
    assert (response.status, response.readline()) == (200, b":\n")
    assert ids(server, "still here")
    wait_for(lambda: server.fetch("/health").status == 503)
    assert "stalled" in server.call("/health", status=503)["message"]
    server.process.send_signal(signal.SIGUSR1)
    assert list(events(response))[-1] == "[DONE]"
    server.call("/health")


def test_logits_that_are_not_finite_fail_one_request(server):
    assert "not finite" in server.call(COMPLETIONS, {"prompt": [NOT_FINITE], "n": 3}, status=500)["message"]
    with pytest.raises(openai.APIError, match="not finite"):
        list(server.client.completions.create(model="any", prompt=[NOT_FINITE], stream=True))
    server.call(COMPLETIONS, BRIEF)
    assert server.metrics()["pages_in_use"] == 0


def test_a_device_fault_fails_open_requests_and_ends_the_process(server):
    stream = server.send(COMPLETIONS, {**ENDLESS, "stream": True}).getresponse()
    server.wait_for_metrics(requests_processing=1)
    assert "faulted" in server.call(COMPLETIONS, {"prompt": [FAULT]}, status=500)["message"]
    assert "faulted" in list(events(stream))[-1]["error"]["message"]
    assert server.process.wait(PATIENCE) == 1


def test_sigterm_lets_short_requests_finish_and_tells_the_rest(server):
    endless = server.send(COMPLETIONS, {**ENDLESS, "stream": True}).getresponse()
    short = server.send(COMPLETIONS, {"prompt": [PAUSE, *LOOP], "max_tokens": 2})
    server.wait_for_metrics(requests_open=2)
    queued = server.send(COMPLETIONS, ENDLESS)
    server.wait_for_metrics(requests_open=3)
    server.process.terminate()
    wait_for(lambda: "stopping" in server.fetch("/health").text)
    assert server.fetch(COMPLETIONS, BRIEF).status == 503
    server.process.send_signal(signal.SIGUSR1)
    assert short.getresponse().status == 200
    assert list(events(endless))[-1]["error"]["message"] == "the server is stopping"
    assert queued.getresponse().status == 503
    assert server.process.wait(PATIENCE) == 0


def test_sigterm_does_not_wait_for_a_step_that_hangs(server):
    stuck = server.send(COMPLETIONS, {"prompt": [HANG]})
    server.wait_for_metrics(requests_deferred=1)
    server.process.terminate()
    assert stuck.getresponse().status == 503
    assert server.process.wait(PATIENCE) == 0


def test_no_value_of_any_field_gives_a_5xx(server):
    fields = """max_tokens max_completion_tokens n_predict n best_of stop seed temperature top_k top_p min_p logit_bias
        repeat_penalty repeat_last_n presence_penalty logprobs top_logprobs n_probs echo stream stream_options tools
        tool_choice samplers response_format chat_template_kwargs reasoning_effort add_generation_prompt cache_prompt
        messages prompt content tokens with_pieces""".split()
    values = [None, True, -2, 0, 3, 0.5, 1e300, 2**64 - 1, "", "x", [], [[]], [None], [-1], [[5, 1e300]], {}, {"-1": 1}]
    messages = [[{"role": "user", "content": "x", key: value}] for key in ["role", "content"] for value in values]
    messages += [[{"role": "assistant", "tool_calls": each}] for value in values for each in [value, [value]]]
    messages += [[{"role": "assistant", "tool_calls": [{"function": value}]}] for value in values]
    messages += [[{"role": "user", "content": [{"type": "text", "text": value}]}] for value in values]
    changes = [{field: value} for field in fields for value in values] + [{"messages": each} for each in messages]
    # The answer ends with its first token, whatever the limit becomes.
    base = {
        "messages": [{"role": "user", "content": "x"}],
        "prompt": [2],
        "content": "x",
        "tokens": [5],
        "n_predict": 1,
    }
    statuses = set()
    for path in "/v1/chat/completions", COMPLETIONS, "/completion", "/tokenize", "/detokenize":
        for change in changes:
            (field,) = change
            if path.endswith("tokenize") and field not in ["content", "tokens", "with_pieces"]:
                continue
            limit = {"max_completion_tokens": 1} if field == "n_predict" else {}
            response = server.fetch(path, {**base, **limit, **change})
            assert response.status in (200, 400), (path, change, response.text)
            statuses.add(response.status)
    assert statuses == {200, 400}
    server.wait_for_metrics(requests_open=0, pages_in_use=0)


def test_limits_on_json(server):
    for body, cause in [
        (b"", "not valid JSON"),
        (b'{"n": 1e999}', "not valid JSON"),
        (b"[1]", "must be a JSON object"),
        (b'{"a":' + b"[" * 1_000_000, "nested deeper than the limit of 64"),
        (b'{"a":[' + b"0," * 3_000_000, "more JSON values"),
        (b'{"a":[' + b'"",' * 600_000, "strings, arrays and objects"),
        ({str(key): 0 for key in range(100_000)}, "more keys"),
    ]:
        assert cause in server.call(COMPLETIONS, body, status=400)["message"]
    assert ids(server, '\\"' + "[" * 100)
    assert "16.0 MiB" in server.call(COMPLETIONS, b" " * (17 << 20), status=413)["message"]


def exchange(server, data):
    """Returns everything that the server sends until it closes the connection."""
    with server.connect() as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


def test_http(server):
    head = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\n"
    chunked = head + b'Transfer-Encoding: chunked\r\n\r\n5\r\n{"con\r\na\r\ntent":"x"}\r\n0\r\n\r\n'
    replies = exchange(server, chunked + b"HEAD /health HTTP/1.1\r\n\r\nGET /health HTTP/1.0\r\n\r\n")
    assert (replies.count(b"HTTP/1.1 200 OK"), replies.count(b'"tokens"'), replies.count(b'"ok"')) == (3, 1, 1)
    body = json.dumps({**BRIEF, "stream": True}).encode()
    old = exchange(server, b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    assert b"chunked" not in old and old.endswith(b"data: [DONE]\n\n")
    with server.connect() as connection:
        connection.sendall(head + b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n")
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert exchange(server, b"\x16\x03\x01 hello\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert exchange(server, head + b"A: " + b"a" * 100_000).startswith(b"HTTP/1.1 431")
    assert exchange(server, head + b"Content-Length: 99999999999\r\n\r\n").startswith(b"HTTP/1.1 413")


def test_idle_and_slow_connections_are_closed(build, smol_gguf):
    with serving(build, smol_gguf, "-c", 512, "--timeout", 0.3) as server:
        assert exchange(server, b"") == b""
        assert exchange(server, b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{").startswith(b"HTTP/1.1 408")


def test_the_limit_on_connections(build, smol_gguf):
    with serving(build, smol_gguf, "-c", 4096, "--max-connections", 1) as server:
        with server.connect() as idle:
            busy = server.send(COMPLETIONS, {**ENDLESS, "stream": True, "ignore_eos": True})
            assert busy.getresponse().status == 200
            assert idle.recv(1) == b""
        assert "connections" in server.call("/health", status=503)["message"]


def test_keys_hosts_and_origins(build, smol_gguf, tmp_path):
    (tmp_path / "keys").write_text("# a comment\r\nthird\r\n\r\n")
    flags = ["--api-key", "first,second", "--api-key-file", tmp_path / "keys", "--cors-origins", "https://app.test"]
    with serving(build, smol_gguf, "-c", 512, *flags) as server:
        for key in "first", "second", "third":
            assert server.client_with(key).models.retrieve("any").id == "smol.gguf"
        with pytest.raises(openai.AuthenticationError):
            server.client_with("# a comment").completions.create(model="any", prompt="x" * 500_000)
        server.call("/health")
        server.call("/health", Host="other.test", status=403)
        server.call("/health", Origin="https://other.test", status=403)
        ask = {"Origin": "https://app.test", "Access_Control_Request_Headers": "authorization"}
        preflight = server.fetch(COMPLETIONS, method="OPTIONS", **ask)
        assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
        reply = server.fetch(COMPLETIONS, {**BRIEF, "stream": True}, X_Api_Key="first", **ask)
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, "https://app.test")
        assert "Access-Control-Allow-Origin" not in server.fetch("/health").headers
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "flags",
    [
        "--control-vector a.gguf",
        "--rope-freq-base=5",
        "--ssl-cert-file a.pem",
        "--skip-chat-parsing",
        "--no-such-flag",
        "--cache-type-k q5_1",
        "--pooling mean",
    ],
)
def test_a_flag_that_would_change_results_is_refused_in_one_line(onebit, smol_gguf, flags):
    (line,) = onebit(
        "serve", smol_gguf, "--port", 0, "--rope-freq-scale", "0.0", *flags.split(), status=2
    ).stderr.splitlines()
    assert flags.replace("=", " ").split()[0] in line


def test_failures_to_start(onebit, server, smol_gguf):
    assert "in use" in onebit("serve", smol_gguf, "--port", server.port, status=1).stderr
    for flags, cause in (["--chat-template-kwargs", "{"], "JSON object"), (["--api-key", ""], "--api-key"):
        result = onebit("serve", smol_gguf, "--port", 0, *flags, status=None)
        assert result.returncode in (1, 2) and cause in result.stderr


def test_the_version_as_lemonade_reads_it(build):
    assert subprocess.check_output([build / "bin" / "onebit-server", "--version"]).startswith(b"version: ")
