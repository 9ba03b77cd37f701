// Decodes the tiles of 1BP's versions 1 to 4. docs/reference/containers.md lists their kinds.

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/half.h"
#include "base/log.h"
#include "formats/onebp/parts.h"
#include "formats/tiles.h"

namespace onebit::onebp {
namespace {

enum Quant : uint32_t {
  kFourBit,
  kInt8,
  kBase3,
  kTernary,
  kF16,
  kF32,
  kNoZero,
  kNoZeroSmall,
  kBlockScaled
};

constexpr int kBase3Groups = ceil_div(kTileColumns, 5);  // groups of five weights in a tile's row
// A tile's size in bytes, indexed by Quant. The format's authors neither write nor read kInt8, so
// its layout is unknown.
constexpr uint64_t kTileBytes[] = {
    5120, 0, uint64_t{kTileRows} * kBase3Groups * 3, 2560, 16384, 32768, 2560, 2304, 2560};

float bfloat_at(const uint8_t* values, int64_t index) {
  return bfloat_to_float(load_unaligned<uint16_t>(values + 2 * index));
}

// Decodes an unsigned float with four bits of exponent and three of mantissa.
float small_float(int bits, int bias) {
  const int exponent = bits >> 3 & 15;
  return std::ldexp(static_cast<float>((bits & 7) + (exponent == 0 ? 0 : 8)),
                    std::max(exponent, 1) - bias - 3);
}

// Reads a tensor that is stored as one or more matrices, each a row-major grid of tiles.
class Tiles {
 public:
  Tiles(const Entry& entry, const uint8_t* data)
      : quant_(entry.quant),
        rows_(entry.shape[1]),
        across_(ceil_div<int64_t>(entry.shape[0], kTileColumns)),
        data_(data) {}

  // Returns the byte offset of the row of tiles that holds `row`, which counts through all
  // matrices.
  uint64_t bytes_before(int64_t row) const {
    const int64_t matrix = row / rows_;
    const int64_t tile_row = matrix * ceil_div<int64_t>(rows_, kTileRows) + row % rows_ / kTileRows;
    return tile_row * across_ * kTileBytes[quant_];
  }

  bool has_groups() const {
    return quant_ == kFourBit || quant_ == kTernary || quant_ == kNoZero || quant_ == kNoZeroSmall;
  }

  CodedGroup group(int64_t row, int64_t index) const {
    const uint8_t* tile = data_ + bytes_before(row) + index / kTileGroups * kTileBytes[quant_];
    const int64_t at = row % rows_ % kTileRows * kTileGroups + index % kTileGroups;
    CodedGroup group;
    if (quant_ == kFourBit) {
      group = {bfloat_at(tile, at), bfloat_at(tile + 512, at)};
      for (int i = 0; i < kGroupColumns; ++i) {
        group.codes[i] = static_cast<int8_t>(tile[1024 + at * 16 + i / 2] >> i % 2 * 4 & 15);
      }
      return group;
    }
    // Maps a two-bit code to a Q4_1 code, which is its value plus 4. The values are -4, -1, 1, 4 in
    // the kNoZero kinds of tile (row 0), and -1, 0, 1, 0 in kTernary (row 1).
    constexpr int8_t kCodes[2][4] = {{0, 3, 5, 8}, {3, 4, 5, 4}};
    const bool small = quant_ == kNoZeroSmall;
    group.scale = !small ? bfloat_at(tile, at) : tile[at] > 0x7E ? 0 : small_float(tile[at], 8);
    group.zero = -4 * group.scale;
    for (int i = 0; i < kGroupColumns; ++i) {
      const int two_bits = tile[(small ? 256 : 512) + at * 8 + i / 4] >> i % 4 * 2 & 3;
      group.codes[i] = kCodes[quant_ == kTernary ? 1 : 0][two_bits];
    }
    return group;
  }

  void read_row(int64_t row, int64_t columns, float* out) const {
    CodedGroup current;
    for (int64_t column = 0; column < columns; ++column) {
      if (has_groups() && column % kGroupColumns == 0) current = group(row, column / kGroupColumns);
      out[column] = has_groups() ? current.weight(column % kGroupColumns) : ungrouped(row, column);
    }
  }

