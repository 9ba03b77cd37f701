#include "chat/reply_grammar.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "chat/reply_parser.h"
#include "grammar/gbnf.h"
#include "grammar/regex.h"
#include "tokenizer/utf8.h"

namespace onebit {
namespace {

using grammar::Automaton;
using grammar::kEnd;
using grammar::kNever;
using grammar::NodeId;
using grammar::Notation;
using grammar::Phrase;

constexpr std::string_view kAnyObject = R"({"type": "object"})";

// Above this many bytes of tool names, an automaton that knows each name is too large.
constexpr size_t kMaxNameBytes = 8192;

grammar::RangeSet ids_of(const MarkupTokens& tokens) {
  grammar::RangeSet ids;
  for (const auto& pair : tokens)
    ids.push_back({static_cast<uint32_t>(pair.first), static_cast<uint32_t>(pair.first)});
  return grammar::merged(std::move(ids));
}

// Texts that begin with `literal`, perhaps after white space.
Automaton beginning_with(std::string_view literal) {
  Automaton result = grammar::one_of({&literal, 1});
  const auto last = static_cast<uint32_t>(result.states.size() - 1);
  for (const grammar::Range& range : grammar::all_characters())
    result.states[last].add(range, last);
  const Automaton::Edge first = result.states[0].edges[0];
  result.states[0].edges.clear();
  for (const grammar::Range& range : grammar::set_of(kWhiteSpace)) result.states[0].add(range, 0);
  result.states[0].add(first.codes, first.to);
  return result;
}

struct ReplyRules {
  std::shared_ptr<const grammar::Grammar> grammar;
  NodeId whole = kNever;
  // The rule from the reasoning's closing tag on. Matching restarts here once the reasoning budget
  // is spent.
  NodeId from_closer = kNever;
};

class ReplyCompiler {
 public:
  ReplyCompiler(const ReplyPlan& plan, const ReplyRequirements& requirements,
                const Tokenizer& tokenizer, std::vector<std::string>& warnings)
      : plan_(plan), requirements_(requirements), tokenizer_(tokenizer), warnings_(warnings) {}

  ReplyRules run() {
    const NodeId calls = plan_.tools.empty() ? kNever : call_list();
    NodeId answer = kNever;
    if (requirements_.must_call) {
      answer = builder_.spaces(calls);
    } else if (plan_.formatted_answer) {
      answer = builder_.choice({formatted(), builder_.spaces(calls)});
    }
    const NodeId after_text = builder_.choice({kEnd, calls});
    const auto free_answer = [&](const Automaton& text) {
      return builder_.text_in(text, after_text);
    };
    const bool is_free = answer == kNever;
    const Automaton text = is_free ? content() : Automaton();
    if (is_free) answer = free_answer(text);
    if (plan_.opening == ReplyPlan::kNoReasoning) {
      answer = wrapped(answer, plan_.may_wrap_answer);
      return {builder_.finish(), answer};
    }

    const ReasoningMarkup& marks = plan_.reasoning;
    builder_.name_tokens(ids_of(tokens_of(marks)));
    NodeId after_closer = plan_.exact_answer ? builder_.text(kAnswerGap, answer) : answer;
    // If the budget ends the reasoning, an answer must follow.
    if (is_free && requirements_.budget) {
      const Automaton blank = grammar::run_of(grammar::set_of(kWhiteSpace));
      after_closer =
          builder_.choice({free_answer(grammar::difference(text, blank, builder_.steps())),
                           builder_.spaces(calls)});
    }
    const NodeId from_closer = builder_.phrase(marks.closer, wrapped(after_closer, true));
    NodeId whole = reasoning(from_closer);
    if (plan_.opening == ReplyPlan::kMayReason) {
      if (is_free && !has_token(marks.opener)) {
        answer = free_answer(
            grammar::difference(text, beginning_with(spell(marks.opener)), builder_.steps()));
      }
      const NodeId with_reasoning = requirements_.bans_reasoning
                                        ? kNever
                                        : builder_.spaces(builder_.phrase(marks.opener, whole));
      whole = builder_.choice({wrapped(answer, plan_.may_wrap_answer), with_reasoning});
    }
    return {builder_.finish(), whole, from_closer};
  }

