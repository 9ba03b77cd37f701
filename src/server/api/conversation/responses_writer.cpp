// Writes the responses of OpenAI's /v1/responses.

#include <ctime>
#include <map>

#include "server/api/conversation/block_writer.h"
#include "server/api/conversation/fields.h"
#include "server/api/conversation/parsers.h"
#include "server/api/replies.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

class ResponsesWriter final : public BlockWriter {
 public:
  ResponsesWriter(const Field& body, const Service& chosen)
      : BlockWriter(body, chosen), origins_(read_tool_origins(body)) {
    if (body["background"].boolean() == true) unsupported(body["background"], ", except as false");
    if (body["top_logprobs"].integer(0, kMaxLogprobs) > 0)
      unsupported(body["top_logprobs"], " on this route");
    // The response echoes these two objects, which marks all their members as read. So the warnings
    // for their ignored members must be collected first.
    for (const char* name : {"reasoning", "text"}) {
      if (body[name].is_object()) warn_of_unread(body[name], warnings);
    }
    head_ = Json::object(
        {{"id", random_id("resp_")},
         {"object", "response"},
         {"created_at", std::time(nullptr)},
         {"model", service.options.name},
         {"store", false},
         {"parallel_tool_calls", body["parallel_tool_calls"].boolean().value_or(true)},
         {"tool_choice", body["tool_choice"] ? Json(body["tool_choice"]) : Json("auto")},
         {"tools", body["tools"] ? Json(body["tools"]) : Json::array()}});
    for (const char* name : {"instructions", "max_output_tokens", "temperature", "top_p",
                             "reasoning", "text", "metadata"}) {
      head_.add(name, body[name]);
    }
  }

  Json response_body(std::span<const Choice> choices) override {
    take(choices[0].events);
    return finished(choices);
  }

  // SSE comments do not reset Codex's idle timer, so the heartbeat is a real event.
  StreamKeepalive keepalive() const override {
    return {
        numbered("response.in_progress", Json::object({{"response", unfinished("in_progress")}})),
        error_event(stopping_error()), true};
  }

  std::string begin() override {
    const Json response = unfinished("in_progress");
    return numbered("response.created",
                    Json::object({{"response", Json(response).add_all(extra_fields)}})) +
           numbered("response.in_progress", Json::object({{"response", response}}));
  }

  std::string progress(int /*index*/, const Json& members) override {
    return numbered("response.in_progress",
                    Json::object({{"response", unfinished("in_progress")}}).add_all(members));
  }

  // Clients wait for response.completed, so it also ends a truncated answer, whose status is
  // "incomplete".
  std::string end(std::span<const Choice> choices) override {
    cut_short_ = choices[0].outcome.reason != FinishReason::kStop;
    const std::string events = close_last();
    return events +
           numbered("response.completed", Json::object({{"response", finished(choices)},
                                                        {"timings", Totals(choices).timings()}}));
  }

  std::string error_event(const ApiError& error) const override {
    const char* code = error.status >= 500 ? "server_error" : "invalid_prompt";
    const Json details =
        Json::object({{"code", error.code.empty() ? code : error.code}, {"message", error.what()}});
    return numbered("response.failed", Json::object({{"response", unfinished("failed", details)}}));
  }

 private:
  static std::string numbered(const char* type, const Json& members) {
    return event(type,
                 Json::object({{"sequence_number", Json::raw({kNumberMark})}}).add_all(members));
  }

  Json unfinished(const char* status, const Json& error = {}) const {
    return Json(head_).add_all(Json::object({{"status", status},
                                             {"error", error},
                                             {"incomplete_details", Json()},
                                             {"output", Json::array()},
                                             {"usage", Json()}}));
  }

  Json finished(std::span<const Choice> choices) {
    cut_short_ = choices[0].outcome.reason != FinishReason::kStop;
    Json output = Json::array();
    for (size_t i = 0; i < blocks_.size(); ++i) {
      if (!blocks_[i].cut) output.push(item(blocks_[i], final_status(i)));
    }
    const Totals totals(choices);
    const Json usage = Json::object(
        {{"input_tokens", totals.prompt},
         {"input_tokens_details",
          Json::object({{"cached_tokens", totals.cached}, {"cache_write_tokens", 0}})},
         {"output_tokens", totals.generated},
         {"output_tokens_details", Json::object({{"reasoning_tokens", totals.reasoning}})},
         {"total_tokens", totals.prompt + totals.generated}});
    const Json why = cut_short_ ? Json::object({{"reason", "max_output_tokens"}}) : Json();
    return Json(head_)
        .add_all(Json::object({{"status", cut_short_ ? "incomplete" : "completed"},
                               {"error", Json()},
                               {"incomplete_details", why},
                               {"output", output},
                               {"usage", usage},
                               {"timings", totals.timings()}}))
        .add_all(take_extra_fields());
  }

