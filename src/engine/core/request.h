#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sampling/constraint.h"
#include "sampling/sampler.h"

namespace onebit {

enum class Pooling { kMean, kFirst, kLast };

struct TokenEvent {
  Token token = 0;
  std::string text;               // valid UTF-8 that can be shown now; often empty
  std::span<const float> logits;  // before sampling, if Request::wants_logits
  // If Request::wants_distribution: what the token was drawn from, likeliest first.
  std::vector<TokenProbability> distribution;
};

enum class FinishReason {
  kStop,     // an end token or a stop string
  kLength,   // max_tokens
  kContext,  // the context is full
  kCancelled,
  kFailed,
};

struct Outcome {
  FinishReason reason = FinishReason::kStop;
  std::string error;                  // for kFailed
  bool request_at_fault = false;      // for kFailed: the request is to blame, not the model
  std::optional<size_t> stop_string;  // the index of the one that ended the text
  std::vector<Token> tokens;          // generated, with the end token if there was one
  std::string text;                   // all that the events carried
  std::vector<float> embedding;       // if Request::pooling; not normalised
  int prompt_tokens = 0;
  int cached_tokens = 0;          // of the prompt's
  int drafted_tokens = 0;         // guesses that were checked
  int accepted_tokens = 0;        // and found right
  double prompt_seconds = 0;      // from its first step to its first token
  double generation_seconds = 0;  // from its first token to its last

  double prompt_rate() const {
    return prompt_seconds > 0 ? (prompt_tokens - cached_tokens) / prompt_seconds : 0;
  }
  double generation_rate() const {
    return generation_seconds > 0 ? static_cast<double>(tokens.size() - 1) / generation_seconds : 0;
  }
};

// The callbacks run inside Engine::step, and must not call the engine.
struct Request {
  std::vector<Token> prompt;      // whole: the engine finds what it can reuse
  std::optional<int> max_tokens;  // 0 only reads the prompt
  SamplingOptions sampling;
  std::vector<std::string> stop;
  bool ignore_end = false;  // go on past end tokens
  bool wants_logits = false;
  bool wants_distribution = false;  // the probabilities after sampling
  bool reuse_prefix = true;
  bool checkpoints = true;  // for models with recurrent state or windows: keep what a later prompt
                            // needs to reuse this one
  std::shared_ptr<Constraint> constraint;  // this request's own
  std::vector<Token>
      shown_tokens;  // control tokens whose text is shown, such as the marks around a tool call

  // If set, nothing is generated, and the program's rows for the prompt are pooled into
  // Outcome::embedding.
  std::optional<Pooling> pooling;
  int second_segment = 0;  // see Batch::Sequence

  // If set, it gets the logits that follow each token of the prompt from position `first_logits`
  // on, and nothing past that is reused.
  std::function<void(int position, std::span<const float> logits)> on_prompt_logits;
  int first_logits = 0;
  std::function<void(const TokenEvent&)> on_token;
  std::function<void(Outcome)> on_finish;
};

}  // namespace onebit
