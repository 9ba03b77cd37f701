#include "chat/prompt_writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <utility>

#include "base/fail.h"
#include "chat/call_reader.h"
#include "chat/image_markers.h"
#include "chat/tracer.h"

namespace onebit {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kNotFound = std::string_view::npos;
constexpr size_t kHighestCommonEffort = 3;

// Converts to the JSON type that templates take, in linear time. Parsing straight into an
// ordered_json is quadratic in an object's keys.
Json converted(const grammar::Json& value) {
  if (value.type == grammar::Json::kString) return value.text;
  if (value.type < grammar::Json::kString) return Json::parse(grammar::dump(value));
  Json result = value.type == grammar::Json::kArray ? Json::array() : Json::object();
  for (size_t i = 0; i < value.items.size(); ++i) {
    if (result.is_array()) {
      result.push_back(converted(value.items[i]));
    } else if (value.find(value.keys[i]) == &value.items[i]) {
      if (result.empty()) result.get_ref<Json::object_t&>().reserve(value.items.size());
      result.get_ref<Json::object_t&>().emplace_back(value.keys[i], converted(value.items[i]));
    }
  }
  return result;
}

Json parsed(std::string_view text) {
  const std::optional<grammar::Json> value = grammar::parse_json(text);
  return value ? converted(*value) : Json(text);
}

// In a user's message, an image part goes before each marker that starts with `image_prefix`, so
// that the template lays out the message as it does for the model's own processor.
Json content_of(const Turn& turn, const TurnStyle& style, std::string_view image_prefix) {
  std::string text = turn.content.text();
  if (turn.role != Role::kUser || text.find(image_prefix) == kNotFound) image_prefix = {};
  if ((style.part_roles & role_bit(turn.role)) == 0 && image_prefix.empty()) return text;
  Json parts = Json::array();
  for (const ContentPart& part : turn.content.parts()) {
    for (const std::string_view piece : split_at_markers(part.text, image_prefix)) {
      if (!image_prefix.empty() && piece.starts_with(image_prefix))
        parts.push_back({{"type", "image"}});
      parts.push_back({{"type", "text"}, {"text", piece}});
    }
  }
  return parts;
}

Json messages_of(const std::vector<Turn>& turns, const TurnStyle& style,
                 std::string_view image_prefix) {
  constexpr std::array<const char*, 4> kRoles = {"system", "user", "assistant", "tool"};
  Json messages = Json::array();
  for (const Turn& turn : turns) {
    if (style.attached_results && turn.role == Role::kTool && !messages.empty() &&
        messages.back().contains("tool_calls")) {
      messages.back()["tool_responses"].push_back(
          {{"name", turn.name}, {"response", turn.content.text()}});
      continue;
    }
    Json message = {{"role", kRoles[static_cast<size_t>(turn.role)]},
                    {"content", content_of(turn, style, image_prefix)}};
    if (!turn.name.empty()) message["name"] = turn.name;
    if (!turn.reasoning.empty() || (style.needs_reasoning && turn.role == Role::kAssistant)) {
      message["reasoning_content"] = turn.reasoning;
      message["reasoning"] = turn.reasoning;
    }
    if (turn.role == Role::kTool) message["tool_call_id"] = turn.call_id;
    for (const ToolCall& call : turn.calls) {
      const Json function = {{"name", call.name}, {"arguments", parsed(call.arguments)}};
      message["tool_calls"].push_back(
          {{"id", call.id}, {"type", "function"}, {"function", function}});
    }
    messages.push_back(std::move(message));
  }
  return messages;
}

Json definitions_of(std::span<const Tool> tools) {
  Json list = Json::array();
  for (const Tool& tool : tools) {
    const Json function = {{"name", tool.name},
                           {"description", tool.description},
                           {"parameters", parsed(tool.parameters)}};
    list.push_back({{"type", "function"}, {"function", function}});
  }
  return list;
}

std::string random_word() {
  std::random_device device;
  return fmt::format("x{:08x}{:08x}{:08x}", device(), device(), device());
}

// --- Probe conversations

const Tool& probe_tool() {
  static const Tool tool{
      "probe_tool", "probe-description",
      R"({"type": "object", "properties": {"city": {"type": "string", "description": "A city"}},)"
      R"( "required": ["city"]})"};
  return tool;
}

std::vector<Turn> probe_turns(std::initializer_list<Role> roles) {
  std::vector<Turn> turns;
  for (const Role role : roles) turns.push_back({role, fmt::format("probe-{}", turns.size())});
  return turns;
}

// A probe conversation: a question, a message with `calls` tool calls, and their results.
std::vector<Turn> probe_exchange(int calls, std::string_view id = "probecal") {
  std::vector<Turn> turns = {{.content = "probe-question"}, {.role = Role::kAssistant}};
  for (int i = 0; i < calls; ++i) {
    turns[1].calls.push_back({fmt::format("{}{}", id, i), probe_tool().name,
                              fmt::format(R"({{"city": "probe-city-{}"}})", i)});
    turns.push_back({.role = Role::kTool, .content = fmt::format("probe-result-{}", i)});
  }
  return turns;
}

bool holds_probe_call(std::string_view text, const CallFormat& format) {
  const ReplyPlan plan{.calls = {format, nullptr}, .tools = {{probe_tool().name, {}}}};
  std::vector<ReplyEvent> events;
  CallReader reader(plan);
  reader.read(text, events);
  reader.finish(true, events);
  Reply reply;
  for (const ReplyEvent& event : events) reply.add(event);
  return reply.calls.size() == 1 &&
         parsed(reply.calls[0].arguments) == Json{{"city", "probe-city-0"}};
}

}  // namespace

