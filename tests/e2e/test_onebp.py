"""1BP files, against the gguf package and a reader and a writer in Python."""

import json
import struct

import gguf
import numpy as np
import pytest
from gguf_files import packed, read_gguf, write_gguf
from q4nx_files import TOKENS, from_bfloat, random_model, write_model

HEADER = struct.Struct("<23I100x64s")


def contents(path):
    reader = gguf.GGUFReader(path)
    keys = {key: (field.types, field.contents()) for key, field in reader.fields.items()}
    return keys, [(each.name, each.shape.tolist(), each.tensor_type, each.data.tobytes()) for each in reader.tensors]


def answer(onebit, model, *flags):
    result = onebit("run", model, "-p", "the other", "-n", 4, "--temp", 0, "--json", "--logprobs", 3, "-t", 1, *flags)
    return json.loads(result.stdout)["logprobs"]


def test_gguf_to_1bp_to_gguf_keeps_every_tensor_and_key(onebit, tmp_path):
    extra = {"general.file_type": 999, "general.tags": ["a", "ü"], "some.reals": [0.5, 2.0], "some.flag": False}
    source = write_model(tmp_path / "source.gguf", "qwen35moe", extra)
    onebit("convert", source, "-o", tmp_path / "model.1bp")
    onebit("convert", tmp_path / "model.1bp", "-o", tmp_path / "back.gguf")
    assert contents(tmp_path / "back.gguf") == contents(source)
    assert answer(onebit, tmp_path / "model.1bp") == answer(onebit, source)

    data = (tmp_path / "model.1bp").read_bytes()
    fields, tensors = HEADER.unpack_from(data), contents(source)[1]
    assert (fields[:2], fields[5:7], fields[11], fields[22]) == ((0x504231, 5), (288, 2), len(TOKENS), len(tensors))
    at, starts = HEADER.size, set()
    for name, shape, kind, weights in tensors:
        entry = struct.Struct(f"<I{len(name) + 1}sI{len(shape)}IQQI")
        *head, offset, size, quant = entry.unpack_from(data, at)
        assert head == [len(name), name.encode() + b"\0", len(shape), *shape[::-1]]
        assert (offset % 64, size, quant) == (0, len(weights), 256 + kind)
        starts.add(data.index(weights) - offset)
        at += entry.size
    assert len(starts) == 1
    assert starts.pop() % 64 == 0


@pytest.mark.parametrize("packing", ["Q2_0", "Q2_0_g128", "I2_S"])
def test_types_that_only_their_sizes_tell_apart_are_kept(onebit, tmp_path, packing):
    tensor = packed(np.random.default_rng(0).integers(-1, 2, (64, 256)) / np.float32(4), packing)
    source = write_gguf(tmp_path / "source.gguf", {}, {"a": tensor, "b": np.ones(8, np.float32)})
    onebit("convert", source, "-o", tmp_path / "model.1bp")
    onebit("convert", tmp_path / "model.1bp", "-o", tmp_path / "back.gguf")
    assert (tmp_path / "back.gguf").read_bytes() == source.read_bytes()


