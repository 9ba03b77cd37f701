#include "quant/types.h"

#include <algorithm>
#include <cctype>
#include <cstdint>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit {
namespace {

// The rows must be in the order of enum Type, which indexes them.
constexpr TypeInfo kTypes[] = {
    {Type::kF32, "F32", 0, 1, 4},
    {Type::kF16, "F16", 1, 1, 2},
    {Type::kBF16, "BF16", 30, 1, 2},
    {Type::kQ8_0, "Q8_0", 8, 32, 34},
    {Type::kQ4_0, "Q4_0", 2, 32, 18},
    {Type::kQ5_0, "Q5_0", 6, 32, 22},
    {Type::kQ4_K, "Q4_K", 12, 256, 144},
    {Type::kQ5_K, "Q5_K", 13, 256, 176},
    {Type::kQ6_K, "Q6_K", 14, 256, 210},
    {Type::kQ1_0, "Q1_0", 41, 128, 18},
    {Type::kQ2_0, "Q2_0", 42, 64, 18},
    {Type::kQ2_0_128, "Q2_0_g128", 42, 128, 34},
    {Type::kPQ2_0, "PQ2_0", 142, 128, 34},
    {Type::kPTQ1_0, "PTQ1_0", 143, 128, 28},
    {Type::kTQ1_0, "TQ1_0", 34, 256, 54},
    {Type::kTQ2_0, "TQ2_0", 35, 256, 66},
    {Type::kI2_S, "I2_S", 36, 128, 32, 32},
    {Type::kQ4_1, "Q4_1", 3, 32, 20},
    {Type::kQ5_1, "Q5_1", 7, 32, 24},
    {Type::kQ2_K, "Q2_K", 10, 256, 84},
    {Type::kQ3_K, "Q3_K", 11, 256, 110},
    {Type::kIQ1_S, "IQ1_S", 19, 256, 50},
    {Type::kIQ1_M, "IQ1_M", 29, 256, 56},
    {Type::kIQ2_XXS, "IQ2_XXS", 16, 256, 66},
    {Type::kIQ2_XS, "IQ2_XS", 17, 256, 74},
    {Type::kIQ2_S, "IQ2_S", 22, 256, 82},
    {Type::kIQ3_XXS, "IQ3_XXS", 18, 256, 98},
    {Type::kIQ3_S, "IQ3_S", 21, 256, 110},
    {Type::kIQ4_NL, "IQ4_NL", 20, 32, 18},
    {Type::kIQ4_XS, "IQ4_XS", 23, 256, 136},
    {Type::kMXFP4, "MXFP4", 39, 32, 17},
};

}  // namespace

std::span<const TypeInfo> all_types() { return kTypes; }

const TypeInfo& type_info(Type type) { return kTypes[static_cast<size_t>(type)]; }

std::optional<Type> type_from_name(std::string_view name) {
  const auto same = [](unsigned char a, unsigned char b) {
    return std::toupper(a) == std::toupper(b);
  };
  for (const TypeInfo& info : kTypes) {
    if (std::ranges::equal(info.name, name, same)) return info.type;
  }
  return std::nullopt;
}

std::optional<Type> type_from_gguf_id(uint32_t id) {
  for (const TypeInfo& info : kTypes) {
    if (info.gguf_id == id) return info.type;
  }
  return std::nullopt;
}

size_t row_bytes(Type type, int64_t columns) {
  const TypeInfo& info = type_info(type);
  return static_cast<size_t>(columns / info.block_weights) * info.block_bytes;
}

size_t tensor_bytes(Type type, int64_t rows, int64_t columns) {
  const TypeInfo& info = type_info(type);
  const uint64_t bytes =
      static_cast<uint64_t>(rows) * (columns / info.block_weights) * info.block_bytes +
      info.trailer_bytes;
  // On a 32-bit system, a size that wrapped around would pass the checks against the file's size.
  if (static_cast<size_t>(bytes) != bytes) {
    fail(ErrorCode::kBadInput,
         "a tensor of {} is more than a 32-bit program can address; the file is damaged or too "
         "large",
         format_bytes(bytes));
  }
  return static_cast<size_t>(bytes);
}

}  // namespace onebit