PromptWriter::PromptWriter(const ChatTemplate& renderer, std::string_view source,
                           const Tokenizer& tokenizer, std::string default_kwargs)
    : renderer_(renderer),
      default_kwargs_(std::move(default_kwargs)),
      token_prefix_(random_word()),
      generic_(call_formats()[0], &tokenizer),
      calls_(generic_) {
  probe_messages();
  // Default kwargs that the template refuses should fail now, and not on the first request.
  if (!default_kwargs_.empty()) render({probe_turns({Role::kUser})}, style_, {});
  style_.native_documents = source.find("documents") != kNotFound;
  probe_images(source);
  probe_thinking(source);
  probe_efforts(source);
  probe_tools(source, tokenizer);
}

// Renders a probe conversation. Returns an empty string if the template raises an error.
std::string PromptWriter::probe(const std::vector<Turn>& turns, std::span<const Tool> tools,
                                const TurnStyle& style, const Settings& settings) const {
  try {
    return render({turns, tools}, style, settings).text;
  } catch (const Error&) {
    return {};
  }
}

// Whether the prompt has every call of a probe conversation, and every message in its order.
bool PromptWriter::shows(const std::vector<Turn>& turns, std::span<const Tool> tools,
                         const TurnStyle& style) const {
  const std::string text = probe(turns, tools, style, {});
  size_t at = 0;
  for (const Turn& turn : turns) {
    at = text.find(turn.content.text(), at);
    for (size_t i = 0; i < turn.calls.size(); ++i) {
      if (text.find(fmt::format("probe-city-{}", i)) == kNotFound) return false;
    }
  }
  return !text.empty() && at != kNotFound;
}

// Finds how the template takes each role's messages. Content is passed as a string, or as a list of
// parts if only that is rendered.
void PromptWriter::probe_messages() {
  using enum Role;
  const auto adopt_parts_if_needed = [&](std::initializer_list<Role> roles, Role role) {
    TurnStyle with_parts = style_;
    with_parts.part_roles |= role_bit(role);
    if (shows(probe_turns(roles), {}, style_)) return true;
    if (!shows(probe_turns(roles), {}, with_parts)) return false;
    style_ = with_parts;
    return true;
  };
  adopt_parts_if_needed({kUser}, kUser);
  if (!adopt_parts_if_needed({kUser, kAssistant, kUser}, kAssistant)) {
    style_.needs_reasoning = true;
    style_.needs_reasoning = shows(probe_turns({kUser, kAssistant, kUser}), {}, style_);
  }
  const bool keeps_first_system = adopt_parts_if_needed({kSystem, kUser}, kSystem);
  style_.keeps_late_system =
      shows(probe_turns({kSystem, kUser, kAssistant, kSystem, kUser}), {}, style_);
  style_.keeps_first_system = keeps_first_system;
}

