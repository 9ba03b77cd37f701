#include "base/process.h"

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/fail.h"
#include "base/log.h"
#include "os/file.h"
#include "os/process.h"

namespace onebit {
namespace {

ProgramEnd wait_for(os::Process& child, const ProgramFiles& files, const std::stop_token& stop) {
  using enum ProgramEnd::Kind;
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    if (const std::optional<os::Exit> exit = child.poll())
      return {exit->by_signal ? kSignalled : kExited, exit->number};
    if (stop.stop_requested()) return {kStopped};
    const double seconds = seconds_since(start);
    if (seconds > files.max_seconds) return {kTooSlow};
    if (const auto output = os::status(files.output); output && output->bytes > files.max_bytes)
      return {kTooMuchOutput};
    // After a second, poll rarely unless the child has its own process group (`apart`): it may be a
    // benchmark, which needs every core.
    const int microseconds = seconds < 0.02 ? 250 : seconds < 1 || files.apart ? 5000 : 100'000;
    std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
  }
}

}  // namespace

std::vector<std::string> split_command(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (const char letter : command) {
    if (quote == 0 && letter == ' ') {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0 || words.empty())
    fail(ErrorCode::kUsage, "the command '{}' is empty or has an open quote", printable(command));
  return words;
}

ProgramEnd try_program(const std::vector<std::string>& arguments, const ProgramFiles& files,
                       const std::stop_token& stop) {
  os::Process child;
  if (!child.start(
          {arguments, files.input, files.output, files.errors, files.apart, files.max_memory}))
    return {ProgramEnd::Kind::kNotStarted, errno};
  return wait_for(child, files, stop);
}

ProgramEnd try_function(const std::function<int()>& work, const ProgramFiles& files) {
  os::Process child;
  if (!child.start_copy(work, files.output, files.max_memory))
    return {ProgramEnd::Kind::kNotStarted, errno};
  return wait_for(child, files, {});
}

void run_program(const std::vector<std::string>& arguments, const ProgramFiles& files,
                 const std::stop_token& stop) {
  using enum ProgramEnd::Kind;
  const ProgramEnd end = try_program(arguments, files, stop);
  if (end.is_good()) return;
  const std::string name = printable(arguments[0]);
  switch (end.kind) {
    case kExited: fail(ErrorCode::kIo, "{} ended with status {}", name, end.number);
    case kSignalled: fail(ErrorCode::kIo, "{} was ended by signal {}", name, end.number);
    case kNotStarted: fail(ErrorCode::kIo, "cannot start {}: {}", name, std::strerror(end.number));
    case kTooMuchOutput: fail(ErrorCode::kIo, "{} wrote more than {} bytes", name, files.max_bytes);
    case kTooSlow: fail(ErrorCode::kIo, "{} took more than {} s", name, files.max_seconds);
    case kStopped: fail(ErrorCode::kIo, "{} is no longer needed", name);
  }
}

}  // namespace onebit
