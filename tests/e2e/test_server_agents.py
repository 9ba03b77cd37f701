"""Tools, thinking and output formats through the three chat APIs, and /infill, with OpenAI's and
Anthropic's own clients. A scripted back end gives the answers that a real model will not give on demand."""

import json
import signal

import anthropic
import jsonschema
import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from servers import events, running, say, serving, user

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client warns about /v1/completions
PORT = {
    "type": "object",
    "properties": {"port": {"type": "string", "enum": ["Brest", "Cork"]}},
    "required": ["port"],
    "additionalProperties": False,
}
LEGS = {"type": "object", "properties": {"legs": {"type": "integer"}}, "required": ["legs"]}
TIDE = {"name": "get_tide", "description": "The time of the next high tide.", "parameters": PORT, "strict": True}
MOON = {"name": "get_moon", "description": "The phase of the moon.", "parameters": {"type": "object", "properties": {}}}
PAUSE = 40002


def functions(*tools):
    return [{"type": "function", "function": tool} for tool in tools]


def flat(*tools):
    return [{"type": "function", **tool} for tool in tools]


def anthropics(*tools):
    return [{"input_schema" if key == "parameters" else key: value for key, value in each.items()} for each in tools]


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


TWO_CALLS = "Looking.\n" + call("get_tide", port="Brest") + "\n" + call("get_tide", port="Cork")


def scripted_with(build, model, shared_data, template):
    path = shared_data / "templates" / f"{template}.jinja"
    return running(build / "tests" / "scripted_server", model, "--template", path)


@pytest.fixture(scope="module")
def qwen3(build, smol_gguf, shared_data):
    """A server with Qwen3's template: calls are JSON in tags, and the model opens its own reasoning."""
    with scripted_with(build, smol_gguf, shared_data, "Qwen-Qwen3-0.6B") as started:
        yield started


@pytest.fixture(scope="module")
def qwen35(build, smol_gguf, shared_data):
    """A server with Qwen3.5's template: calls are XML, and the template opens the reasoning."""
    with scripted_with(build, smol_gguf, shared_data, "Qwen3.5-4B") as started:
        yield started


@pytest.fixture(scope="module")
def real(build, smol_gguf):
    with serving(build, smol_gguf, "-c", 2048, "--temp", 0) as started:
        yield started


# Each helper below sends a request, streamed or not, and returns the client's object for the finished reply.


def chat(server, stream, **options):
    if not stream:
        return server.chat(**options)
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in server.chat(**options, stream=True):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def respond(server, stream, **options):
    if not stream:
        return server.client.responses.create(model="any", **options)
    with server.client.responses.stream(model="any", **options) as events_:
        return events_.get_final_response()


def message(server, stream, max_tokens=200, **options):
    if not stream:
        return server.anthropic.messages.create(model="claude-any", max_tokens=max_tokens, **options)
    with server.anthropic.messages.stream(model="claude-any", max_tokens=max_tokens, **options) as events_:
        return events_.get_final_message()


def calls_of(choice):
    return [(each.function.name, json.loads(each.function.arguments)) for each in choice.message.tool_calls or []]


def reasoning_of(choice):
    return getattr(choice.message, "reasoning_content", None)


both_ways = pytest.mark.parametrize("stream", [False, True])

# --- A real model. Its template ignores tools.

QUESTION = "When is high tide in Brest?"
RESULT = "High tide in Brest is at 14:05."


def assert_cached(cached, first_prompt):
    assert cached >= first_prompt // 32 * 32 - 32 > 0  # the page with the opening of the answer may differ


@both_ways
def test_two_turns_of_chat(real, stream):
    real.call("/slots/0?action=erase", {})
    messages, tools = user(QUESTION), functions(TIDE)
    first = chat(real, stream, messages=messages, tools=tools, tool_choice="required", parallel_tool_calls=False)
    (made,) = first.choices[0].message.tool_calls
    jsonschema.validate(json.loads(made.function.arguments), PORT)
    assert (first.choices[0].finish_reason, first.usage.prompt_tokens_details.cached_tokens) == ("tool_calls", 0)
    messages += [first.choices[0].message, {"role": "tool", "tool_call_id": made.id, "content": RESULT}]
    second = chat(real, stream, messages=messages, tools=tools, max_tokens=24)
    assert "14:05" in second.choices[0].message.content
    assert_cached(second.usage.prompt_tokens_details.cached_tokens, first.usage.prompt_tokens)


