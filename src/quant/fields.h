#pragma once

// Accessors for the bit fields of quantized blocks. The decoders and the back ends' repacking share
// them, on the host and on GPUs.

#include <cstdint>

#include "quant/types.h"

#if defined(__CUDACC__) || defined(__HIP__)
#define ONEBIT_ANYWHERE __host__ __device__ inline
#else
#define ONEBIT_ANYWHERE inline
#endif

namespace onebit {

ONEBIT_ANYWHERE uint32_t read16(const uint8_t* at) { return at[0] | at[1] << 8; }
ONEBIT_ANYWHERE uint32_t read32(const uint8_t* at) { return read16(at) | read16(at + 2) << 16; }

// Returns weight j's 2-bit code, where each 32 bytes hold 128 weights, 32 of them at each 2-bit
// position.
ONEBIT_ANYWHERE int quartered_code(const uint8_t* codes, int j) {
  return codes[j / 128 * 32 + j % 32] >> j % 128 / 32 * 2 & 3;
}

// Returns weight j's 4-bit code, where each 16 bytes hold 32 weights, the first 16 in the low
// nibbles.
ONEBIT_ANYWHERE int halved_code(const uint8_t* codes, int j) {
  return codes[j / 32 * 16 + j % 16] >> j % 32 / 16 * 4 & 15;
}

// Returns weight j's Q3_K code: 0 to 7, where 4 stands for zero.
ONEBIT_ANYWHERE int q3_k_code(const uint8_t* block, int j) {
  return quartered_code(block + 32, j) | (block[j % 32] >> j / 32 & 1) << 2;
}

// Returns the Q3_K scale of group g (16 weights), biased by 32.
ONEBIT_ANYWHERE int q3_k_scale(const uint8_t* block, int g) {
  return (block[96 + g % 8] >> g / 8 * 4 & 15) | (block[104 + g % 4] >> g / 4 * 2 & 3) << 4;
}

// Returns the IQ4_XS scale of group g (32 weights), biased by 32.
ONEBIT_ANYWHERE int iq4_xs_scale(const uint8_t* block, int g) {
  return (block[4 + g / 2] >> g % 2 * 4 & 15) | (read16(block + 2) >> 2 * g & 3) << 4;
}

// Returns the FP32 bits of 2^(exponent - 128): half of an MXFP4 scale, since FP4Values are doubled.
ONEBIT_ANYWHERE uint32_t mxfp4_scale_bits(uint32_t exponent) {
  return exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23;
}

// In the codebook types (IQ1 to IQ3) a weight is d * unit * (2 * scale + 1) * value, where the
// value is its level with a sign or, in IQ1, plus or minus 1.

ONEBIT_ANYWHERE constexpr bool is_iq1(Type type) {
  return type == Type::kIQ1_S || type == Type::kIQ1_M;
}

ONEBIT_ANYWHERE constexpr float codebook_unit(Type type) {
  return type == Type::kIQ3_S ? 1 : type == Type::kIQ3_XXS ? 0.25F : 0.125F;
}

// Returns the FP16 bits of a codebook block's scale d.
ONEBIT_ANYWHERE uint32_t codebook_d(Type type, const uint8_t* block) {
  if (type != Type::kIQ1_M) return read16(block);
  return block[49] >> 4 | (block[51] & 0xF0) | (block[53] & 0xF0) << 4 | (block[55] & 0xF0) << 8;
}

// Returns a codebook block's integer scale for group g (16 weights). In some types two groups share
// one.
ONEBIT_ANYWHERE uint32_t codebook_scale(Type type, const uint8_t* block, int g) {
  switch (type) {
    case Type::kIQ1_S: return block[35 + g / 2 * 2] >> 4 & 7;
    case Type::kIQ1_M: return read16(block + 48 + g / 4 * 2) >> g % 4 * 3 & 7;
    case Type::kIQ2_XXS: return block[9 + g / 2 * 8] >> 4;
    case Type::kIQ2_XS: return block[66 + g / 2] >> g % 2 * 4 & 15;
    case Type::kIQ2_S: return block[74 + g / 2] >> g % 2 * 4 & 15;
    case Type::kIQ3_XXS: return block[69 + g / 2 * 4] >> 4;
    default: return block[106 + g / 4] >> g / 2 % 2 * 4 & 15;
  }
}

// Returns the codebook index of the block's e-th run of 4 or 8 weights.
ONEBIT_ANYWHERE uint32_t codebook_index(Type type, const uint8_t* block, int e) {
  switch (type) {
    case Type::kIQ1_S: return block[2 + e] | (read16(block + 34 + e / 4 * 2) >> e % 4 * 3 & 7) << 8;
    case Type::kIQ1_M: return block[e] | (block[32 + e / 2] >> e % 2 * 4 & 7) << 8;
    case Type::kIQ2_XXS: return block[2 + e / 4 * 8 + e % 4];
    case Type::kIQ2_XS: return read16(block + 2 + 2 * e) & 511;
    case Type::kIQ2_S: return block[2 + e] | (block[66 + e / 4] >> e % 4 * 2 & 3) << 8;
    case Type::kIQ3_XXS: return block[2 + e];
    default: return block[2 + e] | (block[66 + e / 8] >> e % 8 & 1) << 8;
  }
}

// Extends seven sign bits with an eighth that makes the number of minuses even.
ONEBIT_ANYWHERE uint32_t with_eighth_sign(uint32_t signs) {
  signs &= 127;
  return signs | (0x6996U >> ((signs ^ signs >> 4) & 15) & 1) << 7;
}

// Returns the sign bits of the eight weights from 8 * octet on. A set bit is a minus.
ONEBIT_ANYWHERE uint32_t codebook_signs(Type type, const uint8_t* block, int octet) {
  switch (type) {
    case Type::kIQ1_S: return (block[35 + octet / 4 * 2] >> 7) * 255;
    case Type::kIQ1_M: return (block[32 + octet / 2] >> (octet % 2 * 4 + 3) & 1) * 255;
    case Type::kIQ2_XXS:
      return with_eighth_sign(read32(block + 6 + octet / 4 * 8) >> octet % 4 * 7);
    case Type::kIQ2_XS: return with_eighth_sign(block[3 + 2 * octet] >> 1);
    case Type::kIQ2_S: return block[34 + octet];
    case Type::kIQ3_XXS:
      return with_eighth_sign(read32(block + 66 + octet / 4 * 4) >> octet % 4 * 7);
    default: return block[74 + octet];
  }
}

// Returns level i of a codebook's kLevels, negated if `minus`. In IQ1 the level instead has 1
// added, or subtracted if `minus`.
ONEBIT_ANYWHERE constexpr int codebook_value(Type type, uint64_t levels, int i, bool minus) {
  const int level = static_cast<int>((levels >> 8 * i & 255) ^ 128) - 128;
  const int sign = minus ? -1 : 1;
  return is_iq1(type) ? level + sign : level * sign;
}

// Returns the signed value of a 4-bit code. `Values` is IQ4Values or FP4Values.
template <class Values>
ONEBIT_ANYWHERE constexpr int nibble_value(int code) {
  return static_cast<int>(((code < 8 ? Values::kLow : Values::kHigh) >> code % 8 * 8 & 255) ^ 128) -
         128;
}

}  // namespace onebit
