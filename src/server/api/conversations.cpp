#include "server/api/conversations.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

bool is_image(const Field& part) { return part["type"].text().find("image") != std::string::npos; }

std::string read_part(const Field& part) {
  const Field type = part["type"];
  if (type.is("refusal")) return part["refusal"].text();
  if (!type.is("text") && !type.is("input_text") && !type.is("output_text")) refuse_part(part);
  return part["text"].text();
}

ToolChoice read_mode(const Field& mode) {
  if (!mode || mode.is("auto")) return ToolChoice::kAuto;
  if (mode.is("none")) return ToolChoice::kNever;
  if (!mode.is("required") && !mode.is("any"))
    mode.must_be("auto, none, required, or an object that names a tool");
  return ToolChoice::kRequired;
}

void keep_allowed(const Field& allowed, const std::function<std::string(const Field&)>& name_of,
                  std::vector<Tool>& tools) {
  std::set<std::string> unseen;
  for (const Field each : allowed) unseen.insert(name_of(each));
  std::erase_if(tools, [&](const Tool& tool) { return unseen.erase(tool.name) == 0; });
  if (!unseen.empty())
    allowed.must_be(fmt::format("among 'tools', which '{}' is not", printable(*unseen.begin())));
}

}  // namespace

void refuse_part(const Field& part) {
  const std::string field = part.path();
  throw ApiError(
      400,
      fmt::format("'{}' is {} of type '{}', but this server reads only text, even with --mmproj",
                  field, is_image(part) ? "an image" : "a part", printable(part["type"].text())),
      field, "unsupported_content");
}

void add_line(std::string& text, const std::string& line) {
  text += (text.empty() ? "" : "\n") + line;
}

std::string read_content(const Field& content) {
  if (content.is_string()) return content.text();
  if (content && !content.is_array()) content.must_be("a string or an array of parts");
  std::string text;
  for (const Field part : content) add_line(text, read_part(part));
  return text;
}

std::string read_result(const Field& content, Warnings& warnings) {
  if (!content.is_array()) return read_content(content);
  std::string text;
  for (const Field part : content) {
    if (is_image(part))
      warnings.emplace_back("an image in a tool's result is left out, and the model is told so");
    add_line(text, is_image(part) ? "[An image is left out here: you can read only text.]"
                   : part["type"].is("tool_reference") ? part["tool_name"].text()
                                                       : read_part(part));
  }
  return text;
}

Role read_role(const Field& role) {
  if (role.is("system") || role.is("developer")) return Role::kSystem;
  if (role.is("user")) return Role::kUser;
  if (role.is("assistant")) return Role::kAssistant;
  if (!role.is("tool") && !role.is("function"))
    role.must_be("system, developer, user, assistant or tool");
  return Role::kTool;
}

Tool read_tool(const Field& definition, const char* schema_key) {
  return {.name = definition["name"].text(),
          .description = definition["description"].string().value_or(""),
          .parameters = definition[schema_key].object_text(),
          .strict = definition["strict"].boolean().value_or(false)};
}

void read_tool_choice(const Field& body, const std::function<std::string(const Field&)>& name_of,
                      Conversation& conversation) {
  conversation.parallel_calls = body["parallel_tool_calls"].boolean().value_or(true);
  const Field choice = body["tool_choice"];
  if (!choice.is_object()) {
    conversation.tool_choice = read_mode(choice);
  } else if (choice["type"].is("allowed_tools")) {
    const Field allowed = choice["allowed_tools"] ? choice["allowed_tools"] : choice;
    conversation.tool_choice = read_mode(allowed["mode"]);
    keep_allowed(allowed["tools"], name_of, conversation.tools);
  } else {
    conversation.tool_choice = ToolChoice::kNamed;
    conversation.chosen_tool = name_of(choice);
  }
}