def random_tile(random, quant, paired):
    """Returns a random tile's bytes, and its 32 by 256 values."""

    def scales(count):
        bits = random.integers(0x3B80, 0x3C80, (32, count)).astype("<u2")
        bits = bits[:, ::2].repeat(2, axis=1) if paired else bits
        return bits.tobytes(), from_bfloat(bits)

    def codes(levels, each, count=256):
        digits = random.integers(0, levels, (32, count))
        return (digits.reshape(32, -1, each) * levels ** np.arange(each)).sum(-1).astype(np.uint8), digits

    if quant in (4, 5):
        values = random.normal(0, 0.1, (32, 256)).astype("<f2" if quant == 4 else "<f4")
        return values.tobytes(), values
    if quant == 0:
        (scale_bytes, scale), (zero_bytes, zero), (data, digits) = scales(8), scales(8), codes(16, 2)
        return scale_bytes + zero_bytes + data.tobytes(), digits * scale.repeat(32, 1) + zero.repeat(32, 1)
    if quant == 2:
        (scale_bytes, scale), (data, digits) = scales(52), codes(3, 5, 260)
        return scale_bytes + data.tobytes(), ((digits - 1) * scale.repeat(5, 1))[:, :256]
    data, digits = codes(4, 4)
    small = random.integers(1, 24, (32, 16 if quant == 8 else 8)).astype(np.uint8)
    unit = np.where(small < 8, small, (8 + small % 8) * 2.0 ** (small // 8 - 1.0))
    if quant == 8:
        blocks = np.dstack([data.reshape(32, 16, 4), small])
        return blocks.tobytes(), np.array([0, 1, -1, 0])[digits] * (unit / 512).repeat(16, 1)
    scale_bytes, scale = (small.tobytes(), unit / 1024) if quant == 7 else scales(8)
    book = np.array([-1, 0, 1, 0] if quant == 3 else [-4, -1, 1, 4])
    return scale_bytes + data.tobytes(), book[digits] * scale.repeat(32, 1)


def write_old(path, version, quant, family="qwen3", paired=False):
    """Writes a 1BP of version 1 to 4, and returns its values. In version 4 the head aliases the embedding."""
    random, index, data, values = np.random.default_rng(1), b"", b"", {}
    for name, tensor in random_model(family)[1].items():
        shape = tensor.shape
        if version == 4 and name == "output.weight":
            values[name], stored = values["token_embd.weight"], b""
        elif len(shape) == 1:
            values[name], stored = tensor, tensor.tobytes()
        else:
            grid = (shape[0] if len(shape) == 3 else 1, -(-shape[-2] // 32), -(-shape[-1] // 256))
            tiles = [random_tile(random, quant, paired) for _ in range(np.prod(grid))]
            whole = np.array([each[1] for each in tiles]).reshape(*grid, 32, 256).swapaxes(2, 3)
            values[name] = whole.reshape(grid[0], grid[1] * 32, -1)[:, : shape[-2], : shape[-1]].reshape(shape)
            stored = b"".join(each[0] for each in tiles)
        index += struct.pack(f"<I{len(name) + 1}sI{len(shape)}I", len(name), name.encode(), len(shape), *shape)
        index += struct.pack("<QQ", len(data) if stored else 0, len(stored)) + struct.pack("<I", quant) * (version > 1)
        data += stored
    base = int(np.float32(1e5).view(np.uint32)) if version >= 3 else 10**8
    sizes = [288, 2, 4, 2, 32, 96, len(TOKENS), 1024, 32, 256, 32, 1, 1, 0, base, 0, TOKENS.index("<|im_end|>")]
    header = bytearray(HEADER.pack(0x504231, version, 0, quant, 0, *sizes, len(values), b""))
    header[96] = 2  # experts used
    path.write_bytes(header + index + data)
    return values


@pytest.fixture
def original(onebit, tmp_path):
    """Makes a folder with a model's tokenizer.json and config.json, and returns the former."""

    def make(family, keys=None):
        source = write_model(tmp_path / "source.gguf", family, keys)
        onebit("convert", source, "-o", tmp_path / "original", "--format", "q4nx")
        return tmp_path / "original" / "tokenizer.json"

    return make


@pytest.mark.parametrize(("version", "quant"), [(1, 0), (2, 2), (3, 3), (4, 4), (4, 5), (2, 6), (3, 7), (4, 8)])
def test_older_versions_are_read_exactly(onebit, tmp_path, original, version, quant):
    family = "qwen3moe" if quant == 0 else "qwen3"
    expected = write_old(tmp_path / "old.1bp", version, quant, family)
    onebit("convert", tmp_path / "old.1bp", "-o", tmp_path / "new.gguf", "--tokenizer", original(family))
    metadata, found = read_gguf(tmp_path / "new.gguf")
    assert metadata[f"{family}.rope.freq_base"] == 1e5
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], np.float32(values), name)


def test_an_older_file_takes_its_tokenizer_and_settings_from_the_original(onebit, tmp_path, original):
    """The file itself cannot say that the model needs YaRN."""
    yarn = {"type": "yarn", "factor": 4.0, "original_context_length": 256}
    keys = {f"qwen3.rope.scaling.{key}": value for key, value in yarn.items()}
    tokenizer = original("qwen3", keys)
    values = write_old(tmp_path / "old.1bp", 4, 3, paired=True)
    assert "--tokenizer" in onebit("run", tmp_path / "old.1bp", "-p", "x", status=2).stderr
    assert "Q2_0" in onebit("info", tmp_path / "old.1bp", "--tokenizer", tokenizer).stdout
    twin = write_gguf(
        tmp_path / "twin.gguf", random_model("qwen3")[0] | keys, {key: np.float32(each) for key, each in values.items()}
    )
    found = answer(onebit, tmp_path / "old.1bp", "--tokenizer", tokenizer, "--isa", "reference")
    for ours, theirs in zip(found, answer(onebit, twin, "--isa", "reference"), strict=True):
        assert [each["logprob"] for each in ours] == pytest.approx([each["logprob"] for each in theirs], abs=1e-4)
    tokenizer.with_name("config.json").unlink()
    assert "config.json" in onebit("info", tmp_path / "old.1bp", "--tokenizer", tokenizer, status=2).stderr


def test_damage_is_named(onebit, tmp_path):
    path = tmp_path / "model.1bp"
    onebit("convert", write_model(tmp_path / "source.gguf", "llama"), "-o", path)
    assert "would overwrite the input" in onebit("convert", path, "-o", path, status=2).stderr
    data = path.read_bytes()
    for damaged, message in [
        (data[:-1], "truncated"),
        (data[:300], "truncated"),
        (data[:4] + b"\6" + data[5:], "version 6"),
    ]:
        path.write_bytes(damaged)
        assert message in onebit("info", path, status=1).stderr
