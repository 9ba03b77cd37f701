#version 460
// Prefill: weights of any type times FP16 activations, on cooperative matrices.
//
// A workgroup computes 128 rows by TOKENS jobs, STEP columns at a time. A thread dequantizes its
// row into shared memory, while the next step's weights and activations are on their way to
// registers. Each four columns are in the order 0, 2, 1, 3, in which bytes become FP16 pairs most
// cheaply. Grid: tiles of jobs, blocks of rows.

#define ARGS MatmulArgs
#include "common.glsl"
#include "matrix.glsl"
#include "weights.glsl"
#include "jobs.glsl"

layout(constant_id = 11) const uint STEP = 32;         // 32 or 64
layout(constant_id = 12) const uint TOKEN_SPLITS = 2;  // subgroups along the tokens
const uint kRows = 128;
const uint ROW_SPLITS = SUBGROUPS / TOKEN_SPLITS;
const uint TOKEN_MATRICES = TOKENS / TOKEN_SPLITS / M;  // of a subgroup
const uint ROW_MATRICES = kRows / ROW_SPLITS / N;
const uint HELPERS = THREADS / kRows;  // threads that share a row's groups
const uint VECTORS = STEP / 8;
const uint STRIDE = VECTORS + 1;  // padded against bank conflicts
const uint LOADS = (TOKENS * VECTORS + THREADS - 1) / THREADS;
const uint OUT_STRIDE = kRows / 4 + 1;
const uint OPERAND_VECTORS = (kRows + TOKENS) * STRIDE;
const uint OUT_VECTORS = TOKEN_SPLITS * M * OUT_STRIDE;

// The weights and then the activations; at the end, a part of the results.
shared uvec4 tile[OPERAND_VECTORS > OUT_VECTORS ? OPERAND_VECTORS : OUT_VECTORS];

// Dequantizes eight codes. The bits 0x64 above a byte make the FP16 number 1024 + byte.
uvec4 to_fp16(uvec2 codes, float scale, float least) {
  if (SIGNED_CODES) codes ^= 0x80808080U;
  const uvec4 pairs =
      (uvec4(codes.x, codes.x >> 8, codes.y, codes.y >> 8) & 0x00FF00FFU) | 0x64006400U;
  const f16vec2 zero = f16vec2(1024 + (SIGNED_CODES ? 128 : ZERO));
  uvec4 result;
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    precise f16vec2 code = unpackFloat2x16(pairs[i]) - zero;
    result[i] = packFloat2x16(HAS_LEAST ? fma(code, f16vec2(scale), f16vec2(least))
                                        : code * f16vec2(scale));
  }
  return result;
}

void stage_group(uint at, Chunk chunk, const uint g) {
  const Group w = decode(chunk, g, args.table, false);
  tile[at] = to_fp16(w.low.xy, w.scale.x, w.least.x);
  tile[at + 1] = to_fp16(w.low.zw, w.scale.x, w.least.x);
  tile[at + 2] = to_fp16(w.high.xy, w.scale.y, w.least.y);
  tile[at + 3] = to_fp16(w.high.zw, w.scale.y, w.least.y);
}

void stage_floats(uint at, uint64_t row, uint column) {
  const bool within = column < COLUMNS;
  UNROLL_ON_HARDWARE(i, 4) {
    const f16vec4 a = f16vec4(float_weights(row, (within ? column : 0) + 8 * i));
    const f16vec4 b = f16vec4(float_weights(row, (within ? column : 0) + 8 * i + 4));
    const uvec4 pairs =
        uvec4(packFloat2x16(a.xz), packFloat2x16(a.yw), packFloat2x16(b.xz), packFloat2x16(b.yw));
    tile[at + i] = within ? pairs : uvec4(0);
  }
}

// The segment and the row there of one of the workgroup's 128 rows. If gated, the first 64 are
// gate's and the rest up's.
uvec2 find_row(uint row) {
  if (GATED) return uvec2(row / 64, gl_WorkGroupID.y * 64 + row % 64);
  return find_block(gl_WorkGroupID.y, kRows) + uvec2(0, row);
}

vec4 scaled4(Segment segment, uint row, uint at, float factor) {
  const vec4 sums = uintBitsToFloat(tile[at]) * factor * segment.scale;
  return HAS(kBiased) && segment.bias != 0 ? sums + load4(segment.bias + row) : sums;
}

