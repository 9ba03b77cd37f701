#pragma once

// A work-stealing thread pool that runs stages of tasks, with a barrier after each stage.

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

// Returns how many physical cores this process may use, within its cgroup's quota.
int default_thread_count();

// A barrier opens when the stage's tasks are done, not when every thread has arrived. So a thread
// that the OS has descheduled delays the others only if it is in the middle of a task.
class ThreadPool {
 public:
  using Work = std::function<void(int stage, int task, int thread)>;  // must not throw
  // Does a moment's work while a thread waits at a barrier. Returns false when it has no more.
  using Idle = std::function<bool(int stage, int thread)>;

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

  // Runs all stages and returns when they are done. Stage s has tasks[s] tasks. Each thread begins
  // with a contiguous share, which keeps its reads sequential, and then steals from the ends of the
  // others' shares. At the barrier it calls `idle`, if given.
  void run(std::span<const int> tasks, const Work& work, const Idle& idle = {});

 private:
  // How many tasks of a thread's share have been taken from its front and from its back, packed
  // with the stage that this counts for. Unless others steal, it stays in that thread's cache.
  struct alignas(64) Claims {
    std::atomic<uint64_t> packed = 0;
  };

  // Waits for a condition on sequentially consistent atomics, first spinning and then asleep.
  class Signal {
   public:
    template <class Done>
    void wait(std::chrono::microseconds spinning, Done done);
    void notify();  // call this after making the condition true

   private:
    alignas(64) std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void worker_loop(int thread);
  void run_stages(int thread);
  int run_share(int stage, int owner, int thread);
  void stop();

  const int size_;
  std::span<const int> tasks_;
  const Work* work_ = nullptr;
  const Idle* idle_ = nullptr;
  std::vector<Claims> claims_;  // for each thread

  alignas(64) std::atomic<int64_t> done_ = 0;  // the tasks of all stages so far

  alignas(64) std::atomic<uint32_t> generation_ = 0;
  // The number of workers in the current run, plus kOpen while more may join.
  alignas(64) std::atomic<int> participants_ = 0;
  std::atomic<bool> stopping_ = false;
  Signal begun_;  // notified when a run starts
  Signal ended_;  // notified when a stage ends, and when the last worker leaves a run
  std::vector<std::thread> workers_;
};

}  // namespace onebit::cpu
