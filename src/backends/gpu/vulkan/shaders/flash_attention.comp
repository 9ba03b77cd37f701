#version 460
// Prefill attention on cooperative matrices. A subgroup takes M rows of one head, and the workgroup
// stages one page of keys and values at a time in shared memory. A matrix's elements have no known
// place, so the scores pass through shared memory for the online softmax.
//
// A head wider than 128 is taken in slices: keys one after another, and values by workgroups of
// their own. heads.comp has left FP16 queries, already scaled, at `queries.at`.
// Grid: blocks of rows, then slices of values; heads; runs of rows.

#define ARGS AttentionArgs
#include "common.glsl"
#include "matrix.glsl"
#include "kv_cache.glsl"

layout(constant_id = 9) const uint KEY_SLICE = 128;
layout(constant_id = 10) const uint VALUE_SLICE = 128;
// Whether the queries stay in registers. It needs KEY_SLICE to be the whole head.
layout(constant_id = 11) const bool KEEPS_QUERY = false;
const uint ROWS = SUBGROUPS * M;
const uint VALUE_SLICES = (VALUE_SIZE + VALUE_SLICE - 1) / VALUE_SLICE;
const uint ROW_LANES = SUBGROUP / M;        // lanes that share a row's softmax
const uint OWN = kPage / 4 / ROW_LANES;     // a lane's vectors of four scores
const uint KEY_STRIDE = KEY_SLICE / 8 + 1;  // strides are padded against bank conflicts
const uint VALUE_STRIDE = VALUE_SLICE / 8 + 1;
const uint kScoreStride = kPage / 4 + 1;
const uint kWeightStride = kPage / 8 + 1;

layout(buffer_reference, buffer_reference_align = 16) readonly buffer Queries { uvec4 v[]; };

shared uvec4 keys[kPage * KEY_STRIDE];
shared uvec4 values[kPage * VALUE_STRIDE];
shared uvec4 scores[ROWS * kScoreStride];
shared uvec4 weights[ROWS * kWeightStride];
shared float fades[ROWS];

// Loads eight dimensions as FP16. Tokens that no row sees may hold NaN, so they give zeros.
uvec4 load_fp16(uint64_t block, const uint bits, uint octet, uint token, bool seen) {
  uvec4 piece = load_piece(block, bits, octet, token);
  if (bits < 16) {
    const f16vec4 a = f16vec4(decode_piece(piece, bits, 0));
    const f16vec4 b = f16vec4(decode_piece(piece, bits, 1));
    piece =
        uvec4(packFloat2x16(a.xy), packFloat2x16(a.zw), packFloat2x16(b.xy), packFloat2x16(b.zw));
  }
  return seen ? piece : uvec4(0);
}

