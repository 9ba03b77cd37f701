// Turns attention and recurrent stages, which keep state between steps, into kernel launches.

#include <algorithm>
#include <numbers>

#include "backends/gpu/args/recurrent.h"
#include "backends/gpu/kv_transfer.h"
#include "backends/gpu/plan/launcher.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

HeadsArgs heads_args(const Launcher& to, int head_size, RopeId rope) {
  HeadsArgs args{.count = to.step<int>(offsetof(StepCounts, rows)),
                 .rows = to.step<RowInfo>(to.offsets.rows),
                 .head_size = head_size};
  if (rope != kNone) {
    const RopeTable& table = to.program.ropes[rope];
    args.rope = {reinterpret_cast<const float*>(to.loaded.weights + to.placement.ropes[rope]),
                 static_cast<int>(table.frequencies.size()),
                 table.pairing == RopeTable::Pairing::kHalves, table.magnitude};
  }
  return args;
}

HeadsArgs cache_args(const Launcher& to, CacheId id, RopeId rope = kNone) {
  const KvCache& cache = to.program.caches[id];
  HeadsArgs args = heads_args(to, cache.head_size, rope);
  args.pages = to.step<int>(to.offsets.pages) + (cache.window > 0 ? 1 : 0);
  args.planes = planes_of(cache);
  args.cache = to.loaded.caches + to.placement.caches[id];
  args.format = kv_format(cache, to.loaded.limits.cache_types);
  return args;
}

Floats columns_of(const Launcher& to, const Heads& heads) {
  const Floats whole = to.floats(heads.value);
  return {whole.data + heads.first, whole.stride};
}

void add_heads(Launcher& to, const HeadsArgs& args) {
  const int limit =
      ceil_div(args.queries.heads + args.keys.heads + args.values.heads, kAttentionWarps);
  const int parts = std::min(limit, ceil_div(8 * to.card.multiprocessors, to.bucket.rows));
  to.add({Kernel::kPrepareHeads, {to.bucket.rows, parts, 1}, kAttentionWarps * kLanes}, args);
}

void add_wide_attention(Launcher& to, int context, AttentionArgs args) {
  const Bucket& bucket = to.bucket;
  const int prefill_tokens = bucket.tiles > 0 ? std::max(1, bucket.rows - bucket.split_rows) : 0;
  const auto prefill = tile_wide_prefill(to.card, prefill_tokens, bucket.tiles, args);
  if (!prefill) return to.add(tile_wide_attention(to.card, bucket.rows, context, args), args);
  if (bucket.split_rows > 0) {
    args.runs = to.step<RowRun>(to.offsets.split_rows);
    to.add(tile_wide_attention(to.card, bucket.split_rows, context, args), args);
  }
  args.runs = to.step<RowRun>(to.offsets.tiles);
  to.add(*prefill, args);
}

void add_attention_kernels(Launcher& to, const Attention& op, const HeadsArgs& heads, bool fused) {
  const KvCache& cache = to.program.caches[op.cache];
  AttentionArgs args{.heads = heads,
                     .kv_heads = cache.kv_heads,
                     .value_size = cache.value_size(),
                     .window = cache.window,
                     .causal = op.causal,
                     .scale = op.scale * std::numbers::log2e_v<float>,
                     .cap = op.soft_cap * std::numbers::log2e_v<float>,

                     .fused = fused,
                     .partials = to.scratch<float>(to.placement.partials),
                     .counters = to.scratch<int>(to.placement.counters)};

  const int max_context = to.loaded.limits.context;
  const int context = cache.window > 0 ? std::min(max_context, cache.window) : max_context;
  if (needs_wide_attention(cache)) return add_wide_attention(to, context, args);
  if (to.bucket.split_rows > 0) {
    args.runs = to.step<RowRun>(to.offsets.split_rows);
    const Geometry geometry = tile_split_attention(to.card, to.bucket.split_rows, context, args);
    to.add(geometry, args);
  }
  if (to.bucket.tiles > 0) {
    args.runs = to.step<RowRun>(to.offsets.tiles);
    const Geometry geometry = tile_prefill_attention(to.card, to.bucket.tiles, args);
    to.add(geometry, args);
  }
}

