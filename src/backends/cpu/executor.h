#pragma once

// Creates the CPU's Executor, and estimates the memory that it needs.

#include "backends/cpu/kernels.h"
#include "backends/cpu/thread_pool.h"
#include "graph/backend.h"

namespace onebit::cpu {

// The kernels, threads and options that all executors of one back end share.
struct Machine {
  const Kernels& kernels;
  ThreadPool& pool;
  bool fuse;
};

MemoryNeeds executor_needs(const Program& program, const Limits& limits, const Machine& machine);
// Returns the smallest cache with which experts can be streamed, or 0 if they cannot be.
size_t min_expert_bytes(const Program& program, const Machine& machine);
std::unique_ptr<Executor> make_executor(const Program& program, const Limits& limits,
                                        const Machine& machine);

}  // namespace onebit::cpu
