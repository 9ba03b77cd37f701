"""Files and start-up, through the command line, on small files that imitate published ones."""

import json
import re
import resource
import subprocess

import gguf
import numpy as np
import pytest
import tokenizers
from gguf_files import Raw, pack_matrices, read_gguf, write_gguf
from small_models import (
    F16_ROUNDING,
    INT8_ROUNDING,
    VOCABULARY,
    distance,
    onebit_logits,
    random_model,
    save,
    transformers_logits,
)

QUESTION = "What is 14 plus 9?"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def as_gguf(onebit, model, folder):
    onebit("convert", save(model, folder), "-o", folder / "plain.gguf")
    return read_gguf(folder / "plain.gguf")


@pytest.fixture(scope="module")
def bonsai(onebit, tmp_path_factory):
    """The metadata and tensors of a ternary qwen3 with a scale for each 128 weights."""
    model = random_model("qwen3", [-1, 0, 1], 128)
    metadata, tensors = as_gguf(onebit, model, tmp_path_factory.mktemp("bonsai"))
    return metadata | {"general.file_type": 41}, tensors


@pytest.fixture(scope="module")
def bitnet_model():
    return random_model("bitnet", [-1, 0, 1], None, tie_word_embeddings=True)


@pytest.fixture(scope="module")
def bitnet(onebit, bitnet_model, tmp_path_factory):
    return as_gguf(onebit, bitnet_model, tmp_path_factory.mktemp("bitnet"))


@pytest.fixture
def answer(onebit):
    def run(path, *options):
        result = onebit("run", "-m", path, "--raw", "-p", QUESTION, "-n", 12, "--temp", 0, "--json", *options)
        return json.loads(result.stdout)["tokens"]

    return run


@pytest.fixture
def refusal(onebit):
    def run(path):
        result = onebit("run", "-m", path, "--raw", "-p", QUESTION, "-n", 1, status=1)
        assert result.stdout == ""
        return result.stderr

    return run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def test_both_layouts_of_q2_0_run_under_one_name(answer, bonsai, path):
    metadata, tensors = bonsai
    expected = answer(write_gguf(path, metadata, tensors), "--isa", "reference")
    assert len(set(expected)) > 3
    for packing in "Q2_0", "Q2_0_g128":
        assert answer(write_gguf(path, metadata, pack_matrices(tensors, packing)), "--isa", "reference") == expected


@pytest.mark.parametrize(
    "key, value, words",
    [
        ("qwen3.attention.sliding_window", 64, None),
        ("qwen3.final_logit_softcapping", 30.0, None),
        ("qwen3.expert_count", 8, None),
        ("qwen3.attention.a_key_from_the_future", 1, None),
        ("qwen3.attention.causal", False, None),
        ("qwen3.attention.temperature_scale", 0.1, None),
        ("qwen3.classifier.pooling_type", 1, None),
        ("qwen3.embedding_length_out", 64, None),
        ("qwen3.rope.scaling.alpha", 1000.0, None),
        ("qwen3.rope.scaling.type", "longrope", "longrope"),
        ("general.architecture", "rwkv7", "rwkv7"),
    ],
)
def test_other_arithmetic_is_refused_by_name(refusal, bonsai, path, key, value, words):
    metadata, tensors = bonsai
    assert (words or key) in refusal(write_gguf(path, metadata | {key: value}, tensors))


def test_unknown_tensors_and_types_are_refused_by_name(refusal, bonsai, path):
    metadata, tensors = bonsai
    extra = {"blk.0.attn_sinks.weight": np.ones(4, np.float32)}
    assert "blk.0.attn_sinks.weight" in refusal(write_gguf(path, metadata, tensors | extra))
    other = {"blk.1.ffn_up.weight": Raw(gguf.GGMLQuantizationType.Q8_K, (512, 256), bytes(512 * 292))}
    assert "blk.1.ffn_up.weight has type Q8_K" in refusal(write_gguf(path, metadata, tensors | other))


def test_bitnet_i2_s_uses_squared_relu_in_prefill_and_decode(build, bitnet, bitnet_model, path):
    metadata, tensors = bitnet
    assert not any("activation" in key for key in metadata)
    write_gguf(path, metadata, pack_matrices(tensors, "I2_S", embedding=False))
    expected = transformers_logits(bitnet_model)
    assert distance(onebit_logits(build, path, isa="reference"), expected) < F16_ROUNDING
    assert distance(onebit_logits(build, path), expected) < INT8_ROUNDING
    assert distance(onebit_logits(build, path, batch=1), expected) < INT8_ROUNDING


def test_i2_s_gives_one_answer_on_every_instruction_set(answer, bitnet, path):
    """A random model's likeliest tokens nearly tie, so this one's head prefers the token after the last."""
    metadata, tensors = bitnet
    embedding = tensors["token_embd.weight"]
    tensors = tensors | {"token_embd.weight": embedding * 16, "output.weight": np.roll(embedding, 1, axis=0)}
    write_gguf(path, metadata, pack_matrices(tensors, "I2_S", embedding=False))
    reference = answer(path, "--isa", "reference")
    assert reference == list(range(reference[0], reference[0] + 12))
    assert answer(path) == reference


