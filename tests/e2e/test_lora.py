"""LoRA adapters that the real PEFT saves, against their merged weights in transformers, and against llama.cpp."""

import copy
import functools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import llama_oracle
import numpy as np
import peft
import pytest
import torch
from family_models import family_model, saved
from gguf_files import read_gguf, write_gguf
from safetensors.torch import load_file, save_file
from servers import serving
from small_models import (
    F16_ROUNDING,
    F32_ROUNDING,
    INT8_ROUNDING,
    MISTAKE,
    TOKENS,
    distance,
    onebit_logits,
    random_model,
    save,
    transformers_logits,
    worst_element,
)
from test_architectures import with_drafting_head
from test_library import Model, OnebitError, library  # noqa: F401
from test_rotation import fold_model

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PEFT's advice about tied and saved embeddings

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
LLAMA = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]
ENDS = ["embed_tokens", "lm_head"]
DELTA = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]
FAMILIES = {
    "mistral3": LLAMA,
    "mixtral": ATTENTION,
    "qwen35": LLAMA + DELTA,
    "qwen35moe": r".*(self_attn\.._proj|shared_expert\..*_proj|shared_expert_gate)",
    "deepseek2-glm": ["q_a_proj", "o_proj"],
    "granite-4": [*ATTENTION, "input_linear", "output_linear", "lm_head"],
    "minicpm": LLAMA,
    "gemma3": [*LLAMA, "embed_tokens"],
    "gemma4": "all-linear",
    "phi3": "all-linear",
    "lfm2": "all-linear",
    "gpt2": ["c_attn", "c_proj", "c_fc", "wte"],
    "mamba": ["in_proj", "x_proj", "embeddings"],
}


