#include "backends/gpu/vulkan/executor.h"

#include <bit>
#include <cstring>

#include "backends/gpu/plan/placement.h"
#include "backends/gpu/vulkan/commands.h"
#include "backends/gpu/vulkan/dispatches.h"
#include "backends/gpu/vulkan/parallel.h"
#include "backends/gpu/vulkan/saved_state.h"
#include "backends/gpu/vulkan/weights.h"
#include "base/fail.h"
#include "base/memory.h"
#include "quant/decode.h"

namespace onebit::gpu::vulkan {
namespace {

constexpr size_t kMaxRecordings = 64;
constexpr size_t kUploadBytes = 32 << 20;
constexpr size_t kBytesPerThread = 1 << 20;  // of repacking, to be worth a thread
// A command buffer holds at most this many dispatches times tokens. A weak GPU then spends well
// under a second on each.
constexpr int kDispatchRowsTogether = 8192;

// All steps of one kind have the same commands.
struct StepKind {
  Bucket bucket;
  int context;  // a power of two that no sequence is longer than
  bool copies_logits;

  auto operator<=>(const StepKind&) const = default;
};

std::vector<Buffer> allocate_pool(const Device& device, const Pool& pool,
                                  std::string_view purpose) {
  std::vector<Buffer> buffers;
  buffers.reserve(pool.buffer_bytes.size());
  for (const uint64_t bytes : pool.buffer_bytes) buffers.push_back(device.allocate(bytes, purpose));
  return buffers;
}

Place place_of(const std::vector<Buffer>& pool, const Slot& slot) {
  return {&pool[slot.buffer], slot.offset};
}

class VulkanExecutor final : public Executor {
 public:
  VulkanExecutor(const Device& device, Pipelines& pipelines, MemoryPlan plan)
      : device_(device),
        pipelines_(pipelines),
        plan_(std::move(plan)),
        program_(plan_.program),
        weights_(allocate_pool(device, plan_.weights, "the weights")),
        caches_(allocate_pool(device, plan_.caches, "the key-value cache")),
        arena_(device.allocate(4 * plan_.arena_words, "scratch")),
        step_(device.allocate_on_host(step_capacity(plan_.limits), "a step")),
        argmax_(device.allocate_on_host(sizeof(int32_t) * plan_.limits.outputs, "tokens")),
        candidates_(device.allocate_on_host(
            sizeof(Candidate) * plan_.limits.outputs * kMaxCandidates, "candidates")),
        logits_(device.allocate_on_host(
            sizeof(float) * plan_.limits.outputs * widest_logits(program_), "logits")),
        transfer_(device),
        addresses_{.argmax = argmax_.address, .candidates = candidates_.address},
        outputs_(program_.outputs.size()) {
    for (const Buffer& buffer : weights_) addresses_.weights.push_back(buffer.address);
    for (const Buffer& buffer : caches_) addresses_.caches.push_back(buffer.address);
    for (const Port& port : program_.inputs) host_inputs_.push_back(allocate_for(port));
    for (const Port& port : program_.outputs) host_outputs_.push_back(allocate_for(port));
    Commands clear(device);
    clear.zero(arena_);
    clear.start();
    clear.wait();
    upload_weights();
  }

  void submit(const Batch& batch) override {
    transfer_.flush();
    const size_t vocabulary = program_.values[logits_of(batch.drafting)].width;
    const bool chooses = batch.wants_logits &&
                         batch.candidates <= std::min<int>(vocabulary, max_candidates(program_));
    const int candidates = chooses ? batch.candidates : 0;
    int longest = kAttentionThreads;
    for (const Batch::Sequence& sequence : batch.sequences)
      longest = std::max(longest, sequence.first_position + sequence.rows);
    const StepKind kind{pack_step(batch, candidates, step_.mapped).bucket,
                        static_cast<int>(std::bit_ceil(static_cast<unsigned>(longest))),
                        batch.wants_logits && candidates == 0};
    for (size_t i = 0; i < batch.inputs.size(); ++i)
      std::memcpy(host_inputs_[i].mapped, batch.inputs[i].data(), batch.inputs[i].size_bytes());
    running_ = &commands_for(kind);
    running_->start();

    const size_t outputs = batch.output_rows.size();
    pending_ = {{reinterpret_cast<const int32_t*>(argmax_.mapped), outputs},
                {reinterpret_cast<const float*>(logits_.mapped),
                 kind.copies_logits ? outputs * vocabulary : 0},
                {reinterpret_cast<const Candidate*>(candidates_.mapped), outputs * candidates}};
    if (batch.drafting) return;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Value& value = program_.values[program_.outputs[i].value];
      outputs_[i].resize((value.rows == Rows::kTokens ? batch.tokens.size() : outputs) *
                         value.width);
    }
    pending_.outputs = outputs_;
  }

