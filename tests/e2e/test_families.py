"""Each family and each tensor type on a small random model, against transformers and llama.cpp."""

import json

import llama_oracle
import numpy as np
import pytest
import torch
import transformers
from gguf_files import PACKINGS, pack_matrices, read_gguf, stored_types, write_gguf
from safetensors.torch import load_file, save_file
from small_models import (
    F16_ROUNDING,
    INT8_ROUNDING,
    MISTAKE,
    TOKENS,
    distance,
    edit_config,
    onebit_logits,
    random_model,
    save,
    transformers_logits,
)
from transformers.integrations import bitnet

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES = {
    "llama": ("llama", {}),
    "llama tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 4, "rms_norm_eps": 1e-3}),
    "llama biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama llama3": ("llama", {"rope_parameters": {**LLAMA3, "original_max_position_embeddings": 64}}),
    "llama linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
    "qwen2": ("qwen2", {"rope_parameters": {"rope_theta": 1e6}}),
    "qwen3": ("qwen3", {"head_dim": 128}),
    "qwen3 yarn": (
        "qwen3",
        {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}},
    ),
    "bitnet-b1.58": ("bitnet", {"tie_word_embeddings": True}),
}


def family_model(name):
    family, settings = FAMILIES[name]
    return random_model(family, **json.loads(json.dumps(settings)))  # transformers edits what it is given


@pytest.fixture
def convert(onebit, tmp_path):
    def run(source, *options):
        onebit("convert", source, "-o", tmp_path / "model.gguf", *options)
        return tmp_path / "model.gguf"

    return run


@pytest.fixture
def assert_agrees(build):
    """Checks the reference kernels to `limit`, and the default ones, which may round activations, to `fast_limit`."""

    def check(path, expected, limit=F16_ROUNDING, fast_limit=INT8_ROUNDING):
        exact, fast = (distance(onebit_logits(build, path, isa=isa), expected) for isa in ("reference", None))
        print(f"reference {exact:.5f}, default kernels {fast:.5f}")
        assert exact < limit
        assert fast < fast_limit

    return check


@pytest.mark.parametrize("name", FAMILIES)
def test_family_agrees_with_transformers(convert, assert_agrees, tmp_path, name):
    model = family_model(name)
    assert_agrees(convert(save(model, tmp_path / "source")), transformers_logits(model), fast_limit=F16_ROUNDING)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "bitnet-b1.58"])  # llama.cpp lacks it
def test_llama_cpp_reads_the_family_as_transformers_does(convert, tmp_path, name):
    model = family_model(name)
    theirs = llama_oracle.logits(convert(save(model, tmp_path / "source")), TOKENS)
    assert distance(theirs, transformers_logits(model)) < F16_ROUNDING