def adapt(model, folder, targets, seed=0, dtype=torch.float32, **settings):
    """Saves a random adapter of `model` in `folder`, and returns PEFT's model."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 6, "target_modules": targets, **settings})
    adapted = peft.get_peft_model(copy.deepcopy(model), config).eval()
    for name, weight in adapted.named_parameters():
        if "lora_" in name:
            weight.copy_(weight.normal_(0, 0.5 * weight.shape[-1] ** -0.5).to(dtype))
    adapted.save_pretrained(folder)
    weights = folder / "adapter_model.safetensors"
    save_file({name: each.to(dtype) for name, each in load_file(weights).items()}, weights)
    return adapted


def merged_logits(adapted):
    """Merging into a tied matrix would change both of its uses, so such a model runs unmerged."""
    ties = adapted.config.tie_word_embeddings and any(
        hasattr(end, "base_layer") for end in (adapted.get_input_embeddings(), adapted.get_output_embeddings())
    )
    return transformers_logits(adapted if ties else adapted.merge_and_unload())


def merged_at(model, *adapters):
    """The logits after merging each (folder, scale) in turn."""
    model = copy.deepcopy(model)
    for folder, scale in adapters:
        config = peft.LoraConfig.from_pretrained(folder)
        config.lora_alpha *= scale
        model = peft.PeftModel.from_pretrained(model, folder, config=config).merge_and_unload()
    return transformers_logits(model)


def as_gguf(folder, path, **changes):
    """Writes a Llama's adapter in the layout of llama.cpp's converter, which the next test has llama.cpp confirm."""
    names = dict(
        zip(LLAMA, ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"], strict=True)
    )
    tensors = {}
    for name, values in load_file(folder / "adapter_model.safetensors").items():
        words = name.split(".")
        if "lora_embedding" in name:
            key, values = f"token_embd.weight.lora_{name[-1].lower()}", values.T if name[-1] == "A" else values
        elif "lora_" in name:
            matrix = "output" if "lm_head" in name else f"blk.{words[4]}.{names[words[6]]}"
            key = f"{matrix}.weight.{words[-2].lower()}"
        else:
            continue
        if key.endswith(("attn_q.weight.lora_b", "attn_k.weight.lora_b")):
            values = values.reshape(-1, 2, 32, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        tensors[key] = values.contiguous().numpy()
    alpha = float(json.loads((folder / "adapter_config.json").read_text())["lora_alpha"])
    metadata = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": alpha}
    return write_gguf(path, metadata | changes, tensors)


@pytest.fixture(scope="module")
def llama(onebit, tmp_path_factory):
    """A 1-bit Llama, as F32 and as Q1_0, with two adapters of different ranks and modules."""
    root = tmp_path_factory.mktemp("lora")
    model = random_model("llama", levels=[-1.0, 1.0], run=128)
    save(model, root / "model")
    for kind in "F32", "Q1_0":
        onebit("convert", root / "model", "-o", root / f"{kind}.gguf", "--type", kind)
    adapt(model, root / "first", LLAMA + ENDS)
    adapt(model, root / "second", ["q_proj", "v_proj", "down_proj"], seed=1, r=12, lora_alpha=16)
    return SimpleNamespace(
        model=model,
        exact=root / "F32.gguf",
        one_bit=root / "Q1_0.gguf",
        first=root / "first",
        second=root / "second",
        gguf=as_gguf(root / "first", root / "first.gguf"),
        merged=functools.cache(functools.partial(merged_at, model)),
    )


@pytest.fixture
def assert_exact(build):
    def check(path, expected, *adapters):
        assert worst_element(onebit_logits(build, path, isa="reference", lora=adapters), expected) < F32_ROUNDING

    return check


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_equals_its_merged_weights(onebit, build, assert_exact, tmp_path, name):
    path = tmp_path / "model.gguf"
    onebit("convert", saved(name, tmp_path / "model"), "-o", path)
    expected = merged_logits(adapt(family_model(name), tmp_path / "lora", FAMILIES[name]))
    assert distance(transformers_logits(family_model(name)), expected) > MISTAKE
    assert_exact(path, expected, (tmp_path / "lora", 1))
    assert distance(onebit_logits(build, path, lora=[(tmp_path / "lora", 1)]), expected) < F16_ROUNDING


def test_a_gguf_adapter_equals_its_merged_weights_and_llama_cpp(build, llama, assert_exact):
    adapters = [(llama.gguf, 0.75)]
    assert_exact(llama.exact, llama.merged((llama.first, 0.75)), *adapters)
    theirs = llama_oracle.logits(llama.exact, TOKENS, lora=adapters)
    assert distance(onebit_logits(build, llama.exact, lora=adapters), theirs) < F16_ROUNDING


def test_a_file_from_llama_cpps_converter(llama, assert_exact, tmp_path):
    source = os.environ.get("LLAMA_CPP_SOURCE") or pytest.skip("set LLAMA_CPP_SOURCE to a checkout of llama.cpp")
    command = [sys.executable, "-B", f"{source}/convert_lora_to_gguf.py", llama.first, "--outtype", "f32"]
    subprocess.run([*command, "--base", llama.exact.with_name("model"), "--outfile", tmp_path / "a.gguf"], check=True)
    assert_exact(llama.exact, llama.merged((llama.first, 1)), (tmp_path / "a.gguf", 1))


def test_scaled_adapters_add_up_on_a_one_bit_base(build, llama, assert_exact):
    adapters = (llama.first, 0.5), (llama.second, -1.25)
    assert_exact(llama.one_bit, llama.merged(*adapters), *adapters)
    fast = onebit_logits(build, llama.one_bit, lora=adapters)
    assert distance(fast, llama.merged(*adapters)) < INT8_ROUNDING
    np.testing.assert_array_equal(onebit_logits(build, llama.one_bit, lora=adapters, batch=1), fast)


def test_an_adapter_at_scale_0_changes_no_bit(build, llama):
    off, first = (llama.second, 0), (llama.first, 1)
    logits = functools.partial(onebit_logits, build, llama.one_bit)
    np.testing.assert_array_equal(logits(lora=[off, (llama.first, 0)]), logits())
    np.testing.assert_array_equal(logits(lora=[off, first]), logits(lora=[first]))


@pytest.mark.parametrize("tied", [False, True])
def test_a_rotated_base_takes_the_adapter_of_its_original(onebit, assert_exact, tmp_path, tied):
    original = fold_model(tmp_path / "model", tied, "explicit")
    onebit("convert", tmp_path / "model", "-o", tmp_path / "model.gguf")
    expected = merged_logits(adapt(original, tmp_path / "lora", LLAMA + DELTA + ENDS))
    assert_exact(tmp_path / "model.gguf", expected, (tmp_path / "lora", 1))

    # A GGUF adapter has the value heads in GGUF's order, where the rotated ssm_out keeps the checkpoint's.
    expected = merged_logits(adapt(original, tmp_path / "out", ["out_proj"], lora_alpha=4))
    tensors = {}
    for name, values in load_file(tmp_path / "out" / "adapter_model.safetensors").items():
        tiled = values.view(4, 2, 2, -1).swapaxes(1, 2).reshape(4, -1) if "lora_A" in name else values
        tensors[f"blk.{name.split('.')[4]}.ssm_out.weight.{name.split('.')[-2].lower()}"] = tiled.numpy()
    metadata = {"general.architecture": "qwen35", "general.type": "adapter", "adapter.type": "lora"}
    assert_exact(tmp_path / "model.gguf", expected, (write_gguf(tmp_path / "out.gguf", metadata, tensors), 1))


def test_a_drafting_head_leaves_the_adapted_text_as_it_is(onebit, build, tmp_path):
    with_drafting_head("qwen35", tmp_path / "model")
    onebit("convert", tmp_path / "model", "-o", path := tmp_path / "model.gguf")
    expected = merged_logits(adapt(family_model("qwen35"), tmp_path / "lora", LLAMA + DELTA + ENDS))
    logits = onebit_logits(build, path, isa="reference", mtp=0, lora=[(tmp_path / "lora", 1)])
    assert worst_element(logits, expected) < F32_ROUNDING
    flags = [
        "--raw",
        "-p",
        "the measures",
        "-n",
        16,
        "--temp",
        0,
        "--json",
        "--lora",
        tmp_path / "lora",
        "--ignore-eos",
    ]
    plain, drafting = (
        json.loads(onebit("run", path, *flags, "--device", "cpu", "--no-draft-adapt", "--spec-type", kind).stdout)
        for kind in ("none", "draft-mtp")
    )
    assert drafting["tokens"] == plain["tokens"]
    assert drafting["timings"]["draft_n"] > 0


def test_a_fused_base_takes_an_adapter_of_the_parts(llama, assert_exact, tmp_path):
    metadata, tensors = read_gguf(llama.exact)
    for block in "blk.0", "blk.1":
        parts = [tensors.pop(f"{block}.attn_{part}.weight") for part in "qkv"]
        tensors[f"{block}.attn_qkv.weight"] = np.concatenate(parts)
    assert_exact(write_gguf(tmp_path / "a.gguf", metadata, tensors), llama.merged((llama.first, 1)), (llama.first, 1))


@pytest.mark.parametrize(
    "settings",
    [
        {"use_rslora": True, "dtype": torch.bfloat16, "lora_alpha": 3},
        {"dtype": torch.float16, "layers_to_transform": [1], "lora_dropout": 0.1, "task_type": "CAUSAL_LM"},
        {"rank_pattern": {"v_proj": 9}, "alpha_pattern": {"^model.layers.0.mlp.up_proj": 2, r".*\.1\.mlp.up_proj": 11}},
    ],
)
def test_pefts_settings(llama, assert_exact, tmp_path, settings):
    expected = merged_logits(adapt(llama.model, tmp_path / "lora", LLAMA, **settings))
    assert_exact(llama.exact, expected, (tmp_path / "lora" / "adapter_model.safetensors", 1))


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"use_dora": True}, "use_dora is true"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"bias": "all"}, "bias"),
        ({"lora_bias": True}, "lora_bias"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"target_parameters": ["mlp.experts.down_proj"]}, "target_parameters"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"alpha_pattern": {".*_proj": 2}}, "regular expression"),
        ({"a_later_setting": 1}, "a_later_setting"),
    ],
)
def test_other_settings_are_refused_by_name(onebit, llama, tmp_path, settings, words):
    config = shutil.copytree(llama.second, tmp_path / "lora") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    assert words in onebit("run", llama.one_bit, "--raw", "-p", "a", "--lora", config.parent, status=1).stderr


def test_adapters_that_do_not_fit_are_refused_by_name(onebit, llama, tmp_path):
    def refusal(*flags, status=1, model=llama.one_bit):
        return onebit("run", model, "--raw", "-p", "a", "-n", 1, *flags, status=status).stderr

    metadata, tensors = read_gguf(llama.gguf)
    a, b = "blk.0.attn_v.weight.lora_a", "blk.0.attn_v.weight.lora_b"

    def pair(name):
        return {f"{name}.weight.lora_a": tensors[a], f"{name}.weight.lora_b": tensors[b]}

    for keys, changed, words in [
        ({"general.architecture": "qwen3"}, tensors, "it is for 'qwen3'"),
        ({"adapter.type": "control_vector"}, tensors, "control_vector"),
        ({"adapter.alora.invocation_tokens": [1]}, tensors, "aLoRA"),
        ({}, {a: tensors[a]}, "lacks its B"),
        ({}, {a: tensors[a], b: tensors[b][:64]}, "64 outputs"),
        ({}, {a: tensors[a][:2], b: tensors[b]}, "to rank 2"),
        ({}, {a: tensors[a], b: tensors[b] * np.inf}, "not finite"),
        ({}, pair("blk.7.attn_v"), "has no blk.7.attn_v"),
        ({}, pair("blk.0.attn_norm"), "blk.0.attn_norm is not implemented"),
        ({}, {"output_norm.weight": np.ones(256, np.float32)}, "output_norm.weight"),
    ]:
        assert words in refusal("--lora", write_gguf(tmp_path / "a.gguf", metadata | keys, changed))
    assert "no LoRA adapter" in refusal("--lora", llama.exact)
    assert "there is no LoRA adapter at" in refusal("--lora", tmp_path / "absent")
    assert "adapter_config.json" in refusal("--lora", tmp_path)
    assert "--lora" in refusal(model=llama.gguf)
    assert "PATH:SCALE" in refusal("--lora-scaled", llama.gguf, status=2)
    assert "from -100 to 100" in refusal("--lora-scaled", f"{llama.gguf}:nan", status=2)


def top_logprobs(logits):
    """The likeliest tokens after the last position."""
    values, ids = torch.from_numpy(logits[-1]).log_softmax(-1).topk(3)
    return pytest.approx(dict(zip(ids.tolist(), values.tolist(), strict=True)), abs=0.01)


def complete(server, scales=None, **fields):
    body = {"prompt": TOKENS, "n_predict": 12, "temperature": 0, "n_probs": 3, "ignore_eos": True, **fields}
    body |= {} if scales is None else {"lora": [{"id": id, "scale": scale} for id, scale in scales.items()]}
    reply = server.call("/completion", body)
    steps = [{top["id"]: top["logprob"] for top in each["top_logprobs"]} for each in reply["completion_probabilities"]]
    return SimpleNamespace(steps=steps, cached=reply["timings"]["cache_n"])


def test_requests_choose_their_adapters_and_share_a_batch_but_no_cache(build, llama):
    flags = ["--lora-scaled", f"{llama.gguf}:0.5", "--lora", llama.second, "-c", 512, "-t", 1]
    with serving(build, llama.exact, *flags) as server:
        listed = [(each["id"], each["path"], each["scale"]) for each in server.call("/lora-adapters")]
        assert listed == [(0, str(llama.gguf), 0.5), (1, str(llama.second), 1)]
        choices = [{0: 0.5, 1: 1}, {0: 1}, {1: -1.25}, {0: 0}]
        alone = [complete(server, scales) for scales in choices]
        for scales, reply in zip(choices, alone, strict=True):
            adapters = [((llama.first, llama.second)[id], scale) for id, scale in scales.items()]
            assert (reply.steps[0], reply.cached) == (top_logprobs(llama.merged(*adapters)), 0)
        for default in None, {}:
            again = complete(server, default)
            assert (again.steps, again.cached) == (alone[0].steps, 64)

        # A longer request is submitted first, so that the others share steps with it and with each other.
        longer = {"prompt": [1], "n_predict": 200, "ignore_eos": True, "lora": [{"id": 1, "scale": 100}]}
        with ThreadPoolExecutor(len(choices) + 1) as pool:
            pool.submit(server.fetch, "/completion", longer)
            together = list(pool.map(lambda scales: complete(server, scales, cache_prompt=False), choices))
        assert [reply.steps for reply in together] == [reply.steps for reply in alone]
        assert server.metrics()["n_busy_slots_per_decode"] > 1

        assert server.call("/lora-adapters", [{"id": 1, "scale": -1.25}]) == {"success": True}
        assert [each["scale"] for each in server.call("/lora-adapters")] == [0, -1.25]
        assert complete(server).steps == alone[2].steps
        for bad in [{"id": 2, "scale": 1}], [{"id": 0}], [{"id": 0, "scale": 1e9}], [{"id": 0, "scale": 1}] * 2, {}:
            assert server.call("/completion", {"prompt": "a", "lora": bad}, status=400)["param"].startswith("lora")
            server.call("/lora-adapters", bad, status=400)
        assert [each["scale"] for each in server.call("/lora-adapters")] == [0, -1.25]


def test_saved_state_serves_only_the_same_adapters_and_scales(build, llama, tmp_path):
    flags = ["--lora-init-without-apply", "--slot-save-path", tmp_path, "-c", 512, "-t", 1]
    with serving(build, llama.one_bit, "--lora", f"{llama.first},{llama.second}", *flags) as server:
        assert [each["scale"] for each in server.call("/lora-adapters")] == [0, 0]
        fresh = complete(server, {1: 0.5})
        assert server.call("/slots/0?action=save", {"filename": "a"})["n_saved"] == len(TOKENS) + 11
    # The adapter has another id and another path here.
    moved = shutil.copytree(llama.second, tmp_path / "moved")
    with serving(build, llama.one_bit, "--lora", moved, "--lora", llama.first, *flags) as server:
        server.call("/slots/0?action=restore", {"filename": "a"})
        assert [complete(server, scales).cached for scales in (None, {0: 1}, {1: 0.5})] == [0, 0, 0]
        restored = complete(server, {0: 0.5})
        assert (restored.steps, restored.cached) == (fresh.steps, len(TOKENS) - 1)


def test_the_prompt_cache_and_providers_keep_adapters_apart(onebit, build, llama, tmp_path):
    def run(*flags):
        prompt = ["--raw", "-p", "qz" * 100, "-n", 2, "--temp", 0, "--json", "--logprobs", 2, "--device", "cpu"]
        result = onebit("run", llama.one_bit, *prompt, *flags)
        reply = json.loads(result.stdout)
        return reply["logprobs"], reply["timings"]["cache_n"] > 0, "other LoRA adapters" in result.stderr

    adapter = shutil.copytree(llama.second, tmp_path / "lora")
    lora, cache = ["--lora", adapter], ["--cache-dir", tmp_path / "cache"]
    expected, *_ = run(*lora, *cache)
    assert run(*lora, *cache) == (expected, True, False)
    assert not run(*cache)[1]
    provider = f"{build / 'bin' / 'onebit'} prefill {llama.one_bit} --device cpu"
    assert run(*lora, "--prefill-provider", provider) == (expected, False, True)
    assert run(*lora, "--prefill-provider", f"{provider} --lora {adapter}") == (expected, False, False)
    config = adapter / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"lora_alpha": 3}))
    assert not run(*lora, *cache)[1]


def test_the_c_library_takes_adapters_and_their_scales(onebit, library, llama):
    def run(*flags):
        prompt = ["--raw", "-p", "the measures", "-n", 12, "--temp", 0, "--json", "--ignore-eos", "--device", "cpu"]
        return json.loads(onebit("run", llama.one_bit, *prompt, *flags).stdout)["text"]

    with Model(library, llama.one_bit, device="cpu", adapters=[(llama.gguf, 0.5), (llama.second, 0)]) as model:
        generate = functools.partial(model.generate, "the measures", max_tokens=12, temperature=0, ignore_end=1)
        assert generate() == run("--lora-scaled", f"{llama.gguf}:0.5") != run()
        assert generate(adapter_scales=[0, 1]) == run("--lora", llama.second) != run()
        with pytest.raises(OnebitError, match="1 LoRA scales for 2 adapters"):
            generate(adapter_scales=[1])
