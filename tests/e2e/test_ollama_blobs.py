"""Files in the layout of Ollama's converter, made from small random models, against transformers."""

import base64
import functools
import json

import gguf
import numpy as np
import pytest
import transformers
from family_models import FULL, SLIDING, build_model, family_config, family_model, saved
from gguf_files import read_gguf, write_gguf
from small_models import F32_ROUNDING, TOKENS, onebit_logits, random_model, save, transformers_logits, worst_element
from test_architectures import with_drafting_head

ONES = np.ones(8, np.float32)
TOWER = {"v.blk.0.ln1.weight": ONES, "mm.norm.weight": ONES}


class Blob:
    """A converted model, to be rewritten as Ollama would have written it."""

    def __init__(self, onebit, folder):
        self.original = folder / "original.gguf"
        onebit("convert", folder, "-o", self.original)
        self.keys, self.tensors = read_gguf(self.original)
        self.architecture = self.keys["general.architecture"]
        self.path = folder / "sha256-blob"

    def full(self, key):
        return key if key.startswith(("tokenizer.", "general.")) else f"{self.architecture}.{key}"

    def get(self, key):
        return self.keys[self.full(key)]

    def set(self, changes):
        self.keys |= {self.full(key): value for key, value in changes.items()}

    def move(self, moves):
        for old, new in moves.items():
            self.keys[self.full(new)] = self.keys.pop(self.full(old))

    def rename(self, old, new):
        assert any(old in name for name in self.tensors)
        self.tensors = {name.replace(old, new): values for name, values in self.tensors.items()}

    def write(self):
        return write_gguf(self.path, self.keys, self.tensors)