@pytest.mark.parametrize(
    "name, family, mistake",
    [
        ("llama llama3", "llama", {}),
        ("llama linear", "llama", {}),
        ("qwen2", "qwen2", {}),
        ("qwen3 yarn", "qwen3", {}),
        ("qwen3 yarn", "qwen3", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
        ("bitnet-b1.58", "bitnet", {"tie_word_embeddings": True, "hidden_act": "silu"}),
    ],
)
def test_the_models_expose_a_wrong_rope_or_activation(name, family, mistake):
    right, wrong = family_model(name), random_model(family, **mistake)
    assert all(torch.equal(*pair) for pair in zip(right.parameters(), wrong.parameters(), strict=True))
    assert distance(transformers_logits(wrong), transformers_logits(right)) > MISTAKE


def quantise_as_bitnet(model, folder, linear_class, mode):
    """Swaps in transformers' BitNet layers, and saves the weights as such a model's publisher would."""
    save(model, folder)
    stored, loaded = load_file(folder / "model.safetensors"), model.state_dict()
    for name in [name for name in stored if name.endswith("proj.weight")]:
        loaded[name] = (master := stored[name].bfloat16()).float()
        stored[name] = master
        if mode == "offline":
            scale = master.float().abs().mean()
            ternary = (master / scale).round().clamp(-1, 1).float()
            stored[name] = bitnet.pack_weights(ternary.clone())
            stored[name + "_scale"] = (1 / scale if linear_class == "bitlinear" else scale).bfloat16().view(1)
            loaded[name] = stored[name] if linear_class == "bitlinear" else ternary
            loaded[name + "_scale"] = stored[name + "_scale"].float()
    save_file(stored, folder / "model.safetensors")

    settings = transformers.BitNetQuantConfig(linear_class=linear_class, quantization_mode=mode)
    edit_config(folder, quantization_config=settings.to_dict())
    bitnet.replace_with_bitnet_linear(model, ["lm_head"], settings)
    model.load_state_dict(loaded, assign=True)


@pytest.fixture
def bitnet_logits(monkeypatch):
    """transformers' logits with its layers' weight arithmetic, but without their int8 rounding of activations."""
    monkeypatch.setattr(bitnet.ActQuant, "apply", lambda values: values)
    monkeypatch.setattr(bitnet.BitLinear, "activation_quant", lambda _, values: (values, 1.0))
    with torch.compiler.set_stance("force_eager"):
        yield transformers_logits


@pytest.mark.parametrize(
    "family, settings, linear_class, mode",
    [
        ("bitnet", {"tie_word_embeddings": True}, "autobitlinear", "offline"),
        ("bitnet", {"tie_word_embeddings": True}, "autobitlinear", "online"),
        ("bitnet", {}, "bitlinear", "offline"),
        ("llama", {}, "bitlinear", "offline"),
        ("llama", {"attention_bias": True}, "autobitlinear", "offline"),
    ],
)
def test_bitnet_checkpoint(convert, assert_agrees, bitnet_logits, tmp_path, family, settings, linear_class, mode):
    model = random_model(family, **settings)
    quantise_as_bitnet(model, tmp_path / "source", linear_class, mode)
    path = convert(tmp_path / "source")
    assert stored_types(path)["blk.1.ffn_down.weight"] == "TQ2_0"
    assert_agrees(path, bitnet_logits(model))


def test_a_bitnets_unquantised_matrices_are_never_rounded_to_ternary(onebit, tmp_path):
    """TQ2_0 is the type that `run` converts a BitNet to."""
    folder, path, name = tmp_path / "source", tmp_path / "model.gguf", "model.layers.1.mlp.down_proj.weight"
    quantise_as_bitnet(random_model("llama"), folder, "bitlinear", "offline")
    stored = {key: tensor.clone() for key, tensor in load_file(folder / "model.safetensors").items()}
    scale = stored.pop(name + "_scale")
    save_file(stored | {name: torch.randn(256, 512)}, folder / "model.safetensors")
    assert "ruin" not in onebit("convert", folder, "-o", path, "--type", "TQ2_0").stderr
    assert [stored_types(path)[f"blk.{layer}.ffn_down.weight"] for layer in (0, 1)] == ["TQ2_0", "Q8_0"]

    almost = torch.ones(256, 512)
    almost[255] = torch.linspace(-1, 1, 512)
    save_file(stored | {name: almost, name + "_scale": scale}, folder / "model.safetensors")
    assert "marked as ternary" in onebit("convert", folder, "-o", path, status=1).stderr


def test_1bitllm_checkpoint(convert, assert_agrees, bitnet_logits, tmp_path):
    """Its class is transformers' BitNet with SiLU and online rounding, under other names."""
    folder = tmp_path / "source"
    model = random_model("bitnet", hidden_act="silu", tie_word_embeddings=True)
    quantise_as_bitnet(model, folder, "autobitlinear", "online")
    edit_config(folder, architectures=["BitnetForCausalLM"], model_type="llama", quantization_config=..., weight_bits=1)
    renamed = {
        name.replace("attn_sub_norm", "inner_attn_ln").replace("ffn_sub_norm", "ffn_layernorm"): tensor.clone()
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(renamed, folder / "model.safetensors")

    path = convert(folder)
    assert_agrees(path, bitnet_logits(model))
    assert distance(llama_oracle.logits(path, TOKENS), bitnet_logits(model)) < INT8_ROUNDING


def test_bitnet_with_scale_tensors_agrees_with_llama_cpp(convert, assert_agrees, tmp_path):
    metadata, tensors = read_gguf(convert(save(random_model("bitnet", tie_word_embeddings=True), tmp_path / "source")))
    metadata = {key.replace("bitnet-b1.58", "bitnet"): value for key, value in metadata.items()}
    metadata["general.architecture"] = "bitnet"
    random = np.random.default_rng(5)
    for name in [name for name, values in tensors.items() if name.startswith("blk.") and values.ndim == 2]:
        tensors[name] = np.sign(np.round(tensors[name] * 16))
        tensors[name.replace(".weight", ".scale")] = random.uniform(0.04, 0.1, 1).astype(np.float32)
    path = write_gguf(tmp_path / "scaled.gguf", metadata, tensors)
    assert_agrees(path, llama_oracle.logits(path, TOKENS))


@pytest.mark.parametrize("name", "F16 BF16 Q8_0 Q4_0 Q5_0 Q4_K Q5_K Q6_K Q1_0 Q2_0 TQ1_0 TQ2_0".split())
def test_llama_cpp_loads_the_type_and_agrees(convert, assert_agrees, tmp_path, name):
    if not llama_oracle.knows(name):
        pytest.skip(f"this build of llama.cpp has no {name}")
    levels = [-1, 1] if name == "Q1_0" else [-1, 0, 1] if name in PACKINGS else None
    path = convert(save(random_model("llama", levels), tmp_path / "source"), "--type", name)
    assert_agrees(path, llama_oracle.logits(path, TOKENS), F16_ROUNDING if name == "F16" else INT8_ROUNDING)


@pytest.mark.parametrize("name", PACKINGS)
def test_low_bit_packing_agrees_with_transformers_and_with_q2_0(build, convert, assert_agrees, tmp_path, name):
    """The test packs the files itself, so that onebit's decoders are checked apart from its encoders."""
    levels = [-1, 1] if name == "Q1_0" else [-1, 0, 1]
    model = random_model("qwen3", levels, None if name == "I2_S" else PACKINGS[name].weights, head_dim=64)
    metadata, tensors = read_gguf(convert(save(model, tmp_path / "source")))
    path = write_gguf(tmp_path / "packed.gguf", metadata, pack_matrices(tensors, name))
    assert_agrees(path, transformers_logits(model))

    twin = write_gguf(tmp_path / "twin.gguf", metadata, pack_matrices(tensors, "Q2_0"))
    np.testing.assert_array_equal(*(onebit_logits(build, each, isa="reference") for each in (path, twin)))
