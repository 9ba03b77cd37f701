// Products with 1-bit weights, by looking sums up instead of multiplying. Four weights index a table of the 16 signed
// sums of their four activations, so one byte shuffle does 128 multiply-adds.
//
// Tables are rounded to 8 bits, with one step for each group of 64 columns. A step is a 15-bit multiple of one unit for
// the whole token, so that a single integer multiply-add widens, weighs and joins the two groups of a block.

#include <cstring>

#include "base/half.h"
#include "cpu/avx2/parts.h"
#include "cpu/avx2/vectors.h"

namespace onebit::cpu::avx2 {
namespace {

constexpr int kBlockColumns = 128;
constexpr int kFileBlockBytes = 18;
constexpr int kLookups = kBlockColumns / 4;

// 32 rows of one block. bits[j][lane_of(row)] holds columns 8j to 8j + 7.
struct Block {
  uint8_t bits[16][kStripRows];
  uint16_t scales[kStripRows];
};

// The order that two rounds of vector unpacking turn into the order of the rows.
constexpr int lane_of(int row) { return row % 8 / 4 * 16 + row / 8 * 4 + row % 4; }

// A prepared token is every block's tables, then every block's two steps, then the unit.
struct Tables {
  uint8_t sums[kLookups][16];  // plus 128
};

size_t input_bytes(int columns) { return columns / kBlockColumns * (sizeof(Tables) + 4) + sizeof(float); }

struct Input {
  Input(const uint8_t* data, int blocks)
      : tables(reinterpret_cast<const Tables*>(data)), steps(reinterpret_cast<const uint32_t*>(tables + blocks)) {}
  const Tables* tables;
  const uint32_t* steps;
};

float unit_of(const uint8_t* input, int columns) { return load_unaligned<float>(input + input_bytes(columns) - 4); }

// In every lane, the greatest entry that any table of these 64 columns will have.
ONEBIT_INLINE Floats greatest_sum(const float* x) {
  const auto pairs = [x](int i) {
    return _mm256_hadd_ps(magnitude(_mm256_loadu_ps(x + i)), magnitude(_mm256_loadu_ps(x + i + 8)));
  };
  return greatest_magnitude(
      greater_magnitude(_mm256_hadd_ps(pairs(0), pairs(16)), _mm256_hadd_ps(pairs(32), pairs(48))));
}

// Four tables from 16 activations. Entries 8 to 15 are the negatives of entries 7 to 0.
ONEBIT_INLINE void make_four_tables(const float* x, Floats per_step, uint8_t* out) {
  const Floats first = _mm256_setr_ps(-1, 1, -1, 1, -1, 1, -1, 1) * per_step;
  const Floats second = _mm256_setr_ps(-1, -1, 1, 1, -1, -1, 1, 1) * per_step;
  const Floats third = _mm256_setr_ps(-1, -1, -1, -1, 1, 1, 1, 1) * per_step;
  const auto lower_half = [&](int table) {
    const float* v = x + 4 * table;
    const Floats sum = fma(splat(v[2]), third, fma(splat(v[1]), second, splat(v[0]) * first));
    return _mm256_cvtps_epi32(_mm256_fnmadd_ps(splat(v[3]), per_step, sum));
  };
  Ints lower = _mm256_packs_epi16(_mm256_packs_epi32(lower_half(0), lower_half(2)),
                                  _mm256_packs_epi32(lower_half(1), lower_half(3)));
  lower = _mm256_permutevar8x32_epi32(lower, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)) ^ _mm256_set1_epi8(-128);
  const Ints reverse = _mm256_broadcastsi128_si256(_mm_setr_epi8(7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8));
  const Ints upper = _mm256_sub_epi8(Ints{}, _mm256_shuffle_epi8(lower, reverse));
  _mm256_store_si256(reinterpret_cast<Ints*>(out), _mm256_unpacklo_epi64(lower, upper));
  _mm256_store_si256(reinterpret_cast<Ints*>(out + 32), _mm256_unpackhi_epi64(lower, upper));
}

void prepare(const float* x, int columns, uint8_t* out) {
  constexpr float kMostSteps = 32767;
  // Until its tables are made, a group's greatest sum waits in their place.
  Floats top = splat(1e-25F);
  for (int i = 0; i < columns; i += 64) {
    const Floats greatest = greatest_sum(x + i);
    store_unaligned(out + 4 * i, greatest[0]);
    top = greater_magnitude(top, greatest);
  }
  const float unit = top[0] / (127 * kMostSteps);
  uint8_t* steps = out + 4 * columns;
  for (int i = 0; i < columns; i += 64) {
    Floats step = _mm256_ceil_ps(splat(load_unaligned<float>(out + 4 * i) * (kMostSteps / top[0])));
    step = _mm256_max_ps(_mm256_min_ps(step, splat(kMostSteps)), splat(1));
    store_unaligned(steps + i / 32, static_cast<int16_t>(step[0]));
    const Floats per_step = splat(1 / (step[0] * unit));
    for (int j = i; j < i + 64; j += 16) make_four_tables(x + j, per_step, out + 4 * j);
  }
  store_unaligned(steps + columns / 32, unit);
}

// Lookups are summed in bytes twice over: wrapping, which gives the exact low bits, and as a tree of rounded averages,
// which gives the rest to within 32. That is two operations a lookup, where widening each to 16 bits takes three.
//
// Sums kCount lookups from `first` on. indices(strip, lookup) gives a byte from 0 to 15 for each row.
template <int kStrips, int kCount, class Indices>
ONEBIT_INLINE void look_up(const Tables& tables, const Indices& indices, int first, bool starts, Ints* wrapped,
                           Ints* average) {
  if constexpr (kCount == 1) {
    const Ints table = _mm256_broadcastsi128_si256(load_16_bytes(tables.sums[first]));
    ONEBIT_UNROLL
    for (int s = 0; s < kStrips; ++s) {
      average[s] = _mm256_shuffle_epi8(table, indices(s, first));
      wrapped[s] = starts ? average[s] : _mm256_add_epi8(wrapped[s], average[s]);
      settle(wrapped[s]);
    }
  } else {
    Ints second[kStrips];
    look_up<kStrips, kCount / 2>(tables, indices, first, starts, wrapped, average);
    look_up<kStrips, kCount / 2>(tables, indices, first + kCount / 2, false, wrapped, second);
    ONEBIT_UNROLL
    for (int s = 0; s < kStrips; ++s) {
      average[s] = _mm256_avg_epu8(average[s], second[s]);
      settle(average[s]);
    }
  }
}

// Adds one block of kStrips strips to sums[kStrips * 32]. scales(strip, v) gives the scales of rows 8v to 8v + 7.
template <int kStrips, class Indices, class Scales>
ONEBIT_INLINE void add_block(const Tables& tables, const uint32_t* steps, const Indices& indices, const Scales& scales,
                             float* sums) {
  Ints exact[2][kStrips][2];  // [group][strip][16 rows], 16 bits each
  ONEBIT_UNROLL
  for (int group = 0; group < 2; ++group) {
    Ints wrapped[kStrips];
    Ints average[kStrips];
    look_up<kStrips, 16>(tables, indices, 16 * group, true, wrapped, average);
    ONEBIT_UNROLL
    for (int s = 0; s < kStrips; ++s) {
      const Ints rest = _mm256_sub_epi8(wrapped[s], bits(average[s], -4, 0xF0));  // sum - 16 * average
      const Ints centred = average[s] ^ _mm256_set1_epi8(-128);
      exact[group][s][0] = _mm256_maddubs_epi16(_mm256_set1_epi16(0x0110), _mm256_unpacklo_epi8(centred, rest));
      exact[group][s][1] = _mm256_maddubs_epi16(_mm256_set1_epi16(0x0110), _mm256_unpackhi_epi8(centred, rest));
    }
  }
  const Ints both_steps = splat_word(steps);
  ONEBIT_UNROLL
  for (int k = 0; k < kStrips * 4; ++k) {
    const Ints a = exact[0][k / 4][k % 4 / 2];
    const Ints b = exact[1][k / 4][k % 4 / 2];
    const Ints pairs = k % 2 == 0 ? _mm256_unpacklo_epi16(a, b) : _mm256_unpackhi_epi16(a, b);
    const Floats total = _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, both_steps));
    _mm256_store_ps(sums + 8 * k, fma(total, scales(k / 4, k % 4), _mm256_load_ps(sums + 8 * k)));
  }
}

