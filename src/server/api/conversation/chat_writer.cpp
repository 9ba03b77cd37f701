// Writes the responses of OpenAI's /v1/chat/completions.

#include <map>
#include <set>
#include <utility>

#include "server/api/conversation/fields.h"
#include "server/api/conversation/parsers.h"
#include "server/api/replies.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

Json describe_function(const std::string& name, const std::string& arguments) {
  return Json::object({{"name", name}, {"arguments", arguments}});
}

class ChatWriter final : public OpenAiWriter {
 public:
  ChatWriter(const Field& body, const Service& chosen)
      : OpenAiWriter(body, chosen, "chatcmpl-", "chat.completion", "chat.completion.chunk"),
        uses_functions_(uses_functions(body)) {
    for (const Field tool : body["tools"]) {
      if (tool["type"].is("custom")) custom_tools_.insert(tool["custom"]["name"].text());
    }
    const std::optional<int64_t> top = body["top_logprobs"].integer(0, kMaxLogprobs);
    if (body["logprobs"].boolean().value_or(false)) {
      task.logprobs = top.value_or(0);
    } else if (top > 0) {
      body["logprobs"].must_be("true where 'top_logprobs' is given");
    }
  }

 private:
  const char* reason(const Choice& choice, const Reply& reply) const {
    if (choice.outcome.reason != FinishReason::kStop || reply.calls.empty())
      return finish_reason(choice);
    return uses_functions_ ? "function_call" : "tool_calls";
  }

  Json describe_call(const ToolCall& call) const {
    Json json = Json::object({{"id", random_id("call_")}});
    if (!custom_tools_.contains(call.name)) {
      return json.add("type", "function")
          .add("function", describe_function(call.name, call.arguments));
    }
    const Json custom =
        Json::object({{"name", call.name}, {"input", custom_tool_input(call.arguments)}});
    return json.add("type", "custom").add("custom", custom);
  }

  // The end-of-turn token is not part of the content, so it gets no entry.
  Json logprobs(std::span<const TokenScore> scores) const {
    if (!task.logprobs) return {};
    if (!scores.empty() && !task.generation.ignore_eos && tokenizer().is_end(scores.back().token)) {
      scores = scores.first(scores.size() - 1);
    }
    return Json::object(
        {{"content", describe_scores(scores, tokenizer(), false)}, {"refusal", Json()}});
  }

  Json complete_choice(int index, const Choice& choice) override {
    const Reply reply = choice.reply();
    const bool only_calls = reply.content.empty() && !reply.calls.empty();
    Json message = Json::object(
        {{"role", "assistant"}, {"content", only_calls ? Json() : Json(reply.content)}});
    if (!reply.reasoning.empty()) message.add("reasoning_content", reply.reasoning);
    if (uses_functions_ && !reply.calls.empty()) {
      message.add("function_call",
                  describe_function(reply.calls[0].name, reply.calls[0].arguments));
    } else if (!reply.calls.empty()) {
      Json calls = Json::array();
      for (const ToolCall& call : reply.calls) calls.push(describe_call(call));
      message.add("tool_calls", calls);
    }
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
    return delta_event(index, Json::object({{"role", "assistant"}, {"content", Json()}}));
  }

  // The stream's `delta` for one parser event, if it has one. A call to a custom (free-text) tool
  // is collected in `open_call` and sent whole, since its text must be taken out of the JSON
  // arguments.
  std::optional<Json> delta(const ReplyEvent& event, ToolCall& open_call) const {
    using Kind = ReplyEvent::Kind;
    if (event.kind == Kind::kReasoning) return Json::object({{"reasoning_content", event.text}});
    if (event.kind == Kind::kContent) return Json::object({{"content", event.text}});
    const bool begins = event.kind == Kind::kCallBegin;
    if (begins) open_call = {.name = event.text};
    const bool is_custom = custom_tools_.contains(open_call.name);
    if (is_custom && event.kind == Kind::kArguments) open_call.arguments += event.text;
    if (is_custom != (event.kind == Kind::kCallEnd)) return std::nullopt;

    const Json function =
        begins ? describe_function(event.text, "") : Json::object({{"arguments", event.text}});
    if (uses_functions_) return Json::object({{"function_call", function}});
    Json call = Json::object({{"index", event.call}});
    if (begins || is_custom) {
      call.add_all(describe_call(open_call));
    } else {
      call.add("function", function);
    }
    return Json::object({{"tool_calls", Json::array({call})}});
  }

  std::string piece_event(int index, const Choice& so_far, const Piece& piece) override {
    const bool is_scored = piece.token && task.logprobs;
    Json scores = is_scored ? logprobs({&so_far.scores.back(), 1}) : Json();
    std::string events;
    for (const ReplyEvent& event : piece.events) {
      if (const std::optional<Json> json = delta(event, open_calls_[index]))
        events += delta_event(index, *json, std::exchange(scores, {}));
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

  const bool uses_functions_;
  std::set<std::string> custom_tools_;
  std::map<int, ToolCall> open_calls_;  // the call that each choice is streaming
};

}  // namespace

const Dialect kChat{.read = read_as<ChatWriter>, .parse_conversation = parse_chat_request};

}  // namespace onebit::server
