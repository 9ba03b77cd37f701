// OpenAI's /v1/chat/completions.

#include "server/api/conversations.h"
#include "server/api/replies.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

ToolCall read_call(const Field& call) {
  const Field function = call["function"];
  const Field arguments = function["arguments"];
  return {call["id"].string().value_or(""), function["name"].text(),
          arguments.is_string() ? arguments.text()
          : arguments           ? arguments.dump()
                                : "{}"};
}

Turn read_turn(const Field& message, Warnings& warnings) {
  Turn turn{.role = read_role(message["role"])};
  const Field content = message["content"];
  if (!content && turn.role != Role::kAssistant) content.must_be("a string or an array of parts");
  turn.content = turn.role == Role::kTool ? read_result(content, warnings) : read_content(content);
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    if (message[name].is_string()) turn.reasoning = message[name].text();
  }
  for (const Field call : message["tool_calls"]) turn.calls.push_back(read_call(call));
  turn.call_id = message["tool_call_id"].string().value_or("");
  turn.name = message["name"].string().value_or("");
  return turn;
}

// OpenAI's field, or the object that OpenRouter's clients send.
Thinking read_thinking(const Field& body) {
  Thinking thinking;
  if (const Field given = body["reasoning"]; given.is_object()) {
    thinking = {given["enabled"].boolean(), given["effort"].string().value_or(""),
                given["max_tokens"].integer(0, kMaxInt)};
  }
  thinking.effort = body["reasoning_effort"].string().value_or(thinking.effort);
  return thinking;
}

Conversation parse_conversation(const Field& body, Warnings& warnings) {
  const Field messages = body["messages"];
  if (!messages.is_array() || messages.size() == 0) messages.must_be("an array that is not empty");
  Conversation conversation{.thinking = read_thinking(body), .output = read_output(body)};
  for (const Field message : messages) conversation.turns.push_back(read_turn(message, warnings));
  for (const Field tool : body["tools"]) {
    if (tool["type"] && !tool["type"].is("function"))
      unsupported(tool["type"], ", except as \"function\"");
    conversation.tools.push_back(read_tool(tool["function"], "parameters"));
  }
  read_tool_choice(
      body, [](const Field& tool) { return tool["function"]["name"].text(); }, conversation);
  read_extras(body, conversation);
  conversation.prefill = body["continue_final_message"].boolean().value_or(false);
  if (conversation.prefill) {
    if (conversation.turns.back().role != Role::kAssistant) {
      body["continue_final_message"].must_be("false unless the last message is the assistant's");
    }
    conversation.add_generation_prompt = true;
  }
  return conversation;
}

Json describe_call(const std::string& name, const std::string& arguments) {
  return Json::object({{"id", fresh_id("call_")},
                       {"type", "function"},
                       {"function", Json::object({{"name", name}, {"arguments", arguments}})}});
}

class ChatWording final : public OpenAiWording {
 public:
  ChatWording(const Field& body, const Service& chosen)
      : OpenAiWording(body, chosen, "chatcmpl-", "chat.completion", "chat.completion.chunk") {
    const std::optional<int64_t> top = body["top_logprobs"].integer(0, kMaxLogprobs);
    if (body["logprobs"].boolean().value_or(false)) {
      task.logprobs = top.value_or(0);
    } else if (top > 0) {
      body["logprobs"].must_be("true where 'top_logprobs' is given");
    }
  }

 private:
  static const char* reason(const Choice& choice, const Reply& reply) {
    return choice.outcome.reason == FinishReason::kStop && !reply.calls.empty()
               ? "tool_calls"
               : finish_reason(choice);
  }

  // The token that ends the turn is no part of the content.
  Json logprobs(std::span<const Scored> scores) const {
    if (!task.logprobs) return {};
    if (!scores.empty() && !task.generation.ignore_end && tokenizer().is_end(scores.back().token)) {
      scores = scores.first(scores.size() - 1);
    }
    return Json::object(
        {{"content", describe_scores(scores, tokenizer(), false)}, {"refusal", Json()}});
  }

  Json whole_choice(int index, const Choice& choice) override {
    const Reply reply = choice.reply();
    const bool only_calls = reply.content.empty() && !reply.calls.empty();
    Json message = Json::object(
        {{"role", "assistant"}, {"content", only_calls ? Json() : Json(reply.content)}});
    if (!reply.reasoning.empty()) message.add("reasoning_content", reply.reasoning);
    Json calls = Json::array();
    for (const ToolCall& call : reply.calls) calls.push(describe_call(call.name, call.arguments));
    if (!reply.calls.empty()) message.add("tool_calls", calls);
    return Json::object({{"index", index},
                         {"message", message},
                         {"finish_reason", reason(choice, reply)},
                         {"logprobs", logprobs(choice.scores)}});
  }

  std::string delta_event(int index, const Json& delta, const Json& scores = {}) {
    return chunk(Json::object(
        {{"index", index}, {"delta", delta}, {"logprobs", scores}, {"finish_reason", Json()}}));
  }

  std::string first_event(int index, const Choice& /*so_far*/) override {
    return delta_event(index, Json::object({{"role", "assistant"}, {"content", ""}}));
  }

  static Json delta(const ReplyEvent& event) {
    if (event.kind == ReplyEvent::Kind::kReasoning)
      return Json::object({{"reasoning_content", event.text}});
    if (event.kind == ReplyEvent::Kind::kContent) return Json::object({{"content", event.text}});
    Json call = Json::object({{"index", event.call}});
    if (event.kind == ReplyEvent::Kind::kCallBegin) {
      call.add_all(describe_call(event.text, ""));
    } else {
      call.add("function", Json::object({{"arguments", event.text}}));
    }
    return Json::object({{"tool_calls", Json::array({call})}});
  }

  std::string piece_event(int index, const Choice& so_far, const Piece& piece) override {
    const bool is_scored = piece.token && task.logprobs;
    Json scores = is_scored ? logprobs({&so_far.scores.back(), 1}) : Json();
    std::string events;
    for (const ReplyEvent& event : piece.events) {
      if (event.kind != ReplyEvent::Kind::kCallEnd)
        events += delta_event(index, delta(event), std::exchange(scores, {}));
    }
    return events.empty() && is_scored ? delta_event(index, Json::object({{"content", ""}}), scores)
                                       : events;
  }

  Json finish_choice(int index, const Choice& choice) override {
    return Json::object({{"index", index},
                         {"delta", Json::object()},
                         {"logprobs", Json()},
                         {"finish_reason", reason(choice, choice.reply())}});
  }
};

}  // namespace

const Dialect kChat{.read = read_as<ChatWording>, .parse_conversation = parse_conversation};

}  // namespace onebit::server
