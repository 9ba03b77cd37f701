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

}  // namespace

MarkupParser::MarkupParser(std::shared_ptr<const ReplyPlan> plan)
    : plan_(std::move(plan)),
      call_tokens_(plan_->tools.empty() ? MarkupTokens() : tokens_of(plan_->calls)),
      reasoning_tokens_(tokens_of(plan_->reasoning)),
      phase_(plan_->opening == ReplyPlan::kNoReasoning ? kAnswer : kStart),
      answer_(*plan_) {}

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

void MarkupParser::drop_trial() {
  if (trial_) add_reasoning(trial_->text);
  trial_.reset();
}

void MarkupParser::think(std::string text, bool ends_turn) {
  if (plan_->tools.empty()) return add_reasoning(text);
  const char start = spell(plan_->calls.opener, kTokenMark)[0];
  for (size_t from = 0;; from = 1) {
    if (!trial_) {
      const size_t at = std::min(text.find(start, from), text.size());
      add_reasoning(std::string_view(text).substr(0, at));
      text.erase(0, at);
      if (text.empty()) return;
      trial_.emplace(Trial{CallReader(*plan_)});
    }
    std::vector<ReplyEvent>& events = trial_->events;
    const size_t seen = events.size();
    trial_->text += text;
    trial_->reader.read(text, events);
    if (ends_turn) trial_->reader.finish(true, events);
    if (count_of(events, Kind::kContent, seen) == 0) {
      if (!ends_turn) return;
      if (!events.empty() &&
          count_of(events, Kind::kCallBegin) == count_of(events, Kind::kCallEnd)) {
        events_.insert(events_.end(), events.begin(), events.end());
        return trial_.reset();
      }
    }
    text = std::move(trial_->text);
    trial_.reset();
  }
}

void MarkupParser::read_start(Cursor& cursor) {
  Cursor at = cursor;
  at.rest.remove_prefix(std::min(at.rest.find_first_not_of(kWhiteSpace), at.rest.size()));
  const Match match = at.take(plan_->reasoning.opener);
  if (match == Match::kUndecided) return;
  if (match == Match::kYes) {
    if (!plan_->split_reasoning)
      add_reasoning(cursor.rest.substr(0, cursor.rest.size() - at.rest.size()));
    cursor = at;
  }
  phase_ = match == Match::kYes || plan_->opening == ReplyPlan::kReasoning ? kReasoning : kAnswer;
}

void MarkupParser::read_reasoning(Cursor& cursor) {
  const std::string closer = spell(plan_->reasoning.closer, kTokenMark);
  think(std::string(cursor.take_before(closer)), false);
  if (cursor.take(closer) != Match::kYes) return;
  drop_trial();
  if (!plan_->split_reasoning) add_reasoning(closer);
  phase_ = plan_->split_reasoning ? kGap : kAnswer;
}

void MarkupParser::read_gap(Cursor& cursor) {
  if (plan_->exact_answer) {
    if (cursor.take(kAnswerGap) == Match::kUndecided) return;
  } else {
    cursor.rest.remove_prefix(
        std::min(cursor.rest.find_first_not_of(kWhiteSpace), cursor.rest.size()));
    if (cursor.rest.empty()) return;
  }
  phase_ = kAnswer;
}

void MarkupParser::read(std::string_view marked, bool is_final) {
  buffer_ += marked;
  Cursor cursor{buffer_, is_final};
  if (phase_ == kStart) read_start(cursor);
  if (phase_ == kReasoning) read_reasoning(cursor);
  if (phase_ == kGap) read_gap(cursor);
  if (phase_ == kAnswer) answer_.read(std::exchange(cursor.rest, {}), events_);
  buffer_.erase(0, buffer_.size() - cursor.rest.size());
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
    const bool is_stray = reasoning_tokens_.contains(id) && phase_ >= kGap &&
                          plan_->split_reasoning && !plan_->bound_answer;
    if (!is_stray) read(std::string(kTokenMark) + spelling);
    unmatched_.erase(0, at + spelling.size());
  }
  read(std::exchange(unmatched_, {}));
  return std::exchange(events_, {});
}

std::vector<ReplyEvent> MarkupParser::finish(bool complete) {
  read(std::exchange(unmatched_, {}), true);
  if (phase_ == kReasoning && complete) think({}, true);
  drop_trial();
  answer_.finish(complete, events_);
  return std::exchange(events_, {});
}

}  // namespace onebit
