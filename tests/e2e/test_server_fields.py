"""The request fields of llama-server and vLLM on the routes that generate: each is applied, refused or named in
`warnings`. The scripted server repeats a prompt's last eight tokens, or says what the prompt scripts."""

import json
import math
import re
from pathlib import Path

import pytest
from servers import running, say, serving, user

CHAT = "/v1/chat/completions"
LOOP = list(range(1000, 1008))
CONTEXT = 256


@pytest.fixture(scope="module")
def scripted(build, smol_gguf):
    with running(build / "tests" / "scripted_server", smol_gguf) as started:
        yield started


@pytest.fixture(scope="module")
def tiny(build, tiny_gguf):
    with serving(build, tiny_gguf, "-t", 1, "-c", CONTEXT, "-ub", 32, "-n", 4) as started:
        yield started


def ids(server, text):
    return server.call("/tokenize", {"content": text})["tokens"]


def generated(server, **fields):
    return server.call("/completion", {"prompt": LOOP, "n_predict": 8, "return_tokens": True, **fields})["tokens"]


def test_empty_messages_are_left_to_the_template(build, tiny_gguf):
    template = "{{ messages[0].content.strip() if strict }}{% for m in messages %}{{ m.content }}{% endfor %}>"
    with serving(build, tiny_gguf, "-t", 1, "-c", CONTEXT, "--chat-template", template) as server:
        body = {"messages": [], "max_tokens": 1}
        reply = server.call("/v1/messages", body)
        assert reply["usage"]["output_tokens"] == 1 and "timings" not in reply
        assert server.call("/v1/messages", {**body, "timings_per_token": True})["timings"]["predicted_n"] == 1
        assert server.stream("/v1/messages", body)[-2]["timings"]["predicted_n"] == 1
        assert server.fetch("/v1/messages", {**body, "chat_template_kwargs": {"strict": True}}).status == 400
        server.call(CHAT, body, status=400)


def test_the_native_reply_has_llama_servers_fields(tiny):
    body = {"prompt": {"prompt_string": "Hi"}, "seed": 42.0, "samplers": "edkypmxt", "top_k": 7, "id_slot": 1}
    for reply in tiny.call("/completion", body), tiny.stream("/completion", body)[-1]:
        assert (reply["prompt"], reply["id_slot"], "warnings" in reply) == ("Hi", 1, False)
        settings = reply["generation_settings"]
        assert (settings["seed"], settings["top_k"], settings["n_predict"]) == (42, 7, 4)
        assert settings["samplers"] == ["penalties", "dry", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]
    assert tiny.call("/completion", {"prompt": "Hi", "seed": 2**32 - 1})["generation_settings"]["seed"] == -1
    image = {"prompt": {"prompt_string": "Hi", "multimodal_data": ["AAAA"]}}
    assert tiny.call("/completion", image, status=400)["param"] == "prompt.multimodal_data"
    assert tiny.call("/completion", {"prompt": "Hi", "xtc_probability": 2}, status=400)["param"] == "xtc_probability"


def test_response_fields(tiny):
    fields = ["prompt", "generation_settings/n_predict", "timings/absent", "content/absent", "absent"]
    body = {"prompt": "Hi", "response_fields": fields}
    expected = {"prompt": "Hi", "generation_settings/n_predict": 4}
    assert tiny.call("/completion", body) == tiny.stream("/completion", body)[-1] == expected


def test_verbose_shows_the_rendered_prompt(tiny):
    body = {"messages": user("Hi")}
    assert (
        tiny.call(CHAT, {**body, "verbose": True})["__verbose"]["prompt"]
        == tiny.call("/apply-template", body)["prompt"]
    )
    assert "__verbose" not in tiny.call(CHAT, body)


