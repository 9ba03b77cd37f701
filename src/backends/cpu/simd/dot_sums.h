#pragma once

// The dot product of one group of weight codes with one group of quantized activations, by the best
// method that the instruction set has. Integer sums are exact, and Sum::add_group() rounds them the
// same way for any number of tokens.

#include <bit>

#include "backends/cpu/simd/dot_input.h"
#include "backends/cpu/simd/dot_layouts.h"

namespace onebit::cpu::ONEBIT_ISA {

enum class Method {
  kWords,     // signed codes times int16 activations
  kSplit,     // as kWords, with each activation as two bytes, for Arm's dot product
  kWidened,   // as kWords with an offset, where bytes cannot be multiplied (SSE2, WebAssembly)
  kCentred,   // VNNI, with code 128 for zero; or Arm, with signed codes
  kOffset,    // VNNI or Arm, with an offset
  kUnsigned,  // pairwise byte multiply-adds with an offset; kRun vectors are summed in 16 bits
  kSigned,    // pairwise too, for codes that would overflow 16 bits: signs move to the activations
};

template <Method kItsMethod, class Input, int kRunVectors = 1>
struct DotShape {
  using Group = Input;
  static constexpr Method kMethod = kItsMethod;
  static constexpr int kColumns = std::extent_v<decltype(Group::values)>;
  static constexpr bool kInWords = kMethod == Method::kWords || kMethod == Method::kWidened;
  // Whether activations have 16 bits.
  static constexpr bool kPrecise = kInWords || kMethod == Method::kSplit;
  static constexpr int kLaneColumns = kInWords ? 2 : 4, kVectors = kColumns / kLaneColumns;
  static constexpr int kRun = kRunVectors < kVectors ? kRunVectors : kVectors;
  static constexpr bool kHasOffset =
      kMethod == Method::kOffset || kMethod == Method::kUnsigned || kMethod == Method::kWidened;
  static constexpr bool kInUnits = kMethod == Method::kUnsigned || kMethod == Method::kSigned;
};

// Returns how many pairwise sums of (int8 activation x code) can be accumulated in 16 bits, rounded
// down to a power of two.
constexpr int run_of(int max_code) {
  return static_cast<int>(std::bit_floor<unsigned>(32767 / (2 * 127 * max_code)));
}

template <int kGroup, int kMaxCode, int kZero>
constexpr auto shape_of() {
  using ONEBIT_BASE::ByteGroup, ONEBIT_BASE::QuadGroup, ONEBIT_BASE::WordGroup;
  if constexpr (kMaxCode == kWordCodes && kArmDot) {
    return DotShape<Method::kSplit, ONEBIT_BASE::SplitGroup>{};
  } else if constexpr (kMaxCode == kWordCodes) {
    return DotShape<Method::kWords, WordGroup<kGroup, false>>{};
  } else if constexpr (kVnni) {
    return DotShape<kZero == kAffine ? Method::kOffset : Method::kCentred, QuadGroup<kGroup>>{};
  } else if constexpr (kArm) {
    return DotShape<kZero == 0 ? Method::kCentred : Method::kOffset, QuadGroup<kGroup>,
                    run_of(kZero == 0 ? kMaxCode / 2 : kMaxCode)>{};
  } else if constexpr (kZero == 0) {
    return DotShape<Method::kSigned, ByteGroup<kGroup, 4095>>{};
  } else if constexpr (kMaxCode > kMaxPairedByte) {
    return DotShape<Method::kWidened, WordGroup<kGroup, true>>{};
  } else {
    return DotShape<Method::kUnsigned, ByteGroup<kGroup, kGroup * kMaxCode <= 1024 ? 16383 : 4095>,
                    run_of(kMaxCode)>{};
  }
}

// Adapts a weight layout's codes and offsets to the dot product method (Shape) chosen for it.
template <class Layout>
struct Operands {
  using Shape = decltype(shape_of<Layout::kGroup, Layout::kMaxCode, Layout::kZero>());
  static constexpr int kZero = kVnni && Shape::kMethod == Method::kCentred ? 128 : Layout::kZero;

  ONEBIT_INLINE static Words codes(const Layout& span, int g, int k) {
    if constexpr (Shape::kInWords) {
      using Pairs = std::conditional_t<Shape::kMethod == Method::kWords, SignedShorts, Shorts>;
      const auto pairs = as<Shorts>(span.codes((g * Shape::kVectors + k) / 2));
      return as<Words>(as<Pairs>(k % 2 == 0 ? pairs << 8 : pairs) >> 8);
    } else {
      return span.codes(g * Shape::kVectors + k) + (kZero - Layout::kZero) * 0x01010101U;
    }
  }

  // Extracts one column's code. lane_of_vector(k) returns one row's lane of codes(span, g, k).
  template <class Lane>
  ONEBIT_INLINE static int code(const Lane& lane_of_vector, int column) {
    if (Shape::kInWords)
      return static_cast<int16_t>(lane_of_vector(column / 4 * 2 + column % 2) >>
                                  column % 4 / 2 * 16);
    const uint32_t byte = lane_of_vector(column / 4) >> column % 4 * 8 & 255;
    return kZero == 0 ? static_cast<int8_t>(byte) : static_cast<int>(byte);
  }

