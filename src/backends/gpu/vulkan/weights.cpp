#include "backends/gpu/vulkan/weights.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/gpu/vulkan/shaders/args.h"
#include "base/memory.h"
#include "quant/codebooks.h"
#include "quant/fields.h"

namespace onebit::gpu::vulkan {
namespace {

constexpr int kMaxUnitBytes = 256;

// A file's block is up to two short fields and then its codes. A unit has all its blocks' codes,
// then their second fields, then their first, which aligns each.
struct Fields {
  uint shader_type;
  int first_bytes = 0;
  int second_bytes = 0;
};

Fields fields_of(Type type) {
  switch (type) {
    case Type::kF32: return {kF32};
    case Type::kF16: return {kF16};
    case Type::kBF16: return {kBF16};
    case Type::kQ1_0: return {kQ1_0, 2};
    case Type::kQ2_0: return {kQ2_0, 2};
    case Type::kQ2_0_128:
    case Type::kPQ2_0: return {kPQ2_0, 2};
    case Type::kI2_S: return {kI2_S};
    case Type::kTQ2_0: return {kTQ2_0};
    case Type::kPTQ1_0: return {kPTQ1_0};
    case Type::kTQ1_0: return {kTQ1_0};
    case Type::kQ4_0: return {kQ4_0, 2};
    case Type::kQ4_1: return {kQ4_1, 4};
    case Type::kQ5_0: return {kQ5_0, 2, 4};
    case Type::kQ5_1: return {kQ5_1, 4, 4};
    case Type::kQ8_0: return {kQ8_0, 2};
    case Type::kQ2_K: return {kQ2_K};
    case Type::kQ3_K: return {kQ3_K};
    case Type::kQ4_K: return {kQ4_K};
    case Type::kQ5_K: return {kQ5_K};
    case Type::kQ6_K: return {kQ6_K};
    case Type::kIQ4_NL: return {kIQ4_NL, 2};
    case Type::kIQ4_XS: return {kIQ4_XS, 8};
    case Type::kMXFP4: return {kMXFP4, 1};
    case Type::kIQ1_S: return {kIQ1_S, 2};
    case Type::kIQ1_M: return {kIQ1_M};
    case Type::kIQ2_XXS: return {kIQ2_XXS, 2};
    case Type::kIQ2_XS: return {kIQ2_XS, 2};
    case Type::kIQ2_S: return {kIQ2_S, 2};
    case Type::kIQ3_XXS: return {kIQ3_XXS, 2};
    case Type::kIQ3_S: return {kIQ3_S, 2};
  }
  return {};
}

// Reorders 128 one-bit codes so that one mask gives four neighbours as bytes: column 32g + 16h + i
// goes to bit 4h + g of byte i.
void interleave_bits(uint8_t* codes) {
  uint64_t halves[2] = {};
  for (int byte = 0; byte < 16; ++byte) {
    const uint64_t one_each = (codes[byte] * 0x0101010101010101U) & 0x8040201008040201U;
    const uint64_t spread = (one_each + 0x7F7F7F7F7F7F7F7FU) >> 7 & 0x0101010101010101U;
    halves[byte % 2] |= spread << (byte / 2 % 2 * 4 + byte / 4);
  }
  std::memcpy(codes, halves, sizeof halves);
}

// The same for 128 two-bit codes, in TQ2_0's order: column 32g + i goes to bits 2g of byte i.
void interleave_pairs(uint8_t* codes) {
  uint32_t words[8] = {};
  for (int byte = 0; byte < 32; ++byte) {
    const uint32_t four = codes[byte];
    words[byte % 8] |= ((four | four << 6 | four << 12 | four << 18) & 0x03030303U) << byte / 8 * 2;
  }
  std::memcpy(codes, words, sizeof words);
}

// Writes one row's unit to its places among the 32 rows'.
void scatter(const uint8_t* unit, int bytes, int row, uint8_t* to) {
  int at = 0;
  for (; at + 16 <= bytes; at += 16) std::memcpy(to + at * kTile + row * 16, unit + at, 16);
  for (; at + 4 <= bytes; at += 4) std::memcpy(to + at * kTile + row * 4, unit + at, 4);
  if (at < bytes) std::memcpy(to + at * kTile + row * 2, unit + at, 2);
}

template <class Values>
std::vector<uint32_t> nibble_pairs() {
  std::vector<uint32_t> table(256);
  for (int byte = 0; byte < 256; ++byte)
    table[byte] = (nibble_value<Values>(byte % 16) & 255) | (nibble_value<Values>(byte / 16) & 255)
                                                                << 16;
  return table;
}

// Each entry's levels as bytes, plus `offset`.
template <class Book>
std::vector<uint32_t> levels(int offset = 0) {
  std::vector<uint32_t> table(Book::kSize * Book::kColumns / 4);
  for (int i = 0; i < Book::kSize * Book::kColumns; ++i) {
    const int level = kQuads<Book>.level(i / Book::kColumns, i % Book::kColumns);
    table[i / 4] |= static_cast<uint32_t>(((Book::kLevels >> 8 * level) + offset) & 255)
                    << i % 4 * 8;
  }
  return table;
}

}  // namespace

WeightLayout weight_layout(Type type) {
  const TypeInfo& info = type_info(type);
  const auto shader_type = static_cast<int>(fields_of(type).shader_type);
  if (info.block_weights == 1) return {shader_type};
  const int columns = std::max<int>(kChunk, info.block_weights);
  return {shader_type, columns / info.block_weights * info.block_bytes,
          columns / static_cast<int>(kChunk)};
}

size_t tile_bytes(Type type, int64_t columns) {
  const WeightLayout layout = weight_layout(type);
  if (layout.is_float()) return kTile * row_bytes(type, round_up<int64_t>(columns, 32));
  return kTile * ceil_div<size_t>(columns, kChunk * layout.unit_chunks) * layout.unit_bytes;
}

void repack_tile(const Matrix& matrix, int64_t first_row, int rows, uint8_t* tile) {
  const WeightLayout layout = weight_layout(matrix.type);
  const size_t bytes = tile_bytes(matrix.type, matrix.columns);
  const size_t file_bytes = row_bytes(matrix.type, matrix.columns);
  const uint8_t* first = matrix.row(first_row);
  std::memset(tile, 0, bytes);
  if (layout.is_float()) {
    for (int row = 0; row < rows; ++row)
      std::memcpy(tile + row * (bytes / kTile), first + row * file_bytes, file_bytes);
    return;
  }
  const auto [shader_type, first_bytes, second_bytes] = fields_of(matrix.type);
  const int block_bytes = type_info(matrix.type).block_bytes;
  const int code_bytes = block_bytes - first_bytes - second_bytes;
  const int blocks = layout.unit_bytes / block_bytes;
  for (size_t at = 0; at < file_bytes; at += layout.unit_bytes) {
    // A row's last unit may lack blocks, whose scales stay zero.
    const auto present =
        static_cast<int>(std::min<size_t>(blocks, (file_bytes - at) / block_bytes));
    std::array<uint8_t, kMaxUnitBytes> unit{};
    uint8_t* const codes = unit.data();
    uint8_t* const seconds = codes + blocks * code_bytes;
    uint8_t* const firsts = seconds + blocks * second_bytes;
    for (int row = 0; row < rows; ++row) {
      const uint8_t* block = first + row * file_bytes + at;
      for (int i = 0; i < present; ++i, block += block_bytes) {
        std::memcpy(firsts + i * first_bytes, block, first_bytes);
        std::memcpy(seconds + i * second_bytes, block + first_bytes, second_bytes);
        std::memcpy(codes + i * code_bytes, block + first_bytes + second_bytes, code_bytes);
      }
      if (shader_type == kQ1_0) interleave_bits(codes);
      if (shader_type == kQ2_0 || shader_type == kPQ2_0) interleave_pairs(codes);
      scatter(codes, layout.unit_bytes, row, tile + at * kTile);
    }
  }
}

std::vector<uint32_t> codebook_of(Type type) {
  switch (type) {
    case Type::kIQ4_NL:
    case Type::kIQ4_XS: return nibble_pairs<IQ4Values>();
    case Type::kMXFP4: return nibble_pairs<FP4Values>();
    case Type::kIQ1_S:
    case Type::kIQ1_M: return levels<IQ1Book>(8);
    case Type::kIQ2_XXS: return levels<IQ2XXSBook>();
    case Type::kIQ2_XS: return levels<IQ2XSBook>();
    case Type::kIQ2_S: return levels<IQ2SBook>();
    case Type::kIQ3_XXS: return levels<IQ3XXSBook>();
    case Type::kIQ3_S: return levels<IQ3SBook>();
    default: return {};
  }
}

}  // namespace onebit::gpu::vulkan
