"""Every kind of message, content block and history item, through the server's three conversation APIs."""

import base64
import collections.abc
import json
import random
import re
import typing

import anthropic.types.beta
import openai.types.chat
import openai.types.responses
import pytest
import typing_extensions
from servers import running, say, user

PDF = base64.b64encode(b"%PDF-1.7 secret").decode()
NOTE = "you can read only text"
PEEK = {"name": "peek", "parameters": {"type": "object", "properties": {"start": {"type": "integer"}}}}
CALL = '<tool_call>\n{"name": "peek", "arguments": {"start": 3}}\n</tool_call>'
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"


@pytest.fixture(scope="module")
def server(build, smol_gguf, shared_data):
    template = shared_data / "templates" / "Qwen-Qwen3-0.6B.jinja"
    with running(build / "tests" / "scripted_server", smol_gguf, "--template", template) as started:
        yield started


def body_of(path, history):
    return {"input" if path == RESPONSES else "messages": history}


def prompt_of(server, messages, **fields):
    return server.call("/apply-template", {"messages": messages, **fields})["prompt"]


def answer(server, path, history, **fields):
    """The scripted model says "seen" only if the script, which a test puts in some block, is in the prompt."""
    reply = server.call(path, body_of(path, history) | {"max_tokens": 8} | fields)
    if path == CHAT:
        return reply["choices"][0]["message"]["content"], reply.get("warnings", [])
    blocks = reply["content"] if path == MESSAGES else reply["output"][0]["content"]
    return blocks[0]["text"], reply.get("warnings", [])


def around_result(path, inside, beside):
    """A history that ends with a tool result which holds `inside`, and a user's message which holds `beside`."""
    if path == MESSAGES:
        called = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "peek", "input": {}}]}
        return [*user("Go."), called, *user([{"type": "tool_result", "tool_use_id": "a", "content": inside}, *beside])]
    function = {"name": "peek", "arguments": "{}"}
    if path == CHAT:
        called = {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]}
        result = {"role": "tool", "tool_call_id": "a", "content": inside}
    else:
        called = {"type": "function_call", "call_id": "a", **function}
        result = {"type": "function_call_output", "call_id": "a", "output": inside}
    return [*user("Go."), called, result, *(user(beside) if beside else [])]


SEEN = say("seen")
TEXT = [{"type": "text", "text": SEEN}]
TEXT_FILE = {"filename": "a.txt", "file_data": "data:text/plain;base64," + base64.b64encode(SEEN.encode()).decode()}


