"""A user with an empty home and a mock Hub, and small models for that Hub. conftest.py has the fixtures."""

import json
import os
import random
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
import tokenizers

REPO = "maker/fern-GGUF"
FILE = "fern-Q4_K_M.gguf"
DATA = random.Random(1).randbytes(300_000)
TOKEN = "hf_madeUpForThisTest"


class User:
    """A user with empty caches, whose Hub is the mock."""

    def __init__(self, binary, folder, hub):
        self.binary, self.folder, self.hub = binary, folder, hub
        self.cache = folder / "cache" / "huggingface" / "hub"
        self.derived = folder / "cache" / "onebit"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache")}
        self.env |= {"HF_ENDPOINT": hub.url, "OLLAMA_MODELS": str(folder / ".ollama" / "models")}

    def start(self, *arguments, program=None, stderr=subprocess.PIPE, **env):
        return subprocess.Popen(
            [program or self.binary, *map(str, arguments)],
            cwd=self.folder,
            env={**self.env, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
        )

    def __call__(self, *arguments, status=0, **options):
        """Standard output on success, else standard error; `said` keeps the latter."""
        process = self.start(*arguments, **options)
        out, self.said = process.communicate(timeout=120)
        assert process.returncode == status, self.said
        assert status == 0 or out == ""
        return self.said if status else out.strip()

    def pull(self, model=REPO, **env):
        return Path(self("pull", model, **env))

    def names(self):
        return [(line.split()[0], line.split()[3]) for line in self("list").splitlines()[1:]]

    def blobs(self):
        return sorted(path.name for path in self.cache.glob("*/blobs/*"))

    def conversions(self):
        return sorted(self.derived.rglob("*.gguf"))

    def wait_for_partial(self, size):
        deadline = time.monotonic() + 60
        while [path.stat().st_size for path in self.cache.glob("*/blobs/*.incomplete")] != [size]:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def assert_nothing_whole(self, model=REPO):
        assert list(self.cache.glob("*/snapshots/*/*")) == []
        assert "not stored" in self("pull", model, status=1, HF_HUB_OFFLINE="1")


def tiny_llama(seed=0):
    """The files of a random one-layer model in safetensors."""
    rng = np.random.default_rng(seed)
    shapes = {"embed_tokens": (257, 64), "norm": (64,)}
    shapes |= {f"layers.0.{name}_layernorm": (64,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (64, 64) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
    weights = {f"model.{name}.weight": rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "tie_word_embeddings": True}
    config |= {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "num_hidden_layers": 1}
    config |= {"vocab_size": 257, "bos_token_id": 256, "eos_token_id": 256}
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": json.dumps({"eos_token": "<|end|>"}).encode(),
        "model.safetensors": safetensors.numpy.save(weights),
    }


def write_folder(folder, files):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def matrix_of(path):
    return next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == "blk.0.ffn_up.weight")
