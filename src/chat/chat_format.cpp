#include "chat/chat_format.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "chat/builtin_templates.h"
#include "chat/image_markers.h"
#include "chat/prompt_writer.h"
#include "chat/reply_grammar.h"
#include "chat/reply_parser.h"
#include "tokenizer/utf8.h"

namespace onebit {
namespace {

constexpr size_t kMaxTools = 4096;
constexpr size_t kLongestToolName = 256;

// Calls `visit(text, is_certain)` for each text in a conversation. A text is not certain to reach
// the prompt if templates may drop or shorten it, as they do old reasoning and tools' schemas.
template <class Visit>
void visit_texts(const Conversation& conversation, std::string_view reasoning_closer, Visit visit) {
  for (const Turn& turn : conversation.turns) {
    for (const ContentPart& part : turn.content.parts()) {
      const bool holds_reasoning = turn.role == Role::kAssistant && !reasoning_closer.empty() &&
                                   part.text.find(reasoning_closer) != std::string::npos;
      visit(part.text, !holds_reasoning);
    }
    for (const std::string* text : {&turn.reasoning, &turn.name, &turn.call_id})
      visit(*text, false);
    for (const ToolCall& call : turn.calls) {
      for (const std::string* text : {&call.id, &call.name, &call.arguments}) visit(*text, false);
    }
  }
  for (const Tool& tool : conversation.tools) {
    visit(tool.description, true);
    visit(tool.parameters, false);
  }
  visit(conversation.documents, false);
  visit(conversation.template_kwargs, false);
}

// Refuses a conversation that is far too long before it is rendered, which copies it several times.
void check_length(const Conversation& conversation, const Tokenizer& tokenizer,
                  std::string_view reasoning_closer, size_t max_tokens) {
  constexpr size_t kBytesPerToken = 8;      // a shorter conversation is cheap enough to render
  constexpr size_t kUncertainDiscount = 4;  // text that templates may drop counts for a quarter
  if (conversation.turns.size() > max_tokens) throw PromptTooLong(max_tokens);
  size_t bytes = 0;
  visit_texts(conversation, {}, [&](std::string_view text, bool) { bytes += text.size(); });
  if (bytes / kBytesPerToken <= max_tokens) return;
  size_t budget = max_tokens * kUncertainDiscount;
  visit_texts(conversation, reasoning_closer, [&](std::string_view text, bool is_certain) {
    if (text.empty()) return;
    const size_t weight = is_certain ? kUncertainDiscount : 1;
    const size_t cost = weight * tokenizer.encode(text, {.max_tokens = budget / weight}).size();
    if (cost > budget) throw PromptTooLong(max_tokens);
    budget -= cost;
  });
}

// Validates the tools, and replaces an empty schema with that of an object without properties.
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

std::optional<bool> thinking_setting(const std::string& kwargs) {
  const std::optional<grammar::Json> json = grammar::parse_json(kwargs);
  const grammar::Json* value = json ? json->find("enable_thinking") : nullptr;
  if (value == nullptr || value->type == grammar::Json::kNull) return std::nullopt;
  if (value->type != grammar::Json::kBool)
    fail(ErrorCode::kBadInput, "'enable_thinking' must be true or false");
  return value->truth;
}

std::optional<bool> thinking_setting(const Thinking& thinking) {
  if (thinking.budget == 0 || thinking.effort == "none") return false;
  return thinking.enabled || thinking.effort.empty() ? thinking.enabled : true;
}

// Merges the thinking settings. The precedence is: the request's template kwargs, its fields, the
// server's default fields, and its default kwargs.
Thinking resolve_thinking(const Conversation& conversation, const ChatDefaults& defaults) {
  Thinking thinking = conversation.thinking;
  thinking.enabled = thinking_setting(conversation.template_kwargs);
  if (!thinking.enabled) thinking.enabled = thinking_setting(conversation.thinking);
  if (!thinking.enabled) thinking.enabled = thinking_setting(defaults.thinking);
  if (!thinking.enabled) thinking.enabled = thinking_setting(defaults.template_kwargs);
  if (thinking.effort.empty()) thinking.effort = defaults.thinking.effort;
  if (!thinking.budget) thinking.budget = defaults.thinking.budget;
  if (thinking.budget <= 0) thinking.budget.reset();
  return thinking;
}

// Whether the prompt ends with `mark`, in the template's own text and not in a message.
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

// An assistant prefill: the start of the reply, which the request supplies and the model continues.
struct AssistantPrefill {
  std::optional<std::string> reasoning;
  bool closes_reasoning = false;
  std::string content;
};

// Splits a prefill into reasoning and content. Clients without reasoning fields put tags such as
// <think> in the content.
AssistantPrefill read_prefill(const Turn& turn, const ReasoningMarkup& marks) {
  AssistantPrefill prefill;
  for (const ContentPart& part : turn.content.parts())  // joined as llama-server joins them
    prefill.content += (prefill.content.empty() ? "" : "\n\n") + part.text;
  const std::string opener = spell(marks.opener);
  const std::string closer = spell(marks.closer);
  if (!turn.reasoning.empty()) prefill.reasoning = turn.reasoning;
  if (prefill.reasoning || opener.empty() || !prefill.content.starts_with(opener)) return prefill;
  Cursor cursor{std::string_view(prefill.content).substr(opener.size()), true};
  cursor.take_spaces();
  prefill.reasoning = cursor.take_before(closer);
  prefill.closes_reasoning = cursor.take(closer) == Match::kYes;
  cursor.take_spaces();
  prefill.content = std::string(cursor.rest);
  return prefill;
}

// Appends the assistant prefill to the prompt, and closes a reasoning block that the prompt leaves
// open if thinking is off or the prefill goes past it. Records in `plan` where the reply starts.
void append_answer_opening(MarkedText& prompt, const AssistantPrefill& prefill,
                           std::optional<bool> thinking, ReplyPlan& plan) {
  const ReasoningMarkup& marks = plan.reasoning;
  if (!marks.opener.empty() && !ends_with(prompt, marks.closer)) {
    plan.opening = ends_with(prompt, marks.opener) ? ReplyPlan::kReasoning : ReplyPlan::kMayReason;
  }
  if (prefill.reasoning && plan.opening != ReplyPlan::kNoReasoning) {
    if (plan.opening == ReplyPlan::kMayReason) prompt.text += spell(marks.opener) + "\n";
    append_untrusted(prompt, *prefill.reasoning);
    plan.opening = ReplyPlan::kReasoning;
  }
  plan.continues_answer = !prefill.content.empty();
  bool may_wrap = !marks.answer_open.empty() && !plan.exact_answer &&
                  (!marks.wraps_only_when_thinking || thinking == true);
  if (plan.opening == ReplyPlan::kReasoning &&
      (thinking == false || plan.continues_answer || prefill.closes_reasoning)) {
    const std::string closer = spell(marks.closer);
    prompt.text += "\n" + closer + std::string(kAnswerGap);
    plan.opening = ReplyPlan::kNoReasoning;
    // In some formats, such as gpt-oss's, the reasoning's closing tag includes the answer's opening
    // tag.
    may_wrap = may_wrap && !closer.ends_with(spell(marks.answer_open));
  }
  plan.may_wrap_answer = may_wrap && !plan.continues_answer;
  if (!plan.continues_answer) return;
  if (may_wrap && !marks.wraps_only_when_thinking) prompt.text += spell(marks.answer_open);
  append_untrusted(prompt, prefill.content);
  plan.opening = ReplyPlan::kNoReasoning;
}

void plan_calls(ReplyPlan& plan, const Conversation& conversation, const std::vector<Tool>& tools) {
  const bool is_named = conversation.tool_choice == ToolChoice::kNamed;
  plan.parallel_calls = conversation.parallel_calls && !is_named;
  grammar::StepBudget steps;
  for (const Tool& tool : tools) {
    if (conversation.tool_choice == ToolChoice::kNever ||
        (is_named && tool.name != conversation.chosen_tool))
      continue;
    const bool needs_types = plan.calls.notation.kind == grammar::Notation::kTagged;
    ReplyPlan::Callable& callable = plan.tools[tool.name];
    if (needs_types) callable.types = grammar::argument_types(tool.parameters, steps);
    if (tool.strict) callable.strict_schema = tool.parameters;
  }
}

void plan_output(ReplyPlan& plan, const OutputFormat& format) {
  plan.formatted_answer = format.kind != OutputFormat::Kind::kText;
  plan.exact_answer = format.kind == OutputFormat::Kind::kGrammar;
}

}  // namespace

PromptTooLong::PromptTooLong(size_t max_tokens)
    : Error(ErrorCode::kBadInput,
            fmt::format("the prompt is too long: it has more than {} tokens", max_tokens)) {}

struct ChatFormat::State {
  // `given` is Jinja source, or empty for the model's own template.
  State(const Metadata& metadata, const Tokenizer& tokenizer, const std::string& given,
        const ChatDefaults& settings)
      : renderer(given.empty() ? ChatTemplate::from_metadata(metadata, tokenizer)
                               : ChatTemplate::from_source(given, tokenizer)),
        source(given.empty() ? metadata.string("tokenizer.chat_template").value_or("") : given),
        defaults(settings),
        writer(renderer,
               given.empty()
                   ? source + metadata.string("tokenizer.chat_template.tool_use").value_or("")
                   : source,
               tokenizer, defaults.template_kwargs),
        reasoning_markups(find_reasoning_markups(source + writer.sample_prompts(), &tokenizer)),
        index(tokenizer) {
    effort_level(resolve_thinking({}, defaults).effort);  // so that bad defaults fail at once
  }

