#pragma once

// The input and the result of one step of an executor.

#include <cstdint>
#include <span>
#include <vector>

namespace onebit {

// The tokens in one KV page. In every layer, position p of a sequence is entry p % kPageTokens of
// the page that entry p / kPageTokens of its page table names.
constexpr int kPageTokens = 32;

// One step's work: any mixture of prefill chunks and decode tokens, one row for each token. Each
// sequence's rows follow those of the one before. A KV page may be shared between sequences once it
// is full. A page's entries past a sequence's end hold stale data.
struct Batch {
  struct Sequence {
    int first_row = 0;
    int rows = 0;
    int first_position = 0;          // of its first row; earlier ones are in the KV cache
    std::span<const int32_t> pages;  // its page table, for first_position + rows tokens

    // The page table of the sliding-window caches, which have a pool of their own. An entry that
    // lies wholly before the first row's window is stale: it names some valid page, which another
    // sequence may be writing.
    std::span<const int32_t> window_pages;

    // Recurrent ops start from slot `slot_in`, or from zeros if it is -1. They store the state
    // after each of the last `slots_out.size()` rows: at least one, and more only so that a draft
    // can be rejected. `slot_in` may be among them.
    int32_t slot_in = -1;
    std::span<const int32_t> slots_out;

    int second_segment = 0;  // BERT's token type: if not 0, the first position of type 1
  };

  std::vector<int32_t> tokens;  // one for each row
  std::vector<Sequence> sequences;
  std::vector<int32_t> output_rows;  // the rows whose logits are wanted, ascending
  bool wants_logits = true;          // false if each output's argmax is enough
  // Whether to run the program's draft head (MTP) in place of its main part. Each sequence then has
  // one row, which is in `output_rows`.
  bool drafting = false;
  // If logits are wanted and this is not 0, each output's top-k logits are enough, for this k.
  int candidates = 0;
  // The data of each of Program::inputs, [tokens, width]. Empty if `drafting`.
  std::vector<std::span<const float>> inputs;
};

constexpr int kMaxCandidates = 128;

struct Candidate {
  int32_t token;
  float logit;
};

// The spans point into the executor, and are valid until its next step.
struct StepResult {
  // For each of Batch::output_rows, the lowest token id among those with the greatest logit, or -1
  // if any logit is NaN or infinite.
  std::span<const int32_t> argmax;
  std::span<const float> logits;  // [outputs, vocabulary]; may be empty unless Batch::wants_logits

  // A back end may give these in place of the logits: each output row's top-k logits in any order,
  // [outputs, Batch::candidates]. Ties go to the lowest id.
  std::span<const Candidate> candidates;

  // The data of each of Program::outputs, [rows, width]. Empty if Batch::drafting.
  std::span<const std::vector<float>> outputs;
};

}  // namespace onebit
