#include "os/linux/child.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

namespace onebit::os {
namespace {

using namespace std::chrono_literals;

constexpr size_t kKeptOutput = 2000;

[[noreturn]] void fail(const std::string& action, const char* cause) {
  throw ChildError("cannot " + action + ": " + cause);
}

std::vector<char*> pointers(std::vector<std::string>& texts) {
  std::vector<char*> result;
  result.reserve(texts.size() + 1);
  for (std::string& text : texts) result.push_back(text.data());
  result.push_back(nullptr);
  return result;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> result;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!variables.contains(std::string(*entry, std::strcspn(*entry, "="))))
      result.emplace_back(*entry);
  }
  for (const auto& [name, value] : variables)
    result.push_back(std::string(name).append("=").append(value));
  return result;
}

// Runs in the child process between fork and exec, where only system calls are safe. The new
// program gets `kept` as descriptors 0 to 4 (the standard streams, the device lock, and a pipe from
// the parent), and no others.
[[noreturn]] void exec_child(char** arguments, char** variables, std::array<int, 5> kept,
                             pid_t parent) {
  constexpr int kLifeline = 4;
  const int count = static_cast<int>(kept.size());
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int& descriptor : kept) descriptor = fcntl(descriptor, F_DUPFD, count);
  for (int i = 0; i < count; ++i) dup2(kept[i], i);
  closefrom(count);
  // PR_SET_PDEATHSIG reaches neither the children of a wrapper script nor a program with file
  // capabilities. So the kernel is also told to kill the whole group when our end of a pipe closes.
  fcntl(kLifeline, F_SETOWN, -getpid());
  fcntl(kLifeline, F_SETSIG, SIGKILL);
  fcntl(kLifeline, F_SETFL, O_ASYNC);
  if (getppid() != parent) _exit(1);

  rlimit memlock{};
  getrlimit(RLIMIT_MEMLOCK, &memlock);
  memlock.rlim_cur = memlock.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &memlock);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  signal(SIGPIPE, SIG_DFL);
  execve(arguments[0], arguments, variables);
  _exit(127);
}

}  // namespace

DeviceLock::DeviceLock(const std::filesystem::path& node)
    : descriptor_(open(node.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC)) {
  if (descriptor_ >= 0 && flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
  const int error = errno;
  if (descriptor_ >= 0) close(descriptor_);
  fail("lock " + node.string(), error == EWOULDBLOCK ? "it runs one model at a time, and is in use"
                                : error == ELOOP     ? "it is a symbolic link"
                                                     : std::strerror(error));
}

DeviceLock::~DeviceLock() { close(descriptor_); }

Child::Child(std::vector<std::string> arguments,
             const std::map<std::string, std::string>& variables, const DeviceLock& lock) {
  std::vector<std::string> settings = environment_with(variables);
  std::vector<char*> argv = pointers(arguments);
  std::vector<char*> envp = pointers(settings);
  std::array<int, 2> output{-1, -1};
  std::array<int, 2> life{-1, -1};
  const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
  int error =
      nothing < 0 || pipe2(output.data(), O_CLOEXEC) != 0 || pipe2(life.data(), O_CLOEXEC) != 0
          ? errno
          : 0;
  if (error == 0) {
    std::unique_lock guard(mutex_);
    watcher_ = std::thread([&, from = output[0]] {
      const pid_t parent = getpid();
      const pid_t id = fork();
      if (id == 0)
        exec_child(argv.data(), envp.data(),
                   {nothing, output[1], output[1], lock.descriptor(), life[0]}, parent);
      {
        const int failure = id < 0 ? errno : 0;
        const std::lock_guard started(mutex_);
        id_ = id;
        error = failure;
        changed_.notify_all();
      }
      if (id > 0) watch(from);
    });
    changed_.wait(guard, [&] { return id_ > 0 || error != 0; });
  }
  for (const int descriptor : {nothing, output[1], life[0]}) close(descriptor);
  lifeline_ = life[1];
  if (error == 0) return;
  if (watcher_.joinable()) watcher_.join();
  for (const int descriptor : {output[0], life[1]}) close(descriptor);
  fail("start " + arguments[0], std::strerror(error));
}

Child::~Child() {
  stop();
  watcher_.join();
  waitpid(id_, nullptr, 0);  // reaped last, so that stop() cannot signal a reused process id
  close(lifeline_);
}

void Child::watch(int output) {
  siginfo_t status{};
  std::array<char, 1 << 16> buffer{};
  pollfd source{output, POLLIN, 0};
  for (bool ended = false; !ended;) {
    ended = waitid(P_PID, id_, &status, WEXITED | WNOHANG | WNOWAIT) != 0 || status.si_pid != 0;
    if (poll(&source, 1, ended ? 0 : 50) <= 0) continue;
    const ssize_t count = read(output, buffer.data(), buffer.size());
    if (count == 0) source.fd = -1;
    const std::lock_guard guard(mutex_);
    output_.append(buffer.data(), std::max<ssize_t>(count, 0));
    output_.erase(0, output_.size() - std::min(output_.size(), kKeptOutput));
  }
  close(output);
  const std::lock_guard guard(mutex_);
  ending_ = (status.si_code == CLD_EXITED ? "exited with status " : "was ended by signal ") +
            std::to_string(status.si_status);
  changed_.notify_all();
}

std::optional<std::string> Child::ending(std::chrono::milliseconds wait) {
  std::unique_lock guard(mutex_);
  changed_.wait_for(guard, wait, [&] { return ending_.has_value(); });
  return ending_;
}

std::string Child::output() {
  const std::lock_guard guard(mutex_);
  return output_;
}

void Child::stop() {
  kill(-id_, SIGTERM);
  ending(500ms);
  kill(-id_, SIGKILL);
  kill(id_, SIGKILL);  // the child may not have called setsid() yet
}

int free_port() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool bound =
      probe >= 0 && bind(probe, generic, length) == 0 && getsockname(probe, generic, &length) == 0;
  const int error = errno;
  if (probe >= 0) close(probe);
  if (!bound) fail("find a free port on 127.0.0.1", std::strerror(error));
  return ntohs(address.sin_port);
}

}  // namespace onebit::os
