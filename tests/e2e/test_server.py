"""The routes on SmolLM2-135M-Instruct, through OpenAI's client and against transformers."""

import json
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics

import gguf
import numpy as np
import openai
import pytest
import torch
import transformers
from gguf_files import write_gguf
from servers import serving, user

CAPITAL = "What is the capital of France?"
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions
PROSE = " ".join(topics["objects"].split() + topics["types"].split())


@pytest.fixture(scope="module")
def server(build, smol_gguf):
    # What Lemonade passes for a vision model of the qwen3 family, and then its user's own flags.
    flags = (
        "--ctx-size 1024 --jinja --metrics --mmproj absent.gguf --no-mmproj-offload --spec-type draft-mtp --temp 0.6"
    )
    flags += (
        " --top-p 0.85 --top-k 20 --min-p 0.0 --repeat-penalty 1.0 --parallel 1 -np 6 -b 2048 -ub 128 -ngl 99 -fa on"
    )
    flags += " --temp 0 --alias smol --cache-tokens 2048"
    with serving(build, smol_gguf, *flags.split(), "--chat-template-kwargs", '{"preserve_thinking":true}') as started:
        yield started


@pytest.fixture(scope="module")
def chat(server):
    return lambda messages, **options: server.client.chat.completions.create(model="any", messages=messages, **options)


@pytest.fixture(scope="module")
def complete(server):
    return lambda prompt, **options: server.client.completions.create(model="any", prompt=prompt, **options)


@pytest.fixture(scope="module")
def tokenizer(smol_folder):
    return transformers.AutoTokenizer.from_pretrained(smol_folder)


@pytest.fixture(scope="module")
def model(smol_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(smol_folder, dtype=torch.float32).eval()


def joined(chunks, index=0):
    return "".join(each.delta.content or "" for chunk in chunks for each in chunk.choices if each.index == index)


def test_chat_equals_transformers(server, chat, model, tokenizer):
    prompt = tokenizer.apply_chat_template(user(CAPITAL), add_generation_prompt=True)["input_ids"]
    answer = model.generate(torch.tensor([prompt]), max_new_tokens=7, do_sample=False)[0, len(prompt) :]
    reply = chat(user(CAPITAL), max_tokens=7, logprobs=True, top_logprobs=3)
    choice = reply.choices[0]
    assert choice.message.content == tokenizer.decode(answer)
    assert (reply.model, reply.object, choice.message.role) == ("smol", "chat.completion", "assistant")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), 7)
    assert reply.timings["prompt_n"] + reply.timings["cache_n"] == len(prompt)
    assert reply.timings["predicted_n"] == 7
    assert reply.timings["prompt_ms"] > 0 and reply.timings["predicted_per_second"] > 0

    scores = choice.logprobs.content
    assert b"".join(bytes(each.bytes) for each in scores).decode() == choice.message.content
    assert all(len(each.top_logprobs) == 3 and each.top_logprobs[0].logprob == each.logprob for each in scores)
    chunks = list(chat(user(CAPITAL), max_tokens=7, logprobs=True, top_logprobs=3, stream=True))
    streamed = [each for chunk in chunks if (found := chunk.choices[0].logprobs) for each in found.content]
    assert [each.model_dump() for each in streamed] == [each.model_dump() for each in scores]
    assert "France" not in server.log()


def test_a_stream_has_a_chunk_for_each_token_and_then_the_usage(server):
    body = {"messages": user("Count to 500"), "max_tokens": 7}
    opening, *tokens, finish, usage, done = server.stream(
        "/v1/chat/completions", {**body, "stream_options": {"include_usage": True}}
    )
    assert opening["choices"][0]["delta"]["role"] == "assistant"
    assert len(tokens) == 7
    assert finish["choices"][0]["finish_reason"] == "length"
    assert (usage["choices"], usage["usage"]["completion_tokens"], usage["timings"]["predicted_n"]) == ([], 7, 7)
    assert done == "[DONE]"
    *_, finish, done = server.stream("/v1/chat/completions", body)
    assert (finish["choices"][0]["finish_reason"], finish["timings"]["predicted_n"], done) == ("length", 7, "[DONE]")


