#pragma once

// Weight layouts for dot_matmul.cpp. A slab is kLanes rows. Its file blocks are interleaved field
// by field, so that each vector lane holds one row, and take exactly as many bytes as in the file.
// A layout object is a view of one span (32 columns) of such a block, and provides:
//
//   kColumns, Block          the columns in a file block, and the interleaved block's type
//   kGroup                   the columns that share a scale: 16 or 32
//   kMaxCode, kZero          weight = scale * (code - kZero); with kAffine, scale * code + offset
//   pack(from, block, lane)  copies one row's file block into its lane
//   codes(k)                 the codes of the span's columns 4k to 4k + 3, one in each byte
//   scale(g), offset(g)      the scale and offset of the span's group g

#include "backends/cpu/simd/lanes.h"
#include "quant/codebooks.h"
#include "quant/fields.h"

namespace onebit::cpu::ONEBIT_ISA {

#ifdef ONEBIT_HAS_VNNI
constexpr bool kVnni = true;
#else
constexpr bool kVnni = false;
#endif
#ifdef ONEBIT_NEON_DOT
constexpr bool kArmDot = true;
#else
constexpr bool kArmDot = false;
#endif

constexpr int kSpanColumns = 32;
constexpr int kAffine = -1;  // a value of kZero: the type has an offset, not a zero point
// A value of a layout's kMaxCode: its weight codes are signed bytes, and need int16 activations.
constexpr int kWordCodes = -1;

// The file blocks of kLanes rows, interleaved. `at` is a field's byte offset in one row's block.
template <int kFileBytes>
struct Interleaved {
  uint8_t bytes[kFileBytes][kLanes];

  ONEBIT_INLINE Words word(int at) const { return load<Words>(field(at)); }
  ONEBIT_INLINE Words two_bytes(int at) const { return load_shorts(field(at)); }
  ONEBIT_INLINE Words byte(int at) const { return load_bytes(field(at)); }
  ONEBIT_INLINE Floats half(int at) const { return load_fp16(field(at)); }
  ONEBIT_INLINE const uint8_t* field(int at) const {
    return reinterpret_cast<const uint8_t*>(this) + at * kLanes;
  }

  template <class Field>
  ONEBIT_INLINE void set(int at, int lane, Field value) {
    store(reinterpret_cast<uint8_t*>(this) + at * kLanes + lane * sizeof value, value);
  }

  // Copies the fields in [at, end).
  template <class Field>
  ONEBIT_INLINE void copy(const uint8_t* from, int lane, int at, int end) {
    for (; at < end; at += sizeof(Field)) set(at, lane, load<Field>(from + at));
  }
};

// The base of every layout. The default pack() interleaves the bytes in [kFirstWord, kEndOfWords)
// as 32-bit fields, and the rest as 16-bit fields.
template <int kBlockColumns, int kFileBytes, int kFirstWord, int kEndOfWords = kFileBytes>
struct Span {
  using Block = Interleaved<kFileBytes>;
  static constexpr int kColumns = kBlockColumns, kGroup = 32;
  // How many spans (32 columns each) to unroll. More saves a few shifts, but compiles slowly.
  static constexpr int kUnrolled = 1;

  static void pack(const uint8_t* from, Block& to, int lane) {
    to.template copy<uint16_t>(from, lane, 0, kFirstWord);
    to.template copy<uint32_t>(from, lane, kFirstWord, kEndOfWords);
    to.template copy<uint16_t>(from, lane, kEndOfWords, kFileBytes);
  }

  // Vector versions of halved_code() and quartered_code() in quant/fields.h.
  ONEBIT_INLINE Words halved(int at, int k) const {
    return bits(block.word(at + 16 * span + k % 4 * 4), k / 4 * 4, 15);
  }
  ONEBIT_INLINE Words quartered(int at, int k) const {
    return bits(block.word(at + span / 4 * 32 + 4 * k), span % 4 * 2, 3);
  }

