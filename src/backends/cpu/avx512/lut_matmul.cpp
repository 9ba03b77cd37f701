// Products with 1-bit and ternary weights, by looking sums up instead of multiplying. One byte
// permute looks in four tables for each of 16 rows, and one VNNI instruction applies the tables'
// steps and adds them up: 256 or 128 multiply-adds in all. Every ternary type sums alike, so the
// same weights give the same bits however they were packed.

#include <type_traits>

#include "backends/cpu/avx512/lut_layouts.h"
#include "backends/cpu/simd/parts.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

// Where the first token's input for a part is.
struct PartInput {
  const uint8_t* tables;
  const uint8_t* steps;
  size_t stride;

  ONEBIT_INLINE PartInput(const ProductTile& tile, int parts, int token, int part)
      : tables(tile.inputs + token * tile.input_stride + part * sizeof(PartTables)),
        steps(tables + (parts - part) * sizeof(PartTables) + part * sizeof(PartSteps)),
        stride(tile.input_stride) {}

  ONEBIT_INLINE void advance() { tables += sizeof(PartTables), steps += sizeof(PartSteps); }
};

// Adds one part of a strip to the totals. This is the only rounding in a product, shared by both
// paths below.
template <int kTokens, class Indices, class Scales>
ONEBIT_INLINE void add_part(const PartInput& input, const Indices& indices, const Scales& scales,
                            Floats (&totals)[kTokens][kSlabs]) {
  Words sums[kTokens][kSlabs] = {};
  ONEBIT_UNROLL
  for (int v = 0; v < kPartVectors; ++v) {
    Words wanted[kSlabs];
    ONEBIT_UNROLL
    for (int s = 0; s < kSlabs; ++s) wanted[s] = indices(s, v);
    ONEBIT_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      auto tables = load<Words>(input.tables + t * input.stride + v * sizeof(Words));
      settle(tables);
      const Words steps = splat_word(input.steps + t * input.stride + 4 * v);
      ONEBIT_UNROLL
      for (int s = 0; s < kSlabs; ++s)
        add_byte_products(sums[t][s], steps, ONEBIT_BINARY(permutexvar_epi8, wanted[s], tables));
    }
  }
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kSlabs; ++i) {
    const int t = i / kSlabs;
    const int s = i % kSlabs;
    const auto unit = load<float>(input.steps + t * input.stride + offsetof(PartSteps, unit));
    totals[t][s] = fma(to_floats(sums[t][s]), scales(s) * unit, totals[t][s]);
    settle(totals[t][s]);
  }
}

// For several tokens, weights are unpacked once into a panel that stays in the first-level cache.
constexpr int kPanelParts = 4;
constexpr int kPanelTokens = 3;

struct UnpackedPart {
  Words indices[kPartVectors][kSlabs];
  Floats scales[kSlabs];
};
using Panel = UnpackedPart[kTileRows / kStripRows][kPanelParts];

// Each of a tile's two strips asks for half of the next tokens' tables.
template <int kTokens>
[[gnu::noinline]] void multiply_strip(const UnpackedPart* parts, int count, PartInput input,
                                      int strip, float* sums) {
  Floats totals[kTokens][kSlabs];
  const auto place = [&](int i) {
    return reinterpret_cast<Floats*>(sums + i / kSlabs * kTileRows) + i % kSlabs;
  };
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kSlabs; ++i) totals[i / kSlabs][i % kSlabs] = *place(i);
  for (const UnpackedPart* part = parts; part < parts + count; ++part, input.advance()) {
    ONEBIT_UNROLL
    for (int t = kTokens; t < 2 * kTokens; ++t) {
      prefetch<sizeof(PartTables) / 2, kFirstLevel>(
          input.tables, t * input.stride + strip * sizeof(PartTables) / 2);
      prefetch<1, kFirstLevel>(input.steps, t * input.stride + sizeof(PartSteps) * strip);
    }
    add_part(
        input, [&](int s, int v) { return part->indices[v][s]; },
        [&](int s) { return part->scales[s]; }, totals);
  }
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kSlabs; ++i) *place(i) = totals[i / kSlabs][i % kSlabs];
}

