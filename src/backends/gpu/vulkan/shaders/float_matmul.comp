#version 460
// F32, F16 or BF16 weights times float activations, in FP32 throughout, with an optional RMS norm.
// It serves routers at any batch size, and other float weights where gemm.comp does not.
//
// LANES threads share the columns of four rows (or two of gate and two of up) and TOKENS jobs.
// Grid: blocks of rows, which a workgroup strides over; tiles of jobs.

#define ARGS MatmulArgs
#include "common.glsl"
#include "weights.glsl"
#include "jobs.glsl"

layout(constant_id = 11) const uint LANES = 8;  // a power of two
const uint TEAMS = THREADS / LANES;
const uint SHUFFLED = LANES < SUBGROUP ? LANES : SUBGROUP;
const uint PIECES = LANES / SHUFFLED;

// For each team, token and piece: the four dot products, and the sum of the input's squares.
shared vec4 sums[TEAMS * TOKENS * PIECES];
shared float squares[TEAMS * TOKENS * PIECES];

void main() {
  const Jobs jobs = find_jobs(gl_WorkGroupID.y);
  if (jobs.count == 0) return;
  const uint team = THREAD / LANES;
  const uint lane = THREAD % LANES;
  const uint blocks = count_blocks(2);
  uint inputs[TOKENS];
  [[unroll]] for (uint t = 0; t < TOKENS; ++t)
    inputs[t] = args.from + input_row(job_at(jobs, t)) * stride_of(COLUMNS);

  for (uint first = gl_WorkGroupID.x * TEAMS * 2; first < blocks;
       first += gl_NumWorkGroups.x * TEAMS * 2) {
    uint64_t rows[4];
    [[unroll]] for (uint r = 0; r < 4; ++r) {
      const uvec2 found = find_block(min(first + team * 2 + r / 2, blocks - 1), 2);
      const Segment segment = segment_at(found.x);
      rows[r] = float_row(tile_at(segment, jobs.part, 0), COLUMNS, found.y + r % 2);
    }
    vec4 totals[TOKENS];
    float square[TOKENS];
    [[unroll]] for (uint t = 0; t < TOKENS; ++t)
      totals[t] = vec4(0), square[t] = 0;
    for (uint column = lane * 4; column < COLUMNS; column += LANES * 4) {
      mat4 weights;
      [[unroll]] for (uint r = 0; r < 4; ++r)
        weights[r] = float_weights(rows[r], column);
      const vec4 norm = HAS(kNormed) ? load4(args.norm + column) : vec4(1);
      [[unroll]] for (uint t = 0; t < TOKENS; ++t) {
        const vec4 x = load4_within(inputs[t], column, COLUMNS);
        square[t] += dot(x, x);
        totals[t] += (x * norm) * weights;
      }
    }
    [[unroll]] for (uint t = 0; t < TOKENS; ++t) {
      [[unroll]] for (uint r = 0; r < 4; ++r)
        totals[t][r] = lane_sum(totals[t][r], SHUFFLED);
      square[t] = lane_sum(square[t], SHUFFLED);
      const uint at = (team * TOKENS + t) * PIECES + lane / SHUFFLED;
      if (lane % SHUFFLED == 0) sums[at] = totals[t], squares[at] = square[t];
    }
    barrier();
    for (uint i = lane; i < 4 * jobs.count; i += LANES) {
      const uint t = i / 4;
      const uint r = i % 4;
      vec4 sum = vec4(0);
      float total = 0;
      UNROLL_ON_HARDWARE(piece, PIECES) {
        sum += sums[(team * TOKENS + t) * PIECES + piece];
        total += squares[(team * TOKENS + t) * PIECES + piece];
      }
      if (HAS(kNormed)) sum *= inversesqrt(total / COLUMNS + args.epsilon);
      const uvec2 found = find_block(first + team * 2 + r / 2, 2);
      const Segment segment = segment_at(found.x);
      const uint row = found.y + r % 2;
      const vec2 pair = r % 2 == 0 ? sum.xz : sum.yw;
      if (row < segment.rows && !(GATED && found.x == 1))
        finish(segment, job_at(jobs, t), row, r < 2 ? pair.x : pair.y, pair.y,
               residual_of(job_at(jobs, t), row));
    }
    barrier();
  }
}
