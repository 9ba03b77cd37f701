#pragma once

// Supervision of the NPU's runtime: an exclusive lock on a device, and a child process that shares
// the lock and cannot outlive this process.

#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace onebit::os {

// The exception that everything in this header throws.
struct ChildError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An flock() on the device node itself, which all users share and only root can replace. The kernel
// releases it when the last process that holds it ends.
class DeviceLock {
 public:
  // Throws if another process holds the lock, or if `node` is a symbolic link.
  explicit DeviceLock(const std::filesystem::path& node);
  DeviceLock(const DeviceLock&) = delete;
  DeviceLock& operator=(const DeviceLock&) = delete;
  ~DeviceLock();

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

// A child process in its own session, started without a shell, which inherits the DeviceLock. It
// and its children are killed when this object or this process ends, even by SIGKILL.
class Child {
 public:
  Child(std::vector<std::string> arguments, const std::map<std::string, std::string>& variables,
        const DeviceLock& lock);
  ~Child();

  // Waits up to `wait` for the child process to end. Returns how it did, such as "exited with
  // status 1", or nothing if it is still running.
  std::optional<std::string> ending(std::chrono::milliseconds wait = {});

  // Returns the last 2,000 bytes that the child has printed. They may quote users' prompts.
  std::string output();

  // Sends SIGTERM to the child's process group, and SIGKILL within half a second.
  void stop();

 private:
  void watch(int output);

  int id_ = -1;
  int lifeline_ = -1;  // a pipe; when it closes, the kernel kills the child's process group
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> ending_;
  std::string output_;
  // This thread forks the child and outlives it, because PR_SET_PDEATHSIG fires when the forking
  // thread ends.
  std::thread watcher_;
};

// Returns a TCP port that was free on 127.0.0.1 a moment ago.
int free_port();

}  // namespace onebit::os
