#include "backends/cpu/prefetcher.h"

#include <gtest/gtest.h>

namespace onebit::cpu {
namespace {

constexpr size_t kPanel = size_t{4} * PrefetchRange::kDistance;

// One thread's share of three stages: tasks 2 and 3 with two panels each, a stage with no matmul,
// and task 5. The panels are not adjacent in memory.
class ThreeStages : public ::testing::Test {
 protected:
  ThreeStages() {
    prefetcher_.add_stage();
    for (int i = 0; i < 4; ++i) prefetcher_.add_panel(2 + i / 2, panel(i), kPanel);
    prefetcher_.add_stage();
    prefetcher_.add_stage();
    prefetcher_.add_panel(5, panel(4), kPanel);
  }

  const uint8_t* panel(int i) const { return memory_.data() + (8 - 2 * i) * kPanel; }

  const std::vector<uint8_t> memory_ = std::vector<uint8_t>(10 * kPanel);
  Prefetcher prefetcher_;
};

TEST_F(ThreeStages, ContinuesIntoTheNextPanelAcrossTasksAndStages) {
  for (int i = 0; i < 4; ++i) {
    const PrefetchRange ahead = prefetcher_.range_for(0, 2 + i / 2, panel(i));
    EXPECT_EQ(ahead.first, panel(i) + PrefetchRange::kDistance);
    EXPECT_EQ(ahead.bytes, kPanel - PrefetchRange::kDistance);
    EXPECT_EQ(ahead.second, panel(i + 1));
    EXPECT_EQ(ahead.pace, PrefetchRange::kFullPace);
  }
}

TEST_F(ThreeStages, ContinuesAtHalfPaceAfterABarrierUntilRewound) {
  for (size_t prefetched = 0; prefetched < 3 * kPanel / 4; prefetched += 512)
    ASSERT_TRUE(prefetcher_.prefetch_after(1));
  const PrefetchRange ahead = prefetcher_.range_for(2, 5, panel(4));
  EXPECT_EQ(ahead.first, panel(4) + 3 * kPanel / 4);
  EXPECT_EQ(ahead.pace, PrefetchRange::kFullPace / 2);
  EXPECT_FALSE(prefetcher_.prefetch_after(1));
  EXPECT_FALSE(prefetcher_.prefetch_after(2));
  prefetcher_.rewind();
  EXPECT_EQ(prefetcher_.range_for(2, 5, panel(4)).first, panel(4) + PrefetchRange::kDistance);
}

TEST_F(ThreeStages, KeepsItsPlaceWhileItHelpsAnotherThread) {
  const uint8_t* others = panel(4) + kPanel;
  for (const int task : {4, 1})
    EXPECT_EQ(prefetcher_.range_for(0, task, others).first, others + PrefetchRange::kDistance / 4);
  prefetcher_.rewind();
  EXPECT_EQ(prefetcher_.range_for(2, 5, panel(4)).first, panel(4) + PrefetchRange::kDistance);
  prefetcher_.range_for(2, 6, others);
  prefetcher_.rewind();
  EXPECT_FALSE(prefetcher_.prefetch_after(2));
  prefetcher_.begin_step();
  EXPECT_EQ(prefetcher_.range_for(0, 2, panel(0)).first, panel(0) + PrefetchRange::kDistance);
}

TEST(Prefetcher, HasNothingToPrefetchInAThreadWithNoShare) {
  Prefetcher prefetcher;
  prefetcher.add_stage();
  EXPECT_FALSE(prefetcher.prefetch_after(0));
}

}  // namespace
}  // namespace onebit::cpu
