// Products of small integer weights and rounded activations: one skeleton for the layouts of dot_layouts.h.

#include <cstring>

#include "cpu/avx2/dot_layouts.h"
#include "cpu/avx2/parts.h"

namespace onebit::cpu::avx2 {
namespace {

// The exact sums of one group, for kSlabs slabs of eight rows and kTokens tokens. codes(slab, k) and input(token) give
// the operands, and take(slab, token, sum) the results.
template <class Shape, int kSlabs, int kTokens, class Codes, class Input, class Take>
ONEBIT_INLINE void sum_group(const Codes& codes, const Input& input, const Take& take) {
  [[maybe_unused]] Ints narrow[kTokens][kSlabs];
  Ints wide[kTokens][kSlabs];
  ONEBIT_UNROLL
  for (int k = 0; k < Shape::kVectors; ++k) {
    Ints w[kSlabs];
    ONEBIT_UNROLL
    for (int s = 0; s < kSlabs; ++s) w[s] = codes(s, k);
    ONEBIT_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      const Ints x = splat_word(input(t).values + Shape::kLaneColumns * k);
      ONEBIT_UNROLL
      for (int s = 0; s < kSlabs; ++s) {
        Ints run;
        if constexpr (Shape::kWords) {
          run = _mm256_madd_epi16(w[s], x);
        } else {
          const Ints product = _mm256_maddubs_epi16(w[s], x);
          narrow[t][s] = k % Shape::kRun == 0 ? product : _mm256_add_epi16(narrow[t][s], product);
          settle(narrow[t][s]);
          if ((k + 1) % Shape::kRun != 0) continue;
          run = _mm256_madd_epi16(narrow[t][s], splat_word(input(t).step));
        }
        wide[t][s] = k < Shape::kRun ? run : _mm256_add_epi32(wide[t][s], run);
        settle(wide[t][s]);
      }
    }
  }
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kSlabs; ++i) take(i % kSlabs, i / kSlabs, wide[i / kSlabs][i % kSlabs]);
}

// The only rounding in a product, shared by both paths below.
template <class Shape>
ONEBIT_INLINE Floats add_group(Floats total, Ints sum, Floats scale, Floats offset, const typename Shape::Group& in) {
  if constexpr (Shape::kWords) {
    scale *= splat(in.step);
  } else {
    total = fma(offset, splat(in.sum), total);
  }
  return fma(_mm256_cvtepi32_ps(sum), scale, total);
}

// For one token: straight from the packed weights, at the speed of memory.
template <class Layout>
void multiply_packed(const typename Layout::Block* slab, int blocks, const uint8_t* input, float* out) {
  using Shape = typename Layout::Shape;
  constexpr int kGroups = Layout::kColumns / Shape::kGroup;
  constexpr size_t kGroupBytes = (sizeof(*slab) + kGroups - 1) / kGroups;
  const auto* in = reinterpret_cast<const typename Shape::Group*>(input);
  Floats total{};
  for (const auto* block = slab; block < slab + blocks; ++block, in += kGroups) {
    ONEBIT_UNROLL
    for (int g = 0; g < kGroups; ++g) {
      prefetch<kGroupBytes>(block, kPrefetchBytes + g * kGroupBytes);
      sum_group<Shape, 1, 1>(
          [&](int, int k) __attribute__((always_inline)) { return Layout::codes(*block, g * Shape::kVectors + k); },
          [&](int) -> auto& { return in[g]; },
          [&](int, int, Ints sum) __attribute__((always_inline)) {
            total = add_group<Shape>(total, sum, Layout::scale(*block, g), Layout::offset(*block, g), in[g]);
            settle(total);
          });
    }
  }
  _mm256_store_ps(out, total);
}

// For several tokens: weights are unpacked once into a panel that stays in the first-level cache.
constexpr int kPanelVectors = 128;  // of each slab
constexpr int kPanelSlabs = 4;

template <class Shape>
struct UnpackedGroup {
  Ints codes[Shape::kVectors][2];
  Floats scales[2];
  Floats offsets[2];
};

// Fills side `side` of a pair of slabs.
template <class Layout>
void unpack(const typename Layout::Block* from, int blocks, int side, UnpackedGroup<typename Layout::Shape>* to) {
  using Shape = typename Layout::Shape;
  for (const auto* block = from; block < from + blocks; ++block) {
    prefetch<sizeof(*block)>(block, sizeof(*block) * blocks);
    ONEBIT_UNROLL
    for (int g = 0; g < Layout::kColumns / Shape::kGroup; ++g, ++to) {
      ONEBIT_UNROLL
      for (int k = 0; k < Shape::kVectors; ++k) to->codes[k][side] = Layout::codes(*block, g * Shape::kVectors + k);
      to->scales[side] = Layout::scale(*block, g);
      to->offsets[side] = Layout::offset(*block, g);
    }
  }
}

template <class Shape, int kTokens>
[[gnu::noinline]] void multiply_panel(const UnpackedGroup<Shape>* panel, int groups, const uint8_t* inputs,
                                      size_t stride, const uint8_t* upcoming, float* sums) {
  using Group = typename Shape::Group;
  for (const auto* group = panel; group < panel + groups; ++group, inputs += sizeof(Group), upcoming += sizeof(Group)) {
    asm volatile("" ::: "memory");  // the sums stay in memory: there are no registers to spare for them
    const auto input = [&](int t) -> auto& { return *reinterpret_cast<const Group*>(inputs + t * stride); };
    ONEBIT_UNROLL
    for (int t = 0; t < (kTokens + 1) / 2; ++t) __builtin_prefetch(upcoming + t * stride);
    sum_group<Shape, 2, kTokens>([&](int s, int k) { return group->codes[k][s]; }, input,
                                 [&](int s, int t, Ints sum) __attribute__((always_inline)) {
                                   float* total = sums + t * kTileRows + 8 * s;
                                   _mm256_store_ps(total, add_group<Shape>(_mm256_load_ps(total), sum, group->scales[s],
                                                                           group->offsets[s], input(t)));
                                 });
  }
}

