#pragma once

// One head's part of a page: its keys as [4][head size][8 slots], then its values as [32 slots][padded head size].
// keys() and values() give them as halves, in `spare` if they must be expanded. A latent cache has only the keys.

#include <cstring>

#include "cpu/avx2/vectors.h"
#include "graph/batch.h"

namespace onebit::cpu::avx2 {

constexpr int padded(int head_size) { return (head_size + 15) / 16 * 16; }
constexpr int key_index(int head_size, int slot, int i) { return (slot / 8 * head_size + i) * 8 + slot % 8; }

// Elements i to i + 7 of a head, with zeros past its end.
ONEBIT_INLINE Floats load_within(const float* head, int head_size, int i) {
  return _mm256_maskload_ps(head + i, first_lanes(head_size - i));
}

ONEBIT_INLINE void store_halves(uint16_t* to, Floats v) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

// The first `size` elements of each key, in the order of values.
ONEBIT_INLINE void keys_as_values(const uint16_t* keys, int head_size, int size, uint16_t* values) {
  for (int slot = 0; slot < kPageTokens; slot += 8) {
    int i = 0;
    for (; i + 16 <= size; i += 16) {
      const auto* from = reinterpret_cast<const __m128i*>(keys + key_index(head_size, slot, i));
      Ints rows[8];
      ONEBIT_UNROLL
      for (int j = 0; j < 8; ++j) rows[j] = _mm256_loadu2_m128i(from + 8 + j, from + j);
      ONEBIT_UNROLL
      for (int round = 0; round < 3; ++round) {  // three perfect shuffles transpose 8 by 8
        Ints mixed[8];
        ONEBIT_UNROLL
        for (int j = 0; j < 4; ++j) {
          mixed[2 * j] = _mm256_unpacklo_epi16(rows[j], rows[j + 4]);
          mixed[2 * j + 1] = _mm256_unpackhi_epi16(rows[j], rows[j + 4]);
        }
        ONEBIT_UNROLL
        for (int j = 0; j < 8; ++j) rows[j] = mixed[j];
      }
      ONEBIT_UNROLL
      for (int j = 0; j < 8; ++j)
        _mm256_storeu_si256(reinterpret_cast<Ints*>(values + (slot + j) * padded(size) + i), rows[j]);
    }
    for (; i < size; ++i) {
      for (int j = slot; j < slot + 8; ++j) values[j * padded(size) + i] = keys[key_index(head_size, j, i)];
    }
  }
}

struct HalfPage {
  static constexpr size_t key_bytes(int size) { return sizeof(uint16_t) * kPageTokens * size; }
  static size_t bytes(int size, bool has_values) {
    return key_bytes(size) + (has_values ? key_bytes(padded(size)) : 0);
  }

  static void write(const float* key, const float* value, int size, int slot, uint8_t* page) {
    auto* keys = reinterpret_cast<uint16_t*>(page);
    uint16_t* values = keys + kPageTokens * size + slot * padded(size);
    for (int i = 0; i < size; i += 8) {
      uint16_t halves[8];
      store_halves(halves, load_within(key, size, i));
      for (int j = 0; j < 8 && i + j < size; ++j) keys[key_index(size, slot, i + j)] = halves[j];
      if (value != nullptr) store_halves(values + i, load_within(value, size, i));
    }
  }

  static const uint16_t* keys(const uint8_t* at, int /*size*/, uint16_t* /*spare*/) {
    return reinterpret_cast<const uint16_t*>(at);
  }
  static const uint16_t* values(const uint8_t* at, int size, uint16_t* spare) { return keys(at, size, spare); }
};

// The same in bytes, each part followed by its scales as [runs of 32 elements][32 slots] halves.
struct BytePage {
  static constexpr size_t key_bytes(int size) { return kPageTokens * (size + sizeof(uint16_t) * ((size + 31) / 32)); }
  static size_t bytes(int size, bool has_values) {
    return key_bytes(size) + (has_values ? key_bytes(padded(size)) : 0);
  }

  // `place` gives the index of an element's byte.
  template <class Place>
  ONEBIT_INLINE static void round_head(const float* head, int size, const Place& place, uint8_t* bytes,
                                       uint16_t* scale) {
    for (int run = 0; run < size; run += 32, scale += kPageTokens) {
      Floats top{};
      for (int i = run; i < run + 32; i += 8) top = greater_magnitude(top, magnitude(load_within(head, size, i)));
      *scale = _cvtss_sh(greatest_magnitude(top)[0] / 127, _MM_FROUND_TO_POS_INF);
      const Floats per_step = splat(*scale == 0 ? 0 : 1 / _cvtsh_ss(*scale));
      for (int i = run; i < run + 32; i += 8) {
        int32_t whole[8];
        _mm256_storeu_si256(reinterpret_cast<Ints*>(whole), _mm256_cvtps_epi32(load_within(head, size, i) * per_step));
        for (int j = 0; j < 8 && i + j < size; ++j) bytes[place(i + j)] = static_cast<uint8_t>(whole[j]);
      }
    }
  }

  static void write(const float* key, const float* value, int size, int slot, uint8_t* page) {
    round_head(
        key, size, [&](int i) { return key_index(size, slot, i); }, page,
        reinterpret_cast<uint16_t*>(page + kPageTokens * size) + slot);
    if (value == nullptr) return;
    page += key_bytes(size);
    round_head(
        value, size, [&](int i) { return slot * padded(size) + i; }, page,
        reinterpret_cast<uint16_t*>(page + kPageTokens * padded(size)) + slot);
  }

  ONEBIT_INLINE static void expand(const uint8_t* from, Floats scale, uint16_t* to) {
    const Ints whole = _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
    store_halves(to, _mm256_cvtepi32_ps(whole) * scale);
  }

  static const uint16_t* keys(const uint8_t* at, int size, uint16_t* spare) {
    const auto* scales = reinterpret_cast<const uint16_t*>(at + kPageTokens * size);
    for (int slot = 0; slot < kPageTokens; slot += 8) {
      for (int run = 0; run < size; run += 32) {
        const Floats scale = load_halves(scales + run / 32 * kPageTokens + slot);
        const int end = key_index(size, slot, run + 32 < size ? run + 32 : size);
        for (int i = key_index(size, slot, run); i < end; i += 8) expand(at + i, scale, spare + i);
      }
    }
    return spare;
  }

  static const uint16_t* values(const uint8_t* at, int size, uint16_t* spare) {
    size = padded(size);
    const auto* scales = reinterpret_cast<const uint16_t*>(at + kPageTokens * size);
    for (int slot = 0; slot < kPageTokens; ++slot) {
      for (int run = 0; run < size; run += 16) {
        const Floats scale = splat(_cvtsh_ss(scales[run / 32 * kPageTokens + slot]));
        for (const int i : {slot * size + run, slot * size + run + 8}) expand(at + i, scale, spare + i);
      }
    }
    return spare;
  }
};

}  // namespace onebit::cpu::avx2
