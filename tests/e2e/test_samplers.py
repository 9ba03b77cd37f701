"""The distribution that each chain of samplers leaves, against llama.cpp's."""

import random

import llama_samplers
import pytest
from test_tokenizer import ask  # noqa: F401

# ruff: noqa: F811

HISTORY = "the cat sat on the mat\nthe cat sat on a hat: and the cat sat on the mat and the cat sat on"
WORDS = "t th the then there a an and cat cats sat on mat hat <|im_end|>"


# Where infill forces an end, llama.cpp takes SmolLM2's <|endoftext|> and onebit its EOS, <|im_end|>.
END_OF_TEXT, EOS = 0, 2


def random_options(rng, letters):
    return {
        "samplers": letters,
        "temperature": rng.choice([0, 0.5, 0.8, 1, 1.7]),
        "top_k": rng.choice([0, 1, 5, 40]),
        "top_p": rng.choice([0.3, 0.9, 1]),
        "min_p": rng.choice([0, 0.05, 0.4]),
        "min_keep": rng.choice([0, 0, 4]),
        "typical_p": rng.choice([0.2, 0.8, 1]),
        "top_n_sigma": rng.choice([0.5, 2]),
        "xtc_probability": 1,
        "xtc_threshold": rng.choice([0.02, 0.1, 0.6]),
        "dynatemp_range": rng.choice([0, 0.4]),
        "dynatemp_exponent": rng.choice([0.5, 1, 2]),
        "repeat_penalty": rng.choice([1, 1.3]),
        "presence_penalty": rng.choice([0, 0.5]),
        "frequency_penalty": rng.choice([0, 0.2]),
        "repeat_last_n": rng.choice([0, 4, 64]),
        "dry_multiplier": 0.8,
        "dry_base": rng.choice([1.1, 1.75]),
        "dry_allowed_length": rng.choice([1, 2, 3]),
        "dry_penalty_last_n": rng.choice([12, 64]),
        "dry_sequence_breakers": rng.choice([["\n", ":"], ["sat"], ["t and the"], ["zzz"]]),
        "mirostat": 0,
        "mirostat_tau": rng.choice([1, 2, 3]),
        "mirostat_eta": 0.1,
        "adaptive_target": rng.choice([0.1, 0.5]),
        "adaptive_decay": 0.9,
    }


def test_chains_leave_what_llama_cpp_leaves(ask, smol_gguf):
    rng = random.Random(4)
    history, words = (
        reply["ids"] for reply in ask(smol_gguf, [{"encode": t.encode().hex()} for t in (HISTORY, WORDS)])
    )
    # llama.cpp's top-n-sigma leaves banned tokens in its list, where they would count towards min_keep and the entropy.
    chains = [*"edskypmxtia" * 12, *["edkypmxt", "kpi", "edskt", "kpma"] * 12]
    chains += ["".join(rng.sample("edkypmx", 4)) + "t" for _ in range(100)]
    settings = [random_options(rng, letters) for letters in chains]
    settings += [random_options(rng, "") | {"mirostat": version} for version in (1, 2) * 12]
    cases = []
    for options in settings:
        if "s" in options["samplers"]:
            options["dynatemp_range"] = 0
        if options["mirostat"] or options["samplers"] == "edskt":
            options["temperature"] = rng.choice([0.7, 1.2])
        tokens = sorted({*history, *rng.sample(words, 12), *rng.sample(range(20, 40000), 30)})
        if "i" in options["samplers"]:
            tokens = sorted({*tokens, EOS})  # onebit's infill does not force an end token that is banned
        logits = [rng.gauss(2 if token in words else 0, 2) for token in tokens]
        cases.append({"options": options, "history": history[: rng.randint(8, 30)], "tokens": tokens, "logits": logits})
    expected = llama_samplers.distributions(smol_gguf, cases)
    replies = ask(smol_gguf, [{"sample": case} for case in cases])
    different = []
    for case, ours, theirs in zip(cases, replies, expected, strict=True):
        ours = {token: p for token, p in ours if p > 1e-30}
        theirs = {EOS if token == END_OF_TEXT else token: p for token, p in theirs.items() if p > 1e-30}
        if ours != pytest.approx(theirs, rel=1e-3):
            different.append((case["options"], ours, theirs))
    assert different == []
