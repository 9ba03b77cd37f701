"""What `onebit convert` accepts, refuses and announces for folders that transformers saved."""

import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
from gguf_files import read_gguf, stored_types, write_gguf
from safetensors.torch import load_file, save_file
from small_models import edit_config, random_model, save

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save(random_model("llama"), tmp_path_factory.mktemp("original"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "source")


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "model.gguf"


@pytest.fixture
def refusal(onebit, output):
    """The message of a conversion that must fail and leave no file."""

    def run(source, *options):
        message = onebit("convert", source, "-o", output, *options, status=1).stderr
        assert not list(output.parent.iterdir())
        return message

    return run


@pytest.fixture
def contents(onebit, output):
    def run(source, *options):
        onebit("convert", source, "-o", output, *options)
        return output.read_bytes()

    return run


def edit_tensors(folder, changes):
    """Replaces tensors of the folder's checkpoint. One whose value is None is removed."""
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()} | changes
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, folder / "model.safetensors")


def test_shards_give_the_same_file(contents, folder):
    whole = contents(folder)
    (folder / "model.safetensors").unlink()
    save(random_model("llama"), folder, max_shard_size="1MB")
    assert len(list(folder.glob("model-*.safetensors"))) > 2
    assert contents(folder) == whole


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "default"},
        {"rope_type": "linear", "factor": 2},
        {"rope_type": "llama3", "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4},
        YARN,
    ],
)
def test_old_and_new_rope_spellings_give_the_same_file(contents, folder, rope):
    before = contents(folder)
    edit_config(folder, rope_parameters={**rope, "rope_theta": 5e5})
    new = contents(folder)
    assert new != before
    for spelling in "rope_type", "type":
        old = {spelling if key == "rope_type" else key: value for key, value in rope.items()}
        edit_config(folder, rope_parameters=..., rope_theta=500000, rope_scaling=old)
        assert contents(folder) == new


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"architectures": ["GemmaForCausalLM"]}, "GemmaForCausalLM"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"sliding_window": 64}, "sliding_window is 64"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"rope_scaling": {"type": "xpos", "factor": 2}}, 'rope_scaling.type is "xpos"'),
        ({"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ({"rope_parameters": {**YARN, "extrapolation_factor": 0.5}}, "extrapolation_factor"),
        ({"rope_parameters": {**YARN, "mscale": 0.7}}, "mscale"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, "gptq"),
        ({"quantization_config": {"quant_method": "bitnet", "use_rms_norm": True}}, "use_rms_norm"),
        ({"quantization": {"bits": 4, "group_size": 64}}, "quantization"),
        ({"hidden_size": ...}, "hidden_size is missing"),
        ({"hidden_size": "256"}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"num_key_value_heads": 4}, "k_proj.weight has shape [128, 256], but config.json implies [256, 256]"),
        ({"num_hidden_layers": 10**9}, "model.layers.2.input_layernorm.weight is missing"),
        ({"num_hidden_layers": 1}, "model.layers.1."),
        ({"attention_bias": True}, "q_proj.bias is missing"),
    ],
)
def test_config_is_refused_by_name(refusal, folder, changes, words):
    edit_config(folder, **changes)
    assert words in refusal(folder)


def test_qwen_sliding_window_counts_only_when_it_is_active(contents, tmp_path):
    folder = save(random_model("qwen2"), tmp_path / "source")
    edit_config(folder, layer_types=..., sliding_window=64, use_sliding_window=True, max_window_layers=1)
    active = contents(folder)
    edit_config(folder, use_sliding_window=False)
    unused = contents(folder)
    edit_config(folder, use_sliding_window=True, max_window_layers=2)
    assert contents(folder) == unused != active


@pytest.mark.parametrize(
    "name, tensor, words",
    [
        ("model.layers.0.self_attn.sinks", torch.ones(4), "model.layers.0.self_attn.sinks"),
        ("lm_head.weight", None, "lm_head.weight is missing"),
        ("lm_head.weight", torch.ones(320, 256).to(torch.float8_e4m3fn), "F8_E4M3"),
        ("lm_head.weight", torch.ones(320, 256).index_fill(0, torch.tensor(319), 1e5), "100000, which is too large"),
        ("model.norm.weight", torch.full([256], torch.nan), "output_norm.weight: a weight is nan"),
    ],
)
def test_tensor_is_refused_by_name(refusal, folder, name, tensor, words):
    edit_tensors(folder, {name: tensor})
    assert words in refusal(folder, "--type", "F16")


def test_a_tied_head_that_is_stored_twice_is_written_once(onebit, folder, output):
    edit_tensors(
        folder, {"lm_head.weight": load_file(folder / "model.safetensors")["model.embed_tokens.weight"].clone()}
    )
    edit_config(folder, tie_word_embeddings=True)
    onebit("convert", folder, "-o", output)
    assert "output.weight" not in stored_types(output)


def test_a_cut_checkpoint_is_reported_with_both_sizes(refusal, folder):
    whole = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(whole[:100_000])
    assert f"expected {len(whole)} bytes, but its actual size is 100000" in refusal(folder)


def test_fallback_is_announced_in_a_few_lines(onebit, tmp_path, output):
    folder = save(random_model("llama", hidden_size=192, num_hidden_layers=12), tmp_path / "source")
    message = onebit("convert", folder, "-o", output, "--type", "Q4_K").stderr
    assert "fallback to Q5_0 for 73 tensors" in message and "rows of 192" in message
    assert message.count("fallback") == 2
    assert list(stored_types(output).values()).count("Q5_0") == 73
    assert stored_types(output)["blk.0.ffn_down.weight"] == "Q4_K"


@pytest.mark.parametrize("name", ["Q1_0", "Q2_0", "TQ2_0", "PTQ1_0"])
def test_only_an_ordinary_model_is_warned_about_and_changed(onebit, folder, tmp_path, output, name):
    assert "1 or 2 bits ruins it" in onebit("convert", folder, "-o", output, "--type", name).stderr

    trained = save(random_model("qwen3", [-1, 1] if name == "Q1_0" else [-1, 0, 1]), tmp_path / "trained")
    message = onebit("convert", trained, "-o", output, "--type", name).stderr
    assert "ruin" not in message and "fallback" not in message
    onebit("convert", output, "-o", tmp_path / "back.gguf", "--type", "F32")
    expected = load_file(trained / "model.safetensors")["model.embed_tokens.weight"]
    np.testing.assert_array_equal(read_gguf(tmp_path / "back.gguf")[1]["token_embd.weight"], expected)


def test_one_ordinary_row_among_ternary_ones_is_warned_about(onebit, tmp_path, output):
    values = np.ones((1000, 256), np.float32)
    values[999] = np.linspace(-1, 1, 256)
    source = write_gguf(tmp_path / "source.gguf", {}, {"blk.0.attn_q.weight": values})
    assert "were rounded" in onebit("convert", source, "-o", output, "--type", "TQ2_0").stderr


def test_a_killed_conversion_leaves_no_file(build, smol_folder, output):
    command = [build / "bin" / "onebit", "convert", smol_folder, "-o", output, "--type", "Q4_K"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("fallback" in line for line in process.stderr)  # logged once the output is open
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not list(output.parent.glob("*.gguf"))
