#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace onebit {

// Position p of a sequence lives in slot p % kPageTokens of page pages[p / kPageTokens], in every cache.
constexpr int kPageTokens = 32;

// One step's work: any mixture of prompt chunks and single tokens. Each sequence's rows follow those of the one before.
// A page may be shared between sequences once it is full. Slots past a sequence's end hold stale data.
struct Batch {
  struct Sequence {
    int first_row = 0;
    int rows = 0;
    int first_position = 0;          // of its first row; earlier positions are in the cache
    std::span<const int32_t> pages;  // enough for first_position + rows tokens
  };

  std::vector<int32_t> tokens;  // one for each row
  std::vector<Sequence> sequences;
  std::vector<int32_t> output_rows;  // the rows whose logits are wanted, ascending
  bool wants_logits = true;          // false if the likeliest token of each output is enough
};

// Borrowed from the executor until its next step.
struct StepResult {
  // For each output, the lowest id among those with the greatest logit, or -1 if any logit is NaN or infinite.
  std::span<const int32_t> likeliest;
  std::span<const float> logits;  // [outputs, vocabulary]; may be empty unless Batch::wants_logits
};

}  // namespace onebit
