#pragma once

// The GPU back end, for NVIDIA (CUDA) and AMD (HIP) cards.

#include <vector>

#include "graph/backend.h"

namespace onebit::gpu {

struct Options {
  int index = 0;
  bool fuse = true;
  bool replay = true;     // replay each step as a captured graph
  bool resident = true;   // decode single tokens in the resident kernel, where it suits
  bool portable = false;  // use only what the oldest supported cards have
};

struct Survey {
  std::vector<std::string> names;  // of the GPUs found, by index
  std::string
      why_none;  // Why `names` is empty: not built in, no driver, a driver too old, or no device.
};

Survey survey();

// Throws, naming the cause, if that GPU is absent or unusable.
std::unique_ptr<Backend> make_backend(const Options& options);

}  // namespace onebit::gpu
