#include "quant/decode.h"

#include "base/half.h"
#include "quant/codebooks.h"
#include "quant/fields.h"

namespace onebit {
namespace {

float half_at(const uint8_t* at) { return half_to_float(load_unaligned<uint16_t>(at)); }

// Each function below decodes one block. Comments list a block's fields in order; d is its FP16
// scale.

void f32(const uint8_t* block, float* out) { *out = load_unaligned<float>(block); }
void f16(const uint8_t* block, float* out) { *out = half_at(block); }
void bf16(const uint8_t* block, float* out) {
  *out = bfloat_to_float(load_unaligned<uint16_t>(block));
}

void q8_0(const uint8_t* block, float* out) {
  const float d = half_at(block);
  for (int j = 0; j < 32; ++j) out[j] = d * static_cast<int8_t>(block[2 + j]);
}

void q4_0(const uint8_t* block, float* out) {
  const float d = half_at(block);
  for (int j = 0; j < 32; ++j) out[j] = d * (halved_code(block + 2, j) - 8);
}

void q5_0(const uint8_t* block, float* out) {
  const float d = half_at(block);
  for (int j = 0; j < 32; ++j) {
    out[j] = d * ((halved_code(block + 6, j) | (block[2 + j / 8] >> j % 8 & 1) << 4) - 16);
  }
}

// Q4_1 and Q5_1: d, the minimum, Q5_1's four bytes of fifth bits, 16 bytes of nibbles.
template <bool kFiveBits>
void q4_1(const uint8_t* block, float* out) {
  const float d = half_at(block);
  const float least = half_at(block + 2);
  for (int j = 0; j < 32; ++j) {
    const int fifth = kFiveBits ? block[4 + j / 8] >> j % 8 & 1 : 0;
    out[j] = d * (halved_code(block + (kFiveBits ? 8 : 4), j) | fifth << 4) + least;
  }
}

// Q2_K: 16 bytes of 4-bit scales and minimums, 64 of bit pairs, d, dmin.
void q2_k(const uint8_t* block, float* out) {
  const float d = half_at(block + 80);
  const float dmin = half_at(block + 82);
  for (int j = 0; j < 256; ++j) {
    out[j] = d * (block[j / 16] & 15) * quartered_code(block + 16, j) - dmin * (block[j / 16] >> 4);
  }
}

// Q3_K: 32 bytes of third bits, 64 of bit pairs, 12 of 6-bit scales, d.
void q3_k(const uint8_t* block, float* out) {
  const float d = half_at(block + 108);
  for (int j = 0; j < 256; ++j)
    out[j] = d * (q3_k_scale(block, j / 16) - 32) * (q3_k_code(block, j) - 4);
}

// Q4_K and Q5_K: d, dmin, 12 bytes of 6-bit scales and minimums, Q5_K's 32 bytes of fifth bits, 128
// bytes of nibbles.
template <bool kFiveBits>
void k_quant(const uint8_t* block, float* out) {
  const uint8_t* packed = block + 4;
  const uint8_t* nibbles = block + (kFiveBits ? 48 : 16);
  for (int g = 0; g < 8; ++g) {
    const int scale = g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | packed[g - 4] >> 6 << 4;
    const int minimum = g < 4 ? packed[g + 4] & 63 : packed[g + 4] >> 4 | packed[g] >> 6 << 4;
    const float step = half_at(block) * scale;
    const float offset = half_at(block + 2) * minimum;
    for (int j = 0; j < 32; ++j) {
      int code = nibbles[g / 2 * 32 + j] >> g % 2 * 4 & 15;
      if (kFiveBits) code |= (block[16 + j] >> g & 1) << 4;
      out[g * 32 + j] = step * code - offset;
    }
  }
}

// Q6_K: 128 bytes of nibbles, 64 of upper bit pairs, 16 signed scales, d.
void q6_k(const uint8_t* block, float* out) {
  const float d = half_at(block + 208);
  for (int j = 0; j < 256; ++j) {
    const int low = block[j / 128 * 64 + j % 64] >> j % 128 / 64 * 4 & 15;
    const int high = block[128 + j / 128 * 32 + j % 32] >> j % 128 / 32 * 2 & 3;
    out[j] = d * static_cast<int8_t>(block[192 + j / 16]) * ((low | high << 4) - 32);
  }
}

void iq4_nl(const uint8_t* block, float* out) {
  const float d = half_at(block);
  for (int j = 0; j < 32; ++j) out[j] = d * nibble_value<IQ4Values>(halved_code(block + 2, j));
}

// IQ4_XS: d, six bytes of 6-bit scales, 128 of nibbles.
void iq4_xs(const uint8_t* block, float* out) {
  const float d = half_at(block);
  for (int j = 0; j < 256; ++j) {
    out[j] =
        d * (iq4_xs_scale(block, j / 32) - 32) * nibble_value<IQ4Values>(halved_code(block + 8, j));
  }
}

void mxfp4(const uint8_t* block, float* out) {
  const auto d = std::bit_cast<float>(mxfp4_scale_bits(block[0]));
  for (int j = 0; j < 32; ++j) out[j] = d * nibble_value<FP4Values>(halved_code(block + 1, j));
}

template <Type kType, class Book>
void codebook(const uint8_t* block, float* out) {
  const float d = half_to_float(codebook_d(kType, block)) * codebook_unit(kType);
  for (int octet = 0; octet < 32; ++octet) {
    const float step = d * (2 * codebook_scale(kType, block, octet / 2) + 1);
    uint32_t signs = codebook_signs(kType, block, octet);
    for (int j = 8 * octet; j < 8 * octet + 8; ++j, signs >>= 1) {
      const int level =
          kQuads<Book>.level(codebook_index(kType, block, j / Book::kColumns), j % Book::kColumns);
      out[j] = step * codebook_value(kType, Book::kLevels, level, (signs & 1) != 0);
    }
  }
}

void q1_0(const uint8_t* block, float* out) {
  const float d = half_at(block);
  for (int j = 0; j < 128; ++j) out[j] = d * ((block[2 + j / 8] >> j % 8 & 1) * 2 - 1);
}

template <int kWeights>
void q2_0(const uint8_t* block, float* out) {
  const float d = half_at(block);
  for (int j = 0; j < kWeights; ++j) out[j] = d * ((block[2 + j / 4] >> j % 4 * 2 & 3) - 1);
}

void tq2_0(const uint8_t* block, float* out) {
  const float d = half_at(block + 64);
  for (int j = 0; j < 256; ++j) out[j] = d * (quartered_code(block, j) - 1);
}

void i2_s(const uint8_t* block, float* out) {
  for (int j = 0; j < 128; ++j)
    out[j] = static_cast<float>((block[j % 32] >> (6 - j / 32 * 2) & 3) - 1);
}

// TQ1_0 and PTQ1_0: three ranges of base-3 bytes, then d. Bytes of the first two ranges hold five
// digits, and those of the last hold four. A range's weights are the first digit of each of its
// bytes, then the second, and so on.
template <int kFirstRange>
void base3(const uint8_t* block, float* out) {
  constexpr int kRanges[] = {kFirstRange, kFirstRange / 2, kFirstRange / 8};
  const float d = half_at(block + kRanges[0] + kRanges[1] + kRanges[2]);
  for (int range = 0; range < 3; block += kRanges[range++]) {
    for (int digit = 0, power = 1; digit < (range < 2 ? 5 : 4); ++digit, power *= 3) {
      for (int j = 0; j < kRanges[range]; ++j) *out++ = d * ((block[j] * power % 256 * 3 >> 8) - 1);
    }
  }
}

template <void (*kDecodeBlock)(const uint8_t*, float*)>
void each_block(const Matrix& matrix, int64_t row, float* out) {
  const TypeInfo info = type_info(matrix.type);
  const uint8_t* block = matrix.row(row);
  for (int64_t j = 0; j < matrix.columns; j += info.block_weights, block += info.block_bytes) {
    kDecodeBlock(block, out + j);
  }
}

}  // namespace

float tensor_scale(const Matrix& matrix) {
  return matrix.type == Type::kI2_S ? load_unaligned<float>(matrix.row(matrix.rows)) : 1.0F;
}

void decode_row(const Matrix& matrix, int64_t row, float* out) {
  switch (matrix.type) {
    case Type::kF32: return each_block<f32>(matrix, row, out);
    case Type::kF16: return each_block<f16>(matrix, row, out);
    case Type::kBF16: return each_block<bf16>(matrix, row, out);
    case Type::kQ8_0: return each_block<q8_0>(matrix, row, out);
    case Type::kQ4_0: return each_block<q4_0>(matrix, row, out);
    case Type::kQ5_0: return each_block<q5_0>(matrix, row, out);
    case Type::kQ4_K: return each_block<k_quant<false>>(matrix, row, out);
    case Type::kQ5_K: return each_block<k_quant<true>>(matrix, row, out);
    case Type::kQ6_K: return each_block<q6_k>(matrix, row, out);
    case Type::kQ1_0: return each_block<q1_0>(matrix, row, out);
    case Type::kQ2_0: return each_block<q2_0<64>>(matrix, row, out);
    case Type::kQ2_0_128:
    case Type::kPQ2_0: return each_block<q2_0<128>>(matrix, row, out);
    case Type::kPTQ1_0: return each_block<base3<16>>(matrix, row, out);
    case Type::kTQ1_0: return each_block<base3<32>>(matrix, row, out);
    case Type::kTQ2_0: return each_block<tq2_0>(matrix, row, out);
    case Type::kQ4_1: return each_block<q4_1<false>>(matrix, row, out);
    case Type::kQ5_1: return each_block<q4_1<true>>(matrix, row, out);
    case Type::kQ2_K: return each_block<q2_k>(matrix, row, out);
    case Type::kQ3_K: return each_block<q3_k>(matrix, row, out);
    case Type::kIQ1_S: return each_block<codebook<Type::kIQ1_S, IQ1Book>>(matrix, row, out);
    case Type::kIQ1_M: return each_block<codebook<Type::kIQ1_M, IQ1Book>>(matrix, row, out);
    case Type::kIQ2_XXS: return each_block<codebook<Type::kIQ2_XXS, IQ2XXSBook>>(matrix, row, out);
    case Type::kIQ2_XS: return each_block<codebook<Type::kIQ2_XS, IQ2XSBook>>(matrix, row, out);
    case Type::kIQ2_S: return each_block<codebook<Type::kIQ2_S, IQ2SBook>>(matrix, row, out);
    case Type::kIQ3_XXS: return each_block<codebook<Type::kIQ3_XXS, IQ3XXSBook>>(matrix, row, out);
    case Type::kIQ3_S: return each_block<codebook<Type::kIQ3_S, IQ3SBook>>(matrix, row, out);
    case Type::kIQ4_NL: return each_block<iq4_nl>(matrix, row, out);
    case Type::kIQ4_XS: return each_block<iq4_xs>(matrix, row, out);
    case Type::kMXFP4: return each_block<mxfp4>(matrix, row, out);
    case Type::kI2_S: {
      each_block<i2_s>(matrix, row, out);
      const float scale = tensor_scale(matrix);
      for (int64_t j = 0; j < matrix.columns; ++j) out[j] *= scale;
    }
  }
}

std::vector<float> decode_matrix(const Matrix& matrix) {
  std::vector<float> values(matrix.rows * matrix.columns);
  for (int64_t row = 0; row < matrix.rows; ++row)
    decode_row(matrix, row, values.data() + row * matrix.columns);
  return values;
}

}  // namespace onebit