@both_ways
def test_two_turns_of_responses(real, stream):
    real.call("/slots/0?action=erase", {})
    items, tools = user(QUESTION), flat(TIDE)
    first = respond(real, stream, input=items, tools=tools, tool_choice="required", parallel_tool_calls=False)
    (made,) = first.output
    jsonschema.validate(json.loads(made.arguments), PORT)
    items += [made, {"type": "function_call_output", "call_id": made.call_id, "output": RESULT}]
    second = respond(real, stream, input=items, tools=tools, max_output_tokens=24)
    assert "14:05" in second.output_text
    assert_cached(second.usage.input_tokens_details.cached_tokens, first.usage.input_tokens)


@both_ways
def test_two_turns_of_messages(real, stream):
    real.call("/slots/0?action=erase", {})
    messages, tools = user(QUESTION), anthropics(TIDE)
    choice = {"type": "any", "disable_parallel_tool_use": True}
    first = message(real, stream, messages=messages, tools=tools, tool_choice=choice)
    (made,) = first.content
    jsonschema.validate(made.input, PORT)
    counted = real.anthropic.messages.count_tokens(model="any", messages=messages, tools=tools, tool_choice=choice)
    assert (first.stop_reason, first.usage.input_tokens) == ("tool_use", counted.input_tokens)
    messages += [{"role": "assistant", "content": first.content}]
    messages += user([{"type": "tool_result", "tool_use_id": made.id, "content": RESULT}])
    second = message(real, stream, messages=messages, tools=tools, max_tokens=24)
    assert "14:05" in second.content[0].text
    assert_cached(second.usage.cache_read_input_tokens, first.usage.input_tokens)


def test_a_named_tool_is_the_one_that_is_called(real):
    options = {"messages": user("What phase is the moon in?"), "tools": functions(TIDE, MOON), "max_tokens": 60}
    named = {"type": "function", "function": {"name": "get_tide"}}
    assert calls_of(real.chat(**options, tool_choice=named, parallel_tool_calls=False).choices[0])[0][0] == "get_tide"
    with pytest.raises(openai.BadRequestError, match="get_wind"):
        real.chat(**options, tool_choice={"type": "function", "function": {"name": "get_wind"}})


class Animal(pydantic.BaseModel):
    class Body(pydantic.BaseModel):
        legs: int = pydantic.Field(ge=0, le=8)

    body: Body
    flies: bool


def test_each_clients_parser_gets_its_schema(real):
    asked = user("Describe a beetle as JSON.")
    parsed = [
        real.client.chat.completions.parse(model="any", messages=asked, response_format=Animal)
        .choices[0]
        .message.parsed,
        real.client.responses.parse(model="any", input=asked, text_format=Animal).output_parsed,
    ]
    assert parsed[0] == parsed[1] and isinstance(parsed[0], Animal)
    config = {"format": {"type": "json_schema", "schema": Animal.model_json_schema() | {"additionalProperties": False}}}
    Animal.model_validate_json(message(real, False, messages=asked, output_config=config).content[0].text)


def test_a_grammar_as_a_flag_and_as_a_field(build, smol_gguf):
    with serving(build, smol_gguf, "-c", 256, "--grammar", 'root ::= "maple"') as server:
        assert server.chat(user("Hi")).choices[0].message.content == "maple"
        assert server.call("/completion", {"prompt": "Hi"})["content"] == "maple"
        assert server.call("/completion", {"prompt": "Hi", "grammar": 'root ::= "oak"'})["content"] == "oak"
        reply = server.call("/v1/completions", {"prompt": "Hi", "json_schema": {"const": 7}})
        assert json.loads(reply["choices"][0]["text"]) == 7
        server.call("/completion", {"prompt": "Hi", "grammar": "root ::= missing"}, status=400)


def test_flags_for_reasoning(build, smol_gguf, shared_data):
    """The bias makes the model reason for as long as it may."""
    template = shared_data / "templates" / "Qwen3.5-4B.jinja"
    flags = ["--chat-template-file", template, "--reasoning-budget", 3, "--json-schema", '{"const":7}']
    with serving(build, smol_gguf, "-c", 256, *flags, "--reasoning-format", "deepseek-legacy", "--temp", 0) as server:
        (word,) = server.call("/tokenize", {"content": " so"})["tokens"]
        options = {"messages": user("Hi"), "logit_bias": {str(word): 100}}
        whole = chat(server, False, **options).choices[0]
        assert (reasoning_of(whole).split(), json.loads(whole.message.content)) == (["so"] * 3, 7)
        streamed = chat(server, True, **options).choices[0]
        assert reasoning_of(streamed) is None and "</think>" in streamed.message.content
        longer = chat(server, True, **options, extra_body={"thinking_budget_tokens": 5, "reasoning_format": "auto"})
        assert reasoning_of(longer.choices[0]).split() == ["so"] * 5