def test_probabilities_after_sampling(tiny):
    def first(**fields):
        body = {"prompt": LOOP, "n_predict": 1, "n_probs": 5, "top_p": 1, "min_p": 0, **fields}
        return tiny.call("/completion", body)["completion_probabilities"][0]

    weights = {each["id"]: math.exp(each["logprob"] / 2) for each in first()["top_logprobs"][:3]}
    expected = {token: weight / sum(weights.values()) for token, weight in weights.items()}
    after = first(post_sampling_probs=True, top_k=3, temperature=2)
    assert {each["id"]: each["prob"] for each in after["top_probs"]} == pytest.approx(expected, rel=1e-4)
    assert after["prob"] == pytest.approx(expected[after["id"]], rel=1e-4)
    assert [each["prob"] for each in first(post_sampling_probs=True, temperature=0)["top_probs"]] == [1]


@pytest.mark.parametrize("path", ["/completion", "/v1/completions", CHAT])
def test_progress_and_timings_per_token(tiny, path):
    text = "ab " * 100
    body = {"messages": user(text)} if path == CHAT else {"prompt": text}
    body |= {"cache_prompt": False, "logit_bias": [[ids(tiny, "a")[0], 1e4]]}
    chunks = tiny.stream(path, {**body, "return_progress": True, "timings_per_token": True})
    chunks = [each for each in chunks if each != "[DONE]"]
    progress = [each["prompt_progress"] for each in chunks if "prompt_progress" in each]
    total = progress[0]["total"]
    processed = [each["processed"] for each in progress]
    assert len(processed) > 3 and processed == sorted(set(processed)) and (processed[0], processed[-1]) == (0, total)
    counts = [each["timings"]["predicted_n"] for each in chunks if "timings" in each]
    assert counts == [0] * len(progress) + [1, 2, 3, 4, 4]
    assert sum("timings" in each or "prompt_progress" in each for each in tiny.stream(path, body)) == 1


def test_allowed_token_ids(scripted):
    assert generated(scripted) == LOOP
    assert set(generated(scripted, allowed_token_ids=[1001, 3000])) <= {1001, 3000}
    (letter,) = ids(scripted, "q")
    assert generated(scripted, allowed_token_ids=[letter, 1000], grammar="root ::= [p-r]+") == [letter] * 8
    for bad in [], [10**6], "x":
        scripted.call("/completion", {"prompt": LOOP, "allowed_token_ids": bad}, status=400)


def test_rules_that_leave_no_token_are_refused(scripted):
    (letter,) = ids(scripted, "q")
    for rule in {"bad_words": ["q"]}, {"grammar": 'root ::= "a"'}, {"logit_bias": [[letter, False]]}:
        scripted.call("/completion", {"prompt": LOOP, "allowed_token_ids": [letter], **rule}, status=400)


def test_bad_words(scripted):
    prompt = ids(scripted, " one two three four two five six seven")

    second_choice = [[" zero", 50]]

    def text(*words):
        body = {"prompt": prompt, "n_predict": 8, "bad_words": words, "logit_bias": second_choice}
        return scripted.call("/completion", body)["content"]

    assert text() == " one two three four two five six seven"
    assert text("three") == " one two zero four two five six seven"
    assert text("four two") == " one two three four zero five six seven"


def test_min_tokens(scripted):
    end = ids(scripted, "<|im_end|>")[0]
    body = {"prompt": LOOP, "n_predict": 8, "logit_bias": [[end, 1e4]]}
    assert scripted.call("/completion", body)["tokens_predicted"] == 1
    assert scripted.call("/completion", {**body, "min_tokens": 3})["tokens_predicted"] == 4
    assert scripted.call("/completion", {**body, "ignore_eos": True})["tokens_predicted"] == 8
    assert scripted.call("/completion", {**body, "min_tokens": 3, "stop": "x"}, status=400)["param"] == "min_tokens"
    endless = {"prompt": LOOP, "ignore_eos": True, "grammar": 'root ::= "a"'}
    assert scripted.call("/completion", endless, status=400)["param"] == "ignore_eos"


