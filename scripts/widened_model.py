#!/usr/bin/env python3
"""Turn a small real Llama-family model into a large 1-bit or ternary one that still talks.

A weight rounded to 16 levels is a sum of four signs times 1, 2, 4 and 8; one rounded to 81 levels is
a sum of four ternary digits. So a model whose every activation is repeated four times can hold the
same weights in low-bit matrices alone, one digit plane per copy. SmolLM2-135M becomes a model of 2.6
billion low-bit weights, near Bonsai 1.7B in cost, with real text and real activation outliers.

The twin is the original-sized F32 model with the same rounded weights. In exact arithmetic both give
the same logits, so any difference between them is the kernels' error. The embedding table, which is
looked up and not multiplied, stays at 8 bits. Needs only numpy.

    widened_model.py SAFETENSORS_FOLDER Q1_0 wide.gguf --twin twin.gguf
"""

import argparse
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from shaped_model import TYPES, Tensor, write

COPIES = 4
PAD = 256  # each copy is padded with zeros to whole blocks of every type
MATRICES = {
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
Stored = tuple[str, tuple[int, ...], np.ndarray]  # type, dims (row length first), bytes


def read_bf16(path: Path) -> dict[str, np.ndarray]:
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + struct.unpack("<Q", bytes(raw[:8]))[0]
    weights = {}
    for name, entry in json.loads(bytes(raw[8:start])).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] != "BF16":
            raise SystemExit(f"{name} is {entry['dtype']}; only BF16 is read")
        begin, end = entry["data_offsets"]
        bits = raw[start + begin : start + end].view(np.uint16).astype(np.uint32) << 16
        weights[name] = bits.view(np.float32).reshape(entry["shape"])
    return weights


