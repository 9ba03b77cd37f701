"""Small random GGUFs of the families that Q4NX holds, and a reader of its tiles written from their description."""

import json

import gguf
import numpy as np
from gguf_files import Raw, write_gguf
from tokenizers.pre_tokenizers import ByteLevel

FAMILIES = ["llama", "qwen2", "qwen3", "qwen3moe", "qwen35moe", "deepseek2", "minicpm"]
HIDDEN, WIDTH, HEADS, HEAD = 288, 96, 4, 32  # HIDDEN and WIDTH are not whole numbers of tiles
Q4_1, Q8_0 = gguf.GGMLQuantizationType.Q4_1, gguf.GGMLQuantizationType.Q8_0
CONTROL, ADDED = ["<|im_start|>", "<|im_end|>"], ["<think>", "</think>", "<tool_call>", "</tool_call>"]
MERGES = ["Ċ Ċ", "t h", "th e", "Ġ the"]
TOKENS = [*sorted(ByteLevel.alphabet()), *(merge.replace(" ", "") for merge in MERGES), *CONTROL, *ADDED]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def to_bfloat(values):
    """Cuts floats down to what BF16 holds."""
    return (np.asarray(values, np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)


def from_bfloat(data):
    return (np.ascontiguousarray(data).view("<u2").astype(np.uint32) << 16).view(np.float32)


def settings(family):
    keys = {
        "block_count": 2,
        "context_length": 1024,
        "embedding_length": HIDDEN,
        "feed_forward_length": WIDTH,
        "attention.head_count": HEADS,
        "attention.head_count_kv": 2,
        "attention.key_length": HEAD,
        "attention.value_length": HEAD,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": 16 if family in ("qwen35moe", "deepseek2") else HEAD,
        "rope.freq_base": 100000.0,  # above the base at which some converters stop reordering q and k
    }
    if family in ("qwen3moe", "qwen35moe", "deepseek2"):
        keys |= {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 64}
    if family == "qwen35moe":
        keys |= {"full_attention_interval": 2, "expert_shared_feed_forward_length": 64, "ssm.conv_kernel": 4}
        keys |= {"ssm.state_size": 32, "ssm.group_count": 3, "ssm.time_step_rank": 6, "ssm.inner_size": 192}
    if family == "deepseek2":
        keys |= {"attention.key_length_mla": 48, "attention.value_length_mla": 32, "attention.kv_lora_rank": 64}
        keys |= {"attention.q_lora_rank": 96, "leading_dense_block_count": 1, "expert_shared_count": 1}
        keys |= {"expert_gating_func": 2, "expert_weights_scale": 2.5, "expert_weights_norm": True}
        keys |= {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 256}
        keys |= {"rope.scaling.yarn_log_multiplier": 0.0707}
    if family == "minicpm":
        keys |= {"embedding_scale": 3.0, "residual_scale": 0.3, "logit_scale": 1.5}
        keys |= {"rope.scaling.original_context_length": 256, "rope.scaling.attn_factor": 1.25}
    return keys


def layer_shapes(family, layer):
    """The shape of each of a layer's tensors, outermost dimension first."""
    hybrid, inner = family == "qwen35moe", HEADS * HEAD
    shapes = {"attn_norm": [HIDDEN], "post_attention_norm" if hybrid else "ffn_norm": [HIDDEN]}
    if family == "deepseek2":
        shapes |= {"attn_q_a": [96, HIDDEN], "attn_q_a_norm": [96], "attn_q_b": [HEADS * 48, 96]}
        shapes |= {"attn_kv_a_mqa": [80, HIDDEN], "attn_kv_a_norm": [64], "attn_output": [HIDDEN, inner]}
        shapes |= {"attn_k_b": [HEADS, 64, 32], "attn_v_b": [HEADS, 32, 64]}
    elif hybrid and layer == 0:
        shapes |= {"attn_qkv": [384, HIDDEN], "attn_gate": [192, HIDDEN], "ssm_out": [HIDDEN, 192], "ssm_norm": [32]}
        shapes |= {"ssm_alpha": [6, HIDDEN], "ssm_beta": [6, HIDDEN], "ssm_conv1d": [384, 4]}
        shapes |= {"ssm_a": [6], "ssm_dt.bias": [6]}
    else:
        shapes |= {"attn_q": [inner * (1 + hybrid), HIDDEN], "attn_k": [64, HIDDEN], "attn_v": [64, HIDDEN]}
        shapes |= {"attn_output": [HIDDEN, inner]}
        if family == "qwen2":
            shapes |= {"attn_q.bias": [inner], "attn_k.bias": [64], "attn_v.bias": [64]}
        if family.startswith("qwen3"):
            shapes |= {"attn_q_norm": [HEAD], "attn_k_norm": [HEAD]}
    if not (family.endswith("moe") or (family == "deepseek2" and layer == 1)):
        return shapes | {"ffn_gate": [WIDTH, HIDDEN], "ffn_up": [WIDTH, HIDDEN], "ffn_down": [HIDDEN, WIDTH]}
    shapes |= {"ffn_gate_inp": [4, HIDDEN], "ffn_down_exps": [4, HIDDEN, 64]}
    shapes |= {"ffn_gate_exps": [4, 64, HIDDEN], "ffn_up_exps": [4, 64, HIDDEN]}
    if family != "qwen3moe":
        shapes |= {"ffn_gate_shexp": [64, HIDDEN], "ffn_up_shexp": [64, HIDDEN], "ffn_down_shexp": [HIDDEN, 64]}
        shapes |= {"ffn_gate_inp_shexp": [HIDDEN]} if hybrid else {"exp_probs_b.bias": [4]}
    return shapes


def random_blocks(random, shape, kind):
    """Random Q4_1 or Q8_0 blocks, with scales that BF16 holds so that a repack can keep every weight."""
    count = np.prod(shape) // 32
    scale = to_bfloat(random.uniform(0.5, 1, (count, 1)) * (0.02 if kind == Q4_1 else 0.001))
    floats = np.hstack([scale, to_bfloat(-7.5 * scale)] if kind == Q4_1 else [scale]).astype("<f2").view(np.uint8)
    codes = random.integers(0, 256, (count, 16)) if kind == Q4_1 else random.integers(-127, 128, (count, 32))
    return Raw(kind, tuple(shape), np.hstack([floats, codes.astype(np.uint8)]).tobytes())


def random_model(family, vocabulary=TOKENS):
    """Metadata, and tensors for write_gguf."""
    random = np.random.default_rng(FAMILIES.index(family))
    shapes = {"token_embd": [len(vocabulary), HIDDEN], "output": [len(vocabulary), HIDDEN], "output_norm": [HIDDEN]}
    for layer in range(2):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in layer_shapes(family, layer).items()}
    shapes |= {"llama": {"rope_freqs": [16]}, "minicpm": {"rope_factors_long": [16], "rope_factors_short": [16]}}.get(
        family, {}
    )
    tensors = {}
    for name, shape in shapes.items():
        if len(shape) == 1:
            values = to_bfloat(random.uniform(1, 2, shape) * (-1 if name.endswith("ssm_a") else 1))
        elif name.endswith(("token_embd", "gate_inp", "ssm_alpha", "ssm_beta", "ssm_conv1d")):
            values = to_bfloat(random.normal(0, 0.3, shape))
        else:
            kind = Q8_0 if family == "qwen35moe" and not name.endswith("_exps") else Q4_1
            values = random_blocks(random, shape, kind)
        tensors[name + ("" if name.endswith((".bias", "ssm_a")) else ".weight")] = values
    metadata = {"general.architecture": family, "tokenizer.chat_template": TEMPLATE}
    metadata |= {f"{family}.{key}": value for key, value in settings(family).items()}
    types = [3 if token in CONTROL else 4 if token in ADDED else 1 for token in vocabulary]
    tokenizer = {"model": "gpt2", "pre": "qwen2", "tokens": vocabulary, "token_type": types, "merges": MERGES}
    tokenizer["eos_token_id"] = TOKENS.index("<|im_end|>")
    return metadata | {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}, tensors


