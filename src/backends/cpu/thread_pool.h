#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace onebit::cpu {

// The physical cores that this process may use, within its control group's quota.
int default_thread_count();

// Runs stages of tasks. A stage ends when its tasks are done, not when every thread has arrived, so
// a thread that the system has set aside holds up the others only if it is in the middle of a task.
class ThreadPool {
 public:
  using Work = std::function<void(int stage, int task, int thread)>;  // must not throw
  using Idle =
      std::function<bool(int stage, int thread)>;  // does very little, or says that nothing is left

  explicit ThreadPool(int threads);  // the caller of run() is thread 0
  ~ThreadPool();

  int size() const { return size_; }

  struct Share {
    int first;
    int count;
  };
  static Share share(int64_t tasks, int thread, int threads) {
    const auto first = static_cast<int>(tasks * thread / threads);
    return {first, static_cast<int>(tasks * (thread + 1) / threads) - first};
  }

  // Stage s has tasks[s] tasks and starts once stage s - 1 has ended. Each thread begins with a
  // contiguous share, which keeps its reads sequential, and then helps with the others' shares.
  // While it waits for the stage to end it calls `idle`, if there is one.
  void run(std::span<const int> tasks, const Work& work, const Idle& idle = {});

 private:
  struct alignas(64) Counter {
    int value = 0;
  };

  // Waits for a condition on sequentially consistent atomics, first spinning and then asleep.
  class Bell {
   public:
    template <class Done>
    void wait(std::chrono::microseconds spinning, Done done);
    void ring();  // after making it true

   private:
    alignas(64) std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void serve(int thread);
  void take_part(int thread);
  void stop();

  const int size_;
  std::span<const int> tasks_;
  const Work* work_ = nullptr;
  const Idle* idle_ = nullptr;
  std::vector<Counter>
      counters_;  // for each stage: tasks done, then tasks taken from each thread's share

  alignas(64) std::atomic<uint32_t> generation_ = 0;
  alignas(64) std::atomic<int> door_ =
      0;  // kOpen while workers may join a run, plus the number inside
  std::atomic<bool> stopping_ = false;
  Bell begun_;  // a run
  Bell ended_;  // a stage, or the last worker's part in a run
  std::vector<std::thread> workers_;
};

}  // namespace onebit::cpu
