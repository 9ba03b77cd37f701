"""The chat's commands, history and context, typed into a pseudo-terminal."""

import json
import os
import pty
import re
import select
import signal
import stat
import termios
import time

import pytest
from hub_user import tiny_llama, write_folder
from model_stores import add_ollama

READY = b"\x1b[?2004h"  # the editor asks for bracketed paste before each line
# The message "?" makes the template show, as an error, the conversation that the model would be given.
TEMPLATE = """{% if messages[-1].content == "?" %}
{{ raise_exception("SEEN " + messages[:-1] | rejectattr("role", "==", "assistant") | map(attribute="content")
   | join("|") | replace("\\n", "~") + " END") }}
{% endif %}{% for m in messages %}{{ m.content }}.{% endfor %}"""


@pytest.fixture(scope="module")
def model(onebit, tmp_path_factory):
    """A random model with a token for each byte."""
    files = tiny_llama() | {"chat_template.jinja": TEMPLATE.encode()}
    folder = write_folder(tmp_path_factory.mktemp("chat") / "tiny", files)
    onebit("convert", folder, "-o", folder / "model.gguf")
    return folder / "model.gguf"


class Terminal:
    def __init__(self, store, arguments, env):
        self.child, self.terminal = pty.fork()
        if self.child == 0:
            os.chdir(store.folder)
            os.execve(store.binary, ["onebit", *map(str, arguments)], {**store.env, "TERM": "xterm", **env})
        self.opening = self.read()

    def read(self):
        """What is shown until the next prompt takes keys."""
        seen, deadline = b"", time.monotonic() + 60
        while not re.search(re.escape(READY) + rb"[>.] $", seen):
            assert select.select([self.terminal], [], [], 60)[0], seen[-300:]
            seen += os.read(self.terminal, 1 << 16)
        while termios.tcgetattr(self.terminal)[3] & termios.ICANON:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        return seen.decode(errors="replace").replace("\r\n", "\n").rpartition("\x1b[?2004l")[2]

    def type(self, *lines):
        for line in lines:
            os.write(self.terminal, line.encode() + b"\r")
            shown = self.read()
        return shown

    def answer(self, line):
        return self.type(line).partition("prompt: ")[0]

    def seen(self):
        return re.search("SEEN (.*) END", self.type("?"))[1].split("|")

    def leave(self, keys=b"/bye\r"):
        os.write(self.terminal, keys)
        child, self.child = self.child, None
        assert os.waitpid(child, 0)[1] == 0

    def close(self):
        if self.child:
            os.kill(self.child, signal.SIGKILL)
            os.waitpid(self.child, 0)
        os.close(self.terminal)


@pytest.fixture
def chat(store, model):
    """Starts `onebit run MODEL`, with no prompt."""
    opened = []

    def start(*flags, name=model, **env):
        opened.append(Terminal(store, ["run", name, "-t", 1, "--device", "cpu", "-n", 6, "--ignore-eos", *flags], env))
        return opened[-1]

    yield start
    for each in opened:
        each.close()


def test_commands_never_reach_the_model(chat):
    user = chat()
    assert "/help" in user.opening
    shown = user.type("/help")
    assert all(word in shown for word in ("/bye", "/system", "/set", "/save", "/load", "/retry", '"""'))
    assert "Did you mean /help?" in user.type("/hlep")
    assert "no answer to retry" in user.type("/retry")
    user.type("/system Be brief.", "one", "/etc/hosts is?", " /bye")
    assert user.seen() == ["Be brief.", "one", "/etc/hosts is?", " /bye"]
    user.type("/set system Be long.", "/clear", "two")
    assert user.seen() == ["Be long.", "two"]
    user.type("/system")
    assert user.seen() == ["two"]
    user.leave()


def test_triple_quotes_hold_several_lines(chat):
    user = chat()
    user.type('/system """Be', 'brief."""', '"""', "/bye", "", "a\\", '"""', '"""/help"""')
    user.type('"""\x1b[200~x\ry\x1b[201~"""', '\x1b[200~"""doc\rstring"""\x1b[201~')
    assert user.seen() == ["Be~brief.", "/bye~~a\\", "/help", "x~y", '"""doc~string"""']
    user.type('"""never sent')
    os.write(user.terminal, b"\x03")
    user.read()
    assert len(user.seen()) == 5
    user.leave(b"\x04")


def test_set_changes_the_answer_and_retry_replaces_it(chat):
    greedy = chat("--temp", 0).answer("one")
    user = chat("--temp", 9, "--top-k", 0, "--min-p", 0, "-n", 40)
    assert user.answer("one") != user.answer("/retry")
    user.type("/set parameter temperature 0", "/set num_predict 6")
    assert user.answer("/retry") == greedy
    assert user.seen() == ["one"]
    for line, words in [
        ("/set top_p 7", "from 0 to 1"),
        ("/set top-k many", "takes a number"),
        ("/set temprature 1", "Did you mean temperature?"),
        ("/set num_ctx -4", "whole number"),
    ]:
        assert words in user.type(line)
    assert "context: 64 tokens" in user.type("/set num_ctx 64")
    assert re.search(r"num_ctx +64\n +num_predict +6\n +temperature +0\n +top_k +0\n +top_p +0.95", user.type("/show"))
    assert user.answer("/retry") == greedy


def test_thinking_is_switched_in_the_template(chat, store):
    (store.folder / "thinks").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}{{ '<think>' if enable_thinking else '' }}"
    )
    user = chat("--chat-template-file", "thinks")
    assert "prompt: 8 tokens" in user.type("/set think", "a")
    assert "prompt: 1 tokens" in user.type("/set nothink", "/retry")


