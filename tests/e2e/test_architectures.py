"""Every family beyond the plain dense ones, on a small random model, against transformers and llama.cpp."""

import functools
import json
import shutil
import subprocess
from pathlib import Path

import llama_converter
import llama_oracle
import numpy as np
import pytest
import torch
import transformers
import vision_models
from family_models import FULL, MODELS, build_model, family_config, family_model, randomise, saved
from gguf_files import read_gguf, write_gguf
from safetensors.torch import load_file, save_file
from small_models import (
    F16_ROUNDING,
    F32_ROUNDING,
    INT8_ROUNDING,
    TOKENS,
    distance,
    edit_config,
    onebit_logits,
    save,
    transformers_logits,
    worst_element,
)

# What llama.cpp does not compute, or its converter does not record.
IGNORED_BY_LLAMA_CPP = {
    "mistral": "it ignores the window",
    "phi3-window": "it ignores the window",
    "zaya1-window": "it ignores the window",
    "qwen3moe-unnormalised": "it always normalises",
    "gemma2-scalar": "it takes the scale from the size of the model",
    "deepseek2-groups": "it ranks groups as V3 does",
    "zamba": "it lacks the family",
    "zamba2": "it lacks the family",
    "zamba2-plain": "it lacks the family",
}
READ_BY_LLAMA_CPP = [name for name in MODELS if name not in IGNORED_BY_LLAMA_CPP]
NOT_RECORDED = {"deepseek2-v3": "rope_interleave", "minicpm": "the original context", "gemma3": "the layers' types"}
CONVERTED_BY_LLAMA_CPP = [name for name in READ_BY_LLAMA_CPP if name != "gemma4-unified"]  # its converter lacks it
# Keys of the published configs that llama.cpp's converter needs, and transformers does not write.
AS_PUBLISHED = {
    "deepseek2-v3": {"scoring_func": "sigmoid"},
    "deepseek2-glm": {"first_k_dense_replace": 1},
    "granite-4": {"layer_types": ["attention"] * 2},
    "granitehybrid": {"layer_types": ["mamba", "attention", "mamba"]},
    "granitehybrid-dense": {"layer_types": ["mamba", "attention", "mamba"]},
    "minimax-m2": {"scoring_func": "sigmoid"},
    "nemotron_h": {
        **dict.fromkeys(["layers_block_type", "layer_types", "num_experts_per_tok", "n_routed_experts"], ...),
        "hybrid_override_pattern": "M-*-",
        "model_type": "unknown",  # or the converter has transformers add the keys of experts, and misreads the layers
        "num_hidden_layers": 4,
    },
}
# The name of llama.cpp's class, where it is not that of the architecture.
LLAMA_CPP_CLASSES = {
    "mixtral": "llama",
    "granitemoe": "granite_moe",
    "granitehybrid": "granite_hybrid",
    "glm4moe": "glm4_moe",
}


@functools.cache
def expected(name):
    return transformers_logits(family_model(name))


@pytest.fixture(scope="module")
def converted(onebit, tmp_path_factory):
    """Converts a model once. Every folder is called "model", because llama.cpp special-cases real models by name."""
    root = tmp_path_factory.mktemp("families")

    @functools.cache
    def path(name):
        onebit("convert", saved(name, root / name / "model"), "-o", root / name / "model.gguf")
        return root / name / "model.gguf"

    return path


@pytest.fixture
def assert_exact(build):
    def check(path, logits, tokens=TOKENS):
        assert worst_element(onebit_logits(build, path, tokens, isa="reference"), logits) < F32_ROUNDING

    return check


@pytest.fixture
def source(converted, tmp_path):
    """A copy of a model's folder."""
    return lambda name: shutil.copytree(converted(name).with_suffix(""), tmp_path / "model")


@pytest.fixture
def convert(onebit, tmp_path):
    def run(folder, *options):
        onebit("convert", folder, "-o", tmp_path / "model.gguf", *options)
        return tmp_path / "model.gguf"

    return run


@pytest.mark.parametrize("name", MODELS)
def test_logits_equal_those_of_transformers(build, converted, assert_exact, name):
    assert_exact(converted(name), expected(name))
    assert distance(onebit_logits(build, converted(name)), expected(name)) < F16_ROUNDING


