#version 460
// Quantized weights times int8 activations, by integer dot products: decode, small batches, and
// prefill on a device without cooperative matrices.
//
// A thread owns one row of a tile, so all lanes of a tile read the same activations and nothing
// depends on the subgroup's size. SLICES threads share a row's chunks, and add their sums in shared
// memory in a fixed order. Grid: blocks of tiles, which a workgroup strides over; tiles of jobs.

#define ARGS MatmulArgs
#include "common.glsl"
#include "int8.glsl"
#include "weights.glsl"
#include "jobs.glsl"

layout(constant_id = 11) const uint SLICES = 1;
layout(constant_id = 12) const uint DEPTH = 1;  // chunks of a row that a thread has in flight
layout(constant_id = 13) const uint OWN = 1;    // tiles of a thread, which share loads of the input
// Whether the input is one row of floats, which the workgroup norms and quantizes into shared
// memory. Otherwise prepare.comp has quantized it.
layout(constant_id = 14) const bool FUSED = false;
// Whether all threads first load the quantized input together, which brings it to the core's cache.
layout(constant_id = 15) const bool PREFETCH = false;
// Groups that are decoded before any is multiplied. With 4, each token's chunk is read in one go,
// which suits AMD's scalar registers.
layout(constant_id = 16) const uint GROUPS = 1;
const uint RUNS = THREADS / kTile;
const uint TILES = RUNS / SLICES * OWN;
const uint PIECES = CHUNKS * 16;  // of eight columns
const uint ROUNDS = (PIECES + THREADS - 1) / THREADS;
const uint TOGETHER = ROUNDS < 5 ? ROUNDS : 3;  // rounds whose loads are in flight together

shared uvec4 staged_codes[FUSED ? CHUNKS * 8 : 1];
shared vec2 staged_scales[FUSED ? CHUNKS * 4 : 1];
shared float squares[SUBGROUPS];
shared float sums[TOKENS * OWN * THREADS];  // [token][tile][slice][row]

vec4 load_columns(uint row, uint column) {
  if (COLUMNS % kChunk == 0) return load4(row + column);
  return load4_within(row, column, COLUMNS);
}

// Quantizes the input times the norm's weights, and leaves its sums of squares for the epilogue.
void stage_input(uint row) {
  float square = 0;
  [[dont_unroll]] for (uint first = 0; first < PIECES; first += TOGETHER * THREADS) {
    vec4 values[TOGETHER][4];
    [[unroll]] for (uint i = 0; i < 2 * TOGETHER; ++i) {
      const uint piece = first + i / 2 * THREADS + THREAD;
      const uint column = min(piece, PIECES - 1) * 8 + i % 2 * 4;
      const vec4 x = load_columns(row, column);
      square += piece < PIECES ? dot(x, x) : 0;
      values[i / 2][i % 2] = HAS(kNormed) ? x * load_columns(args.norm, column) : x;
    }
    [[unroll]] for (uint i = 0; i < TOGETHER; ++i) {
      const uint piece = first + i * THREADS + THREAD;
      vec2 scales;
      const uvec4 codes = quantize(values[i], 2, scales);
      if (piece >= PIECES) continue;
      staged_codes[piece / 2][piece % 2 * 2] = codes.x;
      staged_codes[piece / 2][piece % 2 * 2 + 1] = codes.y;
      if (piece % 4 == 0) staged_scales[piece / 4] = scales;
    }
  }
  if (HAS(kNormed)) {
    square = subgroupAdd(square);
    if (LANE == 0) squares[THREAD / SUBGROUP] = square;
  }
  barrier();
}

float norm_factor() {
  if (!FUSED || !HAS(kNormed)) return 1;
  float square = 0;
  UNROLL_ON_HARDWARE(i, SUBGROUPS) square += squares[i];
  return inversesqrt(square / COLUMNS + args.epsilon);
}

uint64_t tiles[OWN];
Chunk held[DEPTH * OWN];
uint64_t inputs[TOKENS];
float totals[TOKENS * OWN];

void prefetch_inputs() {
  const uint kSectors = CHUNKS * kChunkVectors / 2;
  uint touched = 0;
  [[unroll]] for (uint first = 0; first < kSectors; first += THREADS) {
    [[unroll]] for (uint t = 0; t < TOKENS; ++t)
      touched |= In1(inputs[t] + min(first + THREAD, kSectors - 1) * 32).v;
  }
  sums[THREAD] = uintBitsToFloat(touched);  // so that the loads are kept
  barrier();
}

void find_tiles(uint block, uint part) {
  [[unroll]] for (uint r = 0; r < OWN; ++r) {
    const uvec2 found = find_block(min(block + r, count_blocks(kTile) - 1), kTile);
    tiles[r] = tile_at(segment_at(found.x), part, found.y);
  }
}

void fetch_chunks(uint first) {
  [[unroll]] for (uint i = 0; i < DEPTH * OWN; ++i)
    held[i] = fetch(tiles[i % OWN], THREAD % kTile, min(first + i / OWN * SLICES, CHUNKS - 1));
}

// Dot products start from these bits, so that one subtraction makes them a float.
const int kFloatBias = 0x4B400000;
float biased_float(int sum) { return intBitsToFloat(sum) - 12582912.0; }

