#include "gpu/launches.h"

#include <algorithm>
#include <numbers>

#include "base/memory.h"

namespace onebit::gpu {
namespace {

constexpr int kRowThreads = 256;

Combine combine_of(Activation activation) {
  return activation == Activation::kSilu ? Combine::kSilu : Combine::kReluSquared;
}

class Launcher {
 public:
  Launcher(const Loaded& loaded, const Bucket& bucket)
      : loaded_(loaded), program_(*loaded.program), placement_(loaded.placement), bucket_(bucket), offsets_(bucket) {}

  std::vector<Launch> plan() {
    for (stage_ = 0; stage_ < loaded_.stages.size(); ++stage_) {
      const Stage& stage = loaded_.stages[stage_];
      if (rows(stage_values(stage)[0]) > 0) std::visit([this](const auto& op) { add(op); }, stage);
    }
    if (bucket_.outputs > 0) add_argmax();
    return std::move(launches_);
  }

 private:
  template <class T>
  T* scratch(size_t offset) const {
    return reinterpret_cast<T*>(loaded_.scratch + offset);
  }

  template <class T>
  const T* step(size_t offset) const {
    return scratch<T>(placement_.step + offset);
  }

  bool per_token(ValueId value) const { return program_.values[value].rows == Rows::kTokens; }
  int rows(ValueId value) const { return per_token(value) ? bucket_.rows : bucket_.outputs; }
  int width(ValueId value) const { return program_.values[value].width; }
  Floats floats(ValueId value) const { return loaded_.floats(value); }
  const Matrix& matrix(WeightId weight) const { return program_.weights[weight]->matrix; }

  const int* count(ValueId value) const {
    return step<int>(per_token(value) ? offsetof(StepCounts, rows) : offsetof(StepCounts, outputs));
  }

  const float* vector(WeightId weight) const {
    return weight == kNone ? nullptr : reinterpret_cast<const float*>(loaded_.weights + placement_.vectors[weight]);
  }

  NormWeights norm_weights(const std::optional<Norm>& norm) const {
    return norm ? NormWeights{vector(norm->weight), norm->epsilon} : NormWeights{};
  }

  Geometry by_columns(Kernel kernel, ValueId out) const {
    return {kernel, {rows(out), ceil_div(width(out), kRowThreads), 1}, kRowThreads};
  }

  void add(const Embed& op) {
    launches_.emplace_back(
        by_columns(Kernel::kEmbed, op.out),
        EmbedArgs{count(op.out), step<RowInfo>(offsets_.rows), loaded_.weights + placement_.matrices[op.table],
                  layout_of(matrix(op.table).type), width(op.out), loaded_.tensor_scales[op.table], floats(op.out)});
  }

  void add(const Norm& op) {
    launches_.emplace_back(
        Geometry{Kernel::kNorm, {rows(op.out), 1, 1}, kRowThreads},
        NormArgs{count(op.out), floats(op.in), norm_weights(op), width(op.in), op.group, floats(op.out)});
  }

  void add_elementwise(Combine combine, ValueId a, ValueId b, ValueId out) {
    launches_.emplace_back(by_columns(Kernel::kElementwise, out),
                           ElementwiseArgs{count(out), step<int>(offsets_.outputs), combine, width(out), floats(a),
                                           floats(b), floats(out)});
  }

  void add(const GatedActivation& op) { add_elementwise(combine_of(op.activation), op.gate, op.up, op.out); }
  void add(const Add& op) { add_elementwise(Combine::kAdd, op.a, op.b, op.out); }
  void add(const SelectRows& op) { add_elementwise(Combine::kNone, op.in, op.in, op.out); }

