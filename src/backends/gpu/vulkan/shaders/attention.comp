#version 460
// Attention in FP32 without cooperative matrices: decode, and prefill on devices that lack them.
//
// A workgroup takes BLOCK_HEADS query heads of one KV head, for BLOCK_ROWS rows, and walks the KV
// cache 256 tokens at a time with an online softmax. For the scores a thread takes a token; for the
// weighted values it takes eight dimensions and every SLICES-th token. It prepares its own queries.
// Grid: blocks of heads; runs of rows; splits of the context or, with several rows, blocks of rows.

#define ARGS AttentionArgs
#include "common.glsl"
#include "kv_cache.glsl"
#include "heads.glsl"

layout(constant_id = 13) const uint BLOCK_HEADS = 1;
layout(constant_id = 14) const uint BLOCK_ROWS = 1;
layout(constant_id = 15) const uint SLICES = 8;  // a power of two, at most SUBGROUP
layout(constant_id = 16) const uint BATCH = 2;   // loads in flight; it divides HEAD_SIZE / 8
// Whether it also writes the row's key and value to the KV cache. Workgroups that share a KV head
// each write the same bytes, so none waits for another.
layout(constant_id = 17) const bool WRITES = false;
layout(constant_id = 18) const bool PREFETCH = false;
const uint QUERIES = BLOCK_HEADS * BLOCK_ROWS;
const uint GROUP = HEADS / KV_HEADS;
const uint HEAD_BLOCKS = (GROUP + BLOCK_HEADS - 1) / BLOCK_HEADS;  // of a KV head
const uint VALUE_BATCH = BATCH < 4 ? BATCH : QUERIES == 1 ? 8 : 4;

shared float weights[QUERIES * THREADS];
shared float reduced[QUERIES * SUBGROUPS];
shared uint pages[THREADS / kPage];

float scores[QUERIES];
float tops[QUERIES];
float totals[QUERIES];
vec4 sums[2 * QUERIES];

void find_scores(uint64_t block, uint token) {
  [[unroll]] for (uint q = 0; q < QUERIES; ++q)
    scores[q] = 0;
  [[dont_unroll]] for (uint first = 0; first < HEAD_SIZE / 8; first += BATCH) {
    uvec4 pieces[BATCH];
    [[unroll]] for (uint i = 0; i < BATCH; ++i)
      pieces[i] = load_piece(block, KEY_BITS, first + i, token);
    [[unroll]] for (uint i = 0; i < 2 * BATCH; ++i) {
      const vec4 key = decode_piece(pieces[i / 2], KEY_BITS, i % 2);
      [[unroll]] for (uint q = 0; q < QUERIES; ++q)
        scores[q] += dot(key, staged[q * HEAD_VECTORS + 2 * first + i]);
    }
  }
}

// Adds the values of the tokens from `first` to `end`, counted within the block.
void add_values(uint kv_head, uint first, uint end) {
  const uint octet = THREAD / SLICES;
  if (octet * 8 >= VALUE_SIZE) return;
  [[dont_unroll]] for (uint base = first + THREAD % SLICES; base < end;
                       base += SLICES * VALUE_BATCH) {
    uvec4 pieces[VALUE_BATCH];
    [[unroll]] for (uint i = 0; i < VALUE_BATCH; ++i) {
      const uint token = min(base + i * SLICES, end - 1);
      const uint64_t block = block_at(args.value_cache, VALUE_BITS, pages[token / kPage], kv_head);
      pieces[i] = load_piece(block, VALUE_BITS, octet, token % kPage);
    }
    [[unroll]] for (uint i = 0; i < VALUE_BATCH; ++i) {
      const uint token = base + i * SLICES;
      const vec4 low = decode_piece(pieces[i], VALUE_BITS, 0);
      const vec4 high = decode_piece(pieces[i], VALUE_BITS, 1);
      [[unroll]] for (uint q = 0; q < QUERIES; ++q) {
        const float weight = token < end ? weights[q * THREADS + min(token, THREADS - 1)] : 0;
        sums[2 * q] += weight * low;
        sums[2 * q + 1] += weight * high;
      }
    }
  }
}

