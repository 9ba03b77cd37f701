#include "gpu/backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "base/memory.h"
#include "gpu/runtime.h"
#include "quant/decode.h"

namespace onebit::gpu {
namespace {

constexpr size_t kMostGraphs = 64;
constexpr size_t kUploadBytes = 16 << 20;

Loaded plan_program(const Program& program, const Limits& limits, const Card& card, bool fuse) {
  Loaded loaded{&program, limits, card, plan_stages(program, fuse)};
  loaded.placement = place(program, loaded.stages, limits, card);
  return loaded;
}

class GpuExecutor final : public Executor {
 public:
  GpuExecutor(const Device& device, const Program& program, const Limits& limits, const Options& options)
      : device_(device),
        replay_(options.replay),
        vocabulary_(program.values[program.logits].width),
        loaded_(plan_program(program, limits, device.card(), options.fuse)),
        weights_(device.allocate(loaded_.placement.needs.weights, "the weights")),
        caches_(device.allocate(loaded_.placement.needs.cache, "the key-value cache")),
        scratch_(device.allocate(loaded_.placement.needs.scratch, "scratch")),
        step_(device.allocate_on_host(step_capacity(limits), "a step")),
        likeliest_(device.allocate_on_host(sizeof(int32_t) * limits.outputs, "tokens")),
        logits_(device.allocate_on_host(sizeof(float) * limits.outputs * vocabulary_, "logits")),
        stream_(device) {
    loaded_.weights = weights_.data();
    loaded_.caches = caches_.data();
    loaded_.scratch = scratch_.data();
    loaded_.likeliest = likeliest_.data<int32_t>();
    upload_weights();
    stream_.zero(loaded_.scratch, loaded_.placement.needs.scratch);
    stream_.wait();
  }

  StepResult step(const Batch& batch) override {
    device_.select();
    const PackedStep packed = pack_step(batch, step_.data());
    stream_.upload(loaded_.scratch + loaded_.placement.step, step_.data(), packed.bytes);
    if (replay_) {
      stream_.replay(graph_for(packed.bucket));
    } else {
      stream_.run(plan_launches(loaded_, packed.bucket));
    }
    const size_t outputs = batch.output_rows.size();
    const size_t logit_rows = batch.wants_logits ? outputs : 0;
    if (logit_rows > 0) {
      stream_.download_rows(logits_.data<float>(), loaded_.floats(loaded_.program->logits),
                            static_cast<int>(logit_rows), vocabulary_);
    }
    stream_.wait();
    return {{likeliest_.data<int32_t>(), outputs}, {logits_.data<float>(), logit_rows * vocabulary_}};
  }

 private:
  const Handle& graph_for(const Bucket& bucket) {
    if (const auto found = graphs_.find(bucket); found != graphs_.end()) return found->second;
    if (graphs_.size() == kMostGraphs) graphs_.clear();
    return graphs_.emplace(bucket, stream_.record(plan_launches(loaded_, bucket))).first->second;
  }

  void upload_floats(size_t offset, const std::vector<float>& values) {
    stream_.upload(loaded_.weights + offset, values.data(), values.size() * sizeof(float));
  }

  // The file's bytes pass through the scratch a piece at a time, and the device repacks them.
  void upload_matrix(const Tensor& tensor, uint8_t* tiles) {
    constexpr int64_t kMostTiles = 32768;  // in one grid
    const Matrix& matrix = tensor.matrix;
    const auto columns = static_cast<int>(matrix.columns);
    const size_t bytes = row_bytes(matrix.type, columns);
    const size_t room = std::min(kUploadBytes, loaded_.placement.needs.scratch);
    const int64_t piece = std::clamp<int64_t>(room / (bytes * kTileRows), 1, kMostTiles) * kTileRows;
    for (int64_t first = 0; first < matrix.rows; first += piece) {
      const int64_t rows = std::min(piece, matrix.rows - first);
      stream_.upload(loaded_.scratch, matrix.row(first), rows * bytes);
      const int grid_tiles = ceil_div(static_cast<int>(rows), kTileRows);
      stream_.launch({Geometry{Kernel::kRepack, {ceil_div(columns, kChunkColumns), grid_tiles, 1}, kLanes},
                      RepackArgs{file_rows(matrix, rows, loaded_.scratch),
                                 tiles + first / kTileRows * format_of(layout_of(matrix.type)).tile_bytes(columns)}});
      tensor.release_rows(first, rows);
    }
  }

