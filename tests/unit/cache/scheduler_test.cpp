#include "cache/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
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

// A fake device. Each KV position and each state slot holds a hash of the tokens up to it, so that
// reading a wrong or stale one is detected.
class Simulation {
 public:
  explicit Simulation(const Limits& limits, ProgramTraits traits = {})
      : scheduler(limits, traits),
        limits_(limits),
        window_(traits.window),
        places_(limits.pages * kPageTokens),
        window_places_(limits.window_pages * kPageTokens),
        slots_(limits.slots) {}

  // Runs one step, and returns the sequences that sampled a token.
  std::vector<Sequence*> step() {
    const Scheduler::Step& step = scheduler.plan();
    EXPECT_FALSE(step.batch.tokens.empty());
    EXPECT_LE(std::ssize(step.batch.tokens), limits_.rows);
    EXPECT_LE(std::ssize(step.outputs), limits_.outputs);
    EXPECT_LE(std::ssize(step.sequences), limits_.sequences);
    for (size_t i = 0; i < step.sequences.size(); ++i)
      compute(step.batch, step.batch.sequences[i], *step.sequences[i]);
    rows += static_cast<int>(step.batch.tokens.size());
    std::vector<Sequence*> grown;
    for (const auto [sequence, position] : step.outputs) {
      outputs.push_back(position);
      if (position + 1 != std::ssize(sequence->tokens)) continue;
      const auto earlier = std::ranges::count(grown, sequence);
      if (earlier > 0 && sequence->draft[earlier - 1] != sequence->tokens.back()) continue;
      sequence->tokens.push_back(position % 3);
      grown.push_back(sequence);
    }
    scheduler.commit();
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
    const int end = part.first_position + part.rows;
    const auto place = [](std::vector<uint64_t>& places, std::span<const int32_t> pages,
                          int position) -> uint64_t& {
      return places[pages[position / kPageTokens] * kPageTokens + position % kPageTokens];
    };
    uint64_t hash = 1;
    for (int position = 0; position < end; ++position) {
      const bool is_new = position >= part.first_position;
      const int32_t token = is_new ? batch.tokens[part.first_row + position - part.first_position]
                                   : sequence.tokens[position];
      if (position < std::ssize(sequence.tokens)) {
        ASSERT_EQ(token, sequence.tokens[position]);
      }
      if (limits_.slots > 0 && position == part.first_position) {
        ASSERT_EQ(part.slot_in < 0 ? 1 : slots_[part.slot_in], hash);
      }
      hash = hash * 1000003 + token;
      if (is_new) place(places_, part.pages, position) = hash;
      ASSERT_EQ(place(places_, part.pages, position), hash) << "at position " << position;
      if (const auto kept = position - end + std::ssize(part.slots_out); kept >= 0)
        slots_[part.slots_out[kept]] = hash;
      if (window_ == 0 || position + window_ <= part.first_position) continue;
      if (is_new) place(window_places_, part.window_pages, position) = hash;
      ASSERT_EQ(place(window_places_, part.window_pages, position), hash)
          << "in the window, at " << position;
    }
  }