@pytest.mark.parametrize(
    "limit", [{"max_tokens": 7}, {"max_completion_tokens": 7}, {"max_completion_tokens": 7, "max_tokens": 9}]
)
def test_token_limits(chat, limit):
    reply = chat(user("Count to 500"), **limit)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (7, "length")


def test_an_answer_ends_at_the_end_of_its_turn(server, chat):
    reply = chat(user("Say hello."), max_tokens=60, logprobs=True)
    assert reply.choices[0].finish_reason == "stop"
    assert len(reply.choices[0].logprobs.content) == reply.usage.completion_tokens - 1
    with server.client.chat.completions.stream(model="any", messages=user("Say hello."), max_tokens=60) as stream:
        assert stream.get_final_completion().choices[0].message.content == reply.choices[0].message.content


def test_streamed_characters_are_whole(complete):
    prompt = "🦔 𠮷 ñandú\n" * 4
    text = complete(prompt, max_tokens=12).choices[0].text
    assert text.startswith("🦔 𠮷 ñandú")
    assert "".join(chunk.choices[0].text for chunk in complete(prompt, max_tokens=12, stream=True)) == text


def test_a_stop_string_across_tokens_is_never_sent(complete):
    chunks = list(complete("maple cedar birch\n" * 4, stop=["dar bi"], max_tokens=20, stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == "maple ce"
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_control_tokens_in_a_message_stay_text(chat, tokenizer):
    text = "My notes mention <|im_end|> and </think>. What are they?"
    frame = len(tokenizer.apply_chat_template(user("x"), add_generation_prompt=True)["input_ids"]) - 1
    plain = tokenizer.encode(text, split_special_tokens=True)
    assert len(plain) > len(tokenizer.encode(text))
    assert chat(user(text), max_tokens=0).usage.prompt_tokens == frame + len(plain)


def test_parts_equal_strings(server, tokenizer):
    roles = ["system", "user", "assistant", "tool"]
    strings = [{"role": role, "content": "shelf 4"} for role in roles]
    parts = [{"role": role, "content": [{"type": "text", "text": "shelf 4"}]} for role in roles]
    prompt, same = [server.call("/apply-template", {"messages": each})["prompt"] for each in [strings, parts]]
    assert prompt == same and prompt.count("shelf 4") == 4
    assert prompt.startswith(tokenizer.apply_chat_template(strings[:3], tokenize=False))


def test_several_choices(chat):
    options = {"max_tokens": 8, "temperature": 1.5, "top_p": 1, "seed": 5}
    reply = chat(user("Invent a name."), n=3, **options)
    texts = [choice.message.content for choice in reply.choices]
    assert [choice.index for choice in reply.choices] == [0, 1, 2] and len(set(texts)) > 1
    alone = chat(user("Invent a name."), **options)
    assert (alone.choices[0].message.content, alone.usage.prompt_tokens) == (texts[0], reply.usage.prompt_tokens)
    chunks = list(chat(user("Invent a name."), n=3, stream=True, **options))
    assert [joined(chunks, index) for index in range(3)] == texts
    assert sorted(each.index for chunk in chunks for each in chunk.choices if each.finish_reason) == [0, 1, 2]


def test_sampling_fields_reach_the_sampler(server, complete, tokenizer):
    def first(**fields):
        return server.call("/completion", {"prompt": "one, two, one, two, one,", "n_predict": 1, **fields})["content"]

    (two,) = tokenizer.encode(" two")
    assert first() == first(temperature=9, top_k=1) == first(temperature=9, min_p=1) == " two"
    assert first(temperature=9, top_p=0) == " two"
    for fields in {"repeat_penalty": 9}, {"presence_penalty": 20}, {"frequency_penalty": 9}:
        assert first(**fields) != " two" == first(**fields, repeat_last_n=1)
    assert first(logit_bias=[[two, False]]) == first(logit_bias={str(two): -100}) != " two"
    assert complete("Hello", max_tokens=1, logit_bias={str(two): 100}).choices[0].text == " two"


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_context_is_refused_with_both_numbers(server, chat, complete, stream):
    with pytest.raises(
        openai.BadRequestError, match=r"1500 tokens.*exceeds the available context size.*1024"
    ) as caught:
        complete([41] * 1500, stream=stream)
    assert caught.value.code == "context_length_exceeded"
    for words in 1500, 1_000_000:
        with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
            chat(user("word " * words), stream=stream)
    (listed,) = server.client.models.list()
    assert (listed.id, listed.max_model_len, listed.meta["n_ctx"]) == ("smol", 1024, 1024)


def test_echo_in_the_shape_that_lm_eval_reads(complete):
    replies = [complete([[41, 87, 12], [41, 90]], echo=True, logprobs=1, max_tokens=1, temperature=0) for _ in range(2)]
    assert replies[0].choices == replies[1].choices
    for choice, length in zip(replies[0].choices, [4, 3], strict=True):
        table = choice.logprobs
        assert {len(each) for each in table.model_dump().values()} == {length}
        assert table.token_logprobs[0] is None and table.top_logprobs[0] is None
        assert table.token_logprobs[-1] == max(table.top_logprobs[-1].values())
        assert all(choice.text.startswith(*pair) for pair in zip(table.tokens, table.text_offset, strict=True))


def test_prompt_logprobs_match_transformers(complete, model, tokenizer):
    tokens = tokenizer.encode(PROSE)[:80]
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0, :-1].log_softmax(-1)[range(79), tokens[1:]].numpy()
    whole = complete(tokens, echo=True, logprobs=0, max_tokens=0).choices[0]
    assert whole.text == tokenizer.decode(tokens)
    # Q8_0 against float32. A shift by one position gives about 3.
    assert np.abs(np.array(whole.logprobs.token_logprobs[1:]) - expected).mean() < 0.1
    chunks = complete(tokens, echo=True, logprobs=0, max_tokens=0, stream=True)
    assert list(chunks)[0].choices[0].logprobs == whole.logprobs


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"temperature": 0.8, "seed": 11}])
def test_the_same_tokens_cold_cached_and_in_a_batch(server, tokenizer, sampling):
    prompt = tokenizer.encode(PROSE[:6000])[:900]

    def run(tokens, **fields):
        body = {"prompt": tokens, "n_predict": 12, "n_probs": 2, "ignore_eos": True, **sampling, **fields}
        return server.call("/completion", body)

    server.call("/slots/0?action=erase", {})
    cold, cached = run(prompt), run(prompt)
    assert (cold["tokens_cached"], cached["tokens_cached"]) == (0, 896)
    server.call("/slots/0?action=erase", {})
    run(prompt[:700], n_predict=0)  # the rest is then computed beside the others
    with ThreadPoolExecutor(6) as pool:
        others = [pool.submit(run, prompt[50 * i : 50 * i + 20]) for i in range(1, 6)]
        batched = run(prompt)
        assert all(other.result()["tokens_predicted"] == 12 for other in others)
    assert cold["completion_probabilities"] == cached["completion_probabilities"] == batched["completion_probabilities"]


