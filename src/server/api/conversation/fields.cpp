#include "server/api/conversation/fields.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversation/history.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

constexpr const char* kCustomToolSchema =
    R"({"type":"object","properties":{"input":{"type":"string"}},"required":["input"],)"
    R"("additionalProperties":false})";

// vLLM's `documents`, as a JSON array of objects. A string stands for {"text": STRING}.
std::string read_documents(const Field& given) {
  Json documents = Json::array();
  for (const Field document : given) {
    if (!document.is_object() && !document.is_string()) document.must_be("an object or a string");
    documents.push(document.is_object() ? Json(document) : Json::object({{"text", document}}));
  }
  return given.size() > 0 ? documents.text() : "";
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
  for (const Field each : allowed) {
    accept_fields(each, {"type"});
    unseen.insert(name_of(each));
  }
  std::erase_if(tools, [&](const Tool& tool) { return unseen.erase(tool.name) == 0; });
  if (!unseen.empty())
    allowed.must_be(fmt::format("among 'tools', which '{}' is not", printable(*unseen.begin())));
}

}  // namespace

std::string read_content(const Field& content) {
  Warnings unused;
  Turn turn{.role = Role::kAssistant};
  HistoryReader(unused).read_content(content, turn);
  return turn.content.text();
}

Tool read_tool(const Field& definition, const char* schema_key) {
  // `defer_loading` and `eager_input_streaming` change nothing: every tool is always in the prompt,
  // and its arguments are always streamed.
  accept_fields(definition, {"type", "cache_control", "defer_loading", "eager_input_streaming"});
  return {.name = definition["name"].text(),
          .description = definition["description"].string().value_or(""),
          .parameters = definition[schema_key].object_text(),
          .strict = definition["strict"].boolean().value_or(false)};
}

void skip_hosted_tool(const Field& definition, Warnings& warnings) {
  for (const std::string& key : definition.keys()) accept_fields(definition, {key});
  warnings.push_back(fmt::format("the tool of type '{}' is skipped: only its provider can run it",
                                 printable(definition["type"].text())));
}

Tool read_custom_tool(const Field& definition, Warnings& warnings) {
  Tool tool = read_tool(definition, "parameters");
  tool.parameters = kCustomToolSchema;
  tool.strict = true;
  // Chat Completions nests the grammar one level deeper than Responses does.
  const Field format = definition["format"];
  const Field grammar = format["grammar"] ? format["grammar"] : format;
  accept_fields(format, {"type"});
  accept_fields(grammar, {"syntax"});
  if (const Field source = grammar["definition"]) {
    if (!tool.description.empty()) tool.description += '\n';
    tool.description += "The string `input` follows this grammar:\n" + source.text();
    warnings.push_back(
        fmt::format("the grammar of the tool '{}' is shown to the model, and not enforced",
                    printable(tool.name)));
  }
  return tool;
}

std::string custom_tool_arguments(const Field& input) {
  return Json::object({{"input", input.text()}}).text();
}

std::string custom_tool_input(const std::string& arguments) {
  try {
    return parse_json_object(arguments)["input"].text();
  } catch (const ApiError&) {
    return arguments;
  }
}

void read_tool_choice(const Field& body, const std::function<std::string(const Field&)>& name_of,
                      Conversation& conversation) {
  conversation.parallel_calls = body["parallel_tool_calls"].boolean().value_or(true);
  const Field choice = body["tool_choice"];
  if (choice.is_object()) accept_fields(choice, {"type"});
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
  const Field holder = format["json_schema"] ? format["json_schema"] : format;
  const Field schema = holder["schema"];
  if (type && !type.is("text") && !type.is("json_object") && !type.is("json_schema"))
    type.must_be("text, json_object or json_schema");
  const bool gives_schema = schema || format["json_schema"];
  if (type.is("text") && gives_schema) type.must_be("json_schema where a schema is given");
  if (!gives_schema && !type.is("json_schema"))
    return {.kind = type.is("json_object") ? OutputFormat::Kind::kJsonObject
                                           : OutputFormat::Kind::kText};
  if (!schema.is_object() && !schema.is_boolean()) schema.must_be("a JSON schema");
  accept_fields(holder, {"name"});
  const bool strict =
      holder["strict"].boolean().value_or(format["strict"].boolean().value_or(false));
  return {OutputFormat::Kind::kJsonSchema, schema.dump(), strict};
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
  if (const Field source = body["chat_template"])
    unsupported(source, ": start the server with --chat-template or --chat-template-file");
  conversation.documents = read_documents(body["documents"]);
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

}  // namespace onebit::server
