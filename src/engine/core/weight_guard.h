#pragma once

// Notices when weights that a loaded model still reads from its file have changed, as they do after
// `cp other.gguf model.gguf`. Those are an untied embedding table on the CPU, and streamed experts.
// All other weights were copied at load, and nothing that happens to the file affects them.

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/model.h"
#include "graph/backend.h"

namespace onebit {

class WeightGuard {
 public:
  // Call it straight after the load. Throws if the files changed before or during the load.
  WeightGuard(const Model& model, const Executor& executor, const Limits& limits);

  // Call it after a step and before using the step's results. Throws kIo, naming the file, if they
  // may have come from changed weights, and then on every later call.
  void check();
  bool has_failed() const { return !failure_.empty(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct WatchedFile {
    std::vector<const Tensor*> tensors;
    // The tensors' hash lets a file that was only touched, or rewritten with the same bytes, go on
    // serving. Weights that are too large to hash are judged by the file's size and mtime.
    std::optional<uint64_t> hash;
    os::FileStatus status;
    // Set when the status changes. A writer may still be at work under the same timestamps, so the
    // tensors are hashed at every check until then.
    std::optional<Clock::time_point> suspect_until;
  };

  static bool is_intact(const MappedFile& file, WatchedFile& watched);

  std::map<const MappedFile*, WatchedFile> files_;
  std::string failure_;
};

}  // namespace onebit
