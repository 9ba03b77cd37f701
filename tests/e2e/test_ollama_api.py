"""Ollama's API, through the official client and LangChain's. test_server_on_demand.py has the routes that manage
models. A scripted back end gives the tool calls and reasoning that a small real model will not."""

import json

import numpy as np
import ollama
import pydantic
import pytest
from encoders import write_tiny
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from servers import PATIENCE, running, say, serving, user

QUESTION = "What is the capital of France?"
CONTEXT = 128


def with_client(server):
    server.url = f"http://127.0.0.1:{server.port}"
    server.ollama = ollama.Client(server.url, timeout=PATIENCE)
    return server


@pytest.fixture(scope="module")
def real(build, smol_gguf):
    with serving(build, smol_gguf, "-a", "smol", "-c", 512, "--temp", 0, "-n", 12) as started:
        yield with_client(started)


@pytest.fixture(scope="module")
def tiny(build, tiny_gguf, tmp_path_factory):
    encoder = write_tiny(tmp_path_factory.mktemp("encoder") / "encoder")
    with serving(build, tiny_gguf, "-a", "tiny", "-c", CONTEXT, "-t", 1, "--encoder", encoder) as started:
        yield with_client(started)


@pytest.fixture(scope="module")
def scripted(build, smol_gguf, shared_data):
    template = shared_data / "templates" / "Qwen-Qwen3-0.6B.jinja"
    with running(build / "tests" / "scripted_server", smol_gguf, "--template", template) as started:
        yield with_client(started)


def refusal(call, *arguments, **options):
    with pytest.raises(ollama.ResponseError) as caught:
        call(*arguments, **options)
    assert caught.value.status_code == 400
    return caught.value.error


def get_tide(port: str) -> str:
    """The time of the next high tide.

    Args:
        port: The port's name.
    """
    return f"noon in {port}"


def call(port):
    return f"<tool_call>\n{json.dumps({'name': 'get_tide', 'arguments': {'port': port}}, indent=1)}\n</tool_call>"


class Capital(pydantic.BaseModel):
    is_large: bool


def test_chat_gives_what_openais_route_gives(real):
    expected = real.chat(user(QUESTION), logprobs=True, top_logprobs=2)
    whole = real.ollama.chat("smol:latest", user(QUESTION), logprobs=True, top_logprobs=2)
    assert whole.message.content == expected.choices[0].message.content and "Paris" in whole.message.content
    assert (whole.model, whole.message.role, whole.done) == ("smol:latest", "assistant", True)
    assert whole.done_reason == expected.choices[0].finish_reason
    assert (whole.prompt_eval_count, whole.eval_count) == (
        expected.usage.prompt_tokens,
        expected.usage.completion_tokens,
    )
    parts = whole.load_duration + whole.prompt_eval_duration + whole.eval_duration
    assert whole.eval_duration > 10**6 and abs(whole.total_duration - parts) < 10
    scores = [(each.token, each.logprob, len(each.top_logprobs)) for each in whole.logprobs]
    assert scores == [(each.token, each.logprob, 2) for each in expected.choices[0].logprobs.content]

    *pieces, last = real.ollama.chat("smol", [{"role": "User", "content": QUESTION}], stream=True, logprobs=True)
    assert "".join(piece.message.content for piece in pieces) == whole.message.content
    assert [each.token for piece in pieces for each in piece.logprobs or []] == [each.token for each in whole.logprobs]
    assert not any(piece.done for piece in pieces) and last.done and last.eval_count == whole.eval_count


def test_a_request_streams_unless_it_says_not_to(tiny):
    response = tiny.fetch(
        "/api/generate", {"model": "tiny", "prompt": "a", "options": {"num_predict": 3, "num_gpu": 1}}
    )
    lines = [json.loads(line) for line in response.text.splitlines()]
    assert response.headers["Content-Type"] == "application/x-ndjson" and lines[-1]["done"]
    assert lines[0]["warnings"] == ["'options.num_gpu' is ignored"]


def test_options_reach_the_sampler(tiny, real):
    def text(**options):
        return tiny.ollama.generate("tiny", "a b c", raw=True, options={"num_predict": 12, **options}).response

    for options in (
        {"temperature": 0},
        {"seed": 7, "temperature": 1.5, "top_k": 5},
        {"seed": 7, "top_p": 0.5, "min_p": 0.2, "repeat_penalty": 1.5, "repeat_last_n": 8, "presence_penalty": 1},
    ):
        assert text(**options) == tiny.call("/completion", {"prompt": "a b c", "n_predict": 12, **options})["content"]
    assert text(seed=1, temperature=2) != text(seed=2, temperature=2)
    assert "'options.top_p'" in refusal(text, top_p=2)
    stopped = real.ollama.chat("smol", user(QUESTION), options={"stop": ["Paris"]})
    assert stopped.done_reason == "stop" and stopped.message.content.endswith("is ")
    assert real.ollama.chat("smol", user(QUESTION), options={"num_predict": 2}).done_reason == "length"


