// Products with F32, F16 and BF16 weights. A strip is two slabs of [columns][32 rows], so each lane sums one row in
// column order.

#include "base/half.h"
#include "cpu/avx2/parts.h"
#include "cpu/avx2/vectors.h"

namespace onebit::cpu::avx2 {
namespace {

constexpr int kSlabRows = 32;

struct F32 {
  using Stored = uint32_t;
  ONEBIT_INLINE static Floats load(const Stored* from) { return _mm256_castsi256_ps(load_ints(from)); }
};
struct F16 {
  using Stored = uint16_t;
  ONEBIT_INLINE static Floats load(const Stored* from) { return load_halves(from); }
};
struct BF16 {
  using Stored = uint16_t;
  ONEBIT_INLINE static Floats load(const Stored* from) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16_bytes(from)), 16));
  }
};

template <class Format>
struct FloatProduct {
  using Stored = typename Format::Stored;

  static size_t strip_bytes(int columns) { return sizeof(Stored) * kStripRows * columns; }

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* strip) {
    auto* to = reinterpret_cast<Stored*>(strip);
    const int64_t columns = matrix.columns;
    const uint8_t* from = matrix.data + sizeof(Stored) * first_row * columns;
    for (int64_t first = 0; first < columns; first += 64) {
      const int64_t last = first + 64 < columns ? first + 64 : columns;
      for (int row = 0; row < rows; ++row) {
        for (int64_t i = first; i < last; ++i) {
          to[(row / kSlabRows * columns + i) * kSlabRows + row % kSlabRows] =
              load_unaligned<Stored>(from + sizeof(Stored) * (row * columns + i));
        }
      }
    }
    return false;
  }

  static void unpack_row(const uint8_t* strip, int columns, int row, float* out) {
    const Stored* from =
        reinterpret_cast<const Stored*>(strip) + row / kSlabRows * kSlabRows * columns + row % kSlabRows / 8 * 8;
    for (int i = 0; i < columns; ++i) out[i] = Format::load(from + i * kSlabRows)[row % 8];
  }

  template <int kTokens>
  static void multiply_slab(const Stored* weights, int columns, const float* inputs, size_t stride, float* out) {
    Floats sums[kTokens][4] = {};
    for (int i = 0; i < columns; ++i, weights += kSlabRows) {
      prefetch<sizeof(Stored) * kSlabRows>(weights, kPrefetchBytes);
      ONEBIT_UNROLL
      for (int v = 0; v < 4; ++v) {
        const Floats w = Format::load(weights + 8 * v);
        ONEBIT_UNROLL
        for (int t = 0; t < kTokens; ++t) sums[t][v] = fma(w, splat(inputs[t * stride + i]), sums[t][v]);
      }
    }
    ONEBIT_UNROLL
    for (int k = 0; k < kTokens * 4; ++k) _mm256_store_ps(out + k / 4 * kTileRows + k % 4 * 8, sums[k / 4][k % 4]);
  }

  static void multiply(const ProductTile& tile) {
    constexpr int kTokens = 3;
    const size_t stride = tile.input_stride / sizeof(float);
    for (int row = 0; row < tile.rows; row += kSlabRows) {
      const Stored* slab = reinterpret_cast<const Stored*>(tile.strips) + static_cast<size_t>(row) * tile.columns;
      for (int token = 0; token < tile.tokens; token += kTokens) {
        with_constant<kTokens>(tile.tokens - token < kTokens ? tile.tokens - token : kTokens, [&]<int kCount>() {
          multiply_slab<kCount>(slab, tile.columns, reinterpret_cast<const float*>(tile.inputs) + token * stride,
                                stride, tile.sums + token * kTileRows + row);
        });
      }
    }
  }

  static constexpr ProductKernel kernel(const char* name) {
    return {name, &kFloatInput, multiply, strip_bytes, pack, unpack_row};
  }
};

}  // namespace

const ProductKernel kF32Product = FloatProduct<F32>::kernel("f32 x f32");
const ProductKernel kF16Product = FloatProduct<F16>::kernel("f16 x f32");
const ProductKernel kBF16Product = FloatProduct<BF16>::kernel("bf16 x f32");

}  // namespace onebit::cpu::avx2
