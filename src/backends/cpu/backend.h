#pragma once

#include <vector>

#include "graph/backend.h"

namespace onebit::cpu {

struct Options {
  std::string isa;  // one of usable_isas(), or empty for the best
  int threads = 0;  // 0 for the physical cores that the process may use
  bool fuse = true;
};

// The instruction sets that this build and this processor share, best first. The last is
// "reference", which decodes weights exactly, rounds no activations and keeps its cache in floats.
std::vector<std::string> usable_isas();

std::unique_ptr<Backend> make_backend(const Options& options);

}  // namespace onebit::cpu
