#include "os/process.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "os/posix/host.h"

namespace onebit::os {
namespace {

// A process inherits an ignored SIGCHLD from its launcher. The system then discards its children's
// exit statuses, and a child that failed would look as if it had succeeded.
void keep_exit_statuses() {
  struct sigaction action{};
  if (sigaction(SIGCHLD, nullptr, &action) == 0 && action.sa_handler == SIG_IGN)
    std::signal(SIGCHLD, SIG_DFL);
}

}  // namespace

bool Process::start(const Launch& launch) {
  std::vector<std::string> arguments = launch.arguments;
  std::vector<char*> words(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (launch.input != nullptr)
    posix_spawn_file_actions_adddup2(&actions, fileno(launch.input), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(launch.output), STDOUT_FILENO);
  if (launch.errors != nullptr)
    posix_spawn_file_actions_adddup2(&actions, fileno(launch.errors), STDERR_FILENO);
  if (launch.input == nullptr)
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  const int flags = withhold_other_files(actions) | POSIX_SPAWN_SETSIGMASK |
                    (launch.apart ? POSIX_SPAWN_SETPGROUP : 0);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, static_cast<short>(flags));
  keep_exit_statuses();
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, words[0], &actions, &attributes, words.data(), raw_environment());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) return false;
  if (launch.max_memory != 0) limit_memory(child, launch.max_memory);
  id_ = child;
  group_ = launch.apart ? child : 0;
  return true;
}

bool Process::start_copy(const std::function<int()>& work, std::FILE* output, uint64_t max_memory) {
  keep_exit_statuses();
  const pid_t child = fork();
  if (child < 0) return false;
  if (child == 0) {
    // The parent's signal handlers must not run here, and a core dump would expose the parent's
    // memory.
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_DFL);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    close_files_except(fileno(output));
    if (max_memory != 0) limit_own_growth(max_memory);
    try {
      _exit(work());
    } catch (...) {
      std::abort();  // unwinding would run the rest of the parent's code a second time
    }
  }
  id_ = child;
  return true;
}

std::optional<Exit> Process::poll() {
  int status = 0;
  if (id_ == 0 || waitpid(static_cast<pid_t>(id_), &status, WNOHANG) == 0) return exit_;
  id_ = 0;
  exit_ = WIFSIGNALED(status) ? Exit{true, WTERMSIG(status)} : Exit{false, WEXITSTATUS(status)};
  return exit_;
}

Process::~Process() {
  if (id_ == 0) return;
  kill(static_cast<pid_t>(group_ != 0 ? -group_ : id_), SIGKILL);
  waitpid(static_cast<pid_t>(id_), nullptr, 0);
}

int process_id() { return getpid(); }

}  // namespace onebit::os