@pytest.mark.parametrize("name", MODELS)
def test_q8_0_stays_close_and_has_the_same_bits_every_way(build, converted, convert, name):
    path = convert(converted(name), "--type", "Q8_0")
    # Rounding may send a position to another expert, so the median position is judged.
    errors = [distance(*pair) for pair in zip(onebit_logits(build, path), expected(name), strict=True)]
    assert np.median(errors) < INT8_ROUNDING
    result = subprocess.run([build / "tests" / "same_bits", path], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", READ_BY_LLAMA_CPP)
def test_llama_cpp_reads_our_file_as_transformers_does(converted, name):
    architecture = name.split("-")[0]
    architecture = LLAMA_CPP_CLASSES.get(architecture, architecture)
    if not llama_oracle.has_architecture(architecture):
        pytest.skip(f"this build of llama.cpp has no {architecture}")
    if name == "mamba2" and not llama_oracle.has_architecture("zaya1"):
        pytest.skip("older builds of llama.cpp, such as b9222, refuse mamba2 files, their own converter's included")
    assert distance(llama_oracle.logits(converted(name), TOKENS), expected(name)) < F16_ROUNDING


@pytest.fixture(scope="module")
def their_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("theirs")
    llama_converter.convert([])  # skips before the models are saved
    for name in CONVERTED_BY_LLAMA_CPP:
        edit_config(saved(name, root / name), **AS_PUBLISHED.get(name, {}))
    with_drafting_head("qwen35moe", root / "mtp")
    return root, llama_converter.convert(list(root.iterdir()))


@pytest.mark.parametrize("name", CONVERTED_BY_LLAMA_CPP)
def test_a_file_from_llama_cpps_converter(build, their_files, assert_exact, name):
    root, errors = their_files
    path = root / name / "theirs.gguf"
    assert path.exists(), errors
    if name in NOT_RECORDED:
        assert distance(onebit_logits(build, path, isa="reference"), llama_oracle.logits(path, TOKENS)) < F16_ROUNDING
    else:
        assert_exact(path, expected(name))


def test_every_class_has_a_model_here(onebit):
    decoders = [each for each in json.loads(onebit("archs", "--json").stdout) if "bert" not in each["name"]]
    tested = {type(family_model(name)).__name__ for name in MODELS} | {"MiniCPMForCausalLM"}
    tested |= {transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(multimodal(name))].__name__ for name in WRAPPERS}

    names = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    tested |= {names[name] for name in vision_models.MODELS}
    in_test_families = {f"{name}ForCausalLM" for name in ("Llama", "Qwen2", "Qwen3", "BitNet", "Bitnet")}
    assert {name for each in decoders for name in each["classes"]} == tested | in_test_families


@pytest.mark.parametrize("name", ["phi3", "minicpm"])
def test_long_rope_takes_its_short_factors_within_the_original_context(converted, assert_exact, name):
    short = transformers_logits(family_model(name), TOKENS[:60])
    assert distance(short, expected(name)[:60]) > 0.05
    assert_exact(converted(name), short, TOKENS[:60])


@pytest.mark.parametrize(
    "name, mistake",
    [
        ("mistral", {"sliding_window": 25}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma3", {"sliding_window": 23}),
        ("gemma4", {"sliding_window": 25}),
        ("zaya1-window", {"sliding_window": 25}),
        ("deepseek2-v3", {"n_group": 1}),
        ("smollm3", {"no_rope_layers": [1] * 4}),
        ("granitehybrid", {"position_embedding_type": "rope"}),
        ("deepseek2-groups", {"topk_method": "greedy"}),
        ("zamba2", {"time_step_min": 0.001}),
    ],
)
def test_the_models_expose_a_small_mistake(name, mistake):
    wrong = transformers_logits(build_model(family_config(name, **mistake)))
    assert worst_element(wrong, expected(name)) > 100 * F32_ROUNDING


TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 128}
WRAPPERS = {
    "qwen35": ("qwen3_5", QWEN_TOWER),
    "qwen35moe": ("qwen3_5_moe", QWEN_TOWER),
    "gemma3": ("gemma3", {**TOWER, "image_size": 32, "patch_size": 2}),
    "gemma4": ("gemma4", {**TOWER, "num_key_value_heads": 2, "position_embedding_size": 16}),
    "gemma4-unified": ("gemma4_unified", None),
    "mistral3": ("mistral3", {**TOWER, "model_type": "pixtral"}),
}


def multimodal(name):
    model_type, tower = WRAPPERS[name]
    text = family_config(name, pad_token_id=0).to_dict()
    return transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=tower and dict(tower))


@pytest.mark.parametrize("name", WRAPPERS)
def test_the_text_model_of_a_multimodal_checkpoint(convert, assert_exact, tmp_path, name):
    model = randomise(
        transformers.AutoModelForImageTextToText.from_config(multimodal(name), attn_implementation="eager")
    )
    assert_exact(convert(save(model, tmp_path / "source")), transformers_logits(model))


