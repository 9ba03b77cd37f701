"""Q4NX folders, against the gguf and tokenizers packages and a reader of tiles in NumPy."""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_files import Raw, read_gguf, write_gguf
from q4nx_files import (
    FAMILIES,
    HIDDEN,
    Q4_1,
    TOKENS,
    decode_tiles,
    from_bfloat,
    random_model,
    read_stored,
    to_bfloat,
    write_model,
    write_stored,
)
from tokenizers import Tokenizer

UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture
def repack(onebit, tmp_path):
    def run(source, status=0):
        result = onebit("convert", source, "-o", tmp_path / "folder", "--format", "q4nx", status=status)
        return tmp_path / "folder" if status == 0 else result.stderr

    return run


@pytest.fixture
def read_back(onebit, tmp_path):
    def run(folder):
        onebit("convert", folder, "-o", tmp_path / "back.gguf")
        return read_gguf(tmp_path / "back.gguf")[1]

    return run


def logprobs(onebit, model):
    flags = ["--raw", "-p", "the other one, then", "-n", 3, "--temp", 0, "--json", "--logprobs", len(TOKENS)]
    steps = json.loads(onebit("run", model, *flags, "-t", 1, "--isa", "reference").stdout)["logprobs"]
    return np.array([[each["logprob"] for each in sorted(step, key=lambda each: each["id"])] for step in steps])


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_reads_back_element_by_element_and_answers_alike(onebit, tmp_path, read_back, family):
    source, folder = write_model(tmp_path / "source.gguf", family), tmp_path / "folder"
    log = onebit("convert", source, "-o", folder, "--format", "q4nx").stderr
    assert ("does not run on the NPU" in log) == (family in ("qwen3moe", "deepseek2", "minicpm"))
    expected, found = read_gguf(source)[1], read_back(folder)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, name)
    np.testing.assert_allclose(logprobs(onebit, folder), logprobs(onebit, source), atol=1e-4)