void multiply_panel(const Panel& panel, int strips, int first_part, int count, int parts,
                    const ProductTile& tile) {
  for (int token = 0; token < tile.tokens; token += kPanelTokens) {
    const int left = tile.tokens - token;
    for (int strip = 0; strip < strips; ++strip) {
      with_constant<kPanelTokens>(left < kPanelTokens ? left : kPanelTokens, [&]<int kCount>() {
        multiply_strip<kCount>(panel[strip], count, {tile, parts, token, first_part}, strip,
                               tile.sums + token * kTileRows + strip * kStripRows);
      });
    }
  }
}

template <class FileType>
struct TableProduct {
  using Run = typename FileType::Run;
  using Index = typename Run::Index;
  using Input = TableInput<Index>;
  static constexpr int kParts = FileType::kColumns / Input::kPartColumns;  // in a block
  static constexpr int kRunVectors = Run::kParts * kPartVectors;
  static constexpr bool kTwoBit = std::is_same_v<Run, NibbleRun<TwoBitIndex<1>>>;
  using Block = TableBlock<Run, kParts / Run::kParts, FileType::kScaleAt != kNoScale>;
  static_assert(sizeof(Block) == kStripRows * FileType::kFileBytes);

  static size_t strip_bytes(int columns) { return columns / FileType::kColumns * sizeof(Block); }

