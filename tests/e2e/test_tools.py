"""Tool calls and reasoning on real templates, without a server. Jinja2 renders the calls that the parser must read."""

import json
import os
import random
import re
from pathlib import Path

import pytest
from chat_driver import (
    ASK,
    ASSISTANT,
    AUTO,
    NAMED,
    NEVER,
    REQUIRED,
    SYSTEM,
    TOOL,
    USER,
    driving,
    parts,
    read_templates,
    tool,
)
from jsonschema import Draft202012Validator
from transformers.utils.chat_template_utils import _compile_jinja_template

THINK = ["<think>", "</think>"]
TAGS = ["<tool_call>", "</tool_call>", *THINK]
MISTRAL = ["[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"]
KIMI = [f"<|tool_call{part}|>" for part in ("s_section_begin", "s_section_end", "_begin", "_argument_begin", "_end")]
# A template, its format, and the special tokens that its model has for the markup.
FAMILIES = {
    "Qwen-Qwen3-0.6B": ("json", TAGS),
    "Qwen-Qwen2.5-7B-Instruct": ("json", TAGS[:2]),
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": ("json", TAGS[:2]),
    "Qwen3.5-4B": ("qwen-xml", TAGS),
    "Qwen3-Coder": ("qwen-xml", TAGS),
    "GLM-4.6": ("glm", [*TAGS, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]),
    "GLM-4.7-Flash": ("glm", [*TAGS, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]),
    "meta-llama-Llama-3.2-3B-Instruct": ("llama", ["<|python_tag|>"]),
    "Mistral-Small-3.2-24B-Instruct-2506": ("mistral", MISTRAL),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("mistral", [*MISTRAL, "[THINK]", "[/THINK]"]),
    "mistralai-Mistral-Nemo-Instruct-2407": ("mistral-list", MISTRAL),
    "google-gemma-4-31B-it-interleaved": (
        "gemma4",
        ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"],
    ),
    "deepseek-ai-DeepSeek-V3.2": ("deepseek", ["｜DSML｜", *THINK]),
    "deepseek-ai-DeepSeek-V4": ("deepseek", ["｜DSML｜", *THINK]),
    "LFM2-8B-A1B": ("lfm2", ["<|tool_call_start|>", "<|tool_call_end|>"]),
    "LFM2.5-Instruct": ("lfm2", ["<|tool_call_start|>", "<|tool_call_end|>"]),
    "ibm-granite-granite-3.3-2B-Instruct": ("granite3", ["<|tool_call|>"]),
    "HuggingFaceTB-SmolLM3-3B": ("generic", TAGS),
    "google-gemma-2-2b-it": ("generic", []),
}
SHOW_CALLS = [name for name, (kind, _) in FAMILIES.items() if kind not in ("lfm2", "granite3", "generic")]
QWEN, XML = "Qwen-Qwen3-0.6B", "Qwen3.5-4B"


TIDE = tool("get_tide", required=["port"], port={"type": "string"})
MOON = tool("get_moon", day={"type": "integer"})
ORDER = tool(
    "order",
    required=["sku"],
    extras={"type": "object"},
    note={"type": "string"},
    qty={"type": "integer"},
    rush={"type": "boolean"},
    sku={"type": "string"},
    text={"type": "string"},
)
ORDERED = {
    "extras": {"a": [1, 2.5, "x"], "b": {"c": True}},
    "note": "false",
    "qty": 12,
    "rush": False,
    "sku": "00731",
    "text": 'two\n lines, "é🦔" \\ {a:[<b>\n',
}
CALL = '<tool_call>\n{"name": "get_tide", "arguments": {"port": "Brest"}}\n</tool_call>'
BREST = [["get_tide", {"port": "Brest"}]]


@pytest.fixture(scope="module")
def templates(shared_data):
    return read_templates(shared_data)


@pytest.fixture(scope="module")
def chat(build, templates):
    with driving(build, templates, {name: specials for name, (_, specials) in FAMILIES.items()}) as ask:
        yield ask


@pytest.fixture(scope="module")
def say(chat):
    def parse(name, text, **fields):
        result = chat(name, replies=[text], **fields)
        assert "error" not in result, result
        return result["replies"][0]

    return parse


