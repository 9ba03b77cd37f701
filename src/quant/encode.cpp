#include "quant/encode.h"

#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/half.h"
#include "quant/fit.h"
#include "quant/scales.h"

// Each encoder below fills one zeroed block. It returns whether it kept ternary or 1-bit values
// exactly, apart from rounding their scale to FP16; the float types return false. decode.cpp
// describes the layouts.

namespace onebit {
namespace {

using Values = std::span<const float>;

// Stores a scale as FP16 and returns the stored value. Subnormals round away from zero, because
// rounding down would clip the block's largest weights.
float store_scale(uint8_t* at, float scale) {
  uint16_t half = float_to_half(scale);
  if ((half & 0x7C00) == 0 && std::abs(half_to_float(half)) < std::abs(scale)) ++half;
  store_unaligned(at, half);
  return half_to_float(half);
}

float largest_magnitude(Values values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

// Returns d if every value is -d, 0 or d.
std::optional<float> ternary_step(Values values) {
  float step = 0;
  for (const float value : values) {
    const float magnitude = std::abs(value);
    if (step == 0) step = magnitude;
    if (magnitude * (magnitude - step) != 0) return std::nullopt;
  }
  return step;
}

bool f32(const float* in, uint8_t* block) {
  store_unaligned(block, *in);
  return false;
}

bool f16(const float* in, uint8_t* block) {
  store_unaligned(block, float_to_half(*in));
  return false;
}

bool bf16(const float* in, uint8_t* block) {
  store_unaligned(block, float_to_bfloat(*in));
  return false;
}

bool q8_0(const float* in, uint8_t* block) {
  const Values values(in, 32);
  const std::optional<float> exact = ternary_step(values);
  const float step = store_scale(block, exact ? *exact : largest_magnitude(values) / 127);
  int codes[32];
  round_to_grid(values, {step, 0, -127, 127}, 0, codes);
  for (int j = 0; j < 32; ++j) block[2 + j] = static_cast<uint8_t>(codes[j]);
  return exact.has_value();
}

template <bool kFiveBits>
bool q4_0(const float* in, uint8_t* block) {
  constexpr int kHalf = kFiveBits ? 16 : 8;
  const Values values(in, 32);
  const std::optional<float> exact = ternary_step(values);
  const float step = store_scale(block, exact ? *exact : Group(values).fit_symmetric(kHalf).step);
  int codes[32];
  round_to_grid(values, {step, 0, -kHalf, kHalf - 1}, kHalf, codes);
  for (int j = 0; j < 32; ++j) {
    block[(kFiveBits ? 6 : 2) + j % 16] |= (codes[j] & 15) << j / 16 * 4;
    if (kFiveBits) block[2 + j / 8] |= codes[j] >> 4 << j % 8;
  }
  return exact.has_value();
}

// Fits a scale and a minimum to 32 weights. Group::fit_affine() never puts the minimum above zero,
// a limit that Q4_1 and Q5_1 do not have, so weights of one sign are shifted to zero for the
// search.
Grid fit_any_offset(Values values, int high) {
  const auto [least, most] = std::ranges::minmax(values);
  const float shift = std::clamp(0.0F, least, most);
  float shifted[32];
  for (int j = 0; j < 32; ++j) shifted[j] = values[j] - shift;
  Grid grid = Group(shifted).fit_affine(high);
  grid.offset = std::clamp(grid.offset - shift, -65504.0F, 65504.0F);
  return grid;
}

template <bool kFiveBits>
bool q4_1(const float* in, uint8_t* block) {
  constexpr int kHigh = kFiveBits ? 31 : 15;
  const Values values(in, 32);
  const std::optional<float> exact = ternary_step(values);
  const Grid ideal = exact ? Grid{*exact, *exact} : fit_any_offset(values, kHigh);
  int codes[32];
  round_to_grid(values,
                {store_scale(block, ideal.step), -store_scale(block + 2, -ideal.offset), 0, kHigh},
                0, codes);
  for (int j = 0; j < 32; ++j) {
    block[(kFiveBits ? 8 : 4) + j % 16] |= (codes[j] & 15) << j / 16 * 4;
    if (kFiveBits) block[4 + j / 8] |= codes[j] >> 4 << j % 8;
  }
  return exact.has_value();
}

// Returns value / unit, rounded and clamped to [low, high].
int multiple_of(float unit, float value, int low, int high) {
  return unit == 0 ? 0 : static_cast<int>(std::lround(std::clamp<float>(value / unit, low, high)));
}

struct Multiples {
  int scale = 1;
  int minimum = 1;
};

// Chooses a Q4_K or Q5_K group's 6-bit scale and minimum, in multiples of `unit`'s step and offset.
// Of the pairs near `ideal`, it returns the one with the least error.
Multiples nearest_multiples(const Group& group, const Grid& ideal, const Grid& unit) {
  const int scale = multiple_of(unit.step, ideal.step, 0, 63);
  const int minimum = multiple_of(unit.offset, ideal.offset, 0, 63);
  Multiples best;
  float least = std::numeric_limits<float>::infinity();
  for (int s = std::max(scale - 1, 0); s <= std::min(scale + 1, 63); ++s) {
    for (int m = std::max(minimum - 1, 0); m <= std::min(minimum + 1, 63); ++m) {
      if (const float error = group.error({unit.step * s, unit.offset * m, 0, unit.high});
          error < least) {
        least = error;
        best = {s, m};
      }
    }
  }
  return best;
}

template <bool kFiveBits>
bool k_quant(const float* in, uint8_t* block) {
  constexpr int kHigh = kFiveBits ? 31 : 15;
  const std::optional<float> exact = ternary_step({in, 256});
  Group groups[8];
  Grid ideal[8];
  Grid unit{exact.value_or(0), exact.value_or(0), 0, kHigh};
  for (int g = 0; g < 8 && !exact; ++g) {
    groups[g] = Group({in + g * 32, 32});
    ideal[g] = groups[g].fit_affine(kHigh);
    unit.step = std::max(unit.step, ideal[g].step / 63);
    unit.offset = std::max(unit.offset, ideal[g].offset / 63);
  }
  unit.step = store_scale(block, unit.step);
  unit.offset = store_scale(block + 2, unit.offset);

  uint8_t* packed = block + 4;
  uint8_t* nibbles = block + (kFiveBits ? 48 : 16);
  for (int g = 0; g < 8; ++g) {
    const auto [scale, minimum] =
        exact ? Multiples{} : nearest_multiples(groups[g], ideal[g], unit);
    if (g < 4) {
      packed[g] = scale;
      packed[g + 4] = minimum;
    } else {
      packed[g + 4] = (scale & 15) | (minimum & 15) << 4;
      packed[g - 4] |= scale >> 4 << 6;
      packed[g] |= minimum >> 4 << 6;
    }
    int codes[32];
    round_to_grid({in + g * 32, 32}, {unit.step * scale, unit.offset * minimum, 0, kHigh}, 0,
                  codes);
    for (int j = 0; j < 32; ++j) {
      nibbles[g / 2 * 32 + j] |= (codes[j] & 15) << g % 2 * 4;
      if (kFiveBits) block[16 + j] |= codes[j] >> 4 << g;
    }
  }
  return exact.has_value();
}

// Chooses a Q6_K group's int8 scale, in multiples of `unit`. Of those near `ideal`, it returns the
// one with the least error.
int nearest_multiple(const Group& group, float ideal, float unit) {
  const int scale = multiple_of(unit, ideal, -128, 127);
  int best = scale;
  float least = std::numeric_limits<float>::infinity();
  for (int s = std::max(scale - 2, -128); s <= std::min(scale + 2, 127); ++s) {
    if (const float error = group.error({unit * s, 0, -32, 31}); error < least) {
      least = error;
      best = s;
    }
  }
  return best;
}

bool q6_k(const float* in, uint8_t* block) {
  const std::optional<float> exact = ternary_step({in, 256});
  Group groups[16];
  float ideal[16] = {};
  float extreme = 0;
  for (int g = 0; g < 16 && !exact; ++g) {
    groups[g] = Group({in + g * 16, 16});
    ideal[g] = groups[g].fit_symmetric(32).step;
    if (std::abs(ideal[g]) > std::abs(extreme)) extreme = ideal[g];
  }
  const float unit = store_scale(block + 208, exact.value_or(extreme / -128));

  int codes[256];
  for (int g = 0; g < 16; ++g) {
    const int scale = exact ? 1 : nearest_multiple(groups[g], ideal[g], unit);
    block[192 + g] = static_cast<uint8_t>(scale);
    round_to_grid({in + g * 16, 16}, {unit * scale, 0, -32, 31}, 32, codes + g * 16);
  }
  for (int j = 0; j < 256; ++j) {
    block[j / 128 * 64 + j % 64] |= (codes[j] & 15) << j % 128 / 64 * 4;
    block[128 + j / 128 * 32 + j % 32] |= codes[j] >> 4 << j % 128 / 32 * 2;
  }
  return exact.has_value();
}

bool q1_0(const float* in, uint8_t* block) {
  double total = 0;
  bool exact = true;
  for (int j = 0; j < 128; ++j) {
    total += std::abs(in[j]);
    exact &= std::abs(in[j]) == std::abs(in[0]);
    block[2 + j / 8] |= static_cast<int>(in[j] >= 0) << j % 8;
  }
  store_scale(block, static_cast<float>(total / 128));
  return exact;
}

// Returns the d for which -d, 0 and d fit the values best. Each iteration rounds to that grid, then
// sets d to the mean magnitude of the values that did not round to zero.
float fit_ternary(Values values) {
  float step = 0;
  for (int round = 0; round < 6; ++round) {
    float total = 0;
    int count = 0;
    for (const float value : values) {
      const int kept = std::abs(value) >= step / 2 ? 1 : 0;
      total += std::abs(value) * kept;
      count += kept;
    }
    step = total / count;
  }
  return step;
}

// Returns d if every value is -d, 0, d or 2d, which are the four levels of a two-bit code. d may be
// negative.
std::optional<float> four_level_step(Values values) {
  const float half = largest_magnitude(values) / 2;
  for (const float d : {half, -half}) {
    if (std::ranges::all_of(values,
                            [d](float x) { return x == -d || x == 0 || x == d || x == 2 * d; }))
      return d;
  }
  return std::nullopt;
}

// Stores a ternary block's scale d, and writes codes 0, 1 and 2 for -d, 0 and d. Code 3 (2d) is
// used only if every value is exactly one of those four. Returns whether the codes are exact.
bool low_bit_codes(Values values, bool has_code_3, uint8_t* scale, int* codes) {
  std::optional<float> exact = ternary_step(values);
  if (!exact && has_code_3) exact = four_level_step(values);
  const float step = store_scale(scale, exact ? *exact : fit_ternary(values));
  round_to_grid(values, {step, 0, -1, exact && has_code_3 ? 2 : 1}, 1, codes);
  return exact.has_value();
}

template <int kWeights>
bool q2_0(const float* in, uint8_t* block) {
  int codes[kWeights];
  const bool exact = low_bit_codes({in, kWeights}, true, block, codes);
  for (int j = 0; j < kWeights; ++j) block[2 + j / 4] |= codes[j] << j % 4 * 2;
  return exact;
}

bool tq2_0(const float* in, uint8_t* block) {
  int codes[256];
  const bool exact = low_bit_codes({in, 256}, true, block + 64, codes);
  for (int j = 0; j < 256; ++j) block[j / 128 * 32 + j % 32] |= codes[j] << j % 128 / 32 * 2;
  return exact;
}

template <int kFirstRange>
bool base3(const float* in, uint8_t* block) {
  constexpr int kRanges[] = {kFirstRange, kFirstRange / 2, kFirstRange / 8};
  int codes[kFirstRange * 8];
  const bool exact = low_bit_codes({in, kFirstRange * 8}, false,
                                   block + kRanges[0] + kRanges[1] + kRanges[2], codes);
  const int* first = codes;
  for (int range = 0; range < 3; ++range) {
    const int digits = range < 2 ? 5 : 4;
    for (int j = 0; j < kRanges[range]; ++j) {
      int number = 0;
      for (int digit = 0; digit < 5; ++digit) {
        number = number * 3 + (digit < digits ? first[digit * kRanges[range] + j] : 0);
      }
      *block++ = static_cast<uint8_t>((number * 256 + 242) / 243);
    }
    first += digits * kRanges[range];
  }
  return exact;
}

template <bool (*kEncodeBlock)(const float*, uint8_t*)>
bool each_block(Type type, Values values, uint8_t* out) {
  const TypeInfo info = type_info(type);
  bool exact = true;
  for (size_t j = 0; j < values.size(); j += info.block_weights, out += info.block_bytes) {
    exact &= kEncodeBlock(&values[j], out);
  }
  return exact;
}

using RowEncoder = bool (*)(Type type, Values values, uint8_t* out);

RowEncoder encoder_of(Type type) {
  switch (type) {
    case Type::kF32: return each_block<f32>;
    case Type::kF16: return each_block<f16>;
    case Type::kBF16: return each_block<bf16>;
    case Type::kQ8_0: return each_block<q8_0>;
    case Type::kQ4_0: return each_block<q4_0<false>>;
    case Type::kQ5_0: return each_block<q4_0<true>>;
    case Type::kQ4_1: return each_block<q4_1<false>>;
    case Type::kQ5_1: return each_block<q4_1<true>>;
    case Type::kQ4_K: return each_block<k_quant<false>>;
    case Type::kQ5_K: return each_block<k_quant<true>>;
    case Type::kQ6_K: return each_block<q6_k>;
    case Type::kQ1_0: return each_block<q1_0>;
    case Type::kQ2_0: return each_block<q2_0<64>>;
    case Type::kPQ2_0: return each_block<q2_0<128>>;
    case Type::kPTQ1_0: return each_block<base3<16>>;
    case Type::kTQ1_0: return each_block<base3<32>>;
    case Type::kTQ2_0: return each_block<tq2_0>;
    default: return nullptr;
  }
}

void check_range(Type type, Values values) {
  // The least magnitude that rounds to infinity in the type's float format.
  const float limit = type == Type::kF32    ? std::numeric_limits<float>::infinity()
                      : type == Type::kBF16 ? 0x1.FFp127F
                                            : 65520.0F;
  for (const float value : values) {
    if (std::abs(value) < limit) continue;
    if (!std::isfinite(value))
      fail(ErrorCode::kBadInput, "a weight is {}, which is not a finite number", value);
    fail(ErrorCode::kBadInput, "a weight is {}, which is too large for {}", value,
         type_info(type).name);
  }
}

}  // namespace

bool can_encode(Type type) { return encoder_of(type) != nullptr; }

bool is_low_bit(Type type) {
  return type == Type::kQ1_0 || type == Type::kPTQ1_0 || type == Type::kTQ1_0 ||
         has_code_for_two(type);
}

bool encode_row(Type type, const float* values, int64_t columns, uint8_t* out) {
  const Values row(values, columns);
  check_range(type, row);
  if (!can_encode(type))
    fail(ErrorCode::kUnsupported, "type {} can be read but not written", type_info(type).name);
  std::fill_n(out, row_bytes(type, columns), 0);
  return encoder_of(type)(type, row, out);
}

}  // namespace onebit