def test_the_last_message_of_the_assistant_is_continued(real):
    messages = [*user("Count from one to five."), {"role": "assistant", "content": "One, two, three,"}]
    reply = message(real, False, messages=messages, stop_sequences=["five"])
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == (" four, ", "stop_sequence", "five")


# --- Thinking


@both_ways
def test_reasoning_that_the_template_opened(qwen35, stream):
    asked = user(say("add them</think>31"))
    choice = chat(qwen35, stream, messages=asked).choices[0]
    assert (reasoning_of(choice), choice.message.content) == ("add them", "31")
    response = respond(qwen35, stream, input=asked)
    assert (response.output[0].content[0].text, response.output_text) == ("add them", "31")
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    thought, text = message(qwen35, stream, messages=asked).content
    assert (thought.thinking, text.text) == ("add them", "31")


def test_each_dialects_way_to_switch_reasoning_off(qwen35):
    asked = user(say("31"))
    assert reasoning_of(qwen35.chat(asked, reasoning_effort="high").choices[0]) == "31"
    for fields in {"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}:
        assert qwen35.chat(asked, max_tokens=20, extra_body=fields).choices[0].message.content == "31"
    assert respond(qwen35, False, input=asked, reasoning={"effort": "none"}).output_text == "31"
    off = {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}
    assert message(qwen35, False, messages=asked, **off).content[0].text == "31"


def test_a_schema_binds_the_answer_and_not_the_reasoning(qwen35):
    format_ = {"type": "json_schema", "json_schema": {"name": "beetle", "schema": LEGS, "strict": True}}
    choice = qwen35.chat(user(say('An insect.</think>{"legs": 6}')), response_format=format_).choices[0]
    assert (reasoning_of(choice), json.loads(choice.message.content)) == ("An insect.", {"legs": 6})


def test_a_schema_that_cannot_be_enforced_is_named(qwen3):
    def ask(schema, strict):
        format_ = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema, "strict": strict}}
        return qwen3.chat(user("x"), max_tokens=1, response_format=format_)

    with pytest.raises(openai.BadRequestError, match=r"colour.*pattern|pattern.*colour"):
        ask({"type": "object", "properties": {"colour": {"type": "string", "pattern": "^[a-f$"}}}, True)
    awkward = {"type": "array", "uniqueItems": True}
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        ask(awkward, True)
    assert "uniqueItems" in ask(awkward, False).warnings[0] and "uniqueItems" in qwen3.log()


# --- Calls


@both_ways
@pytest.mark.parametrize(("before", "content"), [("<think>\nI need the tide.\n", None), ("Looking.\n", "Looking.")])
def test_a_call_inside_reasoning_or_after_prose(qwen3, stream, before, content):
    asked = user(say(before + call("get_tide", port="Cork")))
    choice = chat(qwen3, stream, messages=asked, tools=functions(TIDE | {"strict": False})).choices[0]
    assert (calls_of(choice), choice.finish_reason) == ([("get_tide", {"port": "Cork"})], "tool_calls")
    assert (choice.message.content or None) == content


def test_the_deltas_of_two_calls(qwen3):
    *chunks, _ = qwen3.stream("/v1/chat/completions", {"messages": user(say(TWO_CALLS)), "tools": functions(TIDE)})
    deltas = [each for chunk in chunks for each in chunk["choices"][0]["delta"].get("tool_calls", [])]
    calls = [[each for each in deltas if each["index"] == index] for index in range(2)]
    assert len({first["id"] for first, *_ in calls}) == 2
    assert [(first["type"], first["function"]["name"]) for first, *_ in calls] == [("function", "get_tide")] * 2
    arguments = [json.loads("".join(each["function"]["arguments"] for each in made)) for made in calls]
    assert arguments == [{"port": "Brest"}, {"port": "Cork"}]
    assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"


