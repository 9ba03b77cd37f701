// Turns matmul, expert and routing stages into kernel launches.

#include <algorithm>
#include <utility>

#include "backends/gpu/args/experts.h"
#include "backends/gpu/plan/launcher.h"
#include "base/half.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

// Up to this many tokens, few share an expert, so each (token, expert) pair runs as a matvec of its
// own.
constexpr int kMaxJobRows = 16;

// matvec.cu copies quantized activations to shared memory: one row, or up to this many chunks of
// 128 columns in all. Beyond that, prequantized_matvec.cu keeps them in registers.
constexpr int kMaxCopiedChunks = 150;

// A Hadamard rotation exchanges a float4 for each thread through shared memory.
int rotation_shared_bytes(const Rotation& rotation, int threads) {
  return rotation.block > 0 ? 16 * threads : 0;
}

Input input_of(const Launcher& to, const MatmulInput& input) {
  return {
      to.floats(input.in), to.width(input.in), to.norm_weights(input.norm),
      input.rotate ? Rotation{to.vector(input.rotate->signs), input.rotate->block} : Rotation{}};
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

MatmulArgs matmul_args(const Launcher& to, const MatmulStage& matmul) {
  MatmulArgs args{.chunks = ceil_div(to.width(matmul.input.in), kChunkColumns)};
  for (const Linear& linear : matmul.linears) {
    Segment& segment = args.segments[args.segment_count++];
    segment = segment_of(to, linear.weight, 1, to.floats(linear.out));
    segment.bias = to.vector(linear.bias);
    segment.scale *= linear.scale;
  }
  if (matmul.gated) {
    args.combine = combine_of(matmul.gated->activation);
    args.segments[0].out = to.floats(matmul.gated->out);
  } else if (matmul.sum != kNone) {
    args.combine = Combine::kAdd;
    args.residual = to.floats(matmul.residual);
    args.segments[0].out = to.floats(matmul.sum);
  }
  return args;
}

// Splits a matmul into parts whose matrices one matvec kernel can multiply. Nearly always there is
// one.
std::vector<MatmulArgs> by_method(const MatmulArgs& matmul) {
  std::vector<MatmulArgs> parts;
  for (const Segment& segment : std::span(matmul.segments, matmul.segment_count)) {
    auto part = std::ranges::find(parts, integer_bits(segment.layout), [](const MatmulArgs& each) {
      return integer_bits(each.segments[0].layout);
    });
    if (part == parts.end()) {
      part = parts.insert(part, matmul);
      part->segment_count = 0;
    }
    part->segments[part->segment_count++] = segment;
  }
  return parts;
}

// Adds a launch that quantizes the input, and a matvec that reads it. False if no matvec kernel
// fits.
bool add_prequantized_matvec(Launcher& to, MatvecArgs args, int bits) {
  const int chunks = args.total_rows * args.matmul.chunks;
  auto* inputs = to.scratch<uint8_t>(to.placement.fp16_inputs);
  uint8_t* metadata = inputs + chunks * kMatvecInputBytes;
  args.quantized = {inputs, metadata,
                    reinterpret_cast<float*>(metadata + chunks * kMatvecMetaBytes)};
  const bool must_copy = bits == kSubBlockBits;
  const bool copies =
      args.rows == args.total_rows && (args.rows == 1 || chunks <= kMaxCopiedChunks || must_copy);
  auto geometry = copies ? tile_matvec(to.card, args) : std::nullopt;
  if (!geometry && !must_copy) geometry = tile_prequantized_matvec(to.card, args);
  if (!geometry) return false;
  const int threads = rotating_threads(args.input.rotation, kRowThreads);
  const int column_blocks = ceil_div(args.input.columns, 4 * threads);
  to.add({kernel_for_bits(Kernel::kQuantizeBase3, bits),
          {column_blocks, args.total_rows, 1},
          threads,
          rotation_shared_bytes(args.input.rotation, threads)},
         QuantizeArgs{args.input, args.quantized});
  to.add(*geometry, args);
  return true;
}

// Adds the launches of a matvec. False if no matvec kernel fits, so that GEMM must be used.
bool add_matvec(Launcher& to, MatvecArgs args) {
  if (args.total_rows > kMaxMatvecRows) return false;
  args.rows = ceil_div(args.total_rows, ceil_div(args.total_rows, kMatvecRows));
  const int bits = matvec_bits(args);
  // Quantizing in every block is faster than a separate launch for one row, and for any number of
  // rows on cards whose launches do not overlap.
  const bool quantizes_in_place = args.input.rotation.block == 0 && args.rows == args.total_rows &&
                                  (args.rows == 1 || !to.card.overlaps || bits == kNotInteger);
  if (const auto geometry = quantizes_in_place ? tile_matvec(to.card, args) : std::nullopt) {
    to.add(spread_after(to.card, to.launches.empty() ? Geometry{} : to.launches.back().geometry,
                        *geometry),
           args);
    return true;
  }
  return bits != kNotInteger && add_prequantized_matvec(to, args, bits);
}

// If the last launch only adds up the splits of `input`, removes it and returns its work for the
// kernel that converts `input`. That has one block for each row, so with few rows it is slower than
// a launch of its own, unless launches are dear because they do not overlap.
SplitSums take_unfinished(Launcher& to, const Input& input) {
  if (to.launches.empty() || to.launches.back().geometry.kernel != Kernel::kAddSplits) return {};
  const auto add = load_unaligned<AddSplitsArgs>(to.launches.back().args.data());
  const SplitSums& sums = add.outputs[0];
  if (add.outputs[1].splits > 0 || sums.out.data != input.floats.data) return {};
  const bool few_rows = 3 * to.launches.back().geometry.grid[0] < to.card.multiprocessors;
  if (few_rows && (to.card.overlaps || is_gated(sums.combine))) return {};
  to.launches.pop_back();
  return sums;
}

// Adds a launch that converts `jobs` rows of `convert.input` to FP16.
void add_convert(Launcher& to, ConvertArgs convert, int jobs) {
  if (convert.places == nullptr) convert.unfinished = take_unfinished(to, convert.input);
  const Rotation& rotation = convert.input.rotation;
  const int thread_columns = convert.unfinished.splits > 0 ? 8 : 16;
  const int threads =
      rotating_threads(rotation, std::min(1024, ceil_div(convert.input.columns, thread_columns)));
  // With few rows, each row's Hadamard rotation is split between blocks to use more SMs.
  const int parts =
      rotation.block > 0 && jobs <= 32 ? ceil_div(convert.input.columns, 4 * threads) : 1;
  to.add({convert.unfinished.splits > 0 ? Kernel::kAddSplitsAndConvert : Kernel::kConvertFp16,
          {jobs, parts, 1},
          threads,
          rotation_shared_bytes(rotation, threads)},
         convert);
}

// Adds a split-K GEMM over `rows` rows, which writes partial sums, and a launch that adds them.
void add_split_gemm(Launcher& to, const Geometry& geometry, GemmArgs args, int rows) {
  MatmulArgs& matmul = args.matmul;
  const std::span segments(matmul.segments, matmul.segment_count);
  Floats parts{to.scratch<float>(to.placement.partials), 0};
  for (const Segment& segment : segments) parts.stride += value_stride({segment.rows});
  args.split_step = rows * parts.stride;
  AddSplitsArgs add{args.groups == nullptr ? args.count : nullptr};
  int outputs = 0;
  for (Segment& segment : segments) {
    add.outputs[outputs++] = {geometry.grid[2], args.split_step, parts,      segment.rows,
                              matmul.combine,   matmul.residual, segment.out};
    segment.out = parts;
    parts.data += value_stride({segment.rows});
  }
  if (is_gated(matmul.combine)) add.outputs[0].other = std::exchange(add.outputs[1], {}).parts;
  int runs = 0;
  for (const SplitSums& sums : add.outputs) runs += ceil_div(sums.columns, 4 * kRowThreads);
  to.add(geometry, args);
  to.add({Kernel::kAddSplits, {rows, runs, 1}, kRowThreads}, add);
}

// Adds a launch that converts `jobs` rows of `convert.input` to FP16, and a GEMM over `rows` rows.
void add_gemm(Launcher& to, ConvertArgs convert, int jobs, const MatmulArgs& matmul, int rows) {
  convert.fp16_inputs = to.scratch<uint8_t>(to.placement.fp16_inputs);
  convert.factors = to.scratch<float>(to.placement.factors);
  add_convert(to, convert, jobs);
  GemmArgs args{
      .matmul = matmul,
      .count = convert.count,
      .fp16_inputs = convert.fp16_inputs,
      .factors = convert.factors,
      .groups = convert.places != nullptr ? to.scratch<Group>(to.placement.groups) : nullptr};
  const Geometry geometry = tile_gemm(to.card, rows, convert.tile_rows, args);
  geometry.grid[2] > 1 ? add_split_gemm(to, geometry, args, rows) : to.add(geometry, args);
}

// Launches batched matmuls, whose weight is a stack of parts (experts, or heads). A job is one
// (token, part) pair. Each job runs as a matvec, or all as one GEMM, sorted by part. Results have a
// row for each job, in sorted order for a GEMM.
class JobLauncher {
 public:
  JobLauncher(Launcher& to, const Jobs& jobs, int rows) : to_(to), jobs_(jobs), rows_(rows) {}

  int result_rows() const { return grouped() ? grouping().tiles * grouping().tile_rows : count(); }
  bool grouped() const { return places_ != nullptr; }

  // Chooses matvecs if there are few tokens and every matmul fits one. Otherwise adds the launch
  // that sorts the tokens by expert or head for a GEMM.
  void choose(std::initializer_list<MatmulArgs> matmuls) {
    const auto fits = [&](const MatmulArgs& matmul) {
      return std::ranges::all_of(by_method(matmul), [&](const MatmulArgs& part) {
        MatvecArgs args{.matmul = part, .rows = 1};
        return tile_matvec(to_.card, args, count()).has_value();
      });
    };
    if (rows_ <= kMaxJobRows && std::ranges::all_of(matmuls, fits)) return;
    places_ = to_.scratch<int>(to_.placement.places);
    to_.add({Kernel::kGroup, {1, 1, 1}, kMaxParts},
            GroupArgs{jobs_, grouping().tile_rows, grouping().tiles,
                      to_.scratch<Group>(to_.placement.groups), places_});
  }

  // Adds one batched matmul. A job is one (token, expert) or (token, head) pair. `input` has a row
  // per token or, if `results` is true, a row per job, as an earlier multiply() wrote it. The
  // output has a row per job. On the matvec path a nonzero `out_step` instead gives a row per
  // token, with its jobs' outputs `out_step` floats apart.
  void multiply(MatmulArgs matmul, Input input, bool results, int out_step = 0) {
    Jobs jobs = jobs_;
    if (grouped()) {
      const ConvertArgs convert{.count = jobs.row_count,
                                .input = input,
                                .tile_rows = grouping().tile_rows,
                                .jobs = jobs,
                                .places = places_,
                                .placed = results};
      return add_gemm(to_, convert, count(), matmul, result_rows());
    }
    // The matvec kernel finds a job (a token's i-th expert or head) at the token's row plus i
    // steps, so a buffer with a row for each job is described as one wide row for each token.
    if (results) {
      jobs.in_step = input.floats.stride;
      input.floats.stride *= jobs.per_row;
    }
    jobs.out_step = out_step;
    if (out_step == 0) {
      jobs.out_step = matmul.segments[0].out.stride;
      for (int i = 0; i < matmul.segment_count; ++i) matmul.segments[i].out.stride *= jobs.per_row;
    }
    // An expert layer's first matmul holds later kernels back until the router has ended, so that
    // they can prefetch the chosen experts' weights.
    const bool first = !results && jobs.routes.data != nullptr;
    for (const MatmulArgs& part : by_method(matmul)) {
      MatvecArgs args{.matmul = part,
                      .input = input,
                      .rows = 1,
                      .jobs = jobs,
                      .routes_ready = !first,
                      .waits_first = first};
      if (const auto geometry = tile_matvec(to_.card, args, count())) to_.add(*geometry, args);
    }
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

MatmulArgs batched_matmul_args(const Launcher& to, WeightId weight, int parts, const Floats& out) {
  return {.segments = {segment_of(to, weight, parts, out)},
          .segment_count = 1,
          .part_step = 1,
          .chunks = ceil_div(static_cast<int>(to.matrix(weight).columns), kChunkColumns)};
}

// The gate and up matmuls of an expert op. If the activation cannot be fused, up's output borrows
// the buffer that the down matmul will write later.
MatmulArgs gate_and_up(const Launcher& to, const Experts& op, const Floats& inner) {
  const bool joined = op.up == kNone;
  const int parts = joined ? 2 * op.experts : op.experts;
  const WeightId up = joined ? op.gate : op.up;
  MatmulArgs matmul = batched_matmul_args(to, op.gate, parts, inner);
  Segment& second = matmul.segments[matmul.segment_count++];
  second = segment_of(to, up, parts, {to.scratch<float>(to.placement.results), inner.stride});
  if (joined) {  // each expert's gate is followed by its up
    ++second.parts;
    matmul.part_step = 2;
  }
  if (can_fuse_gate(op.activation, to.matrix(op.gate), to.matrix(up)))
    matmul.combine = combine_of(op.activation);
  return matmul;
}

}  // namespace

SkinnyArgs skinny_args(const Launcher& to, const MatmulStage& matmul) {
  SkinnyArgs args{to.count(matmul.input.in), input_of(to, {matmul.input.in, matmul.input.norm})};
  for (size_t i = 0; i < matmul.skinny.size(); ++i) {
    const Linear& linear = matmul.skinny[i];
    args.matrices[i] = {to.vector(linear.weight), to.vector(linear.bias), to.width(linear.out),
                        linear.scale, to.floats(linear.out)};
  }
  return args;
}

void add_skinny(Launcher& to, const MatmulStage& matmul, bool independent) {
  const int rows = to.rows(matmul.input.in);
  SkinnyArgs args = skinny_args(to, matmul);
  args.independent = independent;
  int blocks = 0;
  for (const SkinnyMatrix& matrix : args.matrices) blocks += ceil_div(matrix.rows, kSkinnyOutputs);
  // Split the columns between as many warps as keeps the grid within two blocks per SM.
  const auto runs = [&] { return ceil_div(rows * args.slices, kSkinnyRows * kSkinnyWarps); };
  args.slices = kSkinnyWarps;
  while (args.slices > 1 && blocks * runs() > max_split_blocks(to.card)) args.slices /= 2;
  to.add({Kernel::kSkinny, {blocks, runs(), 1}, kSkinnyWarps * kLanes}, args);
}

void launch(Launcher& to, const MatmulStage& matmul) {
  if (!matmul.linears.empty()) {
    const int rows = to.rows(matmul.input.in);
    const MatmulArgs all = matmul_args(to, matmul);
    const Input input = input_of(to, matmul.input);
    for (const MatmulArgs& part : rows <= kMaxMatvecRows ? by_method(all) : std::vector{all}) {
      if (!add_matvec(to, {.matmul = part,
                           .input = input,
                           .total_rows = rows,
                           .waits_first = matmul.shares_input}))
        add_gemm(to, {to.count(matmul.input.in), input, gemm_tile_rows(to.card, rows, part)}, rows,
                 part, rows);
    }
  }
  if (!matmul.skinny.empty()) add_skinny(to, matmul, matmul.shares_input);
}

void launch(Launcher& to, const MoeStage& moe) {
  const Experts& op = moe.experts;
  const auto inner_width = static_cast<int>(to.matrix(op.down).columns);
  const Floats inner = job_rows(to, to.placement.inner, inner_width);
  const Floats results = job_rows(to, to.placement.results, to.width(op.out));
  const MatmulArgs first = gate_and_up(to, op, inner);
  const MatmulArgs down = batched_matmul_args(to, op.down, op.experts, results);
  JobLauncher jobs(to,
                   {to.width(op.routes) / 2, to.count(op.out), to.floats(op.routes), op.experts},
                   to.rows(op.out));
  jobs.choose({first, down});
  jobs.multiply(first, input_of(to, moe.input), false);
  if (first.combine == Combine::kNone) {
    to.add(by_columns(Kernel::kElementwise, jobs.result_rows(), inner_width),
           ElementwiseArgs{nullptr, nullptr, combine_of(op.activation), inner_width, inner,
                           first.segments[1].out, inner});
  }
  jobs.multiply(down, {inner, inner_width}, true);
  jobs.mix(results, moe.residual, moe.out);
}

void launch(Launcher& to, const HeadLinear& op) {
  const int columns = to.width(op.in) / op.heads;
  const int outputs = to.width(op.out) / op.heads;
  const Floats results = job_rows(to, to.placement.results, outputs);
  const Input input{to.floats(op.in), columns};
  MatmulArgs matmul = batched_matmul_args(to, op.weight, op.heads, results);
  JobLauncher jobs(to, {op.heads, to.count(op.in), {}, op.heads, columns, outputs}, to.rows(op.in));
  jobs.choose({matmul});
  if (!jobs.grouped()) matmul.segments[0].out = to.floats(op.out);
  jobs.multiply(matmul, input, false, outputs);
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
