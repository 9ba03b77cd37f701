#include "chat/markup.h"

#include <array>

namespace onebit {
namespace {

using grammar::Json;
using grammar::Notation;
using grammar::Phrase;
using grammar::PhrasePart;

constexpr std::string_view kJsonHead = R"({~"name"~: ")";
constexpr std::string_view kJsonMiddle = R"("~, "arguments"~: )";

constexpr CallFormat dsml(std::string_view opener, std::string_view end) {
  return {.name = "deepseek",
          .opener = opener,
          .head = "\n<｜DSML｜invoke name=\"",
          .middle = "\">\n",
          .tail = "</｜DSML｜invoke>",
          .end = end,
          .notation = Notation::kTagged,
          .key_open = "<｜DSML｜parameter name=\"",
          .key_close = R"(" string="true">)",
          .json_key_close = R"(" string="false">)",
          .value_close = "</｜DSML｜parameter>"};
}

constexpr std::array kCallFormats = {
    CallFormat{.name = "json",
               .opener = "<tool_call>",
               .head = "\n{~\"name\"~: \"",
               .middle = kJsonMiddle,
               .tail = "~}\n</tool_call>",
               .between = "\n<tool_call>"},
    CallFormat{.name = "qwen-xml",
               .opener = "<tool_call>",
               .head = "\n<function=",
               .middle = ">\n",
               .tail = "</function>\n</tool_call>",
               .between = "\n<tool_call>",
               .notation = Notation::kTagged,
               .key_open = "<parameter=",
               .key_close = ">",
               .value_close = "</parameter>",
               .padded = true},
    CallFormat{.name = "glm",
               .opener = "<tool_call>",
               .middle = "~",
               .tail = "</tool_call>",
               .between = "~<tool_call>",
               .notation = Notation::kTagged,
               .key_open = "<arg_key>",
               .key_close = "</arg_key>~<arg_value>",
               .value_close = "</arg_value>"},
    CallFormat{.name = "mistral",
               .opener = "[TOOL_CALLS]",
               .middle = "([CALL_ID]#)[ARGS]~",
               .between = "~[TOOL_CALLS]"},
    CallFormat{.name = "mistral-list",
               .opener = "[TOOL_CALLS]~[~",
               .head = kJsonHead,
               .middle = kJsonMiddle,
               .tail = R"((~, "id"~: "#")~})",
               .between = "~, ",
               .end = "~]"},
    CallFormat{.name = "gemma4",
               .opener = "<|tool_call>",
               .head = "call:",
               .tail = "<tool_call|>",
               .between = "~<|tool_call>",
               .notation = Notation::kBare,
               .value_close = R"(<|"|>)"},
    CallFormat{.name = "lfm2",
               .opener = "<|tool_call_start|>~[~",
               .between = "~, ",
               .end = "~]~<|tool_call_end|>",
               .notation = Notation::kPython,
               .sign = "List of tools: "},
    CallFormat{.name = "granite3",
               .opener = "<|tool_call|>~[~",
               .head = kJsonHead,
               .middle = kJsonMiddle,
               .tail = "~}",
               .between = "~, ",
               .end = "~]",
               .sign = "<|tool_call|>"},
    dsml("<｜DSML｜function_calls>", "\n</｜DSML｜function_calls>"),
    dsml("<｜DSML｜tool_calls>", "\n</｜DSML｜tool_calls>"),
    CallFormat{.name = "llama",
               .opener = "<|python_tag|>~",
               .head = R"x({~("type"~: "function"~, )"name"~: ")x",
               .middle = R"("~, "parameters"~: )",
               .tail = "~}",
               .between = "(~;) ",
               .bare = true},
};

constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kReasoningMarks = {
    {{"<|channel>thought", "<channel|>"},
     {"<seed:think>", "</seed:think>"},
     {"[THINK]", "[/THINK]"},
     {"<think>", "</think>"}}};

MarkupTokens tokens_in(std::initializer_list<const Phrase*> phrases) {
  MarkupTokens tokens;
  for (const Phrase* phrase : phrases) {
    for (const PhrasePart& part : *phrase) {
      if (part.kind == PhrasePart::kToken) tokens[part.token] = part.text;
    }
  }
  return tokens;
}

std::string in_python(const Json& value, bool top) {
  if (value.type == Json::kNull) return "None";
  if (value.type == Json::kBool) return value.truth ? "True" : "False";
  if (value.type < Json::kArray) return grammar::dump(value);
  const std::string_view brackets = top ? "()" : value.type == Json::kArray ? "[]" : "{}";
  std::string text(1, brackets[0]);
  for (size_t i = 0; i < value.items.size(); ++i) {
    if (i > 0) text += ", ";
    if (value.type == Json::kObject)
      text += top ? value.keys[i] + "=" : '"' + grammar::escape_json(value.keys[i]) + "\": ";
    text += in_python(value.items[i], false);
  }
  return text + brackets[1];
}

}  // namespace

std::span<const CallFormat> call_formats() { return kCallFormats; }

CallMarkup::CallMarkup(const CallFormat& call_format, const Tokenizer* tokenizer)
    : format(&call_format) {
  const auto phrase = [&](std::string_view pattern) {
    return grammar::parse_phrase(pattern, tokenizer);
  };
  opener = phrase(format->opener);
  head = phrase(format->head);
  middle = phrase(format->middle);
  tail = phrase(format->tail);
  between = phrase(format->between);
  end = phrase(format->end);
  notation = {.kind = format->notation,
              .key_open = phrase(format->key_open),
              .key_close = phrase(format->key_close),
              .json_key_close = phrase(format->json_key_close),
              .padded = format->padded};
  (format->notation == Notation::kBare ? notation.quote : notation.value_close) =
      phrase(format->value_close);
}

ReasoningMarkup::ReasoningMarkup(std::string_view template_source, const Tokenizer* tokenizer) {
  for (const auto& [open, close] : kReasoningMarks) {
    if (template_source.find(open) == std::string_view::npos &&
        template_source.find(close) == std::string_view::npos) {
      continue;
    }
    opener = grammar::parse_phrase(open, tokenizer);
    closer = grammar::parse_phrase(close, tokenizer);
    return;
  }
}

MarkupTokens tokens_of(const CallMarkup& markup) {
  const Notation& notation = markup.notation;
  return tokens_in({&markup.opener, &markup.head, &markup.middle, &markup.tail, &markup.between,
                    &markup.end, &notation.quote, &notation.key_open, &notation.key_close,
                    &notation.value_close});
}

MarkupTokens tokens_of(const ReasoningMarkup& markup) {
  return tokens_in({&markup.opener, &markup.closer});
}

std::string spell(const Phrase& phrase, std::string_view token_prefix) {
  std::string text;
  for (size_t i = 0; i < phrase.size(); i += 1 + phrase[i].parts) {
    if (phrase[i].kind == PhrasePart::kToken) text += token_prefix;
    text += phrase[i].text;
  }
  return text;
}

std::string spell_calls(const CallMarkup& markup, std::span<const ToolCall> calls,
                        std::string_view token_prefix) {
  std::string text;
  for (const ToolCall& call : calls) {
    const Json arguments =
        grammar::parse_json(call.arguments).value_or(Json{.type = Json::kObject});
    text += spell(text.empty() ? markup.opener : markup.between, token_prefix);
    text += spell(markup.head, token_prefix) + call.name + spell(markup.middle, token_prefix);
    text += markup.notation.kind == Notation::kPython ? in_python(arguments, true)
                                                      : grammar::dump(arguments);
    text += spell(markup.tail, token_prefix);
  }
  return text + spell(markup.end, token_prefix);
}

}  // namespace onebit
