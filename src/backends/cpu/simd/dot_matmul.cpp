// The integer dot product matmul, for every block type but the 1-bit and ternary ones. It
// multiplies weight codes by quantized activations (dot_input.h) and scales each group's exact
// integer sum (dot_sums.h). dot_layouts.h and codebook_layouts.h have the weight layouts.
//
// Each vector lane accumulates one weight row, so there are no horizontal sums. One token is
// multiplied straight from the packed weights. For several, the weights are first unpacked into a
// buffer in the L1 cache.

#include "backends/cpu/simd/codebook_layouts.h"
#include "backends/cpu/simd/dot_sums.h"
#include "backends/cpu/simd/parts.h"
#include "backends/cpu/simd/prefetch.h"

#ifdef __AVX512F__
#include "backends/cpu/amx/dot_matmul.h"
#endif

namespace onebit::cpu::ONEBIT_ISA {
namespace {

using ONEBIT_BASE::groups_bytes;

// A row panel consists of bands, each of four slabs of kLanes rows. A band stores the first block
// of each slab, then the second, and so on, so that it is read sequentially.
constexpr int kBandSlabs = 4;
constexpr int kBandRows = kBandSlabs * kLanes;

// Calls run(span, number) for each span (32 columns) of a block.
template <class Layout, class Run>
ONEBIT_INLINE void each_span(const typename Layout::Block& block, const Run& run) {
  for (unsigned pass = 0; pass < Layout::kColumns / kSpanColumns / Layout::kUnrolled; ++pass) {
    ONEBIT_UNROLL
    for (unsigned i = 0; i < Layout::kUnrolled; ++i) {
      const unsigned span = pass * Layout::kUnrolled + i;
      run(Layout{{block, span}}, span);
    }
  }
}

// Multiplies one quantized block of one slab (kLanes weight rows) by one token, and adds the result
// to `total`.
template <class Layout, class Shape = typename Operands<Layout>::Shape>
ONEBIT_INLINE void add_block(const typename Layout::Block& block, const typename Shape::Group* in,
                             PrefetchStream& stream, int slab, Floats& total) {
  constexpr size_t kSpanBytes =
      (sizeof block * kSpanColumns + Layout::kColumns - 1) / Layout::kColumns;
  each_span<Layout>(block, [&](const Layout& span, unsigned number) __attribute__((always_inline)) {
    stream.fetch<kSpanBytes>(slab * sizeof block + number * kSpanBytes);
    ONEBIT_UNROLL
    for (int g = 0; g < kSpanColumns / Shape::kColumns; ++g, ++in) {
      Sum<Shape> sum;
      sum.start(*in);
      ONEBIT_UNROLL
      for (int k = 0; k < Shape::kVectors; ++k) {
        sum.add(k, Operands<Layout>::codes(span, g, k), activations<Shape>(*in, k), *in);
      }
      total = sum.add_group(total, span.scale(g), Operands<Layout>::offset(span, g), *in);
      materialize(total);
    }
  });
}

// The matvec: multiplies one band (kBandRows weight rows) by one token, straight from the packed
// weights.
template <class Layout>
void multiply_packed(const typename Layout::Block* block, int blocks, const uint8_t* input,
                     PrefetchStream& streaming, float* sums) {
  using Shape = typename Operands<Layout>::Shape;
  const auto* in = reinterpret_cast<const typename Shape::Group*>(input);
  PrefetchStream stream = streaming;
  for (int b = 0; b < blocks; ++b, in += Layout::kColumns / Shape::kColumns) {
    stream.begin_block(kBandSlabs * sizeof *block);
    _Pragma("GCC unroll 1") for (int slab = 0; slab < kBandSlabs; ++slab, ++block) {
      if (Layout::kColumns > kSpanColumns)
        asm volatile("" ::: "memory");  // stops the compiler hoisting and spilling the inputs
      Floats total = load<Floats>(sums + slab * kLanes);
      add_block<Layout>(*block, in, stream, slab, total);
      store(sums + slab * kLanes, total);
    }
  }
  streaming = stream;
}

// For several tokens, the weights are unpacked once, a few columns at a time, into a buffer that
// stays in the L1 cache. This is how many vectors of codes it holds for each kLanes rows.
constexpr int kBufferVectors = 1024 / kLanes;

template <class Layout, class Shape = typename Operands<Layout>::Shape>
[[gnu::noinline]] void unpack(const uint8_t* band, int columns, int slab, UnpackedGroup<Shape>* to,
                              PrefetchQueue& weights) {
  const int side = slab % kSlabsAtOnce;
  may_write_anywhere();
  PrefetchQueue upcoming = weights;
  for (int b = 0; b < columns / Layout::kColumns; ++b) {
    const auto& block =
        reinterpret_cast<const typename Layout::Block*>(band)[b * kBandSlabs + slab];
    each_span<Layout>(block,
                      [&](const Layout& span, unsigned /*number*/) __attribute__((always_inline)) {
                        upcoming.fetch();
                        ONEBIT_UNROLL
                        for (int g = 0; g < kSpanColumns / Shape::kColumns; ++g, ++to) {
                          ONEBIT_UNROLL
                          for (int k = 0; k < Shape::kVectors; ++k)
                            to->codes[k][side] = Operands<Layout>::codes(span, g, k);
                          to->scales[0][side] = span.scale(g);
                          if constexpr (Shape::kHasOffset)
                            to->scales[1][side] = Operands<Layout>::offset(span, g);
                        }
                      });
  }
  weights.next = upcoming.next;
}

template <class Shape, int kTokens>
ONEBIT_INLINE void multiply_group(const UnpackedGroup<Shape>& group, const uint8_t* inputs,
                                  size_t stride, float* totals) {
  const auto input = [&](int t) -> auto& {
    return *reinterpret_cast<const typename Shape::Group*>(inputs + t * stride);
  };
  Sum<Shape> sums[kTokens * kSlabsAtOnce];
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kSlabsAtOnce; ++i) sums[i].start(input(i / kSlabsAtOnce));
  ONEBIT_UNROLL
  for (int k = 0; k < Shape::kVectors; ++k) {
    Words codes[kSlabsAtOnce];
    ONEBIT_UNROLL
    for (int s = 0; s < kSlabsAtOnce; ++s) codes[s] = group.codes[k][s];
    ONEBIT_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      const Words x = activations<Shape>(input(t), k);
      ONEBIT_UNROLL
      for (int s = 0; s < kSlabsAtOnce; ++s)
        sums[t * kSlabsAtOnce + s].add(k, codes[s], x, input(t));
    }
  }
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kSlabsAtOnce; ++i) {
    const int t = i / kSlabsAtOnce;
    const int s = i % kSlabsAtOnce;
    Floats& total = *reinterpret_cast<Floats*>(
        totals + t * (kLanes == 16 ? kSlabsAtOnce * kLanes : kTileRows) + s * kLanes);
    total =
        sums[i].add_group(total, group.scales[0][s], group.scales[Shape::kHasOffset][s], input(t));
    if (kLanes == 16) materialize(total);
  }
}

