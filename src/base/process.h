#pragma once

// Runs a child process to its end, without a shell, within limits on time, output and memory.

#include <cstdint>
#include <cstdio>
#include <functional>
#include <limits>
#include <stop_token>
#include <string>
#include <vector>

namespace onebit {

// Splits a command into words at spaces. Single or double quotes keep a word together, and nothing
// is expanded. Throws for an empty command or an unclosed quote.
std::vector<std::string> split_command(std::string_view command);

// A child process's standard streams and limits.
struct ProgramFiles {
  std::FILE* input = nullptr;       // null for empty input
  std::FILE* output = nullptr;      // must be a regular file
  std::FILE* errors = nullptr;      // null to share our standard error
  uint64_t max_bytes = UINT64_MAX;  // the most that it may write to `output`
  double max_seconds = std::numeric_limits<double>::infinity();
  bool apart = true;        // whether it gets its own process group, out of Ctrl-C's reach
  uint64_t max_memory = 0;  // bytes that it may allocate, or 0 for no limit
};

struct ProgramEnd {
  enum class Kind { kExited, kSignalled, kNotStarted, kTooMuchOutput, kTooSlow, kStopped };

  Kind kind;
  int number = 0;  // the exit status, the signal's number, or the errno of a failure to start

  bool is_good() const { return kind == Kind::kExited && number == 0; }
};

// Runs a program and waits for it. If it exceeds the limit on time or output, or `stop` is
// requested, it is killed; with `files.apart`, so are its children.
ProgramEnd try_program(const std::vector<std::string>& arguments, const ProgramFiles& files,
                       const std::stop_token& stop = {});

// Runs `work` in a child process, so that it cannot crash or hang this one. Of `files` it uses the
// output and the limits. os::Process::start_copy() says what `work` may do.
ProgramEnd try_function(const std::function<int()>& work, const ProgramFiles& files);

// As try_program(), but throws unless the program exits with status 0.
void run_program(const std::vector<std::string>& arguments, const ProgramFiles& files,
                 const std::stop_token& stop);

}  // namespace onebit