def written_by_jinja2(source, kind, calls):
    """The calls as the template shows them in a past turn, which is how the model learnt to write them."""
    form = "functions.{}:{}" if kind == "kimi" else "abcdefgh{1}"
    listed = [
        {"id": form.format(name, i), "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(calls)
    ]
    messages = [{"role": "user", "content": "ASKED"}, {"role": "assistant", "content": "", "tool_calls": listed}]
    tools = [{"type": "function", "function": each} for each in (ORDER, MOON)]
    text = _compile_jinja_template(source).render(messages=messages, tools=tools, bos_token="", eos_token="</s>")
    first = {"llama": r'\{"name', "deepseek": "<｜DSML", "gemma4": r"<\|tool_call>", "kimi": r"<\|tool_calls"}.get(
        kind, r"<tool_call>|\[TOOL_C|<minimax:|<TOOLCALL>"
    )
    end = r"<\|im_end|<\|end_of|<\|eot_id|</s>|<turn\|>|<｜end|\[e~\[|<SPECIAL_12>|$"
    return re.search(f"(?s)ASKED.*?(({first}).*?)({end})", text)[1]


@pytest.mark.parametrize("own_tokens", [True, False])
@pytest.mark.parametrize("name", SHOW_CALLS)
def test_calls_are_read_as_the_template_writes_them(chat, templates, name, own_tokens):
    kind, specials = FAMILIES[name]
    check_calls(chat, templates[name], kind, specials if own_tokens else [])


def short_template(opener, call, between, end):
    return (
        "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }}{% if m.tool_calls %}"
        + (opener + "{% for c in m.tool_calls %}{% set f = c.function %}" + call)
        + ("{% if not loop.last %}" + between + "{% endif %}{% endfor %}" + end)
        + "{% endif %}<|im_end|>{% endfor %}"
    )


MINIMAX_CALL = (
    '<invoke name="{{ f.name }}">{% for k, v in f.arguments.items() %}<parameter name="{{ k }}">'
    "{{ v if v is string else v | tojson }}</parameter>{% endfor %}</invoke>"
)
KIMI_CALL = "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>{{ f.arguments | tojson }}<|tool_call_end|>"
# Templates that only llama.cpp's checkout has: the format, its special tokens, and a short template that writes it.
OTHER_FAMILIES = {
    "MiniMax-M2": (
        "minimax",
        ["<minimax:tool_call>", "</minimax:tool_call>", *THINK],
        short_template("<minimax:tool_call>", MINIMAX_CALL, " ", "</minimax:tool_call>"),
    ),
    "NVIDIA-Nemotron-Nano-v2": (
        "nemotron",
        [],
        short_template("<TOOLCALL>[", "{{ f | tojson }}", ", ", "]</TOOLCALL>"),
    ),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": ("qwen-xml", TAGS, None),
    "moonshotai-Kimi-K2": ("kimi", KIMI, short_template(KIMI[0], KIMI_CALL, "", KIMI[1])),
    "ibm-granite-granite-4.0": ("json", TAGS, None),
}


@pytest.mark.parametrize("name", OTHER_FAMILIES)
def test_calls_in_the_templates_of_llama_cpps_checkout(chat, name):
    kind, specials, short = OTHER_FAMILIES[name]
    sources = [short] if short else []
    if checkout := os.environ.get("LLAMA_CPP_SOURCE"):
        sources.append(Path(checkout, "models", "templates", f"{name}.jinja").read_text(encoding="utf-8"))
    if not sources:
        pytest.skip("set LLAMA_CPP_SOURCE to a checkout of llama.cpp")
    for source in sources:
        check_calls(chat, source, kind, specials)


def test_kimis_call_ids_name_the_tool_and_count_the_calls(chat):
    source = OTHER_FAMILIES["moonshotai-Kimi-K2"][2].replace("{{ m.content }}", "{{ m.tool_call_id }}={{ m.content }}")
    turns = [*ASK]
    for name in "get_tide", "get_moon":
        turns.append({"role": ASSISTANT, "calls": [{"id": "call_1", "name": name}]})
        turns.append({"role": TOOL, "call_id": "call_1", "content": "noon"})
    prompt = chat(source, turns=turns, tools=[TIDE, MOON], specials=KIMI)["prompt"]
    assert "begin|>functions.get_tide:0<|" in prompt and "functions.get_moon:1=noon" in prompt


def check_calls(chat, source, kind, specials):
    calls = [["order", ORDERED], ["get_moon", {}]][: 1 if kind == "llama" else 2]
    text = written_by_jinja2(source, kind, calls)
    for strict, choice in [(False, AUTO), (True, AUTO), (False, REQUIRED)]:
        tools = [ORDER | {"strict": strict}, MOON]
        fields = {"tools": tools, "tool_choice": choice, "thinking": False, "specials": specials}
        result = chat(source, replies=[text], **fields)
        (reply,) = result["replies"]
        assert (result["format"], result["warnings"]) == (kind, [])
        assert parts(reply) == ("", "", calls) and reply["allowed"], (text, strict, choice)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "LFM2.5-Instruct",
            """<|tool_call_start|>[get_tide(port='St. "Malo"\\'s'), get_moon(day=3)]<|tool_call_end|>""",
        ),
        (
            "ibm-granite-granite-3.3-2B-Instruct",
            '<|tool_call|>[{"name": "get_tide", "arguments": {"port": "St. \\"Malo\\"\'s"}}, '
            '{"name": "get_moon", "arguments": {"day": 3}}]',
        ),
        (
            "meta-llama-Llama-3.2-3B-Instruct",
            '<|python_tag|>{"type": "function", "name": "get_tide", "parameters": {"port": "St. \\"Malo\\"\'s"}}; '
            '{"name": "get_moon", "parameters": {"day": 3}}',
        ),
    ],
)
def test_calls_that_the_templates_cannot_show(say, name, text):
    reply = say(name, text, tools=[TIDE, MOON])
    assert reply["allowed"] and parts(reply) == (
        "",
        "",
        [["get_tide", {"port": 'St. "Malo"\'s'}], ["get_moon", {"day": 3}]],
    )