def test_events_of_responses_are_of_the_clients_own_types(qwen3):
    body = {"input": say("<think>\nBoth.\n</think>\n\n" + TWO_CALLS), "tools": flat(TIDE)}
    stream = qwen3.stream("/v1/responses", body)
    for event in stream:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event)
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    assert (stream[0]["type"], stream[-1]["type"]) == ("response.created", "response.completed")
    done = [event["item"] for event in stream if event["type"] == "response.output_item.done"]
    assert done == stream[-1]["response"]["output"]
    whole = Response.model_validate(qwen3.call("/v1/responses", body))
    assert [item.type for item in whole.output] == [item["type"] for item in done]
    assert [item["type"] for item in done] == ["reasoning", "message", "function_call", "function_call"]


def test_events_of_messages_are_of_the_clients_own_types(qwen3):
    body = {"messages": user(say("<think>\nBoth.\n</think>\n\n" + TWO_CALLS)), "tools": anthropics(TIDE)}
    for event in qwen3.stream("/v1/messages", body):
        if event["type"] != "ping":
            pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent).validate_python(event)
    whole = anthropic.types.Message.model_validate(qwen3.call("/v1/messages", body))
    for reply in whole, message(qwen3, True, **body):
        assert [block.type for block in reply.content] == ["thinking", "text", "tool_use", "tool_use"]
        assert [block.input["port"] for block in reply.content[2:]] == ["Brest", "Cork"]


def test_arguments_in_xml_take_the_schemas_types(qwen35):
    types = {"sku": "string", "note": "string", "qty": "integer"}
    schema = {"type": "object", "properties": {name: {"type": type_} for name, type_ in types.items()}}
    given = {"sku": "00731", "note": "false", "qty": 12}
    xml = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in given.items())
    asked = user(say(f"Order.</think>\n\n<tool_call>\n<function=order>\n{xml}</function>\n</tool_call>"))
    reply = qwen35.chat(asked, tools=functions({"name": "order", "parameters": schema}))
    assert calls_of(reply.choices[0]) == [("order", given)]


def test_a_call_that_is_cut_short_is_not_finished(qwen3):
    tool = {"name": "write", "parameters": {"type": "object", "properties": {"text": {"type": "string"}}}}
    asked = user(say(call("write", text="word " * 50)))
    choice = qwen3.chat(asked, tools=functions(tool), max_tokens=30).choices[0]
    assert (choice.finish_reason, choice.message.tool_calls) == ("length", None)
    stream = qwen3.stream("/v1/responses", {"input": asked, "tools": flat(tool), "max_output_tokens": 30})
    kinds = [event["type"] for event in stream]
    assert "response.output_item.added" in kinds and "response.output_item.done" not in kinds
    assert (stream[-1]["response"]["status"], stream[-1]["response"]["output"]) == ("incomplete", [])
    reply = message(qwen3, False, messages=asked, tools=anthropics(tool), max_tokens=30)
    assert (reply.stop_reason, reply.content) == ("max_tokens", [])


def test_broken_arguments_in_the_history_are_shown_as_text(qwen35):
    made = {"id": "a", "type": "function", "function": {"name": "write", "arguments": '{"path":"todo'}}
    messages = [*user("Write."), {"role": "assistant", "content": None, "tool_calls": [made]}]
    messages += [{"role": "tool", "tool_call_id": "a", "content": say("Hm.</think>Sorry.")}]
    assert "todo" in qwen35.call("/apply-template", {"messages": messages})["prompt"]
    assert qwen35.chat(messages).choices[0].message.content == "Sorry."


def test_awkward_schemas_leave_every_tool_callable(qwen3):
    ids = {"type": "array", "items": {"type": "string", "pattern": r"^\d{3}-[a-z]+$"}}
    note = {"type": "string", "maxLength": 250000}
    schemas = {"none": {}, "long": {"note": note}, "ids": {"ids": ids}}
    tools = [{"name": name, "parameters": {"type": "object", "properties": each}} for name, each in schemas.items()]
    wanted = [("none", {}), ("long", {"note": "x"}), ("ids", {"ids": ["123-ab"]})]
    asked = user(say("\n".join(call(name, **arguments) for name, arguments in wanted)))
    assert calls_of(qwen3.chat(asked, tools=functions(*tools), tool_choice="required").choices[0]) == wanted


# --- Agents


