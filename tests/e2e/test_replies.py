"""How scripted replies are parsed: stop strings, wrapped answers, calls outside a model's format, and key order."""

import itertools
import json
import re

import pytest
from chat_driver import NEVER, REQUIRED, driving, parts, read_templates, tool

QWEN, CODER, QWEN25 = "Qwen-Qwen3-0.6B", "Qwen3-Coder", "Qwen-Qwen2.5-7B-Instruct"
GRANITE, APRIEL = "ibm-granite-granite-3.3-2B-Instruct", "Apriel-1.6-15b-Thinker-fixed"
TAGS = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
PEEK = tool("peek", start={"type": "integer"}, count={"type": "integer"}, text={"type": "string"})
PEEKED = ["peek", {"start": 3}]
JSON_CALL = '{"name": "peek", "arguments": {"start": 3}}'
XML_CALL = "<function=peek>\n<parameter=start>\n3\n</parameter>\n</function>"
both_vocabularies = pytest.mark.parametrize("specials", [TAGS, []], ids=["tokens", "text"])


@pytest.fixture(scope="module")
def chat(build, shared_data):
    with driving(build, read_templates(shared_data), {}) as ask:
        yield ask


@pytest.fixture(scope="module")
def say(chat):
    """The reasoning, content and calls of a reply, which the constraint must allow."""

    def parse(name, text, **fields):
        result = chat(name, replies=[text], **fields)
        assert "error" not in result and result["replies"][0]["allowed"], result
        return parts(result["replies"][0])

    return parse


@both_vocabularies
def test_stops_apply_to_the_answer_only(say, specials):
    fields = {"stop": ["\n\n", "END"], "specials": specials}
    thought = "<think>\na\n\nb END\n</think>\n\n"
    assert say(QWEN, thought + "c\n\nd", **fields) == ("a\n\nb END", "c", [])
    assert say(QWEN, thought + "c EN", **fields) == ("a\n\nb END", "c EN", [])
    assert say(QWEN, thought + "cENDd", split_reasoning=False, **fields) == ("", thought + "c", [])
    call = "<tool_call>\n<function=peek>\n<parameter=text>\na\n\nEND\n</parameter>\n</function>\n</tool_call>"
    assert say(CODER, "So EN\n\n" + call, tools=[PEEK], **fields) == ("", "So EN", [["peek", {"text": "a\n\nEND"}]])
    assert say(CODER, "So END " + call, tools=[PEEK], **fields) == ("", "So ", [])


@both_vocabularies
def test_a_function_without_its_tool_call_tag(say, specials):
    fields = {"tools": [PEEK], "specials": specials}
    for closing in "", "\n</tool_call>":
        assert say(CODER, "Look.\n" + XML_CALL + closing, **fields) == ("", "Look.", [PEEKED])
        assert say(CODER, XML_CALL + closing + "\n" + XML_CALL + closing, **fields) == ("", "", [PEEKED] * 2)
    assert say("Qwen3.5-4B", "Hm.\n" + XML_CALL, **fields) == ("Hm.", "", [PEEKED])
    unlisted = XML_CALL.replace("peek", "peeks")
    assert say(CODER, unlisted, **fields) == ("", unlisted, [])
    assert say(CODER, XML_CALL, tool_choice=NEVER, **fields) == ("", XML_CALL, [])
    assert say(CODER, XML_CALL, grammar="root ::= [^@]*", **fields) == ("", XML_CALL, [])


@pytest.mark.parametrize("name", [QWEN25, CODER, "meta-llama-Llama-3.2-3B-Instruct", "google-gemma-2-2b-it"])
def test_a_whole_reply_that_is_a_call_in_json(say, name):
    for wrapper in "@", " @\n", "```json\n@\n```", "```\n@\n```\n", "<tools>\n@\n</tools>", "[@]":
        text = wrapper.replace("@", JSON_CALL)
        assert say(name, text, tools=[PEEK]) == ("", "", [PEEKED]), text
        assert say(name, text, tools=[PEEK], tool_choice=NEVER) == ("", text, []), text
    assert say(name, JSON_CALL + "\n" + JSON_CALL, tools=[PEEK], stop=["3"]) == ("", "", [PEEKED] * 2)
    assert say(name, JSON_CALL, tools=[PEEK], schema='{"type": "object"}') == ("", JSON_CALL, [])


@pytest.mark.parametrize(
    "text",
    [
        JSON_CALL.replace("peek", "poke"),
        JSON_CALL + " is how to call it.",
        "Write " + JSON_CALL,
        JSON_CALL[:-1],
        '{"name": "peek", "description": "Peeks.", "parameters": {}}',
        '{"name": "peek", "arguments": 3}',
        "```python\nprint(1)\n```",
        "[1, 2]",
    ],
)
def test_json_that_is_no_call_stays_content(say, text):
    assert say(QWEN25, text, tools=[PEEK]) == ("", text, [])


