// Writes the responses of Anthropic's /v1/messages.

#include "server/api/conversation/block_writer.h"
#include "server/api/conversation/parsers.h"
#include "server/api/replies.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

class MessagesWriter final : public BlockWriter {
 public:
  MessagesWriter(const Field& body, const Service& chosen) : BlockWriter(body, chosen) {
    if (const Field stops = body["stop_sequences"]) task.generation.stop = read_stops(stops);
  }

  Json response_body(std::span<const Choice> choices) override {
    take(choices[0].events);
    Json content = Json::array();
    for (const Block& block : blocks_) {
      if (!block.cut) content.push(describe(block));
    }
    return head().add("content", content).add_all(ending(choices[0])).add_all(figures(choices));
  }

  HttpResponse error_reply(const ApiError& error) const override {
    return as_messages_error(error_response(error));
  }

  StreamKeepalive keepalive() const override {
    return {event("ping", Json::object()), error_event(stopping_error())};
  }

  std::string progress(int /*index*/, const Json& members) override {
    return event("ping", members);
  }

  // The cached token count is known only at the end, so message_delta corrects this usage.
  std::string begin() override {
    const Json usage =
        Json::object({{"input_tokens", task.prompts[0].size()}, {"output_tokens", 0}});
    Json message = head().add_all(Json::object({{"content", Json::array()},
                                                {"stop_reason", Json()},
                                                {"stop_sequence", Json()},
                                                {"usage", usage}}));
    return event("message_start",
                 Json::object({{"message", message.add_all(take_extra_fields())}}));
  }

  std::string end(std::span<const Choice> choices) override {
    std::string events = close_last();
    events += event("message_delta",
                    Json::object({{"delta", ending(choices[0])}}).add_all(figures(choices)));
    return events + event("message_stop", Json::object());
  }

  std::string error_event(const ApiError& error) const override {
    return "event: error\ndata: " + error_reply(error).body + "\n\n";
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
    Json members = Json::object({{"usage", usage}});
    // As in llama-server, a response that is not streamed has no `timings` unless the request sets
    // `timings_per_token`.
    if (stream || timings_per_token) members.add("timings", totals.timings());
    return members.add_all(take_extra_fields());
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
    return event("content_block_delta",
                 Json::object({{"index", index}, {"delta", delta}}).add_all(live_timings));
  }

  std::string close(const Block& /*block*/, size_t index) override {
    return event("content_block_stop", Json::object({{"index", index}}));
  }

  const std::string id_ = random_id("msg_");
};

}  // namespace

// Claude Code compacts its conversation when an error begins with "prompt is too long".
HttpResponse as_messages_error(HttpResponse response) {
  if (response.status < 400) return response;
  const Field error = parse_json_object(response.body)["error"];
  const int status = response.status;
  const bool is_too_long = error["code"].is("context_length_exceeded");
  const std::string type = is_too_long     ? "invalid_request_error"
                           : status == 503 ? "overloaded_error"
                           : status >= 500 ? "api_error"
                           : status == 413 ? "request_too_large"
                                           : error["type"].text();
  const char* opening = is_too_long ? "prompt is too long: " : "";
  const Json details =
      Json::object({{"type", type}, {"message", opening + error["message"].text()}});
  response.body = Json::object({{"type", "error"}, {"error", details}}).text();
  return response;
}

const Dialect kMessages{.read = read_as<MessagesWriter>,
                        .parse_conversation = parse_messages_request};

}  // namespace onebit::server
