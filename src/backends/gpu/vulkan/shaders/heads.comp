#version 460
// Applies per-head norms and RoPE. It writes keys and values to the KV cache, and queries to `to`:
// as floats for the op Rope, or as FP16 times the softmax scale for flash_attention.comp. Any of
// the three may be absent. A subgroup takes a head. Grid: rows, runs of heads.

#define ARGS AttentionArgs
#include "common.glsl"
#include "kv_cache.glsl"
#include "heads.glsl"

layout(constant_id = 13) const bool FP16_QUERIES = false;

void main() {
  const uint row = gl_WorkGroupID.x;
  if (row >= word(kStepAt)) return;
  const uint slot = THREAD / SUBGROUP;
  const uint first_key = args.queries.at != 0 ? HEADS : 0;
  const uint first_value = first_key + (args.keys.at != 0 ? KV_HEADS : 0);
  const uint index = gl_WorkGroupID.y * SUBGROUPS + slot;
  if (index >= first_value + (args.values.at != 0 ? KV_HEADS : 0)) return;
  const uint kind = index < first_key ? kQuery : index < first_value ? kKey : kValue;
  const uint head = index - (kind == kQuery ? 0 : kind == kKey ? first_key : first_value);
  prepare_head(slot, kind, row, head, row_info(row, kPosition), row_info(row, kFirstPage));
  if (kind != kQuery) return;
  sync_subgroup();
  const uint first = row * stride_of(HEADS * HEAD_SIZE) + head * HEAD_SIZE;
  for (uint vector = LANE; vector < HEAD_VECTORS; vector += SUBGROUP) {
    const vec4 x = staged[slot * HEAD_VECTORS + vector];
    if (FP16_QUERIES) {
      At2(address(args.to + first / 2 + 2 * vector)).v =
          uvec2(to_halves(x.xy * args.scale), to_halves(x.zw * args.scale));
    } else {
      [[unroll]] for (uint i = 0; i < 4; ++i) {
        if (4 * vector + i < HEAD_SIZE) store(args.to + first + 4 * vector + i, x[i]);
      }
    }
  }
}
