#pragma once

// Splits the answer of a reply into content and tool calls, as its text arrives. That text is
// "marked": kTokenMark precedes each special token of the markup, which tells it from the same
// characters spelled in ordinary tokens.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/markup.h"
#include "chat/reply.h"

namespace onebit {

constexpr std::string_view kTokenMark = "\xFF";  // a byte that never occurs in UTF-8

std::string unmarked(std::string_view text);

// kUndecided means that the text ended before the match could be settled.
enum class Match { kNo, kYes, kUndecided };

// A read position in text that may still grow.
struct Cursor {
  std::string_view rest;
  bool is_final = false;  // no more text will come

  // Both `take`s and take_until advance only on kYes.
  Match take(std::string_view literal);
  Match take(const grammar::Phrase& phrase);
  Match take_until(std::string_view delimiters, std::string_view& taken);

  // Takes the text before the first place where `literal` begins, or may yet begin.
  std::string_view take_before(std::string_view literal);
  std::string_view take_spaces();

 private:
  Match take(std::span<const grammar::PhrasePart> parts);
};

// Appends an event with the text `marked`, less its kTokenMark bytes. It is merged into the last
// event if the kind and the call are the same. Empty text adds nothing.
void add_event(std::vector<ReplyEvent>& events, ReplyEvent::Kind kind, std::string_view marked,
               int call = 0);

// The bytes with which a tool call can begin. kTokenMark stands for a special token.
std::string call_starts(const ReplyPlan& plan);

// Converts one streamed value to JSON, from JSON, Python's notation or Gemma's.
class LiteralReader {
 public:
  explicit LiteralReader(const grammar::Notation& notation);

  // Appends JSON to `out`, and returns whether the value has ended. It does not validate the value.
  bool read(Cursor& cursor, std::string& out);

 private:
  bool read_string(Cursor& cursor, std::string& out);
  bool read_word(Cursor& cursor, std::string& out);

  // The delimiter of strings without escapes, if the notation has them, spelled with kTokenMark.
  std::string raw_quote_;
  char quote_ = 0;    // the quote that ends the current string, 1 for raw_quote_, or 0 outside
  std::string open_;  // the stack of open brackets
  bool wants_key_ = false;
};

// Reads tool calls in the model's format (ReplyPlan::calls), and passes other text on as content.
class CallReader {
 public:
  explicit CallReader(const ReplyPlan& plan) : plan_(plan), literal_(plan.calls.notation) {}

  void read(std::string_view marked, std::vector<ReplyEvent>& events);
  void finish(bool complete, std::vector<ReplyEvent>& events);

 private:
  enum Phase {
    kContent,
    kLiteral,     // arguments written as one value
    kKey,         // between arguments that each stand in tags, as in <parameter=KEY>
    kValueStart,  // after a tagged argument's key
    kText,        // a tagged value that must be a string, and so is streamed
    kValue,       // a tagged value whose type is known only at its end
    kTail,
    kAfterCall,
  };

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
  std::vector<ReplyEvent>* events_ = nullptr;  // valid during run()
  std::string buffer_;
  Phase phase_ = kContent;
  std::string spaces_;  // trailing white space, held back because a call may follow
  bool has_content_ = false;
  bool after_call_ = false;
  int calls_ = 0;  // how many tool calls have begun

  // The call in progress.
  const grammar::ArgumentTypes* types_ = nullptr;
  LiteralReader literal_;
  std::string arguments_;
  unsigned value_types_ = 0;
  std::string value_;  // the text so far of an argument whose type is known only at its end
};

}  // namespace onebit
