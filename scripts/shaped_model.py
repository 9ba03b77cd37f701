#!/usr/bin/env python3
"""Write a GGUF with a real model's exact shapes and random weights.

Speed does not depend on the weights' values, so these files stand in for models
that cannot be downloaded. llama.cpp loads them too, which makes it a second opinion
on logits. They say nothing about answer quality. Needs only numpy.

    shaped_model.py bonsai-8b Q1_0 out.gguf [--layers N] [--seed S] [--rotated]
"""

import argparse
import functools
import itertools
import math
import string
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    tied: bool = False
    experts: int = 0
    experts_used: int = 0
    delta_k_heads: int = 0
    delta_v_heads: int = 0
    rotated: bool = False


SHAPES = {
    "tiny": Shape("qwen3", 2, 256, 512, 4, 2, 64, 2048, tied=True),
    "tiny-moe": Shape("qwen3moe", 2, 256, 256, 4, 2, 64, 2048, experts=8, experts_used=2),
    "tiny-hybrid": Shape("qwen35", 4, 256, 512, 2, 1, 256, 2048, delta_k_heads=2, delta_v_heads=4),
    "bonsai-1.7b": Shape("qwen3", 28, 2048, 6144, 16, 8, 128, 151669, tied=True),
    "bonsai-4b": Shape("qwen3", 36, 2560, 9728, 32, 8, 128, 151669, tied=True),
    "bonsai-8b": Shape("qwen3", 36, 4096, 12288, 32, 8, 128, 151669),
    "bonsai-27b": Shape("qwen35", 64, 5120, 17408, 24, 4, 256, 248320, delta_k_heads=16, delta_v_heads=48),
    "coder-30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, experts=128, experts_used=8),
}

# name: (ggml type id, weights per block, bytes per block)
TYPES = {
    "F32": (0, 1, 4),
    "Q8_0": (8, 32, 34),
    "Q4_K": (12, 256, 144),
    "TQ1_0": (34, 256, 54),
    "TQ2_0": (35, 256, 66),
    "Q1_0": (41, 128, 18),
    "Q2_0": (42, 64, 18),
}
ALIGNMENT = 32
DELTA_DIM = 128
POOL_BLOCKS = 1_000_003  # a prime, so that no two rows of a matrix are the same
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
TERNARY_BYTES = np.array(
    [a | b << 2 | c << 4 | d << 6 for a, b, c, d in itertools.product(range(3), repeat=4)], np.uint8
)

Tensor = tuple[str, tuple[int, ...], str]  # name, dims (row length first), type


def tensors(s: Shape, quant: str) -> Iterator[Tensor]:
    yield "token_embd.weight", (s.hidden, s.vocab), quant
    yield "output_norm.weight", (s.hidden,), "F32"
    if not s.tied:
        yield "output.weight", (s.hidden, s.vocab), quant
    for i in range(s.layers):
        for name, dims, kind in layer_tensors(s, i, quant):
            yield f"blk.{i}.{name}", dims, kind


def layer_tensors(s: Shape, index: int, quant: str) -> Iterator[Tensor]:
    hybrid = s.arch == "qwen35"
    yield "attn_norm.weight", (s.hidden,), "F32"
    if hybrid and (index + 1) % 4:
        values = DELTA_DIM * s.delta_v_heads
        channels = 2 * DELTA_DIM * s.delta_k_heads + values
        yield "attn_qkv.weight", (s.hidden, channels), quant
        yield "attn_gate.weight", (s.hidden, values), quant
        yield "ssm_conv1d.weight", (4, channels), "F32"
        yield "ssm_dt.bias", (s.delta_v_heads,), "F32"
        yield "ssm_a", (s.delta_v_heads,), "F32"
        yield "ssm_beta.weight", (s.hidden, s.delta_v_heads), "F32" if s.rotated else quant
        yield "ssm_alpha.weight", (s.hidden, s.delta_v_heads), "F32" if s.rotated else quant
        yield "ssm_norm.weight", (DELTA_DIM,), "F32"
        yield "ssm_out.weight", (values, s.hidden), quant
    else:
        yield "attn_q.weight", (s.hidden, s.heads * s.head_dim * (2 if hybrid else 1)), quant
        yield "attn_k.weight", (s.hidden, s.kv_heads * s.head_dim), quant
        yield "attn_v.weight", (s.hidden, s.kv_heads * s.head_dim), quant
        yield "attn_output.weight", (s.heads * s.head_dim, s.hidden), quant
        yield "attn_q_norm.weight", (s.head_dim,), "F32"
        yield "attn_k_norm.weight", (s.head_dim,), "F32"
    yield "post_attention_norm.weight" if hybrid else "ffn_norm.weight", (s.hidden,), "F32"
    suffix, stack = ("_exps", (s.experts,)) if s.experts else ("", ())
    if s.experts:
        yield "ffn_gate_inp.weight", (s.hidden, s.experts), "F32"
    yield f"ffn_gate{suffix}.weight", (s.hidden, s.ffn, *stack), quant
    yield f"ffn_up{suffix}.weight", (s.hidden, s.ffn, *stack), quant
    yield f"ffn_down{suffix}.weight", (s.ffn, s.hidden, *stack), quant