ONEBIT_INLINE Ints indices_of(const Block& block, int lookup) {
  return bits(load_ints(block.bits[lookup / 2]), lookup % 2 * 4, 0x0F);
}

// For one token: straight from the packed weights, at the speed of memory.
void multiply_packed(const Block* strip, int blocks, Input input, float* sums) {
  for (int b = 0; b < blocks; ++b) {
    const Block& block = strip[b];
    const auto indices = [&](int, int lookup) __attribute__((always_inline)) {
      if (lookup % 4 == 0) prefetch<1>(block.bits[lookup / 2], kPrefetchBytes);
      return indices_of(block, lookup);
    };
    prefetch<1>(block.scales, kPrefetchBytes);
    add_block<1>(
        input.tables[b], input.steps + b, indices, [&](int, int v) { return load_halves(block.scales + 8 * v); }, sums);
  }
}

// For several tokens: weights are unpacked once into a panel that stays in the first-level cache.
constexpr int kPanelBlocks = 4;
constexpr int kTileStrips = kTileRows / kStripRows;

struct UnpackedBlock {
  Ints indices[kLookups];
  Floats scales[4];
};
using Panel = UnpackedBlock[kTileStrips][kPanelBlocks];

void unpack(const Block* from, int blocks, UnpackedBlock* to) {
  for (int b = 0; b < blocks; ++b) {
    prefetch<sizeof(Block)>(from + b, sizeof(Block) * kPanelBlocks);
    ONEBIT_UNROLL
    for (int lookup = 0; lookup < kLookups; ++lookup) to[b].indices[lookup] = indices_of(from[b], lookup);
    for (int v = 0; v < 4; ++v) to[b].scales[v] = load_halves(from[b].scales + 8 * v);
  }
}

