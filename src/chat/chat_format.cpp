#include "chat/chat_format.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "chat/prompt_writer.h"
#include "chat/reply_grammar.h"
#include "chat/reply_parser.h"
#include "tokenizer/utf8.h"

namespace onebit {
namespace {

constexpr size_t kMaxTools = 4096;
constexpr size_t kLongestToolName = 256;

// With parameters that are a JSON object, and that list properties if they say nothing.
std::vector<Tool> checked_tools(const Conversation& conversation) {
  if (conversation.tools.size() > kMaxTools) {
    fail(ErrorCode::kBadInput, "'tools' has {} entries; the limit is {}", conversation.tools.size(),
         kMaxTools);
  }
  std::vector<Tool> tools = conversation.tools;
  std::set<std::string_view> names;
  for (Tool& tool : tools) {
    const std::string& name = tool.name;
    if (name.empty() || name.size() > kLongestToolName ||
        name.find_first_of(kNotInNames) != std::string::npos || valid_prefix(name) < name.size() ||
        grammar::escape_json(name) != name) {
      fail(ErrorCode::kBadInput,
           "the tool name '{}' must have 1 to {} bytes, and no spaces, quotes or brackets",
           printable(name), kLongestToolName);
    }
    if (!names.insert(name).second)
      fail(ErrorCode::kBadInput, "two tools are named '{}'", printable(name));
    std::string why = "it is no JSON object";
    const auto schema = grammar::parse_json(tool.parameters.empty() ? "{}" : tool.parameters, &why);
    if (!schema || schema->type != grammar::Json::kObject) {
      fail(ErrorCode::kBadInput, "the schema of the tool '{}': {}", printable(name), why);
    }
    if (schema->items.empty()) tool.parameters = R"({"type": "object", "properties": {}})";
  }
  if (conversation.tool_choice == ToolChoice::kNamed && !names.contains(conversation.chosen_tool)) {
    fail(ErrorCode::kBadInput, "'tool_choice' names '{}', which is not among the tools",
         printable(conversation.chosen_tool));
  }
  if (conversation.tool_choice == ToolChoice::kRequired && tools.empty()) {
    fail(ErrorCode::kBadInput, "'tool_choice' demands a call, but there are no tools");
  }
  return tools;
}

std::optional<size_t> effort_level(const std::string& effort) {
  if (effort.empty() || effort == "none") return std::nullopt;
  const size_t level = std::find(kEfforts.begin(), kEfforts.end(), effort) - kEfforts.begin();
  if (level < kEfforts.size()) return level;
  fail(ErrorCode::kBadInput,
       "the reasoning effort '{}' is not none, minimal, low, medium, high, xhigh or max",
       printable(effort));
}

std::optional<bool> switch_in(const std::string& kwargs) {
  const std::optional<grammar::Json> json = grammar::parse_json(kwargs);
  const grammar::Json* value = json ? json->find("enable_thinking") : nullptr;
  if (value == nullptr || value->type == grammar::Json::kNull) return std::nullopt;
  if (value->type != grammar::Json::kBool)
    fail(ErrorCode::kBadInput, "'enable_thinking' must be true or false");
  return value->truth;
}

std::optional<bool> switch_in(const Thinking& thinking) {
  if (thinking.budget == 0 || thinking.effort == "none") return false;
  return thinking.enabled || thinking.effort.empty() ? thinking.enabled : true;
}

// The request's kwargs count first, then its fields, and then the defaults in the opposite order.
Thinking settled_thinking(const Conversation& conversation, const ChatDefaults& defaults) {
  Thinking thinking = conversation.thinking;
  thinking.enabled = switch_in(conversation.template_kwargs);
  if (!thinking.enabled) thinking.enabled = switch_in(conversation.thinking);
  if (!thinking.enabled) thinking.enabled = switch_in(defaults.thinking);
  if (!thinking.enabled) thinking.enabled = switch_in(defaults.template_kwargs);
  if (thinking.effort.empty()) thinking.effort = defaults.thinking.effort;
  if (!thinking.budget) thinking.budget = defaults.thinking.budget;
  if (thinking.budget <= 0) thinking.budget.reset();
  return thinking;
}

// Whether the template's own text ends with `mark`.
bool ends_with(const MarkedText& prompt, const grammar::Phrase& mark) {
  const size_t begin = prompt.untrusted.empty() ? 0 : prompt.untrusted.back().end;
  const std::string_view own = std::string_view(prompt.text).substr(begin);
  return own.substr(0, own.find_last_not_of(kWhiteSpace) + 1).ends_with(spell(mark));
}

void append_untrusted(MarkedText& prompt, const std::string& text) {
  if (!text.empty())
    prompt.untrusted.push_back({prompt.text.size(), prompt.text.size() + text.size()});
  prompt.text += text;
}

// Ends the prompt as the request wants, and says where that leaves the model.
ReplyPlan::Opening open_reply(MarkedText& prompt, const ReasoningMarkup& marks, bool is_off,
                              const Turn* prefill) {
  auto opening = ReplyPlan::kNoReasoning;
  if (!marks.opener.empty() && !ends_with(prompt, marks.closer)) {
    opening = ends_with(prompt, marks.opener) ? ReplyPlan::kReasoning : ReplyPlan::kMayReason;
  }
  if (prefill != nullptr && !prefill->reasoning.empty() && opening != ReplyPlan::kNoReasoning) {
    if (opening == ReplyPlan::kMayReason) prompt.text += spell(marks.opener) + "\n";
    append_untrusted(prompt, prefill->reasoning);
    opening = ReplyPlan::kReasoning;
  }
  const bool has_content = prefill != nullptr && !prefill->content.empty();
  if (opening == ReplyPlan::kReasoning && (is_off || has_content)) {
    prompt.text += "\n" + spell(marks.closer) + std::string(kAnswerGap);
    opening = ReplyPlan::kNoReasoning;
  }
  if (!has_content) return opening;
  append_untrusted(prompt, prefill->content);
  return ReplyPlan::kNoReasoning;
}

void plan_calls(ReplyPlan& plan, const Conversation& conversation, const std::vector<Tool>& tools) {
  const bool is_named = conversation.tool_choice == ToolChoice::kNamed;
  plan.parallel_calls = conversation.parallel_calls && !is_named;
  grammar::Work work;
  for (const Tool& tool : tools) {
    if (conversation.tool_choice == ToolChoice::kNever ||
        (is_named && tool.name != conversation.chosen_tool))
      continue;
    const bool needs_types = plan.calls.notation.kind == grammar::Notation::kTagged;
    plan.tools[tool.name] =
        needs_types ? grammar::argument_types(tool.parameters, work) : grammar::ArgumentTypes();
  }
}

void plan_output(ReplyPlan& plan, const OutputFormat& format) {
  plan.bound_answer = format.kind != OutputFormat::Kind::kText;
  plan.exact_answer = format.kind == OutputFormat::Kind::kGrammar;
}

}  // namespace

struct ChatFormat::State {
  State(const Metadata& metadata, const Tokenizer& tokenizer, std::string_view given,
        const ChatDefaults& settings)
      : renderer(given.empty() ? ChatTemplate::from_metadata(metadata, tokenizer)
                               : ChatTemplate::from_source(given, tokenizer)),
        source(given.empty() ? metadata.string("tokenizer.chat_template").value_or("") : given),
        defaults(settings),
        reasoning(source, &tokenizer),
        writer(renderer,
               given.empty()
                   ? source + metadata.string("tokenizer.chat_template.tool_use").value_or("")
                   : source,
               tokenizer, defaults.template_kwargs),
        index(tokenizer) {
    effort_level(settled_thinking({}, defaults).effort);  // so that bad defaults fail at once
  }