// Multiplies `groups` column groups of unpacked weights by kTokens tokens, adding to `sums`. The
// float totals stay in registers with AVX-512, and in memory otherwise.
template <class Shape, int kTokens>
[[gnu::noinline]] void multiply_buffer(const UnpackedGroup<Shape>* buffer, int groups,
                                       const uint8_t* inputs, size_t stride, size_t next_inputs,
                                       PrefetchQueue& weights, float* sums) {
  constexpr bool kHeld = kLanes == 16;
  Floats held[kTokens * kSlabsAtOnce];
  const auto place = [&](int i) {
    return reinterpret_cast<Floats*>(sums + i / kSlabsAtOnce * kTileRows) + i % kSlabsAtOnce;
  };
  ONEBIT_UNROLL
  for (int i = 0; kHeld && i < kTokens * kSlabsAtOnce; ++i) held[i] = *place(i);
  PrefetchQueue upcoming = weights;
  for (const auto* group = buffer; group < buffer + groups;
       ++group, inputs += sizeof(typename Shape::Group)) {
    if (!kHeld) asm volatile("" ::: "memory");
    upcoming.fetch();
    ONEBIT_UNROLL
    for (int t = 0; t < (kHeld ? kTokens : (kTokens + 1) / 2); ++t)
      __builtin_prefetch(inputs + next_inputs + t * stride);
    multiply_group<Shape, kTokens>(*group, inputs, stride,
                                   kHeld ? reinterpret_cast<float*>(held) : sums);
  }
  weights.next = upcoming.next;
  ONEBIT_UNROLL
  for (int i = 0; kHeld && i < kTokens * kSlabsAtOnce; ++i) *place(i) = held[i];
}

template <class Shape>
struct BufferedMatmul {
  using Unpack = void (*)(const uint8_t* band, int columns, int slab, UnpackedGroup<Shape>* to,
                          PrefetchQueue& weights);
  static constexpr int kColumns = kBufferVectors * Shape::kLaneColumns;
  static constexpr int kParts = kBandSlabs / kSlabsAtOnce;
  static constexpr int kTokens = [] {  // tokens at once: as many as fit in registers
    if (kLanes == 16) return 3;
    if (kArmDot) return Shape::kPrecise ? 2 : 4;
    if (kArm) return Shape::kPrecise ? 3 : 2;
    if (kVnni) return 5;
    return Shape::kRun == 1 || Shape::kRun == Shape::kVectors ? 4 : 3;
  }();

