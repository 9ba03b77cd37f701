#pragma once

// Runs a program on a back end without the engine, with a chosen batching pattern, and compares
// logits.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/memory.h"
#include "graph/backend.h"

namespace onebit::gate {

using Tokens = std::vector<int32_t>;

struct Logits {
  std::vector<std::vector<float>> rows;  // ordered by sequence, then by position
  std::vector<int32_t> argmax;
  bool operator==(const Logits&) const = default;
};

// How run_program() splits the sequences into steps.
struct Pattern {
  int chunk = 1 << 20;      // the most rows of one sequence in a step
  int sequences = 1 << 20;  // the most sequences in a step
  int output_period = 1;    // logits are kept at every n-th position, counted from the end
  KvCacheTypes cache_types = {};
  int draft_tokens = 0;  // draft tokens that follow each chunk, and are then rejected
};

// Gives each sequence its KV pages and state slots, in ways that expose indexing bugs. Pages are
// shuffled, sliding-window pages are reused as a ring, and every other step moves the recurrent
// state to a new slot.
class SequenceAllocator {
 public:
  SequenceAllocator(const Program& program, const std::vector<Tokens>& texts,
                    const Pattern& pattern)
      : limits{.sequences = std::min(static_cast<int>(texts.size()), pattern.sequences),
               .cache_types = pattern.cache_types},
        slots_each_(pattern.draft_tokens + 2) {
    const int window = widest_window(program);
    for (const Tokens& text : texts) {
      const int length = static_cast<int>(text.size()) + pattern.draft_tokens;
      const int rows = std::min(length, pattern.chunk + pattern.draft_tokens);
      const int pages = ceil_div(length, kPageTokens);
      const int ring = window == 0 ? 0 : std::min(pages, ceil_div(window + rows, kPageTokens) + 1);
      Allocation& allocation = allocations_.emplace_back();
      for (int i = 0; i < pages; ++i) allocation.pages.push_back(limits.pages++);
      for (int i = 0; i < pages && ring > 0; ++i)
        allocation.window_pages.push_back(limits.window_pages + i % ring);
      limits.window_pages += ring;
      limits.rows += rows;
      limits.context = std::max(limits.context, length);
    }
    limits.outputs = limits.rows;
    limits.slots = program.states.empty() ? 0 : slots_each_ * static_cast<int>(texts.size());
    std::vector<int32_t> order(limits.pages);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::mt19937(pattern.chunk));
    for (Allocation& allocation : allocations_) {
      for (int32_t& page : allocation.pages) page = order[page];
    }
  }

  // Describes one sequence's part of a step. Its last `draft_tokens` rows will be rejected.
  Batch::Sequence place(int text, int first_row, int rows, int position, int draft_tokens) {
    Allocation& allocation = allocations_[text];
    const size_t pages = ceil_div(position + rows, kPageTokens);
    Batch::Sequence sequence{first_row, rows, position, std::span(allocation.pages).first(pages)};
    if (limits.window_pages > 0)
      sequence.window_pages = std::span(allocation.window_pages).first(pages);
    if (limits.slots == 0) return sequence;
    if (position > 0) sequence.slot_in = allocation.slots[0];
    allocation.slots.clear();
    for (int i = 0; i <= draft_tokens; ++i)
      allocation.slots.push_back(text * slots_each_ + (allocation.steps / 2 + i) % slots_each_);
    ++allocation.steps;
    sequence.slots_out = allocation.slots;
    return sequence;
  }

  Limits limits;

 private:
  struct Allocation {
    std::vector<int32_t> pages, window_pages, slots;
    int steps = 0;
  };
  const int slots_each_;
  std::vector<Allocation> allocations_;
};

inline Logits run_program(Backend& backend, const Program& program,
                          const std::vector<Tokens>& texts, Pattern pattern = {}) {
  SequenceAllocator allocator(program, texts, pattern);
  const auto executor = backend.load(program, allocator.limits);
  const size_t width = program.values[program.logits].width;
  std::vector<Logits> results(texts.size());
  for (std::vector<int> done(texts.size());;) {
    Batch batch;
    std::vector<size_t> owners;
    for (int s = 0; s < std::ssize(texts) && std::ssize(batch.sequences) < pattern.sequences; ++s) {
      const auto length = static_cast<int>(texts[s].size());
      const int rows = std::min(length - done[s], pattern.chunk);
      if (rows == 0) continue;
      batch.sequences.push_back(allocator.place(s, static_cast<int>(batch.tokens.size()),
                                                rows + pattern.draft_tokens, done[s],
                                                pattern.draft_tokens));
      batch.sequences.back().second_segment = length / 2;
      for (int i = 0; i < rows; ++i, ++done[s]) {
        if ((length - 1 - done[s]) % pattern.output_period == 0) {
          batch.output_rows.push_back(static_cast<int32_t>(batch.tokens.size()));
          owners.push_back(s);
        }
        batch.tokens.push_back(texts[s][done[s]]);
      }
      batch.tokens.insert(batch.tokens.end(), pattern.draft_tokens, 0);
    }
    if (batch.tokens.empty()) break;
    const StepResult result = executor->run(batch);
    for (size_t i = 0; i < owners.size(); ++i) {
      results[owners[i]].rows.emplace_back(result.logits.data() + i * width,
                                           result.logits.data() + (i + 1) * width);
      results[owners[i]].argmax.push_back(result.argmax[i]);
    }
  }
  Logits all;
  for (const Logits& result : results) {
    all.rows.insert(all.rows.end(), result.rows.begin(), result.rows.end());
    all.argmax.insert(all.argmax.end(), result.argmax.begin(), result.argmax.end());
  }
  return all;
}

// Returns the greatest relative L2 error of any row, |got - wanted| / |wanted|. It is infinite for
// a NaN or a missing row.
inline double worst_error(const Logits& got, const Logits& wanted) {
  double worst = got.rows.size() == wanted.rows.size() && !got.rows.empty() ? 0 : INFINITY;
  for (size_t row = 0; row < got.rows.size() && std::isfinite(worst); ++row) {
    double error = 0;
    double energy = 0;
    for (size_t i = 0; i < got.rows[row].size(); ++i) {
      const double value = wanted.rows[row][i];
      error += (got.rows[row][i] - value) * (got.rows[row][i] - value);
      energy += value * value;
    }
    worst =
        std::isnan(error) ? INFINITY : std::max(worst, error == 0 ? 0 : std::sqrt(error / energy));
  }
  return worst;
}

inline std::vector<Tokens> random_texts(std::mt19937& random, const std::vector<int>& lengths,
                                        int vocabulary) {
  std::vector<Tokens> texts;
  for (const int length : lengths) {
    for (int32_t& token : texts.emplace_back(length))
      token = static_cast<int32_t>(random() % vocabulary);
  }
  return texts;
}

}  // namespace onebit::gate