// Adds attention, and the launch that undoes the rotation of 4-bit values and then applies the
// gate.
void add_attention(Launcher& to, const Attention& op, HeadsArgs heads, const Heads& gate,
                   bool fused) {
  const KvCache& cache = to.program.caches[op.cache];
  const int rotation = plane_rotation(cache, heads.format.values);
  heads.out = to.floats(op.out);
  if (rotation == 0) heads.gate = head_source(to, gate);
  add_attention_kernels(to, op, heads, fused);
  if (rotation == 0) return;
  HeadsArgs outputs = heads_args(to, cache.value_size(), kNone);
  outputs.queries = head_source(to, {op.out, 0, cache.value_size()}, rotation);
  outputs.gate = head_source(to, gate);
  outputs.out = heads.out;
  add_heads(to, outputs);
}

// Adds the launch that prepares `heads` and writes the KV cache, then attention. `prepared` says
// that the queries already are as the op takes them.
void add_unfused_attention(Launcher& to, const Attention& op, HeadsArgs heads, const Heads& gate,
                           bool prepared) {
  const bool rotates = heads.queries.rotation > 0;
  heads.out = to.floats(op.queries);
  if (rotates) heads.out.data = to.scratch<float>(to.placement.rotated_queries);
  if (prepared && !rotates) heads.queries.heads = 0;
  if (heads.queries.heads + heads.keys.heads > 0) add_heads(to, heads);
  HeadsArgs reading = cache_args(to, op.cache);
  reading.queries = {heads.out, op.heads, heads.head_size};
  add_attention(to, op, reading, gate, false);
}

Slots slots_of(const Launcher& to, StateId state) {
  return {to.step<SequenceInfo>(to.offsets.sequences),
          to.step<RowInfo>(to.offsets.rows),
          {reinterpret_cast<float*>(to.loaded.caches + to.placement.states[state]),
           state_stride(to.program.states[state])}};
}

ConvolveArgs convolve_args(const Launcher& to, const Convolve& op) {
  static_assert(kMaxTaps <= kConvolveTaps);
  return {slots_of(to, op.state), to.floats(op.in),   to.width(op.in),           op.taps,
          to.vector(op.weight),   to.vector(op.bias), combine_of(op.activation), to.floats(op.out)};
}

DeltaArgs delta_args(const Launcher& to, const GatedDelta& op) {
  const DeltaShape& shape = op.shape;
  return {slots_of(to, op.state), to.floats(op.qkv),        to.floats(op.alpha), to.floats(op.beta),
          to.vector(op.decay),    to.vector(op.alpha_bias), shape.key_heads,     shape.value_heads,
          shape.key_size,         shape.value_size,         shape.epsilon,       to.floats(op.out)};
}

}  // namespace

HeadSource head_source(const Launcher& to, const Heads& heads, int rotation) {
  if (heads.value == kNone) return {};
  return {columns_of(to, heads), to.width(heads.value) / heads.step, heads.step,
          to.norm_weights(heads.norm), rotation};
}

void launch(Launcher& to, const Rope& op) {
  HeadsArgs args = heads_args(to, op.head_size, op.table);
  args.queries = head_source(to, {op.in, 0, op.head_size});
  args.out = to.floats(op.out);
  add_heads(to, args);
}

HeadsArgs attention_heads(const Launcher& to, const AttentionStage& attend) {
  const KvCache& cache = to.program.caches[attend.attention.cache];
  HeadsArgs heads = cache_args(to, attend.attention.cache, attend.rope);
  heads.queries = head_source(to, attend.queries, plane_rotation(cache, heads.format.keys));
  heads.keys = head_source(to, attend.keys, plane_rotation(cache, heads.format.keys));
  heads.values = head_source(to, attend.values, plane_rotation(cache, heads.format.values));
  return heads;
}

void launch(Launcher& to, const CacheWrite& op) {
  const int size = to.program.caches[op.cache].head_size;
  add_heads(to, attention_heads(to, {.keys = {op.keys, 0, size},
                                     .values = {op.values, 0, size},
                                     .attention = {.cache = op.cache}}));
}