  ProductArgs product_args(const Product& product) const {
    const int columns = width(product.in());
    ProductArgs args{.chunks = ceil_div(columns, kChunkColumns)};
    for (const Linear& linear : product.linears) {
      const Layout layout = layout_of(matrix(linear.weight).type);
      args.segments[args.segment_count++] = {.tiles = loaded_.weights + placement_.matrices[linear.weight],
                                             .bias = vector(linear.bias),
                                             .out = floats(linear.out),
                                             .layout = layout,
                                             .rows = width(linear.out),
                                             .chunk_bytes = format_of(layout).chunk_bytes(),
                                             .tile_bytes = format_of(layout).tile_bytes(columns),
                                             .scale = linear.scale * loaded_.tensor_scales[linear.weight]};
    }
    if (product.gated) {
      args.combine = combine_of(product.gated->activation);
      args.segments[0].out = floats(product.gated->out);
    } else if (product.sum != kNone) {
      args.combine = Combine::kAdd;
      args.residual = floats(product.residual);
      args.segments[0].out = floats(product.sum);
    }
    return args;
  }

  void add(const Product& product) {
    const ValueId in = product.in();
    if (rows(in) <= kMatvecRows) {
      MatvecArgs args{product_args(product), floats(in), norm_weights(product.norm), width(in), rows(in)};
      if (const auto geometry = tile_matvec(loaded_.card, args)) {
        launches_.emplace_back(*geometry, args);
        return;
      }
    }
    auto* halves = scratch<uint8_t>(placement_.halves);
    auto* factors = scratch<float>(placement_.factors);
    const int threads = std::min(1024, round_up(ceil_div(width(in), 16), kLanes));
    launches_.emplace_back(Geometry{Kernel::kNarrow, {rows(in), 1, 1}, threads},
                           NarrowArgs{count(in), floats(in), norm_weights(product.norm), width(in),
                                      gemm_tile_rows(loaded_.card, rows(in)), halves, factors});
    GemmArgs args{.product = product_args(product),
                  .count = count(in),
                  .halves = halves,
                  .factors = factors,
                  .partials = scratch<float>(placement_.partials),
                  .counters = scratch<int>(placement_.counters)};
    const Geometry geometry = tile_gemm(loaded_.card, rows(in), args);
    launches_.emplace_back(geometry, args);
  }

  bool in_bytes() const { return placement_.stage != kAbsent; }

  // After the step's rows have been written to the stage, and before attention reads it.
  void add_byte_cache(CacheId cache) {
    const int kv_heads = program_.caches[cache].kv_heads;
    const int size = program_.caches[cache].head_size;
    const ByteCacheArgs args{heads_args(size, cache, kNone), kv_heads, step<int>(offsetof(StepCounts, pages)),
                             loaded_.caches + placement_.caches[cache]};
    launches_.emplace_back(Geometry{Kernel::kRoundRows, {bucket_.rows, 1, 1}, kRowThreads}, args);
    launches_.emplace_back(Geometry{Kernel::kExpandPages, {8 * loaded_.card.multiprocessors, 1, 1}, kRowThreads}, args);
  }

  HeadsArgs heads_args(int head_size, CacheId cache, RopeId rope) const {
    HeadsArgs args{.count = step<int>(offsetof(StepCounts, rows)),
                   .rows = step<RowInfo>(offsets_.rows),
                   .pages = step<int>(offsets_.pages),
                   .head_size = head_size};
    if (cache != kNone) args.cache = loaded_.caches + (in_bytes() ? placement_.stage : placement_.caches[cache]);
    if (rope != kNone) {
      const RopeTable& table = program_.ropes[rope];
      args.rope = {reinterpret_cast<const float*>(loaded_.weights + placement_.ropes[rope]),
                   static_cast<int>(table.frequencies.size()), table.pairing == RopeTable::Pairing::kHalves,
                   table.magnitude};
    }
    return args;
  }

  HeadSource source(ValueId value, int head_size, const std::optional<Norm>& norm = {}) const {
    return {floats(value), width(value) / head_size, norm_weights(norm)};
  }