  UnpackedGroup<Shape> buffer[kParts][kBufferVectors / Shape::kVectors];

  // Multiplies the buffer, which holds columns [first, first + columns) of the kBandRows weight
  // rows from `row` on, by every token, and adds to the tile's sums.
  ONEBIT_INLINE void multiply_by_all(const MatmulTile& tile, int row, int first, int columns,
                                     PrefetchQueue upcoming, [[maybe_unused]] bool with_amx) {
    const size_t stride = tile.input_stride;
    const uint8_t* inputs = tile.inputs + groups_bytes<typename Shape::Group>(first);
    int tokens = tile.tokens;
    float* sums = tile.sums + row;
#ifdef __AVX512F__
    // AMX runs last, on the last tokens, because it overwrites the buffer.
    const int tiles =
        with_amx && columns % AmxMatmul<Shape>::kColumns == 0 ? tokens / kAmxTokens : 0;
    tokens -= tiles * kAmxTokens;
#endif
    upcoming.spread_over((tile.tokens + kTokens - 1) / kTokens * kParts *
                         (columns / Shape::kColumns));
    for (int token = 0; token < tokens; token += kTokens) {
      for (int part = 0; part < kParts; ++part) {
        with_constant<kTokens>(
            tokens - token < kTokens ? tokens - token : kTokens, [&]<int kCount>() {
              multiply_buffer<Shape, kCount>(
                  buffer[part], columns / Shape::kColumns, inputs + token * stride, stride,
                  (kTokens + part * (kTokens / 2)) * stride, upcoming,
                  sums + token * kTileRows + part * kSlabsAtOnce * kLanes);
            });
      }
    }
#ifdef __AVX512F__
    if constexpr (AmxMatmul<Shape>::kProfitable) {
      if (tiles > 0)
        AmxMatmul<Shape>::multiply(buffer[0], columns, inputs + tokens * stride, stride, tiles,
                                   upcoming, sums + tokens * kTileRows);
    }
#endif
  }

  // Multiplies a whole tile. `row_bytes` is the size of 256 columns of one row.
  [[gnu::noinline]] void multiply(const MatmulTile& tile, Unpack unpack_slab, size_t row_bytes,
                                  bool with_amx) {
    // Prefetches are spread evenly over time. Unpacking takes about as long as multiplying three
    // tokens, so it issues that share of them.
    const int lines_per_span =
        static_cast<int>(row_bytes * kLanes * 3 / (8 * 64)) / (3 + tile.tokens);
    const uint8_t* band = tile.panels;
    for (int row = 0; row < tile.rows; row += kBandRows) {
      for (int first = 0; first < tile.columns; first += kColumns) {
        const int columns = tile.columns - first < kColumns ? tile.columns - first : kColumns;
        const size_t bytes = kBandRows * row_bytes * columns / 256;
        PrefetchQueue upcoming{band + kPrefetchBytes, band + kPrefetchBytes + bytes,
                               lines_per_span};
        for (int s = 0; s < kBandSlabs; ++s)
          unpack_slab(band, columns, s, buffer[s / kSlabsAtOnce], upcoming);
        multiply_by_all(tile, row, first, columns, upcoming, with_amx);
        band += bytes;
      }
    }
  }
};

template <class Layout>
struct DotMatmul {
  using Block = typename Layout::Block;
  using Shape = typename Operands<Layout>::Shape;
  static constexpr int kFileBytes = sizeof(Block) / kLanes;

