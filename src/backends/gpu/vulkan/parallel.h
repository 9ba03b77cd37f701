#pragma once

// A parallel loop for work at load time: repacking weights and compiling pipelines.

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "os/system.h"

namespace onebit::gpu::vulkan {

// Calls work(i) for each i below `count`, on up to `max_threads` cores. Rethrows a failure.
template <class Work>
void in_parallel(size_t count, size_t max_threads, const Work& work) {
  static const size_t cores = os::usable_cores();
  std::atomic<size_t> next = 0;
  const auto run = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min({count, max_threads, cores}))
    helpers.push_back(std::async(std::launch::async, run));
  run();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace onebit::gpu::vulkan
