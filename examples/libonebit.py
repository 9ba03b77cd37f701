#!/usr/bin/env python3
"""libonebit through ctypes. Run it to answer a question, or import it for its Model."""

import argparse
import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any, Self

TOO_SMALL = 7
FINISHES = ["not yet", "stop", "length", "context", "cancelled"]
TextCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_size_t)


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Adapter(ctypes.Structure):
    _fields_ = [("path", c_char_p), ("scale", c_double)]


class Parameter(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("value", c_double)]


class LoadOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        *fields(c_char_p, "device isa chat_template"),
        ("memory_budget", c_size_t),
        *fields(c_int32, "threads context most_context batch_tokens byte_cache embeddings"),
        ("adapters", POINTER(Adapter)),
        ("adapter_count", c_size_t),
    ]


class ModelInfo(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        *fields(c_char_p, "name architecture device"),
        ("memory", c_size_t),
        *fields(c_int32, "vocabulary context trained_context embedding_size"),
    ]


class Options(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("on_text", TextCallback),
        ("user", c_void_p),
        ("stop", POINTER(c_char_p)),
        ("stop_count", c_size_t),
        *fields(c_char_p, "json_schema grammar"),
        ("seed", c_int64),
        *fields(c_int32, "max_tokens reasoning_budget"),
        ("temperature", c_float),
        ("top_k", c_int32),
        *fields(c_float, "top_p min_p repeat_penalty presence_penalty"),
        *fields(c_int32, "ignore_end stepwise"),
        ("parameters", POINTER(Parameter)),
        ("parameter_count", c_size_t),
        ("samplers", c_char_p),
        ("dry_breakers", POINTER(c_char_p)),
        ("dry_breaker_count", c_size_t),
        ("adapter_scales", POINTER(c_float)),
        ("adapter_scale_count", c_size_t),
    ]


class Result(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("content", c_void_p),
        ("content_size", c_size_t),
        ("reasoning", c_void_p),
        ("reasoning_size", c_size_t),
        *fields(c_double, "prompt_seconds generation_seconds"),
        *fields(c_int32, "finish prompt_tokens cached_tokens generated_tokens"),
    ]


class Message(ctypes.Structure):
    _fields_ = fields(c_char_p, "role content")


class OnebitError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def open_library(path: str = "libonebit.so.0") -> ctypes.CDLL:
    """Loads the library. Each function that returns a status in C raises OnebitError on failure."""
    library = ctypes.CDLL(path)

    def check(status: Any, *_: Any) -> Any:
        if status != 0:
            raise OnebitError(status, library.onebit_last_error().decode(errors="replace"))

    buffer = [c_void_p, c_size_t]
    signatures: dict[str, list[Any]] = {
        "load": [c_char_p, POINTER(LoadOptions), POINTER(c_void_p)],
        "describe": [c_void_p, POINTER(ModelInfo)],
        "tokenize": [c_void_p, *buffer, c_uint32, *buffer, POINTER(c_size_t)],
        "detokenize": [c_void_p, *buffer, *buffer, POINTER(c_size_t)],
        "default_options": [POINTER(Options), c_size_t],
        "chat": [c_void_p, *buffer, POINTER(Options), POINTER(Result)],
        "generate": [c_void_p, c_char_p, POINTER(Options), POINTER(Result)],
        "step": [c_void_p, POINTER(Result)],
        "embed": [c_void_p, *buffer, *buffer],
    }
    for name, arguments in signatures.items():
        function = getattr(library, f"onebit_{name}")
        function.argtypes, function.errcheck = arguments, check
    for function in (library.onebit_close, library.onebit_cancel):
        function.argtypes, function.restype = [c_void_p], None
    library.onebit_version.restype = library.onebit_last_error.restype = c_char_p
    return library


def c_text(text: str) -> bytes:
    if "\0" in text:
        raise ValueError("a text for libonebit cannot hold a NUL character")
    return text.encode()


