// The matmul for F32, F16 and BF16 weights, with FP32 activations. A row panel consists of slabs,
// each stored as [columns][4 * kLanes rows]. Each vector lane accumulates one row, in column order.

#include "backends/cpu/simd/lanes.h"
#include "backends/cpu/simd/parts.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

constexpr int kSlabRows = 4 * kLanes;

struct F32 {
  using Stored = uint32_t;
  ONEBIT_INLINE static Floats read(const Stored* from) { return load<Floats>(from); }
  static constexpr const char* kName = "f32 x f32";
};
struct F16 {
  using Stored = uint16_t;
  ONEBIT_INLINE static Floats read(const Stored* from) { return load_fp16(from); }
  static constexpr const char* kName = "f16 x f32";
};
struct BF16 {
  using Stored = uint16_t;
  ONEBIT_INLINE static Floats read(const Stored* from) {
    return as<Floats>(load_shorts(from) << 16);
  }
  static constexpr const char* kName = "bf16 x f32";
};

template <class Format>
struct FloatMatmul {
  using Stored = typename Format::Stored;

  static size_t panel_bytes(int columns) { return sizeof(Stored) * kPanelRows * columns; }

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* panel) {
    auto* to = reinterpret_cast<Stored*>(panel);
    const int64_t columns = matrix.columns;
    const uint8_t* from = matrix.data + sizeof(Stored) * first_row * columns;
    for (int64_t first = 0; first < columns; first += 64) {
      const int64_t last = first + 64 < columns ? first + 64 : columns;
      for (int row = 0; row < rows; ++row) {
        for (int64_t i = first; i < last; ++i) {
          to[(row / kSlabRows * columns + i) * kSlabRows + row % kSlabRows] =
              load<Stored>(from + sizeof(Stored) * (row * columns + i));
        }
      }
    }
    return false;
  }

  static void unpack_row(const uint8_t* panel, int columns, int row, float* out) {
    const Stored* from = reinterpret_cast<const Stored*>(panel) +
                         row / kSlabRows * kSlabRows * columns + row % kSlabRows / kLanes * kLanes;
    for (int i = 0; i < columns; ++i) out[i] = Format::read(from + i * kSlabRows)[row % kLanes];
  }

  template <int kTokens>
  static void multiply_slab(const Stored* weights, int columns, const float* inputs, size_t stride,
                            PrefetchStream& streaming, float* out) {
    Floats sums[kTokens][4] = {};
    PrefetchStream stream = streaming;
    for (int i = 0; i < columns; ++i, weights += kSlabRows) {
      if constexpr (kTokens == 1) {
        stream.begin_block(sizeof(Stored) * kSlabRows);
        stream.fetch<sizeof(Stored) * kSlabRows>(0);
      } else {
        prefetch<sizeof(Stored) * kSlabRows>(weights, kPrefetchBytes);
      }
      ONEBIT_UNROLL
      for (int v = 0; v < 4; ++v) {
        const Floats w = Format::read(weights + kLanes * v);
        ONEBIT_UNROLL
        for (int t = 0; t < kTokens; ++t)
          sums[t][v] = fma(w, splat(inputs[t * stride + i]), sums[t][v]);
      }
    }
    ONEBIT_UNROLL
    for (int k = 0; k < kTokens * 4; ++k)
      store(out + k / 4 * kTileRows + k % 4 * kLanes, sums[k / 4][k % 4]);
    streaming = stream;
  }

  static void multiply(const MatmulTile& tile) {
    constexpr int kTokens = kRegisters == 32 ? 6 : 3;
    const size_t stride = tile.input_stride / sizeof(float);
    PrefetchStream stream(tile.ahead);
    for (int row = 0; row < tile.rows; row += kSlabRows) {
      const Stored* slab =
          reinterpret_cast<const Stored*>(tile.panels) + static_cast<size_t>(row) * tile.columns;
      for (int token = 0; token < tile.tokens; token += kTokens) {
        with_constant<kTokens>(
            tile.tokens - token < kTokens ? tile.tokens - token : kTokens, [&]<int kCount>() {
              multiply_slab<kCount>(slab, tile.columns,
                                    reinterpret_cast<const float*>(tile.inputs) + token * stride,
                                    stride, stream, tile.sums + token * kTileRows + row);
            });
      }
    }
  }

  static constexpr MatmulKernel kKernel{Format::kName, &kFloatInput, multiply,
                                        panel_bytes,   pack,         unpack_row};
};

}  // namespace

const MatmulKernel* float_matmul(Type type) {
  switch (type) {
    case Type::kF32: return &FloatMatmul<F32>::kKernel;
    case Type::kF16: return &FloatMatmul<F16>::kKernel;
    case Type::kBF16: return &FloatMatmul<BF16>::kKernel;
    default: return nullptr;
  }
}

}  // namespace onebit::cpu::ONEBIT_ISA
