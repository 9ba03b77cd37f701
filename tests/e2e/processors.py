"""A build on a processor, real or emulated, and what must hold on every one."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tokenizers
import torch
from gguf_files import pack_matrices, read_gguf, write_gguf
from small_models import INT8_ROUNDING, distance, random_model, save, tokenizer_json, transformers_logits

ANSWER_TOKENS = 6
MARGIN = 0.15  # between the two greatest logits: several times what rounding the activations moves one


@dataclass
class Processor:
    build: Path
    isa: str  # what onebit must choose there, or is told to use if it is not emulated
    emulator: tuple = ()

    def run(self, program, *arguments):
        result = subprocess.run(
            [*self.emulator, self.build / program, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, "GTEST_COLOR": "no"},
            timeout=1800,
            check=False,
        )
        assert result.returncode == 0, result.stdout[-4000:] + result.stderr
        return result

    def options(self):
        return ["--device", "cpu"] + ([] if self.emulator else ["--isa", self.isa])

    def answer(self, model, *arguments):
        result = self.run("bin/onebit", "run", model, "--temp", 0, *arguments, *self.options())
        assert f"cpu, {self.isa} kernels" in result.stderr
        return result.stdout

    def logits(self, model, tokens, batch):
        out = model.with_suffix(".logits")
        self.run(
            "tests/dump_logits", model, out, "--ids", " ".join(map(str, tokens)), "--batch", batch, *self.options()
        )
        return np.fromfile(out, np.float32).reshape(len(tokens), -1)

    def kernel_tests(self, pattern):
        """The names of those that ran, all of which have passed."""
        return re.findall(r"\[       OK \] (\S+)", self.run("tests/backend_test", f"--gtest_filter={pattern}").stdout)


def clear_answer(model, prompts):
    """One of the prompts, which are of one length, followed by a greedy answer that is varied and has no near ties."""
    rows = torch.tensor(prompts)
    for _ in range(ANSWER_TOKENS):
        values, ids = model(rows, use_cache=False, logits_to_keep=1).logits[:, -1].topk(2)
        clear = (values[:, 0] - values[:, 1] > MARGIN) & (ids[:, 0] != model.config.eos_token_id)
        rows = torch.cat([rows, ids[:, :1]], 1)[clear]
    return next(row for row in rows.tolist() if len(set(row[-ANSWER_TOKENS:])) > ANSWER_TOKENS // 2)


class TernaryCase:
    """A random BitNet as I2_S, and a prompt whose greedy answer, by transformers, has no near ties."""

    def __init__(self, onebit, folder):
        model = random_model("bitnet", [-1, 0, 1], None, tie_word_embeddings=False)
        onebit("convert", save(model, folder), "-o", folder / "plain.gguf")
        metadata, tensors = read_gguf(folder / "plain.gguf")
        self.path = write_gguf(folder / "i2_s.gguf", metadata, pack_matrices(tensors, "I2_S", embedding=False))
        tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json())
        texts = [f"What is {number} plus 9?" for number in range(100, 300)]
        prompts = {tuple(tokenizer.encode(text).ids): text for text in texts}
        self.tokens = clear_answer(model, list(prompts))
        self.prompt = prompts[tuple(self.tokens[:-ANSWER_TOKENS])]
        self.expected = transformers_logits(model, self.tokens)

    def check(self, processor):
        wanted = self.tokens[-ANSWER_TOKENS:]
        reply = processor.answer(self.path, "--raw", "-p", self.prompt, "-n", ANSWER_TOKENS, "--json")
        assert json.loads(reply)["tokens"] == wanted
        prefill = processor.logits(self.path, self.tokens, batch=0)
        assert prefill[-ANSWER_TOKENS - 1 : -1].argmax(-1).tolist() == wanted
        assert distance(prefill, self.expected) < INT8_ROUNDING
        assert processor.logits(self.path, self.tokens, batch=1).tobytes() == prefill.tobytes()


def check_real_answer(processor, model):
    assert "capital of France is Paris" in processor.answer(model, "-p", "What is the capital of France?", "-n", 8)
