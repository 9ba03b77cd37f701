// Portable kernels that decode weights exactly and round nothing. Every other kernel is judged against these.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/half.h"
#include "cpu/kernels.h"
#include "cpu/rows.h"
#include "quant/decode.h"

namespace onebit::cpu {
namespace {

void multiply(const ProductTile& tile) {
  for (int row = 0; row < tile.rows; ++row) {
    decode_row(*tile.source, tile.first_row + row, tile.work);
    for (int token = 0; token < tile.tokens; ++token) {
      const auto* input = reinterpret_cast<const float*>(tile.inputs + token * tile.input_stride);
      tile.sums[token * kTileRows + row] = dot(tile.work, input, tile.columns);
    }
  }
}

constexpr ProductKernel kProduct{"exact weights x f32", &kFloatInput, multiply};

void gated(Activation activation, const float* gate, const float* up, int count, float* out) {
  for (int i = 0; i < count; ++i) {
    const float positive = std::max(gate[i], 0.0F);
    out[i] = (activation == Activation::kSilu ? gate[i] / (1 + std::exp(-gate[i])) : positive * positive) * up[i];
  }
}

// A slot holds its key and then its value.
size_t head_page_bytes(int head_size) { return sizeof(float) * 2 * head_size * kPageTokens; }

void write_head(const float* key, const float* value, int head_size, int slot, uint8_t* head_page) {
  float* to = reinterpret_cast<float*>(head_page) + 2 * head_size * slot;
  std::copy_n(value, head_size, std::copy_n(key, head_size, to));
}

void attend(const AttentionTile& tile) {
  const int size = tile.head_size;
  const auto key_at = [&](int position) {
    const uint8_t* page = tile.head + tile.pages[position / kPageTokens] * tile.page_stride;
    return reinterpret_cast<const float*>(page) + 2 * size * (position % kPageTokens);
  };
  float* scores = tile.work;
  for (int q = 0; q < tile.count; ++q) {
    const int length = tile.lengths[q];
    for (int p = 0; p < length; ++p) scores[p] = dot(tile.queries[q], key_at(p), size) * tile.scale;
    const float top = *std::max_element(scores, scores + length);
    double total = 0;
    for (int p = 0; p < length; ++p) total += scores[p] = std::exp(scores[p] - top);
    float* out = tile.outputs[q];
    std::fill_n(out, size, 0.0F);
    for (int p = 0; p < length; ++p) {
      const auto share = static_cast<float>(scores[p] / total);
      const float* value = key_at(p) + size;
      for (int i = 0; i < size; ++i) out[i] += share * value[i];
    }
  }
}

// Floats stand in for halves, but not for bytes: whoever asks for those wants the memory saved.
const CacheKernels* cache(CacheType type) {
  static constexpr CacheKernels kFloats{head_page_bytes, write_head, attend};
  return type == CacheType::kF16 ? &kFloats : nullptr;
}

uint64_t read(const uint8_t* data, size_t bytes) {
  uint64_t sum = 0;
  for (size_t i = 0; i < bytes; i += 8) sum ^= load_unaligned<uint64_t>(data + i);
  return sum;
}

}  // namespace

const InputFormat kFloatInput{
    [](int columns) { return sizeof(float) * columns; },
    [](const float* values, int columns, uint8_t* out) { std::memcpy(out, values, sizeof(float) * columns); }};

const Kernels kReferenceKernels{"reference", [](Type) { return &kProduct; }, gated, cache, read};

}  // namespace onebit::cpu
