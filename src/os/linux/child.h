#pragma once

// A lock on a device, and a program that holds it and cannot outlive this one.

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

// What all of these throw.
struct ChildError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// It is taken on the device's node itself: all users share that, and only root can put anything in
// its place. The system drops it when the last process that holds it ends.
class DeviceLock {
 public:
  explicit DeviceLock(
      const std::filesystem::path& node);  // throws if another holds it, or for a link
  DeviceLock(const DeviceLock&) = delete;
  DeviceLock& operator=(const DeviceLock&) = delete;
  ~DeviceLock();

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

// A program in a session of its own, started without a shell. It shares the lock, and it and its
// children are killed when this object or this process ends, however that happens.
class Child {
 public:
  Child(std::vector<std::string> arguments, const std::map<std::string, std::string>& variables,
        const DeviceLock& lock);
  ~Child();

  // "exited with status 1", if it has ended or does within that time.
  std::optional<std::string> ending(std::chrono::milliseconds wait = {});

  // The end of what it has printed, which may quote prompts.
  std::string output();

  void stop();

 private:
  void watch(int output);

  int id_ = -1;
  int lifeline_ = -1;  // when it closes, the system kills the child's process group
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> ending_;
  std::string output_;
  std::thread watcher_;  // it forks the child, whose death signal is tied to that thread
};

// One that was free on 127.0.0.1 a moment ago.
int free_port();

}  // namespace onebit::os
