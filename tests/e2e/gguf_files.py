"""Writes test files with the gguf package, and packs the low-bit types from their published descriptions."""

from dataclasses import dataclass

import gguf
import numpy as np


@dataclass(frozen=True)
class Packing:
    """Where a block keeps its F16 scale, and the byte and the digit that hold each weight's code."""

    id: int
    size: int
    scale_at: int | None
    byte: np.ndarray
    digit: np.ndarray
    base: int = 4

    @property
    def weights(self):
        return len(self.byte)

    def pack(self, values):
        """Packs a matrix that is 1-bit or ternary already."""
        blocks = values.reshape(-1, self.weights)
        codes = (blocks > 0) * 1 if self.base == 2 else np.sign(blocks).astype(int) + 1
        places = 3 ** (4 - self.digit) if self.base == 3 else self.base**self.digit
        numbers = np.zeros((len(blocks), self.size), int)
        np.add.at(numbers, (slice(None), self.byte), codes * places)
        data = ((numbers * 256 + 242) // 243 if self.base == 3 else numbers).astype(np.uint8)
        if self.scale_at is None:
            return data.tobytes() + np.abs(values).max().astype("<f4").tobytes() + bytes(28)
        data[:, self.scale_at : self.scale_at + 2] = np.abs(blocks).max(1, keepdims=True).astype("<f2").view(np.uint8)
        return data.tobytes()

    def unpack(self, data):
        """Decodes packed bytes to a flat array of weights."""
        data = np.frombuffer(data, np.uint8)
        if self.scale_at is None:
            blocks, scales = data[:-32].reshape(-1, self.size), data[-32:-28].view("<f4")
        else:
            blocks = data.reshape(-1, self.size)
            scales = blocks[:, self.scale_at : self.scale_at + 2].copy().view("<f2").astype(np.float32)
        held = blocks[:, self.byte].astype(int)
        codes = held * 3**self.digit % 256 * 3 // 256 if self.base == 3 else held // self.base**self.digit % self.base
        return ((codes * 2 - 1 if self.base == 2 else codes - 1).astype(np.float32) * scales).ravel()


def base3_places(*ranges):
    """Builds a base-3 Packing. Each range is (weights, first byte, bytes)."""
    byte = np.concatenate([first + np.arange(count) % width for count, first, width in ranges])
    return byte, np.concatenate([np.arange(count) // width for count, _, width in ranges])


J64, J128, J256 = np.arange(64), np.arange(128), np.arange(256)
PACKINGS = {
    "Q1_0": Packing(41, 18, 0, 2 + J128 // 8, J128 % 8, base=2),
    "Q2_0": Packing(42, 18, 0, 2 + J64 // 4, J64 % 4),
    "Q2_0_g128": Packing(42, 34, 0, 2 + J128 // 4, J128 % 4),
    "PQ2_0": Packing(142, 34, 0, 2 + J128 // 4, J128 % 4),
    "TQ2_0": Packing(35, 66, 64, 32 * (J256 // 128) + J256 % 32, J256 % 128 // 32),
    "TQ1_0": Packing(34, 54, 52, *base3_places((160, 0, 32), (80, 32, 16), (16, 48, 4)), base=3),
    "PTQ1_0": Packing(143, 28, 26, *base3_places((80, 0, 16), (40, 16, 8), (8, 24, 2)), base=3),
    "I2_S": Packing(36, 32, None, J128 % 32, 3 - J128 // 32),
}


@dataclass
class Raw:
    """A tensor of any type id, known to the gguf package or not."""

    id: int
    shape: tuple
    data: bytes


def packed(values, packing):
    return Raw(PACKINGS[packing].id, values.shape, PACKINGS[packing].pack(values))


def read_gguf(path):
    """The metadata as Python values, and the tensors as floats."""
    reader = gguf.GGUFReader(path)
    metadata = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    return metadata, {each.name: np.array(gguf.dequantize(each.data, each.tensor_type)) for each in reader.tensors}


def stored_types(path):
    return {each.name: each.tensor_type.name for each in gguf.GGUFReader(path).tensors}


def write_gguf(path, metadata, tensors, **writer_options):
    """Writes a GGUF and returns its path. A key whose value is None is left out."""
    writer = gguf.GGUFWriter(path, metadata.get("general.architecture", "llama"), **writer_options)
    for key, value in metadata.items():
        if value is not None and key != "general.architecture":
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for name, tensor in tensors.items():
        if isinstance(tensor, Raw):
            writer.add_tensor(name, np.frombuffer(tensor.data, np.int8), tensor.shape, tensor.id)
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def pack_matrices(tensors, packing, embedding=True):
    """Packs every matrix. Without `embedding`, the token embedding stays F16, as in BitNet's files."""

    def store(name, values):
        if values.ndim == 1:
            return values
        return packed(values, packing) if embedding or name.startswith("blk.") else values.astype(np.float16)

    return {name: store(name, values) for name, values in tensors.items()}
