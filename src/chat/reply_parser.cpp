#include "chat/reply_parser.h"

#include <algorithm>
#include <utility>

namespace onebit {
namespace {

using Kind = ReplyEvent::Kind;

size_t count_of(const std::vector<ReplyEvent>& events, Kind kind, size_t from = 0) {
  return std::count_if(events.begin() + from, events.end(),
                       [&](const ReplyEvent& event) { return event.kind == kind; });
}

std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

}  // namespace

MarkupParser::MarkupParser(std::shared_ptr<const ReplyPlan> plan, const Tokenizer& tokenizer)
    : plan_(std::move(plan)),
      tokenizer_(tokenizer),
      call_tokens_(plan_->tools.empty() ? MarkupTokens() : tokens_of(plan_->calls)),
      reasoning_tokens_(tokens_of(plan_->reasoning)),
      may_wrap_(plan_->may_wrap_answer),
      answer_(*plan_) {
  if (plan_->opening == ReplyPlan::kNoReasoning) phase_ = may_wrap_ ? kAnswerStart : kAnswer;
  if (!plan_->tools.empty() && !plan_->formatted_answer && !plan_->continues_answer)
    json_calls_.emplace(*plan_);
}

void MarkupParser::take_stops(std::vector<std::string>& stops) {
  const std::string closer = spell(plan_->reasoning.closer);
  std::vector<std::string> own;
  std::vector<std::string> left;
  for (size_t i = 0; i < stops.size(); ++i) {
    const std::string& stop = stops[i];
    const bool names_markup =
        tokenizer_.encode(stop, {.parse_special = true}) != tokenizer_.encode(stop) ||
        (!closer.empty() && stop.find(closer) != std::string::npos);
    // Some vocabularies have added tokens for runs of white space, which are not markup.
    const bool is_left = names_markup && !without_trailing_space(stop).empty();
    (is_left ? engine_stops_ : own_stops_).push_back(i);
    (is_left ? left : own).push_back(stop);
  }
  stops_ = TextStream(std::move(own));
  stops = std::move(left);
}

std::optional<size_t> MarkupParser::stop_index(std::optional<size_t> engine_stop) const {
  if (const std::optional<size_t> own = stops_.stopped_by()) return own_stops_[*own];
  return engine_stop && !engine_stops_.empty() ? engine_stops_[*engine_stop] : engine_stop;
}

void MarkupParser::add_reasoning(std::string_view text) {
  if (!plan_->split_reasoning) return add_event(events_, Kind::kContent, text);
  if (!has_reasoning_)
    text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  const size_t end = text.find_last_not_of(kWhiteSpace) + 1;
  if (end > 0) {
    add_event(events_, Kind::kReasoning,
              std::exchange(spaces_, {}) + std::string(text.substr(0, end)));
    has_reasoning_ = true;
  }
  spaces_ += text.substr(end);
}

void MarkupParser::drop_pending_call() {
  if (pending_call_) add_reasoning(pending_call_->text);
  pending_call_.reset();
}

// Adds text to the reasoning. Wherever a tool call could begin, it starts a PendingCall, which is
// kept only if it ends the reply.
void MarkupParser::scan_reasoning(std::string text, bool ends_reply) {
  if (plan_->tools.empty()) return add_reasoning(text);
  const std::string starts = call_starts(*plan_);
  for (size_t from = 0;; from = 1) {
    if (!pending_call_) {
      const size_t at = std::min(text.find_first_of(starts, from), text.size());
      add_reasoning(std::string_view(text).substr(0, at));
      text.erase(0, at);
      if (text.empty()) return;
      pending_call_.emplace(PendingCall{CallReader(*plan_)});
    }
    std::vector<ReplyEvent>& events = pending_call_->events;
    const size_t seen = events.size();
    pending_call_->text += text;
    pending_call_->reader.read(text, events);
    if (ends_reply) pending_call_->reader.finish(true, events);
    if (count_of(events, Kind::kContent, seen) == 0) {
      if (!ends_reply) return;
      if (!events.empty() &&
          count_of(events, Kind::kCallBegin) == count_of(events, Kind::kCallEnd)) {
        events_.insert(events_.end(), events.begin(), events.end());
        return pending_call_.reset();
      }
    }
    text = std::move(pending_call_->text);
    pending_call_.reset();
  }
}

void MarkupParser::read_start(Cursor& cursor) {
  Cursor at = cursor;
  at.take_spaces();
  const Match match = at.take(plan_->reasoning.opener);
  if (match == Match::kUndecided) return;
  if (match == Match::kYes) {
    if (!plan_->split_reasoning)
      add_reasoning(cursor.rest.substr(0, cursor.rest.size() - at.rest.size()));
    cursor = at;
  }
  const bool reasons = match == Match::kYes || plan_->opening == ReplyPlan::kReasoning;
  phase_ = reasons ? kReasoning : kAnswerStart;
}

void MarkupParser::read_reasoning(Cursor& cursor) {
  const std::string closer = spell(plan_->reasoning.closer, kTokenMark);
  scan_reasoning(std::string(cursor.take_before(closer)), false);
  if (cursor.take(closer) != Match::kYes) return;
  drop_pending_call();
  if (!plan_->split_reasoning) add_reasoning(closer);
  may_wrap_ = !plan_->exact_answer;
  phase_ = kGap;
}

void MarkupParser::read_gap(Cursor& cursor) {
  std::string_view gap;
  if (plan_->exact_answer) {
    const Match match = cursor.take(kAnswerGap);
    if (match == Match::kYes) gap = kAnswerGap;
    if (match != Match::kUndecided) phase_ = kAnswerStart;
  } else {
    gap = cursor.take_spaces();
    if (!cursor.rest.empty()) phase_ = kAnswerStart;
  }
  if (!plan_->split_reasoning && !is_wrapped_) add_reasoning(gap);
}

void MarkupParser::read_answer_start(Cursor& cursor) {
  const grammar::Phrase& answer_open = plan_->reasoning.answer_open;
  Cursor at = cursor;
  at.take_spaces();
  const Match match =
      may_wrap_ && !is_wrapped_ && !answer_open.empty() ? at.take(answer_open) : Match::kNo;
  if (match == Match::kNo) phase_ = kAnswer;
  if (match != Match::kYes) return;
  cursor = at;
  is_wrapped_ = true;
  phase_ = kGap;
}

// Passes on the answer's text. Its closing tag (answer_close) is markup only at the very end of the
// reply, so the tag is held back, with the white space around it, until more text follows.
void MarkupParser::read_answer(Cursor& cursor) {
  const ReasoningMarkup& marks = plan_->reasoning;
  if (marks.answer_close.empty() || plan_->exact_answer ||
      !(is_wrapped_ || marks.closes_unopened())) {
    return add_answer(std::exchange(cursor.rest, {}));
  }
  const std::string close = spell(marks.answer_close, kTokenMark);
  std::string_view ready = cursor.rest;
  if (const std::string_view trimmed = without_trailing_space(ready); trimmed.ends_with(close)) {
    ready = without_trailing_space(trimmed.substr(0, trimmed.size() - close.size()));
  } else if (!cursor.is_final) {
    std::string_view partial = close;
    while (!ready.ends_with(partial)) partial.remove_suffix(1);
    ready = without_trailing_space(ready.substr(0, ready.size() - partial.size()));
  }
  add_answer(ready);
  cursor.rest.remove_prefix(ready.size());
}

void MarkupParser::add_answer(std::string_view marked) {
  if (json_calls_ && json_calls_->read(marked)) return;
  std::vector<ReplyEvent> events;
  answer_.read(json_calls_ ? std::string_view(json_calls_->text()) : marked, events);
  json_calls_.reset();
  apply_stops(std::move(events));
}

// Passes on the answer's events, up to the first stop string in its content.
void MarkupParser::apply_stops(std::vector<ReplyEvent> events) {
  for (ReplyEvent& event : events) {
    if (stopped()) return;
    const bool is_content = event.kind == Kind::kContent;
    add_event(events_, Kind::kContent, is_content ? stops_.push(event.text) : stops_.finish());
    if (!is_content) events_.push_back(std::move(event));
  }
}

void MarkupParser::read(std::string_view marked, bool is_final) {
  buffer_ += marked;
  Cursor cursor{buffer_, is_final};
  for (bool advanced = true; advanced;) {
    const Phase before = phase_;
    switch (phase_) {
      case kStart: read_start(cursor); break;
      case kReasoning: read_reasoning(cursor); break;
      case kGap: read_gap(cursor); break;
      case kAnswerStart: read_answer_start(cursor); break;
      case kAnswer: read_answer(cursor); break;
    }
    advanced = phase_ != before;
  }
  buffer_.erase(0, buffer_.size() - cursor.rest.size());
}

// Whether `token` is reasoning markup that has no place here, such as a second </think>.
bool MarkupParser::is_stray(Token token) const {
  if (!reasoning_tokens_.contains(token) || is_reasoning() || !plan_->split_reasoning ||
      plan_->formatted_answer) {
    return false;
  }
  const auto is_in = [&](const grammar::Phrase& phrase) {
    return std::ranges::any_of(phrase, [&](const grammar::PhrasePart& part) {
      return part.kind == grammar::PhrasePart::kToken && part.token == token;
    });
  };
  const ReasoningMarkup& marks = plan_->reasoning;
  return !(phase_ == kStart && is_in(marks.opener)) &&
         !(phase_ != kAnswer && is_in(marks.answer_open)) && !is_in(marks.answer_close);
}

std::vector<ReplyEvent> MarkupParser::push(Token token, std::string_view text) {
  for (const MarkupTokens* tokens : {&call_tokens_, &reasoning_tokens_}) {
    if (const auto found = tokens->find(token); found != tokens->end()) awaited_.push_back(*found);
  }
  unmatched_ += text;
  for (; !awaited_.empty(); awaited_.pop_front()) {
    const auto& [id, spelling] = awaited_.front();
    const size_t at = unmatched_.find(spelling);
    if (at == std::string::npos) return std::exchange(events_, {});
    read(std::string_view(unmatched_).substr(0, at));
    if (!is_stray(id)) read(std::string(kTokenMark) + spelling);
    unmatched_.erase(0, at + spelling.size());
  }
  read(std::exchange(unmatched_, {}));
  return std::exchange(events_, {});
}

std::vector<ReplyEvent> MarkupParser::finish(bool complete) {
  read(std::exchange(unmatched_, {}), true);
  if (phase_ == kReasoning && complete) scan_reasoning({}, true);
  drop_pending_call();
  std::vector<ReplyEvent> events;
  if (json_calls_ && !(complete && json_calls_->finish(events)))
    answer_.read(json_calls_->text(), events);
  answer_.finish(complete, events);
  apply_stops(std::move(events));
  add_event(events_, Kind::kContent, stops_.finish());
  return std::exchange(events_, {});
}

}  // namespace onebit
