#pragma once

// Activations as integers, for dot_matmul.cpp. A prepared token is a list of groups, and then a
// float, its unit.

#include <type_traits>

#include "backends/cpu/kernels.h"

namespace onebit::cpu::ONEBIT_BASE {

template <class Group>
constexpr size_t groups_bytes(int columns) {
  return columns / std::extent_v<decltype(Group::values)> * sizeof(Group);
}

template <class Group>
inline constexpr InputFormat kGroupInput{
    [](int columns) { return groups_bytes<Group>(columns) + sizeof(float); }, Group::prepare};

// Eight bits a value, for products of pairs. Each group has a step of its own, a multiple of the
// unit, which the multiply-add that widens their sum applies at no further cost. The greatest sum
// times kMaxStep must fit 31 bits.
template <int kColumns, int kMaxStep>
struct ByteGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int8_t values[kColumns];
  int16_t step[2];  // twice, to fill a lane
  float sum;        // of the rounded activations, in units
};

// Eight bits a value, for VNNI and Arm. The unit is not used.
template <int kColumns>
struct QuadGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int8_t values[kColumns];
  int32_t start;  // what a sum begins with if code 128 stands for zero
  float step;
  float sum;  // of the rounded activations
};

// Sixteen bits a value, for 8-bit weights, whose error 8-bit activations would triple, and where
// bytes cannot be multiplied. Each four columns are in the order 0, 2, 1, 3, as a lane's even bytes
// and then its odd ones. The unit is not used.
template <int kColumns, bool kSummed>
struct WordGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int16_t values[kColumns];
  float step;
  float sum;  // of the rounded activations, if kSummed
};

// The same for Arm's dot product, which takes only bytes: each is 256 * value + remainder.
struct SplitGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int8_t values[32];
  int8_t remainders[32];
  float step;
};

}  // namespace onebit::cpu::ONEBIT_BASE