  const Block& block;
  unsigned span;
};

// Moves bit 4k + b to bit k of byte b, for k below `count`.
ONEBIT_INLINE uint32_t spread_bits(uint32_t row, int count = 8) {
  uint32_t moved = 0;
  ONEBIT_UNROLL
  for (int k = 0; k < count; ++k) moved |= ((row >> 4 * k & 15) * 0x00204081U & 0x01010101U) << k;
  return moved;
}

struct Q8Layout : Span<32, 34, 2> {
  static constexpr int kMaxCode = kWordCodes, kZero = 0;
  ONEBIT_INLINE Words codes(int k) const { return block.word(2 + 4 * k); }
  ONEBIT_INLINE Floats scale(int /*g*/) const { return block.half(0); }
};

// Q4_0, Q4_1, Q5_0 and Q5_1: the scale d, the minimum (Q4_1, Q5_1), a word of fifth bits in the
// order of spread_bits() (Q5_0, Q5_1), and the nibbles.
template <int kBits, bool kHasLeast, int kHead = kHasLeast ? 4 : 2>
struct PlainLayout : Span<32, kHead + 4 * kBits, kHead> {
  using Base = Span<32, kHead + 4 * kBits, kHead>;
  static constexpr int kMaxCode = (1 << kBits) - 1, kZero = kHasLeast ? kAffine : 1 << (kBits - 1);
  static void pack(const uint8_t* from, typename Base::Block& to, int lane) {
    Base::pack(from, to, lane);
    if (kBits == 5) to.set(kHead, lane, spread_bits(load<uint32_t>(from + kHead)));
  }
  ONEBIT_INLINE Words codes(int k) const {
    return kBits == 4 ? this->halved(kHead, k)
                      : this->halved(kHead + 4, k) | bits(this->block.word(kHead), k - 4, 16);
  }
  ONEBIT_INLINE Floats scale(int /*g*/) const { return this->block.half(0); }
  ONEBIT_INLINE Floats offset(int /*g*/) const { return this->block.half(2); }
};

struct Q2KLayout : Span<256, 84, 0, 80> {
  static constexpr int kGroup = 16, kMaxCode = 3, kZero = kAffine, kUnrolled = 4;
  ONEBIT_INLINE Words codes(int k) const { return quartered(16, k); }
  ONEBIT_INLINE Floats nibble(int i) const {
    return to_floats(block.word(span / 2 * 4) >> (span % 2 * 16 + 4 * i) & 15);
  }
  ONEBIT_INLINE Floats scale(int g) const { return block.half(80) * nibble(2 * g); }
  ONEBIT_INLINE Floats offset(int g) const { return -block.half(82) * nibble(2 * g + 1); }
};

// Q3_K. The file has the third bits of 32 consecutive weights in one bit of each of 32 bytes. They
// are repacked into one word, with weight 4k + b at bit k of byte b.
struct Q3KLayout : Span<256, 110, 0, 108> {
  static constexpr int kGroup = 16, kMaxCode = 7, kZero = 4, kUnrolled = 4;
  static void pack(const uint8_t* from, Block& to, int lane) {
    Span::pack(from, to, lane);
    for (int s = 0; s < 8; ++s) {
      uint32_t third = 0;
      ONEBIT_UNROLL
      for (int k = 0; k < 8; ++k) third |= (load<uint32_t>(from + 4 * k) >> s & 0x01010101U) << k;
      to.set(4 * s, lane, third);
    }
  }
  ONEBIT_INLINE Words codes(int k) const {
    return quartered(32, k) | bits(block.word(4 * span), k - 2, 4);
  }
  ONEBIT_INLINE Floats scale(int g) const {
    const Words four = bits(block.word(96 + span / 2 % 2 * 4), span / 4 * 4, 15) |
                       bits(block.word(104), span / 2 * 2, 3) << 4;
    return block.half(108) * to_floats((four >> (span % 2 * 2 + g) * 8 & 63) - 32);
  }
};

// Q4_K and Q5_K, in 32-bit words: d and dmin (1), 6-bit scales and minimums (3), Q5_K's fifth bits
// (8), and nibbles (32).
template <bool kFiveBits, int kNibblesAt = kFiveBits ? 48 : 16>
struct KLayout : Span<256, kNibblesAt + 128, 4> {
  using Base = Span<256, kNibblesAt + 128, 4>;
  using Base::block, Base::span;
  static constexpr int kMaxCode = kFiveBits ? 31 : 15, kZero = kAffine, kUnrolled = 8;
  ONEBIT_INLINE Words codes(int k) const {
    const Words low = bits(block.word(kNibblesAt + span / 2 * 32 + 4 * k), span % 2 * 4, 15);
    return kFiveBits ? low | bits(block.word(16 + 4 * k), span - 4, 16) : low;
  }
  // `which` is 0 for the scale and 1 for the minimum.
  ONEBIT_INLINE Floats six_bits(int which) const {
    const Words own = block.word(4 + 4 * which);
    return to_floats((span < 4 ? own : bits(block.word(12), 4 * which, 15) | bits(own, 2, 0x30)) >>
                         span % 4 * 8 &
                     63);
  }
  ONEBIT_INLINE Floats scale(int /*g*/) const { return block.half(0) * six_bits(0); }
  ONEBIT_INLINE Floats offset(int /*g*/) const { return -block.half(2) * six_bits(1); }
};

// Q6_K, in 32-bit words: nibbles (32), upper bit pairs (16) and int8 scales (4), followed by d.
struct Q6KLayout : Span<256, 210, 0, 208> {
  static constexpr int kGroup = 16, kMaxCode = 63, kZero = 32, kUnrolled = 4;
  ONEBIT_INLINE Words codes(int k) const {
    return bits(block.word(span / 4 * 64 + span % 2 * 32 + 4 * k), span % 4 / 2 * 4, 15) |
           bits(block.word(128 + span / 4 * 32 + 4 * k), span % 4 * 2 - 4, 0x30);
  }
  ONEBIT_INLINE Floats scale(int g) const {
    const Words on_top = block.word(192 + span / 2 * 4) << (24 - (span % 2 * 2 + g) * 8);
    return block.half(208) * to_floats(as<Words>(as<SignedWords>(on_top) >> 24));
  }
};

// For types whose values, at most kMaxAbs in magnitude, come from a lookup table. The table can use
// whichever zero point suits the dot product: 128 with VNNI; 0 on Arm; otherwise the least that
// keeps codes unsigned, or 0 if x86's pairwise sums would then overflow 16 bits.
template <int kMaxAbs>
struct TabulatedCodes {
  static constexpr bool kSigned = kArm || (kMaxAbs > 64 && kMaxPairedByte == 255);
  static constexpr int kMaxCode = 2 * kMaxAbs, kZero = kVnni ? 128 : kSigned ? 0 : kMaxAbs;
};

template <class Values, int kMaxAbs>
struct NibbleValues : TabulatedCodes<kMaxAbs> {
  static constexpr int code_of(int nibble) {
    return nibble_value<Values>(nibble) + TabulatedCodes<kMaxAbs>::kZero;
  }
  ONEBIT_INLINE static Words values(Words nibbles) { return look_up_nibbles<code_of>(nibbles); }
};

struct IQ4NLLayout : Span<32, 18, 2>, NibbleValues<IQ4Values, 127> {
  ONEBIT_INLINE Words codes(int k) const { return values(halved(2, k)); }
  ONEBIT_INLINE Floats scale(int /*g*/) const { return block.half(0); }
};

// IQ4_XS: d, the scales' upper bit pairs (16 bits) and low nibbles (32 bits), then the codes.
struct IQ4XSLayout : Span<256, 136, 4>, NibbleValues<IQ4Values, 127> {
  ONEBIT_INLINE Words codes(int k) const { return values(halved(8, k)); }
  ONEBIT_INLINE Floats scale(int /*g*/) const {
    return block.half(0) *
           to_floats(
               ((block.word(4) >> 4 * span & 15) | (block.two_bytes(2) >> 2 * span & 3) << 4) - 32);
  }
};

struct MXFP4Layout : Span<32, 17, 0>, NibbleValues<FP4Values, 12> {
  static void pack(const uint8_t* from, Block& to, int lane) {
    to.copy<uint8_t>(from, lane, 0, 1);
    to.copy<uint32_t>(from, lane, 1, 17);
  }
  ONEBIT_INLINE Words codes(int k) const { return values(halved(1, k)); }
  ONEBIT_INLINE Floats scale(int /*g*/) const {  // a vector version of mxfp4_scale_bits()
    const auto normal = as<SignedWords>((block.byte(0) - 1) << 23);
    const auto subnormal = as<SignedWords>((block.byte(0) + 1) << 21);
    return as<Floats>(normal > subnormal ? normal : subnormal);
  }
};

}  // namespace onebit::cpu::ONEBIT_ISA
