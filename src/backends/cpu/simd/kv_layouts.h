#pragma once

// KV cache page layouts, in FP16 and in 8 bits. One KV head's part of a page holds its keys as
// [4][head size][8 slots], then its values as [32 slots][padded head size]. A latent cache has only
// keys. keys() and values() return FP16 data, dequantized into `spare` if necessary.

#include "backends/cpu/simd/floats.h"
#include "graph/batch.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int padded(int head_size) { return (head_size + 15) / 16 * 16; }
constexpr int key_index(int head_size, int slot, int i) {
  return (slot / 8 * head_size + i) * 8 + slot % 8;
}

// Loads a head's elements from i on, with zeros past its end.
ONEBIT_INLINE Floats load_within(const float* head, int head_size, int i) {
  return load_first(head + i, head_size - i);
}

ONEBIT_INLINE Floats splat_fp16(uint16_t half) {
  const Shorts fp16 = Shorts{} + half;
  return load_fp16(&fp16);
}

// Rounds a non-negative float up to FP16.
ONEBIT_INLINE uint16_t fp16_ceil(float value) {
  uint16_t fp16[kLanes];
  store_fp16(fp16, splat(value));
  return fp16[0] + (splat_fp16(fp16[0])[0] < value ? 1 : 0);
}

// Transposes the first `size` elements of each key of a page into the layout that values have:
// [kPageTokens][padded(size)].
ONEBIT_INLINE void keys_as_values(const uint16_t* keys, int head_size, int size, uint16_t* values) {
  for (int slot = 0; slot < kPageTokens; slot += 8) {
    int i = 0;
    for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
      const uint16_t* from = keys + key_index(head_size, slot, i);
      Shorts rows[8];
      ONEBIT_UNROLL
      for (int j = 0; j < 8; ++j)
        rows[j] =
            as<Shorts>(load_sections([&](int section) { return from + 64 * section + 8 * j; }));
      transpose(rows);
      ONEBIT_UNROLL
      for (int j = 0; j < 8; ++j) store(values + (slot + j) * padded(size) + i, rows[j]);
    }
    for (; i < size; ++i) {
      for (int j = slot; j < slot + 8; ++j)
        values[j * padded(size) + i] = keys[key_index(head_size, j, i)];
    }
  }
}

struct Fp16Page {
  static constexpr size_t key_bytes(int size) { return sizeof(uint16_t) * kPageTokens * size; }
  static size_t bytes(int size, bool has_values) {
    return key_bytes(size) + (has_values ? key_bytes(padded(size)) : 0);
  }

  static void write(const float* key, const float* value, int size, int slot, uint8_t* page) {
    auto* keys = reinterpret_cast<uint16_t*>(page);
    uint16_t* values = keys + kPageTokens * size + slot * padded(size);
    for (int i = 0; i < size; i += kLanes) {
      uint16_t fp16[kLanes];
      store_fp16(fp16, load_within(key, size, i));
      for (int j = 0; j < kLanes && i + j < size; ++j) keys[key_index(size, slot, i + j)] = fp16[j];
      if (value != nullptr) store_fp16(values + i, load_within(value, size, i));
    }
  }

  static const uint16_t* keys(const uint8_t* at, int /*size*/, uint16_t* /*spare*/) {
    return reinterpret_cast<const uint16_t*>(at);
  }
  static const uint16_t* values(const uint8_t* at, int size, uint16_t* spare) {
    return keys(at, size, spare);
  }
};

// Fp16Page's layout with int8 elements. The keys and the values are each followed by their FP16
// scales, one for every 32 elements, as [ceil(size / 32)][32 slots].
struct Q8Page {
  static constexpr size_t key_bytes(int size) {
    return kPageTokens * (size + sizeof(uint16_t) * ((size + 31) / 32));
  }
  static size_t bytes(int size, bool has_values) {
    return key_bytes(size) + (has_values ? key_bytes(padded(size)) : 0);
  }

  // Quantizes one token's key or value. Element i goes to bytes[place(i)].
  template <class Place>
  ONEBIT_INLINE static void round_head(const float* head, int size, const Place& place,
                                       uint8_t* bytes, uint16_t* scale) {
    for (int run = 0; run < size; run += 32, scale += kPageTokens) {
      Floats top{};
      for (int i = run; i < run + 32; i += kLanes)
        top = greater_magnitude(top, magnitude(load_within(head, size, i)));
      *scale = fp16_ceil(greatest_magnitude(top)[0] / 127);
      const Floats per_step = splat(*scale == 0 ? 0 : 1 / splat_fp16(*scale)[0]);
      for (int i = run; i < run + 32; i += kLanes) {
        const Words whole = rounded(load_within(head, size, i) * per_step);
        for (int j = 0; j < kLanes && i + j < size; ++j)
          bytes[place(i + j)] = static_cast<uint8_t>(whole[j]);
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
    store_fp16(to, to_floats(load_signed_bytes(from)) * scale);
  }

  static const uint16_t* keys(const uint8_t* at, int size, uint16_t* spare) {
    const auto* scales = reinterpret_cast<const uint16_t*>(at + kPageTokens * size);
    for (int slot = 0; slot < kPageTokens; slot += 8) {
      for (int run = 0; run < size; run += 32) {
        const uint16_t* fp16 = scales + run / 32 * kPageTokens + slot;
        const Floats scales_of_slots[] = {load_fp16(fp16), load_fp16(fp16 + 8 - kLanes)};
        const int end = key_index(size, slot, run + 32 < size ? run + 32 : size);
        for (int i = key_index(size, slot, run); i < end; i += 8) {
          ONEBIT_UNROLL
          for (int j = 0; j < 8; j += kLanes)
            expand(at + i + j, scales_of_slots[j / kLanes], spare + i + j);
        }
      }
    }
    return spare;
  }

  static const uint16_t* values(const uint8_t* at, int size, uint16_t* spare) {
    size = padded(size);
    const auto* scales = reinterpret_cast<const uint16_t*>(at + kPageTokens * size);
    for (int slot = 0; slot < kPageTokens; ++slot) {
      for (int run = 0; run < size; run += 16) {
        const Floats scale = splat_fp16(scales[run / 32 * kPageTokens + slot]);
        ONEBIT_UNROLL
        for (int i = 0; i < 16; i += kLanes)
          expand(at + slot * size + run + i, scale, spare + slot * size + run + i);
      }
    }
    return spare;
  }
};

}  // namespace onebit::cpu::ONEBIT_ISA