@pytest.mark.parametrize(
    ("path", "block"),
    [
        (MESSAGES, {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": SEEN}}),
        (MESSAGES, {"type": "document", "source": {"type": "content", "content": TEXT}, "title": "T"}),
        (MESSAGES, {"type": "search_result", "source": "a", "title": "T", "content": TEXT}),
        (RESPONSES, {"type": "input_file", **TEXT_FILE}),
        (CHAT, {"type": "file", "file": TEXT_FILE}),
    ],
)
def test_text_is_read_in_or_beside_a_result(server, path, block):
    assert answer(server, path, around_result(path, [block], [])) == ("seen", [])
    assert answer(server, path, around_result(path, "ok", [block])) == ("seen", [])


@pytest.mark.parametrize(
    ("path", "block"),
    [
        (MESSAGES, {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF}}),
        (MESSAGES, {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}),
        (RESPONSES, {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64," + PDF}),
        (RESPONSES, {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}),
        (CHAT, {"type": "file", "file": {"file_id": "file-1"}}),
        (CHAT, {"type": "document_url", "document_url": "data:application/pdf;base64," + PDF}),
    ],
)
def test_anything_else_becomes_a_note(server, path, block):
    for history in around_result(path, [block], []), around_result(path, "ok", [block]):
        (warning,) = answer(server, path, history)[1]
        assert "left out" in warning
        assert path != CHAT or NOTE in prompt_of(server, history)


def test_a_result_cut_inside_an_emoji_is_answered(server):
    for path in CHAT, RESPONSES, MESSAGES:
        body = json.dumps(body_of(path, around_result(path, SEEN + " build ok \ud83e", [])))
        assert "seen" in json.dumps(server.call(path, body.encode()))


def test_only_an_image_in_the_latest_request_is_refused(server):
    asked = user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
    assert server.call(CHAT, {"messages": asked}, status=400)["param"] == "messages[0].content[0]"
    assert NOTE in prompt_of(server, [*asked, {"role": "assistant", "content": "A cat."}, *user("Thanks.")])


def test_hosted_tools_results_are_read(server):
    output = {"type": "code_execution_result", "stdout": SEEN, "stderr": "", "return_code": 0, "content": []}
    ran = [{"type": "code_execution_tool_result", "tool_use_id": "a", "content": output}]
    assert answer(server, MESSAGES, [*user("Go."), {"role": "assistant", "content": ran}, *user("So?")])[0] == "seen"
    item = {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": SEEN, "stderr": ""}]}
    assert answer(server, RESPONSES, [*user("Go."), item])[0] == "seen"


def test_anthropics_system_messages_expire_and_change_the_tools(server):
    passing = {"role": "system", "content": SEEN, "clear_at": "next_user_message"}
    assert answer(server, MESSAGES, [*user("Go."), passing]) == ("seen", [])
    assert answer(server, MESSAGES, [*user("Go."), passing, *user(say("later"))]) == ("later", [])
    definition = {"type": "tool_definition", "definition": {"name": "peek", "input_schema": PEEK["parameters"]}}
    added = {"role": "system", "content": [{"type": "tool_addition", "tool": definition}]}
    removed = {"role": "system", "content": [{"type": "tool_removal", "tool": {"name": "peek"}}]}
    for changes, reason in ([added], "tool_use"), ([added, removed], "end_turn"):
        assert server.call(MESSAGES, {"messages": [*changes, *user(say(CALL))]})["stop_reason"] == reason


def test_past_function_calls_refusals_and_mistrals_chunks(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}], "closed": True}
    said = [thought, {"type": "text", "text": "Look."}, {"type": "reference", "reference_ids": [1]}]
    called = {"role": "assistant", "content": said, "prefix": False}
    called["function_call"] = {"name": "peek", "arguments": '{"start": 3}'}
    messages = [*user("Lie."), {"role": "assistant", "content": None, "refusal": "I will not."}, *user("Go.")]
    messages += [called, {"role": "function", "name": "peek", "content": "Three."}]
    prompt = prompt_of(server, messages, functions=[PEEK])
    assert "I will not." in prompt and f"Hm.\n</think>\n\nLook.\n{CALL}" in prompt and "Three." in prompt
    assert answer(server, CHAT, messages)[1] == []


def test_functions_are_answered_with_a_function_call(server):
    body = {"messages": user(say(CALL)), "functions": [PEEK], "function_call": {"name": "peek"}}
    (choice,) = server.call(CHAT, body)["choices"]
    assert choice["message"]["function_call"] == {"name": "peek", "arguments": '{"start": 3}'}
    assert choice["finish_reason"] == "function_call" and "tool_calls" not in choice["message"]
    deltas = [chunk["choices"][0]["delta"].get("function_call", {}) for chunk in server.stream(CHAT, body)[:-1]]
    assert "".join(each.get("name", "") + each.get("arguments", "") for each in deltas) == 'peek{"start": 3}'


def test_a_custom_tool_in_chat(server):
    asked = user(say('<tool_call>\n{"name": "patch", "arguments": {"input": "a\\nb"}}\n</tool_call>'))
    body = {"messages": asked, "tools": [{"type": "custom", "custom": {"name": "patch"}}]}
    (call,) = server.call(CHAT, body)["choices"][0]["message"]["tool_calls"]
    deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, body)[:-1]]
    (streamed,) = [each for delta in deltas for each in delta.get("tool_calls", [])]
    assert call["custom"] == streamed["custom"] == {"name": "patch", "input": "a\nb"}


