// Turns matmul and expert stages into dispatches, and chooses each one's shader and tiling.

#include <algorithm>
#include <bit>

#include "backends/gpu/vulkan/dispatcher.h"
#include "backends/gpu/vulkan/weights.h"

namespace onebit::gpu::vulkan {
namespace {

// Up to this many tokens, matvec.comp beats gemm.comp, and few tokens share an expert.
constexpr int kMaxMatvecTokens = 16;
constexpr int kTileRows = kTile;
constexpr int kGemmRows = 128;
constexpr int kSquareBytes = 512;  // of shared memory in matvec.comp, for a norm and for alignment

struct Operand {
  Type type;
  Segment segment;
};

// The activations of one or more matmuls, and how they are divided into jobs.
struct Batching {
  int tokens = 0;  // an upper bound
  uint count = 0;
  uint mode = kPlain;
  int per_row = 1;
  int parts = 1;
  uint jobs = 0;
  int tile_jobs = 1;  // that a workgroup takes
  bool gemm = false;

  int tiles() const {
    if (mode != kSorted) return ceil_div(tokens, tile_jobs) * per_row;
    return std::min(tokens * per_row, tokens * per_row / tile_jobs + parts);
  }
};

// The jobs that matvec.comp or float_matmul.comp takes together, when a part has about `jobs`.
int matvec_tile(const Traits& traits, int jobs) {
  if (traits.is_software) return jobs == 1 ? 1 : 2;
  return std::min(static_cast<int>(std::bit_ceil(u(jobs))), 8);
}

// `row_blocks` is the number of gemm.comp's workgroups for each tile of tokens.
Batching batching_of(const Dispatcher& to, ValueId in, int row_blocks) {
  Batching batching{to.rows(in), to.count(in)};
  batching.gemm = to.traits.matrix.m > 0 && batching.tokens > kMaxMatvecTokens;
  batching.tile_jobs = matvec_tile(to.traits, batching.tokens);
  if (!batching.gemm) return batching;
  // Wide tiles dequantize each weight less often, but must leave no core idle.
  int& tile = batching.tile_jobs = to.traits.is_software ? 32 : 128;
  while (tile > 32 &&
         (batching.tokens <= tile / 2 || 4 * row_blocks * batching.tiles() < 3 * to.traits.cores)) {
    tile /= 2;
  }
  return batching;
}

int count_blocks(const MatmulArgs& args, int size) {
  return ceil_div<int>(args.first.rows, size) + ceil_div<int>(args.second.rows, size) +
         ceil_div<int>(args.third.rows, size);
}

// The fewest workgroups that take `items` in as few rounds as `most` workgroups would.
int spread_evenly(int items, int most) {
  return ceil_div(items, ceil_div(items, std::max(1, most)));
}

// Whether matvec.comp has the shared memory to quantize its own input.
bool fits_shared_memory(const Traits& traits, int columns) {
  constexpr int kSumBytes = 512 * 4 + kSquareBytes;
  return ceil_div<int>(columns, kChunk) * static_cast<int>(kChunkVectors) * 16 + kSumBytes <=
         traits.shared_bytes;
}

// Adds the dispatches of matmuls that share an input.
class MatmulDispatcher {
 public:
  // `per_token`: the input has a row for each token, not for each job.
  MatmulDispatcher(Dispatcher& to, const Batching& batching, uint from, int columns, bool per_token)
      : to_(to),
        batching_(batching),
        input_{batching.count, per_token ? 1 : u(batching.per_row), from, u(columns)},
        flags_(per_token && batching.per_row > 1 ? kSharedInput : 0) {}

  void fuse(const MatmulInput& input) {
    if (input.norm) {
      input_.norm = to_.vector(input.norm->weight);
      input_.epsilon = input.norm->epsilon;
    }
    if (input.rotate) {
      input_.signs_before = to_.vector(input.rotate->signs);
      rotation_ = input.rotate->block;
    }
  }

  void join_gate_and_up() { flags_ |= kJoined; }

  void multiply(std::vector<Operand> operands, uint residual = 0, uint activation = kNoGate) {
    activation_ = activation;
    // The input is prepared first, so that the matmuls can overlap.
    for (const Operand& operand : operands) prepare_for(weight_layout(operand.type));
    for (bool first = true; !operands.empty(); first = false) {
      const Type type = operands[0].type;
      MatmulArgs args = common_args(type, residual);
      for (Segment* segment : {&args.first, &args.second, &args.third}) {
        const auto found =
            std::ranges::find(operands, weight_layout(type),
                              [](const Operand& each) { return weight_layout(each.type); });
        if (found == operands.end()) break;
        *segment = found->segment;
        operands.erase(found);
      }
      add(weight_layout(type), args).overlaps = !first;
    }
  }