 private:
  Automaton text_without(const std::vector<std::string>& texts) {
    const std::vector<std::string_view> views(texts.begin(), texts.end());
    return grammar::difference(grammar::any_text(), grammar::containing(views), builder_.steps());
  }

  // The rule `answer`, with or without the tags that some models put around an answer, such as
  // <response> and </response>. The opening tag is allowed only if `may_open`.
  NodeId wrapped(NodeId answer, bool may_open) {
    const ReasoningMarkup& marks = plan_.reasoning;
    if (plan_.exact_answer || requirements_.must_call) return answer;
    NodeId closed = answer;
    if (!marks.answer_close.empty()) {
      const NodeId close = builder_.phrase(marks.answer_close, builder_.spaces(kEnd));
      closed = builder_.call(answer, builder_.choice({kEnd, builder_.spaces(close)}));
    }
    const NodeId unopened = marks.closes_unopened() ? closed : answer;
    if (!may_open || marks.answer_open.empty()) return unopened;
    return builder_.choice({unopened, builder_.spaces(builder_.phrase(marks.answer_open, closed))});
  }

  // The texts that begin a tool call whose opening tag (such as <tool_call>) is left out.
  std::vector<std::string> unopened_starts() const {
    const std::string head(plan_.calls.format->unopened);
    std::vector<std::string> starts;
    size_t bytes = 0;
    for (const auto& [name, callable] : plan_.tools) {
      starts.push_back(head + name + spell(plan_.calls.middle).substr(0, 1));
      bytes += name.size();
    }
    return bytes > kMaxNameBytes ? std::vector{head} : starts;
  }

  // The DFA of answer text in which no tool call begins.
  Automaton content() {
    const CallMarkup& markup = plan_.calls;
    std::vector<std::string> starts;
    if (requirements_.tools.empty()) return grammar::any_text();
    builder_.name_tokens(ids_of(tokens_of(markup)));
    if (plan_.reads_unopened_calls()) starts = unopened_starts();
    if (!has_token(markup.opener)) starts.push_back(markup.opener[0].text);
    if (!markup.format->bare) return text_without(starts);
    // A call without an opener is recognized by its tool's name.
    std::string names;
    for (const Tool& tool : requirements_.tools) {
      names += names.empty() ? "" : "|";
      for (const char byte : tool.name) {
        if (std::ispunct(static_cast<uint8_t>(byte)) != 0) names += '\\';
        names += byte;
      }
    }
    std::string pattern = R"x(\{~("type"~:~"function"~,~)?"name"~:~"(@)"~,~"parameters"~:)x";
    for (size_t at = 0; (at = pattern.find('~', at)) != std::string::npos;)
      pattern.replace(at, 1, R"([ \t\r\n]*)");
    pattern.replace(pattern.find('@'), 1, names);
    const Automaton calls =
        grammar::compile_regex(pattern, grammar::RegexDialect::kBoth, builder_.steps());
    return grammar::difference(text_without(starts), calls, builder_.steps());
  }

  // The rule for reasoning: free text, which may contain tool call tokens, up to `from_closer`, the
  // rule that begins with the closing tag. The reply may end inside the reasoning only if the
  // request accepts an unconstrained call, since the parser takes a trailing call from there.
  NodeId reasoning(NodeId from_closer) {
    const Phrase& closer = plan_.reasoning.closer;
    const NodeId exits = builder_.choice({from_closer, kNever});
    const NodeId text = builder_.text_in(
        has_token(closer) ? grammar::any_text() : text_without({spell(closer)}), exits);
    if (!requirements_.tools.empty())
      builder_.add_branch(exits, builder_.tokens(ids_of(tokens_of(plan_.calls)), text));
    const bool is_lax = std::none_of(requirements_.tools.begin(), requirements_.tools.end(),
                                     [](const Tool& t) { return t.strict; });
    if (!plan_.tools.empty() && is_lax && !requirements_.must_call && !plan_.formatted_answer)
      builder_.add_branch(exits, kEnd);
    return text;
  }