def random_weights(rng: np.random.Generator, tensor: Tensor) -> np.ndarray:
    """Valid blocks whose rows have about unit norm, so activations stay finite."""
    name, dims, kind = tensor
    count, unit = int(np.prod(dims)), dims[0] ** -0.5
    if kind == "F32":
        if len(dims) > 1:
            return np.asarray(rng.standard_normal(count) * unit, np.float32)
        if name.endswith("ssm_a"):
            return -rng.uniform(0.01, 0.2, count).astype(np.float32)
        return rng.uniform(0.8, 1.2, count).astype(np.float32)

    n = count // TYPES[kind][1]
    if n < POOL_BLOCKS // 16:
        return random_blocks(rng, kind, unit, n)
    # Drawing gigabytes takes minutes, so a large matrix goes round a pool of blocks from a random start.
    first = int(rng.integers(POOL_BLOCKS))
    blocks = pool(rng, kind, unit)
    if n <= POOL_BLOCKS:
        return blocks[first : first + n]
    return np.resize(blocks[first : first + POOL_BLOCKS], (n, blocks.shape[1]))


@functools.cache
def pool(rng: np.random.Generator, kind: str, unit: float) -> np.ndarray:
    """The pool's blocks, twice over."""
    return np.tile(random_blocks(rng, kind, unit, POOL_BLOCKS), (2, 1))


