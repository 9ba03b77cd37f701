"""What reaches the prompt: every part of a conversation, and the variables that llama-server gives a template."""

import datetime
import json
import random

import pytest
from chat_driver import ASK, ASSISTANT, SYSTEM, TOOL, USER, driving, read_templates, tool

TIDE = tool("get_tide", port={"type": "string"})
PLAIN = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
DIALOGUE = [
    {"role": SYSTEM, "content": "Be brief."},
    {"role": USER, "content": "One?"},
    {"role": ASSISTANT, "content": "Two."},
    {"role": USER, "content": "Three?"},
]


@pytest.fixture(scope="module")
def templates(shared_data):
    return read_templates(shared_data)


@pytest.fixture(scope="module")
def chat(build):
    with driving(build, {}, {}) as ask:
        yield ask


@pytest.mark.parametrize("loops", ["true", "m.role == 'user'", "m.role != 'system'"])
def test_a_template_that_loops_over_parts_gets_the_text(chat, loops):
    source = (
        "{% for m in messages %}[{{ m.role }}]{% if LOOPS %}{% for p in m.content %}{{ p.text }}{% endfor %}"
        "{% else %}{{ m.content }}{% endif %}{% endfor %}"
    ).replace("LOOPS", loops)
    assert chat(source, turns=DIALOGUE)["prompt"] == "[system]Be brief.[user]One?[assistant]Two.[user]Three?"


@pytest.mark.parametrize(
    ("condition", "lost"),
    [
        ("loop.last", "message 1 (a system message)"),
        ("m.role != 'assistant'", "message 3 (the assistant's)"),
        ("'Three' not in m.content", "message 4 (the user's)"),
    ],
)
def test_a_message_that_the_template_drops_is_an_error(chat, condition, lost):
    source = "{% for m in messages %}{% if CONDITION %}{{ m.content }}{% endif %}{% endfor %}."
    result = chat(source.replace("CONDITION", condition), turns=DIALOGUE)
    assert result["error"] == f"the chat template leaves {lost} out of the prompt"


def test_a_template_may_trim_escape_and_cut_reasoning(chat):
    source = "{% for m in messages %}{{ m.content.split('</think>')[-1] | trim | upper | tojson }}{% endfor %}"
    turns = [*ASK, {"role": ASSISTANT, "content": '<think>hm</think> "a"\n'}, {"role": USER, "content": " "}]
    assert chat(source, turns=turns)["prompt"] == '"WHEN IS HIGH TIDE?""\\"A\\""""'


def random_history(dice):
    """An agent's history, with its oddities: late system messages, and calls or results without their partner."""
    words = (f"word{i}x" for i in range(1000))
    turns = [{"role": SYSTEM, "content": next(words)}] * dice.randint(0, 1) + [{"role": USER, "content": next(words)}]
    for _ in range(dice.randint(1, 5)):
        role = dice.choice([SYSTEM, USER, USER, ASSISTANT, TOOL, None, None, None])
        if role is not None:
            turns.append({"role": role, "content": next(words)})
            continue
        ids = [f"call_{dice.getrandbits(40)}" for _ in range(dice.randint(1, 3))]
        calls = [{"id": id_, "name": "get_tide", "arguments": json.dumps({"port": next(words)})} for id_ in ids]
        turns.append({"role": ASSISTANT, "content": dice.choice(["", next(words)]), "calls": calls})
        turns += [{"role": TOOL, "call_id": id_, "content": next(words)} for id_ in ids if dice.random() < 0.9]
    return turns


def test_every_template_shows_all_of_any_history(chat, templates):
    dice = random.Random(1)
    for name, source in sorted(templates.items()):
        for _ in range(4):
            turns = random_history(dice)
            result = chat(source, turns=turns, tools=[TIDE][: "tool_use" in name or dice.randint(0, 1)])
            texts = [turn["content"] for turn in turns]
            texts += [json.loads(call["arguments"])["port"] for turn in turns for call in turn.get("calls", [])]
            assert [text for text in texts if text not in result.get("prompt", "")] == [], (name, turns, result)


def test_a_template_may_assign_to_a_message_as_in_llama_cpp(chat, templates):
    assert "</think>\n\nTwo.<|im_end|>" in chat(templates["MiroThinker"], turns=DIALOGUE)["prompt"]
    source = "{% for m in messages %}{% set m.role = 'x' %}{% endfor %}" + PLAIN
    assert chat(source)["prompt"] == "[x]When is high tide?"
    copying = "{% for m in messages %}{% set c = m.copy() %}{% set c.role = 'x' %}{{ c.role }}{% endfor %}"
    assert chat(copying + PLAIN)["prompt"] == "x[user]When is high tide?"
    assert "so deep" in chat("{% for m in messages %}{% set m.me = m %}{% endfor %}" + PLAIN)["error"]


def test_the_variables_that_llama_server_gives(chat):
    names = "enable_thinking, preserve_thinking, clear_thinking, truncate_history_thinking, drop_thinking"
    source = "{{ [" + names + "] }}" + PLAIN
    assert chat(source)["prompt"].startswith("[True, True, False, False, False]")
    off = chat(source, thinking=False, kwargs='{"preserve_reasoning": false}')
    assert off["prompt"].startswith("[False, False, True, True, True]")
    before = datetime.date.today()
    prompt = chat("{{ date_string }}|{{ datetime }}|{{ 'a' + functions }}|" + PLAIN)["prompt"]
    days = before, datetime.date.today()
    assert prompt.startswith(tuple(day.strftime("%d %b %Y|%b %d %Y|a|") for day in days))
    assert chat("{{ date_string }}" + PLAIN, kwargs='{"date_string": "Monday"}')["prompt"].startswith("Monday[")


