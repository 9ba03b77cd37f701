#pragma once

// The layout of KV cache pages, which is the same for every vector width.
//
// One KV head's part of a page is a plane of keys and then, unless the cache is latent (MLA), a
// plane of values. Whatever its type, a plane stands for 16-bit integers times one float `unit` for
// each token, so attention multiplies integers. It holds:
//
//   float units[32 tokens]
//   int16 steps[squares][32 tokens]   only in the quantized types
//   the codes of each square          a square is 32 tokens by 32 elements of the head
//
// A 16-bit plane's codes are the integers. They are FP16 values over a power of two; an element far
// below the head's greatest loses the bits that are finer than that unit. In the quantized types an
// integer is a code of 8 or 4 bits times its step. No byte holds parts of two tokens, because
// threads write neighbouring tokens at once.

#include "backends/cpu/simd/floats.h"
#include "backends/cpu/simd/parts.h"
#include "graph/batch.h"

namespace onebit::cpu::ONEBIT_BASE {
void hadamard(float* values, int count);
}

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kSide = kPageTokens;
constexpr int kPairRows = kSide / 2;

// Bounds that keep a dot product within 32 bits. Keys and queries are bounded by their L2 norms,
// and the weights of a block of positions by their sum. Each leaves room for rounding.
constexpr float kMaxElement = 32000;
constexpr float kMaxKeyNorm = 44000;
constexpr float kMaxQ4KeyNorm = 32000;  // rounding to 4 bits adds at most 36%
constexpr float kMaxQueryNorm = 46000;
constexpr float kMaxValue = 16256;
constexpr float kMaxWeightSum = 130000;

// 32 x 32 integers, as the right operand of a matmul. The dimension that is summed over runs along
// the rows, two to a row: for keys it is the head's elements, and for values the tokens.
struct Square {
  int16_t pairs[kPairRows][kSide][2];
};

ONEBIT_INLINE constexpr int squares_of(int elements) { return (elements + kSide - 1) / kSide; }

struct Plane {
  KvCacheType type;
  bool keys;
  int squares;
  size_t offset;  // from the start of the head's part of a page

  ONEBIT_INLINE bool quantized() const { return type != KvCacheType::kF16; }
  ONEBIT_INLINE size_t square_bytes() const { return sizeof(Square) >> static_cast<int>(type); }
  ONEBIT_INLINE size_t steps_at(int square) const {
    return offset + kSide * (sizeof(float) + sizeof(int16_t) * square);
  }
  ONEBIT_INLINE size_t codes_at(int square) const {
    return steps_at(quantized() ? squares : 0) + square * square_bytes();
  }
  ONEBIT_INLINE size_t end() const { return codes_at(squares); }
};

ONEBIT_INLINE Plane key_plane(const HeadFormat& format) {
  return {format.types.keys, true, squares_of(format.size), 0};
}

// The plane that holds the values, which in a latent cache is that of the keys.
ONEBIT_INLINE Plane value_plane(const HeadFormat& format) {
  const Plane keys = key_plane(format);
  return format.latent != 0 ? keys : Plane{format.types.values, false, keys.squares, keys.end()};
}

// The quantized types pack two rows of a Square into 16-bit fields, one for each column and half of
// a pair. In 8 bits, the field's bytes are the rows. In 4 bits, columns c and c + 16 share a field,
// and this returns which nibble of it a code has.
constexpr int nibble_of(bool keys, int row, int column_half) {
  return keys ? column_half * 2 + row % 2 : row % 2 * 2 + column_half;
}

// Returns the integers of one row of a square for kLanes columns, given their steps.
template <KvCacheType kType, bool kKeys>
ONEBIT_INLINE Shorts widened(const uint8_t* codes, int row, int column_half, int column,
                             Shorts steps) {
  if constexpr (kType == KvCacheType::kQ4) {
    const auto fields = load<Shorts>(codes + row / 2 * 64 + 4 * column);
    const int above = 12 - 4 * nibble_of(kKeys, row, column_half);
    return as<Shorts>(as<SignedShorts>(fields << above) >> 12) * steps;
  } else {
    const auto fields = load<Shorts>(codes + row / 2 * 128 + column_half * 64 + 4 * column);
    if constexpr (kMaxPairedByte == 255)
      return byte_pair_products(as<Bytes>(steps << row % 2 * 8), as<Bytes>(fields));
    return as<Shorts>(as<SignedShorts>(fields << (1 - row % 2) * 8) >> 8) * steps;
  }
}

