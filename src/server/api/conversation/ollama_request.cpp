// Parses the conversations of Ollama's /api/chat and /api/generate.

#include <algorithm>
#include <cctype>

#include "server/api/conversation/fields.h"
#include "server/api/conversation/history.h"
#include "server/api/conversation/images.h"
#include "server/api/conversation/parsers.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

// A message's images go before its text, as in Ollama.
void read_images(const Field& images, Turn& turn) {
  for (const Field each : images) turn.content.add_image(read_inline_image(each, each.path()));
}

ToolCall read_call(const Field& given) {
  const Field function = given["function"];
  accept_fields(given, {"type"});
  accept_fields(function, {"index"});
  const Field arguments = function["arguments"];
  return {.id = given["id"].string().value_or(""),
          .name = function["name"].text(),
          .arguments = arguments.is_string() ? arguments.text()
                       : arguments           ? arguments.object_text()
                                             : "{}"};
}

// Ollama takes a role in any case.
Role read_any_case_role(const Field& role) {
  std::string name = role.text();
  std::ranges::transform(name, name.begin(), [](unsigned char byte) { return std::tolower(byte); });
  if (name == "system") return Role::kSystem;
  if (name == "user") return Role::kUser;
  if (name == "assistant") return Role::kAssistant;
  return name == "tool" ? Role::kTool : read_role(role);
}

Turn read_message(const Field& message, HistoryReader& history) {
  Turn turn{.role = read_any_case_role(message["role"]),
            .reasoning = message["thinking"].string().value_or(""),
            .call_id = message["tool_call_id"].string().value_or(""),
            .name = message["tool_name"].string().value_or("")};
  read_images(message["images"], turn);
  history.read_content(message["content"], turn);
  for (const Field call : message["tool_calls"]) turn.calls.push_back(read_call(call));
  return turn;
}

Thinking read_think(const Field& think) {
  if (!think || think.is_boolean()) return {.enabled = think.boolean()};
  if (!think.is("low") && !think.is("medium") && !think.is("high") && !think.is("max"))
    think.must_be("true, false, low, medium, high or max");
  return {.enabled = true, .effort = think.text()};
}

Conversation conversation_of(std::vector<Turn> turns, const Field& body) {
  return {.turns = std::move(turns),
          .thinking = read_think(body["think"]),
          .output = read_ollama_format(body["format"]),
          .split_reasoning = true};
}

}  // namespace

OutputFormat read_ollama_format(const Field& format) {
  if (!format || format.is("")) return {};
  if (format.is("json")) return {.kind = OutputFormat::Kind::kJsonObject};
  if (!format.is_object()) format.must_be(R"("json" or a JSON schema)");
  return {.kind = OutputFormat::Kind::kJsonSchema, .source = format.dump(), .strict = false};
}

Conversation parse_ollama_chat(const Field& body, Warnings& warnings) {
  const Field messages = body["messages"];
  if (messages.size() == 0) messages.must_be("an array that is not empty");
  HistoryReader history(warnings);
  for (const Field message : messages) history.add(read_message(message, history));
  Conversation conversation = conversation_of(history.finish(), body);
  for (const Field tool : body["tools"]) {
    accept_fields(tool, {"type"});
    conversation.tools.push_back(read_tool(tool["function"], "parameters"));
  }
  const Turn& last = conversation.turns.back();
  conversation.prefill = last.role == Role::kAssistant && last.calls.empty();
  return conversation;
}

Conversation parse_ollama_generate(const Field& body, Warnings& warnings) {
  HistoryReader history(warnings);
  if (std::string system = body["system"].string().value_or(""); !system.empty())
    history.add({Role::kSystem, std::move(system)});
  Turn turn;
  read_images(body["images"], turn);
  turn.content.add(body["prompt"].text());
  history.add(std::move(turn));
  return conversation_of(history.finish(), body);
}

}  // namespace onebit::server