  // Whether Q2_0 holds the matrix exactly: each 64 weights of a row are ternary with one scale. The
  // scale of an all-zero group does not matter.
  bool fits_two_bits(const Matrix& matrix) const {
    if (quant_ != kTernary || matrix.columns % 64 != 0) return false;
    const auto blank = [](const CodedGroup& each) {
      return std::ranges::count(each.codes, 4) == kGroupColumns;
    };
    for (int64_t row = 0; row < matrix.rows; ++row) {
      for (int64_t index = 0; index < matrix.columns / kGroupColumns; index += 2) {
        const CodedGroup first = group(row, index);
        const CodedGroup second = group(row, index + 1);
        if (first.scale != second.scale && !blank(first) && !blank(second)) return false;
      }
    }
    return true;
  }

 private:
  float ungrouped(int64_t row, int64_t column) const {
    const uint8_t* tile = data_ + bytes_before(row) + column / kTileColumns * kTileBytes[quant_];
    const int64_t r = row % rows_ % kTileRows;
    const int64_t c = column % kTileColumns;
    if (quant_ == kF16)
      return half_to_float(load_unaligned<uint16_t>(tile + 2 * (r * kTileColumns + c)));
    if (quant_ == kF32) return load_unaligned<float>(tile + 4 * (r * kTileColumns + c));
    if (quant_ == kBase3) {
      constexpr int kPowers[] = {1, 3, 9, 27, 81};
      const int64_t at = r * kBase3Groups + c / 5;
      const int digit = tile[int64_t{2} * kTileRows * kBase3Groups + at] / kPowers[c % 5] % 3;
      return static_cast<float>(digit - 1) * bfloat_at(tile, at);
    }
    constexpr float kSigns[] = {0, 1, -1, 0};
    const uint8_t* block = tile + 5 * (r * 16 + c / 16);  // 16 codes and a scale
    return kSigns[block[c % 16 / 4] >> c % 4 * 2 & 3] * small_float(block[4], 7) *
           (block[4] < 128 ? 1.0F : -1.0F);
  }

  uint32_t quant_;
  int64_t rows_;  // the rows of one matrix
  int64_t across_;
  const uint8_t* data_;
};

void require_bytes(const ModelFile& model, const Entry& entry, uint64_t expected) {
  if (entry.bytes == expected) return;
  fail(ErrorCode::kBadInput,
       "{} is damaged: tensor {} has {} bytes, where its shape and kind of tile need {}",
       model.path, printable(entry.name), entry.bytes, expected);
}

}  // namespace

void add_tiled_tensor(ModelFile& model, const Entry& entry, std::span<const uint8_t> data) {
  Tensor& tensor = add_tensor(model, entry.name, entry.shape, Type::kF32);
  Matrix& matrix = tensor.matrix;
  if (entry.shape.size() == 1) {
    matrix.data = data.data();
    return require_bytes(model, entry, matrix.bytes());
  }
  if (entry.quant >= std::size(kTileBytes) || entry.quant == kInt8) {
    fail(ErrorCode::kUnsupported, "{}: tensor {} has 1BP's tile {}, which is not supported",
         model.path, printable(entry.name), entry.quant);
  }
  const Tiles tiles(entry, data.data());
  require_bytes(model, entry, tiles.bytes_before(matrix.rows));
  if (tiles.fits_two_bits(matrix)) {
    matrix.type = Type::kQ2_0;
  } else if (tiles.has_groups() && matrix.columns % kGroupColumns == 0) {
    matrix.type = Type::kQ4_1;
    return fill_from_groups(model, tensor,
                            [&](int64_t row, int64_t index) { return tiles.group(row, index); });
  } else if (entry.quant == kF16 || entry.quant == kBase3 || entry.quant == kBlockScaled) {
    matrix.type = entry.quant == kF16 ? Type::kF16 : Type::kBF16;
  }
  fill_from_floats(model, tensor,
                   [&](int64_t row, float* out) { tiles.read_row(row, matrix.columns, out); });
}

void add_placeholder_tokens(const Header& header, ModelFile& model) {
  constexpr int64_t kMaxTokens = 1 << 22;
  const Tensor* embedding = model.find("token_embd.weight");
  if (embedding == nullptr || embedding->matrix.rows > kMaxTokens) {
    fail(ErrorCode::kUnsupported,
         "{} has no usable token_embd.weight; its tensors must have GGUF's names", model.path);
  }
  Metadata& keys = model.metadata;
  keys.set("tokenizer.ggml.tokens",
           MetaValue::string_array(MetaValue::Strings(embedding->matrix.rows)));
  keys.set("tokenizer.ggml.bos_token_id", MetaValue::u32(header.bos));
  keys.set("tokenizer.ggml.eos_token_id", MetaValue::u32(header.eos));
}

}  // namespace onebit::onebp
