#pragma once

// A request for the assistant's next turn, in no API's dialect. JSON is carried as text.

#include <optional>
#include <string>
#include <vector>

namespace onebit {

enum class Role { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
  std::string id;  // any text, or empty
  std::string name;
  std::string
      arguments;  // a JSON object. Anything else, such as one that was cut short, is shown as text
};

struct Turn {
  Role role = Role::kUser;
  std::string content;
  std::string reasoning;        // the assistant's
  std::vector<ToolCall> calls;  // the assistant's
  std::string call_id;  // a tool result's; if empty, it answers the first call that has no result
  std::string name;     // the speaker's; a tool result gets its call's if this is empty
};

struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // a JSON schema; empty for none
  bool strict = false;     // the arguments are held to the schema, all of which must be enforceable
};

enum class ToolChoice { kAuto, kNever, kRequired, kNamed };

struct Thinking {
  std::optional<bool> enabled;  // unset: on if there is an effort, and otherwise the default
  std::string effort;  // none, minimal, low, medium, high, xhigh or max; the template gets its
                       // nearest level
  std::optional<int> budget;  // tokens of reasoning, after which it is closed and the answer
                              // begins; 0 switches it off
};

// What the answer must look like. Reasoning and tool calls are not bound by it.
struct OutputFormat {
  enum class Kind { kText, kJsonObject, kJsonSchema, kGrammar };

  Kind kind = Kind::kText;
  std::string source;  // the schema, or GBNF
  bool strict = true;  // a keyword that cannot be enforced is an error, and otherwise a warning
};

struct Conversation {
  std::vector<Turn> turns;
  std::vector<Tool> tools;
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string chosen_tool;  // for kNamed
  bool parallel_calls = true;
  Thinking thinking;
  OutputFormat output;
  // The last turn is the assistant's, and the reply goes on from its content, which the events do
  // not repeat.
  bool prefill = false;
  bool add_generation_prompt = true;
  std::optional<bool> split_reasoning;  // unset: as in ChatDefaults
  std::string template_kwargs;          // a JSON object of further variables; empty for none
};

}  // namespace onebit
