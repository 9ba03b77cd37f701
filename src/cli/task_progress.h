#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "base/log.h"
#include "cli/progress.h"

namespace onebit::cli {

// A bar on a terminal. Elsewhere it logs a line every five seconds, and one at the end.
inline std::function<void(uint64_t done, uint64_t total)> task_progress(std::string name) {
  using Clock = std::chrono::steady_clock;
  return [task = std::move(name), bar = progress_bar(), logged = Clock::now(), ended = false](
             uint64_t done, uint64_t total) mutable {
    if (bar) return bar({task, done, total, false});
    if (total == 0 || ended || (done < total && Clock::now() - logged < std::chrono::seconds(5)))
      return;
    logged = Clock::now();
    ended = done == total;
    log_info(task + ": " + std::to_string(done * 100 / total) + "%");
  };
}

}  // namespace onebit::cli