def llama(blob):
    blob.set({"attention.head_dim": 32, "rope.dimension_count": 256 // 4})


def gemma3(blob):
    absent = ["attention.layer_norm_rms_epsilon", "attention.sliding_window_pattern", "attention.scale"]
    absent += ["rope.freq_base", "rope.freq_base_swa", "rope.scaling.type", "rope.scaling.factor"]
    blob.set(dict.fromkeys(absent) | {"mm.tokens_per_image": 256, "vision.block_count": 27})
    for key, extra in ("tokenizer.ggml.tokens", "<image_soft_token>"), ("tokenizer.ggml.token_type", 4):
        blob.set({key: [*blob.get(key), extra]})
    blob.tensors |= TOWER


def gemma3_1b(blob):
    blob.move({"rope.freq_base": "rope.global.freq_base", "rope.freq_base_swa": "rope.local.freq_base"})
    blob.set({"final_logit_softcapping": 30.0})


def gemma4(blob):
    blob.rename("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")
    for name in [name for name in blob.tensors if "gate_up_exps" in name]:
        for part, values in zip(("gate", "up"), np.split(blob.tensors.pop(name), 2, axis=1), strict=True):
            blob.tensors[name.replace("gate_up", part)] = np.ascontiguousarray(values)
    blob.set({"vision.block_count": 16, "audio.block_count": 12})
    blob.tensors |= TOWER | {"a.conv1d.0.weight": ONES, "model.vision_tower.std_bias": ONES}


def qwen35(blob):
    blob.rename("ssm_dt.bias", "ssm_dt")
    blob.set({"attention.head_count_kv": [0, 2, 0], "attention.recurrent_layers": None})
    blob.set({"full_attention_interval": None, "rope.mrope_interleaved": True, "ssm.v_head_reordered": True})
    blob.set(dict.fromkeys(["rope.dimension_sections", "rope.mrope_section", "mrope_sections"], [3, 3, 2]))
    blob.set({"image_token_id": 5, "vision_start_token_id": 6, "vision_end_token_id": 7, "vision.block_count": 12})
    blob.tensors |= TOWER


def qwen35moe(blob):
    qwen35(blob)
    blob.set({"feed_forward_length": 0, "expert_weights_norm": None, "norm_top_k_prob": True})
    blob.tensors |= {"mtp.fc.weight": ONES, "mtp.layers.0.mlp.experts.0.up_proj.weight": ONES}


def mistral3(blob):
    blob.move({"attention.temperature_scale": "rope.scaling_beta"})
    blob.set(
        {f"rope.scaling.yarn_{name}": None for name in ("beta_fast", "beta_slow", "log_multiplier", "attn_factor")}
    )
    yarn = {"beta_fast": 4.0, "beta_slow": 0.5, "mscale": 1.0, "mscale_all_dim": 1.0}
    blob.set({f"rope.scaling.{name}": value for name, value in yarn.items()})
    blob.set({"image_token_index": 10, "spatial_merge_size": 2, "mm.projector_bias": False})
    blob.set({"tokenizer.ggml.pre": "default", "vision.block_count": 24})
    blob.tensors |= TOWER


def lfm2(blob):
    blob.rename("token_embd_norm", "output_norm")
    blob.set({"feed_forward_length": 12288, "tokenizer.ggml.pre": "default"})


def glm(blob):
    sizes = {"key_length": 64, "value_length": 64, "key_length_mla": 96, "value_length_mla": 64, "head_count_kv": 4}
    blob.set({f"attention.{name}": size for name, size in sizes.items()} | {"general.architecture": "glm4moelite"})
    blob.keys = {key.replace("deepseek2.", "glm4moelite."): value for key, value in blob.keys.items()}


def gemma3_model(layers, context, full, local):
    ropes = {FULL: {"rope_type": "default", **full}, SLIDING: {"rope_type": "default", "rope_theta": local}}
    kinds = [FULL if i % 6 == 5 else SLIDING for i in range(layers)]
    settings = {"layer_types": kinds, "rope_parameters": ropes, "max_position_embeddings": context}
    return build_model(family_config("gemma3", num_hidden_layers=layers, **settings))


def mistral3_model():
    rope = family_config("mistral3").rope_parameters | {"beta_fast": 4.0, "beta_slow": 0.5}
    return build_model(family_config("mistral3", rope_parameters=rope))


# Each rewrite, with its model or the name of one in family_models.py.
MODELS = {
    llama: lambda: random_model("llama", head_dim=32),
    gemma3: lambda: gemma3_model(6, 131072, {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6}, 1e4),
    gemma3_1b: lambda: gemma3_model(26, 32768, {"rope_theta": 3e3}, 500.0),
    gemma4: "gemma4-moe",
    qwen35: "qwen35",
    qwen35moe: "qwen35moe",
    mistral3: mistral3_model,
    lfm2: "lfm2",
    glm: "deepseek2-glm",
}


@pytest.fixture(scope="module")
def made(onebit, tmp_path_factory):
    @functools.cache
    def make(rewrite):
        source, folder = MODELS[rewrite], tmp_path_factory.mktemp("blob")
        model = family_model(source) if isinstance(source, str) else source()
        blob = Blob(onebit, saved(source, folder) if isinstance(source, str) else save(model, folder))
        rewrite(blob)
        blob.write()
        return model, blob

    return make


@pytest.mark.parametrize("rewrite", MODELS, ids=lambda each: each.__name__)
def test_logits_equal_those_of_transformers(build, onebit, made, tmp_path, rewrite):
    model, blob = made(rewrite)
    expected = transformers_logits(model)
    assert worst_element(onebit_logits(build, blob.path, isa="reference"), expected) < F32_ROUNDING
    assert "Ollama's layout" in onebit("convert", blob.path, "-o", tmp_path / "plain.gguf").stderr
    for path in blob.original, tmp_path / "plain.gguf":
        assert "correction" not in onebit("info", path).stderr


def test_the_drafting_head(build, onebit, tmp_path):
    expected = with_drafting_head("qwen35", tmp_path)
    blob = Blob(onebit, tmp_path)
    qwen35(blob)
    blob.set({"block_count": 3, "nextn_predict_layers": None})
    for name in blob.tensors:
        if name.startswith("blk.3.") and name.endswith("norm.weight"):
            blob.tensors[name] = blob.tensors[name] - 1
    names = {"eh_proj": "fc", "enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden"}
    for ours, theirs in (names | {"shared_head_norm": "norm"}).items():
        blob.rename(f"blk.3.nextn.{ours}", f"mtp.{theirs}")
    blob.rename("blk.3.", "mtp.layers.0.")
    assert worst_element(onebit_logits(build, blob.write(), TOKENS, isa="reference", mtp=1), expected) < F32_ROUNDING


@pytest.mark.parametrize(
    ("rewrite", "changes", "words"),
    [
        (qwen35, {"qwen35.ssm.v_head_reordered": False}, "v_head_reordered"),
        (mistral3, {"mistral3.rope.scaling.mscale": 2.0}, "mscale"),
        (llama, {"llama.attention.head_dim": 16, "llama.rope.dimension_count": 32}, "head_dim"),
    ],
)
def test_what_has_no_known_repair_is_refused(onebit, made, tmp_path, rewrite, changes, words):
    _, blob = made(rewrite)
    assert words in onebit("info", write_gguf(tmp_path / "blob", blob.keys | changes, blob.tensors), status=1).stderr


def template_of(onebit, blob, folder):
    onebit("convert", blob.path, "-o", folder / "plain.gguf")
    return gguf.GGUFReader(folder / "plain.gguf").fields["tokenizer.chat_template"].contents()


@pytest.mark.parametrize(
    ("rewrite", "published"),
    [
        (gemma3, "google-gemma-2-2b-it"),  # Gemma 3's, for a conversation without a system message
        (gemma4, "google-gemma-4-31B-it-interleaved"),
        (mistral3, "mistralai-Ministral-3-14B-Reasoning-2512"),
        (lfm2, "LFM2.5-Instruct"),
        (glm, "GLM-4.7-Flash"),
    ],
)
def test_a_missing_chat_template_is_supplied(onebit, made, shared_data, tmp_path, rewrite, published):
    """The prompts equal those of the maker's template, in Jinja2 and in onebit."""
    _, blob = made(rewrite)
    theirs = shared_data / "templates" / f"{published}.jinja"
    render = transformers.utils.chat_template_utils._compile_jinja_template
    sources = template_of(onebit, blob, tmp_path), theirs.read_text()
    turns = [("system", "Be brief."), ("user", " One? "), ("assistant", "1"), ("user", "Two?")][rewrite is gemma3 :]
    messages = [{"role": role, "content": text} for role, text in turns]
    for thinking in True, False:
        given = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True, "enable_thinking": thinking}
        assert len({render(source).render(messages=messages, **given) for source in sources}) == 1
    flags = ["run", blob.path, "One?", "-n", 0, "-c", 256, "--json", *(["--system", "Hm."] * (rewrite is not gemma3))]
    prompts = [
        json.loads(onebit(*flags, *more).stdout)["prompt_tokens"] for more in ([], ["--chat-template-file", theirs])
    ]
    assert prompts[0] == prompts[1]


def test_vocabularies_give_the_tokens_of_llama_cpps_files(onebit, tmp_path):
    def tokens(keys, text):
        return json.loads(onebit("tokenize", write_gguf(tmp_path / "v.gguf", keys, {}), "--no-bos", "-p", text).stdout)

    def keys(architecture, **values):
        return {"general.architecture": architecture} | {f"tokenizer.ggml.{key}": each for key, each in values.items()}

    pieces = ["a", "b", "ab", "▁", "▁ab", "<0xC3>", "<0xA9>", "<unk>"]
    spm = {"model": "llama", "tokens": pieces, "scores": [-9.0, -9.0, -1.0, -9.0, -2.0, 0.0, 0.0, 0.0]}
    assert tokens(keys("gemma3", **spm), "ab") == [4]
    assert tokens(keys("gemma3", **spm, add_padding_token=False), "ab") == [2]
    bpe = spm | {"pre": "gemma4", "merges": ["a b"], "token_type": [1] * 7 + [2]}
    assert tokens(keys("gemma4", **bpe), "ab abé") == [2, 3, 2, 5, 6]

    # A character map with one rule, from "b" to "a": a double-array trie, and then the replacements.
    trie = np.zeros(256, "<u4")
    trie[ord("b")], trie[ord("b") ^ 1] = ord("b") | 1 << 8 | 1 << 10, 1 << 31
    table = base64.b64encode(np.uint32(trie.nbytes).tobytes() + trie.tobytes() + b"a\0").decode()
    unigram = spm | {"model": "t5", "unknown_token_id": 7, "add_eos_token": False, "add_space_prefix": False}
    assert tokens(keys("bert", **unigram), "ab") == [2]
    assert tokens(keys("bert", **unigram, precompiled_charsmap=list(table)), "ab") == [0, 0]

    digits = ["1", "11", "1111"]  # Llama 3 splits numbers into threes
    words = [*digits, *(f"<{i}>" for i in range(3, 128009)), "<|eot_id|>"]
    llama3 = keys("llama", model="gpt2", tokens=words, merges=["1 1", "11 11"], add_bos_token=False)
    assert tokens(llama3, "1111") == [1, 0, 0]
