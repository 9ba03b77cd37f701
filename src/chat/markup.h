#pragma once

// How each model family marks its tool calls and its reasoning. The parser, the grammar and the
// prompt all follow from one description.

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "grammar/schema.h"

namespace onebit {

// The syntax of one family's tool calls. The fields are patterns for
// grammar::parse_phrase, and the calls of a reply are:
//   opener head NAME middle ARGUMENTS tail { between head NAME middle ARGUMENTS tail } end
struct CallFormat {
  std::string_view name;
  std::string_view opener;
  std::string_view head;
  std::string_view middle;
  std::string_view tail;
  std::string_view between;
  std::string_view end;
  grammar::Notation::Kind notation = grammar::Notation::kJson;
  // This field and the next four delimit arguments that stand between tags, as in
  // grammar::Notation.
  std::string_view key_open;
  std::string_view key_close;
  std::string_view json_key_close;
  std::string_view value_close;  // in Notation::kBare, the delimiter of strings instead
  bool padded = false;
  bool bare = false;      // the model is trained to leave the opener out
  bool numbered = false;  // a colon and the call's number follow the name, and begin `middle`
  // How a call begins when the model forgets its opener, if that is a known habit.
  std::string_view unopened;
  // Text that identifies a template which lists tools for this format but cannot render a call.
  std::string_view signature;
};

// All known formats. The first is the one that the generic tool prompt asks for.
std::span<const CallFormat> call_formats();

// A CallFormat whose patterns are parsed against one model's special tokens.
struct CallMarkup {
  CallMarkup(const CallFormat& call_format, const Tokenizer* tokenizer);

  const CallFormat* format;
  grammar::Phrase opener, head, middle, tail, between, end;
  grammar::Notation notation;
};

// A reply is [opener REASONING closer] [answer_open] ANSWER [answer_close]. Any mark may be empty.
struct ReasoningMarkup {
  grammar::Phrase opener, closer, answer_open, answer_close;
  // The model writes answer_open only with thinking on. With it off, that text is ordinary content.
  bool wraps_only_when_thinking = false;

  // Whether answer_close is markup even in an answer that did not begin with answer_open.
  bool closes_unopened() const;
};

// The reasoning tags that a template uses, its default set first. `text` is the template's source
// plus some prompts rendered from it. A template without reasoning gets one entry, which is empty.
std::vector<ReasoningMarkup> find_reasoning_markups(std::string_view text,
                                                    const Tokenizer* tokenizer);

bool has_token(const grammar::Phrase& phrase);

// The special tokens in markup, with their spellings.
using MarkupTokens = std::map<Token, std::string>;
MarkupTokens tokens_of(const CallMarkup& markup);
MarkupTokens tokens_of(const ReasoningMarkup& markup);

// Writes `phrase` as text, without its optional groups, and with `token_prefix` before each special
// token.
std::string spell(const grammar::Phrase& phrase, std::string_view token_prefix = {});

// Writes calls in a JSON or Python format. Their arguments must be JSON objects.
std::string spell_calls(const CallMarkup& markup, std::span<const ToolCall> calls,
                        std::string_view token_prefix);

// How one request's reply is structured. The reply parser and the sampling constraint share it.
struct ReplyPlan {
  // Whether the reply starts after any reasoning, may open a reasoning block, or starts inside one.
  enum Opening { kNoReasoning, kMayReason, kReasoning };

  struct Callable {
    grammar::ArgumentTypes types;  // only for formats whose arguments stand between tags
    std::string strict_schema;     // empty unless the tool is strict
  };

  CallMarkup calls;
  ReasoningMarkup reasoning;
  Opening opening = kNoReasoning;
  // An answer with no reasoning before it may begin with the tag `reasoning.answer_open`.
  bool may_wrap_answer = false;
  bool split_reasoning = true;
  std::map<std::string, Callable, std::less<>> tools;  // those that may be called, by name
  bool parallel_calls = true;
  bool continues_answer = false;  // the prompt already holds the start of the answer
  // The request has an output format (JSON, a schema or a grammar). The answer is then either tool
  // calls or text in that format, inside which markup counts as plain text.
  bool formatted_answer = false;
  // The answer matches a GBNF grammar, so its white space is kept exactly. Only kAnswerGap, a blank
  // line, separates it from any reasoning.
  bool exact_answer = false;

  // Whether a tool call that lacks its opening tag is still recognised (see CallFormat::unopened).
  bool reads_unopened_calls() const {
    return !calls.format->unopened.empty() && !tools.empty() && !formatted_answer;
  }
};

constexpr std::string_view kAnswerGap = "\n\n";
constexpr std::string_view kWhiteSpace = " \t\r\n";
// Characters that end a tool's name.
constexpr std::string_view kNotInNames = " \t\r\n\"\\<>()[]{}\xFF";

}  // namespace onebit
