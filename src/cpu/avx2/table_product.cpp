// Products with 1-bit and ternary weights, by looking sums up instead of multiplying: one byte shuffle does 128 or 64
// multiply-adds. Every ternary type sums alike, so the same weights give the same bits however they were packed.

#include <cstring>
#include <type_traits>

#include "cpu/avx2/parts.h"
#include "cpu/avx2/table_layouts.h"
#include "cpu/x86/products.h"

namespace onebit::cpu {
namespace avx2 {
namespace {

// Sums kCount lookups from `first` on; indices(slab, lookup) gives a byte from 0 to 15 for each row. They are summed
// twice over: wrapping, which gives the exact low bits, and as a tree of averages, which gives the rest to within 32.
// That is two operations a lookup, where widening each to 16 bits takes three.
template <int kGroupLookups, int kCount, class Indices>
ONEBIT_INLINE void look_up(const PartTables& tables, const Indices& indices, int first, Ints* wrapped, Ints* average) {
  if constexpr (kCount == 1) {
    const Ints table = _mm256_broadcastsi128_si256(load_16_bytes(tables.sums[first]));
    ONEBIT_UNROLL
    for (int s = 0; s < kPair; ++s) {
      average[s] = _mm256_shuffle_epi8(table, indices(s, first));
      wrapped[s] = first % kGroupLookups == 0 ? average[s] : _mm256_add_epi16(wrapped[s], average[s]);
      settle(wrapped[s]);
    }
  } else {
    Ints second[kPair];
    look_up<kGroupLookups, kCount / 2>(tables, indices, first, wrapped, average);
    look_up<kGroupLookups, kCount / 2>(tables, indices, first + kCount / 2, wrapped, second);
    ONEBIT_UNROLL
    for (int s = 0; s < kPair; ++s) {
      average[s] = _mm256_avg_epu8(average[s], second[s]);
      settle(average[s]);
    }
  }
}

// Minus the exact sums of one group, in 16 bits: [slab][16 rows].
template <int kLookups, class Indices>
ONEBIT_INLINE void sum_group(const PartTables& tables, const Indices& indices, int group, Ints (&negated)[kPair][2]) {
  Ints wrapped[kPair];
  Ints average[kPair];
  look_up<kLookups, kLookups>(tables, indices, group * kLookups, wrapped, average);
  ONEBIT_UNROLL
  for (int s = 0; s < kPair; ++s) {
    // Averages round up, so each byte of the excess is from 0 to 32 and borrows nothing from its neighbour.
    const Ints excess = _mm256_sub_epi16(_mm256_slli_epi16(average[s], __builtin_ctz(kLookups)), wrapped[s]);
    const Ints below_bias = average[s] ^ _mm256_set1_epi8(kTableBias);
    const Ints count_and_one = _mm256_set1_epi16(0x0100 + kLookups);
    negated[s][0] = _mm256_maddubs_epi16(count_and_one, _mm256_unpacklo_epi8(below_bias, excess));
    negated[s][1] = _mm256_maddubs_epi16(count_and_one, _mm256_unpackhi_epi8(below_bias, excess));
  }
}

// Adds one part of a strip to sums[64], two groups at a time. scales(v) gives the scales of rows 8v to 8v + 7.
template <int kGroupLookups, class Indices, class Scales>
ONEBIT_INLINE void add_part(const PartTables& tables, const Indices& indices, const Scales& scales, float* sums) {
  Ints totals[kPair * 4];
  ONEBIT_UNROLL
  for (int group = 0; group < kPartLookups / kGroupLookups; group += 2) {
    Ints first[kPair][2];
    Ints second[kPair][2];
    sum_group<kGroupLookups>(tables, indices, group, first);
    sum_group<kGroupLookups>(tables, indices, group + 1, second);
    const Ints steps = splat_word(tables.negated_steps + group);
    ONEBIT_UNROLL
    for (int k = 0; k < kPair * 4; ++k) {
      const Ints a = first[k / 4][k % 4 / 2];
      const Ints b = second[k / 4][k % 4 / 2];
      const Ints both =
          _mm256_madd_epi16(k % 2 == 0 ? _mm256_unpacklo_epi16(a, b) : _mm256_unpackhi_epi16(a, b), steps);
      totals[k] = group == 0 ? both : _mm256_add_epi32(totals[k], both);
      if ((group + 2) * kGroupLookups < kPartLookups) {
        asm volatile("" : "+m"(totals[k]));
      } else {
        _mm256_store_ps(sums + 8 * k, fma(_mm256_cvtepi32_ps(totals[k]), scales(k), _mm256_load_ps(sums + 8 * k)));
      }
    }
  }
  asm volatile("" ::: "memory");  // totals and sums stay in memory: there are no registers to spare for them
}

// For several tokens, weights are unpacked once into a panel that stays in the first-level cache.
constexpr int kPanelParts = 4;

struct UnpackedPart {
  Ints indices[kPartLookups][kPair];
  Floats scales[kStripRows / 8];
};
using Panel = UnpackedPart[kTileRows / kStripRows][kPanelParts];

template <int kGroupLookups>
void multiply_panel(const Panel& panel, int strips, int first_part, int parts, const ProductTile& tile) {
  for (int token = 0; token < tile.tokens; ++token) {
    const auto* tables = reinterpret_cast<const PartTables*>(tile.inputs + token * tile.input_stride) + first_part;
    for (int strip = 0; strip < strips; ++strip) {
      for (int p = 0; p < parts; ++p) {
        prefetch<sizeof(PartTables) / 2, kFirstLevel>(tables + p, tile.input_stride + strip * sizeof(PartTables) / 2);
        add_part<kGroupLookups>(
            tables[p], [&](int s, int lookup) { return panel[strip][p].indices[lookup][s]; },
            [&](int v) { return panel[strip][p].scales[v]; }, tile.sums + token * kTileRows + strip * kStripRows);
      }
    }
  }
}

// Transposes the 16 by 16 bytes in each half of the vectors.
ONEBIT_INLINE void transpose_bytes(Ints (&v)[16]) {
  ONEBIT_UNROLL
  for (int round = 0; round < 4; ++round) {
    Ints mixed[16];
    ONEBIT_UNROLL
    for (int i = 0; i < 8; ++i) {
      mixed[2 * i] = _mm256_unpacklo_epi8(v[i], v[i + 8]);
      mixed[2 * i + 1] = _mm256_unpackhi_epi8(v[i], v[i + 8]);
    }
    ONEBIT_UNROLL
    for (int i = 0; i < 16; ++i) v[i] = mixed[i];
  }
}

template <class FileType>
struct TableProduct {
  using Run = typename FileType::Run;
  using Index = typename Run::Index;
  using Input = TableInput<Index>;
  static constexpr int kParts = FileType::kColumns / Input::kPartColumns;  // in a block
  static constexpr int kRunLookups = Run::kParts * kPartLookups;
  static constexpr bool kTwoBit = std::is_same_v<Index, TwoBitIndex<1>>;
  using Block = TableBlock<Run, kParts / Run::kParts, FileType::kScaleAt != kNoScale>;
  static_assert(sizeof(Block) == kStripRows * FileType::kFileBytes);

