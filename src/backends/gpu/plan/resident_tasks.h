#pragma once

// Internal to the resident_*.cpp files: the state and helpers that turn stages into tasks.

#include <cstring>

#include "backends/gpu/plan/launcher.h"
#include "backends/gpu/plan/resident_plan.h"

namespace onebit::gpu {

// Collects the tasks of every block. It reuses the launch chain's kernel arguments, with each value
// moved to its mailbox.
class TaskList : public Launcher {
 public:
  TaskList(const LoadedProgram& its_loaded, uint8_t* memory, int its_ring_bytes);

  const ValueId logits;
  const int blocks;
  const int ring_bytes;
  std::vector<std::vector<Task>> tasks;  // by block
  static constexpr size_t kLineBytes = 128;
  // The first line is left out, so that no mailbox is null even in a plan without memory.
  size_t mailbox_bytes = kLineBytes;
  int work_bytes = kSmallWorkBytes;  // the most shared memory that a task needs
  int rope_size = 0;                 // the widest head that RoPE rotates
  bool suits = true;                 // false once a stage has proved unsuitable
  // The latest router. Only the blocks that multiply by its experts run it.
  std::optional<Route> route;

  // Returns `holds`, and records it if false.
  bool require(bool holds) {
    suits = suits && holds;
    return holds;
  }

  float* new_mailbox(size_t count);
  float* mailbox(ValueId value) const { return floats(value).data; }

  // The i-th block from the last. Matvecs leave the last blocks the least work.
  int spare_block(int i) const { return blocks - 1 - i % blocks; }
  // The blocks in turn, so that small independent tasks run side by side.
  int next_block() { return turn_++ % blocks; }

  // `out` is where the task writes.
  template <class Args>
  void add_task(int block, TaskKind kind, const Args& args, const float* out, int variant = 0) {
    static_assert(sizeof(Args) <= sizeof(Task::args));
    Task& task =
        tasks[block].emplace_back(Task{{}, kind, static_cast<int16_t>(variant), is_in_logits(out)});
    std::memcpy(task.args, &args, sizeof(Args));
  }

  // The arguments of the last kernel that the launch chain runs for this stage.
  template <class Args>
  Args args_for(const Stage& stage) {
    add_stage(*this, stage);
    Args args;
    std::memcpy(&args, launches.back().args.data(), sizeof(Args));
    launches.clear();
    return args;
  }

 private:
  bool is_in_logits(const float* out) const;

  uint8_t* memory_;
  int turn_ = 0;
};

// In resident_plan.cpp. Adds tasks that write a rotation of `input`, after its norm, to `out`.
void add_rotation(TaskList& to, const Input& input, bool inverse, float* out);

// In resident_matmul.cpp.
void add_tasks(TaskList& to, const MatmulStage& matmul);
void add_tasks(TaskList& to, const MoeStage& moe);
void add_tasks(TaskList& to, const HeadLinear& op);

// In resident_state.cpp.
void add_tasks(TaskList& to, const Rope& op);
void add_tasks(TaskList& to, const AttentionStage& attend);
void add_tasks(TaskList& to, const DeltaNet& net);
void add_tasks(TaskList& to, const ScanStage& stage);

}  // namespace onebit::gpu