  ChatTemplate renderer;
  std::string source;
  ChatDefaults defaults;
  ReasoningMarkup reasoning;
  PromptWriter writer;
  LazyTokenIndex index;
};

ChatFormat::ChatFormat(const Metadata& metadata, const Tokenizer& tokenizer,
                       std::string_view template_source, const ChatDefaults& defaults)
    : state_(std::make_shared<const State>(metadata, tokenizer, template_source, defaults)) {}

PreparedChat ChatFormat::prepare(const Conversation& conversation) const {
  const std::vector<Tool> tools = checked_tools(conversation);
  const Thinking thinking = settled_thinking(conversation, state_->defaults);
  const bool is_off = thinking.enabled == false;
  const std::optional<size_t> effort = effort_level(thinking.effort);
  std::vector<Turn> turns = conversation.turns;
  const Turn* prefill =
      conversation.prefill && !turns.empty() ? &conversation.turns.back() : nullptr;
  if (prefill != nullptr) {
    if (prefill->role != Role::kAssistant || !prefill->calls.empty()) {
      fail(ErrorCode::kBadInput, "only an assistant's message without tool calls can be continued");
    }
    turns.pop_back();
  }
  const bool opens_turn = conversation.add_generation_prompt || prefill != nullptr;
  PromptWriter::Written written = state_->writer.write(
      turns, tools,
      {opens_turn, thinking.enabled, is_off ? std::nullopt : effort, conversation.template_kwargs});

  const auto plan = std::make_shared<ReplyPlan>(ReplyPlan{*written.calls, state_->reasoning});
  plan->opening = open_reply(written.prompt, plan->reasoning, is_off, prefill);
  plan->split_reasoning = conversation.split_reasoning.value_or(state_->defaults.split_reasoning);
  plan_calls(*plan, conversation, tools);
  plan_output(*plan, conversation.output);

  PreparedChat prepared{.prompt = state_->renderer.encode(std::move(written.prompt))};
  if (!written.warning.empty()) prepared.warnings.push_back(written.warning);
  const ReplyDemands demands{
      .tools = tools,
      .must_call = conversation.tool_choice >= ToolChoice::kRequired,
      .output = conversation.output,
      .budget = thinking.budget,
      .bans_reasoning = is_off,
      .prefill = prefill != nullptr ? std::string_view(prefill->content) : ""};
  prepared.make_constraint = constrain_reply(plan, demands, state_->index, prepared.warnings);
  prepared.make_parser = [plan] { return std::make_unique<MarkupParser>(plan); };
  MarkupTokens shown = tokens_of(plan->reasoning);
  if (!plan->tools.empty()) shown.merge(tokens_of(plan->calls));
  for (const auto& pair : shown) prepared.shown_tokens.push_back(pair.first);
  return prepared;
}

const std::string& ChatFormat::source() const { return state_->source; }

std::string_view ChatFormat::call_format() const { return state_->writer.call_format(); }

bool ChatFormat::thinks() const { return !state_->reasoning.opener.empty(); }

struct OutputBinder::State : LazyTokenIndex {
  using LazyTokenIndex::LazyTokenIndex;
};

OutputBinder::OutputBinder(const Tokenizer& tokenizer)
    : state_(std::make_shared<const State>(tokenizer)) {}

PreparedChat OutputBinder::bind(const OutputFormat& format) const {
  const auto plan =
      std::make_shared<ReplyPlan>(ReplyPlan{{call_formats()[0], nullptr}, {"", nullptr}});
  plan_output(*plan, format);
  PreparedChat prepared;
  prepared.make_constraint = constrain_reply(plan, {.output = format}, *state_, prepared.warnings);
  return prepared;
}

}  // namespace onebit
