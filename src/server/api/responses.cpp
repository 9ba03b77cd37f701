// OpenAI's /v1/responses. Nothing is stored, so each request brings its whole conversation.

#include <map>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/blocks.h"
#include "server/api/conversations.h"
#include "server/api/replies.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

// A custom tool takes free text, which the model gives as the one argument of a function.
constexpr const char* kCustomParameters =
    R"({"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false})";

// A tool as the client knows it.
struct Origin {
  std::string space;
  std::string name;
  bool custom = false;
};

// The model sees one flat list of functions.
std::string flat_name(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
}

std::string name_of(const Field& item) {
  return flat_name(item["namespace"].string().value_or(""), item["name"].text());
}

struct Toolbox {
  std::vector<Tool> tools;
  std::map<std::string, Origin> origins;  // by flat name
  Warnings warnings;

  explicit Toolbox(const Field& given) {
    for (const Field tool : given) {
      if (tool["type"].is("namespace")) {
        for (const Field inner : tool["tools"]) add(inner, tool["name"].text());
      } else {
        add(tool, "");
      }
    }
  }

  void add(const Field& given, const std::string& space) {
    const std::string& type = given["type"].text();
    if (type != "function" && type != "custom") {
      return warnings.push_back(
          fmt::format("the hosted tool '{}' is skipped: this server runs none", printable(type)));
    }
    Tool& tool = tools.emplace_back(read_tool(given, "parameters"));
    const Origin origin{space, tool.name, type == "custom"};
    tool.name = flat_name(space, tool.name);
    if (!origins.emplace(tool.name, origin).second)
      given["name"].must_be("unlike that of every other tool");
    if (!origin.custom) return;
    tool.parameters = kCustomParameters;
    tool.strict = true;
    if (const Field grammar = given["format"]["definition"]) {
      add_line(tool.description, "The string `input` follows this grammar:\n" + grammar.text());
      warnings.push_back(
          fmt::format("the grammar of the tool '{}' is shown to the model, and not enforced",
                      printable(tool.name)));
    }
  }
};

std::string read_reasoning(const Field& item) {
  std::string text;
  for (const Field part : item[item["content"].size() > 0 ? "content" : "summary"])
    add_line(text, part["text"].text());
  return text;
}

// The assistant's items become a turn each, and are joined when the prompt is made.
void read_item(const Field& item, std::vector<Turn>& turns, Warnings& warnings) {
  const Field type = item["type"];
  if (!type || type.is("message")) {
    turns.push_back({read_role(item["role"]), read_content(item["content"])});
  } else if (type.is("reasoning")) {
    if (std::string text = read_reasoning(item); !text.empty()) {
      turns.push_back({.role = Role::kAssistant, .reasoning = std::move(text)});
    }
  } else if (type.is("function_call") || type.is("custom_tool_call")) {
    const std::string arguments = type.is("function_call")
                                      ? item["arguments"].text()
                                      : Json::object({{"input", item["input"].text()}}).text();
    turns.push_back(
        {.role = Role::kAssistant, .calls = {{item["call_id"].text(), name_of(item), arguments}}});
  } else if (type.is("function_call_output") || type.is("custom_tool_call_output")) {
    turns.push_back({.role = Role::kTool,
                     .content = read_result(item["output"], warnings),
                     .call_id = item["call_id"].text()});
  } else if (type.is("web_search_call") || type.is("image_generation_call")) {
    warnings.push_back(fmt::format("an item of type '{}' is skipped", type.text()));
  } else {
    unsupported(type, fmt::format(" as '{}'", printable(type.text())));
  }
}

Conversation parse_conversation(const Field& body, Warnings& warnings) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (body[name])
      unsupported(body[name], ", which stores nothing: send the whole conversation as 'input'");
  }
  Toolbox toolbox(body["tools"]);
  warnings.insert(warnings.end(), toolbox.warnings.begin(), toolbox.warnings.end());
  Conversation conversation{
      .tools = std::move(toolbox.tools),
      .thinking = {.effort = body["reasoning"]["effort"].string().value_or("")},
      .output = body["text"]["format"] ? read_format(body["text"]["format"]) : read_output(body)};
  if (std::string instructions = body["instructions"].string().value_or("");
      !instructions.empty()) {
    conversation.turns.push_back({Role::kSystem, std::move(instructions)});
  }
  if (const Field input = body["input"]; input.is_string()) {
    conversation.turns.push_back({Role::kUser, input.text()});
  } else {
    if (!input.is_array() || input.size() == 0)
      input.must_be("a string, or an array that is not empty");
    for (const Field item : input) read_item(item, conversation.turns, warnings);
  }
  read_tool_choice(body, name_of, conversation);
  read_extras(body, conversation);
  return conversation;
}

