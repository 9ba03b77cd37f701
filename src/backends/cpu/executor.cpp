// Runs a step (one forward pass over a batch) as one dispatch of the thread pool over the stages of
// a Schedule.

#include "backends/cpu/executor.h"

#include <algorithm>

#include "backends/cpu/tasks/frame.h"
#include "os/file.h"

namespace onebit::cpu {
namespace {

// The size of Workspace::floats: the most that any task needs.
size_t workspace_float_bytes(const Program& program, const Limits& limits) {
  size_t floats = 0;
  for (const Value& value : program.values)
    floats = std::max<size_t>(floats, 2 * kTileSums + value.width);
  for (const Node& node : program.nodes) {
    floats = std::max(floats, recurrent_work_floats(node.op));
    for (const MatrixUse& use : op_matrices(node.op)) {
      floats =
          std::max<size_t>(floats, 2 * kTileSums + program.weights[use.weight]->matrix.columns);
    }
  }
  for (const KvCache& cache : program.caches) {
    floats = std::max(floats, AttentionTile::work_floats(limits.context, cache.head_size));
  }
  return round_up<size_t>(sizeof(float) * floats, 64);
}

// The main model or its draft head (for speculative decoding), with its schedule. The two never run
// at once, so they share the activation arena and the threads' scratch memory.
struct Part {
  Program program;
  Schedule schedule;
};

struct Parts {
  std::vector<Part> list;
  size_t arena_bytes = 0;
  size_t workspace_bytes = 0;  // for each thread
};

Parts make_parts(const Program& program, const Limits& limits, const Machine& machine, bool twos) {
  Parts parts;
  for (const bool drafting : {false, true}) {
    if (drafting && program.draft_start == kNone) break;
    Part& part = parts.list.emplace_back(Part{part_of(program, drafting)});
    part.schedule = make_schedule(part.program, machine.kernels, limits, {machine.fuse, twos});
    parts.arena_bytes = std::max(parts.arena_bytes, part.schedule.arena_bytes);
    parts.workspace_bytes =
        std::max(parts.workspace_bytes,
                 round_up<size_t>(
                     workspace_float_bytes(program, limits) + part.schedule.prepared_bytes, 4096));
  }
  return parts;
}

// Whether a task of the stage may read enough data to evict prefetched weights from the L2 cache.
bool evicts_prefetched(const Frame& frame, const Stage& stage) {
  constexpr int kShortContext = 256;
  if (std::holds_alternative<AttentionStage>(stage))
    return frame.places[0].position > kShortContext;
  return !std::holds_alternative<MatmulStage>(stage) && !std::holds_alternative<RowStage>(stage);
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const Program& program, const Limits& limits, const Machine& machine)
      : program_(program),
        cache_kernels_(*machine.kernels.cache),
        pool_(machine.pool),
        weights_(program, machine.kernels, pool_, limits.expert_bytes > 0),
        parts_(make_parts(program, limits, machine, weights_.has_twos())),
        pages_(program, limits, machine.kernels, pool_.size()),
        arena_(parts_.arena_bytes),
        work_(parts_.workspace_bytes * pool_.size()) {
    if (limits.expert_bytes > 0)
      streamed_ = make_expert_cache(program, machine.kernels, weights_, limits.expert_bytes);
    for (int thread = 0; thread < pool_.size(); ++thread) {
      uint8_t* start = work_.data() + parts_.workspace_bytes * thread;
      workspaces_.push_back(
          {reinterpret_cast<float*>(start), start + workspace_float_bytes(program, limits)});
    }
    for (const Part& part : parts_.list) {
      Frame& frame =
          frames_.emplace_back(Frame{part.program, machine.kernels, weights_, part.schedule, pages_,
                                     arena_.data(), pool_.size(), streamed_.get()});
      frame.places.resize(limits.rows);
      frame.argmax.resize(std::max(limits.outputs, pool_.size()));
      frame.routes.ranks.resize(static_cast<size_t>(limits.rows) * kMaxExpertsUsed);
      frame.routes.groups.reserve(kMaxExperts + frame.routes.ranks.size() / kTileTokens);
      frame.routes.starts.reserve(kMaxExperts);
      for (int thread = 0; thread < pool_.size(); ++thread)
        frame.prefetchers.push_back(plan_prefetch(frame, thread));
    }
  }

