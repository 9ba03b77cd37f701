#pragma once

// Response formatting that the APIs share: token counts and timings, log-probabilities, OpenAI's
// envelope, and the listener that sends a task's events to the client.

#include "server/api/dialect.h"
#include "server/http/workers.h"

namespace onebit::server {

// Token counts and times, summed over choices. A prompt counts once, however many choices
// (`choices_per_prompt`) continue it.
struct Totals {
  int prompt = 0;
  int cached = 0;
  int generated = 0;
  int reasoning = 0;
  int drafted = 0;
  int accepted = 0;
  int intervals = 0;  // gaps between tokens: each choice's generated tokens, less its first
  double prompt_seconds = 0;
  double generation_seconds = 0;

  explicit Totals(std::span<const Choice> choices, int choices_per_prompt = 1);

  // Both rates are in tokens a second.
  double prompt_rate() const { return prompt_seconds > 0 ? (prompt - cached) / prompt_seconds : 0; }
  double generation_rate() const {
    return generation_seconds > 0 ? intervals / generation_seconds : 0;
  }
  // llama-server's `timings` object.
  Json timings() const;
};

// `prefix` followed by 32 random hexadecimal digits.
std::string random_id(std::string_view prefix);

// Formats a server-sent event that has data and no event name.
inline std::string sse_data(const Json& json) { return "data: " + json.text() + "\n\n"; }

// OpenAI's `logprobs.content` array: each token with its bytes, its log-probability and its top
// alternatives. `with_ids` adds llama-server's `id`.
Json describe_scores(std::span<const TokenScore> scores, const Tokenizer& tokenizer, bool with_ids);

// The base of /v1/chat/completions and /v1/completions. It writes the envelope (id, model, usage,
// timings), and a subclass writes the entries of `choices`.
class OpenAiWriter : public ResponseWriter {
 public:
  OpenAiWriter(const Field& body, const Service& chosen, const char* id_prefix, const char* object,
               const char* chunk_object);

  Json response_body(std::span<const Choice> choices) final;
  std::string progress(int index, const Json& members) final;
  std::string piece(int index, const Choice& so_far, const Piece& piece) final;
  std::string finish(int index, const Choice& choice) final;
  std::string end(std::span<const Choice> choices) final;

 protected:
  // A finished choice, for a response that is not streamed.
  virtual Json complete_choice(int index, const Choice& choice) = 0;
  // The event, if any, that precedes a streamed choice's first token, such as chat's role.
  virtual std::string first_event(int index, const Choice& so_far) = 0;
  // The events for one generated token.
  virtual std::string piece_event(int index, const Choice& so_far, const Piece& piece) = 0;
  // The last streamed entry of a choice, which has its `finish_reason`.
  virtual Json finish_choice(int index, const Choice& choice) = 0;
  // A streamed choice that adds nothing, to carry prefill progress. The default is chat's.
  virtual Json empty_choice(int index) const;

  static const char* finish_reason(const Choice& choice);
  // One stream event with at most one choice, and the object `members` merged into its top level.
  std::string chunk(const std::optional<Json>& choice, const Json& members = Json::object());

 private:
  std::string open(int index, const Choice& so_far);
  Json usage_fields(std::span<const Choice> choices) const;

  Json envelope_;
  bool include_usage_ = false;
  bool verbose_ = false;
  std::vector<uint8_t> opened_;
  int finished_ = 0;
  Json last_choice_;
};

// Makes the listener that sends a task's events to the client. Call it after all parsers have run,
// since it warns of the fields of `body` that none has read. A stream's headers are sent at once.
// The final response is formatted on `workers`, off the engine's thread. `queue_ticket`, the
// request's place in the server's queue, is released when the task ends.
std::shared_ptr<Listener> open_reply(std::shared_ptr<ResponseWriter> writer, const Field& body,
                                     Workers& workers, std::shared_ptr<Responder> responder,
                                     std::shared_ptr<void> queue_ticket);

}  // namespace onebit::server