def test_a_call_in_json_must_satisfy_a_strict_tool(say):
    fields = {"tools": [PEEK | {"strict": True}]}
    assert say(QWEN, "<think>Hm.</think>\n" + JSON_CALL, **fields) == ("Hm.", "", [PEEKED])
    wrong = JSON_CALL.replace("3", '"three"')
    assert say(QWEN, wrong, **fields) == ("", wrong, [])


def test_granites_response_tags(say):
    wrapped = "<think>Hm.</think>\n<response>\nA </response> b\n</response>\n"
    assert say(GRANITE, wrapped) == ("Hm.", "A </response> b", [])
    assert say(GRANITE, "<response>A</response>", thinking=True) == ("", "A", [])
    assert say(GRANITE, "<think>Hm.</think><response>7</response>", schema='{"const": 7}') == ("Hm.", "7", [])
    assert say(GRANITE, "<response>A</response>") == ("", "<response>A</response>", [])  # XML that was asked for


@pytest.mark.parametrize("own_tokens", [True, False])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (APRIEL, "Hm.\n[BEGIN FINAL RESPONSE]\n7\n[END FINAL RESPONSE]"),
        (APRIEL, "Hm.\n[BEGIN FINAL RESPONSE]\n7"),
        ("Apertus-8B-Instruct", "<|inner_prefix|>Hm.<|inner_suffix|>7"),
        ("Cohere2MoE", "Hm.<|END_THINKING|><|START_TEXT|>7<|END_TEXT|>"),
        (
            "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
            "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>7<|END_RESPONSE|>",
        ),
        (
            "openai-gpt-oss-120b",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>7",
        ),
    ],
)
def test_other_marks_of_reasoning(say, name, text, own_tokens):
    specials = sorted(set(re.findall(r"<\|\w+\|>|\[[A-Z ]+\]", text))) if own_tokens else []
    specials += ["<|return|>"]  # in gpt-oss's vocabulary, this token means that <|end|> does not end the reply
    assert say(name, text, specials=specials) == ("Hm.", "7", [])
    assert say(name, text, specials=specials, schema='{"const": 7}') == ("Hm.", "7", [])
    assert say(name, text, specials=specials, tools=[PEEK], budget=100) == ("Hm.", "7", [])


def test_apriels_calls_and_functionarys_recipient(say):
    text = f"Hm.\n[BEGIN FINAL RESPONSE]\n<tool_calls>[{JSON_CALL}]</tool_calls>"
    assert say(APRIEL, text, tools=[PEEK]) == ("Hm.", "", [PEEKED])
    assert say("meetkai-functionary-medium-v3.2", "all\nNoon.") == ("", "Noon.", [])


def allowed(result):
    return [reply["allowed"] for reply in result["replies"]]


@pytest.mark.parametrize("required", [[], ["start"], ["count"], ["start", "count", "text"]], ids=str)
def test_arguments_come_in_any_order(chat, required):
    values = {"start": 3, "count": 2, "text": "a"}
    orders = [order for size in range(4) for order in itertools.product(values, repeat=size)]
    valid = [len(set(order)) == len(order) and set(required) <= set(order) for order in orders]
    fields = {"tools": [PEEK | {"parameters": PEEK["parameters"] | {"required": required}}], "tool_choice": REQUIRED}
    members = [", ".join(f'"{key}": {json.dumps(values[key])}' for key in order) for order in orders]
    in_json = ['<tool_call>{"name": "peek", "arguments": {' + text + "}}</tool_call>" for text in members]
    tagged = ["".join(f"<parameter={key}>\n{values[key]}\n</parameter>\n" for key in order) for order in orders]
    in_xml = [f"<tool_call>\n<function=peek>\n{text}</function>\n</tool_call>" for text in tagged]
    assert allowed(chat(QWEN25, replies=in_json, **fields)) == valid
    assert allowed(chat(CODER, replies=in_xml, **fields)) == valid


def test_an_answers_optional_members_come_anywhere_and_the_required_in_order(chat):
    schema = {"type": "object", "properties": dict.fromkeys("abcd", {"const": 1}), "required": ["b", "d"]}
    orders = {"bd": True, "cbad": True, "bdca": True, "db": False, "abc": False, "abad": False}
    texts = ["{" + ", ".join(f'"{key}": 1' for key in order) + "}" for order in orders]
    assert allowed(chat(QWEN25, schema=json.dumps(schema), replies=texts)) == list(orders.values())


def test_a_wide_object_loses_no_member(chat):
    keys = [f"k{i}" for i in range(80)]
    wide = tool("wide", required=keys[10:50], **dict.fromkeys(keys, {"const": 1}))
    orders = [keys[:49:-1] + keys[10:50] + keys[:10], keys[:49]]
    calls = [json.dumps({"name": "wide", "arguments": dict.fromkeys(order, 1)}) for order in orders]
    replies = [f"<tool_call>{call}</tool_call>" for call in calls]
    assert allowed(chat(QWEN25, tools=[wide], tool_choice=REQUIRED, replies=replies)) == [True, False]