void main() {
  const uvec4 run = run_at(args.runs, gl_WorkGroupID.z);  // row, rows, position, first page
  const uint skipped = gl_WorkGroupID.x / VALUE_SLICES * ROWS;
  if (skipped >= run.y) return;
  const uint first_dimension = gl_WorkGroupID.x % VALUE_SLICES * VALUE_SLICE;
  const uint head = gl_WorkGroupID.y;
  const uint kv_head = head / (HEADS / KV_HEADS);
  const uint rows = min(ROWS, run.y - skipped);
  const uint sequence_end = row_info(run.x, kEnd);
  const uint begin = visible(run.z + skipped, sequence_end).x;
  const uint end = visible(run.z + skipped + rows - 1, sequence_end).y;
  const uint first_row = gl_SubgroupID * M;
  const uint row = first_row + gl_SubgroupInvocationID % M;
  const uint part = gl_SubgroupInvocationID / M;
  const uvec2 range = visible(run.z + skipped + min(row, rows - 1), sequence_end);
  Queries queries = Queries(
      address(args.queries.at + ((run.x + skipped + first_row) * HEADS + head) * (HEAD_SIZE / 2)));

  MatrixA query[KEY_SLICE / K];
  if (KEEPS_QUERY) {
    [[unroll]] for (uint k = 0; k < KEY_SLICE / K; ++k)
      coopMatLoad(query[k], queries.v, k * K / 8, HEADS * HEAD_SIZE / 8, ROW_MAJOR);
  }
  MatrixC sums[VALUE_SLICE / N];
  [[unroll]] for (uint i = 0; i < VALUE_SLICE / N; ++i)
    sums[i] = MatrixC(0);
  float top = kMasked;
  float total = 0;

  uint next_page = page_of(run.w, begin);
  [[dont_unroll]] for (uint base = begin / kPage * kPage; base < end; base += kPage) {
    const uint64_t key_block = block_at(args.key_cache, KEY_BITS, next_page, kv_head);
    const uint64_t value_block = block_at(args.value_cache, VALUE_BITS, next_page, kv_head);
    next_page = page_of(run.w, min(base + kPage, end - 1));
    const uint token = THREAD % kPage;
    const bool seen = base + token >= begin && base + token < end;
    MatrixC products[kPage / N];
    [[unroll]] for (uint i = 0; i < kPage / N; ++i)
      products[i] = MatrixC(0);

    [[dont_unroll]] for (uint slice = 0; slice < HEAD_SIZE; slice += KEY_SLICE) {
      const uint kStride = THREADS / kPage;
      uvec4 new_keys[(KEY_SLICE / 8 + kStride - 1) / kStride];
      uvec4 new_values[(VALUE_SLICE / 8 + kStride - 1) / kStride];
      [[unroll]] for (uint i = 0; i * kStride < KEY_SLICE / 8; ++i) {
        const uint octet = min(i * kStride + THREAD / kPage, KEY_SLICE / 8 - 1);
        new_keys[i] = load_fp16(key_block, KEY_BITS, slice / 8 + octet, token, seen);
      }
      [[unroll]] for (uint i = 0; i * kStride < VALUE_SLICE / 8; ++i) {
        const uint octet = min(i * kStride + THREAD / kPage, VALUE_SLICE / 8 - 1);
        if (slice == 0)
          new_values[i] =
              load_fp16(value_block, VALUE_BITS, first_dimension / 8 + octet, token, seen);
      }
      barrier();
      [[unroll]] for (uint i = 0; i * kStride < KEY_SLICE / 8; ++i) {
        const uint octet = i * kStride + THREAD / kPage;
        if (octet < KEY_SLICE / 8) keys[token * KEY_STRIDE + octet] = new_keys[i];
      }
      [[unroll]] for (uint i = 0; i * kStride < VALUE_SLICE / 8; ++i) {
        const uint octet = i * kStride + THREAD / kPage;
        if (slice == 0 && octet < VALUE_SLICE / 8)
          values[token * VALUE_STRIDE + octet] = new_values[i];
      }
      barrier();
      UNROLL_ON_HARDWARE(k, KEY_SLICE / K) {
        const uint kept = KEEPS_QUERY ? k : 0;
        if (!KEEPS_QUERY)
          coopMatLoad(query[kept], queries.v, (slice + k * K) / 8, HEADS * HEAD_SIZE / 8,
                      ROW_MAJOR);
        [[unroll]] for (uint i = 0; i < kPage / N; ++i) {
          MatrixB key;
          coopMatLoad(key, keys, i * N * KEY_STRIDE + k * K / 8, KEY_STRIDE, COLUMN_MAJOR);
          products[i] = coopMatMulAdd(query[kept], key, products[i]);
        }
      }
    }
    [[unroll]] for (uint i = 0; i < kPage / N; ++i)
      coopMatStore(products[i], scores, first_row * kScoreStride + i * N / 4, kScoreStride,
                   ROW_MAJOR);
    sync_subgroup();

    vec4 own[OWN];
    float greatest = kMasked;
    [[unroll]] for (uint i = 0; i < OWN; ++i) {
      own[i] = uintBitsToFloat(scores[row * kScoreStride + part * OWN + i]);
      if (args.cap != 0)
        own[i] = vec4(capped(own[i].x), capped(own[i].y), capped(own[i].z), capped(own[i].w));
      const uvec4 positions = base + (part * OWN + i) * 4 + uvec4(0, 1, 2, 3);
      own[i] =
          mix(vec4(2 * kMasked), own[i], lessThan(positions - range.x, uvec4(range.y - range.x)));
      greatest = max(max(greatest, max(own[i].x, own[i].y)), max(own[i].z, own[i].w));
    }
    [[unroll]] for (uint apart = M; apart < SUBGROUP; apart *= 2)
      greatest = max(greatest, subgroupShuffleXor(greatest, apart));
    // FP16 has room for weights up to 256, so the sums are rescaled only when a maximum grows more.
    const bool grows = greatest > top + 8;
    const float fade = grows ? exp2(top - greatest) : 1;
    if (grows) top = greatest;
    total *= fade;
    if (part == 0) fades[row] = fade;
    [[unroll]] for (uint i = 0; i < OWN; i += 2) {
      const vec4 a = exp2(own[i] - top);
      const vec4 b = exp2(own[i + 1] - top);
      total += dot(a + b, vec4(1));
      weights[row * kWeightStride + (part * OWN + i) / 2] =
          uvec4(packFloat2x16(f16vec2(a.xy)), packFloat2x16(f16vec2(a.zw)),
                packFloat2x16(f16vec2(b.xy)), packFloat2x16(f16vec2(b.zw)));
    }
    sync_subgroup();
    if (subgroupAny(grows)) {
      MatrixC factors;
      coopMatLoad(factors, fades, first_row, 0, COLUMN_MAJOR);
      [[unroll]] for (uint i = 0; i < VALUE_SLICE / N; ++i)
        sums[i] = sums[i] * factors;
    }
    UNROLL_ON_HARDWARE(step, kPage / K) {
      const uint k = step * K;
      MatrixA weight;
      coopMatLoad(weight, weights, first_row * kWeightStride + k / 8, kWeightStride, ROW_MAJOR);
      [[unroll]] for (uint i = 0; i < VALUE_SLICE / N; ++i) {
        MatrixB value;
        coopMatLoad(value, values, k * VALUE_STRIDE + i * N / 8, VALUE_STRIDE, ROW_MAJOR);
        sums[i] = coopMatMulAdd(weight, value, sums[i]);
      }
    }
  }

  [[unroll]] for (uint apart = M; apart < SUBGROUP; apart *= 2)
    total += subgroupShuffleXor(total, apart);
  [[unroll]] for (uint i = 0; i < VALUE_SLICE / N; ++i) {
    sync_subgroup();
    coopMatStore(sums[i], scores, first_row * kScoreStride, kScoreStride, ROW_MAJOR);
    sync_subgroup();
    [[dont_unroll]] for (uint vector = part; vector < N / 4 && row < rows; vector += ROW_LANES) {
      write_output(run.x + skipped + row, head, first_dimension + i * N + 4 * vector,
                   uintBitsToFloat(scores[row * kScoreStride + vector]) / total);
    }
  }
}