  static size_t strip_bytes(int columns) { return columns / FileType::kColumns * sizeof(Block); }

  // Vector i of `bytes` gets byte i of every row's codes.
  ONEBIT_INLINE static void gather_codes(const uint8_t* from, size_t row_stride, int rows, Ints* bytes) {
    for (int next = 0; next < FileType::kCodeBytes; next += 16) {
      const int first = next + 16 <= FileType::kCodeBytes ? next : FileType::kCodeBytes - 16;
      const auto codes_of = [&](int row) {
        return row < rows ? load_16_bytes(from + row * row_stride + first) : __m128i{};
      };
      Ints v[16];
      ONEBIT_UNROLL
      for (int lane = 0; lane < 16; ++lane) {
        const int row = lane / 4 * 8 + lane % 4;
        v[lane] = _mm256_setr_m128i(codes_of(row), codes_of(row + 4));
      }
      transpose_bytes(v);
      std::memcpy(bytes + first, v, sizeof v);
    }
  }

  // Gives a vector that is not zero if it met the code for +2.
  static Ints pack_slab(const uint8_t* from, size_t row_stride, int rows, int slab, Block& block) {
    Ints bytes[FileType::kCodeBytes];
    gather_codes(from + FileType::kCodesAt, row_stride, rows, bytes);
    for (int r = 0; r < kParts / Run::kParts; ++r) {
      block.runs[r][slab].fill([&](int lookup) { return FileType::index(bytes, r * kRunLookups + lookup); });
    }
    if constexpr (FileType::kScaleAt != kNoScale) {
      for (int row = 0; row < rows; ++row) {
        block.scales[slab * kSlabRows + row] = load_unaligned<uint16_t>(from + row * row_stride + FileType::kScaleAt);
      }
    }
    Ints twos{};
    if constexpr (kTwoBit) {
      for (const Ints codes : bytes) twos |= codes & bits(codes, 1, 0x55);
    }
    return twos;
  }

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* strip) {
    const int64_t blocks = matrix.columns / FileType::kColumns;
    const size_t row_stride = blocks * FileType::kFileBytes;
    Ints twos{};
    for (int row = 0; row < rows; row += kSlabRows) {
      for (int64_t b = 0; b < blocks; ++b) {
        twos |= pack_slab(matrix.data + (first_row + row) * row_stride + b * FileType::kFileBytes, row_stride,
                          rows - row < kSlabRows ? rows - row : kSlabRows, row / kSlabRows,
                          reinterpret_cast<Block*>(strip)[b]);
      }
    }
    return _mm256_testz_si256(twos, twos) == 0;
  }

