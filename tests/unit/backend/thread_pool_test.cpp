#include "backends/cpu/thread_pool.h"

#include <gtest/gtest.h>

namespace onebit::cpu {
namespace {

// The pauses are long enough to put waiting threads to sleep, within stages and between runs. A
// lost wakeup makes the test hang.
TEST(ThreadPool, RunsEachTaskOnceAndInStagesThoughThreadsSleep) {
  using namespace std::chrono_literals;
  const std::vector<int> tasks{1, 7, 0, 40, 2};
  ThreadPool pool(5);
  for (int run = 0; run < 60; ++run) {
    std::vector<std::atomic<int>> done(tasks.size());
    std::atomic<int> early = 0;
    pool.run(tasks, [&](int stage, int task, int) {
      for (int before = 0; before < stage; ++before) early += done[before] != tasks[before] ? 1 : 0;
      if (task == run % 3) std::this_thread::sleep_for(run * 20us);
      ++done[stage];
    });
    ASSERT_EQ(early, 0);
    ASSERT_EQ(std::vector<int>(done.begin(), done.end()), tasks);
    std::this_thread::sleep_for(run * 40us);
  }
}

}  // namespace
}  // namespace onebit::cpu
