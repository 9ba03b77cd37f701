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

// Thread 0 stands for a slow core: it is held in its first task until the others have run the rest.
TEST(ThreadPool, OthersTakeASlowThreadsShareFromItsEnd) {
  const int tasks[] = {30};
  ThreadPool pool(2);
  std::atomic<int> done = 0;
  std::atomic<bool> held = false;
  std::vector<int> order;
  pool.run(tasks, [&](int, int task, int thread) {
    if (thread == 0) {
      held = true;
      while (done < tasks[0] - 1) std::this_thread::yield();
      return;
    }
    while (!held) std::this_thread::yield();
    order.push_back(task);
    ++done;
  });
  ASSERT_EQ(order.size(), 29U);
  EXPECT_EQ((std::vector{order[0], order[14], order[15], order[28]}), (std::vector{15, 29, 14, 1}));
}

}  // namespace
}  // namespace onebit::cpu
