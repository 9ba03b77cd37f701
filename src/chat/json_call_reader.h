#pragma once

// Recognises an answer that consists of nothing but {"name": ..., "arguments": ...} objects, bare,
// fenced or in tags such as <tools>. Some models, Qwen2.5-Coder among them, write calls that way
// instead of in their template's format.

#include <string>
#include <string_view>
#include <vector>

#include "chat/call_reader.h"

namespace onebit {

// Detects an answer that is only tool calls written as plain JSON objects. It holds the answer back
// for as long as that is still possible.
class JsonCallReader {
 public:
  explicit JsonCallReader(const ReplyPlan& plan) : plan_(plan), literal_({}) {}

  // Returns false once the answer cannot be calls. The caller then parses text() as usual.
  bool read(std::string_view marked, bool is_final = false);
  // At the end of a complete answer, adds its calls to `events`. Returns false if it is not calls.
  bool finish(std::vector<ReplyEvent>& events);

  const std::string& text() const { return text_; }  // all that was read

 private:
  Match begins_call(Cursor cursor) const;
  bool add_call();

  const ReplyPlan& plan_;
  std::string text_;
  size_t position_ = 0;  // in text_
  bool in_object_ = false;
  LiteralReader literal_;
  std::string object_;  // the current object, as JSON
  std::vector<ToolCall> calls_;
};

}  // namespace onebit