void launch(Launcher& to, const Attention& op) {
  const int size = to.program.caches[op.cache].head_size;
  const AttentionStage attend{.queries = {op.queries, 0, size}, .attention = op};
  add_unfused_attention(to, op, attention_heads(to, attend), {}, true);
}

void launch(Launcher& to, const AttentionStage& attend) {
  const Attention& op = attend.attention;
  const HeadsArgs heads = attention_heads(to, attend);
  if (to.bucket.decoding && !needs_wide_attention(to.program.caches[op.cache]))
    return add_attention(to, op, heads, attend.gate, true);
  add_unfused_attention(to, op, heads, attend.gate, op.queries == attend.queries.value);
}

void launch(Launcher& to, const Convolve& op) {
  const int blocks = ceil_div(to.width(op.in), kRowThreads);
  const int max_runs = to.bucket.tiles > 0 ? ceil_div(to.bucket.rows, 2 * kConvolveTaps) : 1;
  const int runs = std::clamp(8 * to.card.multiprocessors / blocks, 1, max_runs);
  to.add({Kernel::kConvolve, {blocks, to.bucket.sequences, runs}, kRowThreads},
         convolve_args(to, op));
}

void launch(Launcher& to, const GatedDelta& op) {
  to.add({op.shape.key_size <= 128 ? Kernel::kDelta128 : Kernel::kDelta256,
          {ceil_div(op.shape.value_size, kDeltaValues), to.bucket.sequences, op.shape.value_heads},
          kDeltaThreads},
         delta_args(to, op));
}

void launch(Launcher& to, const DeltaNet& net) {
  static_assert(kMaxSplitRows <= kDeltaNetRows);
  const NormStage& ending = net.normalise;
  const bool has_gates = !net.gates.skinny.empty();
  if (to.bucket.tiles > 0) {
    if (has_gates) add_skinny(to, net.gates, true);
    launch(to, net.convolve);
    launch(to, net.delta);
    return launch(to, ending);
  }
  to.add(
      {Kernel::kDeltaNet, {net.delta.shape.value_heads, to.bucket.sequences, 1}, kDeltaNetThreads},
      DeltaNetArgs{convolve_args(to, net.convolve), delta_args(to, net.delta),
                   to.norm_weights(ending.norm), to.floats(ending.other), to.vector(ending.order),
                   to.floats(ending.out), to.scratch<int>(to.placement.counters),
                   has_gates ? skinny_args(to, net.gates) : SkinnyArgs{}});
}

void launch(Launcher& to, const Scan& op) { launch(to, ScanStage{op, {op.x}, {op.b}, {op.c}}); }

void launch(Launcher& to, const ScanStage& stage) {
  const Scan& op = stage.scan;
  const ScanShape& shape = op.shape;
  const Matrix& decay = to.matrix(op.decay);
  const bool one_decay = decay.rows * decay.columns == shape.heads;
  const ScanArgs args{slots_of(to, op.state),
                      columns_of(to, stage.x),
                      to.floats(op.step),
                      columns_of(to, stage.b),
                      columns_of(to, stage.c),
                      to.vector(op.decay),
                      one_decay,
                      to.vector(op.step_bias),
                      to.vector(op.skip),
                      shape.heads,
                      shape.head_size,
                      shape.groups,
                      shape.state_size,
                      shape.min_step,
                      to.floats(stage.gate),
                      to.floats(op.out)};
  const bool in_vectors = shape.head_size % 4 == 0 && shape.state_size % 4 == 0;
  if (one_decay && in_vectors && shape.state_size <= kMaxHeadScanState) {
    const int head_blocks = ceil_div(shape.head_size, kHeadScanChannels);
    return to.add(
        {Kernel::kHeadScan, {head_blocks, to.bucket.sequences, shape.heads}, kHeadScanThreads},
        args);
  }
  const int blocks = ceil_div(to.width(op.out), kRowThreads / kScanLanes);
  to.add({Kernel::kScan, {blocks, to.bucket.sequences, 1}, kRowThreads}, args);
}

}  // namespace onebit::gpu
