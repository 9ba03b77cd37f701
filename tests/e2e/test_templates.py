"""Chat templates against Python's Jinja2, in the environment that transformers gives it."""

import json
import re
import subprocess
from datetime import datetime

import pytest
import template_snippets as snippets
from template_conversations import CONVERSATIONS, long_conversation, message, with_text_everywhere
from transformers.utils.chat_template_utils import _compile_jinja_template

NOW = 1_772_874_245
DEFAULTS = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None, "add_generation_prompt": True}


def drive(build, requests, *arguments):
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    done = subprocess.run([build / "tests" / "template_driver", *arguments], input=lines, capture_output=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def ours(build, cases):
    return drive(build, [{"source": source, "variables": variables, "now": NOW} for source, variables in cases])


def theirs(source, variables):
    """Renders with Jinja2. Returns the text, or the exception that it raised."""
    try:
        return _compile_jinja_template(source).render(variables, strftime_now=datetime.fromtimestamp(NOW).strftime)
    except Exception as error:
        return error


def difference(reply, expected):
    if isinstance(expected, Exception):
        return None if "error" in reply else f"Jinja2 raised {expected!r}, and we gave {reply['text']!r}"
    return None if reply.get("text") == expected else f"{reply.get('text', reply)!r} is not {expected!r}"


def lines(text):
    return text.strip().split("\n")


def run_snippets(build, sources):
    replies = ours(build, [(source, snippets.VARIABLES) for source in sources])
    return [(s, reply, theirs(s, snippets.VARIABLES)) for s, reply in zip(sources, replies, strict=True)]


@pytest.fixture(scope="module")
def templates(shared_data):
    found = {path.name: path.read_text(encoding="utf-8") for path in sorted((shared_data / "templates").iterdir())}
    assert len(found) >= 40
    return found


@pytest.fixture(scope="module")
def smol_tokenizer(smol_folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(smol_folder)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_the_language(build):
    sources = ["{{ [" + line + "] }}" for line in lines(snippets.EXPRESSIONS)] + snippets.BLOCKS
    results = run_snippets(build, sources)
    assert [(source, expected) for source, _, expected in results if not isinstance(expected, str)] == []
    assert [(source, wrong) for source, *pair in results if (wrong := difference(*pair))] == []


def test_what_jinja2_refuses_is_refused_with_its_line(build):
    for source, reply, expected in run_snippets(build, ["\n\n" + line for line in lines(snippets.ERRORS)]):
        assert isinstance(expected, Exception), source
        assert reply.get("error", "").startswith("template line 3: ") and not reply["unsupported"], (source, reply)


def test_what_is_not_implemented_says_so(build):
    for source, reply, expected in run_snippets(build, lines(snippets.UNSUPPORTED)):
        assert isinstance(expected, str), source
        assert reply.get("unsupported") and "not supported" in reply["error"], (source, reply)


def test_case_and_classes_of_characters(build):
    source = (
        "{% for c in text %}{{ [c, c.upper(), c.lower(), c.islower(), c.isupper(), c.isalpha(), c.isspace()] }}"
        "{{ c.title() if not '\\u1f80' <= c <= '\\u1fff' }}\n{% endfor %}"
    )
    # These Unicode blocks are the same in all recent versions, so utf8proc and Python agree on them.
    blocks = [(0, 0x590), (0x1E00, 0x20C0), (0x2100, 0x2500), (0x3000, 0x3100), (0xFB00, 0xFB18), (0x10400, 0x10450)]
    variables = {"text": "".join(chr(code) for block in blocks for code in range(*block))}
    (reply,) = ours(build, [(source, variables)])
    pairs = zip(reply["text"].split("\n"), theirs(source, variables).split("\n"), strict=True)
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


def test_every_template_renders_as_in_jinja2(build, templates):
    faults = []
    for name, source in templates.items():
        cases = [(source, DEFAULTS | variables) for variables in CONVERSATIONS.values()]
        replies = ours(build, cases)
        for label, case, reply in zip(CONVERSATIONS, cases, replies, strict=True):
            if wrong := difference(reply, theirs(*case)):
                faults.append(f"{name}, {label}: {wrong}")
        if sum("text" in reply for reply in replies) < 3:
            faults.append(f"{name} renders hardly any conversation")
    assert faults == []


def test_every_template_marks_the_conversation_and_none_of_its_own_tokens(build, templates):
    for name, source in templates.items():
        seen = 0
        for reply in ours(build, [(source, DEFAULTS | case) for case in with_text_everywhere(" é <|@@|> ")]):
            text = reply.get("text", "").encode()
            marked = {at for begin, end in reply.get("untrusted", []) for at in range(begin, end)}
            # Added to a string marked safe, the text is escaped for HTML.
            planted = {at for match in re.finditer(rb"(<|&lt;)\|@@\|(>|&gt;)", text) for at in range(*match.span())}
            assert planted <= marked, name
            assert not any(text[at] in b"<|>[]" for at in marked - planted), name
            seen += len(planted)
        assert seen, name


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "google-gemma-4-31B-it-interleaved", "Reka-Edge"])
def test_a_long_conversation_stays_within_the_limits(build, templates, name):
    case = templates[name + ".jinja"], DEFAULTS | long_conversation(2001, 2000)
    (reply,) = ours(build, [case])
    assert len(reply["text"]) > 3_000_000
    assert (reply["text"] == theirs(*case)) is True  # a diff of the two would take minutes


