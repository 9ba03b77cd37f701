// The GPU executor: uploads and repacks the weights, and runs each step in the resident kernel or
// as a captured graph of launches.

#include "backends/gpu/backend.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "backends/gpu/kv_transfer.h"
#include "backends/gpu/plan/support.h"
#include "backends/gpu/resident_decoder.h"
#include "backends/gpu/runtime.h"
#include "backends/gpu/streamed_experts.h"
#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "quant/decode.h"

namespace onebit::gpu {
namespace {

constexpr size_t kMaxGraphs = 64;
constexpr size_t kUploadBytes = 16 << 20;

static_assert(sizeof(TokenLogit) == sizeof(Candidate) &&
              offsetof(TokenLogit, logit) == offsetof(Candidate, logit));

std::optional<ResidentPlan> resident_plan(const LoadedProgram& loaded, const Options& options) {
  return options.resident && options.fuse ? plan_resident(loaded, nullptr) : std::nullopt;
}

class GpuExecutor final : public Executor {
 public:
  GpuExecutor(const Device& device, const Program& program, const Limits& limits,
              const Options& options)
      : device_(device),
        replay_(options.replay),
        loaded_(plan_program(program, limits, device.card(), options.fuse)),
        weights_(device.allocate(loaded_.placement.needs.weights, "the weights")),
        caches_(device.allocate(loaded_.placement.needs.cache, "the key-value cache")),
        scratch_(device.allocate(loaded_.placement.needs.scratch, "scratch")),
        step_(device.allocate_on_host(round_up<size_t>(step_capacity(limits), 16), "a step")),
        argmax_(device.allocate_on_host(sizeof(int32_t) * limits.outputs, "tokens")),
        candidates_(device.allocate_on_host(sizeof(Candidate) * limits.outputs * kMaxCandidates,
                                            "candidates")),
        logits_(device.allocate_on_host(sizeof(float) * limits.outputs * widest_logits(program),
                                        "logits")),
        stream_(device) {
    loaded_.weights = weights_.data();
    loaded_.caches = caches_.data();
    loaded_.scratch = scratch_.data();
    loaded_.argmax = argmax_.data<int32_t>();
    loaded_.candidates = candidates_.data<TokenLogit>();
    upload_weights();
    if (limits.expert_bytes > 0) streamed_.emplace(loaded_, stream_);
    stream_.zero(loaded_.scratch, loaded_.placement.needs.scratch);
    stream_.wait();
    if (const auto plan = resident_plan(loaded_, options)) start_resident(*plan);
  }

  void submit(const Batch& batch) override {
    device_.select();
    const ValueId logits = loaded_.logits(batch.drafting);
    const int vocabulary = loaded_.program->values[logits].width;
    const bool chooses = batch.wants_logits &&
                         batch.candidates <= std::min(vocabulary, max_candidates(*loaded_.program));
    const int candidates = chooses ? batch.candidates : 0;
    const PackedStep packed = pack_step(batch, candidates, step_.data());
    const size_t outputs = batch.output_rows.size();
    const size_t logit_rows = batch.wants_logits && candidates == 0 ? outputs : 0;
    const bool is_resident = resident_ && resident_->takes(packed.bucket);
    waits_on_resident_ = is_resident && logit_rows == 0;
    if (is_resident) {
      resident_->submit(packed, waits_on_resident_);
    } else {
      run_chain(batch, packed);
    }
    if (logit_rows > 0) {
      stream_.download_rows(logits_.data<float>(), loaded_.floats(logits),
                            static_cast<int>(logit_rows), vocabulary);
    }
    pending_ = {{argmax_.data<int32_t>(), outputs},
                {logits_.data<float>(), logit_rows * vocabulary},
                {candidates_.data<Candidate>(), outputs * candidates}};
    if (!batch.drafting) download_outputs(batch);
  }

  StepResult collect() override {
    waits_on_resident_ ? resident_->wait() : stream_.wait();
    return pending_;
  }

  StreamCounts stream_counts() const override {
    return streamed_ ? streamed_->counts() : StreamCounts{};
  }

  void read_page(CacheId id, int32_t page, uint16_t* fp16) override {
    const KvCache& cache = loaded_.program->caches[id];
    const auto bytes =
        fetch<uint8_t>(page_at(id, page), page_bytes(cache, loaded_.limits.cache_types));
    unpack_page(cache, loaded_.limits.cache_types, bytes.data(), fp16);
  }

  void write_page(CacheId id, int32_t page, const uint16_t* fp16) override {
    const KvCache& cache = loaded_.program->caches[id];
    std::vector<uint8_t> bytes(page_bytes(cache, loaded_.limits.cache_types));
    pack_page(cache, loaded_.limits.cache_types, fp16, bytes.data());
    send(page_at(id, page), bytes);
  }

