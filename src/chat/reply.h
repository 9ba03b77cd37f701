#pragma once

// A model's reply, parsed into reasoning, content and tool calls while it is generated.

#include <optional>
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
    kCallBegin,  // `text` is the tool's whole name; the caller assigns the id
    kArguments,  // a fragment; a finished call's fragments join to a JSON object
    kCallEnd,    // never sent for a truncated call
  };

  Kind kind = Kind::kContent;
  std::string text;  // valid UTF-8, and empty only for kCallEnd
  int call = 0;      // the index of the tool call in the reply
};

// Parses one reply. The joined events do not depend on how the text was split into tokens.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  // Call this before generating, with Request::stop. It removes from `stops` the strings that it
  // will match itself, in the answer only and not in reasoning or tool calls. Those that contain a
  // special token or the reasoning's closing tag stay for the engine, which matches them anywhere.
  // Throws for an empty or invalid stop string.
  virtual void take_stops(std::vector<std::string>& stops) = 0;

  // Takes every TokenEvent's token and text, even if the text is empty. Throws nothing.
  virtual std::vector<ReplyEvent> push(Token token, std::string_view text) = 0;
  // Whether the answer has reached a stop string, so that generation should end.
  virtual bool stopped() const = 0;

  // Ends the reply, and returns the events that were held back. `complete` is whether generation
  // ended with FinishReason::kStop, rather than being cut short.
  virtual std::vector<ReplyEvent> finish(bool complete) = 0;
  // The index, in the list given to take_stops, of the stop string that ended the reply.
  // `engine_stop` is Outcome::stop_string, an index among those that were left for the engine.
  virtual std::optional<size_t> stop_index(std::optional<size_t> engine_stop) const = 0;
};

// The events of a reply, joined.
struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;  // finished calls, without ids
  ToolCall open_call;           // a call still in progress, if it has a name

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
