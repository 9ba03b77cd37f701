"""The C API through the ctypes example, against transformers, sentence-transformers and the program."""

import ctypes
import functools
import json
import subprocess
import sys
import threading

import jsonschema
import numpy as np
import pytest
from conftest import ROOT
from encoders import MINILM, downloaded

sys.path.insert(0, str(ROOT / "examples"))
import libonebit  # noqa: E402
from libonebit import FINISHES, Model, OnebitError  # noqa: E402

BAD_INPUT, UNSUPPORTED, NOT_FOUND, OUT_OF_MEMORY, IO, DEVICE, TOO_SMALL, BUSY, CANCELLED = range(1, 10)
QUESTION = [("user", "What is the capital of France?")]
ENDLESS = {"ignore_end": 1, "temperature": 0}


@pytest.fixture(scope="module")
def library(build):
    return libonebit.open_library(str(build / "lib/libonebit.so.0"))


@pytest.fixture(scope="module")
def model(library, smol_gguf):
    with Model(library, smol_gguf, device="cpu", context=2048, batch_tokens=32) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def encoder(library, onebit, tmp_path_factory):
    path = tmp_path_factory.mktemp("encoder") / "minilm.gguf"
    onebit("convert", downloaded(MINILM), "-o", path)
    with Model(library, path, device="cpu") as loaded:
        yield loaded


def refused(status, words, function, *arguments, **options):
    with pytest.raises(OnebitError, match=words) as caught:
        function(*arguments, **options)
    assert caught.value.status == status


def finish(model):
    return FINISHES[model.result.finish]


def default_options(library, **values):
    options = libonebit.Options()
    library.onebit_default_options(options, ctypes.sizeof(options))
    libonebit.assign(options, values)
    return options


def test_describes(library, model, onebit):
    assert library.onebit_version().decode() == onebit("--version").stdout.split()[-1]
    info = model.info
    assert (info.architecture, info.vocabulary, info.context, info.trained_context) == (b"llama", 49152, 2048, 8192)
    assert info.device.startswith(b"cpu, ")
    assert info.embedding_size == 0


def test_tokens_are_transformers(library, model, smol_folder):
    import tokenizers

    original = tokenizers.Tokenizer.from_file(str(smol_folder / "tokenizer.json"))
    text = "Größe 🦔 <|im_end|>\0 and  more"
    tokens = model.tokenize(text, flags=2)
    assert tokens == original.encode(text).ids
    assert original.token_to_id("<|im_end|>") not in model.tokenize(text)
    assert model.tokenize("") == []

    array, out, size = (ctypes.c_int32 * len(tokens))(*tokens), ctypes.create_string_buffer(100), ctypes.c_size_t()
    refused(TOO_SMALL, "room for 3", library.onebit_detokenize, model.handle, array, len(array), out, 3, size)
    assert (size.value, out.raw) == (len(text.encode()), bytes(100))
    library.onebit_detokenize(model.handle, array, len(array), out, 100, size)
    assert out.raw[: size.value].decode() == text
    array[0] = 49152
    refused(BAD_INPUT, "49152", library.onebit_detokenize, model.handle, array, 1, out, 100, size)


@pytest.mark.parametrize("temperature", [0, 0.9])
def test_replies_are_the_programs(model, onebit, smol_gguf, temperature):
    flags = ["--device", "cpu", "--temp", temperature, "--seed", 7, "-n", 24, "--json", "-p", QUESTION[0][1]]
    options = {"temperature": temperature, "seed": 7, "max_tokens": 24}
    pieces = []
    text = model.chat(QUESTION, on_text=lambda piece, _: pieces.append(piece), **options)
    expected = json.loads(onebit("run", smol_gguf, *flags).stdout)
    assert text == "".join(pieces) == expected["text"]
    assert "Paris" in text
    assert (model.result.prompt_tokens, finish(model)) == (len(expected["prompt_tokens"]), expected["finish_reason"])
    raw = json.loads(onebit("run", smol_gguf, "--raw", *flags).stdout)
    assert model.generate(QUESTION[0][1], **options) == raw["text"]


