#pragma once

// The API-independent form of a request (Task), and of the events that running it produces
// (Listener). Every API's parser makes a Task, and a Runner executes it.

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

// Settings that the server's flags give defaults for, and that a request may override.
struct Generation {
  std::optional<int> max_tokens;
  SamplingOptions sampling;
  std::vector<std::string> stop;
  bool ignore_eos = false;
  // `cache_prompt`: whether the request may start from a cached prefix.
  bool reuse_prefix = true;
  bool context_shift = false;
  int keep = 0;  // `n_keep`: the prompt tokens after BOS that survive a context shift; -1 for all
  TokenRules token_rules;
  LineLimits lines;
  bool verbose = false;  // OpenAI's completion routes add llama-server's `__verbose` to the reply
};

// One request: a batch of prompts, each of which is continued `choices_per_prompt` times (OpenAI's
// `n`). Choice i continues prompt i / choices_per_prompt.
struct Task {
  std::vector<std::vector<Token>> prompts;
  image::Files images;  // of a conversation, which is one prompt
  int choices_per_prompt = 1;
  int slot = 0;  // `id_slot`: only a label, under which /slots can save the state afterwards
  CacheScope cache_scope;
  std::vector<float> lora = {};  // a scale for each LoRA adapter; if empty, the server's
  // The model whose tokenizer made the prompts, if known. The task fails if the model's file is
  // opened again before it runs.
  const Model* model = nullptr;
  Generation generation;
  // Ollama's `keep_alive`: the idle seconds after which the model is unloaded; negative for never.
  // It replaces the server's setting from the end of this task until the model is next unloaded.
  std::optional<double> keep_alive;
  bool reports_progress = false;  // whether the listener gets on_progress()
  // Log-probabilities of generated tokens come from the sampled distribution, not the raw logits.
  bool logprobs_after_sampling = false;
  std::optional<int> logprobs;     // how many of the likeliest tokens to report beside each token
  bool scores_prompt = false;      // whether prompt tokens get log-probabilities too
  std::optional<Pooling> pooling;  // if set, the result is an embedding and no text is generated
  // For reranking: the position in each prompt where the second text starts.
  std::vector<int> second_segments;

  // make_constraint and make_parser are called once for each choice, and either may be empty.
  // Without a parser, a choice has only text, and no reasoning or tool-call events.
  std::function<std::unique_ptr<Constraint>()> make_constraint;
  std::function<std::unique_ptr<ReplyParser>()> make_parser;
  std::vector<Token> shown_tokens;  // control tokens whose spelling is kept in the text

  // Adds an embedding or reranking input that EncoderInputs has tokenized.
  void add_input(Request input) {
    prompts.push_back(std::move(input.prompt));
    second_segments.push_back(input.second_segment);
    pooling = input.pooling;
  }

  int choices() const { return static_cast<int>(prompts.size()) * choices_per_prompt; }
};

// A token with its log-probability and the likeliest alternatives.
struct TokenScore {
  Token token = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;  // likeliest first
  bool after_sampling = false;    // from the sampled distribution, not the raw logits
};

// The result of one sequence, which grows while it is generated.
struct Choice {
  Outcome outcome;
  std::vector<TokenScore> prompt_scores;  // for each token of the prompt but the first
  std::vector<TokenScore> scores;         // for each generated token
  std::vector<ReplyEvent> events;
  // The number of generated tokens up to the last one that held reasoning.
  int reasoning_tokens = 0;

  Reply reply() const {
    Reply joined;
    for (const ReplyEvent& event : events) joined.add(event);
    return joined;
  }
};

// The increment that one generated token adds to a choice.
struct Piece {
  std::optional<Token> token;  // absent for events that the reply parser held back until the end
  std::string text;            // may be empty
  std::vector<ReplyEvent> events;
};

// Receives a task's events on the engine's thread, so a slow callback delays every stream. The last
// call is on_done or on_error, unless the client has disconnected.
class Listener {
 public:
  virtual ~Listener() = default;

  // Whether the client has disconnected. The runner then cancels the task.
  virtual bool gone() const = 0;

  virtual void on_progress(int /*index*/, const PrefillProgress& /*progress*/) {}
  // Called for each token of choice `index`; `so_far` already includes the token and its score. If
  // the task has a reply parser, one last call has no token, only the events that it held back.
  virtual void on_piece(int index, const Choice& so_far, const Piece& piece) = 0;
  virtual void on_choice(int index, const Choice& finished) = 0;
  virtual void on_done(std::vector<Choice> choices) = 0;
  virtual void on_error(const ApiError& error) = 0;
};

}  // namespace onebit::server