  const Limits limits_;
  const int window_;
  std::vector<uint64_t> places_;
  std::vector<uint64_t> window_places_;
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

TEST(Scheduler, SharesAndErasesPagesAndCheckpointsOnlyWithinAScope) {
  for (const int slots : {0, 12}) {
    Simulation simulation(
        {.rows = 50, .outputs = 4, .sequences = 1, .context = 256, .pages = 32, .slots = slots});
    const auto reused = [&](const CacheScope& scope) {
      Sequence sequence = counting(110);
      sequence.scope = scope;
      simulation.read_prompt(sequence);
      return sequence.reused;
    };
    const CacheScope scopes[] = {{}, {.salt = {1}}, {.owner = {1}}, {.owner = {1}, .salt = {1}}};
    for (const CacheScope& scope : scopes) EXPECT_EQ(reused(scope), 0);
    for (const CacheScope& scope : scopes) EXPECT_EQ(reused(scope), 96);
    EXPECT_EQ(simulation.scheduler.erase_cache({1}), 2 * 96);
    for (const CacheScope& scope : scopes) EXPECT_EQ(reused(scope), scope.owner[0] == 1 ? 0 : 96);
  }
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

TEST(Scheduler, KeepsDecodingDuringALongPrefill) {
  Simulation simulation({.rows = 16, .outputs = 2, .sequences = 2, .context = 512, .pages = 32});
  Sequence stream = counting(3);
  Sequence prompt = counting(300, 1000);
  simulation.scheduler.add(stream);
  simulation.step();
  simulation.scheduler.add(prompt);
  for (int i = 0; i < 10; ++i) EXPECT_EQ(simulation.step(), std::vector{&stream});
  EXPECT_GT(prompt.computed, 0);
}

TEST(Scheduler, ResumesAHybridsNextTurnAndASharedSystemPromptFromCheckpoints) {
  for (const auto& [slots, window] : {std::pair{6, 0}, {0, 64}, {6, 64}}) {
    Simulation simulation({.rows = 100,
                           .outputs = 4,
                           .sequences = 1,
                           .context = 6000,
                           .pages = 400,
                           .window_pages = window > 0 ? 24 : 0,
                           .slots = slots},
                          {.window = window});
    Sequence first = counting(5000);
    Sequence title = counting(200, 9000);
    Sequence second = counting(5100);
    second.tokens[4990] = 7;  // the next turn rewrites the prompt's last few tokens
    Sequence other = counting(3100);
    Sequence another = counting(3100);
    other.tokens[3010] = 7;
    another.tokens[3010] = 8;
    for (Sequence* sequence : {&first, &title, &second, &other, &another})
      simulation.read_prompt(*sequence);
    EXPECT_EQ(second.reused, 4960);
    EXPECT_EQ(another.reused, 3008);
  }
}

TEST(Scheduler, FreesThePagesBehindAWindow) {
  Simulation simulation(
      {.rows = 32, .outputs = 1, .sequences = 1, .context = 4096, .pages = 128, .window_pages = 4},
      {.window = 50});
  Sequence sequence = counting(3000);
  simulation.scheduler.add(sequence);
  while (sequence.tokens.size() < 3100) simulation.step();
  EXPECT_EQ(simulation.rows, 3099);
}

TEST(Scheduler, ComputesEachInputOfAnEncoderInOneStep) {
  Simulation simulation({.rows = 100, .outputs = 100, .sequences = 4, .context = 100, .pages = 8},
                        {.causal = false});
  std::vector<Sequence> inputs{counting(40), counting(40), counting(40)};
  for (Sequence& input : inputs) simulation.scheduler.add(input);
  EXPECT_EQ(simulation.step(), (std::vector{&inputs[0], &inputs[1]}));
  EXPECT_EQ(simulation.rows, 80);
}

void press(int slots, int window) {
  SCOPED_TRACE(std::to_string(slots) + " slots, window " + std::to_string(window));
  std::mt19937 random;
  const int window_pages = window > 0 ? 8 : 0;
  Simulation simulation({.rows = 40,
                         .outputs = 9,
                         .sequences = 6,
                         .context = 256,
                         .pages = slots + window > 0 ? 20 : 9,
                         .window_pages = window_pages,
                         .slots = slots},
                        {.window = window});
  std::list<Sequence> live;
  for (int added = 0, steps = 0; added < 150 || !live.empty(); ++steps) {
    ASSERT_LT(steps, 100000);
    if (added < 150 && (live.empty() || random() % 20 == 0)) {
      simulation.scheduler.add(live.emplace_back(
          counting(1 + static_cast<int>(random() % 200), static_cast<int>(random() % 3))));
      ++added;
    }
    for (Sequence& sequence : live) {
      sequence.draft.resize(random() % 4);
      for (int32_t& token : sequence.draft) token = static_cast<int32_t>(random() % 3);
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
  simulation.scheduler.erase_cache({});
  EXPECT_EQ(simulation.scheduler.checkpoints().free_slots(), slots);
  EXPECT_EQ(simulation.scheduler.checkpoints().free_window_pages(), window_pages);
}

TEST(Scheduler, FinishesEverythingUnderPressureAndLeaksNothing) {
  for (const auto& [slots, window] : {std::pair{0, 0}, {6, 0}, {14, 0}, {0, 70}, {8, 33}})
    press(slots, window);
}

}  // namespace
}  // namespace onebit