# For each array field: the field that holds its length, its items' type, and what makes an item.
ARRAYS: dict[str, tuple[str, Any, Callable[[Any], Any]]] = {
    "stop": ("stop_count", c_char_p, c_text),
    "adapters": ("adapter_count", Adapter, lambda pair: Adapter(os.fsencode(pair[0]), pair[1])),
    "parameters": ("parameter_count", Parameter, lambda pair: Parameter(c_text(pair[0]), pair[1])),
    "dry_breakers": ("dry_breaker_count", c_char_p, c_text),
    "adapter_scales": ("adapter_scale_count", c_float, float),
}


def assign(struct: ctypes.Structure, values: dict[str, Any]) -> None:
    """An array is given as a list. `adapters` is a list of (path, scale), and `parameters` one of (name, value)."""
    for name, value in values.items():
        getattr(struct, name)  # raises for a name that is no field
        if name in ARRAYS and isinstance(value, list | tuple):
            count, kind, make = ARRAYS[name]
            setattr(struct, name, (kind * len(value))(*map(make, value)))
            setattr(struct, count, len(value))
        else:
            setattr(struct, name, c_text(value) if isinstance(value, str) else value)


class Model:
    """Keyword arguments are the fields of onebit.h's structs. `result` describes the last reply."""

    def __init__(self, library: ctypes.CDLL, path: str | os.PathLike[str], **options: Any) -> None:
        self.library, self.handle = library, c_void_p()
        loading = LoadOptions(ctypes.sizeof(LoadOptions))
        assign(loading, options)
        library.onebit_load(os.fsencode(path), loading, self.handle)
        self.info, self.result = ModelInfo(ctypes.sizeof(ModelInfo)), Result(ctypes.sizeof(Result))
        library.onebit_describe(self.handle, self.info)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.library.onebit_close(self.handle)
        self.handle = c_void_p()

    def tokenize(self, text: str, flags: int = 0) -> list[int]:
        data, count = text.encode(), c_size_t()
        while True:
            tokens = (c_int32 * count.value)()
            try:
                self.library.onebit_tokenize(self.handle, data, len(data), flags, tokens, len(tokens), count)
                return list(tokens)
            except OnebitError as error:
                if error.status != TOO_SMALL:
                    raise

    def chat(self, messages: Sequence[tuple[str, str]], **options: Any) -> str:
        array = (Message * len(messages))(*[Message(c_text(role), c_text(text)) for role, text in messages])
        return self._reply(self.library.onebit_chat, [array, len(array)], **options)

    def generate(self, prompt: str, **options: Any) -> str:
        return self._reply(self.library.onebit_generate, [c_text(prompt)], **options)

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        size, array = self.info.embedding_size, (c_char_p * len(texts))(*map(c_text, texts))
        vectors = (c_float * (len(texts) * size))()
        self.library.onebit_embed(self.handle, array, len(array), vectors, len(vectors))
        return [vectors[i * size : (i + 1) * size] for i in range(len(texts))]

    def cancel(self) -> None:
        self.library.onebit_cancel(self.handle)

    def _reply(
        self,
        function: Any,
        arguments: list[Any],
        on_text: Callable[[str, bool], None] | None = None,  # gets each piece, and whether it is reasoning
        **values: Any,
    ) -> str:
        raised: list[BaseException] = []

        def relay(_: int, part: int, text: int, size: int) -> bool:
            try:
                if on_text:
                    on_text(ctypes.string_at(text, size).decode(), part == 1)
            except BaseException as error:  # it cannot pass through C, so cancel and raise it afterwards
                raised.append(error)
            return bool(raised)

        options = Options()
        self.library.onebit_default_options(options, ctypes.sizeof(options))
        assign(options, {"on_text": TextCallback(relay), **values})
        function(self.handle, *arguments, options, self.result)
        if raised:
            raise raised[0]
        return ctypes.string_at(self.result.content, self.result.content_size).decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("question")
    parser.add_argument("--library", default="libonebit.so.0")
    arguments = parser.parse_args()

    def show(text: str, is_reasoning: bool) -> None:
        print(text, end="", flush=True, file=sys.stderr if is_reasoning else sys.stdout)

    try:
        with Model(open_library(arguments.library), arguments.model, most_context=8192) as model:
            model.chat([("user", arguments.question)], temperature=0, on_text=show)
        print()
    except (OnebitError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
