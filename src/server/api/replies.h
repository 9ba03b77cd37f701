#pragma once

// What the dialects' replies have in common.

#include "server/api/dialect.h"
#include "server/http/workers.h"

namespace onebit::server {

// Of some choices together. A prompt counts once, however many copies continue it.
struct Totals {
  int prompt = 0;
  int cached = 0;
  int generated = 0;
  int reasoning = 0;
  int drafted = 0;
  int accepted = 0;
  int intervals = 0;  // between generated tokens
  double prompt_seconds = 0;
  double generation_seconds = 0;

  explicit Totals(std::span<const Choice> choices, int copies = 1);

  double prompt_rate() const { return prompt_seconds > 0 ? (prompt - cached) / prompt_seconds : 0; }
  double generation_rate() const {
    return generation_seconds > 0 ? intervals / generation_seconds : 0;
  }
  Json timings() const;
};

std::string fresh_id(std::string_view prefix);

// One server-sent event with no name.
inline std::string sse_data(const Json& json) { return "data: " + json.text() + "\n\n"; }

// Each token with its bytes, its log-probability and the likeliest others.
Json describe_scores(std::span<const Scored> scores, const Tokenizer& tokenizer, bool with_ids);

// The envelope that chat and text completions share.
class OpenAiWording : public ResponseWriter {
 public:
  OpenAiWording(const Field& body, const Service& chosen, const char* id_prefix, const char* object,
                const char* chunk_object);

  Json whole(std::span<const Choice> choices) final;
  std::string progress(int index, const Json& members) final;
  std::string piece(int index, const Choice& so_far, const Piece& piece) final;
  std::string finish(int index, const Choice& choice) final;
  std::string end(std::span<const Choice> choices) final;

 protected:
  virtual Json whole_choice(int index, const Choice& choice) = 0;
  virtual std::string first_event(int index, const Choice& so_far) = 0;
  virtual std::string piece_event(int index, const Choice& so_far, const Piece& piece) = 0;
  virtual Json finish_choice(int index, const Choice& choice) = 0;
  // A streamed choice that adds nothing, to carry prefill progress. The default is chat's.
  virtual Json empty_choice(int index) const;

  static const char* finish_reason(const Choice& choice);
  std::string chunk(const std::optional<Json>& choice, const Json& further = Json::object());

 private:
  std::string open(int index, const Choice& so_far);
  Json figures(std::span<const Choice> choices) const;

  Json head_;
  bool include_usage_ = false;
  bool verbose_ = false;
  std::vector<uint8_t> opened_;
  int finished_ = 0;
  Json last_;
};

// A stream's headers go out at once. A reply that is not streamed is put together by the workers.
// `place` is let go when the task has ended.
std::shared_ptr<Listener> open_reply(std::shared_ptr<ResponseWriter> wording, const Field& body,
                                     Workers& workers, std::shared_ptr<Responder> responder,
                                     std::shared_ptr<void> place);

}  // namespace onebit::server