def test_definitions_calls_and_results_reach_every_template(chat, templates):
    calls = [
        {"id": "call_1", "name": "get_tide", "arguments": '{"port": "Brest"}'},
        {"id": "toolu_02", "name": "get_tide", "arguments": '{"port":"Falmou'},
    ]
    turns = [
        {"role": SYSTEM, "content": "Be brief."},
        {"role": SYSTEM, "content": "Be kind."},
        *ASK,
        {"role": ASSISTANT, "reasoning": "Ask the tool."},
        {"role": ASSISTANT, "calls": calls},
        {"role": TOOL, "call_id": "toolu_02", "content": "second result"},
        {"role": TOOL, "call_id": "call_1", "content": "first result"},
        {"role": SYSTEM, "content": "A late note."},
        {"role": USER, "content": "And tomorrow?"},
    ]
    wanted = ["Be brief.", "Be kind.", "Brest", "Falmou", "first result", "second result", "A late note.", "tomorrow?"]
    for name in templates:
        for tools in [[TIDE, MOON, {"name": "bare", "parameters": {}}], []][: 1 if "tool_use" in name else 2]:
            result = chat(name, turns=turns, tools=tools)
            prompt = result.get("prompt", "")
            assert [text for text in wanted if text not in prompt] == [], (name, result)
            assert prompt.index("first result") < prompt.index("second result"), name
            assert not tools or "All about get_moon" in prompt, name
            assert name not in FAMILIES or (result["format"], result["warnings"]) == (FAMILIES[name][0], []), name


@pytest.mark.parametrize("name", FAMILIES)
def test_the_system_prompt_and_prose_outlast_a_call(chat, name):
    call = {"role": ASSISTANT, "content": "Let me look.", "calls": [{"name": "get_tide"}]}
    turns = [{"role": SYSTEM, "content": "Be brief."}, *ASK, call, {"role": TOOL, "content": "noon"}]
    prompt = chat(name, turns=turns, tools=[TIDE])["prompt"]
    assert "Be brief." in prompt
    assert prompt.index("Let me look.") < prompt.index("noon")