def test_a_saved_chat_goes_on_where_it_was(chat, store):
    first = chat()
    first.type("/set temperature 0", '/system Say "é".', "one", "two")
    assert "Saved as" in first.type("/save ferns")
    path = store.folder / ".local/state/onebit/chats/ferns.json"
    saved = json.loads(path.read_text())
    assert [each["role"] for each in saved["messages"]] == ["system", *["user", "assistant"] * 2]
    assert saved["version"] == 1 and stat.S_IMODE(path.stat().st_mode) == 0o600

    second = chat()
    assert "--force" in second.type("/save ferns")
    assert "ferns" in second.type("/load") and "Did you mean ferns?" in second.type("/load frens")
    assert "Loaded 4 messages" in second.type("/load ferns")
    assert second.seen() == ['Say "é".', "one", "two"]
    assert second.answer("three") == first.answer("three")
    assert "Saved as" in second.type("/save ferns")

    mine = store.folder / "mine.json"
    for text, words in [
        ('{"name": "mine"}', "not a chat"),
        (json.dumps(saved | {"version": 2}), "version"),
        (json.dumps(saved | {"messages": saved["messages"][2:]}), "role"),
        (json.dumps(saved | {"parameters": {"top_p": 7}}), "top-p"),
        ("[", "JSON"),
    ]:
        mine.write_text(text)
        assert words in second.type("/load mine.json")
    assert "not a saved chat" in second.type("/save --force mine.json") and mine.read_text() == "["
    assert second.seen() == ['Say "é".', "one", "two", "three"]
    mine.write_text(json.dumps(saved, indent=1, ensure_ascii=False), "utf-16", newline="\r\n")
    second.type("/load mine.json")
    assert second.seen() == ['Say "é".', "one", "two"]


def test_a_chat_saved_in_version_1_opens(chat, store):
    (store.folder / "old.json").write_text(
        '{"format": "onebit-chat", "version": 1, "model": "bonsai-8b", "parameters": {"seed": 7}, "stop": ["x"], '
        '"messages": [{"role": "user", "content": "one"}, {"role": "assistant", "content": "1"}]}'
    )
    user = chat()
    assert "2 messages of a chat with bonsai-8b" in user.type("/load old.json")
    assert user.seen() == ["one"] and re.search(r"seed +7\n +stop +x", user.type("/show"))


def test_load_switches_to_another_stored_model(chat, store, model):
    ollama = store.folder / ".ollama/models"
    add_ollama(ollama, "mario", model, system="Be Mario.", params={"num_ctx": 96})
    add_ollama(ollama, "luigi", model, system="Be Luigi.")
    add_ollama(ollama, "broken", b"no GGUF")
    user = chat(name="mario")
    assert "context: 96 tokens" in user.opening
    user.type("one")
    assert "error" in user.type("/load broken")
    assert user.seen() == ["Be Mario.", "one"]
    user.type("/load luigi", "two")
    assert user.seen() == ["Be Luigi.", "one", "two"]
    user.type("/system", "/set seed 1")
    assert user.seen() == ["one", "two"]


def test_typed_lines_are_recalled_in_a_later_chat(chat, store):
    history = store.folder / ".local/state/onebit/history-v1.jsonl"
    first, other = chat(), chat()
    first.type("héllo")
    other.type("\x1b[200~a\rb\x1b[201~")
    first.type("/set nohistory", "a secret")
    chat("--no-history").type("a secret")
    chat(OLLAMA_NOHISTORY="1").type("a secret")
    assert "secret" not in history.read_text() and stat.S_IMODE(history.stat().st_mode) == 0o600
    history.write_text("damaged\n" + history.read_text())
    later = chat("--no-history")
    later.type("\x1b[A")
    assert later.seen() == [""]
    later = chat()
    later.type("\x1b[A" * 3, "\x1b[A" * 3)
    assert later.seen() == ["héllo", "a~b"]


def test_a_history_that_cannot_be_written_does_not_stop_the_chat(chat, store):
    (store.folder / "file").touch()
    user = chat(XDG_STATE_HOME=str(store.folder / "file"))
    shown = user.type("one")
    assert "the history is not kept" in shown and "tokens/s" in shown
    assert "history" not in user.type("two")


def test_a_full_context_drops_the_oldest_turns_and_says_so(chat, store):
    user = chat("-c", 128, "--system", "Stay.")
    sent = [f"message {i:02}" for i in range(14)]
    shown = [user.type(text) for text in sent]
    assert not any("error" in each or "cut short" in each for each in shown)
    assert 1 <= sum("no longer sees the oldest" in each for each in shown) <= 7
    system, *kept = user.seen()
    assert system == "Stay." and 1 < len(kept) < 8 and kept == sent[-len(kept) :]
    assert "longer than the context of 128" in user.type("x" * 200)
    assert user.seen()[1:] == kept
    assert "tokens/s" in user.type("x" * 110)
    user.type("/save all.json")
    assert len(json.loads((store.folder / "all.json").read_text())["messages"]) == 1 + 2 * 15


def test_a_script_has_the_commands_too(onebit, model, tmp_path):
    flags = ["chat", model, "-t", 1, "-n", 1, "-c", 64]
    env = {"XDG_STATE_HOME": str(tmp_path)}
    lines = '/system S\r\n""" \r\na\r\nb""" \r\n/usr is big\r\n?\r\n'
    assert "SEEN S|a~b|/usr is big END" in onebit(*flags, stdin=lines, env=env, status=1).stderr
    assert onebit(*flags, stdin="a long enough line\n" * 9 + "/bye\n?\n", env=env).stderr.count("tokens/s;") == 9
    assert "top-p" in onebit(*flags, stdin="/set top_p 7\n", env=env, status=2).stderr
    assert list(tmp_path.iterdir()) == []
