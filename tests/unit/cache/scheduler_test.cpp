#include "cache/scheduler.h"

#include <gtest/gtest.h>

#include <list>
#include <numeric>
#include <random>

namespace onebit {
namespace {

Sequence counting(int length, int first = 0) {
  Sequence sequence{.tokens = std::vector<int32_t>(length), .next_output = length - 1};
  std::iota(sequence.tokens.begin(), sequence.tokens.end(), first);
  return sequence;
}

// Stands in for a device. Each slot holds a hash of the tokens up to it, so a wrong or stale page shows.
class Simulation {
 public:
  explicit Simulation(const Limits& limits) : scheduler(limits), limits_(limits), slots_(limits.pages * kPageTokens) {}

  // Gives the sequences that got a token.
  std::vector<Sequence*> step() {
    const Scheduler::Step& step = scheduler.plan();
    EXPECT_FALSE(step.batch.tokens.empty());
    EXPECT_LE(std::ssize(step.batch.tokens), limits_.rows);
    EXPECT_LE(std::ssize(step.outputs), limits_.outputs);
    EXPECT_LE(std::ssize(step.sequences), limits_.sequences);
    for (size_t i = 0; i < step.sequences.size(); ++i) compute(step.batch, step.batch.sequences[i], *step.sequences[i]);
    rows += static_cast<int>(step.batch.tokens.size());
    scheduler.commit();
    std::vector<Sequence*> grown;
    for (const auto [sequence, position] : step.outputs) {
      outputs.push_back(position);
      if (position + 1 < std::ssize(sequence->tokens)) continue;
      sequence->tokens.push_back(position % 3);
      grown.push_back(sequence);
    }
    return grown;
  }

  void read_prompt(Sequence& sequence) {
    scheduler.add(sequence);
    while (step().empty()) {
    }
    scheduler.remove(sequence);
  }

  Scheduler scheduler;
  int rows = 0;
  std::vector<int> outputs;

 private:
  void compute(const Batch& batch, const Batch::Sequence& part, const Sequence& sequence) {
    uint64_t hash = 1;
    for (int position = 0; position < part.first_position + part.rows; ++position) {
      hash = hash * 1000003 + sequence.tokens[position];
      uint64_t& slot = slots_[part.pages[position / kPageTokens] * kPageTokens + position % kPageTokens];
      if (position >= part.first_position) {
        ASSERT_EQ(batch.tokens[part.first_row + position - part.first_position], sequence.tokens[position]);
        slot = hash;
      }
      ASSERT_EQ(slot, hash) << "at position " << position;
    }
  }

  const Limits limits_;
  std::vector<uint64_t> slots_;
};

TEST(Scheduler, ReusesFullPagesButAlwaysComputesTheLastToken) {
  Simulation simulation({.rows = 50, .outputs = 4, .sequences = 2, .context = 256, .pages = 8});
  Sequence first = counting(100);
  Sequence longer = counting(130);
  Sequence exact = counting(64);
  Sequence changed = counting(100);
  changed.tokens[40] = 7;
  for (Sequence* sequence : {&first, &longer, &exact, &changed}) simulation.read_prompt(*sequence);
  EXPECT_EQ(first.reused, 0);
  EXPECT_EQ(longer.reused, 96);
  EXPECT_EQ(exact.reused, 32);
  EXPECT_EQ(changed.reused, 32);
  EXPECT_EQ(simulation.rows, 100 + 34 + 32 + 68);
  EXPECT_EQ(simulation.scheduler.pages_in_use(), 0);
}

TEST(Scheduler, EvictsTheEndOfTheOldestTextFirst) {
  Simulation simulation({.rows = 64, .outputs = 1, .sequences = 1, .context = 128, .pages = 4});
  Sequence old = counting(97);
  Sequence other = counting(40, 1000);
  Sequence again = counting(97);
  for (Sequence* sequence : {&old, &other, &again}) simulation.read_prompt(*sequence);
  EXPECT_EQ(again.reused, 64);
}

TEST(Scheduler, DeliversEveryWantedPositionOnceAndReusesNothingPastThem) {
  Simulation simulation({.rows = 64, .outputs = 8, .sequences = 1, .context = 128, .pages = 4});
  Sequence first = counting(70);
  simulation.read_prompt(first);
  simulation.outputs.clear();
  Sequence scored = counting(70);
  scored.next_output = 0;
  simulation.read_prompt(scored);
  EXPECT_EQ(simulation.outputs, counting(70).tokens);
}

TEST(Scheduler, KeepsDecodingWhileALongPromptIsRead) {
  Simulation simulation({.rows = 16, .outputs = 2, .sequences = 2, .context = 512, .pages = 32});
  Sequence stream = counting(3);
  Sequence prompt = counting(300, 1000);
  simulation.scheduler.add(stream);
  simulation.step();
  simulation.scheduler.add(prompt);
  for (int i = 0; i < 10; ++i) EXPECT_EQ(simulation.step(), std::vector{&stream});
  EXPECT_GT(prompt.computed, 0);
}

TEST(Scheduler, FinishesEverythingUnderPressureAndLeaksNoPage) {
  std::mt19937 random;
  Simulation simulation({.rows = 40, .outputs = 6, .sequences = 6, .context = 256, .pages = 9});
  std::list<Sequence> live;
  for (int added = 0, steps = 0; added < 150 || !live.empty(); ++steps) {
    ASSERT_LT(steps, 100000);
    if (added < 150 && (live.empty() || random() % 20 == 0)) {
      simulation.scheduler.add(
          live.emplace_back(counting(1 + static_cast<int>(random() % 200), static_cast<int>(random() % 3))));
      ++added;
    }
    simulation.step();
    live.remove_if([&](Sequence& sequence) {
      const bool leaves = sequence.tokens.size() > 256 || random() % 100 == 0;
      if (leaves) simulation.scheduler.remove(sequence);
      return leaves;
    });
  }
  EXPECT_EQ(simulation.scheduler.pages_in_use(), 0);
  EXPECT_EQ(simulation.scheduler.running() + simulation.scheduler.waiting(), 0);
}

}  // namespace
}  // namespace onebit