@pytest.mark.parametrize("name", ["qwen3moe", "mixtral", "deepseek2-glm", "minimax-m2", "nemotron_h_moe"])
def test_experts_stored_together_or_apart_give_the_same_file(converted, convert, source, name):
    folder = source(name)
    apart = load_file(folder / "model.safetensors")
    assert any(".experts.0." in key for key in apart)
    save_file(
        {key: each.clone() for key, each in family_model(name).state_dict().items()}, folder / "model.safetensors"
    )
    assert convert(folder).read_bytes() == converted(name).read_bytes()


@pytest.mark.parametrize(
    "name, changes",
    [
        (
            "gemma3",
            {
                "rope_parameters": ...,
                "layer_types": ...,
                "sliding_window_pattern": 2,
                "rope_local_base_freq": 500,
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            },
        ),
        ("gemma4-moe", {"per_layer_config": ..., "global_head_dim": 128, "num_global_key_value_heads": 1}),
        ("lfm2", {"layer_types": ..., "full_attn_idxs": [1], "intermediate_size": ..., "block_ff_dim": 128}),
        ("mamba2", {"time_step_limit": [0.0, float("inf")]}),
        ("zamba2", {"layers_block_type": ["hybrid", "mamba", "hybrid", "hybrid"]}),
        ("granitehybrid", AS_PUBLISHED["granitehybrid"]),
        ("nemotron_h", {**AS_PUBLISHED["nemotron_h"], "head_dim": ..., "attention_head_dim": 64}),
        ("minimax-m2", {"rope_parameters": ..., "partial_rotary_factor": ..., "rotary_dim": 32}),
        ("smollm3", {"no_rope_layers": ..., "layer_types": ...}),
        ("qwen35", {"layer_types": ..., "full_attention_interval": 2}),
        ("deepseek2-glm", {"mlp_layer_types": ..., "first_k_dense_replace": 1, "topk_method": "noaux_tc"}),
    ],
)
def test_older_spellings_give_the_same_file(converted, convert, source, name, changes):
    edit_config(folder := source(name), **changes)
    assert convert(folder).read_bytes() == converted(name).read_bytes()