  static size_t panel_bytes(int columns) {
    return size_t{kPanelRows} * kFileBytes * (columns / Layout::kColumns);
  }

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* panel) {
    const int64_t blocks = matrix.columns / Layout::kColumns;
    const uint8_t* from = matrix.data + first_row * blocks * kFileBytes;
    for (int row = 0; row < rows; ++row) {
      Block* first = reinterpret_cast<Block*>(panel) + row / kBandRows * kBandSlabs * blocks +
                     row / kLanes % kBandSlabs;
      for (int64_t b = 0; b < blocks; ++b, from += kFileBytes)
        Layout::pack(from, first[b * kBandSlabs], row % kLanes);
    }
    return false;
  }

  static void unpack_row(const uint8_t* panel, int columns, int row, float* out) {
    constexpr int kZero = Operands<Layout>::kZero;
    const int blocks = columns / Layout::kColumns;
    const int lane = row % kLanes;
    PrefetchQueue nothing{};
    UnpackedGroup<Shape> groups[Layout::kColumns / Shape::kColumns];
    for (int b = 0; b < blocks; ++b) {
      const int first = (row / kBandRows * blocks + b) * kBandSlabs + row / kLanes % kBandSlabs;
      unpack<Layout>(panel + first * sizeof(Block), Layout::kColumns, 0, groups, nothing);
      for (const UnpackedGroup<Shape>& group : groups) {
        for (int i = 0; i < Shape::kColumns; ++i) {
          const int code =
              Operands<Layout>::code([&](int k) { return group.codes[k][0][lane]; }, i);
          const float scale = group.scales[0][0][lane];
          *out++ = kZero == kAffine ? scale * code + group.scales[Shape::kHasOffset][0][lane]
                                    : scale * (code - kZero);
        }
      }
    }
  }

  [[gnu::noinline]] static void multiply_tile(const MatmulTile& tile, bool with_amx) {
    const int blocks = tile.columns / Layout::kColumns;
    std::memset(tile.sums, 0, sizeof(float) * kTileRows * tile.tokens);
    if (tile.tokens > 1) {
      BufferedMatmul<Shape> matmul;
      matmul.multiply(tile, unpack<Layout>, kFileBytes * 256 / Layout::kColumns, with_amx);
    }
    PrefetchStream stream(tile.ahead);
    for (int row = 0; row < tile.rows && tile.tokens == 1; row += kBandRows) {
      multiply_packed<Layout>(reinterpret_cast<const Block*>(tile.panels) + row / kLanes * blocks,
                              blocks, tile.inputs, stream, tile.sums + row);
    }
    if constexpr (Shape::kInUnits)
      apply_units(tile, groups_bytes<typename Shape::Group>(tile.columns));
  }

  static void multiply(const MatmulTile& tile) { multiply_tile(tile, false); }

#ifdef __AVX512F__
  static void multiply_with_amx(const MatmulTile& tile) {
    if (tile.tokens < AmxMatmul<Shape>::kMinTokens) return multiply(tile);
    const TileShapes shapes(AmxMatmul<Shape>::kDepth);
    multiply_tile(tile, true);
  }
#endif
};

template <class Field>
constexpr MatmulKernel replaced(MatmulKernel kernel, Field MatmulKernel::* field,
                                std::type_identity_t<Field> value) {
  kernel.*field = value;
  return kernel;
}

template <class Layout>
const MatmulKernel* kernel() {
  using Matmul = DotMatmul<Layout>;
  using Shape = typename Matmul::Shape;
  static constexpr MatmulKernel kKernel{
      Shape::kColumns == 32 ? (Shape::kPrecise ? "codes x int16 per 32" : "codes x int8 per 32")
                            : (Shape::kPrecise ? "codes x int16 per 16" : "codes x int8 per 16"),
      &ONEBIT_BASE::kGroupInput<typename Shape::Group>,
      Matmul::multiply,
      Matmul::panel_bytes,
      Matmul::pack,
      Matmul::unpack_row};
#ifdef __AVX512F__
  static constexpr MatmulKernel kWithAmx =
      replaced(kKernel, &MatmulKernel::multiply, Matmul::multiply_with_amx);
  static constexpr MatmulKernel kBoth = replaced(kKernel, &MatmulKernel::with_amx, &kWithAmx);
  return AmxMatmul<Shape>::kProfitable ? &kBoth : &kKernel;
#else
  return &kKernel;
#endif
}

}  // namespace

const MatmulKernel* dot_matmul(Type type) {
  switch (type) {
    case Type::kQ8_0: return kernel<Q8Layout>();
    case Type::kQ4_0: return kernel<PlainLayout<4, false>>();
    case Type::kQ4_1: return kernel<PlainLayout<4, true>>();
    case Type::kQ5_0: return kernel<PlainLayout<5, false>>();
    case Type::kQ5_1: return kernel<PlainLayout<5, true>>();
    case Type::kQ2_K: return kernel<Q2KLayout>();
    case Type::kQ3_K: return kernel<Q3KLayout>();
    case Type::kQ4_K: return kernel<KLayout<false>>();
    case Type::kQ5_K: return kernel<KLayout<true>>();
    case Type::kQ6_K: return kernel<Q6KLayout>();
    case Type::kIQ1_S: return kernel<IQ1SLayout>();
    case Type::kIQ1_M: return kernel<IQ1MLayout>();
    case Type::kIQ2_XXS: return kernel<IQ2XXSLayout>();
    case Type::kIQ2_XS: return kernel<IQ2XSLayout>();
    case Type::kIQ2_S: return kernel<IQ2SLayout>();
    case Type::kIQ3_XXS: return kernel<IQ3XXSLayout>();
    case Type::kIQ3_S: return kernel<IQ3SLayout>();
    case Type::kIQ4_NL: return kernel<IQ4NLLayout>();
    case Type::kIQ4_XS: return kernel<IQ4XSLayout>();
    case Type::kMXFP4: return kernel<MXFP4Layout>();
    default: return nullptr;
  }
}

}  // namespace onebit::cpu::ONEBIT_ISA
