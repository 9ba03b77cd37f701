#pragma once

// Other programs, run without a shell.

#include <cstdint>
#include <cstdio>
#include <functional>
#include <limits>
#include <stop_token>
#include <string>
#include <vector>

namespace onebit {

// Splits at spaces. Single or double quotes keep a word together, and nothing is expanded. Throws
// if there is no word.
std::vector<std::string> split_command(std::string_view command);

struct ProgramFiles {
  std::FILE* input = nullptr;       // null: nothing to read
  std::FILE* output = nullptr;      // a regular file
  std::FILE* errors = nullptr;      // null: our standard error
  uint64_t max_bytes = UINT64_MAX;  // of output
  double max_seconds = std::numeric_limits<double>::infinity();
  bool apart = true;        // otherwise Ctrl-C reaches it too, and what it starts is left to it
  uint64_t max_memory = 0;  // as os::Launch::max_memory
};

struct ProgramEnd {
  enum class Kind { kExited, kSignalled, kNotStarted, kTooMuchOutput, kTooSlow, kStopped };

  Kind kind;
  int number = 0;  // its status, the signal, or the errno of why it did not start

  bool is_good() const { return kind == Kind::kExited && number == 0; }
};

// Returns once the program has ended. If it passes a limit or is stopped, this ends it with all
// that it started.
ProgramEnd try_program(const std::vector<std::string>& arguments, const ProgramFiles& files,
                       const std::stop_token& stop = {});

// Runs `work` in a child process, so that it cannot crash or hang this one. Of `files` it uses the
// output and the limits on bytes and seconds. os::Process::start_copy() says what `work` may do.
ProgramEnd try_function(const std::function<int()>& work, const ProgramFiles& files);

// As try_program(), but it throws unless the program has ended well.
void run_program(const std::vector<std::string>& arguments, const ProgramFiles& files,
                 const std::stop_token& stop);

}  // namespace onebit
