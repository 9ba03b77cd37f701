"""Decoders and encoders, against the gguf package, llama.cpp's encoders and the published low-bit layouts."""

import gguf
import llama_oracle
import numpy as np
import pytest
from gguf_files import PACKINGS, Raw, packed, read_gguf, stored_types, write_gguf

NAME = "blk.0.attn_q.weight"
SHAPE = (64, 1024)
# Where each block of a type keeps its F16 scales.
SCALES_AT = {"Q8_0": [0], "Q4_0": [0], "Q5_0": [0], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}
SCALES_AT |= {"TQ1_0": [52], "TQ2_0": [64], "Q4_1": [0, 2], "Q5_1": [0, 2], "Q2_K": [80, 82], "Q3_K": [108]}
SCALES_AT |= {f"IQ{name}": [0] for name in ("1_S", "2_XXS", "2_XS", "2_S", "3_XXS", "3_S", "4_NL", "4_XS")}
SCALES_AT |= {"IQ1_M": [], "MXFP4": []}


@pytest.fixture
def converted(onebit, tmp_path):
    def convert(tensor, type_name):
        source = write_gguf(tmp_path / "source.gguf", {}, {NAME: tensor})
        onebit("convert", source, "-o", tmp_path / f"{type_name}.gguf", "--type", type_name)
        return tmp_path / f"{type_name}.gguf"

    return convert


def random_blocks(weights, size, scales_at, rows=SHAPE[0]):
    """Any bytes at all, but finite scales: negative and subnormal ones too."""
    random = np.random.default_rng(1)
    blocks = random.integers(0, 256, (rows * SHAPE[1] // weights, size), np.uint8)
    for at in scales_at:
        high = blocks[:, at + 1]
        high[high & 0x7C == 0x7C] &= 0x83
    return blocks


def assert_same_bits(values, expected):
    np.testing.assert_array_equal(values.ravel().view(np.uint32), expected.ravel().view(np.uint32))


@pytest.mark.parametrize("name", ["F16", "BF16", *SCALES_AT])
def test_decoder_equals_the_gguf_package(converted, name):
    kind = gguf.GGMLQuantizationType[name]
    rows = 320  # twenty times the entries of the largest codebook, so that each occurs
    blocks = random_blocks(*gguf.GGML_QUANT_SIZES[kind], SCALES_AT.get(name, [0]), rows)
    if name == "IQ1_M":
        blocks[blocks[:, 55] & 0x70 == 0x70, 55] &= 0x8F
    if name == "MXFP4":
        blocks[:, 0] %= 253  # or twelve times the scale overflows
    _, decoded = read_gguf(converted(Raw(kind, (rows, SHAPE[1]), blocks.tobytes()), "F32"))
    assert_same_bits(decoded[NAME], gguf.dequantize(blocks.reshape(rows, -1), kind))


@pytest.mark.parametrize("name", PACKINGS)
def test_decoder_equals_the_published_layout(converted, name):
    packing = PACKINGS[name]
    data = random_blocks(packing.weights, packing.size, [] if name == "I2_S" else [packing.scale_at]).tobytes()
    if name == "I2_S":
        data += np.float32(1.2345678).tobytes() + bytes(28)
    _, decoded = read_gguf(converted(Raw(packing.id, SHAPE, data), "F32"))
    assert_same_bits(decoded[NAME], packing.unpack(data))


@pytest.mark.parametrize("name", ["Q1_0", "Q2_0", "PQ2_0", "PTQ1_0", "TQ1_0", "TQ2_0"])
def test_low_bit_weights_are_written_as_published(converted, name):
    random = np.random.default_rng(2)
    blocks = (SHAPE[0] * SHAPE[1] // PACKINGS[name].weights, PACKINGS[name].weights)
    levels = random.choice([-1, 1] if name == "Q1_0" else [-1, 0, 1], blocks)
    values = (levels * random.uniform(0.01, 2, (blocks[0], 1))).astype(np.float16).astype(np.float32).reshape(SHAPE)
    expected = packed(values, name).data
    np.testing.assert_array_equal(PACKINGS[name].unpack(expected), values.ravel())
    assert converted(values, name).read_bytes().endswith(expected)


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_floats_round_as_in_the_gguf_package(converted, name):
    random = np.random.default_rng(3)
    values = np.ldexp(random.integers(-8192, 8192, SHAPE), random.integers(-40, 3, SHAPE)).astype(np.float32)
    expected = gguf.quantize(values, gguf.GGMLQuantizationType[name])
    assert converted(values, name).read_bytes().endswith(expected.tobytes())


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q5_0", "Q4_1", "Q5_1", "Q4_K", "Q5_K", "Q6_K"])
@pytest.mark.parametrize("freedom", [3, 1000], ids=["heavy tails", "normal"])
def test_encoder_error_is_no_larger_than_llama_cpps(converted, name, freedom):
    values = (np.random.default_rng(4).standard_t(freedom, SHAPE) * 0.05).astype(np.float32)
    kind = gguf.GGMLQuantizationType[name]
    theirs = gguf.dequantize(llama_oracle.quantize(values, kind), kind)
    path = converted(values, name)
    assert stored_types(path) == {NAME: name}
    ratio = np.linalg.norm(read_gguf(path)[1][NAME] - values) / np.linalg.norm(theirs - values)
    print(f"{name}: {ratio:.4f} of llama.cpp's error")
    assert ratio <= 1
