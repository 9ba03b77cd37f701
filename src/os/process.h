#pragma once

// Other programs. base/process.h runs one to its end.

#include <cstdint>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace onebit::os {

struct Launch {
  std::vector<std::string> arguments;  // the first is looked for on the PATH; no shell sees them
  std::FILE* input = nullptr;          // null: nothing to read
  std::FILE* output = nullptr;
  std::FILE* errors = nullptr;  // null: ours
  bool apart = false;           // Ctrl-C does not reach it, and ending it ends all that it started
  uint64_t max_memory = 0;      // bytes that it may allocate, or 0 for no limit; macOS ignores it
};

struct Exit {
  bool by_signal = false;
  int number = 0;  // the signal or the status
};

// A program that has none of our files but those three. It ends with this object at the latest.
class Process {
 public:
  Process() = default;
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  bool start(const Launch& launch);

  // Runs `work` in a copy of this process, which has the calling thread alone and no open file but
  // `output`. Its result is the exit status. It must take no lock that another thread may hold,
  // which rules out logging but not allocation. Windows cannot do this, and fails with ENOSYS.
  bool start_copy(const std::function<int()>& work, std::FILE* output);

  // How it ended, once it has. It does not wait.
  std::optional<Exit> poll();

 private:
  intptr_t id_ = 0;     // 0 unless it is running
  intptr_t group_ = 0;  // 0 unless it is apart
  std::optional<Exit> exit_;
};

int process_id();

}  // namespace onebit::os
