// Turns RoPE, KV cache writes and attention into dispatches, and chooses their tiling.

#include <algorithm>
#include <bit>
#include <numbers>

#include "backends/gpu/args/attention.h"
#include "backends/gpu/vulkan/dispatcher.h"
#include "backends/gpu/vulkan/saved_state.h"

namespace onebit::gpu::vulkan {
namespace {

constexpr int kThreads = kAttentionThreads;
constexpr int kMaxSplits = 64;
// With a wider head, attention.comp has no shared memory left for a new key and value.
constexpr int kMaxWritingHead = 576;

// The largest multiple of `unit` that divides `size`, and is at most `most`.
int largest_divisor(int size, int unit, int most) {
  int divisor = round_down(std::min(size, most), unit);
  while (size % divisor != 0) divisor -= unit;
  return divisor;
}

// Adds the dispatches of one attention stage, or of one of its ops alone.
class AttentionDispatcher {
 public:
  AttentionDispatcher(Dispatcher& to, const KvCache& cache, int heads, RopeId rope)
      : to_(to), cache_(cache), heads_(heads), types_(to.plan.limits.cache_types) {
    if (cache.latent != 0) types_.values = types_.keys;
    if (rope == kNone) return;
    const RopeTable& table = to.program.ropes[rope];
    pairs_ = static_cast<int>(table.frequencies.size());
    neox_ = table.pairing == RopeTable::Pairing::kHalves;
    args_.frequencies = to.plan.ropes[rope];
    args_.magnitude = table.magnitude;
  }

  void apply_rope(const Rope& op) {
    types_ = {};
    args_.queries = source({op.in, 0, op.head_size});
    args_.to = to_.at(op.out);
    add_heads(args_, false);
  }

  void use_cache(CacheId id, const Heads& keys, const Heads& values) {
    args_.key_cache = to_.cache(to_.plan.planes[id].front());
    args_.value_cache = to_.cache(to_.plan.planes[id].back());
    args_.pages = Dispatcher::step(to_.offsets.pages) + (cache_.window > 0 ? 1 : 0);
    args_.keys = source(keys);
    args_.values = source(values);
  }

  void write_cache() { add_heads(args_, false); }

  void attend(const Attention& op, const Heads& queries, const Heads& gate) {
    const Bucket& bucket = to_.bucket;
    const bool rotates_output = types_.values == KvCacheType::kQ4;
    args_.queries = source(queries);
    args_.gate = rotates_output ? 0 : source(gate).at;
    args_.gate_step = gate.step;
    args_.window = op.causal ? u(cache_.window) : kBidirectional;
    args_.scale = op.scale * std::numbers::log2e_v<float>;
    args_.cap = op.soft_cap * std::numbers::log2e_v<float>;
    args_.to = to_.at(op.out);
    args_.partials = to_.plan.partials;
    args_.splits = 1;

    const bool flash = bucket.tiles > 0 && to_.traits.matrix.m > 0;
    const bool writes =
        args_.keys.at != 0 && bucket.decoding && cache_.head_size <= kMaxWritingHead;
    if (flash || (args_.keys.at != 0 && !writes)) {
      AttentionArgs args = args_;
      args.to = to_.plan.prepared;
      if (!flash) args.queries = {};
      add_heads(args, flash);
    }
    if (bucket.split_rows > 0) add_decode(writes);
    if (bucket.tiles > 0) (flash ? add_flash() : add_prefill()).overlaps = bucket.split_rows > 0;
    if (rotates_output) rotate_output(op, gate);
  }

 private:
  HeadSource source(const Heads& heads) const {
    if (heads.value == kNone) return {};
    return {to_.at(heads.value) + heads.first, u(heads.step),
            heads.norm ? to_.vector(heads.norm->weight) : 0, heads.norm ? heads.norm->epsilon : 0};
  }

  int group() const { return heads_ / cache_.kv_heads; }

  // A variant with the constants of kv_cache.glsl, and then `more`.
  Variant variant(std::string_view shader, int threads, std::initializer_list<int> more) const {
    Variant made{shader,
                 threads,
                 {cache_.head_size, cache_.value_size(), heads_, cache_.kv_heads,
                  bits_of(types_.keys), bits_of(types_.values)}};
    made.constants.insert(made.constants.end(), more);
    return made;
  }

  void add_heads(const AttentionArgs& args, bool fp16_queries) {
    constexpr int kHeadsTogether = 4;
    const int planes = (args.keys.at != 0 ? 1 : 0) + (args.values.at != 0 ? 1 : 0);
    const int heads = (args.queries.at != 0 ? heads_ : 0) + planes * cache_.kv_heads;
    to_.add(variant("heads", kHeadsTogether * to_.traits.subgroup,
                    {pairs_, neox_, kv_rotation_block(cache_), kHeadsTogether, fp16_queries}),
            {to_.bucket.rows, ceil_div(heads, kHeadsTogether), 1}, args);
  }

  int max_queries() const { return to_.traits.is_software ? 2 : kMaxBlockQueries; }
  int max_block_heads() const { return ceil_div(group(), ceil_div(group(), max_queries())); }
  int head_blocks(int block_heads) const {
    return cache_.kv_heads * ceil_div(group(), block_heads);
  }

