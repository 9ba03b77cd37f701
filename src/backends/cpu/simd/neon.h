#pragma once

// The operations that lanes.h lists, for 64-bit Arm.

#include <arm_neon.h>

#include "backends/cpu/simd/vectors.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kRegisters = 32;
constexpr int kMaxPairedByte = 0;
Shorts byte_pair_products(Bytes small, Bytes any);  // declared for discarded branches only

template <class Vector>
ONEBIT_INLINE void materialize(Vector& value) {
  asm volatile("" : "+w"(value));
}

template <class Vector>
ONEBIT_INLINE Vector opaque(Vector value) {
  asm("" : "+w"(value));
  return value;
}

ONEBIT_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
ONEBIT_INLINE Floats lesser(Floats a, Floats b) { return a < b ? a : b; }
ONEBIT_INLINE Floats greater(Floats a, Floats b) { return a > b ? a : b; }
ONEBIT_INLINE Words rounded(Floats v) { return as<Words>(vcvtnq_s32_f32(v)); }
ONEBIT_INLINE Shorts pack(Words a, Words b) { return vuzp1q_u16(as<Shorts>(a), as<Shorts>(b)); }
ONEBIT_INLINE Bytes pack(Shorts a, Shorts b) { return vuzp1q_u8(as<Bytes>(a), as<Bytes>(b)); }
ONEBIT_INLINE Bytes average(Bytes a, Bytes b) { return vrhaddq_u8(a, b); }
ONEBIT_INLINE Bytes look_up(Bytes table, Bytes indices) { return vqtbl1q_u8(table, indices); }

ONEBIT_INLINE Floats load_fp16(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
ONEBIT_INLINE void store_fp16(void* to, Floats v) { store(to, vcvt_f16_f32(v)); }
ONEBIT_INLINE Words load_shorts(const void* from) { return vmovl_u16(load<uint16x4_t>(from)); }
ONEBIT_INLINE Words load_bytes(const void* from) {
  return vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8(as<Bytes>(splat_word(from))))));
}
ONEBIT_INLINE Words load_signed_bytes(const void* from) {
  return as<Words>(
      vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8(as<SignedBytes>(splat_word(from)))))));
}

// Widening signed multiplies of the low (kHalf = 0) or high half of the elements. add_products()
// adds the results to `sum`.
template <int kHalf>
ONEBIT_INLINE SignedShorts add_products(SignedShorts sum, SignedBytes a, SignedBytes b) {
  return kHalf == 0 ? vmlal_s8(sum, vget_low_s8(a), vget_low_s8(b)) : vmlal_high_s8(sum, a, b);
}
template <int kHalf>
ONEBIT_INLINE SignedShorts products(SignedBytes a, SignedBytes b) {
  return kHalf == 0 ? vmull_s8(vget_low_s8(a), vget_low_s8(b)) : vmull_high_s8(a, b);
}
template <int kHalf>
ONEBIT_INLINE SignedWords add_products(SignedWords sum, SignedShorts a, SignedShorts b) {
  return kHalf == 0 ? vmlal_s16(sum, vget_low_s16(a), vget_low_s16(b)) : vmlal_high_s16(sum, a, b);
}
template <int kHalf>
ONEBIT_INLINE SignedWords products(SignedShorts a, SignedShorts b) {
  return kHalf == 0 ? vmull_s16(vget_low_s16(a), vget_low_s16(b)) : vmull_high_s16(a, b);
}

#ifdef ONEBIT_NEON_DOT
// Adds to each lane of `sum` the products of its four signed bytes of `a` and those in one lane of
// `b`.
ONEBIT_INLINE SignedWords add_lane_products(SignedWords sum, SignedBytes a, SignedBytes b,
                                            int lane) {
  return lane == 0   ? vdotq_laneq_s32(sum, a, b, 0)
         : lane == 1 ? vdotq_laneq_s32(sum, a, b, 1)
         : lane == 2 ? vdotq_laneq_s32(sum, a, b, 2)
                     : vdotq_laneq_s32(sum, a, b, 3);
}
#endif

}  // namespace onebit::cpu::ONEBIT_ISA
