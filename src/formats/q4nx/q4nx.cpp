#include "formats/q4nx/q4nx.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "formats/q4nx/layout.h"
#include "formats/safetensors/safetensors.h"

namespace onebit {
namespace {

using namespace q4nx;

// Inverts an Order: returns the index in Q4NX of each of GGUF's rows or columns.
std::vector<int64_t> invert(const Order& order, int64_t count) {
  std::vector<int64_t> stored(count);
  for (int64_t i = 0; i < count; ++i) stored[order ? order(i) : i] = i;
  return stored;
}

class TensorReader {
 public:
  TensorReader(ModelFile& model, const TensorLayout& layout, const Safetensor& stored)
      : model_(model), layout_(layout), stored_(stored) {}

  void read_floats() const {
    if (stored_.shape != layout_.stored_shape() ||
        (stored_.dtype != "BF16" && stored_.dtype != "F32")) {
      damaged(fmt::format("BF16 or F32 {}", shape_text(layout_.stored_shape())));
    }
    const Matrix flat{stored_.dtype == "F32" ? Type::kF32 : Type::kBF16, 1, 1,
                      stored_.bytes.data()};
    if (layout_.form == Form::kBF16 && layout_.shape.size() > 1) {
      add_tensor(model_, layout_.gguf_name, layout_.shape, flat.type).matrix.data = flat.data;
      return;
    }
    const auto value = [&](int64_t index) {
      const uint8_t* at = flat.row(index);
      return flat.type == Type::kF32 ? load_unaligned<float>(at)
                                     : bfloat_to_float(load_unaligned<uint16_t>(at));
    };
    const std::vector<int64_t> rows = invert(layout_.row_order, layout_.rows());
    const bool vector = layout_.shape.size() == 1;
    fill_from_floats(model_, add_tensor(model_, layout_.gguf_name, layout_.shape, Type::kF32),
                     [&](int64_t row, float* out) {
                       for (int64_t i = 0; i < layout_.shape[0]; ++i)
                         out[i] = value(vector ? rows[i] : i * layout_.rows() + rows[row]);
                     });
  }

  void read_tiles(Unpack unpack, bool ours) {
    const Tile kind = checked_kind();
    const bool grouped = layout_.keeps_groups() && kind != Tile::kTernary;
    const bool two_bit = kind == Tile::kTernary && layout_.columns() % 128 == 0 &&
                         (!layout_.column_order || layout_.column_run % 128 == 0);
    const Type type = two_bit             ? Type::kPQ2_0
                      : !grouped          ? Type::kF32
                      : kind == Tile::kQ8 ? Type::kQ8_0
                                          : Type::kQ4_1;
    Tensor& tensor = add_tensor(model_, layout_.gguf_name, layout_.shape, type);
    if (unpack == Unpack::kShapesOnly && !layout_.gguf_name.ends_with("attn_kv_b.weight")) return;

    signed_codes_ = !ours && kind == Tile::kQ4_1 && has_no_zeros();
    const std::vector<int64_t> rows = invert(layout_.row_order, layout_.rows());
    const std::vector<int64_t> columns = invert(layout_.column_order, layout_.columns());
    if (grouped) {
      return fill_from_groups(model_, tensor, [&](int64_t row, int64_t index) {
        return group(kind, rows[row], columns[index * kGroupColumns] / kGroupColumns);
      });
    }
    fill_from_floats(model_, tensor, [&](int64_t row, float* out) {
      CodedGroup current;
      for (int64_t i = 0; i < layout_.columns(); ++i) {
        if (i % kGroupColumns == 0) current = group(kind, rows[row], i / kGroupColumns);
        out[layout_.gguf_column(i)] = current.weight(i % kGroupColumns);
      }
    });
  }

 private:
  [[noreturn]] void damaged(const std::string& expected) const {
    fail(ErrorCode::kBadInput, "{}: tensor {} is {} {}, where config.json calls for {}",
         model_.path, layout_.name, stored_.dtype, shape_text(stored_.shape), expected);
  }

