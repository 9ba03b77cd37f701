// The launches of stages that multiply by matrices.

#include <algorithm>

#include "backends/gpu/args/experts.h"
#include "backends/gpu/plan/launcher.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

// Up to this many rows, few jobs share a part, so each job reads its part for itself.
constexpr int kMaxJobRows = 16;

// A matvec kernel copies one rounded row, or up to this many chunks in all, to shared memory. More
// stay in registers.
constexpr int kMaxCopiedChunks = 150;

Input input_of(const Launcher& to, const Feed& feed) {
  return {to.floats(feed.in), to.width(feed.in), to.norm_weights(feed.norm),
          feed.rotate ? Rotation{to.vector(feed.rotate->signs), feed.rotate->block} : Rotation{}};
}

Segment segment_of(const Launcher& to, WeightId weight, int parts, const Floats& out) {
  const Matrix& matrix = to.matrix(weight);
  const Layout layout = layout_of(matrix.type);
  const PlacedMatrix& placed = to.placement.matrix(weight, parts);
  return {.tiles = to.loaded.weights + placed.tiles,
          .parts = reinterpret_cast<const uint8_t* const*>(to.loaded.weights + placed.table),
          .out = out,
          .layout = layout,
          .rows = static_cast<int>(matrix.rows / parts),
          .chunk_bytes = format_of(layout).chunk_bytes(),
          .tile_bytes = format_of(layout).tile_bytes(static_cast<int>(matrix.columns)),
          .scale = to.loaded.tensor_scales[weight]};
}

ProductArgs product_args(const Launcher& to, const Product& product) {
  ProductArgs args{.chunks = ceil_div(to.width(product.feed.in), kChunkColumns)};
  for (const Linear& linear : product.linears) {
    Segment& segment = args.segments[args.segment_count++];
    segment = segment_of(to, linear.weight, 1, to.floats(linear.out));
    segment.bias = to.vector(linear.bias);
    segment.scale *= linear.scale;
  }
  if (product.gated) {
    args.combine = combine_of(product.gated->activation);
    args.segments[0].out = to.floats(product.gated->out);
  } else if (product.sum != kNone) {
    args.combine = Combine::kAdd;
    args.residual = to.floats(product.residual);
    args.segments[0].out = to.floats(product.sum);
  }
  return args;
}

bool add_rounded_matvec(Launcher& to, MatvecArgs args, int bits) {
  const int chunks = args.rows * args.product.chunks;
  auto* inputs = to.scratch<uint8_t>(to.placement.halves);
  uint8_t* notes = inputs + chunks * kMatvecInputBytes;
  args.rounded = {inputs, notes, reinterpret_cast<float*>(notes + chunks * kMatvecNoteBytes)};
  auto geometry =
      args.rows == 1 || chunks <= kMaxCopiedChunks ? tile_matvec(to.card, args) : std::nullopt;
  if (!geometry) geometry = tile_rounded_matvec(to.card, args);
  if (!geometry) return false;
  const int threads = rotating_threads(args.input.rotation, kRowThreads);
  to.add({of_bits(Kernel::kRoundBase3, bits),
          {ceil_div(args.input.columns, 4 * threads), args.rows, 1},
          threads,
          args.input.rotation.block > 0 ? 16 * threads : 0},
         RoundArgs{args.input, args.rounded});
  to.add(*geometry, args);
  return true;
}

// False if no matvec kernel suits.
bool add_matvec(Launcher& to, MatvecArgs args) {
  const int bits = shared_integer_bits(args.product);
  // Each block rounds one row sooner than another launch could, and all rows where launches do not
  // overlap.
  const bool rounds_itself = args.input.rotation.block == 0 &&
                             (args.rows == 1 || !to.card.overlaps || bits == kNotInteger);
  if (const auto geometry = rounds_itself ? tile_matvec(to.card, args) : std::nullopt) {
    to.add(*geometry, args);
    return true;
  }
  return bits != kNotInteger && add_rounded_matvec(to, args, bits);
}