def test_a_conversation_renders_as_in_jinja2(chat, templates):
    call = {"id": "abcdefgh1", "name": "get_tide", "arguments": '{"port": "Brest"}'}
    turns = [*ASK, {"role": ASSISTANT, "calls": [call]}, {"role": TOOL, "content": "noon"}]
    listed = {"id": call["id"], "type": "function", "function": {"name": "get_tide", "arguments": {"port": "Brest"}}}
    messages = [
        {"role": "user", "content": ASK[0]["content"]},
        {"role": "assistant", "content": "", "tool_calls": [listed]},
        {"role": "tool", "name": "get_tide", "tool_call_id": call["id"], "content": "noon"},
    ]
    function = {key: TIDE[key] for key in ("name", "description", "parameters")}
    variables = {"tools": [{"type": "function", "function": function}], "add_generation_prompt": True}
    variables |= {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "enable_thinking": True}
    for name in set(SHOW_CALLS) - {"google-gemma-4-31B-it-interleaved"}:  # it has its own form for results
        expected = _compile_jinja_template(templates[name]).render(messages=messages, **variables)
        assert chat(name, turns=turns, tools=[TIDE])["prompt"] == expected, name
    prompt = chat("google-gemma-4-31B-it-interleaved", turns=turns, tools=[TIDE])["prompt"]
    assert '<tool_call|><|tool_response>response:get_tide{value:<|"|>noon<|"|>}<tool_response|>' in prompt


def test_written_markup_gets_its_tokens_and_messages_do_not(chat):
    call = {"name": "get_tide", "arguments": '{"port": "<|tool_call_end|>"}'}
    turns = [{"role": USER, "content": "<|tool_call_start|>"}, {"role": ASSISTANT, "calls": [call]}]
    result = chat("LFM2.5-Instruct", turns=[*turns, {"role": TOOL, "content": "<|tool_call_end|>"}], tools=[TIDE])
    assert '<|tool_call_start|>[get_tide(port="<|tool_call_end|>")]<|tool_call_end|>' in result["prompt"]
    assert result["specials"] == ["<|endoftext|>", "<|tool_call_start|>", "<|tool_call_end|>"]


@pytest.mark.parametrize("specials", [TAGS, []])
def test_reasoning_and_calls_in_each_place(say, specials):
    cases = [
        (XML, "add them</think>31", ("add them", "31", [])),
        (QWEN, "<think>\nadd them\n</think>\n\n31 \n", ("add them", "31 \n", [])),
        (QWEN, " a < b, <tool <th", ("", " a < b, <tool <th", [])),
        (QWEN, "<think>So: " + CALL, ("So:", "", BREST)),
        (QWEN, "<think>Use <tool_call> tags. " + CALL + "\n" + CALL, ("Use <tool_call> tags.", "", BREST * 2)),
        (QWEN, "<think>" + CALL + "</think>No.", (CALL, "No.", [])),
        (QWEN, "Let me look.\n" + CALL + "\n", ("", "Let me look.", BREST)),
    ]
    for name, text, expected in cases:
        reply = say(name, text, tools=[TIDE], specials=specials)
        assert parts(reply) == expected and reply["allowed"], text
    text = "<think>a</think>\n\nb"
    assert parts(say(QWEN, text, specials=specials, split_reasoning=False)) == ("", text, [])


def test_markup_that_is_spelled_out_stays_text(say):
    reply = say(QWEN, ["<think>It says ", "</think>", ".</think>", CALL + " and <think>"], tools=[TIDE])
    assert reply["allowed"] and parts(reply) == ("It says </think>.", CALL + " and <think>", [])
    person = '{"name": "Ada", "parameters": {}}'
    reply = say("meta-llama-Llama-3.2-3B-Instruct", person, tools=[TIDE])
    assert reply["allowed"] and parts(reply) == ("", person, [])


def test_a_call_that_is_cut_short_never_ends(chat):
    replies = chat(QWEN, tools=[TIDE], specials=[], cut_short=True, replies=[CALL[:n] for n in range(11, len(CALL))])
    assert all(parts(reply) == ("", "", []) for reply in replies["replies"])
    assert replies["replies"][-1]["open_call"] == "get_tide"


def test_tool_choice_is_enforced(chat, say):
    moon = '<tool_call>\n{"name": "get_moon", "arguments": {}}\n</tool_call>'
    texts = ["The moon.", moon, CALL, "<think>hm</think>\n\n" + CALL, "Well. " + CALL, CALL + CALL, "<think>" + CALL]
    for fields, allowed in [
        ({"tool_choice": NAMED, "chosen_tool": "get_tide"}, "0011000"),
        ({"tool_choice": REQUIRED}, "0111010"),
        ({"tool_choice": NEVER}, "1000000"),
        ({"parallel_calls": False}, "1111101"),
    ]:
        replies = chat(QWEN, tools=[TIDE, MOON], replies=texts, **fields)["replies"]
        assert "".join(str(int(reply["allowed"])) for reply in replies) == allowed, fields
    assert "'get_sun'" in chat(QWEN, tools=[TIDE], tool_choice=NAMED, chosen_tool="get_sun")["error"]
    assert not say(QWEN, moon, tools=[TIDE])["allowed"]


