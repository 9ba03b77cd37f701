#pragma once

// Activations as integers, for dot_product.cpp. A prepared token is a list of groups, and then a float, its unit.

#include <type_traits>

#include "cpu/kernels.h"

namespace onebit::cpu::x86 {

template <class Group>
constexpr size_t groups_bytes(int columns) {
  return columns / std::extent_v<decltype(Group::values)> * sizeof(Group);
}

template <class Group>
inline constexpr InputFormat kGroupInput{[](int columns) { return groups_bytes<Group>(columns) + sizeof(float); },
                                         Group::prepare};

// Eight bits a value, for AVX2. Each group has a step of its own, a multiple of the unit, which the multiply-add that
// widens their sum applies at no further cost. The greatest sum times kMostStep must fit 31 bits.
template <int kColumns, int kMostStep>
struct ByteGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int8_t values[kColumns];
  int16_t step[2];  // twice, to fill a lane
  float sum;        // of the rounded activations, in units
};

// Eight bits a value, for VNNI. The unit is not used.
template <int kColumns>
struct VnniGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int8_t values[kColumns];
  int32_t start;  // what a sum begins with if code 128 stands for zero
  float step;
  float sum;  // of the rounded activations
};

// Sixteen bits a value, for 8-bit weights, whose error 8-bit activations would triple. The unit is not used.
struct WordGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int16_t values[32];
  float step;
};

}  // namespace onebit::cpu::x86