def test_a_code_completion_stays_in_its_block_and_its_time(scripted):
    code = "total = 0\n    for x in y:\n\n        total += x\n  done()"

    def complete(**fields):
        body = {"prompt": say(code), **fields}
        reply = scripted.call("/completion", body)
        assert "".join(each["content"] for each in scripted.stream("/completion", body)) == reply["content"]
        return reply["content"], reply["stop_type"]

    assert complete(n_indent=2, t_max_predict_ms=10**6) == (code, "eos")
    assert complete(n_indent=4) == (code.removesuffix("done()"), "limit")
    assert complete(t_max_predict_ms=1) == ("total = 0\n", "limit")  # each scripted step sleeps for 2 ms


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/completion", {"prompt": "Hi"}),
        ("/v1/completions", {"prompt": "Hi"}),
        (CHAT, {"messages": user("Hi")}),
        ("/v1/messages", {"messages": user("Hi"), "max_tokens": 1}),
        ("/v1/responses", {"input": "Hi"}),
        ("/tokenize", {"content": "Hi"}),
        ("/detokenize", {"tokens": [5]}),
    ],
)
def test_an_ignored_field_is_named(tiny, path, body):
    assert "warnings" not in tiny.call(path, {**body, "model": "any", "unset": None})
    assert tiny.call(path, {**body, "temprature": 0})["warnings"] == ["'temprature' is ignored"]


def test_a_cache_salt_separates_prompts(tiny):
    def cached(**fields):
        return tiny.call("/completion", {"prompt": [77] * 70, **fields})["timings"]["cache_n"]

    assert [cached(cache_salt="a"), cached(cache_salt="b"), cached()] == [0, 0, 0]
    assert min(cached(cache_salt="a"), cached(cache_salt="b"), cached()) >= 64


def peak_kilobytes(server):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


def test_a_long_prompt_is_refused_with_its_counts(tiny):
    text = "ab " * 2000
    for path, body in ("/completion", {"prompt": text}), ("/v1/completions", {"prompt": [text]}):
        error = tiny.call(path, body, status=400)
        assert (error["n_prompt_tokens"], error["n_ctx"]) == (len(ids(tiny, text)), CONTEXT)
        assert (error["type"], error["code"]) == ("exceed_context_size_error", "context_length_exceeded")


def test_a_huge_prompt_is_not_tokenized_whole(scripted):
    before = peak_kilobytes(scripted)
    for prompt in "a b " * 3_750_000, "a" * 15_000_000, [5, "a b " * 3_750_000], ["a b "] * 500_000 + [5]:
        error = scripted.call("/completion", {"prompt": prompt}, status=400)
        assert error["n_ctx"] < error["n_prompt_tokens"] < 3 * error["n_ctx"]
    assert peak_kilobytes(scripted) - before < 250_000


def test_a_model_that_is_not_loaded_is_opened_afresh(build, tiny_gguf, smol_gguf, tmp_path):
    model = tmp_path / "model.gguf"
    model.write_bytes(tiny_gguf.read_bytes())
    config = tmp_path / "onebit.json"
    config.write_text(json.dumps({"version": 1, "models": [{"name": "late", "model": "model.gguf"}]}))
    body = {"prompt": "one, two, three,", "n_predict": 1, "temperature": 0}
    flags = ["--config", config, "--port", 0, "--device", "cpu", "-t", 1, "-c", 64]
    with running(build / "bin" / "onebit-server", *flags) as server:
        model.write_bytes(b"GGUF")
        assert "cannot load late" in server.call("/completion", body, status=500)["message"]
        model.write_bytes(smol_gguf.read_bytes())
        tokens = ids(server, body["prompt"])
        assert server.call("/completion", {**body, "prompt": tokens})["content"] == " four"
        assert server.call("/v1/models")["data"][0]["meta"]["architecture"] == "llama"
    model.unlink()
