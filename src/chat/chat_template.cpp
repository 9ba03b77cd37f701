#include "chat/chat_template.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "jinja/template.h"

namespace onebit {
namespace {

using Json = nlohmann::ordered_json;

// The roles that are trusted like the template's own text, since templates build control tokens
// such as '<|' + role + '|>'. Any other role stays plain text: "end" must not make <|end|>.
constexpr std::array<std::string_view, 9> kRoles = {"system",    "developer", "user",
                                                    "assistant", "tool",      "function",
                                                    "ipython",   "model",     "observation"};
constexpr std::array<std::string_view, 5> kReserved = {"messages", "tools", "add_generation_prompt",
                                                       "bos_token", "eos_token"};

bool is_known_role(std::string_view key, std::string_view text) {
  return key == "role" && std::ranges::find(kRoles, text) != kRoles.end();
}

// Copying JSON recurses, so its depth must be checked before any copy.
void check_depth(const Json& json, std::string_view name, int depth = 0) {
  if (depth > jinja::kMaxValueDepth) {
    fail(ErrorCode::kBadInput, "'{}' nests deeper than the limit of {}", name,
         jinja::kMaxValueDepth);
  }
  if (!json.is_structured()) return;
  for (const Json& item : json) check_depth(item, name, depth + 1);
}

// Removes a message's null fields, as transformers does, and gives its reasoning under both
// `thinking` and `reasoning_content`, since templates read either.
Json normalize_message(const Json& message, size_t index) {
  if (!message.is_object() || !message.contains("role") || !message["role"].is_string()) {
    fail(ErrorCode::kBadInput, "messages[{}] must be an object with a string 'role'", index);
  }
  const Json* reasoning = nullptr;
  for (const char* key : {"reasoning", "thinking", "reasoning_content"}) {
    if (const auto found = message.find(key); found != message.end() && !found->is_null())
      reasoning = &*found;
  }
  Json result = Json::object();
  if (reasoning != nullptr) result["thinking"] = *reasoning;
  for (const auto& [key, value] : message.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) result[key] = value;
  }
  if (reasoning != nullptr) result["reasoning_content"] = *reasoning;
  return result;
}

Json normalize_messages(const Json& messages, bool may_be_empty) {
  if (!messages.is_array() || (messages.empty() && !may_be_empty))
    fail(ErrorCode::kBadInput, "'messages' must be a non-empty array");
  check_depth(messages, "messages");
  Json result = Json::array();
  for (const Json& message : messages) result.push_back(normalize_message(message, result.size()));
  return result;
}

void add_kwargs(const Json& kwargs, std::vector<jinja::Variable>& variables) {
  if (kwargs.is_null()) return;
  if (!kwargs.is_object()) {
    fail(
        ErrorCode::kBadInput,
        R"(the chat template's kwargs must be a JSON object, such as {{"enable_thinking": false}})");
  }
  for (const auto& [name, value] : kwargs.get_ref<const Json::object_t&>()) {
    if (std::ranges::find(kReserved, name) != kReserved.end()) {
      fail(ErrorCode::kBadInput, "the chat template's kwargs cannot set '{}'", name);
    }
    variables.push_back({name, &value});
  }
}

std::string format_today(const char* format) {
  // Uses the Jinja interpreter's strftime_now, which is a portable local clock.
  return jinja::Template(fmt::format("{{{{ strftime_now('{}') }}}}", format)).render({}).text;
}

// The variables that llama-server gives a template and transformers does not.
Json llama_server_variables(const Json& tools, const Json& default_kwargs, const Json& kwargs) {
  bool preserves = true;
  for (const Json* given : {&default_kwargs, &kwargs}) {
    if (given->contains("preserve_reasoning")) preserves = given->at("preserve_reasoning") != false;
  }
  Json functions = Json::array();
  for (const Json& tool : tools) functions.push_back(tool.value("function", tool));
  return {{"date_string", format_today("%d %b %Y")},
          {"datetime", format_today("%b %d %Y")},
          {"functions",
           functions.empty() ? "" : functions.dump(2, ' ', false, Json::error_handler_t::replace)},
          {"preserve_reasoning", preserves},
          {"preserve_thinking", preserves},
          {"clear_thinking", !preserves},
          {"truncate_history_thinking", !preserves},
          {"drop_thinking", !preserves}};
}

// Renders the template. With no tools, its `tools` variable is None, since many templates would
// announce an empty list. If the template then fails on None, it is run again with an empty list.
jinja::Rendered run_template(const jinja::Template& source, std::vector<jinja::Variable> variables,
                             const Json& tools) {
  const jinja::RenderOptions options{.is_trusted = is_known_role, .assignable_items = true};
  const Json none;
  const Json empty_list = Json::array();
  variables.push_back({"tools", tools.empty() ? &none : &tools});
  try {
    return source.render(variables, options);
  } catch (const Error& error) {
    if (!tools.empty() || !std::string_view(error.what()).ends_with("got none")) throw;
    variables.back().value = &empty_list;
    return source.render(variables, options);
  }
}

void ensure_one_bos(std::vector<Token>& tokens, const Tokenizer& tokenizer) {
  const std::optional<Token> bos = tokenizer.bos();
  if (!bos) return;
  const auto rest = std::ranges::find_if(tokens, [&](Token token) { return token != *bos; });
  if (rest != tokens.begin()) {
    tokens.erase(tokens.begin() + 1, rest);
  } else if (tokenizer.adds_bos()) {
    tokens.insert(tokens.begin(), *bos);
  }
}

}  // namespace

