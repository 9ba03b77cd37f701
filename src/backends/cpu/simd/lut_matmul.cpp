// The LUT matmul for 1-bit and ternary weights. Instead of multiplying, it uses the weights as
// indices into tables of partial sums (lut_input.h). Each byte of a shuffle replaces four
// multiply-adds for 1-bit weights, or two for ternary. lut_layouts.h has the weight layouts, and
// lut_sums.h the accumulation.
//
// All ternary types sum in the same order, so equal weights give bit-identical results whatever
// their file type.

#include <cstring>
#include <type_traits>

#include "backends/cpu/simd/lut_layouts.h"
#include "backends/cpu/simd/parts.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

// For several tokens, weights are unpacked once into a buffer that stays in the L1 cache.
constexpr int kBufferParts = 4;

struct UnpackedPart {
  Bytes indices[kPartLookups][kPair];
  Floats scales[kBandRows / kLanes];
};
using UnpackBuffer = UnpackedPart[kTileRows / kBandRows][kBufferParts];

template <int kGroupLookups>
void multiply_buffer(const UnpackBuffer& buffer, int bands, int first_part, int parts,
                     const MatmulTile& tile) {
  for (int token = 0; token < tile.tokens; ++token) {
    const auto* tables =
        reinterpret_cast<const PartTables*>(tile.inputs + token * tile.input_stride) + first_part;
    for (int band = 0; band < bands; ++band) {
      for (int p = 0; p < parts; ++p) {
        constexpr size_t kShare = sizeof(PartTables) * kBandRows / kTileRows;
        prefetch<kShare, kFirstLevel>(tables + p, tile.input_stride + band * kShare);
        add_part<kGroupLookups>(
            tables[p], [&](int s, int lookup) { return buffer[band][p].indices[lookup][s]; },
            [&](int v) { return buffer[band][p].scales[v]; },
            tile.sums + token * kTileRows + band * kBandRows);
      }
    }
  }
}

template <class FileType>
struct LutMatmul {
  using Run = typename FileType::Run;
  using Index = typename Run::Index;
  using Input = LutInput<Index>;
  // Parts (32 table lookups each) in a file block.
  static constexpr int kParts = FileType::kColumns / Input::kPartColumns;
  static constexpr int kRunLookups = Run::kParts * kPartLookups;
  static constexpr bool kTwoBit = std::is_same_v<Index, TwoBitIndex<1>>;
  // The most tokens that are multiplied straight from the packed weights. It is higher in
  // WebAssembly, which cannot prefetch, so that unpacking stalls on memory.
  static constexpr int kMaxPackedTokens = kWasm && Run::kParts == 1 ? 4 : 1;
  using Block = LutBlock<Run, kParts / Run::kParts, FileType::kScaleAt != kNoScale>;
  static_assert(sizeof(Block) == kBandRows * FileType::kFileBytes);

  static size_t panel_bytes(int columns) {
    return columns / FileType::kColumns * sizeof(Block) * (kPanelRows / kBandRows);
  }

  // Transposes one block's codes for up to kSlabRows weight rows, so that bytes[i] holds byte i of
  // every row.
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

  // Repacks one file block of up to kSlabRows rows. Returns a non-zero vector if any weight is +2.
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

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* panel) {
    const int64_t blocks = matrix.columns / FileType::kColumns;
    const size_t row_stride = blocks * FileType::kFileBytes;
    Bytes twos{};
    for (int row = 0; row < rows; row += kSlabRows) {
      for (int64_t b = 0; b < blocks; ++b) {
        twos |= pack_slab(matrix.data + (first_row + row) * row_stride + b * FileType::kFileBytes,
                          row_stride, rows - row < kSlabRows ? rows - row : kSlabRows,
                          row / kSlabRows % kPair,
                          reinterpret_cast<Block*>(panel)[row / kBandRows * blocks + b]);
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

  static void unpack_row(const uint8_t* panel, int columns, int row, float* out) {
    const int blocks = columns / FileType::kColumns;
    const Block* band = reinterpret_cast<const Block*>(panel) + row / kBandRows * blocks;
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

  // The matvec: multiplies one token straight from the packed weights, with prefetches spread
  // evenly among the lookups.
  static void multiply_packed(const Block* band, int blocks, const PartTables* tables,
                              PrefetchStream& streaming, float* sums) {
    PrefetchStream stream = streaming;
    for (const Block* block = band; block < band + blocks; ++block) {
      for (const Run& run : block->runs) {
        // The bytes of one run, including its share of the block's scales.
        constexpr size_t kRunBytes = sizeof(Block) * Run::kParts / kParts;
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
                                const MatmulTile& tile) {
    constexpr int kBufferBlocks = kBufferParts / kParts;
    UnpackBuffer buffer;
    for (int first = 0; first < blocks; first += kBufferBlocks) {
      const int count = blocks - first < kBufferBlocks ? blocks - first : kBufferBlocks;
      // The prefetch distance in blocks. After the last columns it reaches into the next tile.
      const int ahead = first + count < blocks ? count : bands * blocks - first;
      for (int band = 0; band < bands; ++band) {
        const Block* from = weights + band * blocks + first;
        for (int b = 0; b < count; ++b) {
          prefetch<sizeof(Block)>(from + b, sizeof(Block) * ahead);
          unpack(from[b], buffer[band] + b * kParts);
        }
      }
      multiply_buffer<Input::kGroupLookups>(buffer, bands, first * kParts, count * kParts, tile);
    }
  }

  static void multiply(const MatmulTile& tile) {
    const auto* weights = reinterpret_cast<const Block*>(tile.panels);
    const int blocks = tile.columns / FileType::kColumns;
    const int bands = (tile.rows + kBandRows - 1) / kBandRows;
    std::memset(tile.sums, 0, sizeof(float) * kTileRows * tile.tokens);
    if (tile.tokens > kMaxPackedTokens) multiply_unpacked(weights, bands, blocks, tile);
    PrefetchStream stream(tile.ahead);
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

  static constexpr MatmulKernel kKernel{Index::kColumns == 4 ? "1-bit x 8-bit tables"
                                        : kTwoBit            ? "2-bit x 8-bit tables"
                                                             : "base-9 x 8-bit tables",
                                        &Input::kFormat,
                                        multiply,
                                        panel_bytes,
                                        pack,
                                        unpack_row,
                                        kTwoBit ? &LutInput<TwoBitIndex<2>>::kFormat : nullptr};
};

}  // namespace

const MatmulKernel* lut_matmul(Type type) {
  switch (type) {
    case Type::kQ1_0: return &LutMatmul<Q1Type>::kKernel;
    case Type::kQ2_0: return &LutMatmul<Q2Type<64>>::kKernel;
    case Type::kQ2_0_128:
    case Type::kPQ2_0: return &LutMatmul<Q2Type<128>>::kKernel;
    case Type::kTQ2_0: return &LutMatmul<TQ2Type>::kKernel;
    case Type::kI2_S: return &LutMatmul<I2SType>::kKernel;
    case Type::kTQ1_0: return &LutMatmul<Base3Type<32>>::kKernel;
    case Type::kPTQ1_0: return &LutMatmul<Base3Type<16>>::kKernel;
    default: return nullptr;
  }
}

}  // namespace onebit::cpu::ONEBIT_ISA