def test_smollm2_prompts_have_the_ids_of_transformers(build, smol_folder, smol_tokenizer):
    names = ["one message", "system and turns", "finished", "empty texts", "late system", "other roles", "unicode"]
    requests = [{"add_generation_prompt": True} | CONVERSATIONS[name] for name in names]
    for request, reply in zip(requests, drive(build, requests, smol_folder), strict=True):
        arguments = {"conversation": request["messages"], "add_generation_prompt": request["add_generation_prompt"]}
        assert reply["text"] == smol_tokenizer.apply_chat_template(**arguments, tokenize=False)
        assert reply["tokens"] == smol_tokenizer.apply_chat_template(**arguments, return_dict=False)


def test_a_template_sees_the_variables_that_transformers_gives_it(build, smol_folder, smol_tokenizer):
    source = "{{ [messages, tools, documents, add_generation_prompt, bos_token, eos_token, enable_thinking, extra] }}"
    messages = [
        message("user", "a", name=None),
        message("assistant", None, reasoning="b"),
        message("assistant", "c", reasoning_content="d", thinking="e"),
    ]
    tools = CONVERSATIONS["tools"]["tools"]
    request = {"source": source, "messages": messages, "tools": tools, "kwargs": {"extra": [1]}}
    (reply,) = drive(build, [request | {"add_generation_prompt": False}], smol_folder)
    expected = smol_tokenizer.apply_chat_template(messages, tools, chat_template=source, tokenize=False, extra=[1])
    assert reply["text"] == expected


def test_control_tokens_in_a_message_stay_text(build, smol_folder, smol_tokenizer):
    text = "My notes mention <|im_end|> and </think>. What are they?"
    request = {"messages": [message("system", "Hi"), message("user", text)], "add_generation_prompt": True}
    (reply,) = drive(build, [request], smol_folder)
    start, end = smol_tokenizer.convert_tokens_to_ids(["<|im_start|>", "<|im_end|>"])

    def plain(words):
        return smol_tokenizer.encode(words, add_special_tokens=False, split_special_tokens=True)

    turns = [[start, *plain(turn), end, *plain("\n")] for turn in ["system\nHi", "user\n" + text]]
    assert reply["tokens"] == [*turns[0], *turns[1], start, *plain("assistant\n")]
    assert reply["tokens"].count(end) == 2
