// Anthropic's /v1/messages.

#include "base/fail.h"
#include "base/log.h"
#include "server/api/blocks.h"
#include "server/api/conversations.h"
#include "server/api/replies.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

// Claude Code opens `system` with such a line, which differs in every request and would defeat the
// cache.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header:";

std::string read_system(const Field& system) {
  std::string text = read_content(system);
  if (text.starts_with(kBillingLine)) text.erase(0, std::min(text.find('\n'), text.size() - 1) + 1);
  return text;
}

// Each tool result is a turn of its own, before what the user says beside it.
void read_message(const Field& message, std::vector<Turn>& turns, Warnings& warnings) {
  Turn turn{.role = read_role(message["role"])};
  const Field content = message["content"];
  if (!content.is_array()) {
    turn.content = content.text();
    return turns.push_back(std::move(turn));
  }
  const size_t before = turns.size();
  for (const Field block : content) {
    const Field type = block["type"];
    if (type.is("text")) {
      add_line(turn.content, block["text"].text());
    } else if (type.is("document") && block["source"]["type"].is("text")) {
      add_line(turn.content, block["source"]["data"].text());
    } else if (type.is("thinking")) {
      add_line(turn.reasoning, block["thinking"].text());
    } else if (type.is("tool_use")) {
      turn.calls.push_back({block["id"].text(), block["name"].text(),
                            block["input"] ? block["input"].object_text() : "{}"});
    } else if (type.is("tool_result")) {
      const char* mark = block["is_error"].boolean().value_or(false) ? "Error: " : "";
      turns.push_back({.role = Role::kTool,
                       .content = mark + read_result(block["content"], warnings),
                       .call_id = block["tool_use_id"].text()});
    } else if (!type.is("redacted_thinking")) {
      refuse_part(block);
    }
  }
  if (turns.size() == before || !turn.content.empty()) turns.push_back(std::move(turn));
}