  void submit(const Batch& batch) override {
    Frame& frame = frames_[batch.drafting ? 1 : 0];
    frame.batch = &batch;
    for (const Batch::Sequence& sequence : batch.sequences) {
      for (int i = 0; i < sequence.rows; ++i)
        frame.places[sequence.first_row + i] = {sequence.first_position + i, &sequence};
    }
    copy_inputs(frame);
    tasks_.clear();
    for (const Stage& each : frame.schedule.stages) {
      tasks_.push_back(
          std::visit([&](const auto& stage) { return count_tasks(frame, stage); }, each));
    }
    for (int thread = 0; thread < pool_.size(); ++thread) {
      workspaces_[thread].prepared_for = kNone;
      workspaces_[thread].prefetcher = &frame.prefetchers[thread];
      frame.prefetchers[thread].begin_step();
    }
    pool_.run(
        tasks_,
        [this, &frame](int index, int task, int thread) {
          const Stage& each = frame.schedule.stages[index];
          if (evicts_prefetched(frame, each)) frame.prefetchers[thread].rewind();
          std::visit(
              [&](const auto& stage) {
                run_task(frame, stage, {index, task, workspaces_[thread]});
              },
              each);
        },
        [&frame](int index, int thread) {
          return frame.count(Rows::kTokens) <= kMaxDecodeTokens &&
                 frame.prefetchers[thread].prefetch_after(index);
        });
    if (streamed_) streamed_->check();
    finish_argmax(frame);
    const size_t outputs = batch.output_rows.size();
    const ValueId logits = frame.program.logits;
    result_ = {{frame.argmax.data(), outputs},
               {frame.floats(logits, 0), outputs * frame.width(logits)}};
    copy_outputs(frame);
    result_.outputs = outputs_;
  }

  StepResult collect() override { return result_; }

  StreamCounts stream_counts() const override {
    return streamed_ ? streamed_->counts() : StreamCounts{};
  }

  std::vector<WeightId> mapped_weights() const override { return weights_.mapped(); }

  void read_page(CacheId id, int32_t page, uint16_t* fp16) override {
    const KvCache& cache = program_.caches[id];
    for (int head = 0; head < cache.kv_heads;
         ++head, fp16 += page_fp16_count(cache) / cache.kv_heads) {
      cache_kernels_.read_page(pages_.format(id), pages_.head(id, head, page), fp16,
                               workspaces_[0].floats);
    }
  }
  void write_page(CacheId id, int32_t page, const uint16_t* fp16) override {
    const KvCache& cache = program_.caches[id];
    for (int head = 0; head < cache.kv_heads;
         ++head, fp16 += page_fp16_count(cache) / cache.kv_heads) {
      cache_kernels_.write_page(pages_.format(id), fp16, pages_.head(id, head, page),
                                workspaces_[0].floats);
    }
  }
  void read_state(StateId id, int32_t slot, float* floats) override {
    std::copy_n(pages_.state(id, slot), program_.states[id].floats, floats);
  }
  void write_state(StateId id, int32_t slot, const float* floats) override {
    std::copy_n(floats, program_.states[id].floats, pages_.state(id, slot));
  }

 private:
  // Copies the program's named inputs row by row, because rows in the arena are padded.
  static void copy_inputs(const Frame& frame) {
    for (size_t i = 0; i < frame.program.inputs.size(); ++i) {
      const ValueId value = frame.program.inputs[i].value;
      const size_t width = frame.width(value);
      for (int row = 0; row < frame.count(Rows::kTokens); ++row)
        std::copy_n(frame.batch->inputs[i].data() + row * width, width, frame.floats(value, row));
    }
  }

  void copy_outputs(const Frame& frame) {
    outputs_.resize(frame.program.outputs.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const ValueId value = frame.program.outputs[i].value;
      const size_t width = frame.width(value);
      const int rows = frame.count(frame.program.values[value].rows);
      outputs_[i].resize(rows * width);
      for (int row = 0; row < rows; ++row)
        std::copy_n(frame.floats(value, row), width, outputs_[i].data() + row * width);
    }
  }

  const Program& program_;
  const CacheKernels& cache_kernels_;
  ThreadPool& pool_;
  const Weights weights_;
  const Parts parts_;
  const KvMemory pages_;
  HostBuffer arena_;
  HostBuffer work_;
  std::unique_ptr<ExpertCache> streamed_;
  std::vector<Frame> frames_;  // the main model's, then the draft head's if there is one
  std::vector<Workspace> workspaces_;
  std::vector<int> tasks_;                   // each stage's task count in this step
  std::vector<std::vector<float>> outputs_;  // for each of Program::outputs
  StepResult result_;
};

}  // namespace

MemoryNeeds executor_needs(const Program& program, const Limits& limits, const Machine& machine) {
  const Parts parts = make_parts(program, limits, machine, false);
  return {.weights = Weights::bytes(program, machine.kernels, limits.expert_bytes > 0) +
                     limits.expert_bytes,
          .cache = KvMemory::bytes(program, limits, machine.kernels),
          .scratch = parts.arena_bytes + parts.workspace_bytes * machine.pool.size()};
}

size_t min_expert_bytes(const Program& program, const Machine& machine) {
  if (os::kMapsAreCopies) return 0;  // a browser has no disk to stream from
  // The size is 0 for a model without experts, and for kernels that do not repack weights.
  const size_t entry = expert_entry_bytes(program, machine.kernels);
  return entry == 0 ? 0 : ExpertCache::min_bytes(program, entry);
}

std::unique_ptr<Executor> make_executor(const Program& program, const Limits& limits,
                                        const Machine& machine) {
  return std::make_unique<CpuExecutor>(program, limits, machine);
}

}  // namespace onebit::cpu
