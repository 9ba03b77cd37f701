"""GGUF files whose keys or types mean different things by the program that wrote them."""

import json
import math

import numpy as np
import pytest
from family_models import yarn
from gguf_files import Packing, Raw, packed, read_gguf, write_gguf
from safetensors import safe_open
from small_models import F32_ROUNDING, onebit_logits, random_model, save, transformers_logits, worst_element

SMALL = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 16}
USUAL = 1 + 0.1 * math.log(16)


@pytest.fixture
def contents(onebit, tmp_path):
    def run(model):
        onebit("convert", save(model, tmp_path / "source"), "-o", tmp_path / "source.gguf")
        return read_gguf(tmp_path / "source.gguf")

    return run


@pytest.fixture
def assert_runs_as(build, tmp_path):
    def check(metadata, tensors, model):
        logits = onebit_logits(build, write_gguf(tmp_path / "model.gguf", metadata, tensors), isa="reference")
        assert worst_element(logits, transformers_logits(model)) < F32_ROUNDING

    return check


@pytest.mark.parametrize("stated, magnitude", [(1 / USUAL, 1.0), (USUAL, USUAL)])
def test_yarn_attn_factor(onebit, contents, assert_runs_as, tmp_path, stated, magnitude):
    metadata, tensors = contents(random_model("qwen3", **SMALL, **yarn()))
    metadata["qwen3.rope.scaling.yarn_attn_factor"] = stated
    assert_runs_as(metadata, tensors, random_model("qwen3", **SMALL, **yarn(attention_factor=magnitude)))

    # Q4NX keeps the meaning, also as the first release wrote it.
    folder = tmp_path / "q4nx"
    onebit("convert", tmp_path / "model.gguf", "-o", folder, "--format", "q4nx")
    config = json.loads((folder / "config.json").read_text())
    first = yarn(attention_factor=stated)["rope_parameters"]
    for scaling in config["rope_scaling"], first:
        (folder / "config.json").write_text(json.dumps(config | {"rope_scaling": scaling}))
        onebit("convert", folder, "-o", tmp_path / "back.gguf")
        multiplier = read_gguf(tmp_path / "back.gguf")[0].get("qwen3.rope.scaling.attn_factor", 1)
        assert multiplier * USUAL == pytest.approx(magnitude)


def test_any_other_yarn_attn_factor_is_refused(onebit, contents, tmp_path):
    metadata, tensors = contents(random_model("qwen3", **SMALL, **yarn()))
    path = write_gguf(tmp_path / "model.gguf", metadata | {"qwen3.rope.scaling.yarn_attn_factor": 1.0}, tensors)
    assert "yarn_attn_factor is 1" in onebit("run", path, "--raw", "-p", "x", status=1).stderr


@pytest.mark.parametrize("activation", ["silu", "relu2"])
def test_a_sentencepiece_bitnet_is_1bitllms_unless_it_says_otherwise(contents, assert_runs_as, activation):
    model = random_model("bitnet", hidden_act=activation, rope_parameters={"rope_theta": 1e4}, **SMALL)
    metadata, tensors = contents(model)
    if activation == "silu":
        del metadata["bitnet-b1.58.hidden_activation"]  # bitnet.cpp's converter does not write it
    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *(f"▁{i}" for i in range(63))]
    vocabulary = {"model": "llama", "tokens": tokens, "scores": [0.0] * 320, "token_type": [2] + [6] * 256 + [1] * 63}
    metadata = {key: value for key, value in metadata.items() if not key.startswith("tokenizer.")}
    assert_runs_as(metadata | {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}, tensors, model)


def test_norms_on_the_input_of_each_matrix(contents, assert_runs_as):
    """As in BitNet's embedding models."""
    model = random_model("qwen3", **SMALL)
    metadata, tensors = contents(model)
    for index, layer in enumerate(model.model.layers):
        matrices = {f"attn_{part}": getattr(layer.self_attn, f"{part[0]}_proj") for part in ("q", "k", "v", "output")}
        matrices |= {f"ffn_{part}": getattr(layer.mlp, f"{part}_proj") for part in ("gate", "up", "down")}
        for name, matrix in matrices.items():
            norm = type(layer.input_layernorm)(matrix.in_features)
            tensors[f"blk.{index}.{name}_norm_in.weight"] = norm.weight.normal_(1, 0.3).detach().numpy()
            matrix.register_forward_pre_hook(lambda _, inputs, norm=norm: norm(*inputs))
    assert_runs_as(metadata, tensors, model)


def pack_i2_s(values, order):
    if order == "published":
        return packed(values, "I2_S")
    if order == "on Arm":
        j = np.arange(64)
        return Raw(36, values.shape, Packing(36, 16, None, j % 16, 3 - j // 16).pack(values))
    by_fours = values.reshape(-1, 4, values.shape[1]).swapaxes(1, 2)
    return Raw(36, values.shape, Packing(36, 1, None, np.zeros(4, int), 3 - np.arange(4)).pack(by_fours))


@pytest.mark.parametrize("order", ["published", "on Arm", "without ACT_PARALLEL"])
def test_i2_s_in_another_order_is_refused(onebit, smol_folder, tmp_path, order):
    """Only trained weights show their order. These are SmolLM2's, rounded as BitNet rounds."""
    tensors = {}
    with safe_open(smol_folder / "model.safetensors", "pt") as stored:
        for layer in range(12, 16):
            for part in "up", "down":
                weights = stored.get_tensor(f"model.layers.{layer}.mlp.{part}_proj.weight")[:512, :512].float().numpy()
                ternary = np.clip(np.round(weights / np.abs(weights).mean()), -1, 1)
                tensors[f"blk.{layer}.ffn_{part}.weight"] = pack_i2_s(ternary, order)
    path = write_gguf(tmp_path / "model.gguf", {"llama.block_count": 30}, tensors)
    result = onebit("convert", path, "-o", tmp_path / "out.gguf", status=0 if order == "published" else 1)
    assert order == "published" or f"quantiser writes {order}" in result.stderr