class ResponsesWording final : public BlockWording {
 public:
  ResponsesWording(const Field& body, const Service& chosen)
      : BlockWording(body, chosen), origins_(Toolbox(body["tools"]).origins) {
    if (body["background"].boolean() == true) unsupported(body["background"], ", except as false");
    if (body["top_logprobs"].integer(0, kMaxLogprobs) > 0)
      unsupported(body["top_logprobs"], " on this route");
    head_ = Json::object(
        {{"id", fresh_id("resp_")},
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

  Json whole(std::span<const Choice> choices) override {
    take(choices[0].events);
    return finished(choices);
  }

  // Codex counts no comment as a sign of life.
  StreamFillers fillers() const override {
    return {
        numbered("response.in_progress", Json::object({{"response", unfinished("in_progress")}})),
        failure(stopping_error()), true};
  }

  std::string begin() override {
    const Json response = unfinished("in_progress");
    return numbered("response.created",
                    Json::object({{"response", Json(response).add_all(notes)}})) +
           numbered("response.in_progress", Json::object({{"response", response}}));
  }

  // Clients wait for this event, so it also ends an answer that was cut short, whose status says
  // so.
  std::string end(std::span<const Choice> choices) override {
    cut_short_ = choices[0].outcome.reason != FinishReason::kStop;
    const std::string events = close_last();
    return events + numbered("response.completed", Json::object({{"response", finished(choices)}}));
  }

  std::string failure(const ApiError& error) const override {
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
        .add_all(take_notes());
  }

  std::string_view final_status(size_t index) const {
    const bool is_cut =
        cut_short_ && index + 1 == blocks_.size() && blocks_[index].kind != Block::Kind::kCall;
    return is_cut ? "incomplete" : "completed";
  }

  Origin origin(const Block& block) const {
    const auto found = origins_.find(block.name);
    return found != origins_.end() ? found->second : Origin{.name = block.name};
  }

  static std::string item_id(const Block& block) {
    return (block.kind == Block::Kind::kCall   ? "fc_"
            : block.kind == Block::Kind::kText ? "msg_"
                                               : "rs_") +
           block.id;
  }

  static std::string custom_input(const Block& block) {
    try {
      return Field::parse(block.text)["input"].text();
    } catch (const ApiError&) {
      return block.text;
    }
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
    const Origin tool = origin(block);
    json.add("call_id", "call_" + block.id).add("name", tool.name);
    if (!tool.space.empty()) json.add("namespace", tool.space);
    if (tool.custom) return json.add("type", "custom_tool_call").add("input", custom_input(block));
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
    Json json = place(block, index).add("delta", text);
    if (block.kind == Block::Kind::kText)
      return numbered("response.output_text.delta", json.add("logprobs", Json::array()));
    if (block.kind == Block::Kind::kReasoning)
      return numbered("response.reasoning_text.delta", json);
    return origin(block).custom ? "" : numbered("response.function_call_arguments.delta", json);
  }

  // An agent runs every call that is done, so one that was cut short never is.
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
    } else if (const Origin tool = origin(block); tool.custom) {
      events = numbered("response.custom_tool_call_input.delta",
                        Json(at).add("delta", custom_input(block))) +
               numbered("response.custom_tool_call_input.done",
                        Json(at).add("input", custom_input(block)));
    } else {
      events = numbered("response.function_call_arguments.done",
                        Json(at).add("name", tool.name).add("arguments", block.text));
    }
    return events + numbered("response.output_item.done",
                             Json::object({{"output_index", index},
                                           {"item", item(block, final_status(index))}}));
  }

  const std::map<std::string, Origin> origins_;
  Json head_;
  bool cut_short_ = false;
};

}  // namespace

const Dialect kResponses{.read = read_as<ResponsesWording>,
                         .parse_conversation = parse_conversation};

}  // namespace onebit::server