  NodeId formatted() {
    const OutputFormat& format = requirements_.output;
    const bool is_grammar = format.kind == OutputFormat::Kind::kGrammar;
    try {
      if (is_grammar) {
        const NodeId root = grammar::add_gbnf(builder_, format.source, &tokenizer_);
        builder_.analyze();
        if (!builder_.grammar().nodes[root].can_end)
          fail(ErrorCode::kBadInput, "no text satisfies its rule 'root'");
        return root;
      }
      const grammar::CompiledSchema schema = grammar::add_schema(
          builder_, format.kind == OutputFormat::Kind::kJsonObject ? kAnyObject : format.source,
          {.strict = format.strict});
      for (const std::string& warning : schema.warnings)
        warnings_.push_back("the JSON schema: " + warning);
      return builder_.spaces(
          builder_.call(schema.rule, builder_.choice({kEnd, builder_.text("\n", kEnd)})));
    } catch (const Error& error) {
      fail(error.code(), "the {}: {}", is_grammar ? "grammar" : "JSON schema", error.what());
    }
  }

  NodeId any_arguments() {
    const Notation& notation = plan_.calls.notation;
    if (any_arguments_ != kNever) return any_arguments_;
    if (notation.kind != Notation::kTagged) {
      return any_arguments_ =
                 grammar::add_schema(builder_, kAnyObject, {.arguments = &notation}).rule;
    }
    any_arguments_ = builder_.choice({kEnd, kNever});
    const Automaton text = has_token(notation.value_close)
                               ? grammar::any_text()
                               : text_without({spell(notation.value_close)});
    const NodeId value = builder_.text_in(
        text, builder_.phrase(notation.value_close, builder_.spaces(any_arguments_)));
    const NodeId closed = builder_.choice({builder_.phrase(notation.key_close, value),
                                           notation.json_key_close.empty()
                                               ? kNever
                                               : builder_.phrase(notation.json_key_close, value)});
    const grammar::RangeSet in_keys = grammar::inverse(grammar::set_of("<>\"\n"));
    builder_.add_branch(any_arguments_,
                        builder_.phrase(notation.key_open,
                                        builder_.text_in(grammar::run_of(in_keys, false), closed)));
    return any_arguments_;
  }

  // The rule for a tool's arguments. A forced call follows as much of its schema as can be
  // enforced, even if the tool is not strict, since the model may not have meant to make it.
  NodeId arguments(const Tool& tool) {
    if (!tool.strict && !requirements_.must_call) return any_arguments();
    const std::string subject = fmt::format("the tool '{}': ", printable(tool.name));
    try {
      if (out_of_steps_ && !tool.strict)
        fail(ErrorCode::kUnsupported, "the tools before it took all the steps allowed");
      const grammar::CompiledSchema schema =
          grammar::add_schema(builder_, tool.parameters, {tool.strict, &plan_.calls.notation});
      for (const std::string& warning : schema.warnings) warnings_.push_back(subject + warning);
      return schema.rule;
    } catch (const Error& error) {
      if (tool.strict) fail(error.code(), "{}{}", subject, error.what());
      warnings_.push_back(fmt::format("{}its schema is not enforced: {}", subject, error.what()));
      if (builder_.steps().is_spent() && !std::exchange(out_of_steps_, true)) builder_.steps() = {};
      return any_arguments();
    }
  }

  // One or more tool calls, after which the reply ends.
  NodeId call_list() {
    const CallMarkup& markup = plan_.calls;
    const NodeId after =
        builder_.choice({builder_.phrase(markup.end, builder_.spaces(kEnd)), kNever});
    const NodeId tail = builder_.phrase(markup.tail, after);
    std::vector<NodeId> named;
    for (const Tool& tool : requirements_.tools) {
      if (!plan_.tools.contains(tool.name)) continue;
      named.push_back(builder_.text(
          tool.name, builder_.phrase(markup.middle, builder_.call(arguments(tool), tail))));
    }
    const NodeId call = builder_.phrase(markup.head, builder_.choice(std::move(named)));
    if (plan_.parallel_calls) builder_.add_branch(after, builder_.phrase(markup.between, call));
    const bool needs_opener = !markup.format->bare && !plan_.reads_unopened_calls();
    return builder_.choice({builder_.phrase(markup.opener, call), needs_opener ? kNever : call});
  }