template <KvCacheType kType, bool kKeys>
[[gnu::noinline]] void dequantize_as(const Plane& plane, const uint8_t* page, Square* out) {
  may_write_anywhere();
  for (int square = 0; square < plane.squares; ++square, ++out) {
    const uint8_t* steps = page + plane.steps_at(square);
    const uint8_t* codes = page + plane.codes_at(square);
    for (int column = 0; column < kSide / 2; column += kLanes) {
      const auto of_columns = [&](int first) {
        const Words each = load_shorts(steps + 2 * first);
        return each | each << 16;
      };
      const Words key_steps[] = {of_columns(column), of_columns(column + kSide / 2)};
      ONEBIT_UNROLL
      for (int row = 0; row < kPairRows; row += 2) {
        Shorts integers[2][2];
        ONEBIT_UNROLL
        for (int i = 0; i < 4; ++i) {
          const int own_row = row + i / 2;
          const auto step = as<Shorts>(kKeys ? key_steps[i % 2] : splat_word(steps + 4 * own_row));
          integers[i / 2][i % 2] = widened<kType, kKeys>(codes, own_row, i % 2, column, step);
        }
        ONEBIT_UNROLL
        for (int i = 0; i < 4; ++i)
          store(out->pairs[row + i / 2][i % 2 * kSide / 2 + column], integers[i / 2][i % 2]);
      }
    }
  }
}

// Returns a plane's integers: where they lie in `page`, or dequantized into `spare`.
ONEBIT_INLINE const Square* integers_of(const Plane& plane, const uint8_t* page, Square* spare) {
  using enum KvCacheType;
  if (!plane.quantized()) return reinterpret_cast<const Square*>(page + plane.codes_at(0));
  if (plane.type == kQ8) {
    (plane.keys ? dequantize_as<kQ8, true> : dequantize_as<kQ8, false>)(plane, page, spare);
  } else {
    (plane.keys ? dequantize_as<kQ4, true> : dequantize_as<kQ4, false>)(plane, page, spare);
  }
  return spare;
}

// Transposes a matrix of 64-bit elements whose rows are vectors, by swapping ever smaller blocks.
template <int kBlock = kLanes / 4>
ONEBIT_INLINE void transpose_longs(Longs (&rows)[kLanes / 2]) {
  ONEBIT_UNROLL
  for (int row = 0; row < kLanes / 2; ++row) {
    if ((row & kBlock) != 0) continue;
    const Longs a = rows[row];
    const Longs b = rows[row + kBlock];
    rows[row] =
        permuted<[](int i) { return (i & kBlock) == 0 ? i : kLanes / 2 + i - kBlock; }>(a, b);
    rows[row + kBlock] =
        permuted<[](int i) { return (i & kBlock) == 0 ? i + kBlock : kLanes / 2 + i; }>(a, b);
  }
  if constexpr (kBlock > 1) transpose_longs<kBlock / 2>(rows);
}

// Turns a square of keys into one of values. Each 64 bits are two tokens by two elements, so this
// transposes both within them and between them.
ONEBIT_INLINE void keys_as_values(const Square& keys, Square& values) {
  constexpr int kEach = kLanes / 2;
  constexpr auto kWithin = [](int i) { return i / 4 * 4 + i % 2 * 2 + i % 4 / 2; };
  for (int row = 0; row < kPairRows; row += kEach) {
    for (int column = 0; column < kPairRows; column += kEach) {
      Longs rows[kEach];
      ONEBIT_UNROLL
      for (int i = 0; i < kEach; ++i) {
        const auto pairs = load<Shorts>(keys.pairs[row + i][2 * column]);
        rows[i] = as<Longs>(permuted<kWithin>(pairs, pairs));
      }
      transpose_longs(rows);
      ONEBIT_UNROLL
      for (int i = 0; i < kEach; ++i) store(values.pairs[column + i][2 * row], rows[i]);
    }
  }
}

// Applies the 4-bit cache's rotation, which is its own inverse, to `size` elements of a head.
ONEBIT_INLINE void rotate(const HeadFormat& format, const Plane& plane, int size, float* head) {
  if (plane.type != KvCacheType::kQ4) return;
  for (int i = 0; i < size; i += format.rotation) ONEBIT_BASE::hadamard(head + i, format.rotation);
}

// Returns the least unit, but no less than `least`, in which a head's elements are at most
// `max_element` and its L2 norm at most `max_norm`. A head that is not finite gives a NaN.
ONEBIT_INLINE float unit_for(const float* head, int squares, float max_element, float max_norm,
                             float least) {
  Floats top{};
  Floats energy[2] = {};
  for (int i = 0; i < squares * kSide; i += 2 * kLanes) {
    ONEBIT_UNROLL
    for (int j = 0; j < 2; ++j) {
      const auto x = load<Floats>(head + i + j * kLanes);
      top = greater(top, magnitude(x));
      energy[j] = fma(x, x, energy[j]);
    }
  }
  const float norm = __builtin_sqrtf(sum_of_lanes(energy[0] + energy[1])[0]);
  if (!(norm < __builtin_inff())) return __builtin_nanf("");
  return greater(greater(greatest_of_lanes(top) * (1 / max_element), splat(norm / max_norm)),
                 splat(least))[0];
}

// Copies `size` floats, and pads them with zeros to whole squares.
ONEBIT_INLINE void copy_padded(const float* from, int size, float* to) {
  for (int i = 0; i < squares_of(size) * kSide; i += kLanes)
    store(to + i, load_first(from + i, size - i));
}

}  // namespace onebit::cpu::ONEBIT_ISA