  // Writes activation(gate) * up to gate's output.
  void multiply_gated(const Operand& gate, Operand up, Activation activation) {
    if (weight_layout(gate.type) == weight_layout(up.type))
      return multiply({gate, up}, 0, activation_of(activation));
    up.segment.to = to_.plan.results;
    multiply({gate, up});
    const uint width = gate.segment.rows;
    const uint stride = round_up<uint>(width, 4);
    add_elementwise(
        to_, batching_.tokens * batching_.per_row,
        {kGate, batching_.count, u(batching_.per_row), width, gate.segment.to, gate.segment.to,
         stride, up.segment.to, stride, activation_of(activation), 0, width});
  }

 private:
  int columns() const { return static_cast<int>(input_.columns); }

  // The form in which prepare.comp must write the input, or nothing if the matmul reads it as it
  // is.
  std::optional<uint> form_for(const WeightLayout& layout) const {
    if (batching_.gemm) return kAsFp16;
    if (layout.is_float()) return rotation_ > 1 ? std::optional(kAsFloats) : std::nullopt;
    const bool fused =
        batching_.tile_jobs == 1 && rotation_ == 1 && fits_shared_memory(to_.traits, columns());
    return fused ? std::nullopt : std::optional(kAsInt8);
  }

  uint buffer_for(uint form) const {
    return form == kAsFloats ? to_.plan.rotated : to_.plan.prepared;
  }

  void prepare_for(const WeightLayout& layout) {
    const std::optional<uint> form = form_for(layout);
    if (!form || std::exchange(prepared_[*form], true)) return;
    PrepareArgs args = input_;
    args.to = buffer_for(*form);
    args.factors = to_.plan.factors;
    add_prepare(to_, batching_.tokens * static_cast<int>(args.per_row), *form, rotation_, args);
  }

  MatmulArgs common_args(Type type, uint residual) const {
    const std::optional<uint> form = form_for(weight_layout(type));
    return {.from = form ? buffer_for(*form) : input_.from,
            .norm = form ? 0 : input_.norm,
            .epsilon = input_.epsilon,
            .factors = to_.plan.factors,
            .count = batching_.count,
            .residual = residual,
            .table = to_.plan.codebooks.at(type),
            .jobs = batching_.jobs,
            .per_row = u(batching_.per_row),
            .parts = u(batching_.parts)};
  }

  // A variant with the constants of weights.glsl and jobs.glsl, and then `more`.
  Variant variant(std::string_view shader, int threads, const WeightLayout& layout,
                  const MatmulArgs& args, std::initializer_list<int> more) const {
    uint flags = flags_;
    if (args.norm != 0) flags |= kNormed;
    if ((args.first.bias | args.second.bias | args.third.bias) != 0) flags |= kBiased;
    if (args.residual != 0) flags |= kResidual;
    if (batching_.tokens == 1) flags |= kOneToken;
    if (args.second.rows == 0) flags |= kOneSegment;
    Variant made{shader,
                 threads,
                 {layout.shader_type, layout.unit_bytes, layout.unit_chunks, columns(),
                  static_cast<int>(batching_.mode), static_cast<int>(flags),
                  static_cast<int>(activation_), batching_.tile_jobs}};
    made.constants.insert(made.constants.end(), more);
    return made;
  }

  Dispatch& add(const WeightLayout& layout, const MatmulArgs& args) {
    if (batching_.gemm) return add_gemm(layout, args);
    return layout.is_float() ? add_float_matmul(layout, args) : add_matvec(layout, args);
  }

  Dispatch& add_gemm(const WeightLayout& layout, const MatmulArgs& args) {
    const Traits& traits = to_.traits;
    // AMD's matrices take twice the registers, so its subgroups get half as many.
    const int threads = traits.is_nvidia ? 128 : 256;
    const int wide_step_bytes = (kGemmRows + batching_.tile_jobs) * (64 + 8) * 2;
    const int step = wide_step_bytes <= traits.shared_bytes ? 64 : 32;
    const int blocks = activation_ != kNoGate ? ceil_div<int>(args.first.rows, kGemmRows / 2)
                                              : count_blocks(args, kGemmRows);
    return to_.add(variant("gemm", threads, layout, args, {step, 2}),
                   {batching_.tiles(), blocks, 1}, args);
  }

