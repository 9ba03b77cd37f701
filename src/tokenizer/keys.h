#pragma once

// The metadata that describes a tokenizer.

#include <cstdint>

namespace onebit::tokenizer_key {

constexpr const char* kModel = "tokenizer.ggml.model";
constexpr const char* kPre = "tokenizer.ggml.pre";
constexpr const char* kTokens = "tokenizer.ggml.tokens";
constexpr const char* kTypes = "tokenizer.ggml.token_type";
constexpr const char* kSegmentCount =
    "tokenizer.ggml.token_type_count";  // the model's, despite its name
constexpr const char* kScores = "tokenizer.ggml.scores";
constexpr const char* kMerges = "tokenizer.ggml.merges";
constexpr const char* kBos = "tokenizer.ggml.bos_token_id";
constexpr const char* kEos = "tokenizer.ggml.eos_token_id";
constexpr const char* kEot = "tokenizer.ggml.eot_token_id";
constexpr const char* kEom = "tokenizer.ggml.eom_token_id";
constexpr const char* kUnknown = "tokenizer.ggml.unknown_token_id";
constexpr const char* kPadding = "tokenizer.ggml.padding_token_id";
constexpr const char* kClass = "tokenizer.ggml.cls_token_id";
constexpr const char* kSeparator = "tokenizer.ggml.seperator_token_id";  // GGUF's spelling
constexpr const char* kAddSeparator =
    "tokenizer.ggml.add_sep_token";  // after the EOS of a pair's first text
constexpr const char* kAddBos = "tokenizer.ggml.add_bos_token";
constexpr const char* kAddEos = "tokenizer.ggml.add_eos_token";
constexpr const char* kAddSpacePrefix = "tokenizer.ggml.add_space_prefix";
constexpr const char* kPrependScheme = "tokenizer.ggml.metaspace.prepend_scheme";
constexpr const char* kNfc = "tokenizer.ggml.normalizer.nfc";
constexpr const char* kLowercase = "tokenizer.ggml.normalizer.lowercase";
constexpr const char* kStripAccents = "tokenizer.ggml.normalizer.strip_accents";
constexpr const char* kRemoveExtraSpaces = "tokenizer.ggml.remove_extra_whitespaces";
constexpr const char* kCharacterMap = "tokenizer.ggml.precompiled_charsmap";
constexpr const char* kSuppressed = "tokenizer.ggml.suppress_tokens";
constexpr const char* kChatTemplate = "tokenizer.chat_template";

// What a tokenizer.json says and GGUF has no key for. Other engines ignore these.
constexpr const char* kIgnoreMerges = "tokenizer.onebit.ignore_merges";
constexpr const char* kStripLeft = "tokenizer.onebit.lstrip_token_ids";
constexpr const char* kStripRight = "tokenizer.onebit.rstrip_token_ids";
constexpr const char* kSplitAtSpaces = "tokenizer.onebit.split_at_spaces";
constexpr const char* kKeepLastSpace = "tokenizer.onebit.keep_last_space";
constexpr const char* kEnds = "tokenizer.onebit.end_token_ids";

}  // namespace onebit::tokenizer_key

namespace onebit {

// GGUF's numbering.
enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kAdded, kUnused, kByte };

constexpr int64_t kMaxTokens = int64_t{1} << 22;

}  // namespace onebit
