#include "cpu/executor.h"

#include <algorithm>

#include "cpu/frame.h"

namespace onebit::cpu {
namespace {

size_t workspace_float_bytes(const Program& program, const Limits& limits) {
  size_t floats = 0;
  for (const Value& value : program.values) floats = std::max<size_t>(floats, 2 * kTileSums + value.width);
  for (const Node& node : program.nodes) {
    floats = std::max(floats, recurrent_work_floats(node.op));
    for (const MatrixUse& use : op_matrices(node.op)) {
      floats = std::max<size_t>(floats, 2 * kTileSums + program.weights[use.weight]->matrix.columns);
    }
  }
  for (const PagedCache& cache : program.caches) {
    floats = std::max(floats, AttentionTile::work_floats(limits.context, cache.head_size));
  }
  return round_up<size_t>(sizeof(float) * floats, 64);
}

size_t workspace_bytes(const Program& program, const Limits& limits, const Schedule& schedule) {
  return round_up<size_t>(workspace_float_bytes(program, limits) + schedule.prepared_bytes, 4096);
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const Program& program, const Limits& limits, const Machine& machine)
      : pool_(machine.pool),
        weights_(program, machine.kernels, pool_),
        schedule_(make_schedule(program, machine.kernels, limits, {machine.fuse, weights_.has_twos()})),
        pages_(program, limits, machine.kernels),
        arena_(schedule_.arena_bytes),
        work_(workspace_bytes(program, limits, schedule_) * pool_.size()),
        frame_{program, machine.kernels, weights_, schedule_, pages_, arena_.data(), pool_.size()},
        tasks_(schedule_.stages.size()) {
    for (int thread = 0; thread < pool_.size(); ++thread) {
      uint8_t* start = work_.data() + work_.size() / pool_.size() * thread;
      workspaces_.push_back({reinterpret_cast<float*>(start), start + workspace_float_bytes(program, limits)});
    }
    frame_.places.resize(limits.rows);
    frame_.likeliest.resize(limits.outputs);
    frame_.routes.ranks.resize(static_cast<size_t>(limits.rows) * kMostExpertsUsed);
    frame_.routes.groups.reserve(kMostExperts + frame_.routes.ranks.size() / kTileTokens);
    frame_.routes.starts.reserve(kMostExperts);
  }

  StepResult step(const Batch& batch) override {
    frame_.batch = &batch;
    for (const Batch::Sequence& sequence : batch.sequences) {
      for (int i = 0; i < sequence.rows; ++i)
        frame_.places[sequence.first_row + i] = {sequence.first_position + i, &sequence};
    }
    for (size_t i = 0; i < tasks_.size(); ++i) {
      tasks_[i] = std::visit([&](const auto& stage) { return count_tasks(frame_, stage); }, schedule_.stages[i]);
    }
    for (Workspace& workspace : workspaces_) workspace.prepared_for = kNone;
    pool_.run(tasks_, [this](int index, int task, int thread) {
      std::visit([&](const auto& stage) { run_task(frame_, stage, {index, task, workspaces_[thread]}); },
                 schedule_.stages[index]);
    });
    const size_t outputs = batch.output_rows.size();
    const ValueId logits = frame_.program.logits;
    return {{frame_.likeliest.data(), outputs}, {frame_.floats(logits, 0), outputs * frame_.width(logits)}};
  }

 private:
  ThreadPool& pool_;
  const Weights weights_;
  const Schedule schedule_;
  const Pages pages_;
  HostBuffer arena_;
  HostBuffer work_;
  Frame frame_;
  std::vector<Workspace> workspaces_;
  std::vector<int> tasks_;  // for each stage
};

}  // namespace

MemoryNeeds executor_needs(const Program& program, const Limits& limits, const Machine& machine) {
  const Schedule schedule = make_schedule(program, machine.kernels, limits, {machine.fuse});
  return {.weights = Weights::bytes(program, machine.kernels),
          .cache = Pages::bytes(program, limits, machine.kernels),
          .scratch = schedule.arena_bytes + workspace_bytes(program, limits, schedule) * machine.pool.size()};
}

std::unique_ptr<Executor> make_executor(const Program& program, const Limits& limits, const Machine& machine) {
  return std::make_unique<CpuExecutor>(program, limits, machine);
}

}  // namespace onebit::cpu
