// Products of small integer weights and rounded activations: one skeleton for the layouts of dot_layouts.h and
// codebook_layouts.h.

#include "cpu/avx2/parts.h"
#include "cpu/x86/codebook_layouts.h"
#include "cpu/x86/dot_sums.h"
#include "cpu/x86/products.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

using x86::groups_bytes;

// Calls run(span, number) for each span of a block.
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

// For one token: straight from the packed weights, at the speed of memory.
template <class Layout>
void multiply_packed(const typename Layout::Block* slab, int blocks, const uint8_t* input, float* out) {
  using Shape = typename Operands<Layout>::Shape;
  constexpr size_t kSpanBytes = (sizeof(*slab) * kSpanColumns + Layout::kColumns - 1) / Layout::kColumns;
  const auto* in = reinterpret_cast<const typename Shape::Group*>(input);
  Floats total{};
  for (const auto* block = slab; block < slab + blocks; ++block) {
    each_span<Layout>(*block, [&](const Layout& span, unsigned number) __attribute__((always_inline)) {
      prefetch<kSpanBytes>(block, kPrefetchBytes + number * kSpanBytes);
      ONEBIT_UNROLL
      for (int g = 0; g < kSpanColumns / Shape::kColumns; ++g, ++in) {
        Sum<Shape> sum;
        sum.start(*in);
        ONEBIT_UNROLL
        for (int k = 0; k < Shape::kVectors; ++k) {
          sum.add(k, Operands<Layout>::codes(span, g, k), splat_word(in->values + Shape::kLaneColumns * k), *in);
        }
        total = sum.add_group(total, span.scale(g), Operands<Layout>::offset(span, g), *in);
        settle(total);
      }
    });
  }
  store(out, total);
}

// For several tokens, weights are unpacked once into a panel that stays in the first-level cache. It has four slabs,
// of which as many are multiplied together as there are registers for.
constexpr int kPanelSlabs = 4;
constexpr int kPanelVectors = 1024 / kLanes;  // of each slab
constexpr int kTogether = kLanes / 4;

template <class Shape>
struct UnpackedGroup {
  Words codes[Shape::kVectors][kTogether];
  Floats scales[Shape::kHasOffset ? 2 : 1][kTogether];  // and then the offsets
};

template <class Layout, class Shape = typename Operands<Layout>::Shape>
[[gnu::noinline]] void unpack(const uint8_t* from, int columns, int side, UnpackedGroup<Shape>* to) {
  may_write_anywhere();
  for (int b = 0; b < columns / Layout::kColumns; ++b) {
    const auto& block = reinterpret_cast<const typename Layout::Block*>(from)[b];
    each_span<Layout>(block, [&](const Layout& span, unsigned /*number*/) __attribute__((always_inline)) {
      ONEBIT_UNROLL
      for (int g = 0; g < kSpanColumns / Shape::kColumns; ++g, ++to) {
        ONEBIT_UNROLL
        for (int k = 0; k < Shape::kVectors; ++k) to->codes[k][side] = Operands<Layout>::codes(span, g, k);
        to->scales[0][side] = span.scale(g);
        if constexpr (Shape::kHasOffset) to->scales[1][side] = Operands<Layout>::offset(span, g);
      }
    });
  }
}

// The next panel's packed weights, which are asked for a few lines at a time while this panel is multiplied.
struct Upcoming {
  const uint8_t* next;  // in the first slab
  const uint8_t* end;
  size_t slab_bytes;
  int lines;  // of each slab, at a time

  ONEBIT_INLINE void fetch() {
    for (int i = 0; next < end && i < lines; ++i, next += 64) {
      ONEBIT_UNROLL
      for (int s = 0; s < kPanelSlabs; ++s) prefetch<1>(next, s * slab_bytes);
    }
  }
};

