// Parses requests to OpenAI's /v1/responses. The server stores nothing, so each request brings its
// whole conversation.

#include <map>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversation/fields.h"
#include "server/api/conversation/history.h"
#include "server/api/conversation/parsers.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

// The name under which the model sees a tool, since its list of functions has no namespaces.
std::string flat_name(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
}

std::string name_of(const Field& item) {
  return flat_name(item["namespace"].string().value_or(""), item["name"].text());
}

// The tools of a request: those in `tools`, and those that items of its input load later.
struct ToolSet {
  std::vector<Tool> tools;
  std::map<std::string, ToolOrigin> origins;  // keyed by flat_name(), which the model sees
  Warnings warnings;

  explicit ToolSet(const Field& body) {
    add_all(body["tools"], false);
    const Field input = body["input"];
    if (!input.is_array()) return;
    for (const Field item : input) {
      if (item["type"].is("additional_tools") || item["type"].is("tool_search_output"))
        add_all(item["tools"], true);
    }
  }

  void add_all(const Field& given, bool may_repeat) {
    for (const Field tool : given) {
      if (tool["type"].is("namespace")) {
        for (const Field inner : tool["tools"]) add(inner, tool["name"].text(), may_repeat);
      } else {
        add(tool, "", may_repeat);
      }
    }
  }

  void add(const Field& given, const std::string& space, bool may_repeat) {
    const std::string& type = given["type"].text();
    if (type != "function" && type != "custom") return skip_hosted_tool(given, warnings);
    const bool is_custom = type == "custom";
    Tool tool = is_custom ? read_custom_tool(given, warnings) : read_tool(given, "parameters");
    const ToolOrigin origin{space, tool.name, is_custom};
    tool.name = flat_name(space, tool.name);
    if (origins.emplace(tool.name, origin).second) {
      tools.push_back(std::move(tool));
    } else if (!may_repeat) {
      given["name"].must_be("unlike that of every other tool");
    }
  }
};

// The role under which an input item of an unknown type is shown to the model as text: calls are
// the assistant's, and the rest the user's.
Role note_role(std::string_view type) {
  const bool is_call =
      type.ends_with("_call") || type == "mcp_approval_request" || type == "program";
  return is_call ? Role::kAssistant : Role::kUser;
}

// Each of the assistant's items becomes a turn. They are joined when the prompt is rendered.
void read_item(const Field& item, HistoryReader& history) {
  accept_fields(item, {"id", "status", "phase", "caller", "created_by"});
  const Field type = item["type"];
  if (type.is("item_reference") || (!type && !item["role"] && item["id"])) {
    unsupported(item, ", which stores nothing: send the item itself in place of its id");
  } else if (!type || type.is("message")) {
    Turn turn{.role = read_role(item["role"])};
    history.read_content(item["content"], turn);
    history.add(std::move(turn));
  } else if (type.is("reasoning")) {
    accept_fields(item, {"summary", "encrypted_content"});
    std::string text = read_content(item[item["content"].size() > 0 ? "content" : "summary"]);
    if (!text.empty()) history.add({.role = Role::kAssistant, .reasoning = std::move(text)});
  } else if (type.is("function_call") || type.is("custom_tool_call")) {
    accept_fields(item, {"parsed_arguments"});
    const std::string arguments =
        type.is("function_call") ? item["arguments"].text() : custom_tool_arguments(item["input"]);
    history.add(
        {.role = Role::kAssistant, .calls = {{item["call_id"].text(), name_of(item), arguments}}});
  } else if (type.is("function_call_output") || type.is("custom_tool_call_output")) {
    Turn result{.role = Role::kTool,
                .call_id = item["call_id"].string().value_or(""),
                .name = item["name"] ? name_of(item) : ""};
    history.read_content(item["output"], result);
    history.add(std::move(result));
  } else {
    history.add_note(note_role(type.text()), history.describe(item));
  }
}

}  // namespace

std::map<std::string, ToolOrigin> read_tool_origins(const Field& body) {
  return ToolSet(body).origins;
}

Conversation parse_responses_request(const Field& body, Warnings& warnings) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (body[name])
      unsupported(body[name], ", which stores nothing: send the whole conversation as 'input'");
  }
  ToolSet tool_set(body);
  warnings.insert(warnings.end(), tool_set.warnings.begin(), tool_set.warnings.end());
  Conversation conversation{
      .tools = std::move(tool_set.tools),
      .thinking = {.effort = body["reasoning"]["effort"].string().value_or("")},
      .output = read_format(body["text"]["format"])};
  if (conversation.output.kind == OutputFormat::Kind::kText)
    conversation.output = read_output(body);
  accept_fields(body, {"client_metadata"});
  accept_fields(body["reasoning"], {"summary"});  // the whole reasoning is returned instead
  for (const Field extra : body["include"]) {
    if (!extra.is("reasoning.encrypted_content"))
      warnings.push_back(fmt::format("'{}' in 'include' is ignored", printable(extra.text())));
  }
  if (body["truncation"].is("auto"))
    warnings.emplace_back("'truncation' is ignored: an input that is too long gets an error");
  HistoryReader history(warnings);
  if (std::string instructions = body["instructions"].string().value_or(""); !instructions.empty())
    history.add({Role::kSystem, std::move(instructions)});
  if (const Field input = body["input"]; input.is_string()) {
    history.add({Role::kUser, input.text()});
  } else {
    if (!input.is_array() || input.size() == 0)
      input.must_be("a string, or an array that is not empty");
    for (const Field item : input) read_item(item, history);
  }
  conversation.turns = history.finish();
  read_tool_choice(body, name_of, conversation);
  read_extras(body, conversation);
  return conversation;
}

}  // namespace onebit::server