def test_codexs_kinds_of_tool(qwen3):
    tools = [*flat(TIDE), {"type": "namespace", "name": "mcp__sky", "description": "", "tools": flat(MOON)}]
    tools += [{"type": "web_search"}, {"type": "custom", "name": "apply_patch", "description": "Edits."}]
    made = [call("get_tide", port="Cork"), call("mcp__sky__get_moon"), call("apply_patch", input="*** Begin\n")]
    asked = user(say("\n".join(made)))
    response = respond(qwen3, True, input=asked, tools=tools)
    tide, moon, patch = response.output
    assert (tide.name, moon.name, moon.namespace) == ("get_tide", "get_moon", "mcp__sky")
    assert (patch.type, patch.input) == ("custom_tool_call", "*** Begin\n")
    assert "web_search" in response.warnings[0] and "web_search" in qwen3.log()
    results = [
        {"type": f"{item.type}_output", "call_id": item.call_id, "output": say("Done.")} for item in response.output
    ]
    assert respond(qwen3, False, input=[*asked, *response.output, *results], tools=tools).output_text == "Done."


def test_the_dialects_make_one_prompt_of_one_conversation(qwen35):
    """The prefix cache hits only if the prompt is the same, token for token."""
    notes = [f"Rule {i}: " + "keep to it. " * 9 for i in range(3)]
    question, result = "When is the tide? " * 9, "At noon. " * 20 + say("Hm.</think>Noon.")
    made = {"name": "get_tide", "arguments": '{"port":"Cork"}'}
    messages = [{"role": "system", "content": "\n\n".join(notes)}, *user(question)]
    messages += [{"role": "assistant", "content": "Looking.", "reasoning_content": "Ask."}]
    messages[-1]["tool_calls"] = [{"id": "a", "type": "function", "function": made}]
    messages += [{"role": "tool", "tool_call_id": "a", "content": result}]
    tokens = qwen35.chat(messages, tools=functions(TIDE)).usage.prompt_tokens
    expected = (tokens, (tokens - 1) // 32 * 32)

    items = [{"role": "developer", "content": [{"type": "input_text", "text": note}]} for note in notes[1:]]
    items += [
        *user(question),
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Ask."}]},
    ]
    items += [{"role": "assistant", "content": "Looking."}, {"type": "function_call", "call_id": "a", **made}]
    items += [{"type": "function_call_output", "call_id": "a", "output": result}]
    usage = respond(qwen35, False, instructions=notes[0], input=items, tools=flat(TIDE)).usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == expected

    blocks = [{"type": "thinking", "thinking": "Ask.", "signature": ""}, {"type": "text", "text": "Looking."}]
    blocks += [{"type": "tool_use", "id": "a", "name": "get_tide", "input": {"port": "Cork"}}]
    turns = [*user(question), {"role": "assistant", "content": blocks}]
    turns += user([{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": result}]}])
    for mark in "11aa1", "22bb2":
        system = [f"x-anthropic-billing-header: cch={mark};", "\n\n".join(notes)]
        system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in system]
        usage = qwen35.call("/v1/messages?beta=true", {"system": system, "messages": turns, "tools": anthropics(TIDE)})[
            "usage"
        ]
        assert (usage["input_tokens"] + usage["cache_read_input_tokens"], usage["cache_read_input_tokens"]) == expected


def test_each_dialect_has_its_own_heartbeat(qwen3):
    paused = qwen3.send("/completion", {"prompt": [PAUSE], "n_predict": 1})
    qwen3.wait_for_metrics(requests_deferred=1)
    responses = events(qwen3.send("/v1/responses", {"input": say("Hi."), "stream": True}).getresponse())
    waiting = [next(responses) for _ in range(4)]
    messages = events(qwen3.send("/v1/messages", {"messages": user(say("Hi.")), "stream": True}).getresponse())
    assert [next(messages)["type"] for _ in range(2)] == ["message_start", "ping"]
    qwen3.process.send_signal(signal.SIGUSR1)
    assert [event["type"] for event in waiting] == ["response.created"] + ["response.in_progress"] * 3
    numbers = [event["sequence_number"] for event in [*waiting, *responses]]
    assert numbers == list(range(len(numbers)))
    assert (list(messages)[-1]["type"], paused.getresponse().status) == ("message_stop", 200)


def test_errors_are_in_each_dialects_shape(real, qwen3):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long.*2048") as caught:
        message(real, True, messages=user("word " * 3000))
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "invalid_request_error")
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\].*an image"):
        message(real, False, messages=user([{"type": "image", "source": {}}]))
    with pytest.raises(openai.BadRequestError, match="stores nothing"):
        respond(real, False, input="x", previous_response_id="resp_1")
    word = qwen3.call("/detokenize", {"tokens": [40003]})["content"]  # scripted to give non-finite logits
    with pytest.raises(anthropic.APIStatusError, match="not finite"):
        message(qwen3, True, messages=user(say(f"A{word} b")))
    last = qwen3.stream("/v1/responses", {"input": say(f"A{word} b")})[-1]
    assert last["type"] == "response.failed" and "not finite" in last["response"]["error"]["message"]


def test_no_value_anywhere_gives_a_5xx(qwen3):
    def mutations(value):
        yield from [None, True, -2, "", "x", [], [None], {}]
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
            for other in mutations(value[key]):
                changed = value.copy()
                changed[key] = other
                yield changed

    tool = {"name": "f", "parameters": {}}
    items = [
        {"type": "reasoning", "summary": [{"text": "x"}]},
        {"type": "custom_tool_call", "call_id": "a", "name": "f", "input": ""},
    ]
    items += [{"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image"}]}]
    responses = {"input": items, "tools": [{"type": "namespace", "name": "n", "tools": flat(tool)}]}
    responses |= {"tool_choice": {"type": "allowed_tools", "tools": []}, "text": {"format": {"type": "json_object"}}}
    blocks = [{"type": "tool_use", "id": "a", "name": "f", "input": {}}, {"type": "tool_result", "tool_use_id": "a"}]
    messages = {
        "system": "x",
        "messages": user(blocks),
        "tools": anthropics(tool),
        "tool_choice": {"type": "tool", "name": "f"},
    }
    messages |= {"thinking": {"type": "enabled", "budget_tokens": 1}, "stop_sequences": ["x"]}
    for path, body in ("/v1/responses", responses), ("/v1/messages", messages):
        bodies = [each | {"max_tokens": 1} for each in mutations(body) if isinstance(each, dict)]
        assert {qwen3.fetch(path, each).status for each in bodies} == {200, 400}