  Dispatch& add_float_matmul(const WeightLayout& layout, const MatmulArgs& args) {
    const Traits& traits = to_.traits;
    const int teams = ceil_div(count_blocks(args, 2), 2);
    const int64_t work = int64_t{teams} * batching_.tiles();
    // Few rows need many threads for each, to fill the GPU.
    int lanes = 8;
    if (!traits.is_software && work * 8 < traits.cores * 2048) lanes = 32;
    if (work * 32 < traits.cores * 512 && columns() > 512) lanes = kRowThreads;
    const int blocks = ceil_div(teams, kRowThreads / lanes);
    return to_.add(variant("float_matmul", kRowThreads, layout, args, {lanes}),
                   {std::min(blocks, 65535), batching_.tiles(), 1}, args);
  }

  Dispatch& add_matvec(const WeightLayout& layout, const MatmulArgs& args) {
    const Traits& traits = to_.traits;
    const int chunks = ceil_div<int>(columns(), kChunk);
    const int blocks = count_blocks(args, kTileRows);
    const int tokens = batching_.tile_jobs;
    const bool gated = activation_ != kNoGate;
    // With several tokens, loads of the input outnumber those of weights, so two tiles share them.
    int own = tokens > 1 && int64_t{blocks} * batching_.tiles() > traits.cores ? 2 : 1;
    const int least_tiles = gated && own == 1 ? 2 : 1;
    const int most_threads = std::min(
        {512, traits.max_threads, (traits.shared_bytes - kSquareBytes) / (4 * tokens * own)});
    // A row is split between as many threads as fill the GPU.
    const int64_t runs = int64_t{blocks} * batching_.tiles() / own;
    int slices = tokens == 1 ? 4 : 1;
    while (2 * slices * least_tiles * kTileRows <= most_threads &&
           2 * slices * runs <= traits.cores * (tokens == 1 ? 32 : 48)) {
      slices *= 2;
    }
    slices = std::min(slices, round_up(chunks, 2));
    int teams = round_up(std::max(1, 8 / slices), least_tiles);
    // A thread keeps about this many bytes of weights in flight.
    const int held_bytes = tokens == 1 ? 40 : 0;
    int depth = std::clamp(held_bytes * layout.unit_chunks / layout.unit_bytes, 1,
                           ceil_div(chunks, slices));
    if (traits.is_software) slices = teams = 2, depth = own = 1;

    const bool fused = !form_for(layout);
    const bool prefetches = !fused && traits.is_nvidia && slices > 1;
    const int groups = tokens > 1 && traits.is_amd ? 4 : 1;
    // A workgroup that quantizes the input goes on to further tiles, so that few repeat that work.
    const int threads = slices * teams * kTileRows;
    const int most = fused ? traits.cores * 1024 / threads / batching_.tiles() : 65535;
    return to_.add(
        variant("matvec", threads, layout, args, {slices, depth, own, fused, prefetches, groups}),
        {spread_evenly(ceil_div(blocks, teams * own), most), batching_.tiles(), 1}, args);
  }