template <int kStrips>
void multiply_panel(const UnpackedBlock (*strips)[kPanelBlocks], int blocks, const Tables* tables,
                    const uint32_t* steps, const uint8_t* upcoming, float* sums) {
  for (int b = 0; b < blocks; ++b) {
    prefetch<sizeof(Tables) / 2>(upcoming, b * sizeof(Tables) / 2);
    add_block<kStrips>(
        tables[b], steps + b, [&](int s, int lookup) { return strips[s][b].indices[lookup]; },
        [&](int s, int v) { return strips[s][b].scales[v]; }, sums);
  }
}

void multiply_unpacked(const ProductTile& tile, int strips, int blocks) {
  const auto* weights = reinterpret_cast<const Block*>(tile.strips);
  Panel panel;
  for (int first = 0; first < blocks; first += kPanelBlocks) {
    const int count = blocks - first < kPanelBlocks ? blocks - first : kPanelBlocks;
    for (int s = 0; s < strips; ++s) unpack(weights + s * blocks + first, count, panel[s]);
    for (int token = 0; token < tile.tokens; ++token) {
      const Input input(tile.inputs + token * tile.input_stride, blocks);
      const uint8_t* next_token = reinterpret_cast<const uint8_t*>(input.tables + first) + tile.input_stride;
      __builtin_prefetch(reinterpret_cast<const uint8_t*>(input.steps + first) + tile.input_stride);
      for (int s = 0; s < strips; s += 2) {
        with_constant<2>(s + 1 < strips ? 2 : 1, [&]<int kStrips>() {
          multiply_panel<kStrips>(panel + s, count, input.tables + first, input.steps + first,
                                  next_token + s * sizeof(Tables), tile.sums + token * kTileRows + s * kStripRows);
        });
      }
    }
  }
}

void multiply(const ProductTile& tile) {
  const int blocks = tile.columns / kBlockColumns;
  const int strips = (tile.rows + kStripRows - 1) / kStripRows;
  std::memset(tile.sums, 0, sizeof(float) * kTileRows * tile.tokens);
  if (tile.tokens > 2) {
    multiply_unpacked(tile, strips, blocks);
  } else {
    for (int s = 0; s < strips; ++s) {
      for (int token = 0; token < tile.tokens; ++token) {
        multiply_packed(reinterpret_cast<const Block*>(tile.strips) + s * blocks, blocks,
                        Input(tile.inputs + token * tile.input_stride, blocks),
                        tile.sums + token * kTileRows + s * kStripRows);
      }
    }
  }
  for (int token = 0; token < tile.tokens; ++token) {
    const Floats unit = splat(unit_of(tile.inputs + token * tile.input_stride, tile.columns));
    float* sums = tile.sums + token * kTileRows;
    for (int i = 0; i < kTileRows; i += 8) _mm256_store_ps(sums + i, _mm256_load_ps(sums + i) * unit);
  }
}

size_t strip_bytes(int columns) { return columns / kBlockColumns * sizeof(Block); }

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

void pack(const Matrix& matrix, int first_row, int rows, uint8_t* strip) {
  const int64_t blocks = matrix.columns / kBlockColumns;
  const uint8_t* from = matrix.data + first_row * blocks * kFileBlockBytes;
  for (int64_t b = 0; b < blocks; ++b) {
    Block& block = reinterpret_cast<Block*>(strip)[b];
    Ints v[16] = {};
    for (int row = 0; row < rows; ++row) {
      const uint8_t* source = from + (row * blocks + b) * kFileBlockBytes;
      block.scales[row] = load_unaligned<uint16_t>(source);
      std::memcpy(reinterpret_cast<uint8_t*>(v + lane_of(row) % 16) + lane_of(row) / 16 * 16, source + 2, 16);
    }
    transpose_bytes(v);
    std::memcpy(block.bits, v, sizeof v);
  }
}

void unpack_row(const uint8_t* strip, int columns, int row, float* out) {
  const Ints masks = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
  for (int i = 0; i < columns; i += 8) {
    const Block& block = reinterpret_cast<const Block*>(strip)[i / kBlockColumns];
    const Ints clear =
        _mm256_cmpeq_epi32(_mm256_set1_epi32(block.bits[i % kBlockColumns / 8][lane_of(row)]) & masks, Ints{});
    const Floats scale = splat(_cvtsh_ss(block.scales[row]));
    _mm256_storeu_ps(out + i, _mm256_blendv_ps(scale, -scale, _mm256_castsi256_ps(clear)));
  }
}

constexpr InputFormat kTableInput{input_bytes, prepare};

}  // namespace

const ProductKernel kQ1Product{"1-bit x 8-bit tables", &kTableInput, multiply, strip_bytes, pack, unpack_row};

}  // namespace onebit::cpu::avx2