  // Checks the stored shape, whose grid of tiles has one dimension or two, and returns the kind of
  // tile.
  Tile checked_kind() const {
    const std::vector<int64_t>& shape = stored_.shape;
    const int64_t down = layout_.tiles_down();
    const int64_t across = layout_.tiles_across();
    const bool counted = (shape.size() == 2 && shape[0] == down * across) ||
                         (shape.size() == 3 && shape[0] == down && shape[1] == across);
    if (!counted || (stored_.dtype != "I8" && stored_.dtype != "U8"))
      damaged(fmt::format("{} tiles", down * across));
    for (const Tile kind :
         {Tile::kTernary, Tile::kQ4_K, Tile::kQ4_1, Tile::kQ4_1Floats, Tile::kQ8}) {
      if (shape.back() != static_cast<int64_t>(kind)) continue;
      if (kind != Tile::kQ8 || layout_.form == Form::kEightBit) return kind;
      fail(ErrorCode::kUnsupported,
           "{}: tensor {} has 8-bit tiles, and nothing tells which of their two orders it uses",
           model_.path, layout_.name);
    }
    fail(ErrorCode::kUnsupported, "{}: tensor {} has tiles of {} bytes, an unknown kind",
         model_.path, layout_.name, shape.back());
  }

  // Whether every zero point in the Q4_1 tiles is 0. That is how FastFlowLM's converter writes
  // Q4_0, and the codes are then signed.
  bool has_no_zeros() const {
    for (size_t tile = 0; tile < stored_.bytes.size(); tile += static_cast<size_t>(Tile::kQ4_1)) {
      if (std::ranges::count(stored_.bytes.subspan(tile + 512, 512), 0) != 512) return false;
    }
    return true;
  }

  CodedGroup group(Tile kind, int64_t row, int64_t index) const {
    const int64_t tile = row / kTileRows * layout_.tiles_across() + index / kTileGroups;
    CodedGroup result =
        read_group(kind, &stored_.bytes[tile * static_cast<int64_t>(kind)],
                   static_cast<int>(row % kTileRows), static_cast<int>(index % kTileGroups));
    if (kind == Tile::kTernary && std::ranges::count(result.codes, 2) > 0) {
      fail(ErrorCode::kBadInput, "{} is damaged: tensor {} has the reserved ternary code",
           model_.path, layout_.name);
    }
    if (signed_codes_) {
      for (int8_t& code : result.codes) code ^= 8;
      result.zero = -8 * result.scale;
    }
    return result;
  }

  ModelFile& model_;
  const TensorLayout& layout_;
  const Safetensor& stored_;
  bool signed_codes_ = false;
};

}  // namespace

bool is_q4nx_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(std::filesystem::path(path) / kQ4nxWeights, ignored);
}

ModelFile parse_q4nx(std::span<const uint8_t> weights, Config config, const std::string& name,
                     Unpack unpack) {
  std::vector<TensorLayout> layouts;
  try {
    layouts = list_layouts(config.metadata);
  } catch (const Error& error) {
    fail(error.code(), "{}/config.json: {}", name, error.what());
  }
  std::map<std::string, Safetensor> stored =
      parse_safetensors(weights, fmt::format("{}/{}", name, kQ4nxWeights));
  ModelFile model{name, std::move(config.metadata)};
  for (const TensorLayout& layout : layouts) {
    const auto found = stored.extract(layout.name);
    if (found.empty() && !layout.optional)
      fail(ErrorCode::kBadInput, "{} lacks tensor {}", name, layout.name);
    // A vector that is computed from config.json is more exact than its BF16 copy in the file.
    if (found.empty() || config.vectors.contains(layout.gguf_name)) continue;
    TensorReader reader(model, layout, found.mapped());
    layout.tiled() ? reader.read_tiles(unpack, config.ours) : reader.read_floats();
  }
  if (!stored.empty()) {
    fail(ErrorCode::kUnsupported, "{}: tensor {} has no place in this architecture", name,
         printable(stored.begin()->first));
  }
  for (const auto& [tensor, values] : config.vectors) add_vector(model, tensor, values);
  return model;
}

ModelFile open_q4nx(const std::string& folder, Config config, Unpack unpack) {
  auto file = std::make_unique<MappedFile>(fmt::format("{}/{}", folder, kQ4nxWeights));
  ModelFile model = parse_q4nx(file->bytes(), std::move(config), folder, unpack);
  model.tensors.front().file = file.get();
  file->release(file->bytes());
  model.files.push_back(std::move(file));
  return model;
}

}  // namespace onebit
