#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/thread_pool.h"
#include "graph/backend.h"

namespace onebit::cpu {

struct Machine {
  const Kernels& kernels;
  ThreadPool& pool;
  bool fuse;
};

MemoryNeeds executor_needs(const Program& program, const Limits& limits, const Machine& machine);
size_t min_expert_bytes(const Program& program, const Machine& machine);
std::unique_ptr<Executor> make_executor(const Program& program, const Limits& limits,
                                        const Machine& machine);

}  // namespace onebit::cpu