template <class Shape>
using Panel = UnpackedGroup<Shape>[kPanelSlabs / 2][kPanelVectors / Shape::kVectors];

// Adds columns [first, first + columns) of the slabs at `row` to every token's sums.
template <class Shape>
void multiply_panel_by_all(const Panel<Shape>& panel, const ProductTile& tile, int row, int first, int columns) {
  constexpr int kTokens = Shape::kRun == 8 || Shape::kRun == 1 ? 4 : 3;
  const size_t stride = tile.input_stride;
  const uint8_t* inputs = tile.inputs + groups_bytes<typename Shape::Group>(first);
  for (int token = 0; token < tile.tokens; token += kTokens, inputs += kTokens * stride) {
    for (int pair = 0; pair < kPanelSlabs / 2; ++pair) {
      with_constant<kTokens>(tile.tokens - token < kTokens ? tile.tokens - token : kTokens, [&]<int kCount>() {
        multiply_panel<Shape, kCount>(panel[pair], columns / Shape::kGroup, inputs, stride,
                                      inputs + (kTokens + pair * (kTokens / 2)) * stride,
                                      tile.sums + token * kTileRows + row + 16 * pair);
      });
    }
  }
}

template <class Layout>
struct DotProduct {
  using Block = typename Layout::Block;
  using Shape = typename Layout::Shape;
  static_assert(sizeof(Block) == 8 * Layout::kFileBytes);

  // A strip is slabs of eight rows, one after another.
  static size_t strip_bytes(int columns) { return kStripRows / 8 * sizeof(Block) * (columns / Layout::kColumns); }

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* strip) {
    const int64_t blocks = matrix.columns / Layout::kColumns;
    const uint8_t* from = matrix.data + first_row * blocks * Layout::kFileBytes;
    for (int row = 0; row < rows; ++row) {
      Block* slab = reinterpret_cast<Block*>(strip) + row / 8 * blocks;
      for (int64_t b = 0; b < blocks; ++b, from += Layout::kFileBytes) Layout::pack(from, slab[b], row % 8);
    }
    return false;
  }

  static void unpack_row(const uint8_t* strip, int columns, int row, float* out) {
    const int blocks = columns / Layout::kColumns;
    UnpackedGroup<Shape> groups[Layout::kColumns / Shape::kGroup];
    for (int b = 0; b < blocks; ++b) {
      unpack<Layout>(reinterpret_cast<const Block*>(strip) + row / 8 * blocks + b, 1, 0, groups);
      for (const UnpackedGroup<Shape>& group : groups) {
        for (int i = 0; i < Shape::kGroup; ++i) {
          const auto* lane = reinterpret_cast<const uint8_t*>(group.codes[i / Shape::kLaneColumns]) + row % 8 * 4;
          const int code = Shape::kWords ? load_unaligned<int16_t>(lane + i % 2 * 2) : lane[i % 4];
          *out++ = group.scales[0][row % 8] * code + group.offsets[0][row % 8];
        }
      }
    }
  }

  static void multiply(const ProductTile& tile) {
    sum_in_units(tile);
    apply_units(tile, groups_bytes<typename Shape::Group>(tile.columns));
  }

  static void sum_in_units(const ProductTile& tile) {
    const int blocks = tile.columns / Layout::kColumns;
    const auto slab_at = [&](int row) { return reinterpret_cast<const Block*>(tile.strips) + row / 8 * blocks; };
    if (tile.tokens == 1) {
      for (int row = 0; row < tile.rows; row += 8)
        multiply_packed<Layout>(slab_at(row), blocks, tile.inputs, tile.sums + row);
      return;
    }
    std::memset(tile.sums, 0, sizeof(float) * kTileRows * tile.tokens);
    constexpr int kPanelColumns = kPanelVectors * Shape::kLaneColumns;
    Panel<Shape> panel;
    for (int first = 0; first < tile.columns; first += kPanelColumns) {
      const int columns = tile.columns - first < kPanelColumns ? tile.columns - first : kPanelColumns;
      for (int row = 0; row < tile.rows; row += 8 * kPanelSlabs) {
        for (int s = 0; s < kPanelSlabs; ++s) {
          unpack<Layout>(slab_at(row + 8 * s) + first / Layout::kColumns, columns / Layout::kColumns, s % 2,
                         panel[s / 2]);
        }
        multiply_panel_by_all<Shape>(panel, tile, row, first, columns);
      }
    }
  }

  static constexpr ProductKernel kernel(const char* name) {
    return {name, &kGroupInput<typename Shape::Group>, multiply, strip_bytes, pack, unpack_row};
  }
};

}  // namespace

const ProductKernel kQ8Product = DotProduct<Q8Layout>::kernel("8-bit x int16 per 32");
const ProductKernel kQ4Product = DotProduct<Q4Layout>::kernel("4-bit x int8 per 32");
const ProductKernel kQ5Product = DotProduct<Q5Layout>::kernel("5-bit x int8 per 32");
const ProductKernel kQ4KProduct = DotProduct<KLayout<false>>::kernel("4-bit with minimums x int8 per 32");
const ProductKernel kQ5KProduct = DotProduct<KLayout<true>>::kernel("5-bit with minimums x int8 per 32");
const ProductKernel kQ6KProduct = DotProduct<Q6KLayout>::kernel("6-bit x int8 per 16");

}  // namespace onebit::cpu::avx2