void PromptWriter::probe_images(std::string_view source) {
  if (source.find("'image'") == kNotFound && source.find("\"image\"") == kNotFound) return;
  TurnStyle with_parts = style_;
  with_parts.part_roles |= role_bit(Role::kUser);
  takes_image_parts_ = shows(probe_turns({Role::kUser}), {}, with_parts);
}

void PromptWriter::probe_thinking(std::string_view source) {
  const std::vector<Turn> turns = probe_turns({Role::kUser});
  for (const std::string_view name : {"enable_thinking", "thinking"}) {
    if (source.find(name) == kNotFound) continue;
    thinking_variable_ = name;
    if (probe(turns, {}, style_, {.thinking = true}) !=
        probe(turns, {}, style_, {.thinking = false}))
      return;
  }
  thinking_variable_ = {};
}

// Maps each reasoning effort to the nearest supported one. An effort is supported if it renders
// without error and either the template's source names it, or it is low, medium or high and gives a
// prompt unlike that of every named effort.
void PromptWriter::probe_efforts(std::string_view source) {
  std::iota(efforts_.begin(), efforts_.end(), 0);
  if (source.find("reasoning_effort") == kNotFound) return;
  std::array<std::string, kEfforts.size()> prompts;
  std::vector<size_t> known;
  for (size_t level = 0; level < kEfforts.size(); ++level) {
    prompts[level] =
        probe(probe_turns({Role::kUser}), {}, style_, {.thinking = true, .effort = level});
    const bool is_named = source.find(fmt::format("'{}'", kEfforts[level])) != kNotFound ||
                          source.find(fmt::format("\"{}\"", kEfforts[level])) != kNotFound;
    if (is_named && !prompts[level].empty()) known.push_back(level);
  }
  const std::vector<size_t> named = known;
  for (size_t level = 1; level <= kHighestCommonEffort; ++level) {
    const auto is_alike = [&](size_t other) { return prompts[other] == prompts[level]; };
    if (!prompts[level].empty() && std::none_of(named.begin(), named.end(), is_alike))
      known.push_back(level);
  }
  for (size_t level = 0; level < kEfforts.size() && !known.empty(); ++level) {
    // Of two known efforts that are equally far, the higher wins.
    const auto distance = [&](size_t other) {
      return other >= level ? 2 * (other - level) : 2 * (level - other) + 1;
    };
    efforts_[level] = *std::min_element(
        known.begin(), known.end(), [&](size_t a, size_t b) { return distance(a) < distance(b); });
  }
}

// Finds the template's tool call format: the one whose parser reads back a call that the template
// rendered, or, if it renders no calls, the one whose signature is in its source.
void PromptWriter::probe_tools(std::string_view source, const Tokenizer& tokenizer) {
  std::string text = probe(probe_exchange(1), {&probe_tool(), 1}, style_, {});
  if (style_.part_roles != 0 && text.find("probe-result") == kNotFound) {
    style_.part_roles |= role_bit(Role::kTool);
    text = probe(probe_exchange(1), {&probe_tool(), 1}, style_, {});
  }
  const size_t question = text.find("probe-question");
  style_.tools = TurnStyle::kGeneric;
  if (question == kNotFound || text.find("probe-description") == kNotFound ||
      text.find("probe-result") == kNotFound)
    return;
  for (const CallFormat& format : call_formats()) {
    // Kimi's template shows a call's name only within its id.
    TurnStyle tried = style_;
    tried.tools = TurnStyle::kNative;
    tried.numbered_ids = format.numbered;
    const std::string shown =
        format.numbered ? probe(probe_exchange(1), {&probe_tool(), 1}, tried, {}) : text;
    const bool is_native = shown.size() > question &&
                           holds_probe_call(std::string_view(shown).substr(question), format);
    const bool is_announced = !format.signature.empty() &&
                              source.find(format.signature) != kNotFound &&
                              text.find("probe-city") == kNotFound;
    if (!is_native && !is_announced) continue;
    calls_ = CallMarkup(format, &tokenizer);
    style_.numbered_ids = format.numbered;
    style_.tools = is_native ? TurnStyle::kNative : TurnStyle::kWrittenCalls;
    shows_calls_without_tools_ = !is_native;
    if (is_native) probe_calls(source);
    return;
  }
}

