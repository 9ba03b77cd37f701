#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "chat/call_reader.h"

namespace onebit {

// Parts the reasoning from the answer, which a CallReader reads.
class MarkupParser final : public ReplyParser {
 public:
  explicit MarkupParser(std::shared_ptr<const ReplyPlan> plan);

  std::vector<ReplyEvent> push(Token token, std::string_view text) override;
  std::vector<ReplyEvent> finish(bool complete) override;

  bool is_reasoning() const {
    return phase_ == kReasoning || (phase_ == kStart && plan_->opening == ReplyPlan::kReasoning);
  }
  bool has_answer() const { return phase_ == kAnswer; }

 private:
  enum Phase { kStart, kReasoning, kGap, kAnswer };

  // Calls inside the reasoning count if they end the turn. Until that is known, their text is held
  // back.
  struct Trial {
    CallReader reader;
    std::string text;
    std::vector<ReplyEvent> events;
  };

  void read(std::string_view marked, bool is_final = false);
  void read_start(Cursor& cursor);
  void read_reasoning(Cursor& cursor);
  void read_gap(Cursor& cursor);
  void think(std::string text, bool ends_turn);
  void add_reasoning(std::string_view text);
  void drop_trial();

  std::shared_ptr<const ReplyPlan> plan_;
  MarkupTokens call_tokens_;
  MarkupTokens reasoning_tokens_;
  // A stop string can delay a token's text, so each of the markup's tokens waits here for its
  // spelling.
  std::deque<MarkupTokens::value_type> awaited_;
  std::string unmatched_;

  Phase phase_;
  std::string buffer_;
  std::vector<ReplyEvent> events_;
  bool has_reasoning_ = false;
  std::string spaces_;  // at the end of the reasoning so far
  std::optional<Trial> trial_;
  CallReader answer_;
};

}  // namespace onebit
