// Portable scalar kernels that decode weights exactly and quantize neither activations nor the KV
// cache. They read weights in the file's layout. Every other kernel is tested against these.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "backends/cpu/kernels.h"
#include "backends/cpu/tasks/rows.h"
#include "base/half.h"
#include "quant/decode.h"

namespace onebit::cpu {
namespace {

void multiply(const MatmulTile& tile) {
  for (int row = 0; row < tile.rows; ++row) {
    decode_row(*tile.source, tile.first_row + row, tile.work);
    for (int token = 0; token < tile.tokens; ++token) {
      const auto* input = reinterpret_cast<const float*>(tile.inputs + token * tile.input_stride);
      tile.sums[token * kTileRows + row] = dot(tile.work, input, tile.columns);
    }
  }
}

constexpr MatmulKernel kMatmul{"exact weights x f32", &kFloatInput, multiply};

float activated(Activation activation, float x) {
  switch (activation) {
    case Activation::kSilu: return x / (1 + std::exp(-x));
    case Activation::kReluSquared: return std::max(x, 0.0F) * std::max(x, 0.0F);
    case Activation::kGelu: return 0.5F * x * std::erfc(-x / std::numbers::sqrt2_v<float>);
    case Activation::kGeluTanh:
      return 0.5F * x *
             (1 +
              std::tanh(std::sqrt(2 / std::numbers::pi_v<float>) * (x + 0.044715F * x * x * x)));
    case Activation::kSigmoid: return 1 / (1 + std::exp(-x));
    // 0 * x turns an infinity into a NaN, so that logit soft-capping cannot hide an overflow.
    case Activation::kTanh: return std::tanh(x) + 0 * x;
    case Activation::kRelu: return std::max(x, 0.0F);
    case Activation::kIdentity: break;
  }
  return x;
}

void gated(Activation activation, const float* gate, const float* up, int count, float* out) {
  for (int i = 0; i < count; ++i)
    out[i] = activated(activation, gate[i]) * (up != nullptr ? up[i] : 1);
}

void exponentials(float* values, int count) {
  for (int i = 0; i < count; ++i) values[i] = std::exp(values[i]);
}

void hadamard(float* values, int count) {
  for (int span = 1; span < count; span *= 2) {
    for (int i = 0; i < count; ++i) {
      if ((i & span) != 0) continue;
      const float other = values[i + span];
      values[i + span] = values[i] - other;
      values[i] += other;
    }
  }
  scale_and_shift(values, 1 / std::sqrt(static_cast<float>(count)), nullptr, count);
}

void delta(const DeltaStep& step) {
  const int size = step.value_size;
  float* change = step.out;
  for (int i = 0; i < step.key_size * size; ++i) step.to[i] = step.from[i] * step.decay;
  std::copy_n(step.value, size, change);
  for (int k = 0; k < step.key_size; ++k)
    add_scaled(step.to + k * size, -step.key[k], size, change);
  for (int k = 0; k < step.key_size; ++k)
    add_scaled(change, step.beta * step.key[k], size, step.to + k * size);
  std::fill_n(step.out, size, 0.0F);
  for (int k = 0; k < step.key_size; ++k)
    add_scaled(step.to + k * size, step.query[k], size, step.out);
}

// The floats in one head's part of a page: all the keys, then any values.
int page_floats(const HeadFormat& format) {
  return (format.latent != 0 ? 1 : 2) * format.size * kPageTokens;
}
size_t head_page_bytes(const HeadFormat& format) { return sizeof(float) * page_floats(format); }

void write_head(const HeadFormat& format, const float* key, const float* value, int slot,
                uint8_t* head_page, float* /*work*/) {
  float* to = reinterpret_cast<float*>(head_page) + format.size * slot;
  std::copy_n(key, format.size, to);
  if (value != nullptr) std::copy_n(value, format.size, to + format.size * kPageTokens);
}

void attend(const AttentionTile& tile) {
  const int size = tile.format.size;
  const auto key_at = [&](int position) {
    const uint8_t* page = tile.head + tile.pages[position / kPageTokens] * tile.page_stride;
    return reinterpret_cast<const float*>(page) + size * (position % kPageTokens);
  };
  const int value_size = tile.format.latent != 0 ? tile.format.latent : size;
  const int to_value = tile.format.latent != 0 ? 0 : size * kPageTokens;
  float* scores = tile.work;
  for (int q = 0; q < tile.count; ++q) {
    const auto [query, out, start, end] = tile.queries[q];
    for (int p = start; p < end; ++p) {
      scores[p] = dot(query, key_at(p), size) * tile.scale;
      if (tile.soft_cap != 0)
        scores[p] = tile.soft_cap * activated(Activation::kTanh, scores[p] / tile.soft_cap);
    }
    const float top = *std::max_element(scores + start, scores + end);
    double total = 0;
    for (int p = start; p < end; ++p) total += scores[p] = std::exp(scores[p] - top);
    std::fill_n(out, value_size, 0.0F);
    for (int p = start; p < end; ++p)
      add_scaled(key_at(p) + to_value, static_cast<float>(scores[p] / total), value_size, out);
  }
}

void read_page(const HeadFormat& format, const uint8_t* head_page, uint16_t* fp16,
               float* /*work*/) {
  const auto* floats = reinterpret_cast<const float*>(head_page);
  std::transform(floats, floats + page_floats(format), fp16, float_to_half);
}

void write_page(const HeadFormat& format, const uint16_t* fp16, uint8_t* head_page,
                float* /*work*/) {
  std::transform(fp16, fp16 + page_floats(format), reinterpret_cast<float*>(head_page),
                 half_to_float);
}

// FP32 storage stands in for an F16 KV cache. The quantized types are refused, because whoever asks
// for them wants the memory saved.
constexpr CacheKernels kCache{false, head_page_bytes, write_head, read_page, write_page};
constexpr AttentionKernels kAttention{attend, nullptr};

uint64_t read(const uint8_t* data, size_t bytes) {
  uint64_t sum = 0;
  for (size_t i = 0; i < bytes; i += 8) sum ^= load_unaligned<uint64_t>(data + i);
  return sum;
}

}  // namespace

const InputFormat kFloatInput{[](int columns) { return sizeof(float) * columns; },
                              [](const float* values, int columns, uint8_t* out) {
                                std::memcpy(out, values, sizeof(float) * columns);
                              }};

const Kernels kReferenceKernels{"reference",  [](Type) { return &kMatmul; },
                                gated,        &kCache,
                                &kAttention,  read,
                                exponentials, hadamard,
                                delta};

}  // namespace onebit::cpu