def test_a_last_message_of_the_assistant_is_continued(server):
    messages = [*user("Go on."), {"role": "assistant", "content": "The silver"}]
    assert prompt_of(server, messages).endswith("assistant\nThe silver")
    for opt_out in {"continue_final_message": False}, {"add_generation_prompt": True}:
        assert prompt_of(server, messages, **opt_out).endswith("The silver<|im_end|>\n<|im_start|>assistant\n")
    both = {"continue_final_message": True, "add_generation_prompt": True}
    assert server.call(CHAT, {"messages": messages, **both}, status=400)["param"] == "add_generation_prompt"
    parts = [{"type": "text", "text": text} for text in ("The", "silver")]
    assert prompt_of(server, [messages[0], {"role": "assistant", "content": parts}]).endswith("The\n\nsilver")


def test_two_last_messages_of_the_assistant_are_ambiguous_only_in_chat_completions(server):
    messages = [*user("Go on."), *[{"role": "assistant", "content": "The silver"}] * 2]
    assert "continue_final_message" in server.call(CHAT, {"messages": messages}, status=400)["message"]
    assert prompt_of(server, messages, continue_final_message=True).endswith("The silver")
    assert prompt_of(server, messages, continue_final_message=False).endswith("<|im_start|>assistant\n")
    for path in RESPONSES, MESSAGES:
        server.call(path, body_of(path, messages) | {"max_tokens": 1})


def test_fields_are_applied_refused_or_named(server):
    untyped = {"json_schema": {"name": "x", "strict": True, "schema": {"const": "bound"}}}
    text, warnings = answer(server, CHAT, user(say('"free"')), response_format=untyped, reasoning_effort="none")
    assert '"bound"'.startswith(text.strip()) and len(text) > 1 and warnings == []
    for fields in {"response_format": untyped | {"type": "text"}}, {"chat_template": "{{ messages }}"}:
        server.call(CHAT, {"messages": user("Hi"), **fields}, status=400)
    assert answer(server, CHAT, user("Hi"), documents=[{"title": "T", "text": SEEN}]) == ("seen", [])
    assert "messages[].mood" in answer(server, CHAT, [user("Hi")[0] | {"mood": "calm"}])[1][0]
    assert "text.verbosity" in answer(server, RESPONSES, user(SEEN), text={"verbosity": "low"})[1][0]


def test_stops_spare_reasoning_and_arguments(server):
    asked = user(say("<think>\na\n\nb\n</think>\n\nc\n\nd"))
    for stream in False, True:
        options = {"model": "any", "max_tokens": 50, "messages": asked, "stop_sequences": ["<|im_start|>", "\n\n"]}
        if stream:
            with server.anthropic.messages.stream(**options) as events:
                reply = events.get_final_message()
        else:
            reply = server.anthropic.messages.create(**options)
        assert (reply.content[0].thinking, reply.content[1].text, reply.stop_sequence) == ("a\n\nb", "c", "\n\n")
    body = {"messages": user(say("<think>a<|im_start|>b")), "stop_sequences": ["x", "<|im_start|>"]}
    reply = server.call(MESSAGES, body)
    assert (reply["content"][0]["thinking"], reply["stop_sequence"]) == ("a", "<|im_start|>")
    tools = [{"type": "function", "function": PEEK}]
    assert server.chat(user(say(CALL)), tools=tools, stop=["start"]).choices[0].finish_reason == "tool_calls"


def test_a_huge_message_of_the_assistant_is_refused_in_little_memory(server):
    def peak_bytes():
        with open(f"/proc/{server.process.pid}/status") as status:
            return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status.read())[1])

    before = peak_bytes()
    messages = [*user("Hi"), {"role": "assistant", "content": "word " * 3_000_000}, *user("So?")]
    for path in CHAT, "/apply-template":
        response = server.fetch(path, {"messages": messages})
        assert (response.status, json.loads(response.text)["error"]["code"]) == (400, "context_length_exceeded")
    assert peak_bytes() - before < 200e6