def test_llama_rows_go_from_adjacent_pairs_to_halves(tmp_path, repack):
    source = write_model(tmp_path / "source.gguf", "llama")
    tensors, stored = read_gguf(source)[1], read_stored(repack(source) / "model.q4nx")
    for ours, theirs, rows in [("q", "q", 128), ("k", "k", 64), ("v", "v", 64)]:
        dtype, shape, data = stored[f"model.layers.1.self_attn.{theirs}_proj.weight"]
        assert (dtype, shape) == ("I8", [rows // 32 * 2, 5120])
        expected = tensors[f"blk.1.attn_{ours}.weight"]
        if ours != "v":
            expected = expected.reshape(-1, 16, 2, HIDDEN).swapaxes(1, 2).reshape(rows, HIDDEN)
        np.testing.assert_array_equal(decode_tiles(data, 5120, 2), np.pad(expected, [(0, 0), (0, 512 - HIDDEN)]))


def test_qwen2_pads_its_feed_forward_to_512(tmp_path, repack):
    stored = read_stored(repack(write_model(tmp_path / "source.gguf", "qwen2")) / "model.q4nx")
    assert stored[UP][1] == [16 * 2, 5120]
    assert stored["model.layers.0.mlp.down_proj.weight"][1] == [9 * 2, 5120]


def test_a_hybrid_groups_its_value_heads_and_puts_queries_before_gates(tmp_path, repack):
    source = write_model(tmp_path / "source.gguf", "qwen35moe")
    tensors, stored = read_gguf(source)[1], read_stored(repack(source) / "model.q4nx")

    def grouped(values):
        return values.reshape(2, 3, -1).swapaxes(0, 1).reshape(values.shape)

    def matrix(name, columns):
        _, (_, across, size), data = stored[f"model.layer.{name}.weight"]
        return decode_tiles(data, size, across)[:, :columns]

    both = tensors["blk.0.attn_qkv.weight"]
    np.testing.assert_array_equal(
        matrix("0.linear_attn.qkv_proj", HIDDEN), np.vstack([both[:192], grouped(both[192:])])
    )
    np.testing.assert_array_equal(
        matrix("0.linear_attn.ssm_out_proj", 192), grouped(tensors["blk.0.ssm_out.weight"].T).T
    )
    queries = tensors["blk.1.attn_q.weight"].reshape(4, 2, -1).swapaxes(0, 1).reshape(-1, HIDDEN)
    np.testing.assert_array_equal(matrix("1.self_attn.q_proj", HIDDEN), queries)
    _, shape, data = stored["model.layer.0.linear_attn.ssm_alpha_proj.weight"]
    found = from_bfloat(np.frombuffer(data, np.uint8)).reshape(shape)
    np.testing.assert_array_equal(found, grouped(tensors["blk.0.ssm_alpha.weight"]).T)


def test_fused_experts_are_taken_apart(tmp_path, repack, read_back):
    metadata, tensors = random_model("qwen3moe")
    expected = read_gguf(write_gguf(tmp_path / "apart.gguf", metadata, tensors))[1]
    parts = [tensors.pop(f"blk.0.ffn_{name}_exps.weight") for name in ("gate", "up")]
    data = np.hstack([np.frombuffer(part.data, np.uint8).reshape(4, -1) for part in parts]).tobytes()
    tensors["blk.0.ffn_gate_up_exps.weight"] = Raw(parts[0].id, (4, 128, HIDDEN), data)
    found = read_back(repack(write_gguf(tmp_path / "fused.gguf", metadata, tensors)))
    for name in ("blk.0.ffn_gate_exps.weight", "blk.0.ffn_up_exps.weight"):
        np.testing.assert_array_equal(found[name], expected[name])


@pytest.mark.parametrize(("kind", "most"), [("F32", 0.09), ("Q4_0", 0.005), ("Q4_K", 0.01), ("ternary", 0)])
def test_other_types_become_tiles_of_q4_1(onebit, tmp_path, repack, read_back, kind, most):
    """Four-bit types keep their codes, so only their scales are rounded. A ternary matrix stays as it is."""
    metadata, tensors = random_model("qwen3")
    metadata["qwen3.feed_forward_length"] = 256
    random = np.random.default_rng(0)
    for name in [name for name in tensors if name.split(".")[-2] in ("ffn_up", "ffn_gate", "ffn_down")]:
        shape = (HIDDEN, 256) if "down" in name else (256, HIDDEN)
        tensors[name] = np.float32(
            random.integers(-1, 2, shape) / 32 if kind == "ternary" else random.normal(0, 0.1, shape)
        )
    source = write_gguf(tmp_path / "floats.gguf", metadata, tensors)
    if kind.startswith("Q"):
        onebit("convert", source, "-o", source := tmp_path / "source.gguf", "--type", kind)
    name = "blk.0.ffn_down.weight"
    expected, found = read_gguf(source)[1][name], read_back(repack(source))[name]
    assert np.linalg.norm(found - expected) <= most * np.linalg.norm(expected)


@pytest.mark.parametrize("size", [2176, 4736, 6144])
def test_other_kinds_of_tile_are_read(tmp_path, repack, read_back, size):
    folder = repack(write_model(tmp_path / "source.gguf", "qwen3"))
    random = np.random.default_rng(size)
    tiles = random.integers(0, 256, (6, size), np.uint8)
    scales = (2.0 ** random.integers(-12, -8, (6, 512))).astype("<f4")
    if size == 2176:
        tiles[:, :2048] &= ~(tiles[:, :2048] >> 1 & 0x55)  # avoids the reserved code 3
        tiles[:, 2048:] = scales[:, :64].astype("<f2").view(np.uint8)
    elif size == 4736:
        tiles[:, 4608:] = (to_bfloat(scales[:, :64]).view("<u4") >> 16).astype("<u2").view(np.uint8)
    else:
        tiles[:, :2048] = scales.view(np.uint8)
    write_stored(
        folder / "model.q4nx", read_stored(folder / "model.q4nx") | {UP: ("I8", [3, 2, size], tiles.tobytes())}
    )
    expected = decode_tiles(tiles.tobytes(), size, 2)[:, :HIDDEN]
    np.testing.assert_array_equal(read_back(folder)["blk.0.ffn_up.weight"], expected)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (("I8", [5, 5120], bytes(5 * 5120)), "calls for 6 tiles"),
        (("I8", [6, 8704], bytes(6 * 8704)), "which of their two orders"),
        (("I8", [6, 100], bytes(600)), "an unknown kind"),
        (("I8", [6, 5120], b"\x7f" * 6 * 5120), "has a scale of"),
        (("I8", [6, 2176], b"\x03" * 6 * 2176), "reserved ternary code"),
    ],
    ids=["count", "order", "kind", "scale", "code"],
)
def test_a_wrong_tensor_is_refused(onebit, tmp_path, repack, tensor, message):
    folder = repack(write_model(tmp_path / "source.gguf", "qwen3"))
    write_stored(folder / "model.q4nx", read_stored(folder / "model.q4nx") | {UP: tensor})
    assert message in onebit("run", folder, "-p", "x", status=1).stderr


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({"llama.attention.scale": 0.5}, {}, "llama.attention.scale"),
        ({"llama.rope.dimension_count": 16}, {"rope_freqs.weight": np.ones(8, np.float32)}, "part of each head"),
        ({}, {"blk.0.attn_q.bias": np.ones(128, np.float32)}, "tensor blk.0.attn_q.bias"),
        ({}, {"blk.1.ffn_up.weight": np.full((96, HIDDEN), np.inf, np.float32)}, "blk.1.ffn_up.weight cannot be"),
        ({}, {"blk.1.ffn_up.weight": Raw(3, (96, HIDDEN), b"\x7e" * 96 * 180)}, "blk.1.ffn_up.weight cannot be"),
    ],
)
def test_what_q4nx_cannot_express_is_refused_and_nothing_is_left(tmp_path, repack, keys, tensors, message):
    metadata, usual = random_model("llama")
    assert message in repack(write_gguf(tmp_path / "source.gguf", metadata | keys, usual | tensors), status=1)
    assert not (tmp_path / "folder").exists()