def gguf_names(source: dict[str, np.ndarray], layers: int, head_dim: int) -> dict[str, np.ndarray]:
    embedding = source["model.embed_tokens.weight"]
    named = {"token_embd": embedding, "output_norm": source["model.norm.weight"]}
    named["output"] = source.get("lm_head.weight", embedding)
    for i in range(layers):
        named[f"blk.{i}.attn_norm"] = source[f"model.layers.{i}.input_layernorm.weight"]
        named[f"blk.{i}.ffn_norm"] = source[f"model.layers.{i}.post_attention_layernorm.weight"]
        for ours, theirs in MATRICES.items():
            w = source[f"model.layers.{i}.{theirs}.weight"]
            if ours in ("attn_q", "attn_k"):  # GGUF's llama rotates adjacent pairs
                w = w.reshape(-1, 2, head_dim // 2, w.shape[1]).swapaxes(1, 2).reshape(w.shape)
            named[f"blk.{i}.{ours}"] = w
    return named


def padded(size: int) -> int:
    return size + -size % PAD


def pad(w: np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(w, [(0, want - have) for want, have in zip(shape, w.shape, strict=True)])


def digit_planes(w: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Digits [rows, COPIES, blocks, block] and half-precision scales [rows, COPIES, blocks, 1] that sum to w."""
    base = 2 if kind == "Q1_0" else 3
    top = base**COPIES - 1
    blocks = w.reshape(len(w), -1, TYPES[kind][1])
    largest = np.abs(blocks).max(-1, keepdims=True)

    def levels(step: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(np.rint(blocks / np.maximum(step, 1e-30) + top / 2), 0, top))

    steps = np.stack([largest * clip / (top / 2) for clip in (1.0, 0.9, 0.8, 0.7)])
    errors = np.stack([np.square((levels(s) - top / 2) * s - blocks).sum(-1, keepdims=True) for s in steps])
    step = np.take_along_axis(steps, errors.argmin(0)[None], 0)[0]
    place = base ** np.arange(COPIES, dtype=np.uint8).reshape(1, COPIES, 1, 1)
    codes = levels(step).astype(np.uint8)[:, None] // place % base
    digits = codes.astype(np.int8) * (4 - base) - 1
    return digits, (step[:, None] * place / (4 - base)).astype(np.float16)


def pack(digits: np.ndarray, scales: np.ndarray, kind: str) -> np.ndarray:
    d = np.ascontiguousarray(scales).view(np.uint8)
    if kind == "Q1_0":
        return np.concatenate([d, np.packbits(digits > 0, -1, "little")], -1)
    codes, lead = (digits + 1).astype(np.uint8), digits.shape[:-1]
    quads = codes.reshape(*lead, -1, 4) if kind == "Q2_0" else codes.reshape(*lead, 2, 4, 32).swapaxes(-1, -2)
    qs = (quads[..., 0] | quads[..., 1] << 2 | quads[..., 2] << 4 | quads[..., 3] << 6).reshape(*lead, -1)
    return np.concatenate([d, qs] if kind == "Q2_0" else [qs, d], -1)


def widen(name: str, w: np.ndarray, kind: str, kv_rows: int) -> tuple[Stored, np.ndarray]:
    """The wide tensor, and the original-sized values that it stands for."""
    width = padded(w.shape[-1])
    if w.ndim == 1:  # padding lowers the mean square; the weight and epsilon make up for it
        wide = np.tile(pad(w, width) * (len(w) / width) ** 0.5, COPIES).astype(np.float32)
        return ("F32", wide.shape, wide), w
    rows, columns = w.shape
    if name == "token_embd":
        blocks = pad(w, rows, width).reshape(rows, -1, 32)
        d = (np.abs(blocks).max(-1, keepdims=True) / 127).astype(np.float16)
        q = np.rint(blocks / np.maximum(d.astype(np.float32), 1e-30)).clip(-127, 127).astype(np.int8)
        wide = np.tile(np.concatenate([d.view(np.uint8), q.view(np.uint8)], -1), (1, COPIES, 1))
        return ("Q8_0", (COPIES * width, rows), wide), (q * d.astype(np.float32)).reshape(rows, -1)[:, :columns]
    height = rows if name == "output" else kv_rows if name.endswith(("attn_k", "attn_v")) else padded(rows)
    digits, scales = digit_planes(pad(w, height, width), kind)
    rounded = (digits * scales.astype(np.float32)).sum(1).reshape(height, width)[:rows, :columns]
    wide = np.tile(pack(digits, scales, kind).reshape(height, -1), (1 if name == "output" else COPIES, 1))
    return (kind, (COPIES * width, len(wide)), wide), rounded


def tokenizer_keys(folder: Path, config: dict[str, Any]) -> dict[str, object]:
    spec = json.loads((folder / "tokenizer.json").read_text())
    vocab, special = spec["model"]["vocab"], {token["id"] for token in spec["added_tokens"]}
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(vocab, key=vocab.get),
        "tokenizer.ggml.token_type": [3 if i in special else 1 for i in range(len(vocab))],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in spec["model"]["merges"]],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": json.loads((folder / "tokenizer_config.json").read_text())["chat_template"],
    }


def save(path: str, stored: dict[str, Stored], config: dict[str, Any], folder: Path, epsilon: float) -> None:
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    hidden, ffn = stored["blk.0.ffn_up.weight"][1]
    model = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": hidden,
        "feed_forward_length": ffn,
        "attention.head_count": hidden // head_dim,
        "attention.head_count_kv": stored["blk.0.attn_k.weight"][1][1] // head_dim,
        "attention.layer_norm_rms_epsilon": epsilon,
        "rope.dimension_count": head_dim,
        "rope.freq_base": float(config["rope_theta"]),
    }
    keys = {"general.architecture": "llama", **{f"llama.{k}": v for k, v in model.items()}}
    table: list[Tensor] = [(name, dims, kind) for name, (kind, dims, _) in stored.items()]
    write(path, keys | tokenizer_keys(folder, config), table, lambda tensor: stored[tensor[0]][2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="SmolLM2's config.json, tokenizer files and model.safetensors")
    parser.add_argument("type", choices=["Q1_0", "Q2_0", "TQ2_0"])
    parser.add_argument("output")
    parser.add_argument("--twin", help="also write the original-sized F32 model with the same rounded weights")
    args = parser.parse_args()
    config = json.loads((args.folder / "config.json").read_text())
    hidden, heads, epsilon = config["hidden_size"], config["num_attention_heads"], config["rms_norm_eps"]
    kv_rows = padded(hidden) * config["num_key_value_heads"] // heads
    source = read_bf16(args.folder / "model.safetensors")
    wide: dict[str, Stored] = {}
    twin: dict[str, Stored] = {}
    for name, w in gguf_names(source, config["num_hidden_layers"], hidden // heads).items():
        wide[f"{name}.weight"], rounded = widen(name, w, args.type, kv_rows)
        twin[f"{name}.weight"] = ("F32", rounded.shape[::-1], rounded)
    save(args.output, wide, config, args.folder, epsilon * hidden / padded(hidden))
    if args.twin:
        save(args.twin, twin, config, args.folder, epsilon)


if __name__ == "__main__":
    main()