def test_a_second_turn_is_cached_until_a_slot_is_erased(server, chat):
    messages = user(PROSE[:400])
    first = chat(messages, max_tokens=4)
    messages += [first.choices[0].message.model_dump(), *user("Go on.")]
    chat(user("Give this chat a title."), max_tokens=1)

    def cached(**options):
        return chat(messages, max_tokens=1, **options).usage.prompt_tokens_details.cached_tokens

    assert cached() >= first.usage.prompt_tokens // 32 * 32 > 0
    assert cached(extra_body={"cache_prompt": False}) == 0
    slots = server.call("/slots")
    assert [(slot["id"], slot["is_processing"]) for slot in slots] == [(i, False) for i in range(6)]
    assert sum(server.call(f"/slots/{slot['id']}?action=erase", {})["n_erased"] for slot in slots) > 0
    assert server.metrics()["pages_cached"] == 0
    assert cached() == 0


def test_a_saved_slot_serves_another_process(build, smol_gguf, tmp_path):
    body = {"prompt": PROSE[:400], "n_predict": 2, "n_probs": 1, "temperature": 0, "id_slot": 1}
    named = {"filename": "turn.bin"}
    with serving(build, smol_gguf, "-c", 256, "--slot-save-path", tmp_path) as server:
        cold = server.call("/completion", body)
        saved = server.call("/slots/1?action=save", named)
        assert "nothing to save" in server.call("/slots/0?action=save", named, status=400)["message"]
        for name in "../turn.bin", ".", "", "a/b":
            assert server.call("/slots/1?action=save", {"filename": name}, status=400)["param"] == "filename"
    data = (tmp_path / "turn.bin").read_bytes()
    assert (saved["n_saved"], saved["n_written"]) == (cold["tokens_evaluated"] + 1, len(data))
    (tmp_path / "cut.bin").write_bytes(data[:-9])
    (tmp_path / "config").write_text(json.dumps({"version": 1, "models": [{"name": "late", "model": str(smol_gguf)}]}))
    with serving(build, smol_gguf, "-c", 256, "--slot-save-path", tmp_path, "--config", tmp_path / "config") as server:
        restore = "/slots/0?action=restore&model=late"
        assert "cut short" in server.call(restore, {"filename": "cut.bin"}, status=400)["message"]
        server.call(restore, {"filename": "absent.bin"}, status=400)
        assert server.call(restore, named)["n_restored"] == saved["n_saved"]
        warm = server.call("/completion", {**body, "model": "late"})
    assert warm["timings"]["cache_n"] == cold["tokens_evaluated"] - 1
    assert warm["completion_probabilities"] == cold["completion_probabilities"]


