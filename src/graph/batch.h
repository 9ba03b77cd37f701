#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace onebit {

// Position p of a sequence lives in slot p % kPageTokens of page pages[p / kPageTokens], in every
// cache.
constexpr int kPageTokens = 32;

// One step's work: any mixture of prompt chunks and single tokens. Each sequence's rows follow
// those of the one before. A page may be shared between sequences once it is full. Slots past a
// sequence's end hold stale data.
struct Batch {
  struct Sequence {
    int first_row = 0;
    int rows = 0;
    int first_position = 0;          // of its first row; earlier positions are in the cache
    std::span<const int32_t> pages;  // enough for first_position + rows tokens

    // Caches with a window have a pool of their own, and this table in place of `pages`. An entry
    // that lies wholly before the first row's widest window is some valid page, which another
    // sequence may be writing.
    std::span<const int32_t> window_pages;

    // Recurrent ops start from slot `slot_in`, or from zeros if it is -1. They store the state
    // after each of the last `slots_out.size()` rows: at least one, and more only so that a draft
    // can be rejected. `slot_in` may be among them.
    int32_t slot_in = -1;
    std::span<const int32_t> slots_out;

    int second_segment = 0;  // if not 0, the position from which rows are of segment 1
  };

  std::vector<int32_t> tokens;  // one for each row
  std::vector<Sequence> sequences;
  std::vector<int32_t> output_rows;  // the rows whose logits are wanted, ascending
  bool wants_logits = true;          // false if the likeliest token of each output is enough
  bool drafting = false;  // runs the program's drafting head; each sequence then has one row, which
                          // is an output
  int candidates =
      0;  // if logits are wanted and this is not 0, this many of each output's greatest are enough
};

constexpr int kMaxCandidates = 128;

struct Candidate {
  int32_t token;
  float logit;
};

// Borrowed from the executor until its next step.
struct StepResult {
  // For each output, the lowest id among those with the greatest logit, or -1 if any logit is NaN
  // or infinite.
  std::span<const int32_t> argmax;
  std::span<const float> logits;  // [outputs, vocabulary]; may be empty unless Batch::wants_logits

  // A back end may give these in place of the logits: [outputs, Batch::candidates], the greatest
  // logits of each output in any order, the lowest ids of equals.
  std::span<const Candidate> candidates;
};

}  // namespace onebit
