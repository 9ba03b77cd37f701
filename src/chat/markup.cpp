#include "chat/markup.h"

#include <algorithm>
#include <array>

namespace onebit {
namespace {

using grammar::Json;
using grammar::Notation;
using grammar::Phrase;
using grammar::PhrasePart;

constexpr std::string_view kJsonHead = R"({~"name"~: ")";
constexpr std::string_view kJsonMiddle = R"("~, "arguments"~: )";

// DeepSeek's DSML format, whose versions differ only in the outer tag.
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
               .tail = "</function>(\n</tool_call>)",
               .between = "\n(<tool_call>)",
               .notation = Notation::kTagged,
               .key_open = "<parameter=",
               .key_close = ">",
               .value_close = "</parameter>",
               .padded = true,
               .unopened = "<function="},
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
               .signature = "List of tools: "},
    CallFormat{.name = "granite3",
               .opener = "<|tool_call|>~[~",
               .head = kJsonHead,
               .middle = kJsonMiddle,
               .tail = "~}",
               .between = "~, ",
               .end = "~]",
               .signature = "<|tool_call|>"},
    dsml("<｜DSML｜function_calls>", "\n</｜DSML｜function_calls>"),
    dsml("<｜DSML｜tool_calls>", "\n</｜DSML｜tool_calls>"),
    CallFormat{.name = "minimax",
               .opener = "<minimax:tool_call>",
               .head = "\n<invoke name=\"",
               .middle = "\">\n",
               .tail = "</invoke>",
               .end = "\n</minimax:tool_call>",
               .notation = Notation::kTagged,
               .key_open = "<parameter name=\"",
               .key_close = "\">",
               .value_close = "</parameter>"},
    CallFormat{.name = "kimi",
               .opener = "<|tool_calls_section_begin|>",
               .head = "~<|tool_call_begin|>~functions.",
               .middle = ":#~<|tool_call_argument_begin|>~",
               .tail = "~<|tool_call_end|>",
               .end = "~<|tool_calls_section_end|>",
               .numbered = true},
    CallFormat{.name = "nemotron",
               .opener = "<TOOLCALL>~[~",
               .head = kJsonHead,
               .middle = kJsonMiddle,
               .tail = "~}",
               .between = "~, ",
               .end = "~]~</TOOLCALL>"},
    CallFormat{.name = "apriel",
               .opener = "<tool_calls>~[~",
               .head = kJsonHead,
               .middle = kJsonMiddle,
               .tail = R"((~, "id"~: "#")~})",
               .between = "~, ",
               .end = "~]~</tool_calls>"},
    CallFormat{.name = "firefunction",
               .opener = "functools[~",
               .head = kJsonHead,
               .middle = kJsonMiddle,
               .tail = "~}",
               .between = "~, ",
               .end = "~]"},
    CallFormat{.name = "llama",
               .opener = "<|python_tag|>~",
               .head = R"x({~("type"~: "function"~, )"name"~: ")x",
               .middle = R"("~, "parameters"~: )",
               .tail = "~}",
               .between = "(~;) ",
               .bare = true},
};

// The text of a ReasoningMarkup's tags, before they are matched against a vocabulary.
struct ReasoningFormat {
  std::string_view opener;
  std::string_view closer;
  std::string_view answer_open;
  std::string_view answer_close;
  // Text that identifies a template with this format. If empty, the opener or the closer does.
  std::string_view signature;
  bool wraps_only_when_thinking = false;
};