  Dispatcher& to_;
  Batching batching_;
  PrepareArgs input_;
  uint flags_;
  uint activation_ = kNoGate;
  int rotation_ = 1;
  bool prepared_[3] = {};  // by form
};

Operand operand_of(const Dispatcher& to, WeightId weight, int parts, uint out) {
  const Matrix& matrix = to.matrix(weight);
  return {matrix.type,
          {to.weights(weight, parts), u(matrix.rows / parts), out, 0,
           to.addresses.tensor_scales[weight]}};
}

std::vector<Operand> operands_of(const Dispatcher& to, const std::vector<Linear>& linears) {
  std::vector<Operand> operands;
  for (const Linear& linear : linears) {
    Segment& segment =
        operands.emplace_back(operand_of(to, linear.weight, 1, to.at(linear.out))).segment;
    segment.bias = to.vector(linear.bias);
    segment.scale *= linear.scale;
  }
  return operands;
}

// With few tokens each job runs alone. With more, adds the dispatch that sorts the jobs by expert.
Batching batch_experts(Dispatcher& to, const Experts& op) {
  Batching batching{to.rows(op.out),         to.count(op.out), kRouted,
                    to.width(op.routes) / 2, op.experts,       to.at(op.routes)};
  if (batching.tokens <= kMaxMatvecTokens) return batching;
  const int mean_jobs = ceil_div(batching.tokens * batching.per_row, op.experts);
  batching.mode = kSorted;
  batching.jobs = to.plan.tiles;
  batching.gemm = to.traits.matrix.m > 0 && mean_jobs > 4;
  const int gemm_tile = mean_jobs > 20 && !to.traits.is_software ? kMaxExpertTile : 32;
  batching.tile_jobs = batching.gemm ? gemm_tile : matvec_tile(to.traits, std::max(4, mean_jobs));
  to.add({"sort_jobs", kRowThreads}, {1, 1, 1},
         SortArgs{batching.count, to.at(op.routes), u(batching.per_row), u(op.experts),
                  u(batching.tile_jobs), u(batching.tiles()), to.plan.tiles, to.plan.order});
  return batching;
}

}  // namespace

void dispatch(Dispatcher& to, const MatmulStage& stage) {
  const ValueId in = stage.input.in;
  if (std::vector<Operand> operands = operands_of(to, stage.linears); !operands.empty()) {
    int row_blocks = 0;
    for (const Operand& operand : operands)
      row_blocks += ceil_div<int>(operand.segment.rows, kGemmRows);
    MatmulDispatcher matmul(to, batching_of(to, in, row_blocks), to.at(in), to.width(in), true);
    matmul.fuse(stage.input);
    if (stage.gated) {
      operands[0].segment.to = to.at(stage.gated->out);
      matmul.multiply_gated(operands[0], operands[1], stage.gated->activation);
    } else {
      if (stage.sum != kNone) operands[0].segment.to = to.at(stage.sum);
      matmul.multiply(operands, to.at(stage.residual));
    }
  }
  if (stage.skinny.empty()) return;
  const Batching exact{.tokens = to.rows(in),
                       .count = to.count(in),
                       .tile_jobs = matvec_tile(to.traits, to.rows(in))};
  MatmulDispatcher skinny(to, exact, to.at(in), to.width(in), true);
  skinny.fuse({in, stage.input.norm});
  const size_t first = to.dispatches.size();
  skinny.multiply(operands_of(to, stage.skinny));
  to.dispatches[first].overlaps = !stage.linears.empty();
}

void dispatch(Dispatcher& to, const MoeStage& moe) {
  const Experts& op = moe.experts;
  const Batching batching = batch_experts(to, op);
  const bool joined = op.up == kNone;
  const int parts = joined ? 2 * op.experts : op.experts;
  const Operand gate = operand_of(to, op.gate, parts, to.plan.inner);
  Operand up = operand_of(to, joined ? op.gate : op.up, parts, 0);
  MatmulDispatcher first(to, batching, to.at(moe.input.in), to.width(op.in), true);
  first.fuse(moe.input);
  if (joined) {
    first.join_gate_and_up();
    up.segment.weights += part_bytes(to.matrix(op.gate), parts);
  }
  first.multiply_gated(gate, up, op.activation);
  MatmulDispatcher(to, batching, to.plan.inner, static_cast<int>(gate.segment.rows), false)
      .multiply({operand_of(to, op.down, op.experts, to.plan.results)});
  add_elementwise(to, batching.tokens,
                  {.operation = kMix,
                   .count = batching.count,
                   .per_row = 1,
                   .width = u(to.width(op.out)),
                   .to = to.at(moe.out),
                   .a = to.plan.results,
                   .a_stride = to.stride(op.out),
                   .b = to.at(moe.residual),
                   .b_stride = to.stride(moe.residual),
                   .list = to.at(op.routes),
                   .size = u(batching.per_row),
                   .step = u(op.experts)});
}

void dispatch(Dispatcher& to, const HeadLinear& op) {
  Batching batching =
      batching_of(to, op.in, op.heads * ceil_div(to.width(op.out) / op.heads, kGemmRows));
  batching.mode = kHeads;
  batching.per_row = batching.parts = op.heads;
  MatmulDispatcher(to, batching, to.at(op.in), to.width(op.in) / op.heads, false)
      .multiply({operand_of(to, op.weight, op.heads, to.at(op.out))});
}

}  // namespace onebit::gpu::vulkan
