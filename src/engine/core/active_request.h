#pragma once

// The part of serving a request that every engine shares: turning generated tokens into text,
// deciding when the request ends, timing it, and calling its callbacks.

#include <chrono>
#include <optional>
#include <string>

#include "engine/core/request.h"
#include "tokenizer/text_stream.h"

namespace onebit {

class ActiveRequest {
 public:
  // Throws for a bad stop string. The tokenizer must outlive the object.
  ActiveRequest(uint64_t request_id, Request given, const Tokenizer& tokenizer);

  // Starts timing the prefill. Later calls do nothing.
  void start_clock();
  // Reports that `processed` prompt tokens are done to Request::on_prefill, if that is more than at
  // the last report.
  void report_prefill(int processed);
  // Updates the outcome's timings. Call it when the next token's logits, or the token, arrive.
  void record_time();

  // Appends a generated token, calls on_token, and sets `ending` if the request ends with it.
  void emit(TokenEvent event, bool context_is_full);
  // Ends the request with no further token. Text that was held back, such as the start of a
  // possible stop string, is sent in one last event.
  void end(FinishReason reason);
  void set_failed(std::string error, bool request_at_fault = false);

  // Hands the outcome to on_finish. Nothing else may be called afterwards.
  void finish(FinishReason reason);

  const uint64_t id;
  Request request;
  Outcome outcome;
  std::optional<FinishReason> ending;  // set once the engine should finish the request

 protected:
  const Tokenizer& tokenizer_;

 private:
  using Clock = std::chrono::steady_clock;

  std::string text_of(Token token);
  void send(TokenEvent& event);

  TextStream stream_;
  std::optional<Clock::time_point> started_;
  Clock::time_point first_token_;
  int reported_tokens_ = -1;
};

}  // namespace onebit