  StepResult collect() override {
    running_->wait();
    for (size_t i = 0; i < pending_.outputs.size(); ++i)
      std::copy_n(reinterpret_cast<const float*>(host_outputs_[i].mapped), outputs_[i].size(),
                  outputs_[i].data());
    return pending_;
  }

  void read_page(CacheId id, int32_t page, uint16_t* fp16) override {
    for (const Plane& plane : planes_of(program_.caches[id], plan_.limits.cache_types))
      plane.unpack(transfer_.fetch(page_at(id, plane, page), plane.page_bytes()), fp16);
  }

  void write_page(CacheId id, int32_t page, const uint16_t* fp16) override {
    for (const Plane& plane : planes_of(program_.caches[id], plan_.limits.cache_types))
      plane.pack(fp16, transfer_.stage(page_at(id, plane, page), plane.page_bytes()));
  }

  void read_state(StateId state, int32_t slot, float* floats) override {
    const uint8_t* bytes = transfer_.fetch(state_at(state, slot), state_bytes(state));
    transpose_state(program_, state, false, reinterpret_cast<const float*>(bytes), floats);
  }

  void write_state(StateId state, int32_t slot, const float* floats) override {
    uint8_t* bytes = transfer_.stage(state_at(state, slot), state_bytes(state));
    transpose_state(program_, state, true, floats, reinterpret_cast<float*>(bytes));
  }

 private:
  ValueId logits_of(bool drafting) const {
    return drafting ? program_.draft_logits : program_.logits;
  }
  Place in_arena(uint word) const { return {&arena_, uint64_t{word} * 4}; }
  size_t state_bytes(StateId state) const {
    return sizeof(float) * state_stride(program_.states[state]);
  }

  Place page_at(CacheId id, const Plane& plane, int32_t page) const {
    return place_of(caches_, plan_.planes[id][plane.index]) + page * plane.page_bytes();
  }

  Place state_at(StateId state, int32_t slot) const {
    return place_of(caches_, plan_.states[state]) + slot * state_bytes(state);
  }

  int max_rows(const Value& value) const {
    return value.rows == Rows::kTokens ? plan_.limits.rows : plan_.limits.outputs;
  }

  Buffer allocate_for(const Port& port) const {
    const Value& value = program_.values[port.value];
    return device_.allocate_on_host(sizeof(float) * max_rows(value) * value.width, port.name);
  }

  // Copies a value between the arena, where its rows are padded, and the host.
  void copy_value(Commands& commands, const Bucket& bucket, ValueId id, const Buffer& host,
                  bool upload) const {
    const Value& value = program_.values[id];
    const int rows =
        std::min(max_rows(value), value.rows == Rows::kTokens ? bucket.rows : bucket.outputs);
    const uint64_t bytes = sizeof(float) * value.width;
    const uint64_t stride = sizeof(float) * value_stride(value);
    if (upload) {
      commands.copy_rows(in_arena(plan_.values[id]), stride, {&host}, bytes, bytes, rows);
    } else {
      commands.copy_rows({&host}, bytes, in_arena(plan_.values[id]), stride, bytes, rows);
    }
  }

  std::unique_ptr<Commands> record(const StepKind& kind) const {
    const Bucket& bucket = kind.bucket;
    auto commands = std::make_unique<Commands>(device_);
    const size_t most_pages =
        static_cast<size_t>(bucket.split_rows + bucket.tiles) * kind.context / kPageTokens;
    commands->copy(in_arena(kStepAt), {&step_},
                   std::min(step_capacity(plan_.limits),
                            StepOffsets(bucket).pages + sizeof(int) * kPools * most_pages));
    for (size_t i = 0; i < host_inputs_.size() && !bucket.drafting; ++i)
      copy_value(*commands, bucket, program_.inputs[i].value, host_inputs_[i], true);
    commands->barrier();
    commands->dispatch(pipelines_, arena_.address,
                       plan_dispatches(plan_, addresses_, bucket, kind.context),
                       ceil_div(kDispatchRowsTogether, bucket.rows));
    if (kind.copies_logits || !host_outputs_.empty()) commands->barrier();
    if (kind.copies_logits)
      copy_value(*commands, bucket, logits_of(bucket.drafting), logits_, false);
    for (size_t i = 0; i < host_outputs_.size() && !bucket.drafting; ++i)
      copy_value(*commands, bucket, program_.outputs[i].value, host_outputs_[i], false);
    return commands;
  }

