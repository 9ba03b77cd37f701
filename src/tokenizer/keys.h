#pragma once

// The GGUF metadata keys that describe a tokenizer.

#include <cstdint>

namespace onebit::tokenizer_key {

constexpr const char* kModel = "tokenizer.ggml.model";
constexpr const char* kPre = "tokenizer.ggml.pre";
constexpr const char* kTokens = "tokenizer.ggml.tokens";
constexpr const char* kTypes = "tokenizer.ggml.token_type";
// The number of BERT token types (segments). It describes the model, so --tokenizer keeps it.
constexpr const char* kSegmentCount = "tokenizer.ggml.token_type_count";
constexpr const char* kScores = "tokenizer.ggml.scores";
constexpr const char* kMerges = "tokenizer.ggml.merges";
constexpr const char* kBos = "tokenizer.ggml.bos_token_id";
constexpr const char* kEos = "tokenizer.ggml.eos_token_id";
constexpr const char* kEosList = "tokenizer.ggml.eos_token_ids";  // written by Ollama
constexpr const char* kEot = "tokenizer.ggml.eot_token_id";
constexpr const char* kEom = "tokenizer.ggml.eom_token_id";
constexpr const char* kFimPadding = "tokenizer.ggml.fim_pad_token_id";
constexpr const char* kFimRepository = "tokenizer.ggml.fim_rep_token_id";
constexpr const char* kFimSeparator = "tokenizer.ggml.fim_sep_token_id";
constexpr const char* kUnknown = "tokenizer.ggml.unknown_token_id";
constexpr const char* kPadding = "tokenizer.ggml.padding_token_id";
constexpr const char* kClass = "tokenizer.ggml.cls_token_id";
constexpr const char* kSeparator = "tokenizer.ggml.seperator_token_id";  // misspelled in GGUF
// In a cross-encoder's input: whether a second separator follows the EOS of the first text.
constexpr const char* kAddSeparator = "tokenizer.ggml.add_sep_token";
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
// A named template has the key kChatTemplate + "." + name, and kChatTemplateNames lists the names.
constexpr const char* kChatTemplate = "tokenizer.chat_template";
constexpr const char* kChatTemplateNames = "tokenizer.chat_templates";

// onebit's own keys, for settings of a tokenizer.json that GGUF has no key for. Other engines
// ignore them.
constexpr const char* kIgnoreMerges = "tokenizer.onebit.ignore_merges";
constexpr const char* kEnds = "tokenizer.onebit.end_token_ids";
// The ids of the added tokens that have each flag of AddedToken.
constexpr const char* kStripLeft = "tokenizer.onebit.lstrip_token_ids";
constexpr const char* kStripRight = "tokenizer.onebit.rstrip_token_ids";
constexpr const char* kNormalized = "tokenizer.onebit.normalized_token_ids";
constexpr const char* kSingleWord = "tokenizer.onebit.single_word_token_ids";
// Parallel lists: the ids of added words (added tokens that are not tags such as </think>), and the
// text that matches each. A listed token of type kNormal can also come from ordinary tokenization;
// one of type kAdded cannot.
constexpr const char* kAddedIds = "tokenizer.onebit.added_token_ids";
constexpr const char* kAddedTexts = "tokenizer.onebit.added_token_texts";
// Metaspace's `split` option: each space begins a new word, so no token spans one.
constexpr const char* kSplitAtSpaces = "tokenizer.onebit.split_at_spaces";
// Changes kRemoveExtraSpaces so that runs of spaces are collapsed but the ends are not trimmed.
constexpr const char* kKeepLastSpace = "tokenizer.onebit.keep_last_space";
// Whether the normalizer strips whitespace from the start and from the end of a text.
constexpr const char* kTrimStart = "tokenizer.onebit.normalizer.strip_left";
constexpr const char* kTrimEnd = "tokenizer.onebit.normalizer.strip_right";

}  // namespace onebit::tokenizer_key

namespace onebit {

// The values of tokenizer.ggml.token_type. kAdded is llama.cpp's USER_DEFINED.
enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kAdded, kUnused, kByte };

constexpr int64_t kMaxTokens = int64_t{1} << 22;

}  // namespace onebit