  void upload_weights() {
    const Program& program = *loaded_.program;
    const Placement& placement = loaded_.placement;
    stream_.zero(loaded_.weights, placement.needs.weights);
    for (size_t i = 0; i < program.weights.size(); ++i) {
      const Tensor& tensor = *program.weights[i];
      loaded_.tensor_scales.push_back(tensor_scale(tensor.matrix));
      if (placement.vectors[i] != kAbsent) upload_floats(placement.vectors[i], decode_matrix(tensor.matrix));
      if (placement.matrices[i] != kAbsent) upload_matrix(tensor, loaded_.weights + placement.matrices[i]);
    }
    for (size_t i = 0; i < program.ropes.size(); ++i) upload_floats(placement.ropes[i], program.ropes[i].frequencies);
  }

  const Device& device_;
  bool replay_;
  int vocabulary_;
  Loaded loaded_;
  Memory weights_;
  Memory caches_;
  Memory scratch_;
  Memory step_;
  Memory likeliest_;
  Memory logits_;
  Stream stream_;
  std::map<Bucket, Handle> graphs_;
};

Support support_for_heads(const Program& program, const Op& op, int head_size, int multiple) {
  if (program.values[op_inputs(op)[0]].rows != Rows::kTokens) return {false, "it needs a row for every token"};
  if (head_size > kMaxHeadSize) {
    return {false, fmt::format("heads of {} are larger than the GPU kernels' limit of {}", head_size, kMaxHeadSize)};
  }
  if (head_size % multiple != 0) {
    return {false,
            fmt::format("the GPU kernels need a head size that is a multiple of {}, not {}", multiple, head_size)};
  }
  return {true, std::string(op_name(op))};
}

bool has_kernel(const Program& program, const Op& op) {
  return std::visit(
      Overloaded{[](const Embed& embed) { return embed.index == Embed::Index::kToken; },
                 [](const GatedActivation& gated) { return gated.activation <= Activation::kReluSquared; },
                 [&](const Attention& attention) {
                   const PagedCache& cache = program.caches[attention.cache];
                   return attention.causal && attention.soft_cap == 0 && cache.window == 0 && cache.latent == 0;
                 },
                 [&](const auto&) { return op.index() <= Op(SelectRows{}).index(); }},
      op);
}

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(const Options& options) : options_(options), device_(options) {}

  std::string device() const override { return "gpu"; }
  std::string description() const override { return device_.description(); }

  bool is_proven() const override { return description().find("NVIDIA H100") != std::string::npos; }

  // Enough for a few blocks of even a small matrix on each multiprocessor.
  int preferred_rows() const override { return device_.card().multiprocessors >= 80 ? 2048 : 512; }

  Support supports(const Program& program, const Op& op) const override {
    if (!has_kernel(program, op)) return {false, "it has no kernel for that"};
    const auto of_cache = [&](CacheId cache) {
      return support_for_heads(program, op, program.caches[cache].head_size, 16);
    };
    return std::visit(Overloaded{
                          [&](const Rope& rope) { return support_for_heads(program, op, rope.head_size, 1); },
                          [&](const CacheWrite& write) { return of_cache(write.cache); },
                          [&](const Attention& attention) { return of_cache(attention.cache); },
                          [&](const Linear&) { return Support{true, "tensor-core product"}; },
                          [&](const auto&) { return Support{true, std::string(op_name(op))}; },
                      },
                      op);
  }

  bool supports_cache(CacheType /*type*/) const override { return true; }

  MemoryNeeds needs(const Program& program, const Limits& limits) const override {
    return plan_program(program, limits, device_.card(), options_.fuse).placement.needs;
  }

  std::unique_ptr<Executor> load(const Program& program, const Limits& limits) override {
    return std::make_unique<GpuExecutor>(device_, program, limits, options_);
  }

  // Some is held back for the driver, which rounds allocations up and keeps the recorded steps.
  size_t available_bytes() const override {
    constexpr size_t kReserve = 128 << 20;
    return std::max(device_.free_bytes(), kReserve) - kReserve;
  }

  double measure_read_bandwidth(size_t bytes) override {
    constexpr int kReads = 10;
    const size_t vectors = ceil_div<size_t>(bytes, 16);
    const Memory memory = device_.allocate(vectors * 16, "measuring its bandwidth");
    Stream stream(device_);
    const Launch read{Geometry{Kernel::kRead, {16 * device_.card().multiprocessors, 1, 1}, 256},
                      ReadArgs{memory.data(), vectors, memory.data<uint32_t>()}};
    stream.zero(memory.data(), vectors * 16);
    stream.launch(read);
    stream.wait();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kReads; ++i) stream.launch(read);
    stream.wait();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    return static_cast<double>(vectors) * 16 * kReads / seconds.count();
  }

 private:
  Options options_;
  Device device_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Options& options) { return std::make_unique<GpuBackend>(options); }

}  // namespace onebit::gpu
