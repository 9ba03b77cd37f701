#include "tokenizer/corrections.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <string>
#include <utility>

#include "base/log.h"
#include "tokenizer/keys.h"
#include "tokenizer/vocabulary.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;

// The chat format that BitNet b1.58 2B-4T was fine-tuned with.
constexpr const char* kBitNetTemplate =
    "{{ bos_token }}{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] | trim }}<|eot_id|>"
    "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant: ' }}{% endif %}";

std::optional<int64_t> find_token(const Metadata& metadata, std::string_view spelling) {
  const MetaValue::Strings* tokens = metadata.strings(key::kTokens);
  if (tokens == nullptr) return std::nullopt;
  const auto found = std::ranges::find(*tokens, spelling);
  return found == tokens->end() ? std::nullopt : std::optional(found - tokens->begin());
}

// The token types, or null unless the file has exactly one for each token.
const MetaValue::Integers* token_types(const Metadata& metadata) {
  const MetaValue::Strings* tokens = metadata.strings(key::kTokens);
  const MetaValue::Integers* types = metadata.integers(key::kTypes);
  return tokens != nullptr && types != nullptr && types->size() == tokens->size() ? types : nullptr;
}

bool is_control_or_added(int64_t type) {
  return type == static_cast<int64_t>(TokenType::kControl) ||
         type == static_cast<int64_t>(TokenType::kAdded);
}

// Microsoft's BitNet converter writes no pre-tokenizer, no end-of-turn token, and a chat template
// that the model was not trained with.
void correct_bitnet_2b(Metadata& metadata) {
  if (metadata.string(key::kModel) != "gpt2") return;
  const bool lacks_pre_tokenizer = metadata.find(key::kPre) == nullptr;
  if (lacks_pre_tokenizer) {
    metadata.set(key::kPre, MetaValue::string("llama-bpe"));
    log_info(
        "correction: this BitNet file names no pre-tokenizer; using Llama 3's, as the original "
        "does");
  }

  const std::optional<int64_t> eot = find_token(metadata, "<|eot_id|>");
  if (!eot) return;
  if (metadata.integer(key::kEos) != eot && metadata.find(key::kEot) == nullptr) {
    metadata.set(key::kEot, MetaValue::u32(static_cast<uint32_t>(*eot)));
    log_info(fmt::format(
        "correction: this BitNet file names no end of turn; also stopping at <|eot_id|> ({})",
        *eot));
  }

  const std::string embedded = metadata.string(key::kChatTemplate).value_or("");
  const bool wrong = lacks_pre_tokenizer || embedded.find("BITNETAssistant") != std::string::npos;
  if (wrong && embedded != kBitNetTemplate) {
    metadata.set(key::kChatTemplate, MetaValue::string(kBitNetTemplate));
    log_info(
        "correction: this BitNet file lacks the original's chat template; using 'User: "
        "...<|eot_id|>Assistant: '");
  }
}

// Early Gemma 4 files say that no BOS is added, but the model was trained with one.
void correct_gemma4(Metadata& metadata) {
  const std::optional<int64_t> bos = metadata.integer(key::kBos);
  if (metadata.boolean(key::kAddBos) != false || !bos) return;
  const bool has_gemma_vocabulary =
      metadata.string(key::kModel) == "gemma4" || find_token(metadata, "<bos>") == bos;
  if (!has_gemma_vocabulary) return;
  metadata.set(key::kAddBos, MetaValue::boolean(true));
  log_info("correction: this Gemma 4 file asks for no BOS; adding it, as the model needs");
}

// Whether this is a Phi-3 file from llama.cpp's converter, which drops the rstrip flags of added
// tokens. A file with merges came from onebit's own converter, and has its true flags.
bool is_phi3_without_flags(const Metadata& metadata) {
  if (metadata.string(key::kModel) != "llama" || metadata.find(key::kMerges) != nullptr ||
      metadata.find(key::kStripRight) != nullptr) {
    return false;
  }
  std::string name = metadata.string("general.name").value_or("");
  std::erase_if(name, [](char c) { return c == '-' || c == '_' || c == ' '; });
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const bool is_phi3 =
      metadata.string("general.architecture") == "phi3" || name.find("phi3") != std::string::npos;
  return is_phi3 && find_token(metadata, "<|end|>") && token_types(metadata) != nullptr;
}

// Restores Phi-3's flags: its special tokens, "</s>" included, strip the whitespace after them.
void correct_phi3(Metadata& metadata) {
  const MetaValue::Strings& tokens = *metadata.strings(key::kTokens);
  MetaValue::Integers types = *token_types(metadata);
  MetaValue::Integers stripping;
  for (int64_t id = 0; id < std::ssize(tokens); ++id) {
    const std::string& text = tokens[id];
    if (text == "</s>") types[id] = static_cast<int64_t>(TokenType::kControl);
    const bool keeps_space = text == "<unk>" || text == "<s>" || text == "<|endoftext|>";
    if (is_control_or_added(types[id]) && !keeps_space) stripping.push_back(id);
  }
  metadata.set(key::kTypes, MetaValue::i32_array(std::move(types)));
  metadata.set(key::kStripRight, MetaValue::i32_array(std::move(stripping)));
  log_info("correction: Phi-3's special tokens strip the whitespace after them");
}

// Falcon3's tokenizer.json lists the newline and tab bytes among its added tokens, so converters
// type them as user-defined, and some write the raw byte for GPT-2's character. Either stops them
// from merging. This makes them normal tokens again.
void correct_falcon3(Metadata& metadata) {
  if (token_types(metadata) == nullptr) return;
  for (const char byte : {'\n', '\t'}) {
    const std::string spelled = spell_byte(byte);
    std::optional<int64_t> id = find_token(metadata, spelled);
    if (!id) id = find_token(metadata, {&byte, 1});
    if (!id || !is_control_or_added((*token_types(metadata))[*id])) continue;
    MetaValue::Strings tokens = *metadata.strings(key::kTokens);
    MetaValue::Integers types = *token_types(metadata);
    tokens[*id] = spelled;
    types[*id] = static_cast<int64_t>(TokenType::kNormal);
    metadata.set(key::kTokens, MetaValue::string_array(std::move(tokens)));
    metadata.set(key::kTypes, MetaValue::i32_array(std::move(types)));
    log_info(fmt::format("correction: Falcon's token {} is a byte, not an added token", *id));
  }
}

}  // namespace

// Llama 2's vocabulary is recognised by its size and its first three merged pieces.
bool ranks_space_runs_last(const MetaValue::Strings& tokens) {
  return tokens.size() >= 32000 && tokens[259] == "\u2581\u2581" && tokens[260] == "\u2581t" &&
         tokens[261] == "er";
}

void correct_known_faults(Metadata& metadata) {
  const std::optional<std::string> architecture = metadata.string("general.architecture");
  if (architecture == "bitnet-b1.58" || architecture == "bitnet-25") correct_bitnet_2b(metadata);
  if (architecture == "gemma4" || metadata.string(key::kModel) == "gemma4")
    correct_gemma4(metadata);
  if (is_phi3_without_flags(metadata)) correct_phi3(metadata);
  const std::optional<std::string> pre = metadata.string(key::kPre);
  if (pre == "falcon3" || pre == "falcon_e") correct_falcon3(metadata);
}

}  // namespace onebit
