#include "runtime/generation.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/log.h"

namespace onebit::runtime {

PreparedChat prepare_completion(const Tokenizer& tokenizer, const OutputBinder& binder,
                                std::string_view text, const OutputFormat& format,
                                size_t max_tokens) {
  PreparedChat prepared = binder.bind(format);
  prepared.prompt.tokens =
      tokenizer.encode(text, {.add_bos = true, .parse_special = true, .max_tokens = max_tokens});
  if (prepared.prompt.tokens.size() > max_tokens) throw PromptTooLong(max_tokens);
  return prepared;
}

ReplyDriver::ReplyDriver(std::unique_ptr<ReplyParser> parser, Request& request)
    : parser_(std::move(parser)) {
  if (parser_) parser_->take_stops(request.stop);
}

std::vector<ReplyEvent> ReplyDriver::push(TokenEvent& event) {
  if (!parser_) {
    if (event.text.empty()) return {};
    return {{.text = event.text}};
  }
  std::vector<ReplyEvent> events = parser_->push(event.token, event.text);
  if (parser_->stopped()) event.stop = true;
  return events;
}

std::vector<ReplyEvent> ReplyDriver::finish(Outcome& outcome) {
  if (!parser_) return {};
  std::vector<ReplyEvent> events = parser_->finish(outcome.reason == FinishReason::kStop);
  outcome.stop_string = parser_->stop_index(outcome.stop_string);
  return events;
}

Generation::Generation(Engine& engine, Request request, const PreparedChat& prepared,
                       Callbacks callbacks)
    : engine_(engine),
      callbacks_(std::move(callbacks)),
      driver_(prepared.make_parser ? prepared.make_parser() : nullptr, request) {
  for (const std::string& warning : prepared.warnings) log_warning(warning);
  request.prompt = prepared.prompt.tokens;
  request.images = prepared.prompt.images;
  request.constraint = prepared.make_constraint();
  request.shown_tokens = prepared.shown_tokens;
  request.on_token = [this, own = std::move(request.on_token)](TokenEvent& event) {
    if (own) own(event);
    std::ranges::move(driver_.push(event), std::back_inserter(undelivered_));
  };
  request.on_finish = [this](Outcome finished) {
    std::ranges::move(driver_.finish(finished), std::back_inserter(undelivered_));
    outcome_ = std::move(finished);
  };
  id_ = engine_.submit(std::move(request));
}

// Remembers an interruption, since the callback may report it only once.
bool Generation::is_cancelled() {
  cancelled_ = cancelled_ || (callbacks_.interrupted && callbacks_.interrupted());
  return cancelled_;
}

void Generation::deliver() {
  for (const ReplyEvent& event : std::exchange(undelivered_, {})) {
    if (is_cancelled()) return;
    reply_.add(event);
    cancelled_ = callbacks_.on_event && !callbacks_.on_event(event);
  }
}

void Generation::step() {
  try {
    if (!is_cancelled()) engine_.step();
    deliver();
  } catch (...) {
    engine_.cancel(id_);
    throw;
  }
  if (outcome_ ? cancelled_ : is_cancelled()) {
    engine_.cancel(id_);  // which sets the outcome, if the reply had not ended
    outcome_->reason = FinishReason::kCancelled;
  }
  if (outcome_ && outcome_->reason == FinishReason::kFailed)
    throw Error(ErrorCode::kBadInput, outcome_->error);
}

}  // namespace onebit::runtime
