// Parses requests to Anthropic's /v1/messages.

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversation/fields.h"
#include "server/api/conversation/history.h"
#include "server/api/conversation/parsers.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

// Claude Code starts `system` with such a line. It differs in every request, so it would defeat the
// prefix cache.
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
  if (block["is_error"].boolean().value_or(false))
    result.content = "Error: " + result.content.text();
  return result;
}

// Each tool result becomes a turn of its own, before whatever else the message says.
void read_message(const Field& message, HistoryReader& history) {
  Turn turn{.role = read_role(message["role"])};
  const Field content = message["content"];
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

void read_tools(const Field& body, Conversation& conversation, Warnings& warnings) {
  for (const Field tool : body["tools"]) {
    if (const Field type = tool["type"]; type && !type.is("custom") && !tool["input_schema"]) {
      skip_hosted_tool(tool, warnings);
    } else {
      conversation.tools.push_back(read_tool(tool, "input_schema"));
    }
  }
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
  if (!messages.is_array() || messages.size() == 0) messages.must_be("an array that is not empty");
  const Field format = body["output_config"]["format"];
  Conversation conversation{.thinking = read_thinking(body),
                            .output = read_format(format ? format : body["output_format"])};
  conversation.output.strict = true;
  accept_fields(body, {"cache_control"});  // every prefix is cached
  HistoryReader history(warnings);
  read_system(body["system"], history);
  for (const Field message : messages) read_message(message, history);
  conversation.turns = history.finish();
  const Turn& last = conversation.turns.back();
  conversation.prefill = last.role == Role::kAssistant && last.calls.empty();
  read_tools(body, conversation, warnings);
  read_extras(body, conversation);
  return conversation;
}

}  // namespace onebit::server