  ONEBIT_INLINE static Floats offset(const Layout& span, int g) {
    if constexpr (kZero == kAffine) {
      return span.offset(g);
    } else {
      return span.scale(g) * -static_cast<float>(kZero);
    }
  }
};

// How many slabs (kLanes weight rows each) fit in registers to be multiplied together. An
// UnpackedGroup holds the codes and scales of one column group for that many slabs.
constexpr int kSlabsAtOnce = kRegisters / 8;

template <class Shape>
struct UnpackedGroup {
  Words codes[Shape::kVectors][kSlabsAtOnce];
  Floats scales[Shape::kHasOffset ? 2 : 1][kSlabsAtOnce];  // the scales, then any offsets
};

// Returns the activations that multiply a column group's k-th vector of weight codes.
template <class Shape>
ONEBIT_INLINE Words activations(const typename Shape::Group& in, int k) {
  if (kArmDot) return load<Words>(in.values + k / 4 * 16);  // the instruction picks a lane
  return splat_word(in.values + Shape::kLaneColumns * k);
}

// The integer accumulator for one token and kLanes weight rows, a row in each lane. Call start(),
// then add() for each vector k of a column group's codes, then add_group() to scale the sum into a
// float total.
template <class Shape>
struct Sum {
  using Group = typename Shape::Group;
  Words wide;

  ONEBIT_INLINE void start(const Group& in) {
    if constexpr (kVnni && Shape::kMethod == Method::kCentred) {
      wide = splat_word(&in.start);
    } else {
      wide = Words{};
    }
  }

#if defined(ONEBIT_HAS_VNNI)
  ONEBIT_INLINE void add(int /*k*/, Words codes, Words x, const Group& /*in*/) {
    Shape::kInWords ? add_short_products(wide, codes, x) : add_byte_products(wide, codes, x);
  }
#elif defined(ONEBIT_NEON_DOT)
  SignedWords fine;  // the sum over SplitGroup::remainders

  ONEBIT_INLINE void add(int k, Words codes, Words x, const Group& in) {
    const auto a = as<SignedBytes>(codes);
    wide = as<Words>(add_lane_products(as<SignedWords>(wide), a, as<SignedBytes>(x), k % 4));
    materialize(wide);
    if constexpr (Shape::kMethod == Method::kSplit) {
      fine = add_lane_products(k == 0 ? SignedWords{} : fine, a,
                               load<SignedBytes>(in.remainders + k / 4 * 16), k % 4);
      materialize(fine);
      if (k + 1 == Shape::kVectors) wide = wide * 256 + as<Words>(fine);
    }
  }
#elif defined(__aarch64__)
  // Widening multiplies double the width, so `low` and `high` each accumulate two of the four rows.
  using Operand = std::conditional_t<Shape::kInWords, SignedShorts, SignedBytes>;
  std::conditional_t<Shape::kInWords, SignedWords, SignedShorts> low, high;

  ONEBIT_INLINE void add(int k, Words codes, Words x, const Group& /*in*/) {
    const auto a = as<Operand>(codes);
    const auto b = as<Operand>(x);
    constexpr int kRun = Shape::kInWords ? Shape::kVectors : Shape::kRun;
    low = k % kRun == 0 ? products<0>(a, b) : add_products<0>(low, a, b);
    high = k % kRun == 0 ? products<1>(a, b) : add_products<1>(high, a, b);
    materialize(low), materialize(high);
    if ((k + 1) % kRun != 0) return;
    if constexpr (Shape::kInWords) {
      wide = as<Words>(vpaddq_s32(low, high));
    } else {
      const SignedShorts pairs = vpaddq_s16(low, high);
      wide = as<Words>(k < kRun ? vpaddlq_s16(pairs) : vpadalq_s16(as<SignedWords>(wide), pairs));
    }
  }
#else
  Shorts narrow;

  ONEBIT_INLINE void add(int k, Words codes, Words x, const Group& in) {
    if constexpr (Shape::kInWords) {
      wide += short_pair_products(as<Shorts>(codes), as<Shorts>(x));
    } else {
#ifdef __SSSE3__
      if (Shape::kMethod == Method::kSigned) {
        x = ONEBIT_BINARY(sign_epi8, x, codes);
        codes = as<Words>(ONEBIT_MM(abs_epi8)(as<Ints>(codes)));
      }
#endif
      const Shorts product = byte_pair_products(as<Bytes>(codes), as<Bytes>(x));
      narrow = k % Shape::kRun == 0 ? product : narrow + product;
      materialize(narrow);
      if ((k + 1) % Shape::kRun != 0) return;
      wide += short_pair_products(narrow, as<Shorts>(splat_word(in.step)));
    }
    materialize(wide);
  }
#endif

  ONEBIT_INLINE Floats add_group(Floats total, Floats scale, Floats offset, const Group& in) const {
    if constexpr (Shape::kHasOffset) total = fma(offset, splat(in.sum), total);
    if constexpr (!Shape::kInUnits) scale *= in.step;
    return fma(to_floats(wide), scale, total);
  }
};

}  // namespace onebit::cpu::ONEBIT_ISA