def test_bitnet_with_no_pre_tokenizer_and_a_wrong_template(onebit, bitnet, path):
    question = "Name 3 rivers, it's for 2031."
    original = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=True))
    byte_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    original.pre_tokenizer = byte_level
    special = ["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    # Merges are learnt without a pattern, so that the ids show where the pattern splits.
    original.train_from_iterator([" 2031", " 3", question, LLAMA3_PATTERN, QUESTION], trainer)
    split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(LLAMA3_PATTERN), "isolated")
    original.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([split, byte_level])

    metadata, tensors = bitnet
    metadata = metadata | {
        "tokenizer.ggml.pre": None,
        "tokenizer.ggml.tokens": [original.id_to_token(i) for i in range(VOCABULARY)],
        "tokenizer.ggml.token_type": [3] * 3 + [1] * (VOCABULARY - 3),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in json.loads(original.to_str())["model"]["merges"]],
        "tokenizer.ggml.eos_token_id": 1,
        "tokenizer.chat_template": "{% for m in messages %}Human: {{ m.content }}\n\nBITNETAssistant: {% endfor %}",
    }
    # Every hidden state gets a large first element, which the LM head maps to the end-of-turn token.
    embedding, head = tensors["token_embd.weight"].copy(), np.zeros((VOCABULARY, 256), np.float32)
    embedding[:, 0], head[2, 0] = 100, np.sign(tensors["output_norm.weight"][0])
    tensors = tensors | {"token_embd.weight": embedding, "output.weight": head}
    write_gguf(path, metadata, pack_matrices(tensors, "I2_S", embedding=False))

    run = onebit("run", path, "-p", question, "-n", 8, "--temp", 0, "--json")
    result = json.loads(run.stdout)
    assert result["prompt_tokens"] == original.encode(f"<|begin_of_text|>User: {question}<|eot_id|>Assistant: ").ids
    assert (result["text"], result["finish_reason"]) == ("", "stop")
    assert run.stderr.count("correction") == 3


@pytest.mark.parametrize("packing", ["Q1_0", "Q2_0", "Q2_0_g128"])
def test_a_cut_file_gives_both_sizes(refusal, bonsai, path, packing):
    whole = write_gguf(path, bonsai[0], pack_matrices(bonsai[1], packing)).read_bytes()
    path.write_bytes(cut := whole[: len(whole) * 7 // 10])
    assert f"truncated: expected {len(whole)} bytes, but its actual size is {len(cut)}" in refusal(path)


@pytest.mark.parametrize(
    "content, words",
    [
        (b'\n<!DOCTYPE html>\n<html lang="en"><head><title>model.gguf</title>', "web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 248302272\n", "Git LFS"),
        (b"", "empty"),
        (b"Entry not found", "text"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
    ],
)
def test_another_kind_of_file_is_named(refusal, path, content, words):
    path.write_bytes(content)
    assert words in refusal(path).replace(str(path), "")


def test_a_big_endian_file_is_named(refusal, bonsai, path):
    assert "big-endian" in refusal(write_gguf(path, *bonsai, endianess=gguf.GGUFEndian.BIG))


def test_a_set_loads_from_any_shard_and_names_a_missing_one(onebit, answer, refusal, bonsai, path):
    metadata, tensors = bonsai[0], pack_matrices(bonsai[1], "Q2_0_g128")
    write_gguf(path.with_name("fern.gguf"), metadata, tensors, split_max_tensors=7)
    shards = [path.with_name(f"fern-{number:05}-of-00004.gguf") for number in range(1, 5)]
    expected = answer(write_gguf(path, metadata, tensors))
    assert answer(shards[1]) == expected

    onebit("convert", shards[3], "-o", path)
    assert answer(path) == expected
    shards[2].unlink()
    assert f"missing: {shards[2]}" in refusal(shards[0])


def test_a_context_of_262k_is_cut_to_fit_or_refused_with_the_numbers(build, bonsai, path):
    """The KV cache would take 4 GiB, and the process is limited to 2 GiB."""
    metadata, tensors = bonsai
    tensors = {name: values for name, values in tensors.items() if not name.startswith("blk.1.")}
    tensors |= {name.replace("0", str(i)): tensors[name] for name in tensors if "blk" in name for i in range(16)}
    metadata = metadata | {"qwen3.context_length": 262144, "qwen3.block_count": 16}
    write_gguf(path, metadata, pack_matrices(tensors, "Q1_0"))

    def run(*options):
        command = [build / "bin" / "onebit", "run", path, "--raw", "-p", "a", "-n", "2", "-t", "2", "--device", "cpu"]
        return subprocess.run(
            [*command, *options],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
            capture_output=True,
            errors="replace",
            check=False,
        )

    chosen = run()
    assert chosen.returncode == 0, chosen.stderr
    assert 8192 < int(re.search(r"context: (\d+) tokens", chosen.stderr)[1]) < 131072

    refused = run("-c", "262144")
    assert (refused.returncode, refused.stdout) == (3, "")
    assert re.search(r"262144 tokens.*cache 4\.1 GiB.*iB is free", refused.stderr), refused.stderr
