#pragma once

// The one form of request, and the one stream of events, behind every dialect of the API.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/reply.h"
#include "engine/core/request.h"
#include "server/hosting/line_limits.h"
#include "server/hosting/token_filter.h"
#include "server/http/api_error.h"

namespace onebit {
struct Model;
}

namespace onebit::server {

struct Generation {
  std::optional<int> max_tokens;
  SamplingOptions sampling;
  std::vector<std::string> stop;
  bool ignore_end = false;
  bool reuse_prefix = true;
  TokenRules token_rules;
  LineLimits lines;
  bool verbose = false;  // OpenAI's completion routes add llama-server's `__verbose` to the reply
};

// Choice i continues prompt i / copies.
struct Task {
  std::vector<std::vector<Token>> prompts;
  int copies = 1;
  int slot = 0;  // only a name, under which its state can be saved afterwards
  CacheScope cache_scope;
  // The model whose tokenizer made the prompts, if known. The task fails if the model's file is
  // opened again before it runs.
  const Model* model = nullptr;
  Generation generation;
  bool reports_progress = false;  // the listener gets on_progress()
  // Log-probabilities of generated tokens come from the sampled distribution, not the raw logits.
  bool logprobs_after_sampling = false;
  std::optional<int> logprobs;       // how many of the likeliest tokens to report beside each token
  bool scores_prompt = false;        // the prompt's tokens get log-probabilities too
  std::optional<Pooling> pooling;    // an embedding in place of text
  std::vector<int> second_segments;  // of each prompt, if they are pairs of texts

  // Each choice gets its own. Without a parser it has no events, only text.
  std::function<std::unique_ptr<Constraint>()> make_constraint;
  std::function<std::unique_ptr<ReplyParser>()> make_parser;
  std::vector<Token> shown_tokens;  // control tokens that are part of the text

  // From EncoderInputs.
  void add_input(Request input) {
    prompts.push_back(std::move(input.prompt));
    second_segments.push_back(input.second_segment);
    pooling = input.pooling;
  }

  int choices() const { return static_cast<int>(prompts.size()) * copies; }
};

// A token with its log-probability under the raw logits.
struct Scored {
  Token token = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;  // likeliest first
  bool after_sampling = false;    // see Task::logprobs_after_sampling
};

struct Choice {
  Outcome outcome;
  std::vector<Scored> prompt_scores;  // for each token of the prompt but the first
  std::vector<Scored> scores;         // for each generated token
  std::vector<ReplyEvent> events;
  int reasoning_tokens = 0;

  Reply reply() const {
    Reply joined;
    for (const ReplyEvent& event : events) joined.add(event);
    return joined;
  }
};

// What a choice has just gained.
struct Piece {
  std::optional<Token> token;  // none for events that were held back until the end
  std::string text;            // may be empty
  std::vector<ReplyEvent> events;
};

// Gets a task's events on the engine's thread, where time spent delays every stream. The last is
// on_done or on_error, unless the client has gone.
class Listener {
 public:
  virtual ~Listener() = default;

  virtual bool gone() const = 0;

  virtual void on_progress(int /*index*/, const PrefillProgress& /*progress*/) {}
  // `so_far` has the prompt's scores and, last among its scores, this token's.
  virtual void on_piece(int index, const Choice& so_far, const Piece& piece) = 0;
  virtual void on_choice(int index, const Choice& finished) = 0;
  virtual void on_done(std::vector<Choice> choices) = 0;
  virtual void on_error(const ApiError& error) = 0;
};

}  // namespace onebit::server
