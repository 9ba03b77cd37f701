#include "backends/cpu/tasks/rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace onebit::cpu {

float dot(const float* a, const float* b, int count) {
  using Four = float __attribute__((vector_size(16)));
  constexpr int kVectors = 4;
  Four sums[kVectors] = {};
  int i = 0;
  for (; i + 4 * kVectors <= count; i += 4 * kVectors) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Four first;
      Four second;
      std::memcpy(&first, a + i + 4 * v, sizeof first);
      std::memcpy(&second, b + i + 4 * v, sizeof second);
      sums[v] += first * second;
    }
  }
  float total = 0;
  for (; i < count; ++i) total += a[i] * b[i];
  for (int lane = 0; lane < 4 * kVectors; ++lane) total += sums[lane / 4][lane % 4];
  return total;
}

void rms_norm(const float* in, const float* weight, int count, float epsilon, float* out) {
  const float energy = dot(in, in, count);
  // An infinite sum is passed on. Otherwise it would turn the row into zeros and hide the overflow.
  const float scale = std::isinf(energy) ? energy : 1 / std::sqrt(energy / count + epsilon);
  for (int i = 0; i < count; ++i) out[i] = in[i] * scale * weight[i];
}

void add(const float* a, const float* b, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] = a[i] + b[i];
}

void add_scaled(const float* in, float factor, int count, float* sums) {
  for (int i = 0; i < count; ++i) sums[i] += factor * in[i];
}

void standardise(const float* in, int count, float epsilon, float* out) {
  std::fill_n(out, count, 1.0F);
  const float mean = dot(in, out, count) / count;
  for (int i = 0; i < count; ++i) out[i] = in[i] - mean;
  const float energy = dot(out, out, count);
  scale_and_shift(out, std::isinf(energy) ? energy : 1 / std::sqrt(energy / count + epsilon),
                  nullptr, count);
}

void affine(const float* in, const float* weight, const float* bias, int count, float* out) {
  for (int i = 0; i < count; ++i) {
    const float scaled = weight != nullptr ? in[i] * weight[i] : in[i];
    out[i] = bias != nullptr ? scaled + bias[i] : scaled;
  }
}

void scale_and_shift(float* values, float scale, const float* bias, int count) {
  for (int i = 0; i < count; ++i)
    values[i] = bias != nullptr ? values[i] * scale + bias[i] : values[i] * scale;
}

void rope_cos_sin(const RopeTable& table, int position, float* cos_sin) {
  const size_t pairs = table.frequencies.size();
  for (size_t i = 0; i < pairs; ++i) {
    const float angle = static_cast<float>(position) * table.frequencies[i];
    cos_sin[i] = std::cos(angle) * table.magnitude;
    cos_sin[pairs + i] = std::sin(angle) * table.magnitude;
  }
}

void rope_head(const RopeTable& table, const float* cos_sin, const float* __restrict in,
               int head_size, float* __restrict out) {
  const auto pairs = static_cast<int>(table.frequencies.size());
  const auto rotate = [&](int pair, int a, int b) {
    out[a] = in[a] * cos_sin[pair] - in[b] * cos_sin[pairs + pair];
    out[b] = in[a] * cos_sin[pairs + pair] + in[b] * cos_sin[pair];
  };
  if (table.pairing == RopeTable::Pairing::kAdjacent) {
    for (int i = 0; i < pairs; ++i) rotate(i, 2 * i, 2 * i + 1);
  } else {
    for (int i = 0; i < pairs; ++i) rotate(i, i, i + pairs);
  }
  std::copy(in + 2 * pairs, in + head_size, out + 2 * pairs);
}

int32_t argmax(const float* logits, int count) {
  // A run of this many logits is searched only if a vectorised pass finds a new maximum in it.
  constexpr int kRun = 256;
  float best = -std::numeric_limits<float>::infinity();
  int32_t id = -1;
  for (int first = 0; first < count; first += kRun) {
    const int last = std::min(count, first + kRun);
    int better = 0;
    int broken = 0;
    for (int i = first; i < last; ++i) {
      better |= static_cast<int>(logits[i] > best);
      broken |= static_cast<int>((std::bit_cast<int32_t>(logits[i]) & 0x7F800000) == 0x7F800000);
    }
    if (broken != 0) return -1;
    if (better == 0) continue;
    id = static_cast<int32_t>(std::max_element(logits + first, logits + last) - logits);
    best = logits[id];
  }
  return id;
}

}  // namespace onebit::cpu