def test_generate(real):
    system = "Answer in one sentence."
    first = real.ollama.generate("smol", QUESTION, system=system)
    assert (
        first.response
        == real.ollama.chat("smol", [{"role": "system", "content": system}, *user(QUESTION)]).message.content
    )
    assert len(first.context) == first.prompt_eval_count + first.eval_count
    second = real.ollama.generate("smol", "And of Italy?", context=first.context, options={"num_predict": 1})
    assert second.context[: len(first.context)] == first.context

    raw = real.ollama.generate("smol", "One, two, three,", raw=True, options={"num_predict": 1})
    assert (raw.response, raw.context) == (" four", None)
    assert (
        real.ollama.generate("smol", "One, two, three,", template="{{ .Prompt }}", options={"num_predict": 1}).response
        == " four"
    )
    assert "Jinja" in refusal(real.ollama.generate, "smol", "a", template="[INST] {{ .Prompt }}")
    assert "raw" in refusal(real.ollama.generate, "smol", "a", raw=True, system="b")
    assert "'suffix'" in refusal(real.ollama.generate, "smol", "a", suffix="b")
    assert "'context[0]'" in refusal(real.ollama.generate, "smol", "a", context=[10**6])


def test_format(real):
    schema = Capital.model_json_schema()
    options = {"num_predict": 24}
    Capital.model_validate_json(
        real.ollama.chat("smol", user(QUESTION), format=schema, options=options).message.content
    )
    Capital.model_validate_json(
        real.ollama.generate("smol", "JSON:", raw=True, format=schema, options=options).response
    )
    as_json = real.chat(user(QUESTION), response_format={"type": "json_object"}).choices[0].message.content
    assert real.ollama.generate("smol", QUESTION, format="json").response == as_json and not as_json[0].isalpha()
    response = real.fetch("/api/chat", {"model": "smol", "messages": user("a"), "format": "yaml"})
    assert (response.status, json.loads(response.text)) == (
        400,
        {"error": "'format' must be \"json\" or a JSON schema"},
    )


@pytest.mark.parametrize("stream", [False, True])
def test_tools_and_thinking(scripted, stream):
    def ask(messages):
        replies = scripted.ollama.chat("any", messages, tools=[get_tide], think=True, stream=stream)
        parts = [reply.message for reply in (replies if stream else [replies])]
        calls = [each for part in parts for each in part.tool_calls or []]
        thinking = "".join(part.thinking or "" for part in parts)
        return ollama.Message(
            role="assistant", content="".join(part.content for part in parts), thinking=thinking, tool_calls=calls
        )

    messages = user(say(f"<think>\nTwo ports.\n</think>\n\nLooking.\n{call('Brest')}\n{call('Cork')}"))
    said = ask(messages)
    assert (said.thinking.strip(), said.content.strip()) == ("Two ports.", "Looking.")
    assert [(each.function.name, each.function.arguments) for each in said.tool_calls] == [
        ("get_tide", {"port": "Brest"}),
        ("get_tide", {"port": "Cork"}),
    ]
    results = [{"role": "tool", "tool_name": "get_tide", "content": text} for text in ("noon", say("At noon."))]
    assert ask([*messages, said, *results]).content == "At noon."


def test_think_switches_the_template(scripted, real):
    def prompt(**options):
        reply = scripted.ollama.generate("any", say("<think>\nHm.\n</think>\n\nYes."), **options)
        text = scripted.call("/detokenize", {"tokens": reply.context[: reply.prompt_eval_count]})["content"]
        return reply, text

    for think in None, True, "high":
        reply, text = prompt(think=think)
        assert (reply.thinking.strip(), reply.response) == ("Hm.", "Yes.") and "<think>" not in text
    assert prompt(think=False)[1].endswith("<think>\n\n</think>\n\n")
    assert "thinking" in scripted.ollama.show("any").capabilities
    assert refusal(real.ollama.chat, "smol", user("a"), think=True) == '"smol" does not support thinking'


def test_a_long_history_loses_its_oldest_messages(tiny):
    def ask(messages, **fields):
        body = {"model": "tiny", "messages": messages, "stream": False, "options": {"num_predict": 1}, **fields}
        return json.loads(tiny.fetch("/api/chat", body).text)

    system = [{"role": "system", "content": "s"}]
    exchange = [*user("q"), {"role": "assistant", "content": "a"}]
    sizes = {count: ask(system + exchange * count + user("z"), truncate=False) for count in range(12)}
    fitting = {count: reply["prompt_eval_count"] for count, reply in sizes.items() if "error" not in reply}
    assert "exceeds the available context" in sizes[11]["error"] and len(fitting) > 1
    assert "warnings" not in ask(system + exchange * max(fitting) + user("z"))
    kept = max(count for count, size in fitting.items() if size < CONTEXT)
    cut = ask(system + exchange * 2000 + user("z"))
    assert cut["prompt_eval_count"] == fitting[kept] and f"oldest {2 * (2000 - kept)} messages" in cut["warnings"][0]
    assert "exceeds the available context" in ask(user("word " * CONTEXT))["error"]


