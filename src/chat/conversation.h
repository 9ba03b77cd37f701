#pragma once

// A request for the assistant's next message, independent of any HTTP API. JSON is carried as text.

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "image/file.h"

namespace onebit {

enum class Role { kSystem, kUser, kAssistant, kTool };

// One piece of a message's content: text, or an image.
struct ContentPart {
  std::string text;  // for an image, "[image]", which is what readers of text alone see
  image::SharedFile image = {};
  // Whether a server must refuse the request, rather than leave out an image that it cannot read.
  bool required = false;
};

// The content of a message: a list of non-empty parts. A string converts to a single part.
class Content {
 public:
  Content() = default;
  Content(std::string text) { add(std::move(text)); }
  Content(const char* text) : Content(std::string(text)) {}

  const std::vector<ContentPart>& parts() const { return parts_; }
  std::vector<ContentPart>& parts() { return parts_; }
  bool empty() const { return parts_.empty(); }
  size_t bytes() const;      // of all the parts' text
  std::string text() const;  // the parts, joined by newlines

  // Adds a part, unless `text` is empty.
  void add(std::string text);
  void add_image(image::SharedFile file) { parts_.push_back({"[image]", std::move(file)}); }
  // Continues the last part with `separator` and the first part of `more`, and adds its other
  // parts. The separator is left out if either side is empty or an image.
  void append(Content more, std::string_view separator = {});

 private:
  std::vector<ContentPart> parts_;
};

struct ToolCall {
  std::string id;  // any text, or empty
  std::string name;
  // A JSON object. Anything else, such as a truncated object, is shown to the model as text.
  std::string arguments;
};

// One message of a conversation.
struct Turn {
  Role role = Role::kUser;
  Content content;
  std::string reasoning;        // assistant only
  std::vector<ToolCall> calls;  // assistant only
  // The call that a tool result answers. If empty, it is the first call that has no result yet.
  std::string call_id;
  // The speaker's name. A tool result that has none gets the name of its call.
  std::string name;
};

struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // a JSON schema; empty for none
  bool strict = false;     // arguments must satisfy the schema, all of which must be enforceable
};

enum class ToolChoice { kAuto, kNever, kRequired, kNamed };

struct Thinking {
  // If unset, `effort` and `budget` decide, and failing those the server's default.
  std::optional<bool> enabled;
  // none, minimal, low, medium, high, xhigh or max. The template gets the nearest level it knows.
  std::string effort;
  // The most reasoning tokens allowed, after which the answer is forced to begin. 0 turns thinking
  // off.
  std::optional<int> budget;
};

// What the answer must look like. It does not constrain reasoning or tool calls.
struct OutputFormat {
  enum class Kind { kText, kJsonObject, kJsonSchema, kGrammar };

  Kind kind = Kind::kText;
  std::string source;  // the schema, or GBNF
  bool strict = true;  // a keyword that cannot be enforced is an error, not a warning
};

struct Conversation {
  std::vector<Turn> turns;
  std::vector<Tool> tools;
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string chosen_tool;  // for kNamed
  bool parallel_calls = true;
  Thinking thinking;
  OutputFormat output;
  // The last turn is the assistant's, and the reply continues it without repeating its content.
  bool prefill = false;
  bool add_generation_prompt = true;
  std::optional<bool> split_reasoning;  // unset: as in ChatDefaults
  std::string template_kwargs;          // a JSON object of extra template variables, or empty
  std::string documents;                // a JSON array of objects to ground the answer, or empty
};

}  // namespace onebit
