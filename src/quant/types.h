#pragma once

// The tensor types (quantization formats), their block sizes, and a view of a matrix in a file.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace onebit {

// How a file stores a tensor. docs/reference/types.md has the block layouts.
enum class Type {
  kF32,
  kF16,
  kBF16,
  kQ8_0,
  kQ4_0,
  kQ5_0,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kQ1_0,
  kQ2_0,      // 64 weights a block
  kQ2_0_128,  // PrismML's older layout, which has kQ2_0's GGUF id and kPQ2_0's bytes.
  kPQ2_0,
  kPTQ1_0,
  kTQ1_0,
  kTQ2_0,
  kI2_S,  // one float scale for the whole tensor, after its last block
  kQ4_1,
  kQ5_1,
  kQ2_K,
  kQ3_K,
  kIQ1_S,
  kIQ1_M,
  kIQ2_XXS,
  kIQ2_XS,
  kIQ2_S,
  kIQ3_XXS,
  kIQ3_S,
  kIQ4_NL,
  kIQ4_XS,
  kMXFP4,
};

struct TypeInfo {
  Type type;
  std::string_view name;
  uint32_t gguf_id;
  int block_weights;
  int block_bytes;
  int trailer_bytes = 0;  // bytes after the tensor's last block
};

std::span<const TypeInfo> all_types();
const TypeInfo& type_info(Type type);
std::optional<Type> type_from_name(std::string_view name);  // ignores case
std::optional<Type> type_from_gguf_id(uint32_t id);         // shared id 42 gives kQ2_0

// `columns` must be a multiple of the type's block_weights.
size_t row_bytes(Type type, int64_t columns);
size_t tensor_bytes(Type type, int64_t rows, int64_t columns);

// A matrix as a file stores it, row after row. The bytes are borrowed and may be unaligned.
struct Matrix {
  Type type = Type::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  const uint8_t* data = nullptr;

  const uint8_t* row(int64_t index) const { return data + index * row_bytes(type, columns); }
  size_t bytes() const { return tensor_bytes(type, rows, columns); }
};

}  // namespace onebit