# --- Histories drawn from the clients' own types


def choices_of(annotation):
    """A union's members, without None and the pydantic models, which repeat the TypedDicts."""
    is_union = typing.get_origin(annotation) in (typing.Union, type(int | str))
    members = typing.get_args(annotation) if is_union else [annotation]
    return [each for each in members if each is not type(None) and not hasattr(each, "model_fields")]


def draw(annotation, dice, depth=0):
    """A random value of a client's request type."""
    annotation = dice.choice(choices_of(annotation))
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if typing_extensions.is_typeddict(annotation):
        hints = typing_extensions.get_type_hints(annotation)
        marked = typing_extensions.get_type_hints(annotation, include_extras=True)
        required = {key for key, hint in marked.items() if "Required[" in str(hint)[:40]} | {"type"}
        keys = [key for key in hints if key in required or (depth < 4 and dice.random() < 0.6)]
        return {key: draw(hints[key], dice, depth + 1) for key in keys}
    if origin is typing.Literal:
        return dice.choice(arguments)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return [draw(arguments[0], dice, depth) for _ in range(dice.randint(1, 3) if depth < 5 else 0)]
    if origin is dict or annotation is object:
        return {}
    return {bool: True, int: 1, float: 0.5}.get(annotation, f"w{dice.getrandbits(32)}")


def kinds(value):
    """The types of the blocks and items within a value."""
    if isinstance(value, dict):
        return {value.get("type")}.union(*map(kinds, value.values()))
    return set().union(*map(kinds, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize(
    ("path", "item_type", "expected"),
    [
        ("/apply-template", openai.types.chat.ChatCompletionMessageParam, {"file", "custom", "input_audio"}),
        ("/v1/responses/input_tokens", openai.types.responses.ResponseInputItemParam, {"shell_call", "mcp_call"}),
        ("/v1/messages/count_tokens", anthropic.types.MessageParam, {"search_result", "web_fetch_tool_result"}),
        ("/v1/messages/count_tokens", anthropic.types.beta.BetaMessageParam, {"compaction", "mcp_tool_result"}),
    ],
    ids=["chat", "responses", "messages", "beta"],
)
def test_no_history_of_the_clients_types_is_refused(server, path, item_type, expected):
    dice = random.Random(path)
    members = choices_of(item_type)
    seen = set()
    for _ in range(4):
        history = [draw(member, dice) for member in members * max(1, 40 // len(members))]
        history = [item for item in history if item.get("type") != "item_reference"]  # nothing is stored
        dice.shuffle(history)
        history += [{"role": "assistant", "content": "Yes."}, *user("So?")]
        server.call(path, body_of(path.removesuffix("/input_tokens"), history))
        seen |= kinds(history)
    assert expected <= seen


@pytest.mark.parametrize(
    ("path", "request_type"),
    [
        (CHAT, openai.types.chat.completion_create_params.CompletionCreateParamsBase),
        (RESPONSES, openai.types.responses.response_create_params.ResponseCreateParamsBase),
        (MESSAGES, anthropic.types.message_create_params.MessageCreateParamsBase),
    ],
    ids=["chat", "responses", "messages"],
)
def test_any_field_of_the_clients_types_is_taken_or_refused_by_name(server, path, request_type):
    dice = random.Random(path)
    plain = body_of(path, user(SEEN)) | {"max_tokens": 1}
    fields = {key: hint for key, hint in typing_extensions.get_type_hints(request_type).items() if key not in plain}
    unnamed = []
    for key, hint in [*fields.items()] * 3:
        response = server.fetch(path, plain | {key: draw(hint, dice)})
        assert response.status in (200, 400), (key, response.text)
        if response.status == 400 and (key == "tools" or key not in response.text):
            unnamed.append((key, response.text))
    assert unnamed == []
