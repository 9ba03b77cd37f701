#include "cpu/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <string>
#include <system_error>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit::cpu {
namespace {

constexpr int kOpen = 1 << 30;
constexpr int kSpins = 2000;       // some tens of microseconds, after which a waiting thread offers its core
constexpr int kIdleYields = 2000;  // about a millisecond more, after which a worker sleeps until the next run

void relax(int attempt) {
  if (attempt >= kSpins) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

template <class Done>
void wait_until(Done done) {
  for (int attempt = 0; !done(); attempt = std::min(attempt + 1, kSpins)) relax(attempt);
}

}  // namespace

int default_thread_count() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  }
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) == 0) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >> siblings;
    cores.insert(siblings);
  }
  auto count = static_cast<int64_t>(cores.size());
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0) {
    count = std::min(count, ceil_div(quota, period));
  }
  return static_cast<int>(count);
}

ThreadPool::ThreadPool(int threads) : size_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorCode::kDevice, "cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++generation_;
  generation_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(std::span<const int> tasks, const Work& work, const Idle& idle) {
  tasks_ = tasks;
  work_ = &work;
  idle_ = &idle;
  counters_.assign(tasks.size() * (size_ + 1), Counter{});
  door_ = kOpen;
  ++generation_;
  generation_.notify_all();
  take_part(0);
  door_ -= kOpen;
  wait_until([&] { return door_ == 0; });
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = 0;;) {
    for (int attempt = 0; attempt < kSpins + kIdleYields && generation_ == seen; ++attempt) relax(attempt);
    generation_.wait(seen);
    seen = generation_;
    if (stopping_) return;
    int door = door_;
    while (door >= kOpen && !door_.compare_exchange_weak(door, door + 1)) {
    }
    if (door < kOpen) continue;
    take_part(thread);
    --door_;
  }
}

void ThreadPool::take_part(int thread) {
  for (size_t stage = 0; stage < tasks_.size(); ++stage) {
    const int64_t total = tasks_[stage];
    Counter* counters = &counters_[stage * (size_ + 1)];
    const std::atomic_ref done(counters[0].value);
    int mine = 0;
    for (int turn = 0; turn < size_ && mine < total; ++turn) {
      const int owner = (thread + turn) % size_;
      const auto first = static_cast<int>(total * owner / size_);
      const auto count = static_cast<int>(total * (owner + 1) / size_) - first;
      const std::atomic_ref taken(counters[1 + owner].value);
      while (count > 0 && taken.load(std::memory_order_relaxed) < count) {
        const int next = taken.fetch_add(1, std::memory_order_relaxed);
        if (next >= count) break;
        (*work_)(static_cast<int>(stage), first + next, thread);
        ++mine;
      }
    }
    if (mine > 0) done.fetch_add(mine, std::memory_order_acq_rel);
    const auto ended = [&] { return done.load(std::memory_order_acquire) == total; };
    while (*idle_ && !ended() && (*idle_)(static_cast<int>(stage), thread)) {
    }
    wait_until(ended);
  }
}

}  // namespace onebit::cpu