OutputFormat read_format(const Field& format) {
  const Field type = format["type"];
  if (!type || type.is("text")) return {};
  if (!type.is("json_object") && !type.is("json_schema"))
    type.must_be("text, json_object or json_schema");
  const Field holder = format["json_schema"] ? format["json_schema"] : format;
  const Field schema = holder["schema"];
  if (!schema && type.is("json_object")) return {.kind = OutputFormat::Kind::kJsonObject};
  if (!schema.is_object() && !schema.is_boolean()) schema.must_be("a JSON schema");
  return {OutputFormat::Kind::kJsonSchema, schema.dump(),
          holder["strict"].boolean().value_or(false)};
}

OutputFormat read_output(const Field& body) {
  OutputFormat format = read_format(body["response_format"]);
  const auto set = [&](const char* name, OutputFormat given) {
    if (format.kind != OutputFormat::Kind::kText)
      body[name].must_be("the request's only format of output");
    format = std::move(given);
  };
  if (const Field schema = body["json_schema"]) {
    set("json_schema", {OutputFormat::Kind::kJsonSchema, schema.object_text(), false});
  }
  if (const Field grammar = body["grammar"]; grammar && !grammar.text().empty()) {
    if (body["grammar_lazy"].boolean() == true)
      unsupported(body["grammar_lazy"], ", except as false");
    set("grammar", {OutputFormat::Kind::kGrammar, grammar.text()});
  }
  return format;
}

void read_extras(const Field& body, Conversation& conversation) {
  Thinking& thinking = conversation.thinking;
  const Field kwargs = body["chat_template_kwargs"];
  conversation.template_kwargs = kwargs.object_text();
  if (const std::optional<bool> enabled = kwargs["enable_thinking"].boolean())
    thinking.enabled = enabled;
  for (const char* name : {"thinking_budget_tokens", "reasoning_budget_tokens"}) {
    if (const std::optional<int64_t> budget = body[name].integer(-1, kMaxInt); budget >= 0)
      thinking.budget = budget;
  }
  const Field format = body["reasoning_format"];
  if (format && !format.is("none") && !format.is("auto") && !format.is("deepseek") &&
      !format.is("deepseek-legacy")) {
    format.must_be("none, auto, deepseek or deepseek-legacy");
  }
  if (format)
    conversation.split_reasoning =
        splits_reasoning(format.text(), body["stream"].boolean().value_or(false));
  conversation.add_generation_prompt = body["add_generation_prompt"].boolean().value_or(true);
}

bool splits_reasoning(std::string_view format, bool stream) {
  return format != "none" && !(format == "deepseek-legacy" && stream);
}

PreparedChat prepare(const Conversation& conversation, const Service& service) {
  if (!service.chat) throw ApiError(400, service.why_no_chat);
  if (conversation.output.kind != OutputFormat::Kind::kText ||
      service.options.output.kind == OutputFormat::Kind::kText) {
    return service.chat->prepare(conversation);
  }
  Conversation bound = conversation;
  bound.output = service.options.output;
  return service.chat->prepare(bound);
}

void set_conversation(const Conversation& conversation, const Service& service, Task& task,
                      Warnings& warnings) {
  size_t bytes = 0;  // but for the assistant's, of which a template may drop the reasoning
  for (const Turn& turn : conversation.turns)
    bytes += turn.role == Role::kAssistant ? 0 : turn.content.size();
  check_bytes(bytes, "messages", service);
  if (std::ssize(conversation.turns) > service.limits.context) {
    exceeds_context(conversation.turns.size(), "messages", "messages", service);
  }
  PreparedChat prepared = prepare(conversation, service);
  check_prompt(prepared.prompt.tokens, "messages", service);
  task.prompts = {std::move(prepared.prompt.tokens)};
  task.shown_tokens = std::move(prepared.shown_tokens);
  task.make_constraint = std::move(prepared.make_constraint);
  task.make_parser = std::move(prepared.make_parser);
  warnings.insert(warnings.end(), prepared.warnings.begin(), prepared.warnings.end());
}

}  // namespace onebit::server