  const ReplyPlan& plan_;
  const ReplyRequirements& requirements_;
  const Tokenizer& tokenizer_;
  std::vector<std::string>& warnings_;
  grammar::Builder builder_;
  NodeId any_arguments_ = kNever;
  bool out_of_steps_ = false;
};

// Applies the reply's grammar and any reasoning budget. It parses the reply to count reasoning
// tokens, and forces the closing tag (such as </think>) once they are spent. If `frees_answer`, it
// constrains nothing once the answer has begun.
class ReasoningConstraint final : public Constraint {
 public:
  ReasoningConstraint(std::unique_ptr<grammar::Matcher> matcher, NodeId from_closer,
                      const std::shared_ptr<const ReplyPlan>& plan, const Tokenizer& tokenizer,
                      std::optional<int> budget, bool frees_answer)
      : matcher_(std::move(matcher)),
        from_closer_(from_closer),
        parser_(plan, tokenizer),
        tokenizer_(tokenizer),
        budget_(budget),
        frees_answer_(frees_answer) {}

  std::span<const uint64_t> allowed() override {
    return is_free() ? std::span<const uint64_t>() : matcher_->allowed();
  }

  void accept(Token token) override {
    if (is_free()) return;
    matcher_->accept(token);
    if (parser_.has_answer() || tokenizer_.is_end(token)) return;
    if (budget_ && parser_.is_reasoning()) --*budget_;
    unfinished_ += tokenizer_.piece(token);
    const size_t whole = valid_prefix(unfinished_);
    parser_.push(token, std::string_view(unfinished_).substr(0, whole));
    unfinished_.erase(0, whole);
    if (budget_ && *budget_ <= 0 && parser_.is_reasoning() && unfinished_.empty()) {
      matcher_->restart(from_closer_);
      budget_.reset();
    }
  }

 private:
  bool is_free() const { return frees_answer_ && parser_.has_answer(); }

  std::unique_ptr<grammar::Matcher> matcher_;
  NodeId from_closer_;
  MarkupParser parser_;
  Tokenizer tokenizer_;
  std::optional<int> budget_;
  bool frees_answer_;
  std::string unfinished_;  // the bytes of an incomplete UTF-8 character
};

}  // namespace

std::shared_ptr<const grammar::TokenIndex> LazyTokenIndex::get() const {
  const std::lock_guard lock(mutex_);
  if (!index_) index_ = std::make_shared<const grammar::TokenIndex>(tokenizer_);
  return index_;
}

ConstraintFactory constrain_reply(const std::shared_ptr<const ReplyPlan>& plan,
                                  const ReplyRequirements& requirements,
                                  const LazyTokenIndex& index, std::vector<std::string>& warnings) {
  const bool frees_answer = requirements.tools.empty() && !plan->formatted_answer;
  const bool steers_reasoning = plan->opening != ReplyPlan::kNoReasoning &&
                                (requirements.budget || requirements.bans_reasoning);
  if (frees_answer && !steers_reasoning) return [] { return nullptr; };
  const ReplyRules rules = ReplyCompiler(*plan, requirements, index.tokenizer(), warnings).run();
  const std::string prefill(plan->formatted_answer && !requirements.must_call ? requirements.prefill
                                                                              : "");
  grammar::Recognizer check(rules.grammar);
  if (check.next(check.start(rules.whole), prefill) == grammar::Recognizer::kDead) {
    fail(ErrorCode::kBadInput,
         "the assistant's last message cannot be continued in the output format");
  }
  return [=, tokens = index.get(), tokenizer = index.tokenizer(),
          budget = requirements.budget]() -> std::unique_ptr<Constraint> {
    auto matcher = std::make_unique<grammar::Matcher>(rules.grammar, tokens, rules.whole, prefill);
    if (!steers_reasoning) return matcher;
    return std::make_unique<ReasoningConstraint>(std::move(matcher), rules.from_closer, plan,
                                                 tokenizer, budget, frees_answer);
  };
}

}  // namespace onebit