def test_another_family_is_refused(tmp_path, repack):
    metadata, tensors = random_model("llama")
    metadata = {key.replace("llama.", "granite."): value for key, value in metadata.items()}
    source = write_gguf(tmp_path / "source.gguf", metadata | {"general.architecture": "granite"}, tensors)
    assert "granite has no Q4NX form" in repack(source, status=1)


def test_another_models_folder_is_not_overwritten(tmp_path, repack):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/config.json").write_text("{}")
    assert "would be replaced" in repack(write_model(tmp_path / "source.gguf", "llama"), status=2)
    assert (tmp_path / "folder/config.json").read_text() == "{}"


def test_the_quirks_of_fastflowlms_converter_are_read(tmp_path, repack, read_back):
    """Q4_0 as signed codes with no zeros, and an unknown token in a byte-level vocabulary that lacks some bytes."""
    folder = repack(write_model(tmp_path / "source.gguf", "qwen3"))
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    del config["onebit_q4nx_version"], tokenizer["model"]["vocab"]["Ą"]
    tokenizer["model"]["unk_token"] = "<|im_start|>"
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    tile = b"\x80\x3f" * 256 + bytes(512) + b"\x7f" * 4096
    write_stored(folder / "model.q4nx", read_stored(folder / "model.q4nx") | {UP: ("I8", [6, 5120], tile * 6)})
    assert read_back(folder)["blk.0.ffn_up.weight"][:, 0].tolist() == [-1, 7] * 48


@pytest.mark.parametrize("name", ["llama-spm", "deepseek-coder"])
def test_the_written_tokenizer_gives_llama_cpps_ids(onebit, shared_data, tmp_path, repack, name):
    path = shared_data / "vocab" / f"ggml-vocab-{name}.gguf"
    fields = gguf.GGUFReader(path).fields.items()
    vocabulary = {key: field.contents() for key, field in fields if key.startswith("tokenizer.")}
    metadata, tensors = random_model("minicpm", vocabulary["tokenizer.ggml.tokens"])
    metadata = {key: value for key, value in metadata.items() if not key.startswith("tokenizer.")}
    folder = repack(write_gguf(tmp_path / "source.gguf", metadata | vocabulary, tensors))
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = path.with_suffix(".gguf.out").read_text().split("\n")
    expected = [[int(each) for each in line.split()] for line in lines[: len(texts)]]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert [tokenizer.encode(text, add_special_tokens=False).ids for text in texts] == expected
    assert json.loads(onebit("tokenize", folder, "--no-bos", "-p", texts[-1]).stdout) == expected[-1]
    if name == "llama-spm":  # as FastFlowLM's converter writes it: labelled byte-level BPE, with no merges
        steps = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
        model = {"type": "BPE", "vocab": tokenizer.get_vocab(), "merges": [], "unk_token": "<unk>"}
        (folder / "tokenizer.json").write_text(json.dumps({"pre_tokenizer": steps, "decoder": steps, "model": model}))
        found = onebit("tokenize", folder, "--no-bos", "-p", "Hello, world!").stdout
        assert json.loads(found) == expected[texts.index("Hello, world!")]


@pytest.mark.slow
def test_a_real_model_loses_little_more_than_q4_1_does(onebit, build, smol_folder, tmp_path, repack):
    """The baseline has the same matrices, with the LM head, quantised to Q4_1 by the gguf package."""
    source = tmp_path / "source.gguf"
    onebit("convert", smol_folder, "-o", source)
    metadata, tensors = read_gguf(source)
    tensors["output.weight"] = tensors["token_embd.weight"]
    for name, values in tensors.items():
        if values.ndim == 2 and name != "token_embd.weight":
            tensors[name] = Raw(Q4_1, values.shape, gguf.quantize(values, Q4_1).tobytes())

    def predictions(model):
        text = Path(__file__).parents[2] / "LICENSE"
        command = [build / "tests/dump_logits", model, tmp_path / "logits", "--text", text, "--limit", "512"]
        subprocess.run([*command, "--device", "cpu"], check=True, capture_output=True)
        logits = np.fromfile(tmp_path / "logits", np.float32).reshape(512, -1)
        logits -= logits.max(1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(1, keepdims=True))

    exact = predictions(source)
    q4_1, q4nx = (
        (np.exp(exact) * (exact - predictions(model))).sum(1).mean()
        for model in (write_gguf(tmp_path / "q4_1.gguf", metadata, tensors), repack(source))
    )
    print(f"KL divergence: Q4_1 {q4_1:.4f}, Q4NX {q4nx:.4f}")
    assert q4nx <= 1.2 * q4_1
