#pragma once

// Quantized activation formats for dot_matmul.cpp. A prepared token is an array of groups, each for
// 16 or 32 columns, followed by one float: the token's `unit`, which only ByteGroup uses.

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

// int8 activations, for instruction sets that multiply pairs of bytes (pmaddubsw). The group's
// quantization step is an integer multiple of `unit`, one float for the whole token, so the
// multiply-add that widens the sums applies it for free. The greatest sum times kMaxStep must fit
// in 31 bits.
template <int kColumns, int kMaxStep>
struct ByteGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int8_t values[kColumns];
  int16_t step[2];  // the step / the token's unit, repeated to fill a 32-bit lane
  float sum;        // the sum of the dequantized activations / the token's unit
};

// int8 activations with a float step, for VNNI and Arm.
template <int kColumns>
struct QuadGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int8_t values[kColumns];
  int32_t start;  // -128 * the sum of `values`; cancels a weight zero point of 128
  float step;
  float sum;  // the sum of the dequantized activations
};

// int16 activations. They serve 8-bit weights, whose error int8 activations would triple, and
// instruction sets that cannot multiply bytes. Each four columns are in the order 0, 2, 1, 3, to
// match a lane's even weight bytes and then its odd ones.
template <int kColumns, bool kSummed>
struct WordGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int16_t values[kColumns];
  float step;
  float sum;  // the sum of the dequantized activations, if kSummed
};

// 16-bit activations for Arm's dot product instruction, which takes only bytes. Each is 256 * value
// + remainder.
struct SplitGroup {
  static void prepare(const float* x, int columns, uint8_t* out);

  int8_t values[32];
  int8_t remainders[32];
  float step;
};

}  // namespace onebit::cpu::ONEBIT_BASE