  void read_state(StateId state, int32_t slot, float* floats) override {
    const auto on_device =
        fetch<float>(state_at(state, slot), loaded_.program->states[state].floats);
    reorder_state(*loaded_.program, state, false, on_device.data(), floats);
  }

  void write_state(StateId state, int32_t slot, const float* floats) override {
    std::vector<float> on_device(loaded_.program->states[state].floats);
    reorder_state(*loaded_.program, state, true, floats, on_device.data());
    send(state_at(state, slot), on_device);
  }

 private:
  void start_resident(const ResidentPlan& plan) {
    try {
      resident_ = std::make_unique<ResidentDecoder>(device_, loaded_, plan, stream_, step_.data());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDevice) throw;
      stream_.wait();  // throws again if the device itself has failed
      log_warning(std::string("decode is slower, without its resident kernel: ") + error.what());
    }
  }

  // Runs a step as a chain of launches, one or a few for each stage.
  void run_chain(const Batch& batch, const PackedStep& packed) {
    if (resident_) resident_->cancel();
    stream_.upload(loaded_.scratch + loaded_.placement.step, step_.data(), packed.bytes);
    if (!batch.drafting) upload_inputs(batch);
    if (streamed_) {
      run_streaming(batch, packed.bucket);
    } else if (replay_) {
      stream_.replay(graph_for(packed.bucket));
    } else {
      stream_.run(plan_launches(loaded_, packed.bucket));
    }
  }

  // Copies the named inputs row by row, because rows on the device are padded.
  void upload_inputs(const Batch& batch) {
    const Program& program = *loaded_.program;
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      const Floats to = loaded_.floats(program.inputs[i].value);
      const size_t width = program.values[program.inputs[i].value].width;
      for (size_t row = 0; row < batch.tokens.size(); ++row)
        stream_.upload(to.data + row * to.stride, batch.inputs[i].data() + row * width,
                       width * sizeof(float));
    }
  }

  void download_outputs(const Batch& batch) {
    const Program& program = *loaded_.program;
    outputs_.resize(program.outputs.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const ValueId id = program.outputs[i].value;
      const Value& value = program.values[id];
      const size_t rows =
          value.rows == Rows::kTokens ? batch.tokens.size() : batch.output_rows.size();
      outputs_[i].resize(rows * value.width);
      if (rows > 0)
        stream_.download_rows(outputs_[i].data(), loaded_.floats(id), static_cast<int>(rows),
                              value.width);
    }
    pending_.outputs = outputs_;
  }

  void run_streaming(const Batch& batch, const Bucket& bucket) {
    std::vector<ExpertFetch> fetches;
    const std::vector<Launch> launches = plan_launches(loaded_, bucket, &fetches);
    size_t done = 0;
    for (const auto& [launch, op] : fetches) {
      stream_.run(std::span(launches).subspan(done, launch - done));
      done = launch;
      const bool all_rows = loaded_.program->values[op.routes].rows == Rows::kTokens;
      streamed_->fetch(op,
                       static_cast<int>(all_rows ? batch.tokens.size() : batch.output_rows.size()));
    }
    stream_.run(std::span(launches).subspan(done));
  }

  uint8_t* page_at(CacheId id, int32_t page) const {
    return loaded_.caches + loaded_.placement.caches[id] +
           page * page_bytes(loaded_.program->caches[id], loaded_.limits.cache_types);
  }

  uint8_t* state_at(StateId state, int32_t slot) const {
    return loaded_.caches + loaded_.placement.states[state] +
           sizeof(float) * slot * state_stride(loaded_.program->states[state]);
  }

  template <class T>
  std::vector<T> fetch(const uint8_t* from, size_t count) {
    std::vector<T> values(count);
    device_.select();
    stream_.download(values.data(), from, count * sizeof(T));
    stream_.wait();
    return values;
  }

  template <class T>
  void send(uint8_t* to, const std::vector<T>& values) {
    device_.select();
    stream_.upload(to, values.data(), values.size() * sizeof(T));
  }

  const Handle& graph_for(const Bucket& bucket) {
    if (const auto found = graphs_.find(bucket); found != graphs_.end()) return found->second;
    if (graphs_.size() == kMaxGraphs) graphs_.clear();
    return graphs_.emplace(bucket, stream_.record(plan_launches(loaded_, bucket))).first->second;
  }