STRICT = tool(
    "book",
    strict=True,
    required=["code", "either", "seats"],
    code={"type": "string", "pattern": r"^\d{3}-[a-z]+$", "maxLength": 9},
    either={"anyOf": [{"type": "string", "maxLength": 4}, {"type": "integer", "minimum": 50}, {"type": "null"}]},
    kind={"type": "string", "enum": ["a b", "true", 'q"']},
    note={"type": "string", "minLength": 2},
    seats={"type": "array", "items": {"type": "object", "properties": {"row": {"type": "boolean"}}}, "maxItems": 2},
)


@pytest.mark.parametrize("own_tokens", [True, False])
@pytest.mark.parametrize("name", FAMILIES)
def test_whatever_a_forced_model_says_is_a_valid_call(chat, name, own_tokens):
    specials = FAMILIES[name][1] if own_tokens else []
    fields = {"tools": [STRICT, MOON], "tool_choice": REQUIRED, "budget": 12, "specials": specials}
    fields["closing_tags"] = ["\n</parameter>", "</arg_value>", "</｜DSML｜parameter>"]
    schemas = {each["name"]: Draft202012Validator(each["parameters"]) for each in fields["tools"]}
    samples = [sample for sample in chat(name, samples=8, **fields)["samples"] if sample["ended"]]
    assert len(samples) >= 4
    for sample in samples:
        assert sample["calls"] and not sample["open_call"] and not sample["content"], sample
        for called, arguments in sample["calls"]:
            schemas[called].validate(arguments)


@pytest.mark.parametrize("name", FAMILIES)
def test_any_text_parses_alike_in_any_chunks(chat, templates, name):
    """The fixture checks that chunking changes nothing. The replies mix valid and broken markup at random."""
    kind, specials = FAMILIES[name]
    call = written_by_jinja2(templates[name], kind, [["order", ORDERED]]) if name in SHOW_CALLS else CALL
    pieces = [call, call, *specials, *THINK, " ", "\n", "é", "{", '"', "[order(", "sku='1')]"]
    dice = random.Random(name)
    cut = [lambda text: text, lambda text: text[: dice.randint(0, len(text))], lambda text: text[dice.randint(0, 9) :]]
    texts = ["".join(dice.choice(cut)(piece) for piece in dice.choices(pieces, k=5)) for _ in range(15)]
    for own in (specials, []):
        assert len(chat(name, tools=[ORDER], specials=own, replies=texts)["replies"]) == len(texts)


def test_awkward_schemas_leave_the_other_tools_alone(chat):
    tools = [
        tool("ping"),
        tool("write", text={"type": "string", "maxLength": 250000}),
        tool("tag", codes={"type": "array", "items": {"type": "string", "pattern": r"^\d{3}-[a-z]+$"}}),
    ]
    assert chat(XML, tools=[each | {"strict": True} for each in tools])["warnings"] == []
    typo = tool("typo", code={"type": "string", "pattern": "^[a-f$"})
    result = chat(QWEN, tools=[typo, TIDE], tool_choice=REQUIRED, replies=[CALL, CALL.replace('"Brest"', "7")])
    assert [reply["allowed"] for reply in result["replies"]] == [True, False]
    assert "'typo'" in result["warnings"][0] and "'pattern' at #/properties/code" in result["warnings"][0]
    assert "'pattern' at #/properties/code" in chat(QWEN, tools=[typo | {"strict": True}])["error"]


def test_a_separate_template_for_tools(chat, templates):
    fields = {"tool_template": templates["NousResearch-Hermes-3-Llama-3.1-8B-tool_use"]}
    plain = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}"
    result = chat(plain, tools=[TIDE], **fields)
    assert result["format"] == "json" and "You are a function calling AI" in result["prompt"]
    turns = [*ASK, {"role": ASSISTANT, "calls": [{"name": "get_tide", "arguments": '{"port": "Brest"}'}]}]
    assert chat(plain, turns=turns, **fields)["prompt"] == "[user]When is high tide?[assistant]" + CALL


