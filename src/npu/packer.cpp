#include "npu/packer.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "quant/decode.h"
#include "quant/encode.h"

namespace onebit::npu {
namespace {

using q4nx::Form;

constexpr int64_t kWeightsPerTask = 1 << 20;

float half_at(const uint8_t* at) { return half_to_float(load_unaligned<uint16_t>(at)); }

float as_bfloat(float value) {
  const float rounded = bfloat_to_float(float_to_bfloat(value));
  if (!std::isfinite(rounded)) fail(ErrorCode::kBadInput, "BF16 cannot express {}", value);
  return rounded;
}

// Whether a Q4NX tile (a block of quantised weights) of this form can take the GGUF type's
// quantised integers (codes) without requantising them.
bool keeps_codes(Type type, Form form) {
  return form == Form::kEightBit
             ? type == Type::kQ8_0
             : type == Type::kQ4_1 || type == Type::kQ4_0 || type == Type::kQ4_K;
}

// Reads the 32-weight group `index` of a row, for a type that keeps_codes() accepts.
CodedGroup stored_group(Type type, const uint8_t* row, int64_t index) {
  const TypeInfo& info = type_info(type);
  const uint8_t* block = row + index * kGroupColumns / info.block_weights * info.block_bytes;
  CodedGroup group{half_at(block)};
  if (type == Type::kQ8_0) {
    std::memcpy(group.codes.data(), block + 2, kGroupColumns);
  } else if (type == Type::kQ4_K) {
    // A Q4_K block is an FP16 scale and minimum, 12 bytes that pack a 6-bit scale and minimum for
    // each of its 8 groups, and then 32 bytes of nibbles for each pair of groups.
    const int64_t in_block = index % 8;
    const uint8_t* packed = block + 4 + in_block % 4;
    const int scale = in_block < 4 ? packed[0] & 63 : (packed[8] & 15) | packed[0] >> 6 << 4;
    const int minimum = in_block < 4 ? packed[4] & 63 : packed[8] >> 4 | packed[4] >> 6 << 4;
    group.scale *= static_cast<float>(scale);
    group.zero = -half_at(block + 2) * static_cast<float>(minimum);
    const uint8_t* nibbles = block + 16 + in_block / 2 * 32;
    const int64_t shift = in_block % 2 * 4;
    for (int i = 0; i < kGroupColumns; ++i)
      group.codes[i] = static_cast<int8_t>(nibbles[i] >> shift & 15);
  } else {
    group.zero = type == Type::kQ4_1 ? half_at(block + 2) : -8 * group.scale;
    const uint8_t* nibbles = block + info.block_bytes - 16;
    for (int i = 0; i < kGroupColumns; ++i)
      group.codes[i] = static_cast<int8_t>(nibbles[i % 16] >> i / 16 * 4 & 15);
  }
  return group;
}

// Requantises a group's `values` for its scale and zero point as rounded to BF16, which Q4NX
// stores. The GGUF encoder chose its integers for the finer FP16 ones.
void choose_codes(CodedGroup& group, const float* values, Form form) {
  if (group.scale == 0) return;
  const auto [low, high] =
      form == Form::kEightBit ? std::pair(-127.0F, 127.0F) : std::pair(0.0F, 15.0F);
  for (int i = 0; i < kGroupColumns; ++i) {
    group.codes[i] = static_cast<int8_t>(
        std::lrint(std::clamp((values[i] - group.zero) / group.scale, low, high)));
  }
}

class Packer {
 public:
  explicit Packer(const Packing& packing)
      : packing_(packing), layout_(packing.layout), matrix_(packing.source->matrix) {}

  // The number of units that can be packed independently: rows of tiles, or rows of plain floats.
  // A vector or a transposed matrix is a single unit.
  int64_t lines() const {
    return layout_.tiled() ? layout_.tiles_down() : is_whole() ? 1 : layout_.rows();
  }

  std::vector<uint8_t> pack(int64_t first, int64_t end) const {
    const uint64_t stride = packing_.bytes() / lines();
    std::vector<uint8_t> out((end - first) * stride);
    for (int64_t line = first; line < end; ++line) {
      uint8_t* to = &out[(line - first) * stride];
      layout_.tiled() ? pack_tile_row(line, to)
                      : pack_floats(is_whole() ? whole() : row_values(line), to);
    }
    return out;
  }

 private:
  bool is_whole() const {
    return layout_.shape.size() == 1 || layout_.form == Form::kBF16Transposed;
  }