void read_tools(const Field& body, Conversation& conversation, Warnings& warnings) {
  for (const Field tool : body["tools"]) {
    if (const Field type = tool["type"]; type && !type.is("custom") && !tool["input_schema"]) {
      warnings.push_back(
          fmt::format("the tool of type '{}' is skipped: only Anthropic's own servers know it",
                      printable(type.text())));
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

Conversation parse_conversation(const Field& body, Warnings& warnings) {
  const Field messages = body["messages"];
  if (!messages.is_array() || messages.size() == 0) messages.must_be("an array that is not empty");
  const Field format = body["output_config"]["format"];
  Conversation conversation{.thinking = read_thinking(body),
                            .output = read_format(format ? format : body["output_format"])};
  conversation.output.strict = true;
  if (std::string system = read_system(body["system"]); !system.empty()) {
    conversation.turns.push_back({Role::kSystem, std::move(system)});
  }
  for (const Field message : messages) read_message(message, conversation.turns, warnings);
  const Turn& last = conversation.turns.back();
  conversation.prefill = last.role == Role::kAssistant && last.calls.empty();
  read_tools(body, conversation, warnings);
  read_extras(body, conversation);
  return conversation;
}

class MessagesWording final : public BlockWording {
 public:
  MessagesWording(const Field& body, const Service& chosen) : BlockWording(body, chosen) {
    if (const Field stops = body["stop_sequences"]) task.generation.stop = read_stops(stops);
  }

  Json whole(std::span<const Choice> choices) override {
    take(choices[0].events);
    Json content = Json::array();
    for (const Block& block : blocks_) {
      if (!block.cut) content.push(describe(block));
    }
    return head().add("content", content).add_all(ending(choices[0])).add_all(figures(choices));
  }

  HttpResponse refusal(const ApiError& error) const override {
    return as_messages_error(error_response(error));
  }

  StreamFillers fillers() const override {
    return {event("ping", Json::object()), failure(stopping_error())};
  }

  // How much of the prompt is cached is known only at the end, whose figures replace these.
  std::string begin() override {
    const Json usage =
        Json::object({{"input_tokens", task.prompts[0].size()}, {"output_tokens", 0}});
    Json message = head().add_all(Json::object({{"content", Json::array()},
                                                {"stop_reason", Json()},
                                                {"stop_sequence", Json()},
                                                {"usage", usage}}));
    return event("message_start", Json::object({{"message", message.add_all(take_notes())}}));
  }

  std::string end(std::span<const Choice> choices) override {
    std::string events = close_last();
    events += event("message_delta",
                    Json::object({{"delta", ending(choices[0])}}).add_all(figures(choices)));
    return events + event("message_stop", Json::object());
  }

  std::string failure(const ApiError& error) const override {
    return "event: error\ndata: " + refusal(error).body + "\n\n";
  }

 private:
  Json head() const {
    return Json::object(
        {{"id", id_}, {"type", "message"}, {"role", "assistant"}, {"model", service.options.name}});
  }

  Json ending(const Choice& choice) const {
    const Outcome& outcome = choice.outcome;
    const bool calls = !choice.reply().calls.empty();
    const char* reason = outcome.reason == FinishReason::kLength ? "max_tokens"
                         : outcome.reason == FinishReason::kContext
                             ? "model_context_window_exceeded"
                         : calls               ? "tool_use"
                         : outcome.stop_string ? "stop_sequence"
                                               : "end_turn";
    const Json stop =
        outcome.stop_string && !calls ? Json(task.generation.stop[*outcome.stop_string]) : Json();
    return Json::object({{"stop_reason", reason}, {"stop_sequence", stop}});
  }

  Json figures(std::span<const Choice> choices) {
    const Totals totals(choices);
    const Json usage = Json::object({{"input_tokens", totals.prompt - totals.cached},
                                     {"cache_read_input_tokens", totals.cached},
                                     {"cache_creation_input_tokens", 0},
                                     {"output_tokens", totals.generated}});
    return Json::object({{"usage", usage}, {"timings", totals.timings()}}).add_all(take_notes());
  }

  static Json describe(const Block& block) {
    if (block.kind == Block::Kind::kText)
      return Json::object({{"type", "text"}, {"text", block.text}});
    if (block.kind == Block::Kind::kReasoning) {
      return Json::object({{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}});
    }
    return Json::object({{"type", "tool_use"},
                         {"id", "toolu_" + block.id},
                         {"name", block.name},
                         {"input", block.text.empty() ? Json::object() : Json::raw(block.text)}});
  }

  std::string open(const Block& block, size_t index) override {
    return event("content_block_start",
                 Json::object({{"index", index}, {"content_block", describe(block)}}));
  }

  std::string grow(const Block& block, size_t index, const std::string& text) override {
    const Json delta = block.kind == Block::Kind::kText
                           ? Json::object({{"type", "text_delta"}, {"text", text}})
                       : block.kind == Block::Kind::kReasoning
                           ? Json::object({{"type", "thinking_delta"}, {"thinking", text}})
                           : Json::object({{"type", "input_json_delta"}, {"partial_json", text}});
    return event("content_block_delta", Json::object({{"index", index}, {"delta", delta}}));
  }

  std::string close(const Block& /*block*/, size_t index) override {
    return event("content_block_stop", Json::object({{"index", index}}));
  }

  const std::string id_ = fresh_id("msg_");
};

}  // namespace

// Claude Code shortens its conversation when it reads that the prompt is too long, in those words.
HttpResponse as_messages_error(HttpResponse response) {
  if (response.status < 400) return response;
  const Field error = Field::parse(response.body)["error"];
  const int status = response.status;
  const std::string type = status == 503   ? "overloaded_error"
                           : status >= 500 ? "api_error"
                           : status == 413 ? "request_too_large"
                                           : error["type"].text();
  const char* opening = error["code"].is("context_length_exceeded") ? "prompt is too long: " : "";
  const Json details =
      Json::object({{"type", type}, {"message", opening + error["message"].text()}});
  response.body = Json::object({{"type", "error"}, {"error", details}}).text();
  return response;
}

const Dialect kMessages{.read = read_as<MessagesWording>, .parse_conversation = parse_conversation};

}  // namespace onebit::server
