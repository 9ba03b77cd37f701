#pragma once

// Puts a conversation's turns in a form that one template takes, and loses no text in doing so.

#include <span>
#include <vector>

#include "chat/markup.h"

namespace onebit {

struct TurnStyle {
  enum Tools {
    kNative,        // the template shows tools, calls and results
    kWrittenCalls,  // it shows tools and results; calls are written into the content
    kGeneric,       // all three are written into the content
  };

  // Where the content of a turn with calls goes.
  enum Prose { kBeside, kApart, kAsReasoning };

  Tools tools = kNative;
  Prose prose = kBeside;
  bool keeps_first_system = true;
  bool keeps_late_system = true;
  bool one_call_a_turn = false;
  bool short_ids = false;         // nine letters or digits
  bool attached_results = false;  // results go in their call's message, as `tool_responses`
  bool alternating = false;       // the user speaks first, and then each in turn
};

// `markup` is for the calls that are written out, and `token_prefix` goes before each of its
// special tokens. Afterwards every call has an id and a JSON object for arguments.
std::vector<Turn> arrange_turns(std::vector<Turn> turns, std::span<const Tool> tools,
                                const TurnStyle& style, const CallMarkup& markup,
                                std::string_view token_prefix);

}  // namespace onebit