// Writes the results that are in `tile`: matrix `pass` of each subgroup's tokens.
void write_results(Jobs jobs, uint pass) {
  const uint vectors = GATED ? kRows / 8 : kRows / 4;
  const uvec2 found = find_row(THREAD % vectors * 4);
  const Segment segment = segment_at(found.x);
  if (found.y >= segment.rows) return;
  [[dont_unroll]] for (uint line = THREAD / vectors; line < TOKEN_SPLITS * M;
                       line += THREADS / vectors) {
    const uint token = (line / M * TOKEN_MATRICES + pass) * M + line % M;
    if (token >= jobs.count) continue;
    const uint job = job_at(jobs, token);
    const float factor = load(args.factors + input_row(job));
    const uint staged = line * OUT_STRIDE + THREAD % vectors;
    const uint at = job * stride_of(segment.rows) + found.y;
    vec4 values = scaled4(segment, found.y, staged, factor);
    if (GATED) {
      [[unroll]] for (uint i = 0; i < 4; ++i)
        values[i] = activate(ACTIVATION, values[i]);
      values *= scaled4(args.second, found.y, staged + vectors, factor);
    }
    if (HAS(kResidual)) values += load4(args.residual + at);
    store4(segment.to + at, values);
  }
}

void main() {
  const Jobs jobs = find_jobs(gl_WorkGroupID.x);
  if (jobs.count == 0) return;
  const uvec2 found = find_row(THREAD % kRows);
  const Segment segment = segment_at(found.x);
  const uint row = min(found.y, segment.rows - 1);
  const uint64_t weights = tile_at(segment, jobs.part, row);
  const uint first_token = gl_SubgroupID / ROW_SPLITS * TOKEN_MATRICES * M;
  const uint first_row = gl_SubgroupID % ROW_SPLITS * ROW_MATRICES * N;

  uint inputs[LOADS];
  uvec4 coming[LOADS];
  [[unroll]] for (uint i = 0; i < LOADS; ++i) {
    const uint job = job_at(jobs, (i * THREADS + THREAD) / VECTORS);
    inputs[i] = args.from + input_row(job) * CHUNKS * (kChunk / 2) + THREAD % VECTORS * 4;
    coming[i] = In4(address(inputs[i])).v;
  }
  Chunk held;
  if (!IS_FLOAT) held = fetch(weights, row % kTile, 0);

  MatrixC sums[TOKEN_MATRICES * ROW_MATRICES];
  [[unroll]] for (uint i = 0; i < TOKEN_MATRICES * ROW_MATRICES; ++i)
    sums[i] = MatrixC(0);

  [[dont_unroll]] for (uint chunk = 0; chunk < CHUNKS; ++chunk) {
    UNROLL_ON_HARDWARE(step, kChunk / STEP) {
      const uint column = step * STEP;
      [[unroll]] for (uint g = 0; g < 4; ++g) {
        const uint at = THREAD % kRows * STRIDE + 4 * g % VECTORS;
        if (g * 32 / STEP != step || (HELPERS > 1 && g % HELPERS != THREAD / kRows)) continue;
        if (IS_FLOAT) {
          stage_floats(at, float_row(weights, COLUMNS, row % kTile), chunk * kChunk + 32 * g);
        } else {
          stage_group(at, held, g);
        }
      }
      const uint next = min(chunk * kChunk + column + STEP, CHUNKS * kChunk - STEP);
      [[unroll]] for (uint i = 0; i < LOADS; ++i) {
        const uint token = (i * THREADS + THREAD) / VECTORS;
        if (LOADS * THREADS == TOKENS * VECTORS || token < TOKENS)
          tile[(kRows + token) * STRIDE + THREAD % VECTORS] = coming[i];
        coming[i] = In4(address(inputs[i] + next / 2)).v;
      }
      if (!IS_FLOAT && column + STEP == kChunk) held = fetch(weights, row % kTile, next / kChunk);
      barrier();
      UNROLL_ON_HARDWARE(k, STEP / K) {
        MatrixB b[ROW_MATRICES];
        [[unroll]] for (uint r = 0; r < ROW_MATRICES; ++r)
          coopMatLoad(b[r], tile, (first_row + r * N) * STRIDE + k * K / 8, STRIDE, COLUMN_MAJOR);
        [[unroll]] for (uint t = 0; t < TOKEN_MATRICES; ++t) {
          const uint line = kRows + first_token + t * M;
          MatrixA a;
          coopMatLoad(a, tile, line * STRIDE + k * K / 8, STRIDE, ROW_MAJOR);
          [[unroll]] for (uint r = 0; r < ROW_MATRICES; ++r)
            sums[t * ROW_MATRICES + r] = coopMatMulAdd(a, b[r], sums[t * ROW_MATRICES + r]);
        }
      }
      barrier();
    }
  }

  [[unroll]] for (uint t = 0; t < TOKEN_MATRICES; ++t) {
    [[unroll]] for (uint r = 0; r < ROW_MATRICES; ++r) {
      const uint at = gl_SubgroupID / ROW_SPLITS * M * OUT_STRIDE + (first_row + r * N) / 4;
      coopMatStore(sums[t * ROW_MATRICES + r], tile, at, OUT_STRIDE, ROW_MAJOR);
    }
    barrier();
    write_results(jobs, t);
    barrier();
  }
}
