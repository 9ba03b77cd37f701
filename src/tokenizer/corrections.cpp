#include "tokenizer/corrections.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.h"
#include "tokenizer/keys.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;

// The format in which BitNet b1.58 2B-4T was tuned.
constexpr const char* kBitNetTemplate =
    "{{ bos_token }}{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] | trim }}<|eot_id|>"
    "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant: ' }}{% endif %}";

// Microsoft's converter names no pre-tokenizer, knows only the end of a text, and embeds a template
// of its own.
void correct_bitnet_2b(Metadata& metadata) {
  if (metadata.string(key::kModel) != "gpt2") return;
  const bool from_that_converter = metadata.find(key::kPre) == nullptr;
  if (from_that_converter) {
    metadata.set(key::kPre, MetaValue::string("llama-bpe"));
    log_info(
        "correction: this BitNet file names no pre-tokenizer; using Llama 3's, as the original "
        "does");
  }

  const MetaValue::Strings* tokens = metadata.strings(key::kTokens);
  if (tokens == nullptr) return;
  const int64_t eot = std::find(tokens->begin(), tokens->end(), "<|eot_id|>") - tokens->begin();
  if (eot == std::ssize(*tokens)) return;
  if (metadata.integer(key::kEos) != eot && metadata.find(key::kEot) == nullptr) {
    metadata.set(key::kEot, MetaValue::u32(static_cast<uint32_t>(eot)));
    log_info(fmt::format(
        "correction: this BitNet file names no end of turn; also stopping at <|eot_id|> ({})",
        eot));
  }

  const std::string embedded = metadata.string(key::kChatTemplate).value_or("");
  const bool wrong = from_that_converter || embedded.find("BITNETAssistant") != std::string::npos;
  if (wrong && embedded != kBitNetTemplate) {
    metadata.set(key::kChatTemplate, MetaValue::string(kBitNetTemplate));
    log_info(
        "correction: this BitNet file lacks the original's chat template; using 'User: "
        "...<|eot_id|>Assistant: '");
  }
}

}  // namespace

void correct_known_faults(Metadata& metadata) {
  const std::optional<std::string> architecture = metadata.string("general.architecture");
  if (architecture == "bitnet-b1.58" || architecture == "bitnet-25") correct_bitnet_2b(metadata);
}

}  // namespace onebit