template <class Shape, int kTokens>
ONEBIT_INLINE void multiply_group(const UnpackedGroup<Shape>& group, const uint8_t* inputs, size_t stride,
                                  float* totals) {
  const auto input = [&](int t) -> auto& {
    return *reinterpret_cast<const typename Shape::Group*>(inputs + t * stride);
  };
  Sum<Shape> sums[kTokens * kTogether];
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kTogether; ++i) sums[i].start(input(i / kTogether));
  ONEBIT_UNROLL
  for (int k = 0; k < Shape::kVectors; ++k) {
    Words codes[kTogether];
    ONEBIT_UNROLL
    for (int s = 0; s < kTogether; ++s) codes[s] = group.codes[k][s];
    ONEBIT_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      const Words x = splat_word(input(t).values + Shape::kLaneColumns * k);
      ONEBIT_UNROLL
      for (int s = 0; s < kTogether; ++s) sums[t * kTogether + s].add(k, codes[s], x, input(t));
    }
  }
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kTogether; ++i) {
    const int t = i / kTogether;
    const int s = i % kTogether;
    Floats& total =
        *reinterpret_cast<Floats*>(totals + t * (kLanes == 16 ? kTogether * kLanes : kTileRows) + s * kLanes);
    total = sums[i].add_group(total, group.scales[0][s], group.scales[Shape::kHasOffset][s], input(t));
    if (kLanes == 16) settle(total);
  }
}

// With 32 registers the totals stay in them, and with 16 in memory.
template <class Shape, int kTokens>
[[gnu::noinline]] void multiply_panel(const UnpackedGroup<Shape>* panel, int groups, const uint8_t* inputs,
                                      size_t stride, size_t next_inputs, Upcoming& weights, float* sums) {
  constexpr bool kHeld = kLanes == 16;
  Floats held[kTokens * kTogether];
  const auto place = [&](int i) { return reinterpret_cast<Floats*>(sums + i / kTogether * kTileRows) + i % kTogether; };
  ONEBIT_UNROLL
  for (int i = 0; kHeld && i < kTokens * kTogether; ++i) held[i] = *place(i);
  Upcoming upcoming = weights;
  for (const auto* group = panel; group < panel + groups; ++group, inputs += sizeof(typename Shape::Group)) {
    if (!kHeld) asm volatile("" ::: "memory");
    upcoming.fetch();
    ONEBIT_UNROLL
    for (int t = 0; t < (kHeld ? kTokens : (kTokens + 1) / 2); ++t)
      __builtin_prefetch(inputs + next_inputs + t * stride);
    multiply_group<Shape, kTokens>(*group, inputs, stride, kHeld ? reinterpret_cast<float*>(held) : sums);
  }
  weights.next = upcoming.next;
  ONEBIT_UNROLL
  for (int i = 0; kHeld && i < kTokens * kTogether; ++i) *place(i) = held[i];
}

template <class Shape>
struct PanelProduct {
  using Unpack = void (*)(const uint8_t* from, int columns, int side, UnpackedGroup<Shape>* to);
  static constexpr int kColumns = kPanelVectors * Shape::kLaneColumns, kRows = kPanelSlabs * kLanes;
  static constexpr int kParts = kPanelSlabs / kTogether;
  static constexpr int kTokens = kLanes == 16                                         ? 3
                                 : kVnni                                              ? 5
                                 : Shape::kRun == 1 || Shape::kRun == Shape::kVectors ? 4
                                                                                      : 3;

  UnpackedGroup<Shape> panel[kParts][kPanelVectors / Shape::kVectors];

  // Adds columns [first, first + columns) of the slabs at `row` to every token's sums.
  ONEBIT_INLINE void multiply_by_all(const ProductTile& tile, int row, int first, int columns,
                                     Upcoming upcoming) const {
    const size_t stride = tile.input_stride;
    const uint8_t* inputs = tile.inputs + groups_bytes<typename Shape::Group>(first);
    const int turns = (tile.tokens + kTokens - 1) / kTokens * kParts * (columns / Shape::kColumns);
    upcoming.lines = static_cast<int>(upcoming.end - upcoming.next) / 64 / turns + 1;
    for (int token = 0; token < tile.tokens; token += kTokens, inputs += kTokens * stride) {
      for (int part = 0; part < kParts; ++part) {
        with_constant<kTokens>(tile.tokens - token < kTokens ? tile.tokens - token : kTokens, [&]<int kCount>() {
          multiply_panel<Shape, kCount>(panel[part], columns / Shape::kColumns, inputs, stride,
                                        (kTokens + part * (kTokens / 2)) * stride, upcoming,
                                        tile.sums + token * kTileRows + row + part * kTogether * kLanes);
        });
      }
    }
  }