def test_a_template_that_fails_on_a_tool_says_so(chat, templates):
    source = "{{ raise_exception('no moons') if 'get_moon' in tools | tojson }}" + templates[QWEN]
    result = chat(source, tools=[MOON])
    assert "All about get_moon" in result["prompt"] and "no moons" in result["warnings"][0]


def test_reasoning_is_free_and_the_json_is_content(chat):
    schema = json.dumps({"type": "object", "properties": {"legs": {"type": "integer"}}, "required": ["legs"]})
    texts = ['A beetle {has} six.</think>\n\n{"legs": 6}', "Six.</think>Six.", "Six."]
    replies = chat(XML, schema=schema, replies=texts)["replies"]
    assert [reply["allowed"] for reply in replies] == [True, False, False]
    assert parts(replies[0]) == ("A beetle {has} six.", '{"legs": 6}', [])
    quoting = json.dumps({"a": "<tool_call>{}"})
    texts = [quoting, CALL]
    replies = chat(QWEN, schema='{"type": "object"}', tools=[TIDE], specials=[], replies=texts)["replies"]
    assert [(reply["allowed"], *parts(reply)) for reply in replies] == [(True, "", quoting, []), (True, "", "", BREST)]
    (reply,) = chat(XML, grammar='root ::= " yes"', replies=["hm</think>\n\n yes"])["replies"]
    assert reply["allowed"] and parts(reply) == ("hm", " yes", [])


@pytest.mark.parametrize("specials", [TAGS, []])
def test_a_budget_ends_in_an_answer(chat, specials):
    texts = ["abcde</think>\n\n31", "abcdef</think>31", "abcde</think>\n", "abc", "abcdé</think>31"]
    replies = chat(XML, budget=5, specials=specials, replies=texts)["replies"]
    assert [reply["allowed"] for reply in replies] == [True, False, False, False, True]
    assert all(sample["content"] for sample in chat(XML, budget=5, specials=specials, samples=5)["samples"])


def test_thinking_can_be_switched_off_under_any_template(chat, say):
    for fields in [{"effort": "none"}, {"thinking": False}, {"budget": 0}]:
        for name in [QWEN, XML, "GLM-4.7-Flash", "deepseek-ai-DeepSeek-R1-Distill-Llama-8B"]:
            assert chat(name, **fields)["prompt"].rstrip().endswith("</think>"), name
            assert parts(say(name, "31", **fields)) == ("", "31", [])
        replies = chat("mistralai-Ministral-3-14B-Reasoning-2512", replies=["31", "[THINK]"], cut_short=True, **fields)
        assert [reply["allowed"] for reply in replies["replies"]] == [True, False]
    granite = "ibm-granite-granite-3.3-2B-Instruct"
    assert "<think>" in chat(granite, effort="low")["prompt"] and "<think>" not in chat(granite)["prompt"]


def test_an_effort_becomes_a_level_that_the_template_knows(chat):
    source = (
        "{% set level = reasoning_effort | default('medium') %}"
        "{{ raise_exception('bad effort') if level not in ('low', 'medium', 'xhigh') }}"
        "{{ messages[0].content }} {{ level }}"
    )
    levels = [chat(source, effort=effort)["prompt"].split()[-1] for effort in ("minimal", "medium", "high", "max")]
    assert levels == ["low", "medium", "xhigh", "xhigh"]
    assert "Reasoning Effort: High" in chat("GLM-5.2", effort="low")["prompt"]
    assert "Reasoning Effort" not in chat("deepseek-ai-DeepSeek-V4", effort="low")["prompt"]
    assert "Reasoning: high" in chat("openai-gpt-oss-120b", effort="max")["prompt"]
    assert "'huge'" in chat(QWEN, effort="huge")["error"]


def test_the_assistant_can_be_given_its_first_words(chat):
    turns = [*ASK, {"role": ASSISTANT, "content": '{"a": "</think>'}]
    result = chat(XML, turns=turns, prefill=True, schema='{"type": "object"}', replies=['"}', "{}"])
    assert result["prompt"].endswith('<think>\n\n</think>\n\n{"a": "</think>') and result["specials"] == THINK
    assert [(reply["allowed"], reply["content"]) for reply in result["replies"]] == [(True, '"}'), (False, "{}")]
    assert "cannot be continued" in chat(XML, turns=turns, prefill=True, schema='{"type": "array"}')["error"]
