#pragma once

// Child processes. base/process.h builds on this to run one to its end, within limits.

#include <cstdint>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace onebit::os {

struct Launch {
  std::vector<std::string> arguments;  // the first is looked up on the PATH; no shell is used
  std::FILE* input = nullptr;          // null for empty input
  std::FILE* output = nullptr;
  std::FILE* errors = nullptr;  // null to share our standard error
  // Whether the child process gets its own process group: Ctrl-C then does not reach it, and
  // killing it kills its children too.
  bool apart = false;
  uint64_t max_memory = 0;  // bytes that it may allocate, or 0 for no limit; macOS ignores it
};

struct Exit {
  bool by_signal = false;
  int number = 0;  // the signal's number or the exit status
};

// A child process that inherits no files but its three standard streams. The destructor kills it.
class Process {
 public:
  Process() = default;
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  bool start(const Launch& launch);

  // Runs `work` in a fork of this process, with only the calling thread and no open file but
  // `output`. Its result is the exit status. Unless `max_memory` is 0, it may allocate that many
  // bytes more than this process has; macOS ignores that. It must take no lock that another thread
  // may hold, which rules out logging but not allocation. Windows cannot fork, and fails with
  // ENOSYS.
  bool start_copy(const std::function<int()>& work, std::FILE* output, uint64_t max_memory);

  // Returns how the process ended, or nothing while it is still running. Does not block.
  std::optional<Exit> poll();

 private:
  intptr_t id_ = 0;     // the process id or handle; 0 unless it is running
  intptr_t group_ = 0;  // its process group or job object, or 0
  std::optional<Exit> exit_;
};

int process_id();

}  // namespace onebit::os