def test_a_second_turn_reuses_the_first(model):
    first = [("user", "Remember the word walnut. " * 20)]
    answer = model.chat(first, max_tokens=4)
    before = model.result.prompt_tokens
    model.chat([*first, ("assistant", answer), ("user", "Which word?")], max_tokens=4)
    assert model.result.cached_tokens > before - 32


def test_stops_schemas_and_grammars(model):
    assert model.generate("1, 2, 3, 4,", temperature=0, stop=["7"]) == " 5, 6, "
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    schema["additionalProperties"] = False
    jsonschema.validate(json.loads(model.chat(QUESTION, json_schema=json.dumps(schema))), schema)
    assert model.generate("Well?", grammar='root ::= "yes" | "no"') in ("yes", "no")


def test_reasoning_is_apart(library, smol_gguf):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}{# </think> #}<think>\n"
    parts = {True: "", False: ""}

    def keep(piece, is_reasoning):
        parts[is_reasoning] += piece

    with Model(library, smol_gguf, context=256, chat_template=template) as model:
        text = model.chat(QUESTION, reasoning_budget=6, max_tokens=24, on_text=keep, **ENDLESS)
        assert text == parts[False] != ""
        assert ctypes.string_at(model.result.reasoning).decode() == parts[True] != ""


def test_a_stop_string_ends_the_answer_and_not_the_reasoning(library, tiny_gguf):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}{# </think> #}<think>\n"
    options = {"reasoning_budget": 8, "grammar": 'root ::= "one. two"', "temperature": 0}
    with Model(library, tiny_gguf, context=256, chat_template=template) as model:
        assert model.chat(QUESTION, **options) == "one. two"
        reasoning = ctypes.string_at(model.result.reasoning).decode()
        assert model.chat(QUESTION, stop=[reasoning.strip()[:3], ". "], **options) == "one"
        assert (ctypes.string_at(model.result.reasoning).decode(), finish(model)) == (reasoning, "stop")


def test_a_callback_cancels_and_cannot_enter(model):
    pieces = []

    def third(piece, _):
        pieces.append(piece)
        assert model.tokenize("fine")
        refused(BUSY, "another call", model.generate, "Hello")
        if len(pieces) == 3:
            raise KeyError

    with pytest.raises(KeyError):
        model.generate("one two " * 30, on_text=third, **ENDLESS)  # drafted, so a step makes several tokens
    assert (finish(model), len(pieces)) == ("cancelled", 3)
    assert ctypes.string_at(model.result.content).decode() == "".join(pieces)
    assert "Paris" in model.chat(QUESTION, temperature=0)


def test_another_thread_cancels(model):
    begun = threading.Event()
    thread = threading.Thread(target=lambda: model.generate("Once", on_text=lambda *_: begun.set(), **ENDLESS))
    thread.start()
    assert begun.wait(60)
    model.cancel()
    thread.join()
    assert finish(model) == "cancelled"
    model.cancel()  # with nothing in progress, it leaves the next reply alone
    model.generate("Once", max_tokens=2, **ENDLESS)
    assert (finish(model), model.result.generated_tokens) == ("length", 2)


def test_stepwise(library, model):
    prompt = "The quick brown fox jumps over the lazy dog. " * 12
    options, result = default_options(library, stepwise=1, max_tokens=8, temperature=0), model.result
    library.onebit_generate(model.handle, prompt.encode(), options, result)
    library.onebit_step(model.handle, result)
    refused(BUSY, "unfinished", model.generate, "Hello")
    model.cancel()
    library.onebit_step(model.handle, result)
    assert (finish(model), result.generated_tokens) == ("cancelled", 0)
    refused(BAD_INPUT, "no stepwise", library.onebit_step, model.handle, result)

    library.onebit_generate(model.handle, prompt.encode(), options, result)
    while finish(model) == "not yet":
        library.onebit_step(model.handle, result)
    stepped = ctypes.string_at(result.content).decode()
    assert stepped == model.generate(prompt, max_tokens=8, temperature=0) != ""


def test_a_full_context(library, tiny_gguf):
    with Model(library, tiny_gguf, most_context=64, byte_cache=1) as model:
        assert model.info.context == 64
        model.generate("a", **ENDLESS)
        assert finish(model) == "context"
        for text in "a b " * 100, "a b " * 5_000_000:
            refused(BAD_INPUT, "more than 64 tokens", model.generate, text)
            refused(BAD_INPUT, "more than 64 tokens", model.chat, [("user", text)])


def test_embeddings_are_sentence_transformers(encoder):
    from sentence_transformers import SentenceTransformer

    texts = ["Größere Flüsse münden ins Meer.", "a", *(f"Text number {i}" for i in range(300))]
    expected = SentenceTransformer(str(downloaded(MINILM)), device="cpu").encode(texts, normalize_embeddings=True)
    assert (np.array(encoder.embed(texts)) * expected).sum(axis=1).min() > 0.999
    assert encoder.embed([]) == []


def test_an_embedding_is_cancelled(encoder):
    done = threading.Event()

    def keep_cancelling():
        while not done.wait(0.01):
            encoder.cancel()

    thread = threading.Thread(target=keep_cancelling)
    thread.start()
    try:
        refused(CANCELLED, "cancelled", encoder.embed, ["word " * 200] * 5000)
    finally:
        done.set()
        thread.join()
    assert len(encoder.embed(["again"])[0]) == 384


def test_bad_loads(library, smol_gguf, tmp_path):
    (tmp_path / "page.gguf").write_text("<!DOCTYPE html><html></html>")
    refused(NOT_FOUND, "modèle", Model, library, tmp_path / "modèle.gguf")
    refused(BAD_INPUT, "web page", Model, library, tmp_path / "page.gguf")
    refused(OUT_OF_MEMORY, "does not fit", Model, library, smol_gguf, memory_budget=1 << 20)
    refused(BAD_INPUT, "unknown device", Model, library, smol_gguf, device="abacus")
    refused(BAD_INPUT, "`threads` is -2", Model, library, smol_gguf, threads=-2)
    refused(BAD_INPUT, "sizeof", Model, library, smol_gguf, size=0)
    refused(BAD_INPUT, "template", Model, library, smol_gguf, chat_template="{% if")
    refused(UNSUPPORTED, "no embedding model", Model, library, smol_gguf, embeddings=1)
    refused(BAD_INPUT, "`path` is NULL", library.onebit_load, None, None, ctypes.c_void_p())
    library.onebit_close(None)
    library.onebit_cancel(None)


def test_bad_calls_leave_the_model_usable(library, model, encoder):
    refused(BAD_INPUT, "role", model.chat, [("narrator", "Hello")])
    refused(BAD_INPUT, "no messages", model.chat, [])
    refused(BAD_INPUT, "empty", model.generate, "")
    refused(BAD_INPUT, "temperature", model.chat, QUESTION, temperature=float("nan"))
    refused(BAD_INPUT, "max_tokens", model.chat, QUESTION, max_tokens=-2)
    refused(BAD_INPUT, "stop string", model.chat, QUESTION, stop=[""])
    refused(BAD_INPUT, "both", model.chat, QUESTION, grammar='root ::= "a"', json_schema="{}")
    refused(BAD_INPUT, "other", model.chat, QUESTION, grammar="root ::= other")
    refused(
        BAD_INPUT,
        "`content` is NULL",
        library.onebit_chat,
        model.handle,
        (libonebit.Message * 1)((b"user", None)),
        1,
        None,
        None,
    )
    refused(BAD_INPUT, "`model` is NULL", library.onebit_generate, None, b"Hello", None, None)
    refused(BAD_INPUT, "onebit_result", library.onebit_generate, model.handle, b"Hello", None, libonebit.Result())
    refused(UNSUPPORTED, "flags", model.tokenize, "Hello", 4)
    refused(UNSUPPORTED, "loaded for text", model.embed, ["Hello"])
    refused(UNSUPPORTED, "not text", encoder.generate, "Hello")
    refused(BAD_INPUT, "text 1: .* exceeds", encoder.embed, ["Hello", "word " * 1000])
    refused(TOO_SMALL, "383", library.onebit_embed, encoder.handle, (ctypes.c_char_p * 1)(b"a"), 1, None, 383)
    assert "Paris" in model.chat(QUESTION, temperature=0)


def test_a_later_releases_struct(library, model):
    class Later(libonebit.Options):
        _fields_ = [("novelty", ctypes.c_int64)]

    options = Later(novelty=5)
    library.onebit_default_options(options, ctypes.sizeof(options))
    options.max_tokens = 1
    library.onebit_generate(model.handle, b"Hello", options, None)
    options.novelty = 1
    refused(UNSUPPORTED, "does not have", library.onebit_generate, model.handle, b"Hello", options, None)


def test_the_first_releases_structs(library, tiny_gguf):
    """They end before the fields that were added since, so the bytes there must be neither read nor written."""
    loading, options, handle = libonebit.LoadOptions(size=64, adapter_count=7), libonebit.Options(), ctypes.c_void_p()
    options.parameter_count = 7
    library.onebit_load(bytes(tiny_gguf), loading, handle)
    library.onebit_default_options(options, 104)
    options.max_tokens = 1
    library.onebit_generate(handle, b"Hello", options, None)
    library.onebit_close(handle)
    assert (options.size, options.parameter_count) == (104, 7)
    refused(BAD_INPUT, "sizeof", library.onebit_default_options, options, 112)


def test_named_parameters_sample_as_the_programs_flags_do(library, tiny_gguf, onebit):
    parameters = {"dry_multiplier": 3, "dry_allowed_length": 1, "xtc_probability": 0.5, "typical_p": 0.9, "top_k": 3}
    flags = [word for name, value in parameters.items() for word in ("--" + name.replace("_", "-"), value)]
    order = "top_k;dry;typ_p;xtc;temperature"
    flags += ["--samplers", order, "--dry-sequence-breaker", "a", "--seed", 1, "-n", 40, "--ignore-eos"]
    expected = json.loads(onebit("run", tiny_gguf, "--raw", "-p", "Hi", "--json", "--device", "cpu", *flags).stdout)
    with Model(library, tiny_gguf, context=256, device="cpu") as model:
        generate = functools.partial(model.generate, "Hi", seed=1, max_tokens=40, ignore_end=1)
        assert generate(parameters=[*parameters.items()], samplers=order, dry_breakers=["a"]) == expected["text"]
        assert generate(top_k=3) != expected["text"]
        refused(BAD_INPUT, "no sampling parameter 'dry'", generate, parameters=[("dry", 1)])
        refused(BAD_INPUT, "XTC probability", generate, parameters=[("xtc_probability", 2)])
        refused(BAD_INPUT, "'tfs' names no sampler", generate, samplers="tfs")


def test_the_log_goes_to_a_callback(library, tiny_gguf, capfd):
    lines = []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p)(lambda *line: lines.append(line))
    for sink in (callback, None):
        library.onebit_set_log(sink, ctypes.c_void_p(42))
        with Model(library, tiny_gguf, context=1 << 17):
            assert ("was trained on" in capfd.readouterr().err) == (sink is None)
    assert [(user, level, b"was trained on" in line) for user, level, line in lines] == [(42, 1, True)]


def test_the_python_example(build, smol_gguf):
    command = [ROOT / "examples/libonebit.py", smol_gguf, QUESTION[0][1], "--library", build / "lib/libonebit.so.0"]
    assert "Paris" in subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stdout