def write_model(path, family, keys=None):
    metadata, tensors = random_model(family)
    return write_gguf(path, metadata | (keys or {}), tensors)


def read_stored(path):
    """Each tensor of a model.q4nx as (dtype, shape, bytes)."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {
        name: (each["dtype"], each["shape"], data[start + each["data_offsets"][0] : start + each["data_offsets"][1]])
        for name, each in header.items()
    }


def write_stored(path, tensors):
    header, offset = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + len(data)]}
        offset += len(data)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(each[2] for each in tensors.values()))


def decode_tiles(data, size, across):
    """The padded matrix. Scales lie by group and then by row."""
    tiles = np.frombuffer(data, np.uint8).reshape(-1, size)

    def spread(values):
        return values.reshape(-1, 8, 32).transpose(0, 2, 1).repeat(32, axis=2)

    def nibbles(part):
        return np.stack([part & 15, part >> 4], -1)

    def by_halves(codes):
        return codes.reshape(-1, 2, 256, 16).transpose(0, 1, 3, 2).reshape(-1, 32, 256)

    if size == 5120:
        values = by_halves(nibbles(tiles[:, 1024:])) * spread(from_bfloat(tiles[:, :512]))
        values += spread(from_bfloat(tiles[:, 512:1024]))
    elif size == 6144:
        values = by_halves(nibbles(tiles[:, 2048:])) * spread(tiles[:, :1024].copy().view("<f4"))
        values += spread(tiles[:, 1024:2048].copy().view("<f4"))
    elif size == 8704:
        values = by_halves(tiles[:, 512:].view(np.int8)) * spread(from_bfloat(tiles[:, :512]))
    elif size == 4736:
        codes = nibbles(tiles[:, 512:4608]).reshape(-1, 256, 32).transpose(0, 2, 1)
        values = from_bfloat(tiles[:, 4608:4672])[..., None] * spread(tiles[:, :256]) * codes
        values += from_bfloat(tiles[:, 4672:])[..., None] * spread(tiles[:, 256:512])
    else:
        codes = (tiles[:, :2048, None] >> np.arange(0, 8, 2) & 3).reshape(-1, 32, 256) - 1
        values = codes * tiles[:, 2048:].copy().view("<f2").reshape(-1, 32, 2).repeat(128, axis=2)
    return values.reshape(-1, across, 32, 256).transpose(0, 2, 1, 3).reshape(-1, across * 256)
