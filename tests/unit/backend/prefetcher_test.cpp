#include "backends/cpu/prefetcher.h"

#include <gtest/gtest.h>

namespace onebit::cpu {
namespace {

constexpr size_t kStrip = size_t{4} * Ahead::kDistance;

// Tasks 2 and 3 of a stage of pairs, a stage with no product, and task 5 of a third. No strip
// follows the last in memory.
class ThreeStages : public ::testing::Test {
 protected:
  ThreeStages() {
    lookahead_.add_stage();
    for (int i = 0; i < 4; ++i) lookahead_.add_strip(2 + i / 2, strip(i), kStrip);
    lookahead_.add_stage();
    lookahead_.add_stage();
    lookahead_.add_strip(5, strip(4), kStrip);
  }

  const uint8_t* strip(int i) const { return memory_.data() + (8 - 2 * i) * kStrip; }

  const std::vector<uint8_t> memory_ = std::vector<uint8_t>(10 * kStrip);
  Lookahead lookahead_;
};

TEST_F(ThreeStages, RunsOnIntoTheNextStripAcrossTasksAndStages) {
  for (int i = 0; i < 4; ++i) {
    const Ahead ahead = lookahead_.during(0, 2 + i / 2, strip(i));
    EXPECT_EQ(ahead.first, strip(i) + Ahead::kDistance);
    EXPECT_EQ(ahead.bytes, kStrip - Ahead::kDistance);
    EXPECT_EQ(ahead.second, strip(i + 1));
    EXPECT_EQ(ahead.pace, Ahead::kFullPace);
  }
}

TEST_F(ThreeStages, GoesOnMoreSlowlyFromWhereWaitingLeftOffUntilItForgets) {
  for (size_t asked = 0; asked < 3 * kStrip / 4; asked += 512) ASSERT_TRUE(lookahead_.ask_after(1));
  const Ahead ahead = lookahead_.during(2, 5, strip(4));
  EXPECT_EQ(ahead.first, strip(4) + 3 * kStrip / 4);
  EXPECT_EQ(ahead.pace, Ahead::kFullPace / 2);
  EXPECT_FALSE(lookahead_.ask_after(1));
  EXPECT_FALSE(lookahead_.ask_after(2));
  lookahead_.forget();
  EXPECT_EQ(lookahead_.during(2, 5, strip(4)).first, strip(4) + Ahead::kDistance);
}

TEST_F(ThreeStages, KeepsItsPlaceWhileItHelpsAnotherThread) {
  const uint8_t* others = strip(4) + kStrip;
  for (const int task : {4, 1})
    EXPECT_EQ(lookahead_.during(0, task, others).first, others + Ahead::kDistance / 4);
  lookahead_.forget();
  EXPECT_EQ(lookahead_.during(2, 5, strip(4)).first, strip(4) + Ahead::kDistance);
  lookahead_.during(2, 6, others);
  lookahead_.forget();
  EXPECT_FALSE(lookahead_.ask_after(2));
  lookahead_.begin_step();
  EXPECT_EQ(lookahead_.during(0, 2, strip(0)).first, strip(0) + Ahead::kDistance);
}

TEST(Lookahead, HasNothingToAskForInAThreadWithNoShare) {
  Lookahead lookahead;
  lookahead.add_stage();
  EXPECT_FALSE(lookahead.ask_after(0));
}

}  // namespace
}  // namespace onebit::cpu