void PromptWriter::probe_calls(std::string_view source) {
  const std::span<const Tool> tools(&probe_tool(), 1);
  style_.attached_results =
      source.find("'tool_responses'") != kNotFound &&
      probe(probe_exchange(1), tools, style_, {}).find("response:probe_tool") == kNotFound;
  style_.short_ids = !shows(probe_exchange(1, "call_of_any_length_"), tools, style_);
  style_.one_call_a_turn = !shows(probe_exchange(2), tools, style_);
  shows_calls_without_tools_ = shows(probe_exchange(1), {}, style_);

  std::vector<Turn> turns = probe_exchange(1);
  turns.insert(turns.begin(), {Role::kSystem, "probe-system"});
  keeps_system_with_tools_ = shows(turns, tools, style_);

  turns = probe_exchange(1);
  turns[1].content = "probe-prose";
  turns.insert(turns.end(), {{Role::kAssistant, "probe-answer"}, {Role::kUser, "probe-thanks"}});
  if (shows(turns, tools, style_)) return;
  style_.prose = TurnStyle::kApart;
  // Gemma's template cannot take the text as a message of its own: it would close the model's turn
  // after the text, and open none for the calls.
  if (calls_.format->name != "gemma4" && shows(turns, tools, style_)) return;
  style_.prose = TurnStyle::kAsReasoning;
  turns.resize(3);  // only the question, call and result, so that reasoning is kept
  if (!shows(turns, tools, style_)) style_.prose = TurnStyle::kInResult;
}

Json PromptWriter::variables(const Settings& settings) const {
  Json kwargs = settings.kwargs.empty() ? Json::object() : parsed(settings.kwargs);
  if (!kwargs.is_object()) return kwargs;  // ChatTemplate::render reports the error
  if (settings.effort) {
    kwargs.emplace("reasoning_effort", kEfforts[efforts_[*settings.effort]]);
    kwargs.emplace("reasoning_strength", kEfforts[efforts_[*settings.effort]]);
  }
  if (settings.thinking && thinking_variable_ == "thinking")
    kwargs.emplace("thinking", *settings.thinking);
  return kwargs;
}

// Removes each token_prefix_ from the prompt, and marks the special token after it as trusted.
// Otherwise call markup written into a message would be tokenized as plain text.
void PromptWriter::trust_own_tokens(MarkedText& marked, const CallMarkup& markup) const {
  if (marked.text.find(token_prefix_) == kNotFound) return;
  std::vector<bool> untrusted(marked.text.size());
  for (const TextRange& range : marked.untrusted) {
    std::fill(untrusted.begin() + range.begin, untrusted.begin() + range.end, true);
  }
  const MarkupTokens tokens = tokens_of(markup);
  const std::string_view text = marked.text;
  MarkedText result;
  for (size_t at = 0; at < text.size();) {
    if (text.substr(at).starts_with(token_prefix_)) {
      at += token_prefix_.size();
      for (const auto& [token, spelling] : tokens) {
        if (text.substr(at).starts_with(spelling))
          std::fill_n(untrusted.begin() + at, spelling.size(), false);
      }
      continue;
    }
    const size_t size = result.text.size();
    if (untrusted[at] && (result.untrusted.empty() || result.untrusted.back().end != size)) {
      result.untrusted.push_back({size, size});
    }
    if (untrusted[at]) ++result.untrusted.back().end;
    result.text += text[at++];
  }
  marked = std::move(result);
}

