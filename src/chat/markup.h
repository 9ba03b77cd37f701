#pragma once

// How each family of models marks its tool calls and its reasoning. One description serves the
// parser, the grammar and the prompt.

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "chat/conversation.h"
#include "grammar/schema.h"

namespace onebit {

// The fields are patterns, as for grammar::parse_phrase. A reply's calls are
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
  std::string_view key_open;  // these five as in grammar::Notation
  std::string_view key_close;
  std::string_view json_key_close;
  std::string_view value_close;  // or the quote
  bool padded = false;
  bool bare = false;  // the opener may be left out
  std::string_view
      sign;  // what a template holds that announces tools for this format but cannot show a call
};

// The first is the one that the generic prompt asks for.
std::span<const CallFormat> call_formats();

// A CallFormat in one model's tokens.
struct CallMarkup {
  CallMarkup(const CallFormat& call_format, const Tokenizer* tokenizer);

  const CallFormat* format;
  grammar::Phrase opener, head, middle, tail, between, end;
  grammar::Notation notation;
};

struct ReasoningMarkup {
  // Both are empty for a template that knows of no reasoning.
  ReasoningMarkup(std::string_view template_source, const Tokenizer* tokenizer);

  grammar::Phrase opener, closer;
};

// The special tokens in markup, with their spellings.
using MarkupTokens = std::map<Token, std::string>;
MarkupTokens tokens_of(const CallMarkup& markup);
MarkupTokens tokens_of(const ReasoningMarkup& markup);

// As it is usually written, with `token_prefix` before each special token.
std::string spell(const grammar::Phrase& phrase, std::string_view token_prefix = {});

// For a format in JSON or in Python's notation. The arguments are JSON objects.
std::string spell_calls(const CallMarkup& markup, std::span<const ToolCall> calls,
                        std::string_view token_prefix);

// What one request's parser and grammar agree on.
struct ReplyPlan {
  enum Opening { kNoReasoning, kMayReason, kReasoning };  // where the prompt leaves the model

  CallMarkup calls;
  ReasoningMarkup reasoning;
  Opening opening = kNoReasoning;
  bool split_reasoning = true;
  std::map<std::string, grammar::ArgumentTypes, std::less<>> tools;  // that may be called
  bool parallel_calls = true;
  bool bound_answer =
      false;  // the answer is calls or else follows a format, in which markup means nothing
  bool exact_answer =
      false;  // it is GBNF's, white space and all, and kAnswerGap parts it from the reasoning
};

constexpr std::string_view kAnswerGap = "\n\n";
constexpr std::string_view kWhiteSpace = " \t\r\n";
// These end a tool's name.
constexpr std::string_view kNotInNames = " \t\r\n\"\\<>()[]{}\xFF";

}  // namespace onebit