# --- Infill


def test_infill(build, smol_gguf, smol_folder, real, tmp_path):
    gap = {"input_prefix": "def f(x):\n", "prompt": "    return", "input_suffix": "\nf(<|fim_middle|>)"}
    assert "filling in the middle" in real.call("/infill", gap, status=400)["message"]
    # Spare control tokens are respelled as Qwen's markers.
    spare = {"issue_start": "fim_prefix", "issue_comment": "fim_suffix", "issue_closed": "fim_middle"}
    text = (smol_folder / "tokenizer.json").read_text()
    for old, new in (spare | {"repo_name": "repo_name", "file_sep": "file_sep"}).items():
        text = text.replace(f'"<{old}>"', f'"<|{new}|>"')
    (tmp_path / "tokenizer.json").write_text(text)
    with serving(build, smol_gguf, "-c", 256, "--temp", 0, "--tokenizer", tmp_path / "tokenizer.json") as server:

        def expected(others=""):
            plain = server.call("/tokenize", {"content": gap["input_suffix"], "parse_special": False})["tokens"]
            start = f"<|repo_name|>myproject\n{others}<|file_sep|>filename\n<|fim_prefix|>def f(x):\n    return"
            prompt = [start + "<|fim_suffix|>", *plain, "<|fim_middle|>"]
            return server.call("/completion", {"prompt": prompt, "n_predict": 1, "n_probs": 1})

        extra = [{"filename": "g.py", "text": "g = 1\n"}]
        reply = server.call("/infill", {**gap, "input_extra": extra, "n_predict": 1, "n_probs": 1})
        assert reply["completion_probabilities"] == expected("<|file_sep|>g.py\ng = 1\n")["completion_probabilities"]
        options = {"model": "any", "prompt": "def f(x):\n    return", "suffix": gap["input_suffix"], "max_tokens": 1}
        scores = server.client.completions.create(**options, logprobs=0).choices[0].logprobs.token_logprobs
        assert scores == [expected()["completion_probabilities"][0]["logprob"]]
        (separator,) = server.call("/tokenize", {"content": "<|file_sep|>"})["tokens"]
        ended = server.call("/infill", {**gap, "n_predict": 9, "logit_bias": [[separator, 100]]})
        assert (ended["content"], ended["tokens_predicted"]) == ("", 1)
