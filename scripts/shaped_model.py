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
    "qwen3.5-35b-a3b": Shape(
        "qwen35moe", 40, 2048, 512, 16, 2, 256, 248320, experts=256, experts_used=8, delta_k_heads=16, delta_v_heads=32
    ),
    "glm-4.7-flash": Shape("deepseek2", 47, 2048, 1536, 20, 1, 256, 154880, experts=64, experts_used=4),
    "gemma4-31b": Shape("gemma4", 60, 5376, 21504, 32, 16, 256, 262144, tied=True),
    "mamba2-7b": Shape("mamba2", 64, 4096, 0, 0, 0, 0, 32768),
}

# name: (ggml type id, weights per block, bytes per block)
TYPES = {
    "F32": (0, 1, 4),
    "Q4_0": (2, 32, 18),
    "Q8_0": (8, 32, 34),
    "Q2_K": (10, 256, 84),
    "Q3_K": (11, 256, 110),
    "Q4_K": (12, 256, 144),
    "Q5_K": (13, 256, 176),
    "Q6_K": (14, 256, 210),
    "IQ2_XXS": (16, 256, 66),
    "IQ3_XXS": (18, 256, 98),
    "IQ1_S": (19, 256, 50),
    "IQ4_XS": (23, 256, 136),
    "MXFP4": (39, 32, 17),
    "TQ1_0": (34, 256, 54),
    "TQ2_0": (35, 256, 66),
    "Q1_0": (41, 128, 18),
    "Q2_0": (42, 64, 18),
}
# name: (byte offset of the block's FP16 scale, rough magnitude of its unscaled values)
SCALE_AT = {
    "Q3_K": (108, 40),
    "Q6_K": (208, 1400),
    "Q4_0": (0, 5),
    "IQ2_XXS": (0, 50),
    "IQ3_XXS": (0, 150),
    "IQ1_S": (0, 8),
    "IQ4_XS": (0, 1300),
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
    if s.arch == "gemma4":
        yield "rope_freqs.weight", (s.head_dim,), "F32"
    layer = {"deepseek2": latent_layer, "gemma4": gemma4_layer, "mamba2": mamba2_layer}.get(s.arch, layer_tensors)
    for i in range(s.layers):
        for name, dims, kind in layer(s, i, quant):
            yield f"blk.{i}.{name}", dims, kind


def medium_mix(s: Shape) -> Iterator[Tensor]:
    """Q4_K_M: Q4_K, but Q6_K for the head and for the V and down matrices of half of the layers."""
    edge = s.layers // 8
    finer = [i for i in range(s.layers) if i < edge or i >= 7 * s.layers // 8 or (i - edge) % 3 == 2]
    names = {f"blk.{i}.{part}.weight" for i in finer for part in ("attn_v", "ffn_down", "ffn_down_exps")}
    names.add("token_embd.weight" if s.tied else "output.weight")
    for name, dims, kind in tensors(s, "Q4_K"):
        yield name, dims, "Q6_K" if name in names else kind


def layer_tensors(s: Shape, index: int, quant: str) -> Iterator[Tensor]:
    hybrid = s.delta_k_heads > 0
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
    if s.arch == "qwen35moe":
        yield "ffn_gate_inp_shexp.weight", (s.hidden,), "F32"
        yield from feed_forward(s, s.ffn, quant, "_shexp")


def feed_forward(s: Shape, width: int, quant: str, suffix: str = "", *stack: int) -> Iterator[Tensor]:
    yield f"ffn_gate{suffix}.weight", (s.hidden, width, *stack), quant
    yield f"ffn_up{suffix}.weight", (s.hidden, width, *stack), quant
    yield f"ffn_down{suffix}.weight", (width, s.hidden, *stack), quant


def latent_layer(s: Shape, index: int, quant: str) -> Iterator[Tensor]:
    for name, width in (
        ("attn_norm", s.hidden),
        ("attn_q_a_norm", 768),
        ("attn_kv_a_norm", 512),
        ("ffn_norm", s.hidden),
    ):
        yield f"{name}.weight", (width,), "F32"
    yield "attn_q_a.weight", (s.hidden, 768), quant
    yield "attn_q_b.weight", (768, s.heads * 256), quant
    yield "attn_kv_a_mqa.weight", (s.hidden, 576), quant
    yield "attn_k_b.weight", (192, 512, s.heads), "Q8_0"
    yield "attn_v_b.weight", (512, 256, s.heads), quant
    yield "attn_output.weight", (s.heads * 256, s.hidden), quant
    if index == 0:
        yield from feed_forward(s, 10240, quant)
        return
    yield "ffn_gate_inp.weight", (s.hidden, s.experts), "F32"
    yield "exp_probs_b.bias", (s.experts,), "F32"
    yield from feed_forward(s, s.ffn, quant, "_exps", s.experts)
    yield from feed_forward(s, s.ffn, quant, "_shexp")


def gemma4_layer(s: Shape, index: int, quant: str) -> Iterator[Tensor]:
    slides = (index + 1) % 6 != 0
    size, kv_heads = (s.head_dim, s.kv_heads) if slides else (2 * s.head_dim, s.kv_heads // 4)
    for name in ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"):
        yield f"{name}.weight", (s.hidden,), "F32"
    yield "attn_q.weight", (s.hidden, s.heads * size), quant
    for name in ("attn_k", "attn_v") if slides else ("attn_k",):
        yield f"{name}.weight", (s.hidden, kv_heads * size), quant
    yield "attn_output.weight", (s.heads * size, s.hidden), quant
    yield "attn_q_norm.weight", (size,), "F32"
    yield "attn_k_norm.weight", (size,), "F32"
    yield from feed_forward(s, s.ffn, quant)


def mamba2_layer(s: Shape, index: int, quant: str) -> Iterator[Tensor]:
    inner, heads, channels = 2 * s.hidden, 128, 2 * s.hidden + 2 * 8 * 128
    yield "attn_norm.weight", (s.hidden,), "F32"
    yield "ssm_in.weight", (s.hidden, inner + channels + heads), quant
    yield "ssm_conv1d.weight", (4, channels), "F32"
    yield "ssm_conv1d.bias", (channels,), "F32"
    yield "ssm_dt.bias", (heads,), "F32"
    yield "ssm_a", (1, heads), "F32"
    yield "ssm_d", (1, heads), "F32"
    yield "ssm_norm.weight", (inner // 8, 8), "F32"
    yield "ssm_out.weight", (inner, s.hidden), quant


def random_weights(rng: np.random.Generator, tensor: Tensor) -> np.ndarray:
    """Valid blocks whose rows have about unit norm, so activations stay finite."""
    name, dims, kind = tensor
    count, unit = int(np.prod(dims)), dims[0] ** -0.5
    if kind == "F32":
        if name.endswith("ssm_a"):
            return -rng.uniform(0.01, 0.2, count).astype(np.float32)
        if name.endswith("exp_probs_b.bias"):  # a bias of any size would send every token to the same experts
            return np.zeros(count, np.float32)
        if len(dims) > 1 or "gate_inp" in name:
            return np.asarray(rng.standard_normal(count) * unit, np.float32)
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
    elif kind in ("Q4_K", "Q5_K"):  # every sub-block's scale and minimum is 8, so values centre on zero
        middle, spread = (7.5, 37) if kind == "Q4_K" else (15.5, 74)
        blocks[:, :2], blocks[:, 2:4] = scales(d / spread), scales(d * middle / spread)
        blocks[:, 4:12], blocks[:, 12:16] = 8, 0x88
    elif kind == "Q2_K":
        blocks[:, :16], blocks[:, 80:82], blocks[:, 82:] = 0x88, scales(d / 9), scales(d * 1.5 / 9)
    elif kind == "MXFP4":
        blocks[:, 0] = round(127 + math.log2(unit / 3))
    elif kind in SCALE_AT:
        at, spread = SCALE_AT[kind]
        blocks[:, at : at + 2] = scales(d / spread)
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
    if s.arch == "qwen35moe":
        model["expert_shared_feed_forward_length"] = s.ffn
    if s.arch == "deepseek2":
        model |= {
            "feed_forward_length": 10240,
            "attention.key_length": 576,
            "attention.value_length": 512,
            "attention.key_length_mla": 256,
            "attention.value_length_mla": 256,
            "attention.q_lora_rank": 768,
            "attention.kv_lora_rank": 512,
            "rope.dimension_count": 64,
            "leading_dense_block_count": 1,
            "expert_shared_count": 1,
            "expert_gating_func": 2,
            "expert_weights_scale": 1.8,
            "expert_weights_norm": True,
        }
    if s.arch == "gemma4":
        slides = [(i + 1) % 6 != 0 for i in range(s.layers)]
        model |= {
            "attention.head_count_kv": [s.kv_heads if x else s.kv_heads // 4 for x in slides],
            "attention.key_length": 2 * s.head_dim,
            "attention.value_length": 2 * s.head_dim,
            "attention.key_length_swa": s.head_dim,
            "attention.value_length_swa": s.head_dim,
            "attention.sliding_window": 1024,
            "attention.sliding_window_pattern": slides,
            "embedding_length_per_layer_input": 0,
            "rope.freq_base_swa": 1e4,
            "final_logit_softcapping": 30.0,
        }
    if s.arch == "mamba2":
        kept = ("block_count", "context_length", "embedding_length", "feed_forward_length", "attention.head_count")
        model = {key: model[key] for key in kept} | {
            "attention.layer_norm_rms_epsilon": 1e-5,
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": 8,
            "ssm.time_step_rank": 128,
            "ssm.inner_size": 2 * s.hidden,
        }
    if s.delta_k_heads:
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
    if isinstance(value[0], bool):
        return struct.pack(f"<IIQ{len(value)}?", 9, 7, len(value), *value)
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
    parser.add_argument("type", choices=[*TYPES, "Q4_K_M"])
    parser.add_argument("output")
    parser.add_argument("--layers", type=int, help="keep only this many layers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rotated", action="store_true", help="declare a Hadamard rotation, as Bonsai 2 does")
    args = parser.parse_args()
    if args.rotated and (args.type == "F32" or SHAPES[args.shape].experts):
        parser.error("--rotated needs a quantised type and a shape without experts")
    shape = replace(SHAPES[args.shape], layers=args.layers or SHAPES[args.shape].layers, rotated=args.rotated)
    table = list(medium_mix(shape) if args.type == "Q4_K_M" else tensors(shape, args.type))
    rng = np.random.default_rng(args.seed)
    keys = metadata(args.shape, shape) | (rotation(shape, table) if shape.rotated else {})
    write(args.output, keys, table, lambda tensor: random_weights(rng, tensor))


if __name__ == "__main__":
    main()