// If several formats match a template, the first is its default.
constexpr std::array kReasoningFormats = {
    ReasoningFormat{"<|channel>thought", "<channel|>"},  // Gemma 4
    ReasoningFormat{"<seed:think>", "</seed:think>"},
    ReasoningFormat{"[THINK]", "[/THINK]"},  // Mistral
    // Granite 3.3
    ReasoningFormat{"<think>", "</think>", "<response>", "</response>", "<response></response>",
                    true},
    ReasoningFormat{"<mm:think>", "</mm:think>"},                  // MiniMax M3
    ReasoningFormat{"<think:opensource>", "</think:opensource>"},  // Hunyuan 3
    ReasoningFormat{"<ifm|think>", "</ifm|think>"},  // K2 Horizon, with a tag for each effort
    ReasoningFormat{"<ifm|think_fast>", "</ifm|think_fast>"},
    ReasoningFormat{"<ifm|think_faster>", "</ifm|think_faster>"},
    // Apriel
    ReasoningFormat{"Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", "",
                    "[END FINAL RESPONSE]"},
    ReasoningFormat{"<|inner_prefix|>", "<|inner_suffix|>"},  // Apertus
    // Command R7B, and Cohere's later models
    ReasoningFormat{"<|START_THINKING|>", "<|END_THINKING|>", "<|START_TEXT|>", "<|END_TEXT|>",
                    "<|START_TEXT|>"},
    ReasoningFormat{"<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>",
                    "<|END_RESPONSE|>", "<|START_RESPONSE|>"},
    // gpt-oss
    ReasoningFormat{"<|channel|>analysis<|message|>",
                    "<|end|><|start|>assistant<|channel|>final<|message|>",
                    "<|channel|>final<|message|>"},
    // Kimi K3
    ReasoningFormat{"<|open|>think<|sep|>", "<|close|>think<|sep|>", "<|open|>response<|sep|>",
                    "<|close|>response<|sep|><|close|>message<|sep|>"},
    // Solar Open
    ReasoningFormat{"<|think|>", "<|end|><|begin|>assistant<|content|>", "<|content|>", "",
                    "<|begin|>assistant<|think|>"},
    // Muse
    ReasoningFormat{"to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>",
                    "to=user<|message|>"},
    // Inkling
    ReasoningFormat{"<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>",
                    "<|content_text|>", "<|end_message|>"},
    ReasoningFormat{"<think>", "</think>"},
    ReasoningFormat{.answer_open = "all\n", .signature = ">>>all"},  // Functionary 3.2
};

MarkupTokens tokens_in(std::initializer_list<const Phrase*> phrases) {
  MarkupTokens tokens;
  for (const Phrase* phrase : phrases) {
    for (const PhrasePart& part : *phrase) {
      if (part.kind == PhrasePart::kToken) tokens[part.token] = part.text;
    }
  }
  return tokens;
}

// Writes `value` as a Python literal, or as a call's keyword arguments if `top`.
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

bool ReasoningMarkup::closes_unopened() const {
  return answer_open.empty() || has_token(answer_close);
}

std::vector<ReasoningMarkup> find_reasoning_markups(std::string_view text,
                                                    const Tokenizer* tokenizer) {
  const auto holds = [&](std::string_view mark) {
    return text.find(mark) != std::string_view::npos;
  };
  const auto phrase = [&](std::string_view mark) {
    return grammar::literal_phrase(mark, tokenizer);
  };
  std::vector<ReasoningMarkup> found;
  for (const ReasoningFormat& format : kReasoningFormats) {
    if (format.signature.empty() ? holds(format.opener) || holds(format.closer)
                                 : holds(format.signature)) {
      found.push_back({phrase(format.opener), phrase(format.closer), phrase(format.answer_open),
                       phrase(format.answer_close), format.wraps_only_when_thinking});
    }
  }
  if (found.empty()) found.emplace_back();
  return found;
}

bool has_token(const Phrase& phrase) {
  return std::ranges::any_of(
      phrase, [](const PhrasePart& part) { return part.kind == PhrasePart::kToken; });
}

MarkupTokens tokens_of(const CallMarkup& markup) {
  const Notation& notation = markup.notation;
  return tokens_in({&markup.opener, &markup.head, &markup.middle, &markup.tail, &markup.between,
                    &markup.end, &notation.quote, &notation.key_open, &notation.key_close,
                    &notation.value_close});
}

MarkupTokens tokens_of(const ReasoningMarkup& markup) {
  return tokens_in({&markup.opener, &markup.closer, &markup.answer_open, &markup.answer_close});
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