// `narrow` has its input set. It is launched for `jobs` rows, and the product for `rows` in tiles
// of `tile_rows`.
void add_gemm(Launcher& to, NarrowArgs narrow, int jobs, const ProductArgs& product, int rows) {
  narrow.halves = to.scratch<uint8_t>(to.placement.halves);
  narrow.factors = to.scratch<float>(to.placement.factors);
  const Rotation& rotation = narrow.input.rotation;
  const int threads =
      rotating_threads(rotation, std::min(1024, ceil_div(narrow.input.columns, 16)));
  // A few rows would take long to rotate, each on one multiprocessor.
  const int parts =
      rotation.block > 0 && jobs <= 32 ? ceil_div(narrow.input.columns, 4 * threads) : 1;
  to.add({Kernel::kNarrow, {jobs, parts, 1}, threads, rotation.block > 0 ? 16 * threads : 0},
         narrow);
  GemmArgs args{
      .product = product,
      .count = narrow.count,
      .halves = narrow.halves,
      .factors = narrow.factors,
      .partials = to.scratch<float>(to.placement.partials),
      .counters = to.scratch<int>(to.placement.counters),
      .groups = narrow.places != nullptr ? to.scratch<Group>(to.placement.groups) : nullptr};
  const Geometry geometry = tile_gemm(to.card, rows, narrow.tile_rows, args);
  to.add(geometry, args);
}

// The products of one stage's jobs. Their results lie in a row for each job, or for each place if
// they are grouped.
class JobLauncher {
 public:
  JobLauncher(Launcher& to, const Jobs& jobs, int rows) : to_(to), jobs_(jobs), rows_(rows) {}

  int result_rows() const { return grouped() ? grouping().tiles * grouping().tile_rows : count(); }
  bool grouped() const { return places_ != nullptr; }

  // Sorts the jobs by part, unless all of these products are better, and possible, as matvecs.
  void choose(std::initializer_list<ProductArgs> products) {
    const auto fits = [&](const ProductArgs& product) {
      MatvecArgs args{.product = product, .rows = 1};
      return tile_matvec(to_.card, args, count()).has_value();
    };
    if (rows_ <= kMaxJobRows && std::ranges::all_of(products, fits)) return;
    places_ = to_.scratch<int>(to_.placement.places);
    to_.add({Kernel::kGroup, {1, 1, 1}, kMaxParts},
            GroupArgs{jobs_, grouping().tile_rows, grouping().tiles,
                      to_.scratch<Group>(to_.placement.groups), places_});
  }

  // The input is the stage's own, or `results` of an earlier product. So are the outputs, unless
  // `out_step` is given.
  void multiply(ProductArgs product, Input input, bool results, int out_step = 0) {
    Jobs jobs = jobs_;
    if (grouped()) {
      const NarrowArgs narrow{.count = jobs.row_count,
                              .input = input,
                              .tile_rows = grouping().tile_rows,
                              .jobs = jobs,
                              .places = places_,
                              .placed = results};
      return add_gemm(to_, narrow, count(), product, result_rows());
    }
    if (results)
      jobs.in_step = std::exchange(input.floats.stride, input.floats.stride * jobs.per_row);
    jobs.out_step = out_step > 0 ? out_step : product.segments[0].out.stride;
    for (int i = 0; i < product.segment_count && out_step == 0; ++i)
      product.segments[i].out.stride *= jobs.per_row;
    // The first product holds later kernels back until the routes are written, so they can fetch
    // weights early.
    const bool first = !results && jobs.routes.data != nullptr;
    MatvecArgs args{product, input, 1, jobs, {}, !first, first};
    if (const auto geometry = tile_matvec(to_.card, args, count())) to_.add(*geometry, args);
  }

  void mix(const Floats& results, ValueId residual, ValueId out) {
    to_.add(
        by_columns(Kernel::kMix, rows_, to_.width(out)),
        MixArgs{jobs_, places_, results, to_.width(out), to_.floats(residual), to_.floats(out)});
  }

 private:
  int count() const { return rows_ * jobs_.per_row; }
  Grouping grouping() const { return group_jobs(to_.card, count(), jobs_.parts); }

  Launcher& to_;
  Jobs jobs_;
  int rows_;
  int* places_ = nullptr;
};

Floats job_rows(const Launcher& to, size_t offset, int width) {
  return {to.scratch<float>(offset), value_stride({width})};
}

ProductArgs product_of_parts(const Launcher& to, WeightId weight, int parts, const Floats& out) {
  return {.segments = {segment_of(to, weight, parts, out)},
          .segment_count = 1,
          .part_step = 1,
          .chunks = ceil_div(static_cast<int>(to.matrix(weight).columns), kChunkColumns)};
}

// Where the activation cannot end the product, the up matrix's results go where those of the down
// matrix later will.
ProductArgs gate_and_up(const Launcher& to, const Experts& op, const Floats& inner) {
  const bool joined = op.up == kNone;
  const int parts = joined ? 2 * op.experts : op.experts;
  const WeightId up = joined ? op.gate : op.up;
  ProductArgs product = product_of_parts(to, op.gate, parts, inner);
  Segment& second = product.segments[product.segment_count++];
  second = segment_of(to, up, parts, {to.scratch<float>(to.placement.results), inner.stride});
  if (joined) ++second.parts, product.part_step = 2;
  if (gates_in_product(op.activation, to.matrix(op.gate), to.matrix(up)))
    product.combine = combine_of(op.activation);
  return product;
}

}  // namespace

