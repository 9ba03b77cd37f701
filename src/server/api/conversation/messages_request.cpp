// Parses requests to Anthropic's /v1/messages.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversation/fields.h"
#include "server/api/conversation/history.h"
#include "server/api/conversation/parsers.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

// Claude Code starts `system` with a line that has this prefix. The line is dropped: it differs in
// every request, so it would defeat the prefix cache.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";

void read_system(const Field& system, HistoryReader& history) {
  Turn turn{.role = Role::kSystem};
  history.read_content(system, turn);
  std::string text = turn.content.text();
  if (text.starts_with(kBillingLine)) text.erase(0, std::min(text.find('\n'), text.size() - 1) + 1);
  if (!text.empty()) history.add({Role::kSystem, std::move(text)});
}

Turn read_tool_result(const Field& block, HistoryReader& history) {
  Turn result{.role = Role::kTool, .call_id = block["tool_use_id"].text()};
  history.read_content(block["content"], result);
  if (block["is_error"].boolean().value_or(false)) {
    Content content = "Error: ";
    content.append(std::move(result.content));
    result.content = std::move(content);
  }
  return result;
}

// Each tool result becomes a turn of its own, before whatever else the message says.
void read_message(const Field& message, HistoryReader& history) {
  Turn turn{.role = read_role(message["role"])};
  const Field content = message["content"];
  if (!content && turn.role == Role::kSystem) return;  // a message of settings only
  if (!content.is_array()) {
    turn.content = content.text();
    return history.add(std::move(turn));
  }
  const size_t turns_before = history.size();
  for (const Field block : content) {
    accept_fields(block, {"cache_control", "caller"});
    if (block["type"].is("tool_use")) {
      turn.calls.push_back({block["id"].text(), block["name"].text(),
                            block["input"] ? block["input"].object_text() : "{}"});
    } else if (block["type"].is("tool_result")) {
      history.add(read_tool_result(block, history));
    } else {
      history.read_block(block, turn);
    }
  }
  if (history.size() == turns_before || !turn.content.empty() || !turn.calls.empty())
    history.add(std::move(turn));
}

// A system message with `clear_at: "next_user_message"` is hidden once a user message follows it.
void read_messages(const Field& messages, HistoryReader& history) {
  size_t last_user = 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages.at(i)["role"].is("user")) last_user = i;
  }
  for (size_t i = 0; i < messages.size(); ++i) {
    const Field message = messages.at(i);
    if (message["role"].is("system") && message["clear_at"].is("next_user_message") &&
        i < last_user) {
      accept_fields(message, {"content", "output_config"});
    } else {
      read_message(message, history);
    }
  }
}

// Applies the history's `tool_addition` and `tool_removal` blocks to the request's tools.
void apply_tool_changes(const Field& messages, std::vector<Tool>& tools) {
  std::map<std::string, Tool> defined;
  std::set<std::string> removed;
  for (const Field message : messages) {
    const Field content = message["content"];
    if (!message["role"].is("system") || !content.is_array()) continue;
    for (const Field block : content) {
      const Field definition = block["tool"]["definition"];
      const std::string name =
          (definition ? definition : block["tool"])["name"].string().value_or("");
      if (block["type"].is("tool_removal")) removed.insert(name);
      if (!block["type"].is("tool_addition")) continue;
      removed.erase(name);
      if (definition["input_schema"]) defined[name] = read_tool(definition, "input_schema");
    }
  }
  std::erase_if(tools, [&](const Tool& tool) { return defined.contains(tool.name); });
  for (auto& pair : defined) tools.push_back(std::move(pair.second));
  std::erase_if(tools, [&](const Tool& tool) { return removed.contains(tool.name); });
}

void read_tools(const Field& body, Conversation& conversation, Warnings& warnings) {
  for (const Field tool : body["tools"]) {
    if (const Field type = tool["type"]; type && !type.is("custom") && !tool["input_schema"]) {
      skip_hosted_tool(tool, warnings);
    } else {
      conversation.tools.push_back(read_tool(tool, "input_schema"));
    }
  }
  apply_tool_changes(body["messages"], conversation.tools);
  const Field choice = body["tool_choice"];
  const Field type = choice["type"];
  conversation.parallel_calls = !choice["disable_parallel_tool_use"].boolean().value_or(false);
  if (type.is("tool")) {
    conversation.tool_choice = ToolChoice::kNamed;
    conversation.chosen_tool = choice["name"].text();
  } else if (type.is("any") || type.is("none")) {
    conversation.tool_choice = type.is("any") ? ToolChoice::kRequired : ToolChoice::kNever;
  } else if (choice && !type.is("auto")) {
    type.must_be("auto, any, tool or none");
  }
}

Thinking read_thinking(const Field& body) {
  Thinking thinking{.effort = body["output_config"]["effort"].string().value_or("")};
  const Field given = body["thinking"];
  if (!given) return thinking;
  const Field type = given["type"];
  if (!type.is("enabled") && !type.is("adaptive") && !type.is("disabled"))
    type.must_be("enabled, adaptive or disabled");
  thinking.enabled = !type.is("disabled");
  thinking.budget = given["budget_tokens"].integer(0, kMaxInt);
  return thinking;
}

}  // namespace

Conversation parse_messages_request(const Field& body, Warnings& warnings) {
  const Field messages = body["messages"];
  if (!messages.is_array()) messages.must_be("an array");
  const Field format = body["output_config"]["format"];
  Conversation conversation{.thinking = read_thinking(body),
                            .output = read_format(format ? format : body["output_format"])};
  conversation.output.strict = true;
  accept_fields(body, {"cache_control"});  // every prefix is cached
  HistoryReader history(warnings);
  read_system(body["system"], history);
  read_messages(messages, history);
  conversation.turns = history.finish();
  if (!conversation.turns.empty()) {
    const Turn& last = conversation.turns.back();
    conversation.prefill = last.role == Role::kAssistant && last.calls.empty();
  } else if (messages.size() > 0) {  // an empty array is left to the template, as in llama-server
    messages.must_be("an array with a message that has content");
  }
  read_tools(body, conversation, warnings);
  read_extras(body, conversation);
  return conversation;
}

}  // namespace onebit::server