def random_blocks(rng: np.random.Generator, kind: str, unit: float, n: int) -> np.ndarray:
    size = TYPES[kind][2]

    def scales(value: np.ndarray) -> np.ndarray:
        return value.astype(np.float16).view(np.uint8).reshape(n, 2)

    d = unit * rng.uniform(0.75, 1.25, n).astype(np.float32)
    if kind in ("Q2_0", "TQ2_0"):
        blocks = TERNARY_BYTES[rng.integers(0, len(TERNARY_BYTES), (n, size), np.uint8)]
    else:
        blocks = rng.integers(0, 2**64, (n * size + 7) // 8, np.uint64).view(np.uint8)[: n * size].reshape(n, size)
    if kind in ("TQ1_0", "TQ2_0"):
        blocks[:, -2:] = scales(d)
    elif kind == "Q8_0":
        blocks[:, :2] = scales(d / 74)
        blocks[:, 2:][blocks[:, 2:] == 0x80] = 0
    elif kind == "Q4_K":  # every sub-block's scale and minimum is 8, so values centre on zero
        blocks[:, :2], blocks[:, 2:4] = scales(d / 37), scales(d * 7.5 / 37)
        blocks[:, 4:12], blocks[:, 12:16] = 8, 0x88
    else:
        blocks[:, :2] = scales(d)
    return np.asarray(blocks)


def vocabulary(size: int) -> tuple[list[str], list[str]]:
    """A byte-level BPE: 256 bytes, short lower-case words, then the special tokens."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(c) for c in printable] + [chr(256 + i) for i in range(256 - len(printable))]
    merges: list[str] = []
    stems = ["\u0120", *string.ascii_lowercase]
    for stem in stems:  # grows as it is walked
        for letter in string.ascii_lowercase:
            if len(tokens) == size - len(SPECIALS):
                return tokens + SPECIALS, merges
            tokens.append(stem + letter)
            stems.append(stem + letter)
            merges.append(f"{stem} {letter}")
    raise AssertionError("unreachable")


def rotation(s: Shape, table: list[Tensor]) -> dict[str, object]:
    """The keys of Bonsai 2, which rotates the input of every low-bit matrix."""
    inputs = {name: dims[0] for name, dims, kind in table if kind != "F32" and name != "token_embd.weight"}
    widths = sorted(set(inputs.values()))
    keys: dict[str, object] = {
        "version": 2 if s.tied else 1,
        "tied_output": s.tied,
        "block_size": math.gcd(1024, *widths),
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit",
        "sign_widths": widths,
        "sign_values": np.random.default_rng(0).choice([-1, 1], sum(widths)).tolist(),
        "weight_names": list(inputs),
        "inverse_weight_names": ["token_embd.weight"],
        "gdn_v_grouped": s.arch == "qwen35",
    }
    return {f"prism.hadamard.{key}": value for key, value in keys.items()}


def metadata(name: str, s: Shape) -> dict[str, object]:
    model: dict[str, object] = {
        "block_count": s.layers,
        "context_length": 32768,
        "embedding_length": s.hidden,
        "feed_forward_length": s.ffn,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.key_length": s.head_dim,
        "attention.value_length": s.head_dim,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
    }
    if s.experts:
        model |= {"expert_count": s.experts, "expert_used_count": s.experts_used, "expert_feed_forward_length": s.ffn}
    if s.arch == "qwen35":
        model |= {
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "full_attention_interval": 4,
            "ssm.conv_kernel": 4,
            "ssm.state_size": DELTA_DIM,
            "ssm.group_count": s.delta_k_heads,
            "ssm.time_step_rank": s.delta_v_heads,
            "ssm.inner_size": DELTA_DIM * s.delta_v_heads,
        }
    tokens, merges = vocabulary(s.vocab)
    return {
        "general.architecture": s.arch,
        "general.name": f"{name} (random weights)",
        **{f"{s.arch}.{key}": value for key, value in model.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [1] * (s.vocab - len(SPECIALS)) + [3] * len(SPECIALS),
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.bos_token_id": s.vocab - 3,
        "tokenizer.ggml.eos_token_id": s.vocab - 1,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": CHATML,
    }


def text(value: str) -> bytes:
    data = value.encode()
    return struct.pack("<Q", len(data)) + data


def typed(value: object) -> bytes:
    if isinstance(value, bool):
        return struct.pack("<I?", 7, value)
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    if isinstance(value, float):
        return struct.pack("<If", 6, value)
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    assert isinstance(value, list)
    if isinstance(value[0], str):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(text, value))
    return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)


def write(path: str, keys: dict[str, object], table: list[Tensor], data: Callable[[Tensor], np.ndarray]) -> None:
    offset = 0
    with open(path, "wb") as out:
        out.write(b"GGUF" + struct.pack("<IQQ", 3, len(table), len(keys)))
        for key, value in keys.items():
            out.write(text(key) + typed(value))
        for tensor_name, dims, kind in table:
            type_id, block, size = TYPES[kind]
            out.write(text(tensor_name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, type_id, offset))
            offset += int(np.prod(dims)) // block * size
            offset += -offset % ALIGNMENT
        for tensor in table:
            out.write(bytes(-out.tell() % ALIGNMENT))
            out.write(np.ascontiguousarray(data(tensor)).data)
        out.write(bytes(-out.tell() % ALIGNMENT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("type", choices=TYPES)
    parser.add_argument("output")
    parser.add_argument("--layers", type=int, help="keep only this many layers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rotated", action="store_true", help="declare a Hadamard rotation, as Bonsai 2 does")
    args = parser.parse_args()
    if args.rotated and (args.type == "F32" or SHAPES[args.shape].experts):
        parser.error("--rotated needs a quantised type and a shape without experts")
    shape = replace(SHAPES[args.shape], layers=args.layers or SHAPES[args.shape].layers, rotated=args.rotated)
    table, rng = list(tensors(shape, args.type)), np.random.default_rng(args.seed)
    keys = metadata(args.shape, shape) | (rotation(shape, table) if shape.rotated else {})
    write(args.output, keys, table, lambda tensor: random_weights(rng, tensor))


if __name__ == "__main__":
    main()
