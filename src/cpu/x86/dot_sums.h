#pragma once

// How one group of codes is multiplied by one group of activations. The integer sums are exact, and add_group does the
// only rounding in a product, whatever the number of tokens.

#include <bit>

#include "cpu/x86/dot_input.h"
#include "cpu/x86/dot_layouts.h"

namespace onebit::cpu::ONEBIT_ISA {

enum class Method {
  kWords,     // signed codes and activations of 16 bits
  kCentred,   // VNNI, with code 128 for zero
  kOffset,    // VNNI, with an offset
  kUnsigned,  // AVX2, with an offset. Runs of vectors are summed in 16 bits
  kSigned,    // AVX2, for codes so large that two products overflow 16 bits: the activations take their signs
};

template <Method kItsMethod, class Input, int kRunVectors = 1>
struct DotShape {
  using Group = Input;
  static constexpr Method kMethod = kItsMethod;
  static constexpr int kColumns = std::extent_v<decltype(Group::values)>, kRun = kRunVectors;
  static constexpr int kLaneColumns = kMethod == Method::kWords ? 2 : 4, kVectors = kColumns / kLaneColumns;
  static constexpr bool kHasOffset = kMethod == Method::kOffset || kMethod == Method::kUnsigned;
  static constexpr bool kInUnits = kMethod == Method::kUnsigned || kMethod == Method::kSigned;
};

template <int kGroup, int kMostCode, int kZero>
constexpr auto shape_of() {
  if constexpr (kMostCode == kWordCodes) {
    return DotShape<Method::kWords, x86::WordGroup>{};
  } else if constexpr (kVnni) {
    return DotShape<kZero == kAffine ? Method::kOffset : Method::kCentred, x86::VnniGroup<kGroup>>{};
  } else if constexpr (kZero == 0) {
    return DotShape<Method::kSigned, x86::ByteGroup<kGroup, 4095>>{};
  } else {
    constexpr int kRun = std::bit_floor<unsigned>(32767 / (2 * 127 * kMostCode));
    constexpr int kMostStep = kGroup * kMostCode <= 1024 ? 16383 : 4095;
    return DotShape<Method::kUnsigned, x86::ByteGroup<kGroup, kMostStep>, (kRun < kGroup / 4 ? kRun : kGroup / 4)>{};
  }
}

// A layout's codes and offsets as its shape wants them.
template <class Layout>
struct Operands {
  using Shape = decltype(shape_of<Layout::kGroup, Layout::kMostCode, Layout::kZero>());
  static constexpr int kZero = Shape::kMethod == Method::kCentred ? 128 : Layout::kZero;

  ONEBIT_INLINE static Words codes(const Layout& span, int g, int k) {
    return span.codes(g * Shape::kVectors + k) + (kZero - Layout::kZero) * 0x01010101U;
  }

  ONEBIT_INLINE static Floats offset(const Layout& span, int g) {
    if constexpr (kZero == kAffine) {
      return span.offset(g);
    } else {
      return span.scale(g) * -static_cast<float>(kZero);
    }
  }
};

// One row's and one token's sum on its way.
template <class Shape>
struct Sum {
  Words wide;
  Words narrow;

  ONEBIT_INLINE void start(const typename Shape::Group& in) {
    if constexpr (Shape::kMethod == Method::kCentred) {
      wide = splat_word(&in.start);
    } else {
      wide = Words{};
    }
  }

  // Adds the group's k-th vector.
  ONEBIT_INLINE void add(int k, Words codes, Words x, const typename Shape::Group& in) {
    if constexpr (kVnni) {
      Shape::kMethod == Method::kWords ? add_short_products(wide, codes, x) : add_byte_products(wide, codes, x);
    } else if constexpr (Shape::kMethod == Method::kWords) {
      wide += ONEBIT_BINARY(madd_epi16, codes, x);
      settle(wide);
    } else {
#ifndef __AVX512F__
      if (Shape::kMethod == Method::kSigned) {
        x = ONEBIT_BINARY(sign_epi8, x, codes);
        codes = as<Words>(_mm256_abs_epi8(as<Ints>(codes)));
      }
#endif
      const Words product = ONEBIT_BINARY(maddubs_epi16, codes, x);
      narrow = k % Shape::kRun == 0 ? product : ONEBIT_BINARY(add_epi16, narrow, product);
      settle(narrow);
      if ((k + 1) % Shape::kRun != 0) return;
      wide += ONEBIT_BINARY(madd_epi16, narrow, splat_word(in.step));
      settle(wide);
    }
  }

  ONEBIT_INLINE Floats add_group(Floats total, Floats scale, Floats offset, const typename Shape::Group& in) const {
    if constexpr (Shape::kHasOffset) total = fma(offset, splat(in.sum), total);
    if constexpr (!Shape::kInUnits) scale *= in.step;
    return fma(to_floats(wide), scale, total);
  }
};

}  // namespace onebit::cpu::ONEBIT_ISA
