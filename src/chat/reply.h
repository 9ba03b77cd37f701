#pragma once

// A model's reply, taken apart as it is generated.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/conversation.h"
#include "tokenizer/tokenizer.h"

namespace onebit {

// Reasoning comes first. Content may come before, between and after calls, but never inside one.
struct ReplyEvent {
  enum class Kind {
    kReasoning,
    kContent,
    kCallBegin,  // `text` is the tool's whole name. Ids are the caller's to make
    kArguments,  // joined, a call's are a JSON object once it has ended
    kCallEnd,    // a call that was cut short never gets it
  };

  Kind kind = Kind::kContent;
  std::string text;  // valid UTF-8, and empty only for kCallEnd
  int call = 0;      // counts the reply's calls from 0
};

// For one choice. The joined events do not depend on how the text was cut. It throws nothing.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  // Takes each TokenEvent's token and text, even an empty one.
  virtual std::vector<ReplyEvent> push(Token token, std::string_view text) = 0;
  // Gives what was held back. `complete` is whether the model ended its turn (FinishReason::kStop).
  virtual std::vector<ReplyEvent> finish(bool complete) = 0;
};

// Events, joined.
struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;  // those that have ended, without ids
  ToolCall open_call;           // one that has begun and not ended, if it has a name

  void add(const ReplyEvent& event) {
    switch (event.kind) {
      case ReplyEvent::Kind::kReasoning: reasoning += event.text; break;
      case ReplyEvent::Kind::kContent: content += event.text; break;
      case ReplyEvent::Kind::kCallBegin: open_call = {.name = event.text}; break;
      case ReplyEvent::Kind::kArguments: open_call.arguments += event.text; break;
      case ReplyEvent::Kind::kCallEnd: calls.push_back(std::exchange(open_call, {})); break;
    }
  }
};

}  // namespace onebit
