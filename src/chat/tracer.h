#pragma once

// Finds out what a chat template leaves out of a prompt. Templates trim, escape and split text, so
// searching the prompt for a message proves little. Instead, a copy of the conversation is rendered
// with a unique number added to each message, call, tool and document.

#include <string>
#include <string_view>
#include <vector>

#include "chat/turns.h"

namespace onebit {

// A piece of the conversation that a prompt should show.
struct Traced {
  enum Kind { kMessage, kCall, kTool, kDocument, kSpeakerName };

  Kind kind = kMessage;
  size_t index = 0;  // the position of its message, tool or document in the conversation
};

class Tracer {
 public:
  explicit Tracer(const PromptInput& original);

  // The copy of the conversation with a tracing number in each piece. It points into this object.
  PromptInput input() const { return {turns_, tools_, documents_}; }

  // What is absent from `prompt`, which was rendered from input().
  std::vector<Traced> missing(std::string_view prompt) const;

  // Names a piece for an error message, such as "message 3 (a tool result)".
  std::string describe(const Traced& traced) const;

 private:
  std::string next_number(Traced::Kind kind, size_t index);
  void trace_documents(std::string_view documents);

  // Random digits that begin every tracing number, so that no message contains one by chance.
  std::string prefix_;
  std::vector<Traced> traced_;
  std::vector<Turn> turns_;
  std::vector<Tool> tools_;
  std::string documents_;
};

}  // namespace onebit
