#pragma once

// A request to an engine, its callbacks, and its outcome.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/cache_scope.h"
#include "image/file.h"
#include "sampling/constraint.h"
#include "sampling/sampler.h"

namespace onebit {

// How the hidden states of a prompt's tokens become one embedding. kPerToken keeps them all, as
// [tokens][width].
enum class Pooling { kMean, kFirst, kLast, kPerToken };

enum class FinishReason {
  kStop,     // an end token, a stop string or TokenEvent::stop
  kLength,   // max_tokens was reached, or an embedding is complete
  kContext,  // the context is full
  kCancelled,
  kFailed,
};

struct Outcome {
  FinishReason reason = FinishReason::kStop;
  std::string error;                  // for kFailed
  bool request_at_fault = false;      // for kFailed: the request is to blame, not the model
  std::optional<size_t> stop_string;  // the index in Request::stop of the one that ended the text
  std::vector<Token> tokens;          // generated, with the end token if there was one
  std::string text;                   // the text of all token events, joined
  std::vector<float> embedding;       // if Request::pooling; not normalised
  int prompt_tokens = 0;
  int cached_tokens = 0;  // of the prompt, found in the prefix cache
  bool shifted = false;   // whether the context was shifted: see Request::shift_keep
  // How many tokens, counting the prompt and then the generated ones, a later request could resume
  // from. Their cached state is what is worth saving.
  int resumable_tokens = 0;
  // If the prompt has images: its tokens as the prefix cache knows them (see image_feeder.h).
  std::vector<Token> prompt_in_cache;
  int encoded_tiles = 0;          // the tiles of images that the vision tower ran on
  int drafted_tokens = 0;         // draft tokens that the model verified
  int draft_steps = 0;            // steps that verified any draft token
  int accepted_tokens = 0;        // draft tokens that the model accepted
  double prompt_seconds = 0;      // from the request's first step to its first token
  double generation_seconds = 0;  // from its first token to its last

  // prompt_rate() and generation_rate() are in tokens a second.
  double prompt_rate() const {
    return prompt_seconds > 0 ? (prompt_tokens - cached_tokens) / prompt_seconds : 0;
  }
  double generation_rate() const {
    return generation_seconds > 0 ? static_cast<double>(tokens.size() - 1) / generation_seconds : 0;
  }
};

struct TokenEvent {
  Token token = 0;
  std::string text;               // valid UTF-8 that can be shown now; often empty
  std::span<const float> logits;  // before sampling, if Request::wants_logits
  // If Request::wants_distribution: what the token was drawn from, likeliest first.
  std::vector<TokenProbability> distribution;
  const Outcome* so_far = nullptr;  // the counts and timings up to and including this token
  bool stop = false;  // the callback sets this to end the request here, with FinishReason::kStop
};

// Counts of prompt tokens.
struct PrefillProgress {
  int total = 0;
  int cached = 0;
  int processed = 0;   // including the cached ones
  double seconds = 0;  // since the request's first step
};

// The callbacks run inside Engine::step, and must not call the engine.
struct Request {
  std::vector<Token> prompt;  // the whole prompt: the engine finds what it can reuse
  // In the order in which the prompt has their placeholder tokens. They turn context shift off.
  image::Files images;
  std::optional<int> max_tokens;  // 0 runs the prefill alone
  SamplingOptions sampling;
  // Stop strings. One may contain the spelling of a control token, and then matches that token even
  // though it adds nothing to the text.
  std::vector<std::string> stop;
  bool ignore_eos = false;  // keep generating after an end token
  // If set, a full context does not end the request. BOS and the next `shift_keep` tokens of the
  // prompt stay, the older half of the rest is dropped, and the newer half is computed again.
  std::optional<int> shift_keep;
  bool wants_logits = false;
  bool wants_distribution = false;  // see TokenEvent::distribution
  bool reuse_prefix = true;
  CacheScope cache_scope;
  // The scale of each of Model::adapters; 0 turns one off. If empty, each has its
  // LoraOption::scale.
  std::vector<float> lora;
  // Whether a model with recurrent state or a sliding window keeps what a later prompt needs to
  // reuse this one.
  bool checkpoints = true;
  std::shared_ptr<Constraint> constraint;  // stateful, so not shared with another request
  // Control tokens whose spelling goes into the text, such as the markers around a tool call.
  std::vector<Token> shown_tokens;

  // If set, nothing is generated, and the prompt's hidden states are pooled into
  // Outcome::embedding.
  std::optional<Pooling> pooling;
  int second_segment = 0;  // BERT's token type: if not 0, the first position of type 1

  // If set, it gets the logits that follow each token of the prompt from position `first_logits`
  // on. The prefix cache is used only up to that position.
  std::function<void(int position, std::span<const float> logits)> on_prompt_logits;
  int first_logits = 0;
  // Called with processed == cached when the prefill starts, and then after each of its steps. The
  // last call has processed == total and precedes the first token. The NPU reports no progress.
  std::function<void(const PrefillProgress&)> on_prefill;
  std::function<void(TokenEvent&)> on_token;
  std::function<void(Outcome)> on_finish;
};

}  // namespace onebit