  void add_heads(const HeadsArgs& args) {
    const int most = ceil_div(args.queries.heads + 2 * args.keys.heads, kAttentionWarps);
    const int parts = std::min(most, ceil_div(8 * loaded_.card.multiprocessors, bucket_.rows));
    launches_.emplace_back(Geometry{Kernel::kHeads, {bucket_.rows, parts, 1}, kAttentionWarps * kLanes}, args);
  }

  void add(const Rope& op) {
    HeadsArgs args = heads_args(op.head_size, kNone, op.table);
    args.queries = source(op.in, op.head_size);
    args.out = floats(op.out);
    add_heads(args);
  }

  void add(const CacheWrite& op) {
    const int size = program_.caches[op.cache].head_size;
    HeadsArgs args = heads_args(size, op.cache, kNone);
    args.keys = source(op.keys, size);
    args.values = source(op.values, size);
    add_heads(args);
  }

  void add_attention(const Attention& op, const HeadsArgs& heads, bool fused) {
    AttentionArgs args{.heads = heads,
                       .kv_heads = program_.caches[op.cache].kv_heads,
                       .scale = op.scale * std::numbers::log2e_v<float>,
                       .fused = fused,
                       .partials = scratch<float>(placement_.partials),
                       .counters = scratch<int>(placement_.counters)};
    args.heads.out = floats(op.out);
    if (bucket_.singles > 0) {
      args.runs = step<RowRun>(offsets_.singles);
      const Geometry geometry = tile_split_attention(loaded_.card, bucket_.singles, loaded_.limits.context, args);
      launches_.emplace_back(geometry, args);
    }
    if (bucket_.tiles > 0) {
      args.runs = step<RowRun>(offsets_.tiles);
      const Geometry geometry = tile_run_attention(loaded_.card, bucket_.tiles, args);
      launches_.emplace_back(geometry, args);
    }
  }

  void add(const Attention& op) {
    const int size = program_.caches[op.cache].head_size;
    HeadsArgs heads = heads_args(size, op.cache, kNone);
    heads.queries = source(op.queries, size);
    if (in_bytes()) add_byte_cache(op.cache);
    add_attention(op, heads, false);
  }

  void add(const Attend& attend) {
    const Attention& op = attend.attention;
    const int size = program_.caches[op.cache].head_size;
    HeadsArgs heads = heads_args(size, op.cache, attend.rope);
    heads.queries = source(attend.queries, size, attend.query_norm);
    heads.keys = source(attend.keys, size, attend.key_norm);
    heads.values = source(attend.values, size);
    if (bucket_.decoding && !in_bytes()) return add_attention(op, heads, true);
    heads.out = floats(op.queries);
    if (op.queries == attend.queries) heads.queries.heads = 0;
    add_heads(heads);
    add(op);
  }

  void add_argmax() {
    const ValueId logits = program_.logits;
    const int parts =
        std::min(ceil_div(width(logits), 4 * kRowThreads), ceil_div(4 * loaded_.card.multiprocessors, bucket_.outputs));
    launches_.emplace_back(
        Geometry{Kernel::kArgmax, {bucket_.outputs, parts, 1}, kRowThreads},
        ArgmaxArgs{step<int>(offsetof(StepCounts, outputs)), floats(logits), width(logits),
                   scratch<unsigned long long>(placement_.best), scratch<int>(placement_.counters), loaded_.likeliest});
  }

  const Loaded& loaded_;
  const Program& program_;
  const Placement& placement_;
  Bucket bucket_;
  StepOffsets offsets_;
  size_t stage_ = 0;
  std::vector<Launch> launches_;
};

}  // namespace

Floats Loaded::floats(ValueId value) const {
  return {reinterpret_cast<float*>(scratch + placement.values[value]), value_stride(program->values[value])};
}

std::vector<Launch> plan_launches(const Loaded& loaded, const Bucket& bucket) {
  return Launcher(loaded, bucket).plan();
}

}  // namespace onebit::gpu