def test_real_templates_think_and_know_the_date(chat, templates):
    assert chat(templates["deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"])["prompt"].endswith("<think>\n")
    command = templates["CohereForAI-c4ai-command-r7b-12-2024-tool_use"]
    assert chat(command)["prompt"].endswith("<|CHATBOT_TOKEN|>")
    assert chat(command, thinking=False)["prompt"].endswith("<|START_THINKING|><|END_THINKING|>")
    assert "26 Jul 2024" not in chat(templates["meta-llama-Llama-3.3-70B-Instruct"])["prompt"]


def test_tools_are_given_as_functions_too(chat):
    source = (
        "{{ functions }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% if m.tool_calls %} functools["
        "{{ m.tool_calls | map(attribute='function') | map('tojson') | join(', ') }}]{% endif %}{% endfor %}"
    )
    result = chat(source, tools=[TIDE], replies=[' functools[{"name": "get_tide", "arguments": {}}]'])
    assert json.loads(result["prompt"].split("[user]")[0])[0]["description"] == "All about get_tide"
    assert (result["format"], result["replies"][0]["calls"]) == ("firefunction", [["get_tide", {}]])


def test_absent_tools_are_none_unless_the_template_loops_over_them(chat):
    assert chat("{{ tools }}" + PLAIN)["prompt"].startswith("None[user]")
    assert chat("{% for t in tools %}{{ t }}{% endfor %}" + PLAIN)["prompt"].startswith("[user]")


def test_documents_are_shown_by_the_template_or_in_a_system_message(chat, templates):
    granite = templates["ibm-granite-granite-3.3-2B-Instruct"]
    prompt = chat(granite, documents=json.dumps([{"doc_id": 7, "text": "Noon."}]))["prompt"]
    assert 'document {"document_id": "7"}<|end_of_role|>\nNoon.' in prompt
    for source in granite, PLAIN:  # Granite's template would drop both of these members
        prompt = chat(source, documents=json.dumps([{"title": "Tides", "body": "Noon."}]))["prompt"]
        assert "<document>\ntitle: Tides\nbody: Noon.\n</document>" in prompt


def test_a_name_that_is_not_shown_is_reported(chat):
    turns = [{"role": USER, "content": "Hi", "name": "Ada"}]
    assert "'name' is ignored" in chat(PLAIN, turns=turns)["warnings"][0]
    assert chat(PLAIN.replace("m.role", "m.name"), turns=turns)["warnings"] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vicuna", "Be brief.\n\nUSER: One?\nASSISTANT: Two.</s>\nUSER: Three?\nASSISTANT:"),
        ("llama2-sys-bos", "[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\nOne? [/INST]Two.</s><s>[INST] Three? [/INST]"),
        ("falcon3", "<|system|>\nBe brief.\n<|user|>\nOne?\n<|assistant|>\nTwo.\n<|user|>\nThree?\n<|assistant|>\n"),
        (
            "gemma",
            "<start_of_turn>user\nBe brief.\n\nOne?<end_of_turn>\n<start_of_turn>model\nTwo.<end_of_turn>\n"
            "<start_of_turn>user\nThree?<end_of_turn>\n<start_of_turn>model\n",
        ),
    ],
)
def test_built_in_templates(chat, name, expected):
    assert chat(name, turns=DIALOGUE)["prompt"] == expected


def test_every_built_in_template_shows_a_dialogue(chat):
    names = chat("chatlm")["error"].split("one of: ")[1].split(", ")
    assert "chatml" in names
    assert [name for name in names if "Three?" not in chat(name, turns=DIALOGUE).get("prompt", "")] == []


def test_a_prefill_may_open_the_reasoning_in_its_content(chat, templates):
    fields = {"specials": ["<think>", "</think>"], "prefill": True, "replies": [" so.</think>Noon."]}
    result = chat(templates["Qwen-Qwen3-0.6B"], turns=[*ASK, {"role": ASSISTANT, "content": "<think>\nHm,"}], **fields)
    assert result["prompt"].endswith("assistant\n<think>\nHm,") and result["specials"] == ["<think>"]
    assert (result["replies"][0]["reasoning"], result["replies"][0]["content"]) == ("so.", "Noon.")


LONG = "word " * 20_000


@pytest.mark.parametrize(
    "fields",
    [
        {"turns": [*ASK, {"role": ASSISTANT, "content": LONG}]},
        {"turns": [*ASK, {"role": ASSISTANT, "reasoning": LONG}]},
        {"turns": [*ASK, {"role": ASSISTANT, "calls": [{"name": "f", "arguments": LONG}]}]},
        {"turns": [{"role": USER, "content": "a", "name": LONG}]},
        {"turns": ASK * 1000},
        {"tools": [TIDE | {"description": LONG}]},
        {"tools": [tool("f", a={"title": LONG})]},
        {"documents": json.dumps([{"text": LONG}])},
        {"kwargs": json.dumps({"note": LONG})},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_any_long_part_is_refused_before_it_is_rendered(chat, fields):
    refuses = "{{ raise_exception('rendered') }}"
    assert "more than 500 tokens" in chat(refuses, max_tokens=500, **fields)["error"]


def test_the_token_limit_is_exact(chat):
    size = len(chat(PLAIN)["prompt"])  # the driver's vocabulary has a token for each of these bytes
    assert "prompt" in chat(PLAIN, max_tokens=size)
    assert f"more than {size - 1} tokens" in chat(PLAIN, max_tokens=size - 1)["error"]