  // The reasoning tags whose opening tag ends the prompt, and otherwise the template's default
  // ones.
  const ReasoningMarkup& reasoning_after(const MarkedText& prompt) const {
    for (const ReasoningMarkup& markup : reasoning_markups) {
      if (!markup.opener.empty() && ends_with(prompt, markup.opener)) return markup;
    }
    return reasoning_markups[0];
  }

  ChatTemplate renderer;
  std::string source;
  ChatDefaults defaults;
  PromptWriter writer;
  std::vector<ReasoningMarkup> reasoning_markups;
  LazyTokenIndex index;
};

ChatFormat::ChatFormat(const Metadata& metadata, const Tokenizer& tokenizer,
                       std::string_view template_source, const ChatDefaults& defaults)
    : state_(std::make_shared<const State>(metadata, tokenizer, resolve_template(template_source),
                                           defaults)) {}

PreparedChat ChatFormat::prepare(const Conversation& given, size_t max_tokens) const {
  const Tokenizer& tokenizer = state_->index.tokenizer();
  check_length(given, tokenizer, spell(state_->reasoning_markups[0].closer), max_tokens);
  ImageMarkers markers;
  const std::optional<Conversation> marked = markers.insert(given);
  const Conversation& conversation = marked ? *marked : given;
  const std::vector<Tool> tools = checked_tools(conversation);
  const Thinking thinking = resolve_thinking(conversation, state_->defaults);
  const bool is_off = thinking.enabled == false;
  const std::optional<size_t> effort = effort_level(thinking.effort);
  std::span<const Turn> turns = conversation.turns;
  const bool has_prefill = conversation.prefill && !turns.empty();
  if (has_prefill) {
    if (turns.back().role != Role::kAssistant || !turns.back().calls.empty()) {
      fail(ErrorCode::kBadInput, "only an assistant's message without tool calls can be continued");
    }
    turns = turns.first(turns.size() - 1);
  }
  const Turn empty_request;  // templates need a message before the one that is continued
  if (has_prefill && turns.empty()) turns = {&empty_request, 1};
  PromptWriter::Written written = state_->writer.write(
      {turns, tools, conversation.documents},
      {conversation.add_generation_prompt || has_prefill, thinking.enabled,
       is_off ? std::nullopt : effort, conversation.template_kwargs, markers.prefix()});

  const auto plan = std::make_shared<ReplyPlan>(
      ReplyPlan{*written.calls, state_->reasoning_after(written.prompt)});
  plan->split_reasoning = conversation.split_reasoning.value_or(state_->defaults.split_reasoning);
  plan_calls(*plan, conversation, tools);
  plan_output(*plan, conversation.output);
  const AssistantPrefill prefill =
      has_prefill ? read_prefill(conversation.turns.back(), plan->reasoning) : AssistantPrefill();
  append_answer_opening(written.prompt, prefill, thinking.enabled, *plan);

  image::Files images = markers.expand(written.prompt, state_->defaults.images);
  PreparedChat prepared{.prompt = state_->renderer.encode(std::move(written.prompt), max_tokens),
                        .warnings = std::move(written.warnings)};
  prepared.prompt.images = std::move(images);
  if (prepared.prompt.tokens.size() > max_tokens) throw PromptTooLong(max_tokens);
  const ReplyRequirements requirements{
      .tools = tools,
      .must_call = conversation.tool_choice >= ToolChoice::kRequired,
      .output = conversation.output,
      .budget = thinking.budget,
      .bans_reasoning = is_off,
      .prefill = prefill.content};
  prepared.make_constraint = constrain_reply(plan, requirements, state_->index, prepared.warnings);
  prepared.make_parser = [plan, tokenizer] {
    return std::make_unique<MarkupParser>(plan, tokenizer);
  };
  MarkupTokens shown = tokens_of(plan->reasoning);
  if (!plan->tools.empty()) shown.merge(tokens_of(plan->calls));
  for (const auto& pair : shown) prepared.shown_tokens.push_back(pair.first);
  return prepared;
}

const std::string& ChatFormat::source() const { return state_->source; }

std::string_view ChatFormat::call_format() const { return state_->writer.call_format(); }

bool ChatFormat::thinks() const { return !state_->reasoning_markups[0].opener.empty(); }

struct OutputBinder::State : LazyTokenIndex {
  using LazyTokenIndex::LazyTokenIndex;
};

OutputBinder::OutputBinder(const Tokenizer& tokenizer)
    : state_(std::make_shared<const State>(tokenizer)) {}

PreparedChat OutputBinder::bind(const OutputFormat& format) const {
  const auto plan = std::make_shared<ReplyPlan>(ReplyPlan{{call_formats()[0], nullptr}});
  plan_output(*plan, format);
  PreparedChat prepared;
  prepared.make_constraint = constrain_reply(plan, {.output = format}, *state_, prepared.warnings);
  return prepared;
}

}  // namespace onebit
