#pragma once

// The fixed header and the index of a 1BP file, for its reader and its writer.

#include <array>

#include "formats/model_file.h"

namespace onebit::onebp {

inline constexpr uint32_t kMagic = 0x00504231;  // "1BP\0"
inline constexpr uint64_t kAlignment = 64;      // of tensor data, from version 5 on
// An Entry::quant below this names one of 1BP's own tile encodings. Any other is this value plus a
// GGUF type id.
inline constexpr uint32_t kFirstGgufQuant = 256;

// The first 256 bytes of the file, field by field.
struct Header {
  uint32_t magic, version, architecture, quant, scale_type;
  uint32_t hidden, layers, heads, kv_heads, head_size, feed_forward, vocabulary, context;
  uint32_t tile_rows, tile_columns, group_columns;
  uint32_t has_query_norm, has_key_norm, has_bias;
  uint32_t rope_base;  // a float's bits from version 3; thousandths before
  uint32_t bos, eos, tensors;
  uint32_t experts, experts_used, expert_width, shared_width, dense_layers, window;
  std::array<uint32_t, 19> others;
  std::array<char, 64> tag;
};
static_assert(sizeof(Header) == 256);

struct Entry {
  std::string name;
  std::vector<int64_t> shape;  // row length first
  uint64_t offset = 0;  // from the start of the data; for an alias, the index of an earlier entry
  uint64_t bytes = 0;   // 0 for an alias
  uint32_t quant = 0;
};

// Adds a tensor that is stored as one of 1BP's own tiles, in a type that holds its values.
void add_tiled_tensor(ModelFile& model, const Entry& entry, std::span<const uint8_t> data);

// Gives a file of version 1 to 4, which has no tokenizer, a blank token for each row of its
// embedding, and the BOS and EOS ids of its header.
void add_placeholder_tokens(const Header& header, ModelFile& model);

}  // namespace onebit::onebp
