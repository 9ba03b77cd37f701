#pragma once

// Perplexity, which is how well a model predicts a text, and the KL divergence between two models'
// predictions.

#include "engine/core/engine.h"
#include "eval/progress.h"

namespace onebit::eval {

// Pieces of the text, of equal length. Each runs from an empty KV cache, and only its second half
// is scored.
using Windows = std::vector<std::vector<Token>>;

// Cuts the text as llama-perplexity does: whole windows only, each with BOS in place of its first
// token if the model uses one. A positive `max_windows` limits their number. Throws if the text is
// shorter than one window.
Windows cut_windows(const Tokenizer& tokenizer, std::string_view text, int length, int max_windows);

struct Estimate {
  double value = 0;
  double error = 0;  // the standard error, as if tokens were independent
};

struct Perplexity {
  Estimate perplexity;
  int64_t tokens = 0;  // the number of tokens scored
};

Perplexity perplexity(Engine& engine, const Windows& windows, const OnProgress& progress);

struct Divergence {
  Estimate mean;  // Statistics of KL(reference || model) over the scored tokens, in nats.
  double median = 0;
  double percentile_99 = 0;
  double maximum = 0;
  Estimate top_agreement;  // the share of positions where both models have the same argmax
  Estimate perplexity;
  Estimate reference_perplexity;
  int64_t tokens = 0;
};

// Compares two models that have the same vocabulary. They are stepped in turn, so only one batch of
// logits is in memory for each.
Divergence divergence(Engine& model, Engine& reference, const Windows& windows,
                      const OnProgress& progress);

}  // namespace onebit::eval