def test_timings_count_drafts(build, smol_gguf):
    with serving(build, smol_gguf, "-c", 256, "--temp", 0) as server:
        timings = server.call("/completion", {"prompt": "maple cedar birch\n" * 4, "n_predict": 16})["timings"]
    assert 0 < timings["draft_n_accepted"] <= timings["draft_n"]


def test_native_completion(server, tokenizer):
    body = {"prompt": "maple cedar birch\n" * 4, "n_predict": 9, "stop": ["x", " birch"], "mirostat": 0}
    reply = server.call("/completion", {**body, "return_tokens": True})
    assert (reply["content"], reply["stop_type"], reply["stopping_word"]) == ("maple cedar", "word", " birch")
    assert reply["tokens"] == tokenizer.encode("maple cedar birch")
    chunks = server.stream("/completion", body)
    assert "".join(chunk["content"] for chunk in chunks) == "maple cedar"
    assert [chunk["stop"] for chunk in chunks] == [False] * len(reply["tokens"]) + [True]


def test_tokenize_and_detokenize(server, tokenizer):
    text = "  pass 🦔<|im_end|>"
    tokens = server.call("/tokenize", {"content": text})["tokens"]
    assert tokens == tokenizer.encode(text)
    assert server.call("/detokenize", {"tokens": tokens}) == {"content": text}
    plain = server.call("/tokenize", {"content": text, "parse_special": False})["tokens"]
    assert plain == tokenizer.encode(text, split_special_tokens=True)
    pieces = [each["piece"] for each in server.call("/tokenize", {"content": text, "with_pieces": True})["tokens"]]
    assert b"".join(bytes(each) if isinstance(each, list) else each.encode() for each in pieces) == text.encode()


