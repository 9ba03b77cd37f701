// What every shader starts with: its push constants, whose type it names as ARGS, access to the
// arena, reductions, and the activations. Subgroups are full, and have 8 to 64 lanes.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

#include "args.h"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint THREADS = 64;
layout(constant_id = 2) const uint SUBGROUP = 32;
const uint SUBGROUPS = THREADS / SUBGROUP;

layout(push_constant, std430) uniform Push {
  uint64_t arena;
  ARGS args;
};

// lavapipe's time to compile grows with the square of a shader's loads, so it unrolls few loops.
layout(constant_id = 23) const bool SOFTWARE = false;

// A loop of `i` from 0 to the constant `count`, which is unrolled on hardware.
#define UNROLL_ON_HARDWARE(i, count)                                                          \
  [[dont_unroll]] for (uint i##_first = 0; i##_first < (SOFTWARE ? (count) : 1); ++i##_first) \
      [[unroll]]                                                                              \
    for (uint i##_next = 0, i = i##_first; i##_next < (SOFTWARE ? 1 : (count)); ++i##_next, ++i)

#define THREAD gl_LocalInvocationID.x
#define LANE (THREAD % SUBGROUP)

// The In types are for memory that no other thread of the dispatch writes.
layout(buffer_reference, buffer_reference_align = 4) readonly restrict buffer In1 { uint v; };
layout(buffer_reference, buffer_reference_align = 8) readonly restrict buffer In2 { uvec2 v; };
layout(buffer_reference, buffer_reference_align = 16) readonly restrict buffer In4 { uvec4 v; };
layout(buffer_reference, buffer_reference_align = 4) buffer At1 { uint v; };
layout(buffer_reference, buffer_reference_align = 8) buffer At2 { uvec2 v; };
layout(buffer_reference, buffer_reference_align = 16) buffer At4 { uvec4 v; };

uint ceil_div(uint value, uint divisor) { return (value + divisor - 1) / divisor; }
uint stride_of(uint width) { return (width + 3) & ~3U; }

uint64_t address(uint at) { return arena + uint64_t(at) * 4; }
uint word(uint at) { return In1(address(at)).v; }
float load(uint at) { return uintBitsToFloat(word(at)); }
vec4 load4(uint at) { return uintBitsToFloat(In4(address(at)).v); }
void store_word(uint at, uint value) { At1(address(at)).v = value; }
void store(uint at, float value) { store_word(at, floatBitsToUint(value)); }
void store4(uint at, vec4 value) { At4(address(at)).v = floatBitsToUint(value); }

// Four floats of the row at `row`, with zeros from column `width` on. It does not branch, so that
// several such loads are in flight together.
vec4 load4_within(uint row, uint column, uint width) {
  const vec4 values = load4(row + (column < width ? column : 0));
  return mix(vec4(0), values, lessThan(column + uvec4(0, 1, 2, 3), uvec4(width)));
}

// The fields of a RowInfo.
const uint kPosition = 1, kFirstPage = 2, kEnd = 3, kSlot = 5;
uint row_info(uint row, uint field) {
  return word(kStepAt + kCountWords + row * kRowWords + field);
}

// A RowRun or a SequenceInfo.
uvec4 run_at(uint list, uint index) {
  const uint at = list + index * kRunWords;
  return uvec4(word(at), word(at + 1), word(at + 2), word(at + 3));
}

// Orders a subgroup's use of shared memory. lavapipe's lanes run in step, and it would count a
// subgroup's barrier as one of the workgroup's.
void sync_subgroup() {
  if (SOFTWARE) {
    subgroupMemoryBarrierShared();
  } else {
    subgroupBarrier();
  }
}

// Sums over each run of `lanes` lanes, a power of two up to SUBGROUP.
float lane_sum(float value, const uint lanes) {
  [[unroll]] for (uint apart = 1; apart < lanes; apart *= 2)
    value += subgroupShuffleXor(value, apart);
  return value;
}

// The bits of the greatest magnitude. Unlike max() of floats, this keeps a NaN.
uint magnitude_bits(vec4 values) {
  const uvec4 bits = floatBitsToUint(values) & 0x7FFFFFFFU;
  return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

// Maps floats to integers of the same order, and back.
uint ordered_bits(float value) {
  const uint bits = floatBitsToUint(value) == 0x80000000U ? 0 : floatBitsToUint(value);
  return bits ^ (bits >= 0x80000000U ? 0xFFFFFFFFU : 0x80000000U);
}
float from_ordered_bits(uint bits) {
  return uintBitsToFloat(bits ^ (bits >= 0x80000000U ? 0x80000000U : 0xFFFFFFFFU));
}

bool is_finite(float value) { return (floatBitsToUint(value) & 0x7FFFFFFFU) < 0x7F800000U; }

// Rounds to the nearest FP16, and overflows to infinity. packHalf2x16 alone may truncate.
uint to_halves(vec2 values) {
  const uvec2 bits = floatBitsToUint(values);
  const vec2 rounded = uintBitsToFloat((bits + 0x1000) & ~0x1FFFU);
  const bvec2 fits = lessThan(bits & 0x7FFFFFFFU, uvec2(0x477FF000U));
  return packHalf2x16(mix(values * 1e38, rounded, fits));
}

// Rounds four values of at most 127 in magnitude, and packs them as signed bytes.
uint to_bytes(vec4 values) {
  const uvec4 low = floatBitsToUint(values + 12582912.0) & 255;
  return low.x | low.y << 8 | low.z << 16 | low.w << 24;
}

// The first two stages of a Hadamard transform, not normalised.
vec4 hadamard2(vec4 v) { return vec4(v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w); }
vec4 hadamard4(vec4 v) { return vec4(v.xy + v.zw, v.xy - v.zw); }

float sigmoid(float x) { return 1 / (1 + exp(-x)); }

// Some drivers' tanh() overflows to NaN, and its usual formula is inexact near zero.
float safe_tanh(float x) { return abs(x) < 0.06 ? x * (1 - x * x / 3) : 1 - 2 / (1 + exp(2 * x)); }

float softplus(float x) {
  const float e = exp(x);
  if (e < 0.03) return e * (1 - e * (0.5 - e * (1.0 / 3 - e / 4)));  // log() is inexact near 1
  return x > 20 ? x : log(1 + e);
}

// The normal distribution's CDF, by formula 7.1.26 of Abramowitz and Stegun.
float normal_cdf(float x) {
  const float t = 1 / (1 + 0.3275911 * 0.70710678 * abs(x));
  const float series =
      0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
  const float tail = 0.5 * t * series * exp(-0.5 * x * x);
  return x < 0 ? tail : 1 - tail;
}

float activate(uint activation, float x) {
  if (activation == kSilu) return x * sigmoid(x);
  if (activation == kGeluTanh) return x * sigmoid(1.59576912 * x * (1 + 0.044715 * x * x));
  if (activation == kGelu) return x * normal_cdf(x);
  if (activation == kSigmoid) return sigmoid(x);
  if (activation == kTanh) return safe_tanh(x);
  if (activation == kRelu) return x < 0 ? 0 : x;
  if (activation == kReluSquared) return x < 0 ? 0 : x * x;
  return x;
}
