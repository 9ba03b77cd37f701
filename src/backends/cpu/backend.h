#pragma once

// The CPU back end's public interface. docs/internals/cpu.md describes how it works.

#include <vector>

#include "graph/backend.h"

namespace onebit::cpu {

struct Options {
  std::string isa;  // one of usable_isas(), or empty for the best
  int threads = 0;  // 0 for the physical cores that the process may use
  // Whether to fuse consecutive ops, so that they run with no thread barrier between them. Results
  // are the same either way.
  bool fuse = true;
};

// Returns the instruction sets that this build has and this processor can run, best first. The last
// is "reference", which decodes weights exactly, does not quantize activations and keeps an FP32 KV
// cache.
std::vector<std::string> usable_isas();

std::unique_ptr<Backend> make_backend(const Options& options);

}  // namespace onebit::cpu