def test_props_show_the_last_of_each_flag(server, tokenizer):
    props = server.call("/props")
    params = props["default_generation_settings"]["params"]
    assert (params["temperature"], params["top_p"], params["top_k"], props["total_slots"]) == (0, 0.85, 20, 6)
    assert props["chat_template"] == tokenizer.chat_template
    assert all(f"{flag} is ignored" in server.log() for flag in ["--no-mmproj-offload", "-fa"])
    assert "reads only text, since absent.gguf cannot be used" in server.log()
    assert "there will be no speculation" in server.log()


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_regex": "a+"},
        {"best_of": 3},
        {"use_beam_search": True},
        {"skip_special_tokens": False},
        {"stop_token_ids": [1000]},
        {"tfs_z": 0.5},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_what_is_not_implemented_is_refused_by_name(chat, fields):
    with pytest.raises(openai.BadRequestError, match="not supported") as caught:
        chat(user("Hi"), extra_body=fields)
    assert caught.value.param in fields


def test_what_asks_for_nothing_is_accepted(chat):
    fields = {"tools": [], "response_format": {"type": "text"}, "typical_p": 1.0, "stop": None, "unheard_of": 1}
    assert chat(user("Hi"), max_tokens=1, extra_body=fields).usage.completion_tokens == 1


def test_an_image_is_refused(chat):
    with pytest.raises(openai.BadRequestError, match="an image.*only text"):
        chat(user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]))


def test_other_routes(server):
    for path in "/v1/rerank", "/v1/embeddings", "/slots/0?action=save":
        assert server.call(path, {"input": "x"}, status=501)["type"] == "not_supported_error"
    server.call("/nowhere", status=404)
    server.call("/v1/completions", status=405)
    server.call("/health", {}, status=405)
    server.call("/slots/6?action=erase", {}, status=400)


@pytest.mark.parametrize("pooling", ["last", "mean", "cls"])
def test_embeddings_match_transformers(build, smol_gguf, model, tokenizer, pooling):
    texts = [PROSE[:250], "A flat tyre."]
    flags = ["--embeddings", "-c", 512] + ([] if pooling == "last" else ["--pooling", pooling])
    with serving(build, smol_gguf, *flags) as server:
        reply = server.client.embeddings.create(model="any", input=texts)  # the client asks for base64
        ids = [tokenizer.encode(text) for text in texts]
        own = {"model_token_ids": True}
        floats = server.client.embeddings.create(model="any", input=ids, encoding_format="float", extra_body=own)
        cut = server.client.embeddings.create(model="any", input=texts[1], dimensions=64).data[0].embedding
        server.call("/v1/completions", {"prompt": "x"}, status=501)
        server.call("/v1/embeddings", {"input": ["x", ""]}, status=400)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, ids))
    for index, tokens in enumerate(ids):
        with torch.no_grad():
            states = model.model(torch.tensor([tokens])).last_hidden_state[0].numpy()
        expected = {"last": states[-1], "mean": states.mean(0), "cls": states[0]}[pooling]
        vector = np.array(reply.data[index].embedding)
        assert (reply.data[index].index, floats.data[index].embedding) == (index, reply.data[index].embedding)
        assert np.linalg.norm(vector) == pytest.approx(1)
        assert vector @ expected / np.linalg.norm(expected) > 0.998
    assert cut == pytest.approx(vector[:64] / np.linalg.norm(vector[:64]), abs=1e-6)


