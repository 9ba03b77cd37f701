"""llama.cpp's samplers as an oracle, in a child process as llama_oracle.py explains.

A case is what tokenizer_driver takes for "sample": `options` under llama-server's names, the `history` of tokens, and
the candidates' `tokens` and `logits`. Its result maps each token that is left to its probability.
"""

import ctypes
import json
import subprocess
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p

import numpy as np
from llama_oracle import Parameters, function, library_path


class Candidate(ctypes.Structure):
    _fields_ = [("id", c_int32), ("logit", c_float), ("p", c_float)]


class Candidates(ctypes.Structure):
    _fields_ = [("data", POINTER(Candidate)), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool)]


def distributions(model, cases):
    command = [sys.executable, __file__, library_path("llama"), model]
    result = subprocess.run(command, input=json.dumps(cases), capture_output=True, errors="replace", check=False)
    assert result.returncode == 0, result.stderr[-3000:]
    return [dict(pairs) for pairs in json.loads(result.stdout)]


def steps(o, vocabulary, size):
    """The name and arguments of each of llama.cpp's samplers, in the order in which they run."""
    keep, seed = c_size_t(o["min_keep"]), c_uint32(1)

    def reals(*names):
        return [c_float(o[name]) for name in names]

    if o["mirostat"] == 1:
        last = ("mirostat", c_int32(size), seed, *reals("mirostat_tau", "mirostat_eta"), c_int32(100))
        return [("temp", *reals("temperature")), last]
    if o["mirostat"] == 2:
        return [("temp", *reals("temperature")), ("mirostat_v2", seed, *reals("mirostat_tau", "mirostat_eta"))]
    breakers = (c_char_p * len(o["dry_sequence_breakers"]))(*(text.encode() for text in o["dry_sequence_breakers"]))
    dry = (*reals("dry_multiplier", "dry_base"), c_int32(o["dry_allowed_length"]), c_int32(o["dry_penalty_last_n"]))
    penalties = reals("repeat_penalty", "frequency_penalty", "presence_penalty")
    by_letter = {
        "e": ("penalties", c_int32(o["repeat_last_n"]), *penalties),
        "d": ("dry", vocabulary, c_int32(4096), *dry, breakers, c_size_t(len(breakers))),
        "s": ("top_n_sigma", *reals("top_n_sigma")),
        "k": ("top_k", c_int32(o["top_k"])),
        "y": ("typical", *reals("typical_p"), keep),
        "p": ("top_p", *reals("top_p"), keep),
        "m": ("min_p", *reals("min_p"), keep),
        "x": ("xtc", *reals("xtc_probability", "xtc_threshold"), keep, seed),
        "t": ("temp_ext", *reals("temperature", "dynatemp_range", "dynatemp_exponent")),
        "i": ("infill", vocabulary),
        "a": ("adaptive_p", *reals("adaptive_target", "adaptive_decay"), seed),
    }
    return [by_letter[letter] for letter in o["samplers"]]


def main(library, path):
    llama = ctypes.CDLL(library)
    llama.llama_backend_init()
    defaults = function(llama, "llama_model_default_params", Parameters)()
    model = function(llama, "llama_model_load_from_file", c_void_p, c_char_p, Parameters)(path.encode(), defaults)
    vocabulary = c_void_p(function(llama, "llama_model_get_vocab", c_void_p, c_void_p)(model))
    results = []
    for case in json.load(sys.stdin):
        rows = (Candidate * len(case["tokens"]))(*zip(case["tokens"], case["logits"], strict=True))
        left = Candidates(rows, len(rows), -1, False)
        for name, *arguments in steps(case["options"], vocabulary, llama.llama_vocab_n_tokens(vocabulary)):
            create = llama[f"llama_sampler_init_{name}"]
            create.restype = c_void_p
            sampler = c_void_p(create(*arguments))
            for token in case["history"]:
                llama.llama_sampler_accept(sampler, token)
            llama.llama_sampler_apply(sampler, ctypes.byref(left))
            llama.llama_sampler_free(sampler)
        kept = left.data[: left.size]  # XTC advances the pointer, so this need not begin at `rows`
        logits = np.array([row.logit for row in kept])
        weights = np.exp(logits - logits.max())
        results.append([(row.id, w / weights.sum()) for row, w in zip(kept, weights, strict=True) if w > 0])
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
