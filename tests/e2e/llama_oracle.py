"""llama.cpp as an oracle, through its shared libraries. LLAMA_CPP names its prefix, if that is not build/llama.cpp.

Models run in a child process, because llama.cpp aborts on what it cannot run and brings its own OpenMP.
"""

import ctypes
import json
import os
import subprocess
import sys
from ctypes import POINTER, c_char_p, c_float, c_int8, c_int32, c_int64, c_void_p
from pathlib import Path

import numpy as np

PREFIX = Path(os.environ.get("LLAMA_CPP", Path(__file__).resolve().parents[2] / "build" / "llama.cpp")).resolve()


def library_path(name):
    import pytest

    for folder in "lib", "bin":
        if (PREFIX / folder / f"lib{name}.so").exists():
            return PREFIX / folder / f"lib{name}.so"
    return pytest.skip(f"llama.cpp is absent from {PREFIX}; set LLAMA_CPP to its prefix")


def function(library, name, result, *arguments):
    return ctypes.CFUNCTYPE(result, *arguments)((name, library))


def ggml():
    return ctypes.CDLL(str(library_path("ggml-base")))


def knows(type_name):
    """Whether this build of llama.cpp has the tensor type."""
    names = library_path("ggml-base").read_bytes()
    return f"quantize_{type_name.lower()}\0".encode() in names.lower() or type_name in ("F32", "F16", "BF16")


def has_architecture(name):
    return f"llama_model_{name}".encode() in library_path("llama").read_bytes()


def quantize(values, type_id):
    """The bytes that llama.cpp's own encoder gives a matrix."""
    out = np.zeros(values.nbytes, np.uint8)
    encode = function(ggml(), "ggml_quantize_chunk", c_int64, c_int32, c_void_p, c_void_p, *[c_int64] * 3, c_void_p)
    size = encode(type_id, values.ctypes.data, out.ctypes.data, 0, *values.shape, None)
    return out[:size].reshape(len(values), -1)


def logits(model, tokens, own_kernels=False, lora=()):
    """[len(tokens), vocabulary], for at most 512 tokens. `lora` has the path and scale of each adapter.

    From 32 rows on, a build with BLAS, as conda-forge's is, multiplies decoded weights by unrounded activations.
    `own_kernels` keeps the steps below that, so that every build uses the kernels that it generates text with.
    """
    out = Path(f"{model}.llama.npy")
    adapters = json.dumps([(str(path), scale) for path, scale in lora])
    command = [
        sys.executable,
        __file__,
        library_path("llama"),
        model,
        out,
        24 if own_kernels else 512,
        adapters,
        *tokens,
    ]
    result = subprocess.run(list(map(str, command)), capture_output=True, errors="replace", timeout=600, check=False)
    assert result.returncode == 0, result.stderr[-3000:]
    values = np.load(out)
    out.unlink()
    return values


class Parameters(ctypes.Structure):
    """Room for either of the parameter structs, whose fields differ between versions."""

    _fields_ = [("words", c_int32 * 256)]


class Batch(ctypes.Structure):
    _fields_ = [("count", c_int32), ("tokens", c_void_p), ("defaults", c_void_p * 4), ("wanted", c_void_p)]


def run_model(library, path, out, step_rows, adapters, *tokens):
    llama = ctypes.CDLL(library)
    llama.llama_backend_init()
    defaults = function(llama, "llama_model_default_params", Parameters)()
    model = function(llama, "llama_model_load_from_file", c_void_p, c_char_p, Parameters)(path.encode(), defaults)
    if not model:
        sys.exit("llama.cpp did not load the model")

    settings = function(llama, "llama_context_default_params", Parameters)()
    settings.words[2] = int(step_rows)  # n_ubatch
    # Flash attention sums in F16, so it is turned off. Its field ends the first run of four that default to -1.
    settings.words[next(i for i in range(32) if settings.words[i : i + 4] == [-1] * 4) + 3] = 0
    context = function(llama, "llama_init_from_model", c_void_p, c_void_p, Parameters)(model, settings)
    function(llama, "llama_set_n_threads", None, c_void_p, c_int32, c_int32)(context, 1, 1)

    if lora := json.loads(adapters):
        load = function(llama, "llama_adapter_lora_init", c_void_p, c_void_p, c_char_p)
        handles = (c_void_p * len(lora))(*[load(model, name.encode()) for name, _ in lora])
        scales = (c_float * len(lora))(*[scale for _, scale in lora])
        apply = function(llama, "llama_set_adapters_lora", c_int32, c_void_p, c_void_p, c_int64, c_void_p)
        if not all(handles) or apply(context, handles, len(lora), scales) != 0:
            sys.exit("llama.cpp did not load the adapters")

    count = len(tokens)
    ids, wanted = (c_int32 * count)(*map(int, tokens)), (c_int8 * count)(*[1] * count)
    batch = Batch(count=count, tokens=ctypes.addressof(ids), wanted=ctypes.addressof(wanted))
    if function(llama, "llama_decode", c_int32, c_void_p, Batch)(context, batch) != 0:
        sys.exit("llama_decode failed")
    vocabulary = function(llama, "llama_model_get_vocab", c_void_p, c_void_p)(model)
    width = function(llama, "llama_vocab_n_tokens", c_int32, c_void_p)(vocabulary)
    rows = function(llama, "llama_get_logits", POINTER(c_float), c_void_p)(context)
    np.save(out, np.ctypeslib.as_array(rows, (count, width)))


if __name__ == "__main__":
    run_model(*sys.argv[1:])