  std::string_view final_status(size_t index) const {
    const bool is_cut =
        cut_short_ && index + 1 == blocks_.size() && blocks_[index].kind != Block::Kind::kCall;
    return is_cut ? "incomplete" : "completed";
  }

  ToolOrigin origin(const Block& block) const {
    const auto found = origins_.find(block.name);
    return found != origins_.end() ? found->second : ToolOrigin{.name = block.name};
  }

  static std::string item_id(const Block& block) {
    return (block.kind == Block::Kind::kCall   ? "fc_"
            : block.kind == Block::Kind::kText ? "msg_"
                                               : "rs_") +
           block.id;
  }

  static Json part(const Block& block) {
    if (block.kind == Block::Kind::kReasoning)
      return Json::object({{"type", "reasoning_text"}, {"text", block.text}});
    return Json::object({{"type", "output_text"},
                         {"text", block.text},
                         {"annotations", Json::array()},
                         {"logprobs", Json::array()}});
  }

  Json item(const Block& block, std::string_view status) const {
    Json json = Json::object({{"id", item_id(block)}, {"status", status}});
    if (block.kind != Block::Kind::kCall) {
      json.add("content", status == "in_progress" ? Json::array() : Json::array({part(block)}));
      if (block.kind == Block::Kind::kText)
        return json.add("type", "message").add("role", "assistant");
      return json.add("type", "reasoning").add("summary", Json::array());
    }
    const ToolOrigin tool = origin(block);
    json.add("call_id", "call_" + block.id).add("name", tool.name);
    if (!tool.space.empty()) json.add("namespace", tool.space);
    if (tool.custom)
      return json.add("type", "custom_tool_call").add("input", custom_tool_input(block.text));
    return json.add("type", "function_call").add("arguments", block.text);
  }

  static Json place(const Block& block, size_t index) {
    Json json = Json::object({{"item_id", item_id(block)}, {"output_index", index}});
    if (block.kind != Block::Kind::kCall) json.add("content_index", 0);
    return json;
  }

  std::string open(const Block& block, size_t index) override {
    std::string events =
        numbered("response.output_item.added",
                 Json::object({{"output_index", index}, {"item", item(block, "in_progress")}}));
    if (block.kind == Block::Kind::kCall) return events;
    return events +
           numbered("response.content_part.added", place(block, index).add("part", part(block)));
  }

  std::string grow(const Block& block, size_t index, const std::string& text) override {
    Json json = place(block, index).add("delta", text).add_all(live_timings);
    if (block.kind == Block::Kind::kText)
      return numbered("response.output_text.delta", json.add("logprobs", Json::array()));
    if (block.kind == Block::Kind::kReasoning)
      return numbered("response.reasoning_text.delta", json);
    return origin(block).custom ? "" : numbered("response.function_call_arguments.delta", json);
  }

  // A truncated tool call gets no "done" events, because an agent runs every call that has them.
  std::string close(const Block& block, size_t index) override {
    if (block.cut) return {};
    const Json at = place(block, index);
    std::string events;
    if (block.kind != Block::Kind::kCall) {
      events = block.kind == Block::Kind::kText
                   ? numbered("response.output_text.done",
                              Json(at).add("text", block.text).add("logprobs", Json::array()))
                   : numbered("response.reasoning_text.done", Json(at).add("text", block.text));
      events += numbered("response.content_part.done", Json(at).add("part", part(block)));
    } else if (const ToolOrigin tool = origin(block); tool.custom) {
      events = numbered("response.custom_tool_call_input.delta",
                        Json(at).add("delta", custom_tool_input(block.text))) +
               numbered("response.custom_tool_call_input.done",
                        Json(at).add("input", custom_tool_input(block.text)));
    } else {
      events = numbered("response.function_call_arguments.done",
                        Json(at).add("name", tool.name).add("arguments", block.text));
    }
    return events + numbered("response.output_item.done",
                             Json::object({{"output_index", index},
                                           {"item", item(block, final_status(index))}}));
  }

  const std::map<std::string, ToolOrigin> origins_;
  Json head_;
  bool cut_short_ = false;
};

}  // namespace

const Dialect kResponses{.read = read_as<ResponsesWriter>,
                         .parse_conversation = parse_responses_request};

}  // namespace onebit::server
