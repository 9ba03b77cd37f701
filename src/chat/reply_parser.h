#pragma once

// The ReplyParser for chat replies. It splits off the reasoning, strips any tags around the answer
// (such as <response>), extracts tool calls, and matches stop strings against the rest.

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/call_reader.h"
#include "chat/json_call_reader.h"
#include "tokenizer/text_stream.h"

namespace onebit {

class MarkupParser final : public ReplyParser {
 public:
  MarkupParser(std::shared_ptr<const ReplyPlan> plan, const Tokenizer& tokenizer);

  void take_stops(std::vector<std::string>& stops) override;
  std::vector<ReplyEvent> push(Token token, std::string_view text) override;
  bool stopped() const override { return stops_.stopped(); }
  std::vector<ReplyEvent> finish(bool complete) override;
  std::optional<size_t> stop_index(std::optional<size_t> engine_stop) const override;

  bool is_reasoning() const {
    return phase_ == kReasoning || (phase_ == kStart && plan_->opening == ReplyPlan::kReasoning);
  }
  bool has_answer() const { return phase_ == kAnswer; }

 private:
  enum Phase {
    kStart,  // before it is known whether the reply opens with reasoning
    kReasoning,
    kGap,          // white space after the reasoning, or after the answer's opening tag
    kAnswerStart,  // before it is known whether the answer has an opening tag
    kAnswer,
  };

  // A possible tool call inside the reasoning. It counts only if it ends the reply, so its text is
  // held back until that is known.
  struct PendingCall {
    CallReader reader;
    std::string text;
    std::vector<ReplyEvent> events;
  };

  void read(std::string_view marked, bool is_final = false);
  void read_start(Cursor& cursor);
  void read_reasoning(Cursor& cursor);
  void read_gap(Cursor& cursor);
  void read_answer_start(Cursor& cursor);
  void read_answer(Cursor& cursor);
  void scan_reasoning(std::string text, bool ends_reply);
  void add_reasoning(std::string_view text);
  void drop_pending_call();
  void add_answer(std::string_view marked);
  void apply_stops(std::vector<ReplyEvent> events);
  bool is_stray(Token token) const;

  std::shared_ptr<const ReplyPlan> plan_;
  Tokenizer tokenizer_;
  MarkupTokens call_tokens_;
  MarkupTokens reasoning_tokens_;
  // Special tokens of the markup that were pushed, but whose text has not yet arrived in
  // unmatched_. Text can lag, since the engine holds back what may begin a stop string.
  std::deque<MarkupTokens::value_type> awaited_;
  std::string unmatched_;

  Phase phase_ = kStart;
  std::string buffer_;
  std::vector<ReplyEvent> events_;
  bool has_reasoning_ = false;
  std::string spaces_;  // trailing white space of the reasoning, held back
  std::optional<PendingCall> pending_call_;
  bool may_wrap_ = false;                     // the answer's opening tag may come next
  bool is_wrapped_ = false;                   // the answer's opening tag has been read
  std::optional<JsonCallReader> json_calls_;  // while the whole answer may be calls in plain JSON
  CallReader answer_;

  TextStream stops_;
  // The index in the request's list of each stop string that this parser matches (own_stops_), and
  // of each that the engine matches (engine_stops_).
  std::vector<size_t> own_stops_;
  std::vector<size_t> engine_stops_;
};

}  // namespace onebit