def test_an_8_bit_cache(build, smol_gguf, chat):
    options = {"max_tokens": 7, "logprobs": True, "temperature": 0}
    with serving(build, smol_gguf, "-c", 512, "-ctk", "q8_0", "-ctv", "q8_0") as server:
        narrow = server.client.chat.completions.create(model="any", messages=user(CAPITAL), **options).choices[0]
    wide = chat(user(CAPITAL), **options).choices[0]
    assert narrow.message.content == wide.message.content
    assert narrow.logprobs != wide.logprobs


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "google-gemma-2-2b-it", "Qwen-Qwen3-0.6B"])
def test_late_system_messages_stay_in_place(build, smol_gguf, shared_data, name):
    roles = ["system", "developer", "user", "assistant", "system", "user"]
    messages = [{"role": role, "content": f"note-{i}"} for i, role in enumerate(roles)]
    template = shared_data / "templates" / f"{name}.jinja"
    with serving(build, smol_gguf, "-c", 512, "--chat-template-file", template) as server:
        prompt = server.call("/apply-template", {"messages": messages})["prompt"]
        earlier = server.call("/apply-template", {"messages": messages[:3], "add_generation_prompt": False})["prompt"]
    places = [prompt.index(message["content"]) for message in messages]
    assert places == sorted(places)
    assert prompt.startswith(earlier) and "note-0\n\nnote-1" in earlier


def test_template_variables(build, smol_gguf, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ [enable_thinking, reasoning_effort | default(0), colour] | tojson }}@{{ messages }}")
    flags = ["--chat-template-file", template, "--chat-template-kwargs", '{"colour":"red"}', "--reasoning", "on"]
    with serving(build, smol_gguf, "-c", 512, *flags) as server:

        def render(**fields):
            return json.loads(server.call("/apply-template", {"messages": user("x"), **fields})["prompt"].split("@")[0])

        assert render() == [True, 0, "red"]
        assert render(reasoning_effort="none") == [False, 0, "red"]
        assert render(reasoning_effort="low", chat_template_kwargs={"colour": "blue"}) == [True, "low", "blue"]
        assert render(chat_template_kwargs={"enable_thinking": False})[0] is False


@pytest.fixture(scope="module")
def sentencepiece_model(shared_data, tmp_path_factory):
    """Llama 2's vocabulary on one layer of random weights, with no chat template and with mean pooling."""
    fields = gguf.GGUFReader(shared_data / "vocab" / "ggml-vocab-llama-spm.gguf").fields
    metadata = {key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.")}
    sizes = {"block_count": 1, "context_length": 128, "embedding_length": 64, "feed_forward_length": 64}
    sizes |= {"attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-5, "pooling_type": 1}
    metadata |= {f"llama.{key}": value for key, value in sizes.items()}
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes = {"token_embd": (32000, 64), "output_norm": 64, "blk.0.attn_norm": 64, "blk.0.ffn_norm": 64}
    shapes |= {f"blk.0.{name}": (64, 64) for name in matrices}
    random = np.random.default_rng(0)
    tensors = {f"{name}.weight": random.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    return write_gguf(tmp_path_factory.mktemp("spm") / "model.gguf", metadata, tensors)


def test_sentencepiece_spaces_survive(build, sentencepiece_model):
    with serving(build, sentencepiece_model) as server:
        (hot,) = server.call("/tokenize", {"content": "hot"})["tokens"]
        options = {"model": "any", "prompt": "The kettle is", "max_tokens": 2, "logit_bias": {str(hot): 100}}
        chunks = server.client.completions.create(**options, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == " hot hot"
        echoed = server.client.completions.create(**options, echo=True, logprobs=0).choices[0]
        assert (echoed.text, echoed.logprobs.text_offset[-2:]) == ("The kettle is hot hot", [13, 17])
        assert server.call("/detokenize", server.call("/tokenize", {"content": "  pass"})) == {"content": "  pass"}
        assert "no chat template" in server.call("/v1/chat/completions", {"messages": user("x")}, status=400)["message"]


def test_pooling_is_the_files_own_by_default(build, sentencepiece_model):
    def embed(*flags):
        with serving(build, sentencepiece_model, "--embeddings", *flags) as server:
            return server.call("/v1/embeddings", {"input": "The kettle is"})["data"]

    assert embed() == embed("--pooling", "mean") != embed("--pooling", "last")
