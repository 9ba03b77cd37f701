#include "backends/cpu/thread_pool.h"

#include <chrono>
#include <optional>
#include <system_error>

#include "base/fail.h"
#include "os/system.h"

namespace onebit::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kOpen = 1 << 30;

// A waiting thread first spins, then yields between spins, then sleeps. A long wait usually means
// that the thread with the last task has been descheduled. Only sleeping is sure to free this core
// for it, because a yield stays within the caller's scheduling group.
constexpr auto kBeforeYielding = 20us;
constexpr auto kStageSpin = 500us;
constexpr auto kIdleSpin = 1ms;  // long enough to cover sampling between two steps

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

template <class Done>
bool spin(std::chrono::microseconds most, Done done) {
  constexpr int kTriesPerClockRead = 64;
  for (std::optional<Clock::time_point> start;;) {
    for (int tries = 0; tries < kTriesPerClockRead; ++tries, relax()) {
      if (done()) return true;
    }
    const Clock::time_point now = Clock::now();
    if (!start) start = now;
    if (now - *start > most) return false;
    if (now - *start > kBeforeYielding) std::this_thread::yield();
  }
}

}  // namespace

int default_thread_count() { return os::usable_cores(); }

template <class Done>
void ThreadPool::Signal::wait(std::chrono::microseconds spinning, Done done) {
  if (spin(spinning, done)) return;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, done);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  // Once the lock below is taken, each sleeper has either seen the change or begun to wait.
  if (sleepers_ == 0) return;
  {
    const std::lock_guard lock(mutex_);
  }
  changed_.notify_all();
}

ThreadPool::ThreadPool(int threads) : size_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread)
      workers_.emplace_back([this, thread] { worker_loop(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorCode::kDevice, "cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++generation_;
  begun_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(std::span<const int> tasks, const Work& work, const Idle& idle) {
  tasks_ = tasks;
  work_ = &work;
  idle_ = &idle;
  counters_.assign(tasks.size() * (size_ + 1), Counter{});
  participants_ = kOpen;
  ++generation_;
  begun_.notify();
  run_stages(0);
  participants_ -= kOpen;
  ended_.wait(kStageSpin, [&] { return participants_ == 0; });
}

void ThreadPool::worker_loop(int thread) {
  for (uint32_t seen = 0;;) {
    begun_.wait(kIdleSpin, [&] { return generation_ != seen; });
    seen = generation_;
    if (stopping_) return;
    int participants = participants_;
    while (participants >= kOpen &&
           !participants_.compare_exchange_weak(participants, participants + 1)) {
    }
    if (participants < kOpen) continue;
    run_stages(thread);
    if (--participants_ == 0) ended_.notify();
  }
}

void ThreadPool::run_stages(int thread) {
  for (size_t stage = 0; stage < tasks_.size(); ++stage) {
    const int64_t total = tasks_[stage];
    if (total == 0) continue;
    Counter* counters = &counters_[stage * (size_ + 1)];
    const std::atomic_ref done(counters[0].value);
    int mine = 0;
    for (int turn = 0; turn < size_ && mine < total; ++turn) {
      const int owner = (thread + turn) % size_;
      const auto [first, count] = share(total, owner, size_);
      const std::atomic_ref taken(counters[1 + owner].value);
      while (count > 0 && taken.load(std::memory_order_relaxed) < count) {
        const int next = taken.fetch_add(1, std::memory_order_relaxed);
        if (next >= count) break;
        (*work_)(static_cast<int>(stage), first + next, thread);
        ++mine;
      }
    }
    if (mine > 0 && done.fetch_add(mine) + mine == total) ended_.notify();
    const auto ended = [&] { return done.load() == total; };
    while (*idle_ && !ended() && (*idle_)(static_cast<int>(stage), thread)) {
    }
    ended_.wait(kStageSpin, ended);
  }
}

}  // namespace onebit::cpu
