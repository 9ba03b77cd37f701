#pragma once

// Rearranges a conversation's messages into a form that one template accepts, without losing text.

#include <span>
#include <string_view>
#include <vector>

#include "chat/markup.h"

namespace onebit {

// What a template can render, and so how messages must be arranged for it.
struct TurnStyle {
  enum Tools {
    kNative,        // the template renders tools, calls and results
    kWrittenCalls,  // the template renders tools and results, but not calls
    kGeneric,       // tools, calls and results are all written into the content
  };

  // Where the text of an assistant's message with tool calls goes.
  enum Prose {
    kBeside,       // in the same message as the calls
    kApart,        // into a message of its own
    kAsReasoning,  // into the reasoning if no user or system message follows, else as kInResult
    kInResult,     // quoted at the start of the first tool result
  };

  Tools tools = kNative;
  Prose prose = kBeside;
  bool keeps_first_system = true;
  bool keeps_late_system = true;
  bool one_call_a_turn = false;
  bool short_ids = false;         // call ids must be nine letters or digits
  bool numbered_ids = false;      // call ids must be functions.NAME:NUMBER, as Kimi writes them
  bool attached_results = false;  // results go in their call's message, as `tool_responses`
  bool alternating = false;       // roles must alternate, starting with the user
  bool needs_reasoning = false;   // every assistant's message must have a reasoning field
  bool native_documents = false;  // the template renders `documents`
  unsigned part_roles = 0;        // role_bit of each role whose content must be a list of parts

  bool operator==(const TurnStyle&) const = default;
};

constexpr unsigned role_bit(Role role) { return 1U << static_cast<unsigned>(role); }

// The parts of a Conversation that a prompt must show.
struct PromptInput {
  std::span<const Turn> turns;
  std::span<const Tool> tools;  // each with parameters that are a JSON object
  std::string_view documents;   // a JSON array, or empty
};

// Rearranges the input's messages to suit `style`. Tool calls that the template cannot render are
// written into the content in `markup`, with `token_prefix` before each special token. In the
// result, every call has an id, and a JSON object for arguments.
std::vector<Turn> arrange_turns(const PromptInput& input, const TurnStyle& style,
                                const CallMarkup& markup, std::string_view token_prefix);

}  // namespace onebit