ThinArgs thin_args(const Launcher& to, const Product& product) {
  ThinArgs args{to.count(product.feed.in), input_of(to, {product.feed.in, product.feed.norm})};
  for (size_t i = 0; i < product.thin.size(); ++i) {
    const Linear& linear = product.thin[i];
    args.matrices[i] = {to.vector(linear.weight), to.vector(linear.bias), to.width(linear.out),
                        linear.scale, to.floats(linear.out)};
  }
  return args;
}

void add_thin(Launcher& to, const Product& product, bool aside) {
  const int rows = to.rows(product.feed.in);
  ThinArgs args = thin_args(to, product);
  args.aside = aside;
  int blocks = 0;
  for (const ThinMatrix& matrix : args.matrices) blocks += ceil_div(matrix.rows, kThinOutputs);
  const auto runs = [&] { return ceil_div(rows * args.slices, kThinRows * kThinWarps); };
  args.slices = kThinWarps;
  while (args.slices > 1 && blocks * runs() > max_split_blocks(to.card)) args.slices /= 2;
  to.add({Kernel::kThin, {blocks, runs(), 1}, kThinWarps * kLanes}, args);
}

void launch(Launcher& to, const Product& product) {
  if (!product.linears.empty()) {
    const int rows = to.rows(product.feed.in);
    const MatvecArgs args{.product = product_args(to, product),
                          .input = input_of(to, product.feed),
                          .rows = rows,
                          .waits_first = product.shares_input};
    if (rows > kMatvecRows || !add_matvec(to, args))
      add_gemm(to, {to.count(product.feed.in), args.input, gemm_tile_rows(to.card, rows)}, rows,
               args.product, rows);
  }
  if (!product.thin.empty()) add_thin(to, product, product.shares_input);
}

void launch(Launcher& to, const Mixture& mixture) {
  const Experts& op = mixture.experts;
  const auto inner_width = static_cast<int>(to.matrix(op.down).columns);
  const Floats inner = job_rows(to, to.placement.inner, inner_width);
  const Floats results = job_rows(to, to.placement.results, to.width(op.out));
  const ProductArgs first = gate_and_up(to, op, inner);
  const ProductArgs down = product_of_parts(to, op.down, op.experts, results);
  JobLauncher jobs(to,
                   {to.width(op.routes) / 2, to.count(op.out), to.floats(op.routes), op.experts},
                   to.rows(op.out));
  jobs.choose({first, down});
  jobs.multiply(first, input_of(to, mixture.feed), false);
  if (first.combine == Combine::kNone) {
    to.add(by_columns(Kernel::kElementwise, jobs.result_rows(), inner_width),
           ElementwiseArgs{nullptr, nullptr, combine_of(op.activation), inner_width, inner,
                           first.segments[1].out, inner});
  }
  jobs.multiply(down, {inner, inner_width}, true);
  jobs.mix(results, mixture.residual, mixture.out);
}

void launch(Launcher& to, const HeadLinear& op) {
  const int columns = to.width(op.in) / op.heads;
  const int outputs = to.width(op.out) / op.heads;
  const Floats results = job_rows(to, to.placement.results, outputs);
  const Input input{to.floats(op.in), columns};
  ProductArgs product = product_of_parts(to, op.weight, op.heads, results);
  JobLauncher jobs(to, {op.heads, to.count(op.in), {}, op.heads, columns, outputs}, to.rows(op.in));
  jobs.choose({product});
  if (!jobs.grouped()) product.segments[0].out = to.floats(op.out);
  jobs.multiply(product, input, false, outputs);
  if (jobs.grouped()) jobs.mix(results, kNone, op.out);
}

void launch(Launcher& to, const Route& op) {
  static_assert(kMaxExperts <= kMaxParts && kMaxExpertsUsed <= kLanes);
  const Routing& routing = op.routing;
  const int experts = to.width(op.logits);
  to.add({Kernel::kRoute, {to.rows(op.out), 1, 1}, kLanes, 16 * experts},
         RouteArgs{to.count(op.out), to.floats(op.logits), experts, to.vector(op.bias),
                   to.vector(op.expert_scales), routing.used,
                   routing.scoring == Routing::Scoring::kSoftmax, routing.normalise, routing.scale,
                   routing.groups, routing.groups_used, routing.group_merit, to.floats(op.out)});
}

}  // namespace onebit::gpu