  // `span_bytes` are a slab's for 32 columns, times 8 so that they are whole.
  [[gnu::noinline]] void multiply(const ProductTile& tile, Unpack unpack_slab, size_t eight_spans_bytes) {
    const auto bytes_of = [&](int columns) { return eight_spans_bytes * columns / (8 * kSpanColumns); };
    const size_t slab_bytes = bytes_of(tile.columns);
    const auto at = [&](int row, int column) { return tile.strips + row / kLanes * slab_bytes + bytes_of(column); };
    std::memset(tile.sums, 0, sizeof(float) * kTileRows * tile.tokens);
    for (int first = 0; first < tile.columns; first += kColumns) {
      const int columns = tile.columns - first < kColumns ? tile.columns - first : kColumns;
      for (int row = 0; row < tile.rows; row += kRows) {
        for (int s = 0; s < kPanelSlabs; ++s) {
          unpack_slab(at(row + s * kLanes, first), columns, s % kTogether, panel[s / kTogether]);
        }
        const uint8_t* next = row + kRows < tile.rows          ? at(row + kRows, first)
                              : first + columns < tile.columns ? at(0, first + columns)
                                                               : at(row + kRows, 0);  // the next tile
        multiply_by_all(tile, row, first, columns, {next, next + bytes_of(kColumns), slab_bytes});
      }
    }
  }
};

template <class Layout>
struct DotProduct {
  using Block = typename Layout::Block;
  using Shape = typename Operands<Layout>::Shape;
  static constexpr int kFileBytes = sizeof(Block) / kLanes;

  // A strip is slabs, one after another.
  static size_t strip_bytes(int columns) { return size_t{kStripRows} * kFileBytes * (columns / Layout::kColumns); }

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* strip) {
    const int64_t blocks = matrix.columns / Layout::kColumns;
    const uint8_t* from = matrix.data + first_row * blocks * kFileBytes;
    for (int row = 0; row < rows; ++row) {
      Block* slab = reinterpret_cast<Block*>(strip) + row / kLanes * blocks;
      for (int64_t b = 0; b < blocks; ++b, from += kFileBytes) Layout::pack(from, slab[b], row % kLanes);
    }
    return false;
  }

  static void unpack_row(const uint8_t* strip, int columns, int row, float* out) {
    constexpr int kZero = Operands<Layout>::kZero;
    const int blocks = columns / Layout::kColumns;
    const int lane = row % kLanes;
    UnpackedGroup<Shape> groups[Layout::kColumns / Shape::kColumns];
    for (int b = 0; b < blocks; ++b) {
      unpack<Layout>(strip + (row / kLanes * blocks + b) * sizeof(Block), Layout::kColumns, 0, groups);
      for (const UnpackedGroup<Shape>& group : groups) {
        for (int i = 0; i < Shape::kColumns; ++i) {
          const auto* codes = reinterpret_cast<const uint8_t*>(group.codes[i / Shape::kLaneColumns]) + 4 * lane;
          const int code = Shape::kMethod == Method::kWords    ? load<int16_t>(codes + i % 2 * 2)
                           : Shape::kMethod == Method::kSigned ? load<int8_t>(codes + i % 4)
                                                               : codes[i % 4];
          const float scale = group.scales[0][0][lane];
          *out++ = kZero == kAffine ? scale * code + group.scales[Shape::kHasOffset][0][lane] : scale * (code - kZero);
        }
      }
    }
  }

  static void multiply(const ProductTile& tile) {
    const int blocks = tile.columns / Layout::kColumns;
    if (tile.tokens > 1) {
      PanelProduct<Shape> product;
      product.multiply(tile, unpack<Layout>, sizeof(Block) * 8 * kSpanColumns / Layout::kColumns);
    }
    for (int row = 0; row < tile.rows && tile.tokens == 1; row += kLanes) {
      multiply_packed<Layout>(reinterpret_cast<const Block*>(tile.strips) + row / kLanes * blocks, blocks, tile.inputs,
                              tile.sums + row);
    }
    if constexpr (Shape::kInUnits) avx2::apply_units(tile, groups_bytes<typename Shape::Group>(tile.columns));
  }
};

template <class Layout>
const ProductKernel* kernel() {
  using Product = DotProduct<Layout>;
  using Shape = typename Product::Shape;
  static constexpr ProductKernel kKernel{Shape::kMethod == Method::kWords ? "codes x int16 per 32"
                                         : Shape::kColumns == 32          ? "codes x int8 per 32"
                                                                          : "codes x int8 per 16",
                                         &x86::kGroupInput<typename Shape::Group>,
                                         Product::multiply,
                                         Product::strip_bytes,
                                         Product::pack,
                                         Product::unpack_row};
  return &kKernel;
}

}  // namespace

const ProductKernel* dot_product(Type type) {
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