  Variant scalar_variant(int block_heads, int block_rows, bool writes) const {
    const int queries = block_heads * block_rows;
    const int new_heads = args_.values.at != 0 ? 2 : 1;
    const auto slices =
        static_cast<int>(std::bit_floor(u(kThreads / ceil_div(cache_.value_size(), 8))));
    const int most_loads = to_.traits.is_software ? 1 : queries == 1 ? 16 : queries <= 4 ? 8 : 4;
    return variant(
        "attention", kThreads,
        {pairs_, neox_, kv_rotation_block(cache_), queries + (writes ? new_heads : 0), block_heads,
         block_rows, std::min(slices, to_.traits.subgroup),
         largest_divisor(cache_.head_size / 8, 1, most_loads), writes, writes && queries == 1});
  }

  void add_decode(bool writes) {
    const int rows = to_.bucket.split_rows;
    const int cores = to_.traits.cores;
    const int context = cache_.window > 0 ? std::min(to_.context, cache_.window) : to_.context;
    const int wanted_splits = std::min(ceil_div(context, kThreads), kMaxSplits);
    // Heads that share a workgroup share its loads, but a short context leaves cores idle.
    const int block_heads = rows * heads_ * wanted_splits <= 2 * cores ? 1 : max_block_heads();
    const int blocks = head_blocks(block_heads);
    const int splits = std::clamp(kSplitBlocksPerCore * cores / (blocks * rows), 1, wanted_splits);
    AttentionArgs args = args_;
    args.runs = Dispatcher::step(to_.offsets.split_rows);
    args.splits = splits;
    to_.add(scalar_variant(block_heads, 1, writes), {blocks, rows, splits}, args);
    if (splits > 1)
      to_.add(variant("merge_splits", kThreads, {}),
              {heads_, rows, ceil_div(2 * cache_.value_size(), kThreads)}, args);
  }

  // The most rows in one of the step's prefill runs.
  int run_rows() const { return std::min(kAttentionTileRows, to_.bucket.rows); }

  Dispatch& add_prefill() {
    const int block_heads = std::min(max_block_heads(), max_queries() / 2);
    const int block_rows = max_queries() / block_heads;
    AttentionArgs args = args_;
    args.runs = Dispatcher::step(to_.offsets.tiles);
    return to_.add(scalar_variant(block_heads, block_rows, false),
                   {head_blocks(block_heads), to_.bucket.tiles, ceil_div(run_rows(), block_rows)},
                   args);
  }

  Dispatch& add_flash() {
    constexpr int kSubgroups = 4;
    const int most = to_.traits.is_software ? 16 : 128;
    const int values = round_up(cache_.value_size(), 16);
    const int value_slice = largest_divisor(values, 16, most);
    AttentionArgs args = args_;
    args.runs = Dispatcher::step(to_.offsets.tiles);
    args.queries.at = to_.plan.prepared;
    const int key_slice = largest_divisor(cache_.head_size, 16, most);
    // AMD's matrices take twice the registers.
    const bool keeps_query = to_.traits.is_nvidia && key_slice == cache_.head_size;
    const int row_blocks = ceil_div(run_rows(), kSubgroups * to_.traits.matrix.m);
    return to_.add(variant("flash_attention", kSubgroups * to_.traits.subgroup,
                           {key_slice, value_slice, keeps_query}),
                   {row_blocks * (values / value_slice), heads_, to_.bucket.tiles}, args);
  }

  // Undoes a 4-bit cache's rotation of the values, and only then applies the gate.
  void rotate_output(const Attention& op, const Heads& gate) {
    const uint count = to_.count(op.out);
    const uint width = to_.width(op.out);
    add_prepare(to_, to_.bucket.rows, kAsFloats, kv_rotation_block(cache_),
                {.count = count, .per_row = 1, .from = args_.to, .columns = width, .to = args_.to});
    if (gate.value == kNone) return;
    add_elementwise(to_, to_.bucket.rows,
                    {kGate, count, 1, width, args_.to, source(gate).at, to_.stride(gate.value),
                     args_.to, width, kSigmoid, 0, u(cache_.value_size()), u(gate.step)});
  }

  Dispatcher& to_;
  KvCache cache_;
  int heads_;
  KvCacheTypes types_;
  int pairs_ = 0;
  bool neox_ = false;
  AttentionArgs args_{};
};

}  // namespace

void dispatch(Dispatcher& to, const Rope& op) {
  AttentionDispatcher(to, {1, op.head_size}, to.width(op.in) / op.head_size, op.table)
      .apply_rope(op);
}

void dispatch(Dispatcher& to, const CacheWrite& op) {
  const KvCache& cache = to.program.caches[op.cache];
  AttentionDispatcher writer(to, cache, cache.kv_heads, kNone);
  writer.use_cache(op.cache, {op.keys, 0, cache.head_size}, {op.values, 0, cache.head_size});
  writer.write_cache();
}

void dispatch(Dispatcher& to, const Attention& op) {
  dispatch(to, AttentionStage{.queries = {op.queries, 0, to.program.caches[op.cache].head_size},
                              .attention = op});
}

void dispatch(Dispatcher& to, const AttentionStage& stage) {
  const Attention& op = stage.attention;
  AttentionDispatcher attention(to, to.program.caches[op.cache], op.heads, stage.rope);
  attention.use_cache(op.cache, stage.keys, stage.values);
  attention.attend(op, stage.queries, stage.gate);
}

}  // namespace onebit::gpu::vulkan
