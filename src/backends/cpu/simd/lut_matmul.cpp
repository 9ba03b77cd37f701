// Products with 1-bit and ternary weights, by looking sums up instead of multiplying: one byte
// shuffle does four or two multiply-adds for each byte. Every ternary type sums alike, so the same
// weights give the same bits however they were packed.

#include <cstring>
#include <type_traits>

#include "backends/cpu/simd/lut_layouts.h"
#include "backends/cpu/simd/parts.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

// For several tokens, weights are unpacked once into a panel that stays in the first-level cache.
constexpr int kPanelParts = 4;

struct UnpackedPart {
  Bytes indices[kPartLookups][kPair];
  Floats scales[kBandRows / kLanes];
};
using Panel = UnpackedPart[kTileRows / kBandRows][kPanelParts];

template <int kGroupLookups>
void multiply_panel(const Panel& panel, int bands, int first_part, int parts,
                    const ProductTile& tile) {
  for (int token = 0; token < tile.tokens; ++token) {
    const auto* tables =
        reinterpret_cast<const PartTables*>(tile.inputs + token * tile.input_stride) + first_part;
    for (int band = 0; band < bands; ++band) {
      for (int p = 0; p < parts; ++p) {
        constexpr size_t kShare = sizeof(PartTables) * kBandRows / kTileRows;
        prefetch<kShare, kFirstLevel>(tables + p, tile.input_stride + band * kShare);
        add_part<kGroupLookups>(
            tables[p], [&](int s, int lookup) { return panel[band][p].indices[lookup][s]; },
            [&](int v) { return panel[band][p].scales[v]; },
            tile.sums + token * kTileRows + band * kBandRows);
      }
    }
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
  // WebAssembly cannot prefetch, so unpacking waits for memory with no arithmetic to overlap.
  static constexpr int kMaxPackedTokens = kWasm && Run::kParts == 1 ? 4 : 1;
  using Block = TableBlock<Run, kParts / Run::kParts, FileType::kScaleAt != kNoScale>;
  static_assert(sizeof(Block) == kBandRows * FileType::kFileBytes);

  static size_t strip_bytes(int columns) {
    return columns / FileType::kColumns * sizeof(Block) * (kStripRows / kBandRows);
  }

  // Vector i of `bytes` gets byte i of every row's codes.
  ONEBIT_INLINE static void gather_codes(const uint8_t* from, size_t row_stride, int rows,
                                         Bytes* bytes) {
    for (int next = 0; next < FileType::kCodeBytes; next += 16) {
      const int first = next + 16 <= FileType::kCodeBytes ? next : FileType::kCodeBytes - 16;
      static constexpr uint8_t kZeros[16] = {};
      Bytes v[16];
      ONEBIT_UNROLL
      for (int byte = 0; byte < 16; ++byte) {
        v[byte] = load_sections([&](int section) {
          const int row = row_of(16 * section + byte);
          return row < rows ? from + row * row_stride + first : kZeros;
        });
      }
      transpose(v);
      std::memcpy(bytes + first, v, sizeof v);
    }
  }

  // Gives a vector that is not zero if it met the code for +2.
  static Bytes pack_slab(const uint8_t* from, size_t row_stride, int rows, int slab, Block& block) {
    Bytes bytes[FileType::kCodeBytes];
    gather_codes(from + FileType::kCodesAt, row_stride, rows, bytes);
    for (int r = 0; r < kParts / Run::kParts; ++r) {
      block.runs[r].fill(
          slab, [&](int lookup) { return FileType::index(bytes, r * kRunLookups + lookup); });
    }
    if constexpr (FileType::kScaleAt != kNoScale) {
      for (int row = 0; row < rows; ++row) {
        block.scales[slab * kSlabRows + row] =
            load<uint16_t>(from + row * row_stride + FileType::kScaleAt);
      }
    }
    Bytes twos{};
    if constexpr (kTwoBit) {
      for (const Bytes codes : bytes) twos |= codes & byte_bits(codes, 1, 0x55);
    }
    return twos;
  }

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* strip) {
    const int64_t blocks = matrix.columns / FileType::kColumns;
    const size_t row_stride = blocks * FileType::kFileBytes;
    Bytes twos{};
    for (int row = 0; row < rows; row += kSlabRows) {
      for (int64_t b = 0; b < blocks; ++b) {
        twos |= pack_slab(matrix.data + (first_row + row) * row_stride + b * FileType::kFileBytes,
                          row_stride, rows - row < kSlabRows ? rows - row : kSlabRows,
                          row / kSlabRows % kPair,
                          reinterpret_cast<Block*>(strip)[row / kBandRows * blocks + b]);
      }
    }
    uint32_t any = 0;
    for (int lane = 0; lane < kLanes; ++lane) any |= as<Words>(twos)[lane];
    return any != 0;
  }

  [[gnu::noinline]] static void unpack(const Block& block, UnpackedPart* parts) {
    for (const Run& run : block.runs) {
      for (int s = 0; s < kPair; ++s) {
        ONEBIT_UNROLL
        for (int i = 0; i < kRunLookups; ++i)
          parts[i / kPartLookups].indices[i % kPartLookups][s] = run.indices(s, i);
      }
      for (int p = 0; p < Run::kParts; ++p, ++parts) {
        ONEBIT_UNROLL
        for (int v = 0; v < kBandRows / kLanes; ++v) parts->scales[v] = block.scale(v);
      }
    }
  }

  static void unpack_row(const uint8_t* strip, int columns, int row, float* out) {
    const int blocks = columns / FileType::kColumns;
    const Block* band = reinterpret_cast<const Block*>(strip) + row / kBandRows * blocks;
    row %= kBandRows;
    int byte = 0;
    while (row_of(byte) != row % kSlabRows) ++byte;
    for (int b = 0; b < blocks; ++b) {
      UnpackedPart parts[kParts];
      unpack(band[b], parts);
      for (const UnpackedPart& part : parts) {
        const float scale = part.scales[row / kLanes][row % kLanes];
        for (const auto& indices : part.indices) {
          const int index = reinterpret_cast<const uint8_t*>(indices + row / kSlabRows)[byte];
          ONEBIT_UNROLL
          for (int column = 0; column < Index::kColumns; ++column)
            *out++ = scale * Index::weight(index, column);
        }
      }
    }
  }

  // For a token at a time: straight from the packed weights, with the prefetches spread evenly
  // among the lookups.
  static void multiply_packed(const Block* band, int blocks, const PartTables* tables,
                              Stream& streaming, float* sums) {
    Stream stream = streaming;
    for (const Block* block = band; block < band + blocks; ++block) {
      for (const Run& run : block->runs) {
        constexpr size_t kRunBytes =
            sizeof(Block) * Run::kParts / kParts;  // with its share of the scales
        stream.begin_block(kRunBytes);
        stream.fetch<kRunBytes - sizeof run>(sizeof run);
        ONEBIT_UNROLL
        for (int p = 0; p < Run::kParts; ++p) {
          const auto indices = [&](int s, int lookup) __attribute__((always_inline)) {
            const int i = p * kPartLookups + lookup;
            const size_t offset = sizeof run * i / kRunLookups;
            if (s == 0 && offset % 64 < sizeof run / kRunLookups) stream.fetch<1>(offset);
            return run.indices(s, i);
          };
          add_part<Input::kGroupLookups>(
              *tables++, indices, [&](int v) { return block->scale(v); }, sums);
        }
      }
    }
    streaming = stream;
  }

  static void multiply_unpacked(const Block* weights, int bands, int blocks,
                                const ProductTile& tile) {
    constexpr int kPanelBlocks = kPanelParts / kParts;
    Panel panel;
    for (int first = 0; first < blocks; first += kPanelBlocks) {
      const int count = blocks - first < kPanelBlocks ? blocks - first : kPanelBlocks;
      const int ahead =
          first + count < blocks ? count : bands * blocks - first;  // at the end, the next tile
      for (int band = 0; band < bands; ++band) {
        const Block* from = weights + band * blocks + first;
        for (int b = 0; b < count; ++b) {
          prefetch<sizeof(Block)>(from + b, sizeof(Block) * ahead);
          unpack(from[b], panel[band] + b * kParts);
        }
      }
      multiply_panel<Input::kGroupLookups>(panel, bands, first * kParts, count * kParts, tile);
    }
  }

  static void multiply(const ProductTile& tile) {
    const auto* weights = reinterpret_cast<const Block*>(tile.strips);
    const int blocks = tile.columns / FileType::kColumns;
    const int bands = (tile.rows + kBandRows - 1) / kBandRows;
    std::memset(tile.sums, 0, sizeof(float) * kTileRows * tile.tokens);
    if (tile.tokens > kMaxPackedTokens) multiply_unpacked(weights, bands, blocks, tile);
    Stream stream(tile.ahead);
    for (int band = 0; band < bands && tile.tokens <= kMaxPackedTokens; ++band) {
      for (int token = 0; token < tile.tokens; ++token) {
        multiply_packed(
            weights + band * blocks, blocks,
            reinterpret_cast<const PartTables*>(tile.inputs + token * tile.input_stride), stream,
            tile.sums + token * kTileRows + band * kBandRows);
      }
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

}  // namespace onebit::cpu::ONEBIT_ISA
