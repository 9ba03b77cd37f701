#include "engine/core/active_request.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"

namespace onebit {

ActiveRequest::ActiveRequest(uint64_t request_id, Request given, const Tokenizer& tokenizer)
    : id(request_id), request(std::move(given)), tokenizer_(tokenizer), stream_(request.stop) {
  outcome.prompt_tokens = static_cast<int>(request.prompt.size());
}

void ActiveRequest::start_clock() {
  if (!started_) started_ = Clock::now();
}

void ActiveRequest::report_prefill(int processed) {
  processed = std::min(processed, outcome.prompt_tokens);
  if (!request.on_prefill || processed <= reported_tokens_) return;
  reported_tokens_ = processed;
  request.on_prefill({.total = outcome.prompt_tokens,
                      .cached = outcome.cached_tokens,
                      .processed = processed,
                      .seconds = seconds_since(*started_)});
}

void ActiveRequest::record_time() {
  if (outcome.tokens.empty()) {
    outcome.prompt_seconds += seconds_since(*started_);
    first_token_ = Clock::now();
  } else {
    outcome.generation_seconds = seconds_since(first_token_);
  }
}

// The text that can be sent now that `token` has been generated.
std::string ActiveRequest::text_of(Token token) {
  const bool hidden =
      tokenizer_.is_control(token) && std::ranges::count(request.shown_tokens, token) == 0;
  const std::string_view piece = tokenizer_.piece(token);
  return hidden ? stream_.push_hidden(piece) : stream_.push(piece);
}

void ActiveRequest::emit(TokenEvent event, bool context_is_full) {
  outcome.tokens.push_back(event.token);
  const bool is_end = !request.ignore_eos && tokenizer_.is_end(event.token);
  if (!is_end) event.text = text_of(event.token);
  if (is_end || stream_.stopped()) {
    ending = FinishReason::kStop;
  } else if (std::ssize(outcome.tokens) == request.max_tokens) {
    ending = FinishReason::kLength;
  } else if (context_is_full) {
    ending = FinishReason::kContext;
  }
  if (ending) event.text += stream_.finish();
  send(event);
}

void ActiveRequest::end(FinishReason reason) {
  ending = reason;
  TokenEvent event{.text = stream_.finish()};
  if (event.text.empty()) return;
  event.token = outcome.tokens.back();
  send(event);
}

void ActiveRequest::send(TokenEvent& event) {
  outcome.text += event.text;
  event.so_far = &outcome;
  if (request.on_token) request.on_token(event);
  if (event.stop) ending = FinishReason::kStop;
}

void ActiveRequest::set_failed(std::string error, bool request_at_fault) {
  ending = FinishReason::kFailed;
  outcome.error = std::move(error);
  outcome.request_at_fault = request_at_fault;
}

void ActiveRequest::finish(FinishReason reason) {
  outcome.reason = reason;
  outcome.stop_string = stream_.stopped_by();
  if (request.on_finish) request.on_finish(std::move(outcome));
}

}  // namespace onebit
