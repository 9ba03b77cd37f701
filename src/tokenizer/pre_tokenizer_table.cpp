// The table of pre-tokenizers. Patterns are written exactly as in each family's tokenizer.json, so
// that an imported file's steps can be looked up here.

#include <algorithm>

#include "tokenizer/pre_tokenizer.h"

namespace onebit {
namespace {

using split_pattern::kDigit;
using split_pattern::kDigits;
using split_pattern::kGpt2;
using split_pattern::kPunctuation;

constexpr const char* kDeepSeekLetters =
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-"
    "\u02AF\u0370-\u0373"
    "\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5\u03F7-"
    "\u0481\u048A-\u052F"
    "\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-"
    "\u1D2B\u1D6B-\u1D77\u1D79-"
    "\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-"
    "\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-"
    "\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-"
    "\u1FEC\u1FF2-\u1FF4\u1FF6-"
    "\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-"
    "\u2134\u2139\u213C-"
    "\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-"
    "\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-"
    "\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-"
    "\uFF3A\uFF41-\uFF5A"
    "\U00010400-\U0001044F\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-"
    "\U00010CB2\U00010CC0-\U00010CF2"
    "\U000118A0-\U000118DF\U0001E900-\U0001E943]+";

std::vector<PreTokenizer> make_table() {
  const std::string contraction = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string word = contraction + "|" + lead + R"(\p{L}+)";
  const std::string rest = R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  const std::string llama3 = word + R"(|\p{N}{1,3})" + rest;
  const std::string qwen2 = word + R"(|\p{N})" + rest;
  const std::string qwen35 =
      contraction + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces;
  const std::string seed = word + R"(|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+)" + spaces;
  const std::string bailing =
      R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*)"
      R"(|\s*[\r\n]|\s+(?!\S)|\s+)";

  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const auto cased = [&](const std::string& suffix, const std::string& number) {
    return lead + upper + "*" + lower + "+" + suffix + "|" + lead + upper + "+" + lower + "*" +
           suffix + "|" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  const std::string tekken = cased("", kDigit);
  const std::string gpt4o = cased(contraction + "?", R"(\p{N}{1,3})");

  const std::string upper_not_han = split_pattern::kUpperNotHan;
  const std::string lower_not_han = split_pattern::kLowerNotHan;
  const std::string kimi = R"([\p{Han}]+|)" + lead + upper_not_han + "*" + lower_not_han + "+" +
                           contraction + "?|" + lead + upper_not_han + "+" + lower_not_han + "*" +
                           contraction + R"(?|\p{N}{1,3})" + rest;

  const std::string cjk = "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+";
  const std::string marks = "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+";
  const std::string deepseek3 = R"re([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+)re"
                                R"(|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" +
                                spaces;
  const std::string bloom = " ?[^(\\s|.,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C)]+";

  return {
      {.names = {"gpt-2", "phi-2", "gigachat", "jais", "trillion", "exaone4", "granite-docling",
                 "mellum", "a.x-4.0", "modern-bert", "roberta-bpe", "jina-v2-code"},
       .steps = {{kGpt2}}},
      {.names = {"olmo", "mpt"}, .steps = {{kGpt2}}, .nfc = true},
      {.names = {"smollm", "starcoder", "refact", "codeshell", "exaone", "minerva-7b", "mellum2"},
       .steps = {{kDigit}, {kGpt2}}},
      {.names = {"command-r"}, .steps = {{kDigit}, {kGpt2}}, .nfc = true},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon-h1", "lfm2", "midm-2.0",
                 "jina-v5-nano"},
       .steps = {{llama3}},
       .ignore_merges = true,
       .add_bos = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .steps = {{llama3}}},
      {.names = {"glm4", "glm5"}, .steps = {{llama3}}, .ignore_merges = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .steps = {{qwen2}}, .nfc = true},
      {.names = {"stablelm2", "hunyuan", "megrez", "solar-open", "grok-2", "kormo", "f2llmv2",
                 "domyn-edge"},
       .steps = {{qwen2}}},
      {.names = {"qwen35"}, .steps = {{qwen35}}, .nfc = true},
      {.names = {"minicpm5"},
       .steps = {{R"(\p{N}{1,3})"}, {word + R"(|\p{N}+)" + rest}},
       .ignore_merges = true},
      {.names = {"seed-coder"}, .steps = {{seed}}},
      {.names = {"bailingmoe", "bailingmoe2", "llada-moe"}, .steps = {{bailing}}},
      {.names = {"tekken", "pixtral", "nemotron-3.5-embed"},
       .steps = {{tekken}},
       .ignore_merges = true,
       .add_bos = true},
      {.names = {"gpt-4o", "llama4", "minimax-m2", "kanana2", "talkie"}, .steps = {{gpt4o}}},
      {.names = {"kimi-k2"}, .steps = {{kimi}}, .ignore_merges = true},
      {.names = {"deepseek-llm"},
       .steps = {{R"([\r\n])"}, {kDeepSeekLetters}, {marks}, {R"(\s+$)"}, {cjk}, {kDigit}}},
      {.names = {"deepseek-coder"},
       .steps = {{R"([\r\n])"}, {R"(\s?\p{L}+)"}, {R"(\s?\p{P}+)"}, {cjk}, {kDigit}}},
      {.names = {"deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"},
       .steps = {{R"(\p{N}{1,3})"}, {"[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+"}, {deepseek3}}},
      {.names = {"falcon"},
       .steps = {{kPunctuation}, {kGpt2}, {kDigits, true}, {"[0-9][0-9][0-9]", true}}},
      // These two differ from llama.cpp, which gives falcon3 Llama 3's regex. The sources are in
      // docs/reference/text.md.
      {.names = {"falcon3"}, .steps = {{kPunctuation}, {kGpt2}, {kDigit, true}}},
      {.names = {"falcon_e"}, .steps = {{kPunctuation}, {tekken}, {"[0-9]", true}}},
      {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .steps = {{bloom}}},
      {.names = {"viking"}, .steps = {{bloom}, {kDigit}}},
  };
}

// Writes CR and LF in a pattern as \r and \n, since tokenizer.json files use either form.
std::string escape_line_ends(std::string_view pattern) {
  std::string escaped;
  for (const char c : pattern) escaped += c == '\r' ? "\\r" : c == '\n' ? "\\n" : std::string(1, c);
  return escaped;
}

bool same_step(const SplitStep& ours, const SplitStep& theirs) {
  return ours.on_bytes == theirs.on_bytes && ours.pattern == escape_line_ends(theirs.pattern);
}

}  // namespace

std::span<const PreTokenizer> pre_tokenizers() {
  static const std::vector<PreTokenizer> table = make_table();
  return table;
}

const PreTokenizer* find_pre_tokenizer(std::string_view name) {
  for (const PreTokenizer& row : pre_tokenizers()) {
    if (std::find(row.names.begin(), row.names.end(), name) != row.names.end()) return &row;
  }
  return nullptr;
}

const PreTokenizer* find_pre_tokenizer(std::span<const SplitStep> steps, bool ignore_merges) {
  const PreTokenizer* found = nullptr;
  for (const PreTokenizer& row : pre_tokenizers()) {
    if (!std::equal(row.steps.begin(), row.steps.end(), steps.begin(), steps.end(), same_step))
      continue;
    if (row.ignore_merges == ignore_merges) return &row;
    if (found == nullptr) found = &row;
  }
  return found;
}

}  // namespace onebit
