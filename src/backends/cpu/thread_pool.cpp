#include "backends/cpu/thread_pool.h"

#include <algorithm>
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
constexpr int kClaimBits = 23;  // of each count in Claims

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

ThreadPool::ThreadPool(int threads) : size_(threads), claims_(threads) {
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
  if (tasks.size() >> (64 - 2 * kClaimBits) != 0 ||
      std::ranges::any_of(tasks, [](int count) { return count >> kClaimBits != 0; }))
    fail(ErrorCode::kUnsupported, "a step has too many stages or tasks");
  tasks_ = tasks;
  work_ = &work;
  idle_ = &idle;
  for (Claims& claims : claims_) claims.packed.store(0, std::memory_order_relaxed);
  done_ = 0;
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

// Runs what is left of a share, from its front if it is the thread's own and otherwise from its
// back. Returns how many tasks that was.
int ThreadPool::run_share(int stage, int owner, int thread) {
  constexpr uint64_t kFront = uint64_t{1} << kClaimBits;
  const auto [first, count] = share(tasks_[stage], owner, size_);
  const uint64_t untouched = static_cast<uint64_t>(stage) << 2 * kClaimBits;
  std::atomic<uint64_t>& packed = claims_[owner].packed;
  int ran = 0;
  while (ran < count) {
    uint64_t seen = packed.load(std::memory_order_relaxed);
    const uint64_t taken = std::max(seen, untouched) - untouched;
    if (taken >= kFront * kFront) break;  // a later stage has begun
    const auto front = static_cast<int>(taken / kFront);
    const auto back = static_cast<int>(taken % kFront);
    if (front + back == count) break;
    if (!packed.compare_exchange_weak(seen, untouched + taken + (owner == thread ? kFront : 1),
                                      std::memory_order_relaxed))
      continue;
    const int task = first + (owner == thread ? front : count - 1 - back);
    (*work_)(stage, task, thread);
    ++ran;
  }
  return ran;
}

void ThreadPool::run_stages(int thread) {
  int64_t goal = 0;
  for (int stage = 0; stage < std::ssize(tasks_); ++stage) {
    if (tasks_[stage] == 0) continue;
    goal += tasks_[stage];
    const auto ended = [&] { return done_ >= goal; };
    for (int turn = 0; turn < size_ && (turn == 0 || !ended()); ++turn) {
      const int ran = run_share(stage, (thread + turn) % size_, thread);
      if (ran > 0 && done_.fetch_add(ran) + ran == goal) ended_.notify();
    }
    while (*idle_ && !ended() && (*idle_)(stage, thread)) {
    }
    ended_.wait(kStageSpin, ended);
  }
}

}  // namespace onebit::cpu