  // Gives a vector that is not zero if it met the code for +2.
  static Words pack_slab(const uint8_t* from, int row_stride, int rows, int slab, Block& block) {
    const auto live = static_cast<__mmask16>((1 << rows) - 1);
    const auto starts =
        as<Ints>(Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * row_stride);
    Words file[FileType::kCodeWords];
    Words twos{};
    for (int w = 0; w < FileType::kCodeWords; ++w) {
      file[w] = as<Words>(
          _mm512_mask_i32gather_epi32(Ints{}, live, starts, from + FileType::kCodesAt + 4 * w, 1));
      if (kTwoBit) twos |= file[w] & bits(file[w], 1, 0x55);
    }
    for (int r = 0; r < kParts / Run::kParts; ++r) {
      block.runs[r].fill(slab,
                         [&](int w) { return FileType::word(file, r * kRunVectors / 2 + w); });
    }
    if constexpr (FileType::kScaleAt != kNoScale) {
      for (int row = 0; row < rows; ++row) {
        block.scales[slab * kLanes + row] =
            load<uint16_t>(from + row * row_stride + FileType::kScaleAt);
      }
    }
    return twos;
  }

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* strip) {
    const auto blocks = static_cast<int>(matrix.columns / FileType::kColumns);
    const int row_stride = blocks * FileType::kFileBytes;
    Words twos{};
    for (int row = 0; row < rows; row += kLanes) {
      const uint8_t* from = matrix.data + static_cast<size_t>(first_row + row) * row_stride;
      for (int b = 0; b < blocks; ++b, from += FileType::kFileBytes) {
        twos |= pack_slab(from, row_stride, rows - row < kLanes ? rows - row : kLanes, row / kLanes,
                          reinterpret_cast<Block*>(strip)[b]);
      }
    }
    return _mm512_test_epi32_mask(as<Ints>(twos), as<Ints>(twos)) != 0;
  }

  [[gnu::noinline]] static void unpack(const Block& block, UnpackedPart* parts) {
    may_write_anywhere();
    for (const Run& run : block.runs) {
      for (int s = 0; s < kSlabs; ++s) {
        ONEBIT_UNROLL
        for (int v = 0; v < kRunVectors; ++v)
          parts[v / kPartVectors].indices[v % kPartVectors][s] = run.indices(s, v);
        for (int p = 0; p < Run::kParts; ++p) parts[p].scales[s] = block.scale(s);
      }
      parts += Run::kParts;
    }
  }

  static void unpack_row(const uint8_t* strip, int columns, int row, float* out) {
    for (int b = 0; b < columns / FileType::kColumns; ++b) {
      UnpackedPart parts[kParts];
      unpack(reinterpret_cast<const Block*>(strip)[b], parts);
      for (const UnpackedPart& part : parts) {
        const float scale = part.scales[row / kLanes][row % kLanes];
        for (int i = 0; i < kPartLookups; ++i) {
          const int index = part.indices[i / 4][row / kLanes][row % kLanes] >> i % 4 * 8 & 15;
          ONEBIT_UNROLL
          for (int c = 0; c < Index::kColumns; ++c)
            out[lookup_of(i / 4, i % 4) * Index::kColumns + c] = scale * Index::weight(index, c);
        }
        out += Input::kPartColumns;
      }
    }
  }

  // For one token: straight from the packed weights, with the prefetches spread evenly among the
  // lookups. Weights that have reached the second-level cache, and the next part's tables, are also
  // brought into the first.
  static void multiply_packed(const Block* strip, int blocks, PartInput input, Stream& streaming,
                              float* sums) {
    constexpr size_t kNearBytes = 1024;
    Floats totals[1][kSlabs] = {};
    Stream stream = streaming;
    for (const Block* block = strip; block < strip + blocks; ++block) {
      for (const Run& run : block->runs) {
        constexpr size_t kRunBytes =
            sizeof(Block) * Run::kParts / kParts;  // with its share of the scales
        stream.begin_block(kRunBytes);
        stream.fetch<kRunBytes - sizeof run>(sizeof run);
        ONEBIT_UNROLL
        for (int p = 0; p < Run::kParts; ++p, input.advance()) {
          const auto indices = [&](int s, int v) __attribute__((always_inline)) {
            const size_t offset =
                sizeof run * ((p * kPartVectors + v) * kSlabs + s) / (kRunVectors * kSlabs);
            if (offset % 64 < sizeof run / (kRunVectors * kSlabs)) {
              stream.fetch<64>(offset);
              prefetch<1, kFirstLevel>(&run, offset + kNearBytes);
            }
            if (s == 0)
              prefetch<1, kFirstLevel>(input.tables, sizeof(PartTables) + v * sizeof(Words));
            return run.indices(s, p * kPartVectors + v);
          };
          add_part(input, indices, [&](int s) { return block->scale(s); }, totals);
        }
      }
    }
    ONEBIT_UNROLL
    for (int s = 0; s < kSlabs; ++s) store(sums + s * kLanes, totals[0][s]);
    streaming = stream;
  }

  static void multiply_unpacked(const Block* weights, int strips, int blocks,
                                const ProductTile& tile) {
    constexpr int kPanelBlocks = kPanelParts / kParts;
    Panel panel;
    std::memset(tile.sums, 0, sizeof(float) * kTileRows * tile.tokens);
    for (int first = 0; first < blocks; first += kPanelBlocks) {
      const int count = blocks - first < kPanelBlocks ? blocks - first : kPanelBlocks;
      const int ahead =
          first + count < blocks ? count : strips * blocks - first;  // at the end, the next tile
      for (int strip = 0; strip < strips; ++strip) {
        const Block* from = weights + strip * blocks + first;
        for (int b = 0; b < count; ++b) {
          prefetch<sizeof(Block)>(from + b, sizeof(Block) * ahead);
          unpack(from[b], panel[strip] + b * kParts);
        }
      }
      multiply_panel(panel, strips, first * kParts, count * kParts, blocks * kParts, tile);
    }
  }

  static void multiply(const ProductTile& tile) {
    const auto* weights = reinterpret_cast<const Block*>(tile.strips);
    const int blocks = tile.columns / FileType::kColumns;
    const int strips = (tile.rows + kStripRows - 1) / kStripRows;
    if (tile.tokens > 1) return multiply_unpacked(weights, strips, blocks, tile);
    Stream stream(tile.ahead);
    for (int strip = 0; strip < strips; ++strip) {
      multiply_packed(weights + strip * blocks, blocks, {tile, blocks * kParts, 0, 0}, stream,
                      tile.sums + strip * kStripRows);
    }
  }

  static constexpr ProductKernel kKernel{Index::kColumns == 4 ? "1-bit x 8-bit tables"
                                         : kTwoBit            ? "2-bit x 8-bit tables"
                                                              : "base-3 x 8-bit tables",
                                         &Input::kFormat,
                                         multiply,
                                         strip_bytes,
                                         pack,
                                         unpack_row,
                                         kTwoBit ? &TableInput<TwoBitIndex<2>>::kFormat : nullptr};
};

}  // namespace

const ProductKernel* table_product(Type type) {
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

uint64_t read(const uint8_t* data, size_t bytes) {
  Words sum{};
  for (size_t i = 0; i < bytes; i += 256) {
    sum ^= load<Words>(data + i) ^ load<Words>(data + i + 64) ^ load<Words>(data + i + 128) ^
           load<Words>(data + i + 192);
  }
  return _mm512_reduce_or_epi64(as<Ints>(sum));
}

}  // namespace onebit::cpu::ONEBIT_ISA