def test_an_answer_goes_on_past_the_context_unless_shift_is_off(tiny):
    def ask(**fields):
        body = {"model": "tiny", "prompt": "a", "raw": True, "stream": False, "ignore_eos": True, **fields}
        return tiny.call("/api/generate", {**body, "options": {"num_predict": 2 * CONTEXT, "num_ctx": 4096}})

    shifted, stopped = ask(), ask(shift=False)
    assert shifted["eval_count"] == 2 * CONTEXT and shifted["truncated"]
    assert stopped["eval_count"] <= CONTEXT and stopped["done_reason"] == "length"
    assert f"a context of {CONTEXT} tokens" in stopped["warnings"][0]


def test_an_image_is_refused_only_in_the_latest_message(tiny):
    shown = {"role": "user", "content": "a", "images": [b"picture"]}
    assert "reads only text" in refusal(tiny.ollama.chat, "tiny", [shown])
    assert "reads only text" in refusal(tiny.ollama.generate, "tiny", "a", images=[b"picture"])
    later = [shown, {"role": "assistant", "content": "b"}, *user("c")]
    assert tiny.ollama.chat("tiny", later, options={"num_predict": 1}).done


def test_embeddings(tiny):
    texts = ["a flat tyre", "bread"]
    expected = [each.embedding for each in tiny.client.embeddings.create(model="encoder", input=texts).data]
    reply = tiny.ollama.embed("encoder", texts)
    np.testing.assert_allclose(reply.embeddings, expected, atol=1e-6)
    assert reply.prompt_eval_count > 4 and tiny.ollama.embed("encoder", []).embeddings == []
    (short,) = tiny.ollama.embed("encoder", texts[0], dimensions=8).embeddings
    np.testing.assert_allclose(short, expected[0][:8] / np.linalg.norm(expected[0][:8]), atol=1e-6)
    old = tiny.ollama.embeddings("encoder", texts[0]).embedding
    np.testing.assert_allclose(old, expected[0], atol=1e-6)
    assert tiny.ollama.embed("encoder", "word " * 100).prompt_eval_count == 64
    assert "exceeds the context length" in refusal(tiny.ollama.embed, "encoder", "word " * 100, truncate=False)
    assert "gives text" in refusal(tiny.ollama.embed, "tiny", "a")
    np.testing.assert_allclose(
        OllamaEmbeddings(model="encoder", base_url=tiny.url).embed_documents(texts), expected, atol=1e-6
    )


def test_the_routes_that_describe(real, smol_gguf):
    (tag,) = real.ollama.list().models
    assert (tag.model, tag.size, len(tag.digest)) == ("smol:latest", smol_gguf.stat().st_size, 64)
    assert (tag.details.family, tag.details.parameter_size, tag.details.quantization_level) == (
        "llama",
        "134.52M",
        "Q8_0",
    )
    shown = real.ollama.show("smol")
    assert shown.capabilities == ["completion", "tools"] and "im_start" in shown.template
    assert shown.modelinfo["llama.context_length"] == 8192 and shown.modelinfo["tokenizer.ggml.tokens"] == []
    verbose = real.call("/api/show", {"name": "smol", "verbose": True})
    assert len(verbose["model_info"]["tokenizer.ggml.tokens"]) == 49152 and verbose["tensors"]
    (running_now,) = real.ollama.ps().models
    assert (running_now.digest, running_now.context_length) == (tag.digest, 512) and running_now.size > tag.size * 0.9
    assert tuple(map(int, real.call("/api/version")["version"].split("."))) >= (0, 9, 0)
    with pytest.raises(ollama.ResponseError, match="does not create"):
        real.ollama.copy("smol", "other")


def test_a_server_of_one_model_unloads_it_on_request(tiny):
    assert tiny.ollama.generate("tiny", keep_alive=0).done_reason == "unload"
    assert [model.model for model in tiny.ollama.ps().models] == ["encoder:latest"]
    assert tiny.ollama.generate("tiny", "a", options={"num_predict": 1}).eval_count == 1


def test_langchain_chats_and_follows_a_schema(real):
    model = ChatOllama(model="smol", base_url=real.url, validate_model_on_init=True, num_ctx=512, keep_alive="10m")
    reply = model.invoke(QUESTION)
    assert "Paris" in reply.content and reply.usage_metadata["output_tokens"] > 0
    assert "".join(chunk.content for chunk in model.stream(QUESTION)) == reply.content
    assert OllamaLLM(model="smol", base_url=real.url).invoke(QUESTION) == reply.content
    structured = ChatOllama(model="smol", base_url=real.url, num_predict=24).with_structured_output(Capital)
    assert isinstance(structured.invoke(QUESTION), Capital)


def test_langchain_calls_tools_and_shows_reasoning(scripted):
    model = ChatOllama(model="any", base_url=scripted.url, reasoning=True).bind_tools([get_tide])
    question = HumanMessage(say(f"<think>\nOne port.\n</think>\n\n{call('Brest')}"))
    said = model.invoke([question])
    assert said.additional_kwargs["reasoning_content"].strip() == "One port."
    (wanted,) = said.tool_calls
    assert (wanted["name"], wanted["args"]) == ("get_tide", {"port": "Brest"})
    assert model.invoke([question, said, ToolMessage(say("At noon."), tool_call_id=wanted["id"])]).content == "At noon."