@pytest.mark.parametrize(
    "name, changes, words",
    [
        ("qwen3moe", {"hidden_act": "gelu"}, "hidden_act"),
        ("qwen35", {"layer_types": ["linear_attention"]}, "one type for each layer"),
        ("qwen35", {"linear_num_key_heads": 3}, "linear_num_key_heads"),
        ("deepseek2", {"scoring_func": "sqrtsoftplus"}, "sqrtsoftplus"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma4", {"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ("granite-4", {"layer_types": ["sliding_attention", "attention"]}, "layer_types"),
        ("granitehybrid", {"position_embedding_type": "alibi"}, "position_embedding_type"),
        ("qwen3next", {"mlp_only_layers": [1]}, "mlp_only_layers"),
        ("smollm3", {"layer_types": ["sliding_attention"] * 4}, "layer_types"),
        ("minimax-m2", {"qk_norm_type": "per_head"}, "qk_norm_type"),
        ("nemotron_h", {"mlp_hidden_act": "silu"}, "mlp_hidden_act"),
        ("nemotron_h", {**AS_PUBLISHED["nemotron_h"], "hybrid_override_pattern": "M-X-"}, "hybrid_override_pattern"),
        ("zamba", {"attention_head_dim": 32}, "attention_head_dim"),
        ("phi3", {"rope_parameters": {"rope_type": "longrope", "long_factor": [1]}}, "long_factor"),
        ("mamba2", {"time_step_limit": [0.0, 0.5]}, "time_step_limit"),
        ("zaya1", {"cca_time1": 3}, "cca_time1"),
    ],
)
def test_other_arithmetic_is_refused_by_name(onebit, source, tmp_path, name, changes, words):
    edit_config(folder := source(name), **changes)
    assert words in onebit("convert", folder, "-o", tmp_path / "out.gguf", status=1).stderr


def with_drafting_head(name, folder):
    """Saves the model with a block for multi-token prediction, and returns that block's logits from position 1 on.

    transformers has no such block, so it is put together here from a model of one layer.
    """
    model, block = family_model(name), build_model(family_config(name, num_hidden_layers=1, layer_types=[FULL])).model
    parts = {"fc": torch.nn.Linear(256, 128, bias=False)}
    parts |= {f"pre_fc_norm_{side}": type(block.norm)(128) for side in ("embedding", "hidden")}
    for part in parts.values():
        part.weight.normal_(0, 0.3 if part.weight.ndim == 1 else 1 / 16)
    added = {f"mtp.{key}": each for key, each in block.state_dict().items() if "embed_tokens" not in key}
    added |= {f"mtp.{key}.weight": part.weight for key, part in parts.items()}
    tensors = load_file(saved(name, folder) / "model.safetensors") | added
    save_file({key: each.detach().clone() for key, each in tensors.items()}, folder / "model.safetensors")
    edit_config(folder, mtp_num_hidden_layers=1)

    tokens = torch.tensor([TOKENS])
    before = torch.nn.functional.pad(model.model(tokens, use_cache=False).last_hidden_state, (0, 0, 1, -1))
    sides = parts["pre_fc_norm_embedding"](model.model.embed_tokens(tokens)), parts["pre_fc_norm_hidden"](before)
    states = block(inputs_embeds=parts["fc"](torch.cat(sides, -1)), use_cache=False).last_hidden_state
    return model.lm_head(states)[0, 1:].numpy()


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe", "qwen3next"])
def test_the_drafting_head(build, converted, convert, tmp_path, name):
    drafts = with_drafting_head(name, tmp_path / "model")
    path = convert(tmp_path / "model")
    assert worst_element(onebit_logits(build, path, isa="reference", mtp=1), drafts) < F32_ROUNDING
    plain = onebit_logits(build, converted(name))
    for mtp in None, 0:
        np.testing.assert_array_equal(onebit_logits(build, path, mtp=mtp), plain)
    with pytest.raises(AssertionError, match="no block for multi-token prediction"):
        onebit_logits(build, converted(name), mtp=1)


def test_a_drafting_head_from_llama_cpps_converter(build, their_files, tmp_path):
    root, errors = their_files
    assert (root / "mtp" / "theirs.gguf").exists(), errors
    drafts = onebit_logits(build, root / "mtp" / "theirs.gguf", isa="reference", mtp=1)
    assert worst_element(drafts, with_drafting_head("qwen35moe", tmp_path)) < F32_ROUNDING


def test_other_blocks_for_multi_token_prediction_are_skipped(converted, convert, source, assert_exact, tmp_path):
    folder = source(name := "deepseek2-v3")
    tensors = {key: each.clone() for key, each in load_file(folder / "model.safetensors").items()}
    save_file({**tensors, "model.layers.2.enorm.weight": torch.ones(128)}, folder / "model.safetensors")
    assert convert(folder).read_bytes() == converted(name).read_bytes()

    metadata, tensors = read_gguf(converted(name))
    prefix = metadata["general.architecture"]
    layers = metadata[f"{prefix}.block_count"]
    metadata |= {f"{prefix}.block_count": layers + 1, f"{prefix}.nextn_predict_layers": 1}
    tensors |= {key.replace("blk.1.", f"blk.{layers}."): each for key, each in tensors.items() if "blk.1." in key}
    tensors[f"blk.{layers}.nextn.enorm.weight"] = np.ones(128, np.float32)
    assert_exact(write_gguf(tmp_path / "mtp.gguf", metadata, tensors), expected(name))


def test_joined_delta_net_matrices(converted, assert_exact, tmp_path):
    """llama.cpp's converter fuses the delta net's input matrices in pairs."""
    metadata, tensors = read_gguf(converted("qwen35"))
    for layer in "blk.0.", "blk.2.":
        for both, *parts in ("attn_qkv_gate", "attn_qkv", "attn_gate"), ("ssm_beta_alpha", "ssm_beta", "ssm_alpha"):
            tensors[f"{layer}{both}.weight"] = np.concatenate([tensors.pop(f"{layer}{part}.weight") for part in parts])
    assert_exact(write_gguf(tmp_path / "joined.gguf", metadata, tensors), expected("qwen35"))


def test_an_older_qwen3next_file(converted, assert_exact, tmp_path):
    """The first GGUFs hold the checkpoint's in_proj_qkvz as it is."""
    metadata, tensors = read_gguf(converted("qwen3next"))
    for index in 0, 2:
        del tensors[f"blk.{index}.attn_qkv.weight"], tensors[f"blk.{index}.attn_gate.weight"]
        net = family_model("qwen3next").model.layers[index].linear_attn
        tensors[f"blk.{index}.ssm_in.weight"] = net.in_proj_qkvz.weight.detach().numpy()
    assert_exact(write_gguf(tmp_path / "older.gguf", metadata, tensors), expected("qwen3next"))


def test_a_smollm3_file_without_a_pattern_skips_every_fourth_rope(converted, assert_exact, tmp_path):
    metadata, tensors = read_gguf(converted("smollm3"))
    del metadata["smollm3.attention.rope_pattern"]
    assert_exact(write_gguf(tmp_path / "older.gguf", metadata, tensors), expected("smollm3"))


def test_blackmamba(build, converted, assert_exact, tmp_path):
    """transformers lacks it, so its layers of experts are put between those of a Mamba model here."""
    mamba, (metadata, tensors) = family_model("mamba").backbone, read_gguf(converted("mamba"))
    metadata = {key.replace("mamba.", "blackmamba."): value for key, value in metadata.items()}
    settings = {"block_count": 4, "feed_forward_length": [0, 64, 0, 64], "attention.layer_norm_epsilon": 1e-5}
    settings |= {"expert_count": 4, "expert_used_count": 1, "expert_feed_forward_length": 64}
    metadata |= {f"blackmamba.{key}": value for key, value in settings.items()} | {"general.architecture": "blackmamba"}
    tensors = {key.replace("blk.1.", "blk.2."): each for key, each in tensors.items()}

    def drawn(name, *shape):
        values = torch.randn(shape) * shape[-1] ** -0.5 + name.endswith("norm.weight")
        tensors[name] = values.numpy()
        return values

    torch.manual_seed(2)
    functional, x = torch.nn.functional, mamba.embeddings(torch.tensor(TOKENS))
    for block, layer in zip(["blk.1.", "blk.3."], mamba.layers, strict=True):
        x = x + layer.mixer(layer.norm(x[None]))[0]
        rows = functional.rms_norm(x, [128], drawn(block + "attn_norm.weight", 128), 1e-5)
        router = drawn(block + "ffn_gate_inp.weight", 4, 128), drawn(block + "ffn_gate_inp.bias", 4)
        weight, chosen = functional.linear(rows, *router).sigmoid().max(-1)
        gate, up = (drawn(f"{block}ffn_{part}_exps.weight", 4, 64, 128)[chosen] for part in ("gate", "up"))
        inner = functional.gelu(gate @ rows[..., None]) * (up @ rows[..., None])
        x = x + weight[:, None] * (drawn(block + "ffn_down_exps.weight", 4, 128, 64)[chosen] @ inner)[..., 0]
    x = functional.layer_norm(x, [128], drawn("output_norm.weight", 128), drawn("output_norm.bias", 128))
    path = write_gguf(tmp_path / "blackmamba.gguf", metadata, tensors)
    assert_exact(path, (x @ mamba.embeddings.weight.T).numpy())
    result = subprocess.run([build / "tests" / "same_bits", path], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_an_older_deepseek2_file(converted, assert_exact, tmp_path):
    """An older file holds the checkpoint's kv_b_proj whole, and names no gating function."""
    metadata, tensors = read_gguf(converted("deepseek2-glm"))
    for key in "key_length", "value_length":
        metadata[f"deepseek2.attention.{key}"] = metadata.pop(f"deepseek2.attention.{key}_mla")
    del metadata["deepseek2.expert_gating_func"]
    for index, layer in enumerate(family_model("deepseek2-glm").model.layers):
        del tensors[f"blk.{index}.attn_k_b.weight"], tensors[f"blk.{index}.attn_v_b.weight"]
        tensors[f"blk.{index}.attn_kv_b.weight"] = layer.self_attn.kv_b_proj.weight.detach().numpy()
    assert_exact(write_gguf(tmp_path / "older.gguf", metadata, tensors), expected("deepseek2-glm"))


def test_a_lite_deepseek2_file_may_state_a_query_rank_that_it_does_not_use(converted, assert_exact, tmp_path):
    metadata, tensors = read_gguf(converted("deepseek2"))
    metadata["deepseek2.attention.q_lora_rank"] = 1536
    assert_exact(write_gguf(tmp_path / "lite.gguf", metadata, tensors), expected("deepseek2"))


@pytest.mark.slow
@pytest.mark.parametrize("repo", ["openai-community/gpt2", "ibm-granite/granite-4.0-350m"])
def test_real_weights(build, convert, repo):
    from huggingface_hub import hf_hub_download

    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    folder = [Path(hf_hub_download(repo, name)) for name in names][-1].parent
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        llama_oracle.__doc__ + llama_converter.__doc__
    ).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    path = convert(folder)
    logits, theirs = onebit_logits(build, path, tokens), transformers_logits(model, tokens)
    path.unlink()
    print(f"{repo}: {len(tokens)} tokens, distance {distance(logits, theirs):.1e}")
    assert max(distance(*pair) for pair in zip(logits, theirs, strict=True)) < F16_ROUNDING
