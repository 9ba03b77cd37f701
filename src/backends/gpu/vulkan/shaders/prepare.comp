#version 460
// Prepares a matmul's input: an optional RMS norm, an optional Hadamard rotation, and conversion to
// int8, FP16 or floats. With floats it is also the op Rotate.
//
// A thread holds 16 columns. An FP16 row is scaled by a power of two so that it cannot overflow.
// Grid: rows; pieces of a row, which a workgroup strides over.

#define ARGS PrepareArgs
#include "common.glsl"
#include "int8.glsl"

layout(constant_id = 3) const uint FORM = kAsFloats;
layout(constant_id = 4) const uint BLOCK = 1;  // of the rotation; at most 16 * THREADS

shared vec4 exchange[BLOCK > 16 * SUBGROUP ? 4 * THREADS : 1];
shared float squares[SUBGROUPS];
shared uint tops[SUBGROUPS];

vec4 values[4];

void multiply_by(uint vector, uint column) {
  if (vector == 0) return;
  [[unroll]] for (uint i = 0; i < 4; ++i)
    values[i] *= load4_within(vector, column + 4 * i, args.columns);
}

void rotate() {
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    values[i] = hadamard2(values[i] * inversesqrt(float(BLOCK)));
    if (BLOCK >= 4) values[i] = hadamard4(values[i]);
  }
  if (BLOCK >= 8)
    values = vec4[](values[0] + values[1], values[0] - values[1], values[2] + values[3],
                    values[2] - values[3]);
  if (BLOCK >= 16)
    values = vec4[](values[0] + values[2], values[1] + values[3], values[0] - values[2],
                    values[1] - values[3]);
  [[unroll]] for (uint apart = 1; apart < BLOCK / 16; apart *= 2) {
    if (apart >= SUBGROUP) {
      barrier();
      [[unroll]] for (uint i = 0; i < 4; ++i)
        exchange[i * THREADS + THREAD] = values[i];
      barrier();
    }
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const vec4 other = apart >= SUBGROUP ? exchange[i * THREADS + (THREAD ^ apart)]
                                           : subgroupShuffleXor(values[i], apart);
      values[i] = other + ((THREAD & apart) == 0 ? 1.0 : -1.0) * values[i];
    }
  }
}

// Reads the whole row, and returns what its values are to be multiplied by.
float find_factor(uint from) {
  float square = 0;
  uint top = 0;
  for (uint first = THREAD * 4; first < args.columns; first += THREADS * 16) {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const uint column = first + i * THREADS * 4;
      vec4 x = load4_within(from, column, args.columns);
      square += dot(x, x);
      if (FORM == kAsFp16 && args.norm != 0) x *= load4_within(args.norm, column, args.columns);
      top = max(top, magnitude_bits(x));
    }
  }
  square = subgroupAdd(square);
  top = subgroupMax(top);
  if (LANE == 0) squares[THREAD / SUBGROUP] = square, tops[THREAD / SUBGROUP] = top;
  barrier();
  square = 0;
  UNROLL_ON_HARDWARE(i, SUBGROUPS) square += squares[i], top = max(top, tops[i]);
  const float norm = args.norm != 0 ? inversesqrt(square / args.columns + args.epsilon) : 1;
  if (FORM != kAsFp16) return norm;
  // The greatest value becomes about 256, which a rotation can multiply by 64.
  const uint exponent = clamp(top >> 23, 16, 254);
  if (THREAD == 0 && gl_WorkGroupID.y == 0)
    store(args.factors + gl_WorkGroupID.x, norm * uintBitsToFloat((exponent - 7) << 23));
  return uintBitsToFloat((261 - exponent) << 23);
}

void main() {
  const uint row = gl_WorkGroupID.x;
  if (row >= word(args.count) * args.per_row) return;
  const uint from = args.from + row * stride_of(args.columns);
  const uint chunks = ceil_div(args.columns, kChunk);
  const float factor = args.norm != 0 || FORM == kAsFp16 ? find_factor(from) : 1;
  for (uint first = gl_WorkGroupID.y * THREADS; first < chunks * 8;
       first += gl_NumWorkGroups.y * THREADS) {
    const uint piece = first + THREAD;
    const uint column = piece * 16;
    [[unroll]] for (uint i = 0; i < 4; ++i)
      values[i] = load4_within(from, column + 4 * i, args.columns);
    multiply_by(args.norm, column);
    [[unroll]] for (uint i = 0; i < 4; ++i)
      values[i] *= factor;
    multiply_by(args.signs_before, column);
    if (BLOCK > 1) rotate();
    multiply_by(args.signs_after, column);

    if (FORM == kAsInt8) {
      vec2 scales;
      const uvec4 codes = quantize(values, 4, scales);
      const uint64_t chunk = address(args.to + (row * chunks + piece / 8) * kChunkVectors * 4);
      if (piece < chunks * 8) {
        At4(chunk + piece % 8 * 16).v = codes;
        if (piece % 2 == 0) At2(chunk + kChunk + piece % 8 * 4).v = floatBitsToUint(scales);
      }
    } else if (FORM == kAsFp16) {
      [[unroll]] for (uint i = 0; i < 4; i += 2) {
        if (piece >= chunks * 8) break;
        At4(address(args.to + (row * chunks * kChunk + column) / 2 + 2 * i)).v =
            uvec4(to_halves(values[i].xz), to_halves(values[i].yw), to_halves(values[i + 1].xz),
                  to_halves(values[i + 1].yw));
      }
    } else {
      [[unroll]] for (uint i = 0; i < 4; ++i) {
        if (column + 4 * i < args.columns)
          store4(args.to + row * stride_of(args.columns) + column + 4 * i, values[i]);
      }
    }
  }
}