// Adds a group's product to `total`. `x` is the activations' scale and sum.
float add_product(float total, Group w, uvec4 low, uvec4 high, vec2 x) {
  const vec2 scale = w.scale / w.boost;
  const vec2 offset = ZERO == 0 ? w.least : w.scale * -float(ZERO);
  const int first = dot16(w.low, low, kFloatBias);
  float product = scale.y * biased_float(dot16(w.high, high, TWO_SCALES ? kFloatBias : first));
  if (TWO_SCALES) product += scale.x * biased_float(first);
  if (!HAS_LEAST && ZERO == 0) return fma(product, x.x, total);
  if (TWO_SCALES)
    product += (offset.x - offset.y) * biased_float(dot16(low, uvec4(kOnes), kFloatBias));
  return fma(offset.y, x.y, fma(product, x.x, total));
}

void multiply(const uint depth, uint chunk) {
  [[unroll]] for (uint first = 0; first < 4; first += GROUPS) {
    Group w[GROUPS * OWN];
    [[unroll]] for (uint i = 0; i < GROUPS * OWN; ++i)
      w[i] = decode(held[depth * OWN + i % OWN], first + i / OWN, args.table, true);
    [[unroll]] for (uint i = 0; i < TOKENS * GROUPS; ++i) {
      const uint t = i / GROUPS;
      const uint g = first + i % GROUPS;
      const uint64_t at = inputs[t] + chunk * (kChunkVectors * 16);
      const uvec4 low = FUSED ? staged_codes[chunk * 8 + 2 * g] : In4(at + 32 * g).v;
      const uvec4 high = FUSED ? staged_codes[chunk * 8 + 2 * g + 1] : In4(at + 32 * g + 16).v;
      const vec2 x =
          FUSED ? staged_scales[chunk * 4 + g] : uintBitsToFloat(In2(at + kChunk + 8 * g).v);
      [[unroll]] for (uint r = 0; r < OWN; ++r) {
        const uint total = t * OWN + r;
        totals[total] = add_product(totals[total], w[i % GROUPS * OWN + r], low, high, x);
      }
    }
  }
}

// Each run of 32 threads adds up the slices of some tiles and tokens, and writes the outputs.
void write_outputs(Jobs jobs, uint first_block, uint run, float first_residual) {
  const uint kStep = GATED ? 2 : 1;
  for (uint item = run * kStep; item < TILES * jobs.count; item += RUNS * kStep) {
    const uvec2 found = find_block(first_block + item % TILES, kTile);
    const Segment segment = segment_at(found.x);
    const uint row = found.y + THREAD % kTile;
    if (row >= segment.rows) continue;
    const uint at = item * SLICES * kTile + THREAD % kTile;
    vec2 sum = vec2(0);
    UNROLL_ON_HARDWARE(i, SLICES) {
      sum.x += sums[at + i * kTile];
      if (GATED) sum.y += sums[at + (SLICES + i) * kTile];
    }
    sum *= norm_factor();
    const uint job = job_at(jobs, item / TILES);
    finish(segment, job, row, sum.x, sum.y, item == run ? first_residual : residual_of(job, row));
  }
}

void main() {
  const Jobs jobs = find_jobs(gl_WorkGroupID.y);
  if (jobs.count == 0) return;
  // The broadcast tells the compiler that the addresses of activations are uniform.
  const uint run = SUBGROUP <= kTile ? subgroupBroadcastFirst(THREAD / kTile) : THREAD / kTile;
  const uint slice = run % SLICES;
  const uint own = run / SLICES * OWN;
  const uint stride = gl_NumWorkGroups.x * TILES;
  uint first = gl_WorkGroupID.x * TILES;

  // The first weights are on their way while the input is quantized.
  find_tiles(first + own, jobs.part);
  fetch_chunks(slice);
  if (FUSED) {
    stage_input(args.from + input_row(jobs.first) * stride_of(COLUMNS));
  } else {
    [[unroll]] for (uint t = 0; t < TOKENS; ++t)
      inputs[t] = address(args.from + input_row(job_at(jobs, t)) * CHUNKS * kChunkVectors * 4);
  }
  if (PREFETCH) prefetch_inputs();

  for (;; first += stride) {
    const bool last = first + stride >= count_blocks(kTile);
    const float residual =
        residual_of(job_at(jobs, run / TILES), (first + run % TILES) * kTile + THREAD % kTile);
    [[unroll]] for (uint i = 0; i < TOKENS * OWN; ++i)
      totals[i] = 0;
    [[dont_unroll]] for (uint base = 0; base < CHUNKS; base += SLICES * DEPTH) {
      [[unroll]] for (uint i = 0; i < DEPTH; ++i) {
        const uint chunk = base + i * SLICES + slice;
        if (CHUNKS % (SLICES * DEPTH) == 0 || chunk < CHUNKS) multiply(i, chunk);
      }
      uint next = base + SLICES * DEPTH;
      if (next >= CHUNKS) {
        if (last) break;
        next = 0;
        find_tiles(first + stride + own, jobs.part);
      }
      fetch_chunks(next + slice);
    }
    [[unroll]] for (uint i = 0; i < TOKENS * OWN; ++i)
      sums[((i / OWN * TILES + own + i % OWN) * SLICES + slice) * kTile + THREAD % kTile] =
          totals[i];
    barrier();
    write_outputs(jobs, first, run, residual);
    if (last) break;
    barrier();
  }
}
