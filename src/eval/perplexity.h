#pragma once

// How well a model predicts a text, and how far two models' predictions differ.

#include "engine/core/engine.h"
#include "eval/progress.h"

namespace onebit::eval {

// Each is read from an empty context, and its second half is scored.
using Windows = std::vector<std::vector<Token>>;

// As llama-perplexity cuts them: whole windows only, each with BOS in place of its first token if
// the model wants one. At most `most`, unless that is 0 or less. Throws if there is none.
Windows cut_windows(const Tokenizer& tokenizer, std::string_view text, int length, int most);

struct Estimate {
  double value = 0;
  double error = 0;  // standard, as if tokens were independent
};

struct Perplexity {
  Estimate perplexity;
  int64_t tokens = 0;  // that were scored
};

Perplexity perplexity(Engine& engine, const Windows& windows, const OnProgress& progress);

struct Divergence {
  Estimate mean;  // these four are of KL(reference || model), in nats a token
  double median = 0;
  double percentile_99 = 0;
  double maximum = 0;
  Estimate top_agreement;  // the share of positions at which both find the same token likeliest
  Estimate perplexity;
  Estimate reference_perplexity;
  int64_t tokens = 0;
};

// The two models have one vocabulary. They run in step, so only a batch's logits are held.
Divergence divergence(Engine& model, Engine& reference, const Windows& windows,
                      const OnProgress& progress);

}  // namespace onebit::eval