void main() {
  const uvec4 run = run_at(args.runs, gl_WorkGroupID.y);  // row, rows, position, first page
  const uint skipped = BLOCK_ROWS > 1 ? gl_WorkGroupID.z * BLOCK_ROWS : 0;
  if (skipped >= run.y) return;
  const uint row = run.x + skipped;
  const uint rows = min(BLOCK_ROWS, run.y - skipped);
  const uint position = run.z + skipped;
  const uint kv_head = gl_WorkGroupID.x / HEAD_BLOCKS;
  const uint first_head = kv_head * GROUP + gl_WorkGroupID.x % HEAD_BLOCKS * BLOCK_HEADS;
  const uint heads = min(BLOCK_HEADS, (kv_head + 1) * GROUP - first_head);
  const uint sequence_end = args.window == kBidirectional ? row_info(row, kEnd) : 0;
  uint begin = visible(position, sequence_end).x;
  uint end = visible(position + rows - 1, sequence_end).y;
  if (args.splits > 1) {
    const uint share = ceil_div(ceil_div(end, kPage) - begin / kPage, args.splits) * kPage;
    const uint first = begin / kPage * kPage + gl_WorkGroupID.z * share;
    begin = max(begin, first);
    end = min(end, first + share);
  }

  const uint first_base = begin / kPage * kPage;
  uint page = page_of(run.w, min(first_base + THREAD, end - 1));
  // The first keys and values are on their way to the caches while the heads are prepared.
  uint touched = 0;
  if (PREFETCH && (first_base + THREAD) / kPage * kPage < end) {
    [[unroll]] for (uint i = 0; i < HEAD_SIZE * KEY_BITS / 512; ++i)
      touched |=
          At1(block_at(args.key_cache, KEY_BITS, page, kv_head) + (i * kPage + THREAD % kPage) * 64)
              .v;
    [[unroll]] for (uint i = 0; i < HEAD_SIZE * VALUE_BITS / 512; ++i)
      touched |= At1(block_at(args.value_cache, VALUE_BITS, page, kv_head) +
                     (i * kPage + THREAD % kPage) * 64)
                     .v;
  }
  const bool writes = WRITES && begin <= position && position < end;
  for (uint slot = THREAD / SUBGROUP; slot < (writes ? SLOTS : QUERIES); slot += SUBGROUPS) {
    const uint kind = slot < QUERIES ? kQuery : kKey + slot - QUERIES;
    const uint later = min(slot / BLOCK_HEADS, rows - 1);
    const uint head = kind == kQuery ? first_head + min(slot % BLOCK_HEADS, heads - 1) : kv_head;
    prepare_head(slot, kind, row + later, head, position + later, run.w);
  }
  [[unroll]] for (uint q = 0; q < QUERIES; ++q) {
    tops[q] = kMasked;
    totals[q] = 0;
    sums[2 * q] = sums[2 * q + 1] = vec4(0);
  }
  if (PREFETCH) weights[THREAD] = uintBitsToFloat(touched);  // so that the loads are kept
  if (WRITES) groupMemoryBarrier();

  for (uint base = first_base; base < end; base += THREADS) {
    barrier();
    const uint token = base + THREAD;
    if (token >= begin && token < end)
      find_scores(block_at(args.key_cache, KEY_BITS, page, kv_head), token % kPage);
    if (THREAD % kPage == 0) pages[THREAD / kPage] = page;
    page = page_of(run.w, min(token + THREADS, end - 1));
    bool seen[QUERIES];
    [[unroll]] for (uint q = 0; q < QUERIES; ++q) {
      const uvec2 range = visible(position + q / BLOCK_HEADS, sequence_end);
      seen[q] = token >= max(begin, range.x) && token < min(end, range.y);
      scores[q] = seen[q] ? capped(scores[q] * args.scale) : kMasked;
      const float top = subgroupMax(scores[q]);
      if (LANE == 0) reduced[q * SUBGROUPS + THREAD / SUBGROUP] = top;
    }
    barrier();
    [[unroll]] for (uint q = 0; q < QUERIES; ++q) {
      float top = tops[q];
      UNROLL_ON_HARDWARE(i, SUBGROUPS) top = max(top, reduced[q * SUBGROUPS + i]);
      const float fade = exp2(tops[q] - top);
      const float weight = seen[q] ? exp2(scores[q] - top) : 0;
      weights[q * THREADS + THREAD] = weight;
      tops[q] = top;
      totals[q] = totals[q] * fade + weight;
      sums[2 * q] *= fade;
      sums[2 * q + 1] *= fade;
    }
    barrier();
    add_values(kv_head, max(begin, base) - base, min(end - base, THREADS));
  }

  [[unroll]] for (uint q = 0; q < QUERIES; ++q) {
    const float total = subgroupAdd(totals[q]);
    if (LANE == 0) reduced[q * SUBGROUPS + THREAD / SUBGROUP] = total;
    [[unroll]] for (uint i = 0; i < 8; ++i)
      sums[2 * q + i / 4][i % 4] = lane_sum(sums[2 * q + i / 4][i % 4], SLICES);
  }
  barrier();
  const uint which = THREAD % SLICES;  // the first two slices each write four dimensions
  const uint dimension = THREAD / SLICES * 8 + which * 4;
  if (which > 1 || dimension >= VALUE_SIZE) return;
  [[unroll]] for (uint q = 0; q < QUERIES; ++q) {
    if (q / BLOCK_HEADS >= rows || q % BLOCK_HEADS >= heads) continue;
    const uint head = first_head + q % BLOCK_HEADS;
    const vec4 values = which == 0 ? sums[2 * q] : sums[2 * q + 1];
    float total = 0;
    UNROLL_ON_HARDWARE(i, SUBGROUPS) total += reduced[q * SUBGROUPS + i];
    if (args.splits > 1) {
      const uint partial = (gl_WorkGroupID.y * HEADS + head) * args.splits + gl_WorkGroupID.z;
      const uint at = args.partials + partial * (VALUE_SIZE + 4);
      store4(at + dimension, values);
      if (THREAD == 0) store4(at + VALUE_SIZE, vec4(tops[q], total, 0, 0));
    } else {
      write_output(row + q / BLOCK_HEADS, head, dimension, values / total);
    }
  }
}