  Commands& commands_for(const StepKind& kind) {
    if (const auto found = recordings_.find(kind); found != recordings_.end())
      return *found->second;
    if (recordings_.size() == kMaxRecordings) recordings_.clear();
    return *recordings_.emplace(kind, record(kind)).first->second;
  }

  // Repacks a matrix a piece at a time, and drops the file's pages behind it, so that an integrated
  // GPU's memory holds one copy of the weights.
  static void upload_matrix(Transfer& transfer, const Tensor& tensor, int parts, Place to) {
    const Matrix& matrix = tensor.matrix;
    const size_t bytes = tile_bytes(matrix.type, matrix.columns);
    const int64_t part_rows = matrix.rows / parts;
    const auto part_tiles = ceil_div<int64_t>(part_rows, kTile);
    const auto first_row = [&](int64_t tile) {
      return tile / part_tiles * part_rows + tile % part_tiles * kTile;
    };
    const auto piece = static_cast<int64_t>(std::max<size_t>(1, kUploadBytes / bytes));
    for (int64_t first = 0; first < parts * part_tiles; first += piece) {
      const int64_t tiles = std::min(piece, parts * part_tiles - first);
      uint8_t* staged = transfer.stage(to + first * bytes, tiles * bytes);
      in_parallel(tiles, tiles * bytes / kBytesPerThread, [&](size_t i) {
        const int64_t tile = first + static_cast<int64_t>(i);
        const auto rows = static_cast<int>(first_row(tile + 1) - first_row(tile));
        repack_tile(matrix, first_row(tile), rows, staged + i * bytes);
      });
      tensor.release_rows(first_row(first), first_row(first + tiles) - first_row(first));
    }
  }

  void upload_weights() {
    Transfer transfer(device_);  // whose large buffer is freed afterwards
    const auto send = [&](uint word, const auto& words) {
      if (!words.empty())
        std::memcpy(transfer.stage(in_arena(word), 4 * words.size()), words.data(),
                    4 * words.size());
    };
    for (size_t i = 0; i < program_.weights.size(); ++i) {
      const Matrix& matrix = program_.weights[i]->matrix;
      addresses_.tensor_scales.push_back(tensor_scale(matrix));
      if (plan_.vectors[i] != 0) send(plan_.vectors[i], decode_matrix(matrix));
    }
    for (size_t i = 0; i < program_.ropes.size(); ++i)
      send(plan_.ropes[i], program_.ropes[i].frequencies);
    for (const auto& [type, word] : plan_.codebooks) send(word, codebook_of(type));
    for (const auto& [key, slot] : plan_.matrices)
      upload_matrix(transfer, *program_.weights[key.first], key.second, place_of(weights_, slot));
    transfer.flush();
  }

  const Device& device_;
  Pipelines& pipelines_;
  const MemoryPlan plan_;
  const Program& program_;
  std::vector<Buffer> weights_;
  std::vector<Buffer> caches_;
  Buffer arena_;
  Buffer step_;  // this and the buffers below are in host memory
  Buffer argmax_;
  Buffer candidates_;
  Buffer logits_;
  std::vector<Buffer> host_inputs_;
  std::vector<Buffer> host_outputs_;
  Transfer transfer_;
  Addresses addresses_;
  std::vector<std::vector<float>> outputs_;  // for each of Program::outputs
  StepResult pending_;                       // where the submitted step will leave its results
  // Last, so that a running step ends before its buffers are freed.
  std::map<StepKind, std::unique_ptr<Commands>> recordings_;
  Commands* running_ = nullptr;
};

}  // namespace

std::unique_ptr<Executor> make_executor(const Device& device, Pipelines& pipelines,
                                        MemoryPlan plan) {
  if (plan.arena_words > UINT32_MAX) {
    fail(ErrorCode::kOutOfMemory,
         "the GPU has no room for scratch: {} needed, and shaders reach 16 GiB",
         format_bytes(4 * plan.arena_words));
  }
  return std::make_unique<VulkanExecutor>(device, pipelines, std::move(plan));
}

}  // namespace onebit::gpu::vulkan
