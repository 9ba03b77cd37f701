// Parses requests to OpenAI's /v1/chat/completions, with the additions of Mistral, vLLM and
// OpenRouter.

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

ToolCall read_function_call(const Field& function) {
  accept_fields(function, {"parsed_arguments"});
  const Field arguments = function["arguments"];
  return {.name = function["name"].text(),
          .arguments = arguments.is_string() ? arguments.text()
                       : arguments           ? arguments.dump()
                                             : "{}"};
}

ToolCall read_call(const Field& given) {
  accept_fields(given, {"type", "index"});
  const Field custom = given["custom"];
  ToolCall call = custom ? ToolCall{.name = custom["name"].text(),
                                    .arguments = custom_tool_arguments(custom["input"])}
                         : read_function_call(given["function"]);
  call.id = given["id"].string().value_or("");
  return call;
}

void read_message(const Field& message, HistoryReader& history) {
  accept_fields(message, {"id", "annotations", "parsed", "prefix", "cache_control",
                          "reasoning_details", "provider_specific_fields"});
  Turn turn{.role = read_role(message["role"])};
  const Field content = message["content"];
  if (!content && turn.role <= Role::kUser) content.must_be("a string or an array of parts");
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    if (message[name].is_string()) turn.reasoning = message[name].text();
  }
  history.read_content(content, turn);
  turn.content.add(message["refusal"].string().value_or(""));
  if (const Field audio = message["audio"]) {
    accept_fields(audio, {"id", "data", "expires_at"});
    turn.content.add(audio["transcript"].string().value_or("[A spoken reply is left out here.]"));
  }
  if (const Field call = message["function_call"]) turn.calls.push_back(read_function_call(call));
  for (const Field call : message["tool_calls"]) turn.calls.push_back(read_call(call));
  turn.call_id = message["tool_call_id"].string().value_or("");
  turn.name = message["name"].string().value_or("");
  history.add(std::move(turn));
}

void read_tools(const Field& body, Conversation& conversation, Warnings& warnings) {
  for (const Field function : body["functions"])
    conversation.tools.push_back(read_tool(function, "parameters"));
  for (const Field tool : body["tools"]) {
    accept_fields(tool, {"cache_control"});
    if (const Field type = tool["type"]; !type || type.is("function")) {
      conversation.tools.push_back(read_tool(tool["function"], "parameters"));
    } else if (type.is("custom")) {
      conversation.tools.push_back(read_custom_tool(tool["custom"], warnings));
    } else {
      skip_hosted_tool(tool, warnings);
    }
  }
  const auto name_of = [](const Field& tool) {
    return tool[tool["custom"] ? "custom" : "function"]["name"].text();
  };
  read_tool_choice(body, name_of, conversation);
  if (uses_functions(body)) conversation.parallel_calls = false;
  if (const Field choice = body["function_call"]; choice.is_object()) {
    conversation.tool_choice = ToolChoice::kNamed;
    conversation.chosen_tool = choice["name"].text();
    if (std::ranges::count(conversation.tools, conversation.chosen_tool, &Tool::name) == 0)
      choice["name"].must_be("the name of one of 'functions'");
  } else if (choice.is("none")) {
    conversation.tool_choice = ToolChoice::kNever;
  } else if (choice && !choice.is("auto")) {
    choice.must_be("none, auto, or an object that names a function");
  }
}

// Whether the reply continues the last message. As in llama-server, it does by default if that is
// an assistant's message with no tool calls.
bool read_prefill(const Field& body, const std::vector<Turn>& turns) {
  const Field asked = body["continue_final_message"];
  const Field opens_turn = body["add_generation_prompt"];
  if (asked.boolean() == true) {
    if (turns.back().role != Role::kAssistant)
      asked.must_be("false unless the last message is the assistant's");
    if (opens_turn.boolean() == true) opens_turn.must_be("false with 'continue_final_message'");
    return true;
  }
  return !asked && !opens_turn && turns.back().role == Role::kAssistant &&
         turns.back().calls.empty();
}

// Reads OpenAI's `reasoning_effort`, or the `reasoning` object that OpenRouter's clients send.
Thinking read_thinking(const Field& body) {
  Thinking thinking;
  if (const Field given = body["reasoning"]; given.is_object()) {
    thinking = {given["enabled"].boolean(), given["effort"].string().value_or(""),
                given["max_tokens"].integer(0, kMaxInt)};
  }
  thinking.effort = body["reasoning_effort"].string().value_or(thinking.effort);
  return thinking;
}

}  // namespace

bool uses_functions(const Field& body) {
  return body["functions"].size() > 0 && body["tools"].size() == 0;
}

Conversation parse_chat_request(const Field& body, Warnings& warnings) {
  const Field messages = body["messages"];
  if (!messages.is_array() || messages.size() == 0) messages.must_be("an array that is not empty");
  accept_fields(body, {"prediction"});  // a hint for speed; it cannot change the reply
  HistoryReader history(warnings);
  for (const Field message : messages) read_message(message, history);
  Conversation conversation{
      .turns = history.finish(), .thinking = read_thinking(body), .output = read_output(body)};
  read_tools(body, conversation, warnings);
  read_extras(body, conversation);
  conversation.prefill = read_prefill(body, conversation.turns);
  if (conversation.prefill) conversation.add_generation_prompt = true;
  return conversation;
}

}  // namespace onebit::server
