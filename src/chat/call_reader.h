#pragma once

// The part of a reply after its reasoning: content and tool calls. The text that it reads is
// marked: kTokenMark stands before the spelling of each special token of the markup, which tells it
// from the same characters in ordinary tokens.

#include <vector>

#include "chat/markup.h"
#include "chat/reply.h"

namespace onebit {

constexpr std::string_view kTokenMark = "\xFF";  // which UTF-8 never has

std::string unmarked(std::string_view text);

enum class Match { kNo, kYes, kUndecided };

// A place in text that may still grow.
struct Cursor {
  std::string_view rest;
  bool is_final = false;

  // These move on only for kYes.
  Match take(std::string_view literal);
  Match take(const grammar::Phrase& phrase);
  Match take_until(std::string_view delimiters, std::string_view& taken);

  // The text before the first place where `literal` begins, or may yet begin.
  std::string_view take_before(std::string_view literal);

 private:
  Match take(std::span<const grammar::PhrasePart> parts);
};

// Joins neighbouring events of one kind, and leaves out empty ones.
void add_event(std::vector<ReplyEvent>& events, ReplyEvent::Kind kind, std::string_view marked,
               int call = 0);

// Rewrites one value as JSON while it arrives, from JSON, from Python's notation or from Gemma's.
class LiteralReader {
 public:
  explicit LiteralReader(const grammar::Notation& notation);

  // Appends to `out`, and says whether the value has ended. It checks no more than it needs to find
  // that end.
  bool read(Cursor& cursor, std::string& out);

 private:
  bool read_string(Cursor& cursor, std::string& out);
  bool read_word(Cursor& cursor, std::string& out);

  std::string raw_quote_;  // marked; empty if strings have escapes
  char quote_ = 0;         // inside a string: what ends it, or 1 for raw_quote_
  std::string open_;       // the brackets that are open
  bool wants_key_ = false;
};

class CallReader {
 public:
  explicit CallReader(const ReplyPlan& plan) : plan_(plan), literal_(plan.calls.notation) {}

  void read(std::string_view marked, std::vector<ReplyEvent>& events);
  void finish(bool complete, std::vector<ReplyEvent>& events);

 private:
  enum Phase { kContent, kLiteral, kKey, kValueStart, kText, kValue, kTail, kAfterCall };

  void run(bool is_final, std::vector<ReplyEvent>& events);
  bool step(Cursor& cursor);
  bool read_content(Cursor& cursor);
  bool read_key(Cursor& cursor);
  bool read_value(Cursor& cursor);
  bool read_tail(Cursor& cursor);
  bool read_after_call(Cursor& cursor);
  Match begin_call(Cursor& cursor, const grammar::Phrase& lead);
  void add_content(std::string_view text);
  void add_arguments(std::string_view json);

  const ReplyPlan& plan_;
  std::vector<ReplyEvent>* events_ = nullptr;  // during a run
  std::string buffer_;
  Phase phase_ = kContent;
  std::string spaces_;  // held back, since a call may follow
  bool has_content_ = false;
  bool after_call_ = false;
  int calls_ = 0;  // begun

  // The call under way.
  const grammar::ArgumentTypes* types_ = nullptr;
  LiteralReader literal_;
  std::string arguments_;
  unsigned value_types_ = 0;
  std::string value_;  // one whose type is known only at its end
};

}  // namespace onebit
