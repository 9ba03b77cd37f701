// The AVX-512 LUT matmul for 1-bit and ternary weights. Instead of multiplying, it uses the weights
// as indices into tables of partial sums (lut_input.h). lut_layouts.h has the weight layouts.
//
// One byte permute looks in four tables for each of 16 rows, and one VNNI instruction multiplies
// the results by the tables' steps and accumulates them. Together they replace 256 multiply-adds
// for 1-bit weights, or 128 for ternary. All ternary types sum in the same order, so equal weights
// give bit-identical results whatever their file type.

#include <type_traits>

#include "backends/cpu/amx/lut_matmul.h"
#include "backends/cpu/avx512/lut_layouts.h"
#include "backends/cpu/simd/parts.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

// Points to one token's lookup tables and their quantization steps, for one part (32 consecutive
// tables). Later tokens follow at `stride`.
struct PartInput {
  const uint8_t* tables;
  const uint8_t* steps;
  size_t stride;

  ONEBIT_INLINE PartInput(const MatmulTile& tile, int parts, int token, int part)
      : tables(tile.inputs + token * tile.input_stride + part * sizeof(PartTables)),
        steps(tables + (parts - part) * sizeof(PartTables) + part * sizeof(PartSteps)),
        stride(tile.input_stride) {}

  ONEBIT_INLINE void advance() { tables += sizeof(PartTables), steps += sizeof(PartSteps); }
};

// Adds one part (32 table lookups for each row) of a row panel to the totals. All float rounding
// happens here, and both the matvec and the batched path use it, so they agree bit for bit.
template <int kTokens, class Indices, class Scales>
ONEBIT_INLINE void add_part(const PartInput& input, const Indices& indices, const Scales& scales,
                            Floats (&totals)[kTokens][kSlabs]) {
  Words sums[kTokens][kSlabs];
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kSlabs; ++i)
    sums[i / kSlabs][i % kSlabs] =
        splat_word(input.steps + i / kSlabs * input.stride + offsetof(PartSteps, base));
  ONEBIT_UNROLL
  for (int v = 0; v < kPartVectors; ++v) {
    Words wanted[kSlabs];
    ONEBIT_UNROLL
    for (int s = 0; s < kSlabs; ++s) wanted[s] = indices(s, v);
    ONEBIT_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      auto tables = load<Words>(input.tables + t * input.stride + v * sizeof(Words));
      materialize(tables);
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
    const uint8_t* scale = input.steps + t * input.stride + offsetof(PartSteps, scale);
    totals[t][s] = add_scaled_part(
        sums[t][s], splat(load<float>(scale + offsetof(PartScale, unit))),
        splat(load<float>(scale + offsetof(PartScale, offset))), scales(s), totals[t][s]);
    materialize(totals[t][s]);
  }
}

// For several tokens, weights are unpacked once into a buffer that stays in the L1 cache.
constexpr int kBufferParts = 4;
constexpr int kTokensAtOnce = 3;

struct UnpackedPart {
  Words indices[kPartVectors][kSlabs];
  Floats scales[kSlabs];
};
using UnpackBuffer = UnpackedPart[kTileRows / kPanelRows][kBufferParts];

// Multiplies `count` unpacked parts (32 table lookups each) of one row panel by kTokens tokens.
// `panel` is 0 or 1, and also picks which half of the next tokens' tables this call prefetches.
template <int kTokens>
[[gnu::noinline]] void multiply_panel(const UnpackedPart* parts, int count, PartInput input,
                                      int panel, float* sums) {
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
          input.tables, t * input.stride + panel * sizeof(PartTables) / 2);
      prefetch<1, kFirstLevel>(input.steps, t * input.stride + sizeof(PartSteps) * panel);
    }
    add_part(
        input, [&](int s, int v) { return part->indices[v][s]; },
        [&](int s) { return part->scales[s]; }, totals);
  }
  ONEBIT_UNROLL
  for (int i = 0; i < kTokens * kSlabs; ++i) *place(i) = totals[i / kSlabs][i % kSlabs];
}

