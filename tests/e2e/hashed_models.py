"""Tiny Llama models whose every byte follows from a seed, whatever the versions of Python and NumPy.

tests/data/released/state-v1.bin was saved with `hashed_model(path)`, so that model must never change.
"""

import hashlib

import numpy as np
from gguf_files import write_gguf

WIDTH = 128
HEAD = 64
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def hashed_model(path, seed="a", tied=False, padding=0, extra_metadata=None):
    """`padding` adds unused tokens, which make the embedding larger."""
    tokens = ["<unk>", "<s>", "</s>", *BYTES, *(f"<unused{i}>" for i in range(padding))]

    def matrix(name, rows, columns=WIDTH):
        data = np.frombuffer(hashlib.shake_128(f"{seed} {name}".encode()).digest(rows * columns), np.int8)
        return (data.astype(np.float32) / 512).astype(np.float16).reshape(rows, columns)

    rows = {"token_embd": len(tokens), "blk.0.attn_k": HEAD, "blk.0.attn_v": HEAD}
    rows |= {f"blk.0.{name}": WIDTH for name in ("attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down")}
    if not tied:
        rows["output"] = len(tokens)
    tensors = {f"{name}.weight": matrix(name, count) for name, count in rows.items()}
    for name in "blk.0.attn_norm", "blk.0.ffn_norm", "output_norm":
        tensors[f"{name}.weight"] = np.ones(WIDTH, np.float32)
    metadata = {
        "general.architecture": "llama",
        "llama.context_length": 1024,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.block_count": 1,
        "llama.attention.head_count": WIDTH // HEAD,
        "llama.attention.head_count_kv": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": [0.0] * len(tokens),
        "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256, *[5] * padding],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        **(extra_metadata or {}),
    }
    return write_gguf(path, metadata, tensors)
