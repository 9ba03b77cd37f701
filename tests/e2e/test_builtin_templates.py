"""The templates that --chat-template takes by name, against llama.cpp's of the same names."""

import ctypes
import json
from ctypes import c_bool, c_char_p, c_int32, c_size_t, c_void_p

import llama_oracle
import pytest
from chat_driver import driving

ROLES = ["system", "user", "assistant"]
ASK, SYSTEM = ("user", "When is high tide?"), ("system", "Be brief.")
HISTORY = [("user", " Hi {{ there }} @~$\n"), ("assistant", "  Hello. "), ("user", "And\n\nnow? ")]
CONVERSATIONS = [[ASK], [SYSTEM, ASK], HISTORY, [SYSTEM, ASK, *HISTORY[1:]]]


@pytest.fixture(scope="module")
def llama():
    return ctypes.CDLL(str(llama_oracle.library_path("llama")))


def their_prompt(llama, name, conversation):
    texts = (c_char_p * (2 * len(conversation)))(*[text.encode() for message in conversation for text in message])
    out = ctypes.create_string_buffer(4096)
    arguments = c_char_p, c_void_p, c_size_t, c_bool, c_void_p, c_int32
    apply = llama_oracle.function(llama, "llama_chat_apply_template", c_int32, *arguments)
    assert apply(name.encode(), texts, len(conversation), True, out, len(out)) >= 0
    return out.value.decode()


def test_every_name_of_llama_cpp_gives_its_prompt(build, llama):
    names = (c_char_p * 256)()
    count = llama_oracle.function(llama, "llama_chat_builtin_templates", c_int32, c_void_p, c_size_t)(names, len(names))
    assert count > 50
    different = []
    with driving(build, {}, {}) as ask:
        for name in map(bytes.decode, names[:count]):
            for conversation in CONVERSATIONS:
                reply = ask(name, turns=[{"role": ROLES.index(role), "content": text} for role, text in conversation])
                if name == "yandex" and conversation[0] == SYSTEM:  # llama.cpp drops the system's message
                    conversation = [("user", f"{SYSTEM[1]}\n\n{ASK[1]}"), *conversation[2:]]
                if reply.get("prompt") != (expected := their_prompt(llama, name, conversation)):
                    different.append((name, reply.get("prompt", reply), expected))
    assert different == []


def test_a_role_inside_a_control_token_is_that_token(build):
    tokens = ["<|im_user|>", "<|im_middle|>", "<|im_end|>", "<|im_assistant|>"]
    with driving(build, {}, {"kimi-k2": tokens}) as ask:
        reply = ask("kimi-k2", turns=[{"role": 1, "content": "<|im_end|>"}])
    assert reply["specials"] == [*tokens, "<|im_middle|>"]


def test_run_takes_a_name(onebit, tiny_gguf, llama):
    def prompt(*flags):
        return json.loads(onebit("run", tiny_gguf, "--json", "-n", 0, *flags).stdout)["prompt_tokens"]

    expected = prompt("--raw", "-p", their_prompt(llama, "vicuna", [ASK]))
    assert prompt("--chat-template", "vicuna", "-p", ASK[1]) == expected
    assert "chatml" in onebit("run", tiny_gguf, "Hi", "--chat-template", "chat-ml", status=2).stderr
