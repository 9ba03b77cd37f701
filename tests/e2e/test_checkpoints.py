"""Folders in the many forms that transformers and sentence-transformers save, against transformers' own results."""

import json
import math

import numpy as np
import pytest
import torch
import transformers
from family_models import build_model, family_config, family_model, long_rope, randomise, yarn
from gguf_files import read_gguf
from safetensors.torch import load_file, save_file
from servers import serving
from small_models import (
    F32_ROUNDING,
    edit_config,
    onebit_logits,
    random_model,
    save,
    transformers_logits,
    worst_element,
)
from test_architectures import multimodal

SMALL = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 16}


@pytest.fixture
def convert(onebit, tmp_path):
    def run(folder, status=0):
        result = onebit("convert", folder, "-o", tmp_path / "model.gguf", status=status)
        return tmp_path / "model.gguf" if status == 0 else result.stderr

    return run


@pytest.fixture
def assert_same_logits(build, convert):
    def check(folder, model):
        logits = onebit_logits(build, convert(folder), isa="reference")
        assert worst_element(logits, transformers_logits(model)) < F32_ROUNDING

    return check


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["mistral", "qwen35", "gemma4", "lfm2", "gpt2", "mamba", "zamba2", "zaya1"])
def test_a_base_model_with_a_tied_head(assert_same_logits, folder, name):
    """AutoModel saves its tensors without the prefix, and under another class."""
    model = build_model(family_config(name, tie_word_embeddings=True))
    assert_same_logits(save(model.base_model, folder), model)


@pytest.mark.parametrize("name", ["gemma3", "qwen35"])
def test_a_multimodal_base_model(assert_same_logits, folder, name):
    config = multimodal(name)
    config.tie_word_embeddings = True
    model = randomise(transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager"))
    assert_same_logits(save(model.model, folder), model)


def test_a_tied_table_that_is_stored_only_as_the_head(assert_same_logits, folder):
    model = random_model("llama", tie_word_embeddings=True, **SMALL)
    tensors = {name: each.clone() for name, each in load_file(save(model, folder) / "model.safetensors").items()}
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    save_file(tensors, folder / "model.safetensors")
    assert_same_logits(folder, model)


@pytest.mark.parametrize("options", [{"variant": "fp16"}, {"variant": "fp16", "max_shard_size": "100KB"}, None])
def test_variants_and_doubles(assert_same_logits, folder, options):
    model = random_model("llama", **SMALL)
    save(model.double() if options is None else model, folder, **options or {})
    assert_same_logits(folder, model.float())


@pytest.mark.parametrize(
    "family, settings",
    [
        ("llama", yarn(beta_fast=4, beta_slow=2, truncate=False)),
        ("llama", yarn(attention_factor=0.9)),
        ("llama", yarn(mscale=0.7, mscale_all_dim=1.2)),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
        ("llama", {"rope_parameters": long_rope(8)}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 24, "max_window_layers": 0}),
    ],
)
def test_rope_and_window_settings(assert_same_logits, folder, family, settings):
    model = random_model(family, **SMALL, **settings)
    assert_same_logits(save(model, folder), model)


@pytest.mark.parametrize(
    "name, settings",
    [
        ("qwen3moe", {"mlp_only_layers": [0], "use_sliding_window": True, "sliding_window": 24}),
        ("qwen3moe", {"decoder_sparse_step": 2}),
        ("mamba-falcon", {"mixer_rms_eps": 0.01}),
        ("mamba-falcon", {"layer_norm_epsilon": 0.01}),
        ("deepseek2-glm", {"rms_norm_eps": 0.01}),
    ],
)
def test_dense_layers_and_separate_epsilons(assert_same_logits, folder, name, settings):
    model = build_model(family_config(name, **settings))
    assert_same_logits(save(model, folder), model)


def test_attn_factor_multiplies_yarns_magnitude(assert_same_logits, folder):
    """As in DeepSeek-R1-0528-Qwen3-8B, where it makes the magnitude 1."""
    model = random_model("qwen3", **SMALL, **yarn(attention_factor=1.0))
    edit_config(save(model, folder), **yarn(attn_factor=1 / (1 + 0.1 * math.log(16))))
    assert_same_logits(folder, model)


def test_rope_scaling_amends_gemma_3s_rope_parameters(assert_same_logits, folder):
    rope = {"sliding_attention": {"rope_type": "default"}, "full_attention": {"rope_theta": 300.0}}
    edit_config(
        save(family_model("gemma3"), folder), rope_parameters=rope, rope_scaling={"rope_type": "linear", "factor": 2.0}
    )
    assert_same_logits(folder, transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager"))


@pytest.mark.parametrize("alone", [True, False])
def test_an_adapter_is_refused_by_name(onebit, convert, folder, alone):
    folder.mkdir() if alone else save(random_model("llama", **SMALL), folder)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    save_file({"lora_A.weight": torch.ones(2, 64)}, folder / "adapter_model.safetensors")
    assert "PEFT adapter" in convert(folder, status=1)
    assert "PEFT adapter" in onebit("run", folder, "-p", "x", status=1).stderr


def test_generation_config_gives_the_sampling_keys(convert, folder):
    settings = {"temperature": 1, "top_k": 20, "top_p": 0.5, "min_p": None, "repetition_penalty": 1.25}
    (save(random_model("llama", **SMALL), folder) / "generation_config.json").write_text(json.dumps(settings))
    found = {key: value for key, value in read_gguf(convert(folder))[0].items() if ".sampling." in key}
    expected = {"temp": 1.0, "top_k": 20, "top_p": 0.5, "penalty_repeat": 1.25}
    assert found == {f"general.sampling.{key}": value for key, value in expected.items()}
    (folder / "generation_config.json").write_text('{"top_k": "many"}')
    assert "generation_config.json: 'top_k'" in convert(folder, status=1)


@pytest.mark.parametrize("mode", ["lasttoken", "mean"])
def test_an_embedding_model_without_a_head(build, onebit, convert, folder, mode):
    """As sentence-transformers saves Qwen3-Embedding-8B."""
    model = random_model("qwen3", **SMALL).model
    (save(model, folder) / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode": mode}))
    modules = [{"type": "models.Transformer", "path": ""}, {"type": "models.Pooling", "path": "1_Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    path = convert(folder)
    assert "without its LM head" in onebit("run", path, "--raw", "-p", "x", status=1).stderr
    assert "qwen3" in onebit("info", path).stdout

    tokens = json.loads(onebit("tokenize", path, "-p", "Small random models").stdout)
    states = model(torch.tensor([tokens])).last_hidden_state[0]
    expected = torch.nn.functional.normalize(states[-1] if mode == "lasttoken" else states.mean(0), dim=0)
    with serving(build, path, "--embeddings", "--isa", "reference") as server:
        reply = server.call("/v1/embeddings", {"input": "Small random models"})
    np.testing.assert_allclose(reply["data"][0]["embedding"], expected, atol=1e-4)

    (folder / "modules.json").write_text(json.dumps([*modules, {"type": "models.Dense", "path": "2_Dense"}]))
    assert "models.Dense" in convert(folder, status=1)
