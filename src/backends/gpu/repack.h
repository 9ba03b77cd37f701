#pragma once

// Repacks a model file's quantized blocks into the device layouts of layout.h, and decodes one
// repacked weight to a float. Kernels run this code, and so do host tests.

#include <cstring>

#include "backends/gpu/codebook_layout.h"

namespace onebit::gpu {

namespace repack {

ONEBIT_ANYWHERE void write16(uint8_t* at, uint32_t value) {
  at[0] = value & 255;
  at[1] = value >> 8 & 255;
}

ONEBIT_ANYWHERE void write32(uint8_t* at, uint32_t value) {
  write16(at, value);
  write16(at + 2, value >> 16);
}

ONEBIT_ANYWHERE float float_from_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

ONEBIT_ANYWHERE float read_half(const uint8_t* at) {
  const uint32_t bits = read16(at);
  const uint32_t magnitude = (bits & 0x7FFF) << 13;
  const float value = magnitude >= 0x0F800000 ? float_from_bits(magnitude | 0x7F800000)
                                              : float_from_bits(magnitude) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -value : value;
}

// A base-3 byte is a fixed-point fraction, byte / 256, whose base-3 digits are the codes.
ONEBIT_ANYWHERE uint32_t base3_digit(uint32_t byte, int digit) {
  for (int i = 0; i < digit; ++i) byte = byte * 3 & 255;
  return byte * 3 >> 8;
}

ONEBIT_ANYWHERE uint32_t base3_byte(uint32_t five_digits) {
  return (five_digits * 256 + 242) / 243;
}

// The ternary code of weight j of a TQ1_0 or PTQ1_0 block. The block's bytes form three ranges, the
// first `first_range` long, and each range holds its weights digit by digit.
ONEBIT_ANYWHERE uint32_t base3_code(const uint8_t* block, int j, int first_range) {
  int range = first_range;
  for (int i = 0; i < 2 && j >= 5 * range; ++i) {
    j -= 5 * range;
    block += range;
    range /= i == 0 ? 2 : 4;
  }
  return base3_digit(block[j % range], j / range);
}

// The unsigned code of a quantised weight, and 0 outside the matrix.
ONEBIT_ANYWHERE uint32_t file_code(const FileRows& file, int row, int column) {
  if (!file.has(row, column)) return 0;
  const uint8_t* b = file.block(row, column);
  const int j = column & ((1 << file.block_shift) - 1);
  switch (file.type) {
    case Type::kQ8_0: return b[2 + j] ^ 128;
    case Type::kQ4_0:
    case Type::kQ4_1:
    case Type::kIQ4_NL:
    case Type::kMXFP4: return halved_code(b + file.block_bytes - 16, j);
    case Type::kIQ4_XS: return halved_code(b + 8, j);
    case Type::kQ5_0:
    case Type::kQ5_1:
      return halved_code(b + file.block_bytes - 16, j) |
             (b[file.block_bytes - 20 + j / 8] >> j % 8 & 1) << 4;
    case Type::kQ2_K: return quartered_code(b + 16, j);
    case Type::kQ3_K: return q3_k_code(b, j);
    case Type::kQ4_K: return b[16 + j / 64 * 32 + j % 32] >> j / 32 % 2 * 4 & 15;
    case Type::kQ5_K:
      return (b[48 + j / 64 * 32 + j % 32] >> j / 32 % 2 * 4 & 15) | (b[16 + j % 32] >> j / 32 & 1)
                                                                         << 4;
    case Type::kQ6_K:
      return (b[j / 128 * 64 + j % 64] >> j % 128 / 64 * 4 & 15) |
             (b[128 + j / 128 * 32 + j % 32] >> j % 128 / 32 * 2 & 3) << 4;
    case Type::kQ1_0: return b[2 + j / 8] >> j % 8 & 1;
    case Type::kPTQ1_0: return base3_code(b, j, 16);
    case Type::kTQ1_0: return base3_code(b, j, 32);
    case Type::kTQ2_0: return quartered_code(b, j);
    case Type::kI2_S: return b[j % 32] >> (6 - j / 32 * 2) & 3;
    default: return b[2 + j / 4] >> j % 4 * 2 & 3;
  }
}

// The bits of the block's half-precision scale.
ONEBIT_ANYWHERE uint32_t file_scale(const FileRows& file, int row, int column) {
  if (!file.has(row, column)) return 0;
  const Type type = file.type;
  if (is_codebook(layout_of(type))) return codebook_d(type, file.block(row, column));
  if (type == Type::kQ2_K) return read16(file.block(row, column) + 80);
  const bool last = type == Type::kQ3_K || type == Type::kQ6_K || type == Type::kPTQ1_0 ||
                    type == Type::kTQ1_0 || type == Type::kTQ2_0;
  return read16(file.block(row, column) + (last ? file.block_bytes - 2 : 0));
}

// The 6-bit scale, and above it the 6-bit minimum, of one group of a Q4_K or Q5_K block.
ONEBIT_ANYWHERE uint32_t k_group(const uint8_t* block, int g) {
  const uint8_t* p = block + 4;
  if (g < 4) return (p[g] & 63) | (p[g + 4] & 63) << 6;
  return ((p[g + 4] & 15) | p[g - 4] >> 6 << 4) | (p[g + 4] >> 4 | p[g] >> 6 << 4) << 6;
}

// A chunk's first row and column in the file, its number of halves, and its destination.
struct Chunk {
  int row;
  int column;
  int halves;
  uint8_t* out;
};

// The code of weight `byte` of a lane's field (four adjacent weights of one row). Fields 0 to 7 are
// in the chunk's first 64 columns, and 8 to 15 in the rest.
ONEBIT_ANYWHERE uint32_t field_code(const FileRows& file, const Chunk& chunk, int lane, int field,
                                    int byte) {
  return file_code(file, chunk.row + lane / 4 + field % 2 * 8,
                   chunk.column + field / 2 * 16 + lane % 4 * 4 + byte);
}

ONEBIT_ANYWHERE void pack_plane(const FileRows& file, const Chunk& chunk, int lane, int half,
                                int bits, int shift, uint8_t* plane) {
  for (int word = 0; word < bits; ++word) {
    for (int byte = 0; byte < 4; ++byte) {
      uint32_t value = 0;
      for (int bit = 0, field = half * 8 + word * 8 / bits; bit < 8; bit += bits, ++field) {
        const uint32_t code =
            is_tabulated(layout_of(file.type))
                ? field_code(file, chunk, lane, (field & ~1) + byte / 2, byte % 2 * 2 + field % 2)
                : field_code(file, chunk, lane, field, byte);
        value |= (code >> shift & ((1 << bits) - 1)) << bit;
      }
      plane[word_at(bits, lane, word) + byte] = value;
    }
  }
}

ONEBIT_ANYWHERE void pack_base3(const FileRows& file, const Chunk& chunk, int lane) {
  uint32_t last = 0;
  for (int byte = 0; byte < 4; ++byte) {
    for (int word = 0; word < 3; ++word) {
      uint32_t digits = 0;
      for (int i = 0; i < 5; ++i)
        digits = digits * 3 + field_code(file, chunk, lane, word * 5 + i, byte);
      chunk.out[base3_word_at(lane, word) + byte] = base3_byte(digits);
    }
    last = last * 3 + field_code(file, chunk, lane, 15, byte);
  }
  chunk.out[base3_byte_at(lane)] = base3_byte(last * 3);
}

ONEBIT_ANYWHERE void pack_floats(const FileRows& file, const Chunk& chunk, int lane, int half,
                                 uint8_t* out) {
  for (int i = 0; i < 32; ++i) {
    const int row = lane / 4 + i / 16 * 8;
    const int column = i / 4 % 4 * 16 + lane % 4 * 4 + i % 4;
    const int file_column = chunk.column + half * kHalfColumns + column;
    if (!file.has(chunk.row + row, file_column)) continue;
    const uint8_t* from = file.block(chunk.row + row, file_column);
    uint8_t* to = out + float_at(file.block_bytes * 8, row, column);
    for (int byte = 0; byte < file.block_bytes; ++byte) to[byte] = from[byte];
  }
}

// Writes a lane's codebook indices and signs. Where two neighbouring lanes share codebook entries,
// the even lane writes what they share.
ONEBIT_ANYWHERE void pack_entries(const FileRows& file, const Chunk& chunk, int lane, int half) {
  const Type type = file.type;
  const Format format = format_of(layout_of(type));
  const bool paired = format.low_bits == 1;
  const int high_bits = is_iq1(type) ? 3 : type == Type::kIQ2_S ? 2 : 1;
  const int first = (chunk.column + half * kHalfColumns) % 256;
  uint32_t high = 0;
  uint32_t signs = 0;
  uint32_t lowered = 0;
  for (int field = 0; field < 8; ++field) {
    const int row = chunk.row + lane / 4 + field % 2 * 8;
    if (row >= file.rows) continue;
    const uint8_t* block = file.block(row, chunk.column);
    const int j = first + field / 2 * 16 + lane % 4 * 4;
    const uint32_t index = codebook_index(type, block, paired ? j / 8 : j / 4);
    const uint32_t four = codebook_signs(type, block, j / 8) >> j % 8 & 15;
    if (!paired || lane % 2 == 0)
      chunk.out[format.half_at(half) + (paired ? lane / 2 : lane) * 8 + field] = index & 255;
    high |= index >> 8 << field * high_bits;
    for (int i = 0; i < 4; ++i) signs |= (four >> i & 1) << sign_bit(layout_of(type), field, i);
    lowered |= (four & 1) << field;
  }
  uint32_t spare = type == Type::kIQ2_XS ? high : type == Type::kIQ1_M ? lowered : 0;
  const int row = chunk.row + lane / 4 + lane / 2 % 2 * 8;
  for (int g = 0; g < 2 && row < file.rows; ++g) {
    const uint8_t* block = file.block(row, chunk.column);
    const uint32_t scale = codebook_scale(type, block, first / 16 + 2 * g);
    if (type == Type::kIQ2_XXS || type == Type::kIQ3_XXS) spare |= scale << 4 * g;
    if (type == Type::kIQ1_S)
      spare |= (scale | (codebook_signs(type, block, first / 8 + 4 * g) & 8)) << 4 * g;
  }
  uint8_t* slots = chunk.out + format.slots_at(half);
  for (int field = 0; field < 8 && lane % 2 == 1; ++field)
    signs ^= (spare >> field & 1) << sign_bit(layout_of(type), field, 3);
  if (!is_iq1(type)) write32(chunk.out + format.high_at(half) + 4 * lane, signs);
  if (type == Type::kIQ3_S) slots[lane] = high;
  if (lane % 2 == 0 && is_iq1(type)) write32(slots + 2 * lane, high | spare << 24);
  if (lane % 2 == 0 && type == Type::kIQ2_S) write16(slots + kSlotBytes + lane, high);
}

// Packs `count` consecutive scales, starting with that of weight j: `bits` bits of each, from bit
// `shift` up. Each scale covers `columns` weights.
ONEBIT_ANYWHERE uint32_t small_scales(Type type, const uint8_t* block, int j, int count,
                                      int columns, int bits, int shift = 0) {
  uint32_t packed = 0;
  for (int i = 0; i < count; ++i) {
    const int g = (j + i * columns) / 16;
    const uint32_t scale =
        type == Type::kQ3_K ? q3_k_scale(block, g) : codebook_scale(type, block, g);
    packed |= (scale >> shift & ((1 << bits) - 1)) << i * bits;
  }
  return packed;
}

ONEBIT_ANYWHERE void pack_scales(const FileRows& file, const Chunk& chunk, int tile_row, int half) {
  const Layout layout = layout_of(file.type);
  const Format format = format_of(layout);
  const int row = chunk.row + tile_row;
  const int column = chunk.column + half * kHalfColumns;
  if (!file.has(row, column)) return;
  const uint8_t* block = file.block(row, column);
  uint8_t* of_chunk = chunk.out + slot_entry_at(tile_row);
  uint8_t* of_half = of_chunk + format.slots_at(half);
  if (format.chunk_slots > 0 && half == 0) write16(of_chunk, file_scale(file, row, column));
  const int j = column % 256;
  uint8_t& byte_of_half = of_chunk[kSlotBytes + half];
  switch (layout) {
    case Layout::kQ4K:
    case Layout::kQ5K: {
      if (half == 0) write16(of_chunk + kSlotBytes, read16(block + 2));
      const uint32_t groups = k_group(block, j / 32) | k_group(block, j / 32 + 1) << 12;
      of_chunk[2 * kSlotBytes + half] = groups >> 16;
      return write16(of_half, groups);
    }
    case Layout::kQ2K:
      if (half == 0) write16(of_chunk + kSlotBytes, read16(block + 82));
      write16(of_half, read16(block + j / 16));
      return write16(of_half + kSlotBytes, read16(block + j / 16 + 2));
    case Layout::kQ6K:
      write16(of_half, read16(block + 192 + j / 16) ^ 0x8080);
      return write16(of_half + kSlotBytes, read16(block + 194 + j / 16) ^ 0x8080);
    case Layout::kQ3K:
      byte_of_half = small_scales(file.type, block, j, 4, 16, 2, 4);
      [[fallthrough]];
    case Layout::kIQ2XS:
    case Layout::kIQ2S: return write16(of_half, small_scales(file.type, block, j, 4, 16, 4));
    case Layout::kIQ3S: byte_of_half = small_scales(file.type, block, j, 2, 32, 4); return;
    case Layout::kIQ1M:
      byte_of_half = small_scales(file.type, block, j, 4, 16, 2);
      if (half == 0)
        chunk.out[format.half_at(2) + slot_entry_at(tile_row) / 2] =
            small_scales(file.type, block, j, 8, 16, 1, 2);
      return;
    case Layout::kIQ1S: return;
    case Layout::kIQ4XS:
      return write16(of_half,
                     (iq4_xs_scale(block, j / 32) | iq4_xs_scale(block, j / 32 + 1) << 8) + 0x6060);
    case Layout::kMXFP4:
      return write16(of_half, block[0] | (file.has(row, column + 32) ? block[17] << 8 : 0));
    default:
      for (int slot = 0; slot < format.half_slots; ++slot) {  // the scales, then the minimums
        const int its_column = column + slot % 2 * 32;
        if (file.has(row, its_column))
          write16(of_half + slot * kSlotBytes, read16(file.block(row, its_column) + slot / 2 * 2));
      }
  }
}

ONEBIT_ANYWHERE int packed_code(Layout layout, const uint8_t* chunk, int row, int column) {
  const Format format = format_of(layout);
  const int lane = row % 8 * 4 + column / 4 % 4;
  const int field = column / 16 * 2 + row / 8;
  const int byte = column % 4;
  if (layout == Layout::kBase3) {
    return field == 15 ? base3_digit(chunk[base3_byte_at(lane)], byte)
                       : base3_digit(chunk[base3_word_at(lane, field / 5) + byte], field % 5);
  }
  if (is_tabulated(layout)) {
    const uint8_t* word = chunk + format.half_at(field / 8) + word_at(4, lane, field % 8 / 2);
    return read16(word + field % 2 * 2) >> 4 * byte & 15;
  }
  const auto from_plane = [&](int at, int bits) {
    const int bit = field % 8 * bits;
    return bits == 0
               ? 0
               : chunk[at + word_at(bits, lane, bit / 8) + byte] >> bit % 8 & ((1 << bits) - 1);
  };
  return from_plane(format.half_at(field / 8), format.low_bits) |
         from_plane(format.high_at(field / 8), format.high_bits) << format.low_bits;
}

}  // namespace repack

// Repacks one lane's share of one chunk. `tiles` is the zeroed destination of the file's first row.
ONEBIT_ANYWHERE void pack_lane(const FileRows& file, int tile, int chunk_index, int lane,
                               uint8_t* tiles) {
  const Layout layout = layout_of(file.type);
  const Format format = format_of(layout);
  const int column = chunk_index * kChunkColumns;
  const repack::Chunk chunk{tile * kTileRows, column, column + kHalfColumns < file.columns ? 2 : 1,
                            tiles + static_cast<size_t>(tile) * format.tile_bytes(file.columns) +
                                chunk_index * format.chunk_bytes()};
  if (layout == Layout::kBase3) repack::pack_base3(file, chunk, lane);
  for (int half = 0; half < chunk.halves; ++half) {
    if (format.low_bits > 8) {
      repack::pack_floats(file, chunk, lane, half, chunk.out + format.half_at(half));
      continue;
    }
    if (is_codebook(layout)) {
      repack::pack_entries(file, chunk, lane, half);
      continue;
    }
    repack::pack_plane(file, chunk, lane, half, format.low_bits, 0,
                       chunk.out + format.half_at(half));
    repack::pack_plane(file, chunk, lane, half, format.high_bits, format.low_bits,
                       chunk.out + format.high_at(half));
  }
  repack::pack_scales(file, chunk, lane % kTileRows, lane / kTileRows);
}

// The exact value of a weight, without the tensor's scale.
ONEBIT_ANYWHERE float packed_weight(Layout layout, const uint8_t* tiles, int columns, int row,
                                    int column) {
  using repack::read_half;
  const Format format = format_of(layout);
  const uint8_t* chunk = tiles + static_cast<size_t>(row / kTileRows) * format.tile_bytes(columns) +
                         column / kChunkColumns * format.chunk_bytes();
  row %= kTileRows;
  column %= kChunkColumns;
  const int half = column / kHalfColumns;
  if (format.low_bits > 8) {
    const uint8_t* at =
        chunk + format.half_at(half) + float_at(format.low_bits, row, column % kHalfColumns);
    if (layout == Layout::kF16) return read_half(at);
    return repack::float_from_bits(layout == Layout::kBF16 ? read16(at) << 16
                                                           : read16(at) | read16(at + 2) << 16);
  }
  const uint8_t* of_chunk = chunk + slot_entry_at(row);
  if (is_codebook(layout)) return read_half(of_chunk) * codebook_weight(layout, chunk, row, column);
  const int stored = repack::packed_code(layout, chunk, row, column);
  const auto code = static_cast<float>(layout == Layout::kMXFP4 ? nibble_value<FP4Values>(stored)
                                       : is_tabulated(layout)   ? nibble_value<IQ4Values>(stored)
                                                                : stored - format.zero);
  const uint8_t* of_half = of_chunk + format.slots_at(half);
  const int group = column / 32 % 2;
  switch (layout) {
    case Layout::kBit1: return read_half(of_chunk) * (2 * code - 1);
    case Layout::kBit2Plain: return code;
    case Layout::kBit2By64: return read_half(of_half) * code;
    case Layout::kBit2By128:
    case Layout::kBase3: return read_half(of_chunk) * code;
    case Layout::kQ6K:
      return read_half(of_chunk) * (of_half[group * kSlotBytes + column / 16 % 2] - 128) * code;
    case Layout::kQ4K:
    case Layout::kQ5K: {
      const uint32_t both = (read16(of_half) | of_chunk[2 * kSlotBytes + half] << 16) >> group * 12;
      return read_half(of_chunk) * (both & 63) * code -
             read_half(of_chunk + kSlotBytes) * (both >> 6 & 63);
    }
    case Layout::kQ2K: {
      const int both = of_half[group * kSlotBytes + column / 16 % 2];
      return read_half(of_chunk) * (both & 15) * code -
             read_half(of_chunk + kSlotBytes) * (both >> 4);
    }
    case Layout::kQ3K: {
      const int step = column / 16 % 4;
      const int scale =
          (read16(of_half) >> 4 * step & 15) | (of_chunk[kSlotBytes + half] >> 2 * step & 3) << 4;
      return read_half(of_chunk) * (scale - 32) * code;
    }
    case Layout::kQ4Min:
    case Layout::kQ5Min:
      return read_half(of_half + group * kSlotBytes) * code +
             read_half(of_half + (2 + group) * kSlotBytes);
    case Layout::kIQ4XS: return read_half(of_chunk) * (of_half[group] - 128) * code;
    case Layout::kMXFP4: return repack::float_from_bits(mxfp4_scale_bits(of_half[group])) * code;
    default: return read_half(of_half + group * kSlotBytes) * code;
  }
}

}  // namespace onebit::gpu