  // Uploads the file's bytes to the scratch buffer a piece at a time, and repacks them on the
  // device.
  void upload_rows(const Tensor& tensor, int64_t begin, int64_t count, uint8_t* tiles) {
    constexpr int64_t kMaxTiles = 32768;  // the limit of one launch's grid
    const Matrix& matrix = tensor.matrix;
    const auto columns = static_cast<int>(matrix.columns);
    const size_t bytes = row_bytes(matrix.type, columns);
    const size_t room = std::min<uint64_t>(kUploadBytes, loaded_.placement.needs.scratch);
    const int64_t piece = std::clamp<int64_t>(room / (bytes * kTileRows), 1, kMaxTiles) * kTileRows;
    for (int64_t first = 0; first < count; first += piece) {
      const int64_t rows = std::min(piece, count - first);
      stream_.upload(loaded_.scratch, matrix.row(begin + first), rows * bytes);
      stream_.launch(repack_launch(
          matrix, rows, loaded_.scratch,
          tiles + first / kTileRows * format_of(layout_of(matrix.type)).tile_bytes(columns)));
      tensor.release_rows(begin + first, rows);
    }
  }

  void upload_matrix(const Tensor& tensor, int parts, const PlacedMatrix& placed) {
    const int64_t rows = tensor.matrix.rows / parts;
    std::vector<uint8_t*> table(parts);
    for (int i = 0; i < parts; ++i)
      table[i] = loaded_.weights + placed.tiles + i * placed.part_bytes;
    stream_.upload(loaded_.weights + placed.table, static_cast<const void*>(table.data()),
                   parts * sizeof(uint8_t*));
    if (rows % kTileRows == 0) return upload_rows(tensor, 0, tensor.matrix.rows, table[0]);
    for (int i = 0; i < parts; ++i) upload_rows(tensor, i * rows, rows, table[i]);
  }

  void upload_weights() {
    const Program& program = *loaded_.program;
    const Placement& placement = loaded_.placement;
    stream_.zero(loaded_.weights, placement.needs.weights);
    for (size_t i = 0; i < program.weights.size(); ++i) {
      const Tensor& tensor = *program.weights[i];
      loaded_.tensor_scales[i] = tensor_scale(tensor.matrix);
      if (placement.vectors[i] != kAbsent)
        send(loaded_.weights + placement.vectors[i], decode_matrix(tensor.matrix));
    }
    for (const auto& [key, placed] : placement.matrices) {
      if (placed.tiles != placement.expert_cache)
        upload_matrix(*program.weights[key.first], key.second, placed);
    }
    for (size_t i = 0; i < program.ropes.size(); ++i)
      send(loaded_.weights + placement.ropes[i], program.ropes[i].frequencies);
  }

  const Device& device_;
  bool replay_;
  LoadedProgram loaded_;
  Memory weights_;
  Memory caches_;
  Memory scratch_;
  Memory step_;
  Memory argmax_;
  Memory candidates_;
  Memory logits_;
  Stream stream_;
  std::map<Bucket, Handle> graphs_;
  std::optional<StreamedExperts> streamed_;
  std::unique_ptr<ResidentDecoder> resident_;
  bool waits_on_resident_ = false;           // for the submitted step
  std::vector<std::vector<float>> outputs_;  // for each of Program::outputs
  StepResult pending_;                       // where the submitted step will leave its results
};

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(const Options& options) : options_(options), device_(options) {}

  DeviceInfo info() const override {
    return {.kind = DeviceKind::kGpu,
            .name = "gpu",
            .description = device_.description(),
            // Enough tokens to give each SM a few blocks even of a small matmul.
            .preferred_rows = device_.card().multiprocessors >= 80 ? 2048 : 512,
            .proven = device_.description().find("NVIDIA H200") != std::string::npos};
  }

  Support supports(const Program& program, const Op& op) const override {
    return support_for(program, op);
  }
  bool supports_cache(KvCacheTypes /*types*/) const override { return true; }

  size_t min_expert_bytes(const Program& program) const override {
    return StreamedExperts::min_bytes(program);
  }

  MemoryNeeds needs(const Program& program, const Limits& limits) const override {
    const LoadedProgram loaded = plan_program(program, limits, device_.card(), options_.fuse);
    MemoryNeeds needs = loaded.placement.needs;
    if (const auto plan = resident_plan(loaded, options_))
      needs.scratch += ResidentDecoder::device_bytes(*plan);
    return needs;
  }

  std::unique_ptr<Executor> load(const Program& program, const Limits& limits) override {
    return std::make_unique<GpuExecutor>(device_, program, limits, options_);
  }

  // Free device memory, less a reserve for the driver, which rounds allocations up and stores the
  // captured graphs.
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

std::unique_ptr<Backend> make_backend(const Options& options) {
  return std::make_unique<GpuBackend>(options);
}

}  // namespace onebit::gpu