  int64_t source_row(int64_t row) const {
    return packing_.source_row ? packing_.source_row(layout_.gguf_row(row)) : layout_.gguf_row(row);
  }

  // Returns the row's values in Q4NX's column order, padded to whole groups for a tile.
  std::vector<float> row_values(int64_t row) const {
    std::vector<float> values(layout_.tiled() ? round_up<int64_t>(matrix_.columns, kGroupColumns)
                                              : matrix_.columns);
    decode_row(matrix_, source_row(row), values.data());
    if (!layout_.column_order) return values;
    std::vector<float> ordered(values.size());
    for (int64_t i = 0; i < matrix_.columns; ++i) ordered[i] = values[layout_.gguf_column(i)];
    return ordered;
  }

  std::vector<float> whole() const {
    const std::vector<float> all = decode_matrix(matrix_);
    std::vector<float> values;
    for (int64_t column = 0; column < layout_.columns(); ++column) {
      for (int64_t row = 0; row < layout_.rows(); ++row)
        values.push_back(all[source_row(row) * layout_.columns() + column]);
    }
    return values;
  }

  void pack_floats(const std::vector<float>& values, uint8_t* out) const {
    encode_row(layout_.form == Form::kF32 ? Type::kF32 : Type::kBF16, values.data(),
               std::ssize(values), out);
  }

  void pack_tile_row(int64_t tile_row, uint8_t* tiles) const {
    const bool kept = keeps_codes(matrix_.type, layout_.form) && layout_.keeps_groups();
    const Type requantised = layout_.form == Form::kEightBit ? Type::kQ8_0 : Type::kQ4_1;
    const Type type = kept ? matrix_.type : requantised;
    const auto tile_bytes = static_cast<int64_t>(packing_.tile());
    const auto groups = ceil_div<int64_t>(layout_.columns(), kGroupColumns);
    std::vector<uint8_t> encoded(row_bytes(type, groups * kGroupColumns));
    const int64_t end_row = std::min((tile_row + 1) * kTileRows, layout_.rows());
    for (int64_t row = tile_row * kTileRows; row < end_row; ++row) {
      const std::vector<float> values = kept ? std::vector<float>() : row_values(row);
      if (!kept) encode_row(type, values.data(), std::ssize(values), encoded.data());
      const uint8_t* from = kept ? matrix_.row(source_row(row)) : encoded.data();
      for (int64_t index = 0; index < groups; ++index) {
        const int64_t source_group =
            kept ? layout_.gguf_column(index * kGroupColumns) / kGroupColumns : index;
        CodedGroup group = stored_group(type, from, source_group);
        group.scale = as_bfloat(group.scale);
        group.zero = as_bfloat(group.zero);
        if (!kept) choose_codes(group, &values[index * kGroupColumns], layout_.form);
        write_group(packing_.tile(), group, tiles + index / kTileGroups * tile_bytes,
                    static_cast<int>(row % kTileRows), static_cast<int>(index % kTileGroups));
      }
    }
  }

  const Packing& packing_;
  const q4nx::TensorLayout& layout_;
  const Matrix& matrix_;
};

}  // namespace

uint64_t Packing::bytes() const {
  if (layout.tiled())
    return layout.tiles_down() * layout.tiles_across() * static_cast<uint64_t>(tile());
  return layout.rows() * layout.columns() * (layout.form == Form::kF32 ? 4 : 2);
}

void pack(const Packing& packing, const std::function<void(std::span<const uint8_t>)>& sink) {
  const Packer packer(packing);
  const int64_t lines = packer.lines();
  const int64_t lines_per_task = std::max<int64_t>(
      1, lines * kWeightsPerTask / (packing.layout.rows() * packing.layout.columns()));
  const size_t threads = std::max(1U, std::thread::hardware_concurrency());
  std::deque<std::future<std::vector<uint8_t>>> tasks;
  for (int64_t next = 0; next < lines || !tasks.empty(); tasks.pop_front()) {
    for (; next < lines && tasks.size() < threads; next += lines_per_task) {
      tasks.push_back(std::async(std::launch::async, &Packer::pack, &packer, next,
                                 std::min(next + lines_per_task, lines)));
    }
    std::vector<uint8_t> bytes;
    try {
      bytes = tasks.front().get();
    } catch (const Error& error) {
      fail(error.code(), "tensor {} cannot be repacked: {}", printable(packing.source->name),
           error.what());
    }
    sink(bytes);
  }
  packing.source->release_rows(0, packing.source->matrix.rows);
}

}  // namespace onebit::npu