  [[gnu::noinline]] static void unpack(const Block& block, UnpackedPart* parts) {
    for (const auto& pair : block.runs) {
      for (int s = 0; s < kPair; ++s) {
        ONEBIT_UNROLL
        for (int i = 0; i < kRunLookups; ++i) parts[i / kPartLookups].indices[i % kPartLookups][s] = pair[s].indices(i);
      }
      for (int p = 0; p < Run::kParts; ++p, ++parts) {
        ONEBIT_UNROLL
        for (int v = 0; v < kStripRows / 8; ++v) parts->scales[v] = block.scale(v);
      }
    }
  }

  static void unpack_row(const uint8_t* strip, int columns, int row, float* out) {
    for (int b = 0; b < columns / FileType::kColumns; ++b) {
      UnpackedPart parts[kParts];
      unpack(reinterpret_cast<const Block*>(strip)[b], parts);
      for (const UnpackedPart& part : parts) {
        const float scale = part.scales[row / 8][row % 8];
        for (const auto& indices : part.indices) {
          const int index = reinterpret_cast<const uint8_t*>(indices + row / kSlabRows)[lane_of(row % kSlabRows)];
          ONEBIT_UNROLL
          for (int column = 0; column < Index::kColumns; ++column) *out++ = scale * Index::weight(index, column);
        }
      }
    }
  }

  // For one token: straight from the packed weights, with the prefetches spread evenly among the lookups.
  static void multiply_packed(const Block* strip, int blocks, const PartTables* tables, float* sums) {
    for (const Block* block = strip; block < strip + blocks; ++block) {
      prefetch<sizeof(Block) - sizeof(block->runs)>(block, kPrefetchBytes);
      for (const auto& pair : block->runs) {
        ONEBIT_UNROLL
        for (int p = 0; p < Run::kParts; ++p) {
          const auto indices = [&](int s, int lookup) __attribute__((always_inline)) {
            const int i = p * kPartLookups + lookup;
            const size_t offset = sizeof pair * i / kRunLookups;
            if (s == 0 && offset % 64 < sizeof pair / kRunLookups) prefetch<1>(pair, kPrefetchBytes + offset);
            return pair[s].indices(i);
          };
          add_part<Input::kGroupLookups>(*tables++, indices, [&](int v) { return block->scale(v); }, sums);
        }
      }
    }
  }

  static void multiply_unpacked(const Block* weights, int strips, int blocks, const ProductTile& tile) {
    constexpr int kPanelBlocks = kPanelParts / kParts;
    Panel panel;
    for (int first = 0; first < blocks; first += kPanelBlocks) {
      const int count = blocks - first < kPanelBlocks ? blocks - first : kPanelBlocks;
      const int ahead = first + count < blocks ? count : strips * blocks - first;  // at the end, the next tile
      for (int strip = 0; strip < strips; ++strip) {
        const Block* from = weights + strip * blocks + first;
        for (int b = 0; b < count; ++b) {
          prefetch<sizeof(Block)>(from + b, sizeof(Block) * ahead);
          unpack(from[b], panel[strip] + b * kParts);
        }
      }
      multiply_panel<Input::kGroupLookups>(panel, strips, first * kParts, count * kParts, tile);
    }
  }

  static void multiply(const ProductTile& tile) {
    const auto* weights = reinterpret_cast<const Block*>(tile.strips);
    const int blocks = tile.columns / FileType::kColumns;
    const int strips = (tile.rows + kStripRows - 1) / kStripRows;
    std::memset(tile.sums, 0, sizeof(float) * kTileRows * tile.tokens);
    if (tile.tokens > 1) multiply_unpacked(weights, strips, blocks, tile);
    for (int strip = 0; strip < strips && tile.tokens == 1; ++strip) {
      multiply_packed(weights + strip * blocks, blocks, reinterpret_cast<const PartTables*>(tile.inputs),
                      tile.sums + strip * kStripRows);
    }
    apply_units(tile, Input::tables_bytes(tile.columns));
  }

  static constexpr ProductKernel kKernel{Index::kColumns == 4 ? "1-bit x 8-bit tables"
                                         : kTwoBit            ? "2-bit x 8-bit tables"
                                                              : "base-9 x 8-bit tables",
                                         &Input::kFormat,
                                         multiply,
                                         strip_bytes,
                                         pack,
                                         unpack_row,
                                         kTwoBit ? &TableInput<TwoBitIndex<2>>::kFormat : nullptr};
};

}  // namespace
}  // namespace avx2

const ProductKernel* for_avx2::table_product(Type type) {
  using namespace avx2;
  switch (type) {
    case Type::kQ1_0: return &TableProduct<Q1Type>::kKernel;
    case Type::kQ2_0: return &TableProduct<Q2Type<64>>::kKernel;
    case Type::kQ2_0_128:
    case Type::kPQ2_0: return &TableProduct<Q2Type<128>>::kKernel;
    case Type::kTQ2_0: return &TableProduct<TQ2Type>::kKernel;
    case Type::kI2_S: return &TableProduct<I2SType>::kKernel;
    case Type::kTQ1_0: return &TableProduct<Base3Type<32>>::kKernel;
    case Type::kPTQ1_0: return &TableProduct<Base3Type<16>>::kKernel;
    default: return nullptr;
  }
}

}  // namespace onebit::cpu
