#include "base/process.h"

#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/log.h"

namespace onebit {
namespace {

// In a process group of its own, with none of our files but these and standard error.
pid_t start(std::vector<std::string> arguments, const ProgramFiles& files) {
  std::vector<char*> words(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(files.input), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(files.output), STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(ErrorCode::kIo, "cannot start {}: {}", printable(arguments[0]), std::strerror(error));
  return child;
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

void run_program(const std::vector<std::string>& arguments, const ProgramFiles& files, const std::stop_token& stop) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(files.most_seconds);
  const pid_t child = start(arguments, files);
  const std::string name = printable(arguments[0]);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    std::string cause;
    if (struct stat output{};
        fstat(fileno(files.output), &output) == 0 && static_cast<size_t>(output.st_size) > files.most_bytes) {
      cause = fmt::format("wrote more than {} bytes", files.most_bytes);
    }
    if (std::chrono::steady_clock::now() > deadline) cause = fmt::format("took more than {} s", files.most_seconds);
    if (stop.stop_requested()) cause = "is no longer needed";
    if (!cause.empty()) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      fail(ErrorCode::kIo, "{} {}", name, cause);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (WIFSIGNALED(status)) fail(ErrorCode::kIo, "{} was ended by signal {}", name, WTERMSIG(status));
  if (status != 0) fail(ErrorCode::kIo, "{} ended with status {}", name, WEXITSTATUS(status));
}

}  // namespace onebit
