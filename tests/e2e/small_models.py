"""Small random models that transformers builds, saves and runs, and the measures that compare logits."""

import functools
import json
import subprocess

import numpy as np
import tokenizers
import torch
import transformers

VOCABULARY = 320
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 80).tolist()
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 0,
    "eos_token_id": 0,
}

# Limits on `distance`. A wrong RoPE, activation or layout gives more than MISTAKE, as test_families.py shows.
F16_ROUNDING = 0.003  # of the KV cache, of scales or of activations: 2^-11 each time
INT8_ROUNDING = 0.05  # of the activations before every matrix: about 2^-7.5 each time, and both sides may do it
MISTAKE = 0.15
F32_ROUNDING = 2e-4  # the limit on `worst_element` where nothing is rounded but sums, in their different orders

transformers.logging.disable_progress_bar()
torch.set_grad_enabled(False)
torch.set_num_threads(1)  # the models are too small for more to help


@functools.cache
def tokenizer_json():
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([__doc__] * 2, VOCABULARY - 20, special_tokens=["<|endoftext|>"], show_progress=False)
    return tokenizer.to_str()


def random_model(family, levels=None, run=256, **settings):
    """Builds a model whose activations stay near 1, so that attention is far from uniform and every layer matters.

    With `levels`, each matrix is drawn from them, times an F16 scale for each `run` weights (None: for all of them).
    """
    config = transformers.AutoConfig.for_model(family, **{**SIZES, **settings})
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.normal_(0 if name.endswith("bias") else 1, 0.3)
        elif levels is None:
            weight.normal_(0, weight.shape[1] ** -0.5)
        else:
            runs = weight.view(-1, run or weight.numel())
            scales = ((0.8 + 0.6 * torch.rand(len(runs), 1)) * weight.shape[1] ** -0.5).half()
            runs.copy_(torch.tensor(levels)[torch.randint(len(levels), runs.shape)] * scales)
    return model


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    (folder / "tokenizer.json").write_text(tokenizer_json(), encoding="utf-8")
    return folder


def edit_config(folder, **changes):
    """Changes keys of the folder's config.json. A key whose value is `...` is removed."""
    config = {**json.loads((folder / "config.json").read_text()), **changes}
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value is not ...}))


def transformers_logits(model, tokens=TOKENS):
    return model(torch.tensor([tokens]), use_cache=False).logits[0].float().numpy()


def onebit_logits(build, model, tokens=TOKENS, isa=None, batch=0, mtp=None, lora=()):
    """[len(tokens), vocabulary], with the best kernels unless `isa` names others. A `batch` of 1 decodes."""
    out = model.with_suffix(".logits")
    command = [build / "tests" / "dump_logits", model, out, "--ids", " ".join(map(str, tokens)), "--batch", str(batch)]
    command += [] if mtp is None else ["--mtp", str(mtp)]
    command += ["--lora", " ".join(f"{path} {scale}" for path, scale in lora)]
    result = subprocess.run(command + (["--isa", isa] if isa else []), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    values = np.fromfile(out, np.float32).reshape(len(tokens) - (mtp or 0), -1)
    out.unlink()
    return values


def distance(logits, expected):
    """The root mean square of the difference, relative to that of the expected logits."""
    assert logits.shape == expected.shape
    return float(np.linalg.norm(logits - expected) / np.linalg.norm(expected))


def worst_element(logits, expected):
    """The greatest difference at any position and token, relative to the root mean square of the expected logits."""
    assert logits.shape == expected.shape
    return float(np.abs(logits - expected).max() / np.sqrt(np.mean(expected**2)))


def mean_kl(logits, expected):
    total = 0.0
    for ours, theirs in zip(torch.from_numpy(logits).split(64), torch.from_numpy(expected).split(64), strict=True):
        ours, theirs = ours.double().log_softmax(-1), theirs.double().log_softmax(-1)
        total += float((theirs.exp() * (theirs - ours)).sum())
    return total / len(expected)
