#pragma once

// The operations that lanes.h lists, for WebAssembly's SIMD and its relaxed SIMD.

#include <wasm_simd128.h>

#include "backends/cpu/simd/vectors.h"

#define ONEBIT_SOFT_FP16
#define ONEBIT_BINARY(name, a, b) wasm_##name(as<v128_t>(a), as<v128_t>(b))

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kRegisters = 16;  // assumes the host with the fewest, x86-64

template <class Vector>
ONEBIT_INLINE void materialize(Vector& value) {
  asm volatile("" : "+r"(value));
}

template <class Vector>
ONEBIT_INLINE Vector opaque(Vector value) {
  asm("" : "+r"(value));
  return value;
}

ONEBIT_INLINE Floats lesser(Floats a, Floats b) {
  return as<Floats>(ONEBIT_BINARY(f32x4_pmin, b, a));
}
ONEBIT_INLINE Floats greater(Floats a, Floats b) {
  return as<Floats>(ONEBIT_BINARY(f32x4_pmax, b, a));
}

// Adding 1.5 x 2^23 leaves the integer in the low bits. WebAssembly's own conversion takes x86
// eight instructions.
ONEBIT_INLINE Words rounded(Floats v) { return as<Words>(v + 0x1.8p23F) - 0x4B400000; }

ONEBIT_INLINE Shorts pack(Words a, Words b) {
  return as<Shorts>(ONEBIT_BINARY(i16x8_narrow_i32x4, a, b));
}
ONEBIT_INLINE Bytes pack(Shorts a, Shorts b) {
  return as<Bytes>(ONEBIT_BINARY(i8x16_narrow_i16x8, a, b));
}
ONEBIT_INLINE Bytes average(Bytes a, Bytes b) { return as<Bytes>(ONEBIT_BINARY(u8x16_avgr, a, b)); }
ONEBIT_INLINE Words short_pair_products(Shorts a, Shorts b) {
  return as<Words>(ONEBIT_BINARY(i32x4_dot_i16x8, a, b));
}

ONEBIT_INLINE Shorts load_four_shorts(const void* from) {
  return as<Shorts>(wasm_v128_load64_zero(from));
}
ONEBIT_INLINE Words load_shorts(const void* from) { return as<Words>(wasm_u32x4_load16x4(from)); }
ONEBIT_INLINE Words load_bytes(const void* from) {
  return as<Words>(
      wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(from))));
}
ONEBIT_INLINE Words load_signed_bytes(const void* from) {
  return as<Words>(
      wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(from))));
}

#ifdef __wasm_relaxed_simd__
constexpr int kMaxPairedByte = 127;
ONEBIT_INLINE Shorts byte_pair_products(Bytes small, Bytes any) {
  return as<Shorts>(ONEBIT_BINARY(i16x8_relaxed_dot_i8x16_i7x16, any, small));
}
ONEBIT_INLINE Bytes look_up(Bytes table, Bytes indices) {
  return as<Bytes>(ONEBIT_BINARY(i8x16_relaxed_swizzle, table, indices));
}
ONEBIT_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return as<Floats>(wasm_f32x4_relaxed_madd(as<v128_t>(a), as<v128_t>(b), as<v128_t>(c)));
}
#else
constexpr int kMaxPairedByte = 0;
Shorts byte_pair_products(Bytes small, Bytes any);  // declared for discarded branches only
ONEBIT_INLINE Bytes look_up(Bytes table, Bytes indices) {
  return as<Bytes>(ONEBIT_BINARY(i8x16_swizzle, table, indices));
}
ONEBIT_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
#endif

}  // namespace onebit::cpu::ONEBIT_ISA
