#pragma once

// The one form of request, and the one stream of events, behind every dialect of the API.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/request.h"
#include "server/api_error.h"

namespace onebit::server {

struct Generation {
  std::optional<int> max_tokens;
  SamplingOptions sampling;
  std::vector<std::string> stop;
  bool ignore_end = false;
  bool reuse_prefix = true;
};

// Choice i continues prompt i / copies.
struct Task {
  std::vector<std::vector<Token>> prompts;
  int copies = 1;
  Generation generation;
  std::optional<int> logprobs;     // how many of the likeliest tokens to report beside each token
  bool scores_prompt = false;      // the prompt's tokens get log-probabilities too
  std::optional<Pooling> pooling;  // an embedding in place of text

  int choices() const { return static_cast<int>(prompts.size()) * copies; }
};

// A token with its log-probability under the raw logits.
struct Scored {
  Token token = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;  // likeliest first
};

struct Choice {
  Outcome outcome;
  std::vector<Scored> prompt_scores;  // for each token of the prompt but the first
  std::vector<Scored> scores;         // for each generated token
  std::vector<float> embedding;       // not normalised
};

// Gets a task's events on the engine's thread, where time spent delays every stream. The last is on_done or on_error,
// unless the client has gone.
class Listener {
 public:
  virtual ~Listener() = default;

  virtual bool gone() const = 0;

  // `so_far` has the prompt's scores and, last among its scores, this token's. `text` may be empty.
  virtual void on_token(int index, const Choice& so_far, Token token, const std::string& text) = 0;
  virtual void on_choice(int index, const Choice& finished) = 0;
  virtual void on_done(std::vector<Choice> choices) = 0;
  virtual void on_error(const ApiError& error) = 0;
};

}  // namespace onebit::server