MarkedText PromptWriter::render(const PromptInput& input, const TurnStyle& style,
                                const Settings& settings) const {
  const bool is_generic = style.tools == TurnStyle::kGeneric;
  const CallMarkup& markup = is_generic ? generic_ : calls_;
  Json kwargs = variables(settings);
  if (style.native_documents && !input.documents.empty() && kwargs.is_object())
    kwargs["documents"] = parsed(input.documents);
  const Json messages = messages_of(arrange_turns(input, style, markup, token_prefix_), style,
                                    takes_image_parts_ ? settings.image_prefix : "");
  // As in llama-server, a template's enable_thinking is true unless thinking is turned off.
  MarkedText marked = renderer_.render(
      messages, is_generic ? Json() : definitions_of(input.tools), kwargs,
      {settings.add_generation_prompt, settings.thinking.value_or(true), default_kwargs_,
       /*allows_no_messages=*/true});
  trust_own_tokens(marked, markup);
  return marked;
}

std::string PromptWriter::sample_prompts() const {
  std::vector<Turn> turns = probe_turns({Role::kUser});
  const std::string opening = probe(turns, {}, style_, {});
  turns.push_back({Role::kAssistant, "probe-answer", "probe-reasoning"});
  return opening + probe(turns, {}, style_, {.add_generation_prompt = false});
}

// The ways to arrange the messages for the template, in the order to try them: from the most
// faithful to the one that asks least of the template.
std::vector<TurnStyle> PromptWriter::styles_for(const PromptInput& input) const {
  const bool uses_tools =
      !input.tools.empty() || std::ranges::any_of(input.turns, [](const Turn& turn) {
        return turn.role == Role::kTool || !turn.calls.empty();
      });
  TurnStyle style = style_;
  if (input.tools.empty() && !shows_calls_without_tools_) style.tools = TurnStyle::kGeneric;
  if (uses_tools && !keeps_system_with_tools_) style.keeps_first_system = false;
  std::vector<TurnStyle> styles = {style};
  style.alternating = true;
  styles.push_back(style);
  style.keeps_first_system = style.keeps_late_system = false;
  if (style != styles.back()) styles.push_back(style);
  if (uses_tools && style.tools != TurnStyle::kGeneric) {
    TurnStyle generic = styles[1];
    generic.tools = style.tools = TurnStyle::kGeneric;
    styles.push_back(generic);
    if (style != generic) styles.push_back(style);
  }
  return styles;
}

// Renders with the messages arranged in `style`. Throws if the template refuses them, or leaves out
// anything but a speaker's name, which is only a warning.
PromptWriter::Written PromptWriter::write_whole(const PromptInput& input, const Tracer& tracer,
                                                TurnStyle style, const Settings& settings) const {
  Written written{render(input, style, settings),
                  style.tools == TurnStyle::kGeneric ? &generic_ : &calls_};
  std::vector<Traced> missing;
  try {
    missing = tracer.missing(render(tracer.input(), style, settings).text);
  } catch (const Error&) {
    return written;  // the template refuses the traced copy but accepted the original
  }
  for (const Traced& traced : missing) {
    if (traced.kind == Traced::kDocument && std::exchange(style.native_documents, false))
      return write_whole(input, tracer, style, settings);
    if (traced.kind != Traced::kSpeakerName) {
      fail(ErrorCode::kUnsupported, "the chat template leaves {} out of the prompt",
           tracer.describe(traced));
    }
    written.warnings = {"a message's 'name' is ignored: the chat template does not show it"};
  }
  return written;
}

PromptWriter::Written PromptWriter::write(const PromptInput& input,
                                          const Settings& settings) const {
  const Tracer tracer(input);
  const std::vector<TurnStyle> styles = styles_for(input);
  std::optional<Error> first_failure;
  for (const TurnStyle& style : styles) {
    try {
      Written written = write_whole(input, tracer, style, settings);
      if (first_failure && style.tools != styles[0].tools) {
        written.warnings.push_back(
            fmt::format("the generic tool prompt is used, since the chat template failed: {}",
                        first_failure->what()));
      }
      return written;
    } catch (const Error& error) {
      if (!first_failure) first_failure = error;
    }
  }
  throw Error(*first_failure);
}

}  // namespace onebit