void multiply_buffer(const UnpackBuffer& buffer, int panels, int first_part, int count, int parts,
                     const MatmulTile& tile) {
  for (int token = 0; token < tile.tokens; token += kTokensAtOnce) {
    const int left = tile.tokens - token;
    for (int panel = 0; panel < panels; ++panel) {
      with_constant<kTokensAtOnce>(left < kTokensAtOnce ? left : kTokensAtOnce, [&]<int kCount>() {
        multiply_panel<kCount>(buffer[panel], count, {tile, parts, token, first_part}, panel,
                               tile.sums + token * kTileRows + panel * kPanelRows);
      });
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
  static constexpr int kRunVectors = Run::kParts * kPartVectors;
  static constexpr bool kTwoBit = std::is_same_v<Run, NibbleRun<TwoBitIndex<1>>>;
  using Block = LutBlock<Run, kParts / Run::kParts, FileType::kScaleAt != kNoScale>;
  static_assert(sizeof(Block) == kPanelRows * FileType::kFileBytes);

  static size_t panel_bytes(int columns) { return columns / FileType::kColumns * sizeof(Block); }

  // Repacks one file block of up to 16 rows. Returns a non-zero vector if any weight is +2.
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

  static bool pack(const Matrix& matrix, int first_row, int rows, uint8_t* panel) {
    const auto blocks = static_cast<int>(matrix.columns / FileType::kColumns);
    const int row_stride = blocks * FileType::kFileBytes;
    Words twos{};
    for (int row = 0; row < rows; row += kLanes) {
      const uint8_t* from = matrix.data + static_cast<size_t>(first_row + row) * row_stride;
      for (int b = 0; b < blocks; ++b, from += FileType::kFileBytes) {
        twos |= pack_slab(from, row_stride, rows - row < kLanes ? rows - row : kLanes, row / kLanes,
                          reinterpret_cast<Block*>(panel)[b]);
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

  static void unpack_row(const uint8_t* panel, int columns, int row, float* out) {
    for (int b = 0; b < columns / FileType::kColumns; ++b) {
      UnpackedPart parts[kParts];
      unpack(reinterpret_cast<const Block*>(panel)[b], parts);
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

  // The matvec: multiplies one token straight from the packed weights, with prefetches spread
  // evenly among the lookups. It also prefetches nearby weights and the next 32 lookup tables from
  // L2 into L1.
  template <bool kPaced>
  static void multiply_packed(const Block* panel, int blocks, PartInput input,
                              PrefetchStream& streaming, float* sums) {
    constexpr size_t kNearBytes = 1024;
    Floats totals[1][kSlabs] = {};
    PrefetchStream stream = streaming;
    for (const Block* block = panel; block < panel + blocks; ++block) {
      for (const Run& run : block->runs) {
        // The bytes of one run, including its share of the block's scales.
        constexpr size_t kRunBytes = sizeof(Block) * Run::kParts / kParts;
        stream.begin_block(kRunBytes);
        stream.fetch<kRunBytes - sizeof run, kPaced>(sizeof run);
        ONEBIT_UNROLL
        for (int p = 0; p < Run::kParts; ++p, input.advance()) {
          const auto indices = [&](int s, int v) __attribute__((always_inline)) {
            const size_t offset =
                sizeof run * ((p * kPartVectors + v) * kSlabs + s) / (kRunVectors * kSlabs);
            if (offset % 64 < sizeof run / (kRunVectors * kSlabs)) {
              stream.fetch<64, kPaced>(offset);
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

  static void multiply_unpacked(const Block* weights, int panels, int blocks,
                                const MatmulTile& tile) {
    constexpr int kBufferBlocks = kBufferParts / kParts;
    UnpackBuffer buffer;
    std::memset(tile.sums, 0, sizeof(float) * kTileRows * tile.tokens);
    for (int first = 0; first < blocks; first += kBufferBlocks) {
      const int count = blocks - first < kBufferBlocks ? blocks - first : kBufferBlocks;
      // The prefetch distance in blocks. After the last columns it reaches into the next tile.
      const int ahead = first + count < blocks ? count : panels * blocks - first;
      for (int panel = 0; panel < panels; ++panel) {
        const Block* from = weights + panel * blocks + first;
        for (int b = 0; b < count; ++b) {
          prefetch<sizeof(Block)>(from + b, sizeof(Block) * ahead);
          unpack(from[b], buffer[panel] + b * kParts);
        }
      }
      multiply_buffer(buffer, panels, first * kParts, count * kParts, blocks * kParts, tile);
    }
  }

  static void multiply(const MatmulTile& tile) {
    const auto* weights = reinterpret_cast<const Block*>(tile.panels);
    const int blocks = tile.columns / FileType::kColumns;
    const int panels = (tile.rows + kPanelRows - 1) / kPanelRows;
    if (tile.tokens > 1) return multiply_unpacked(weights, panels, blocks, tile);
    // Pacing the prefetches helps Zen 4, and costs a Xeon 7% of its decode speed.
    const auto matvec = __builtin_cpu_is("amd") ? multiply_packed<true> : multiply_packed<false>;
    PrefetchStream stream(tile.ahead);
    for (int panel = 0; panel < panels; ++panel) {
      matvec(weights + panel * blocks, blocks, {tile, blocks * kParts, 0, 0}, stream,
             tile.sums + panel * kPanelRows);
    }
  }

  using Amx = AmxLutMatmul;

  // Expands slabs `slab` and `slab + 1` of a block.
  [[gnu::noinline]] static void expand(const Amx& amx, const Block& block, int slab,
                                       Amx::Expanded* parts) {
    may_write_anywhere();
    for (const Run& run : block.runs) {
      for (int s = 0; s < 2; ++s) {
        ONEBIT_UNROLL
        for (int v = 0; v < kRunVectors; ++v)
          amx.expand(run.indices(slab + s, v), v % kPartVectors, s, parts[v / kPartVectors]);
        for (int p = 0; p < Run::kParts; ++p) parts[p].scales[s] = block.scale(slab + s);
      }
      parts += Run::kParts;
    }
  }

  // Multiplies the first `tokens` tokens, which are whole blocks, on AMX tiles. Two slabs of a
  // chunk of columns are expanded at a time, and stay in the L1 cache while the tokens stream past.
  static void multiply_tiles(const MatmulTile& tile, int tokens) {
    constexpr int kChunkBlocks = 256 / FileType::kColumns;

    constexpr int kPairRows = 2 * kLanes;
    const int blocks = tile.columns / FileType::kColumns;
    Amx::Expanded buffer[kChunkBlocks * kParts];
    Amx amx(tile.inputs + Input::digits_at(tile.columns),
            tile.inputs + Input::scales_at(tile.columns), tile.input_stride,
            load<int>(tile.inputs + Input::radix_at(tile.columns)));
    std::memset(tile.sums, 0, sizeof(float) * kTileRows * tokens);
    for (int first = 0; first < blocks; first += kChunkBlocks) {
      const int count = blocks - first < kChunkBlocks ? blocks - first : kChunkBlocks;
      // Each pair of slabs prefetches its share of the next chunk's weights. After the
      // last chunk comes the next tile's first.
      const bool is_last = first + count == blocks;
      const size_t weights_ahead = sizeof(Block) * (is_last ? 2 * blocks - first : count);

      for (int row = 0; row < tile.rows; row += kPairRows) {
        const Block* from =
            reinterpret_cast<const Block*>(tile.panels) + row / kPanelRows * blocks + first;
        const int slab = row % kPanelRows / kLanes;
        for (int b = 0; b < count; ++b) {
          prefetch<sizeof(Block) / 2>(from + b, weights_ahead + slab * sizeof(Block) / kSlabs);
          expand(amx, from[b], slab, buffer + b * kParts);
        }
        for (int token = 0; token < tokens; token += kLutBlockTokens) {
          amx.multiply(buffer, first * kParts, count * kParts, token,

                       tile.sums + token * kTileRows + row);
        }
      }
    }
    amx.finish();
  }

  static void multiply_with_amx(const MatmulTile& tile) {
    const int tokens = tile.tokens / kLutBlockTokens * kLutBlockTokens;
    if (tokens > 0) multiply_tiles(tile, tokens);
    if (tokens == tile.tokens) return;
    MatmulTile rest = tile;
    rest.inputs += tokens * tile.input_stride;
    rest.tokens -= tokens;
    rest.sums += tokens * kTileRows;
    multiply(rest);
  }

  using Twos = LutInput<TwoBitIndex<2>>;
  static constexpr const char* kName = Index::kColumns == 4 ? "1-bit x 8-bit tables"
                                       : kTwoBit            ? "2-bit x 8-bit tables"
                                                            : "base-3 x 8-bit tables";
  static constexpr MatmulKernel kAmxKernel{kName,
                                           &Input::kAmxFormat,
                                           multiply_with_amx,
                                           panel_bytes,
                                           pack,
                                           unpack_row,
                                           kTwoBit ? &Twos::kAmxFormat : nullptr};
  // A lookup covers twice the columns for 1-bit weights, and is then faster than the tiles.
  static constexpr const MatmulKernel* amx_kernel() {
    if constexpr (Index::kColumns == Amx::kColumns) return &kAmxKernel;
    return nullptr;
  }
  static constexpr MatmulKernel kKernel{kName,
                                        &Input::kFormat,
                                        multiply,
                                        panel_bytes,
                                        pack,
                                        unpack_row,
                                        kTwoBit ? &Twos::kFormat : nullptr,
                                        amx_kernel()};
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

uint64_t read(const uint8_t* data, size_t bytes) {
  Words sum{};
  for (size_t i = 0; i < bytes; i += 256) {
    sum ^= load<Words>(data + i) ^ load<Words>(data + i + 64) ^ load<Words>(data + i + 128) ^
           load<Words>(data + i + 192);
  }
  return _mm512_reduce_or_epi64(as<Ints>(sum));
}

}  // namespace onebit::cpu::ONEBIT_ISA