struct ChatTemplate::State {
  State(std::string_view source, const Tokenizer& model_tokenizer)
      : tokenizer(model_tokenizer), main(source) {
    add_token("bos_token", tokenizer.bos());
    add_token("eos_token", tokenizer.eos());
  }

  void add_token(const char* name, std::optional<int64_t> id) {
    if (id && *id >= 0 && *id < tokenizer.size())
      special_tokens[name] = tokenizer.piece(static_cast<Token>(*id));
  }

  Tokenizer tokenizer;
  jinja::Template main;
  // The template for requests with tools. It is parsed on use, so an error in it spares plain chat.
  std::optional<std::string> tool_use;
  Json special_tokens = Json::object();
};

ChatTemplate ChatTemplate::from_metadata(const Metadata& metadata, const Tokenizer& tokenizer) {
  const std::optional<std::string> source = metadata.string("tokenizer.chat_template");
  if (!source || source->empty()) {
    fail(ErrorCode::kUnsupported,
         "this model has no chat template; use --raw to give it the prompt as it is, or "
         "--chat-template-file");
  }
  auto state = std::make_shared<State>(*source, tokenizer);
  state->tool_use = metadata.string("tokenizer.chat_template.tool_use");
  state->add_token("unk_token", metadata.integer("tokenizer.ggml.unknown_token_id"));
  state->add_token("pad_token", metadata.integer("tokenizer.ggml.padding_token_id"));
  return ChatTemplate(std::move(state));
}

ChatTemplate ChatTemplate::from_source(std::string_view source, const Tokenizer& tokenizer) {
  return ChatTemplate(std::make_shared<State>(source, tokenizer));
}

MarkedText ChatTemplate::render(const Json& messages, const Json& tools, const Json& kwargs,
                                const ChatOptions& options) const {
  if (!tools.is_null() && !(tools.is_array() && std::ranges::all_of(tools, &Json::is_object))) {
    fail(ErrorCode::kBadInput, "'tools' must be an array of objects");
  }
  check_depth(tools, "tools");
  const Json conversation = normalize_messages(messages, options.allows_no_messages);
  const Json none;
  const Json add_generation_prompt = options.add_generation_prompt;
  const Json enable_thinking = options.enable_thinking.value_or(false);
  const Json default_kwargs =
      options.kwargs.empty() ? none : Json::parse(options.kwargs, nullptr, false);

  std::vector<jinja::Variable> variables = {{"messages", &conversation},
                                            {"documents", &none},
                                            {"add_generation_prompt", &add_generation_prompt}};
  for (const auto& [name, value] : state_->special_tokens.get_ref<const Json::object_t&>()) {
    variables.push_back({name, &value, true});
  }
  const Json server_variables = llama_server_variables(tools, default_kwargs, kwargs);
  add_kwargs(server_variables, variables);
  add_kwargs(default_kwargs, variables);
  if (options.enable_thinking) variables.push_back({"enable_thinking", &enable_thinking});
  add_kwargs(kwargs, variables);

  const jinja::Template chosen =
      !tools.empty() && state_->tool_use ? jinja::Template(*state_->tool_use) : state_->main;
  jinja::Rendered rendered = run_template(chosen, std::move(variables), tools);
  if (rendered.text.empty()) fail(ErrorCode::kBadInput, "the chat template gave an empty prompt");

  std::vector<TextRange> ranges;
  ranges.reserve(rendered.untrusted.size());
  for (const jinja::Range& range : rendered.untrusted) ranges.push_back({range.begin, range.end});
  return {std::move(rendered.text), std::move(ranges)};
}

Prompt ChatTemplate::encode(MarkedText marked, size_t max_tokens) const {
  std::vector<Token> tokens =
      state_->tokenizer.encode_prompt(marked.text, marked.untrusted, false, max_tokens);
  ensure_one_bos(tokens, state_->tokenizer);
  return {std::move(marked.text), std::move(tokens)};
}

}  // namespace onebit
