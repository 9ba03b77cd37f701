#include "tokenizer/vocabulary.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/utf8.h"

namespace onebit {
namespace {

constexpr size_t kMaxTokenBytes = 4096;
constexpr size_t kMaxVocabularyBytes = size_t{1} << 30;

// Maps a code point of GPT-2's byte-to-Unicode alphabet to its byte, or to -1. The printable
// Latin-1 bytes stand for themselves, and the other 68 are U+0100 onwards.
constexpr std::array<int16_t, 256 + 68> kByteOfCode = [] {
  std::array<int16_t, 256 + 68> table{};
  size_t next = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[byte] = visible ? byte : int16_t{-1};
    if (!visible) table[next++] = byte;
  }
  return table;
}();

// Whether a token with this text ends generation. Such tokens are made control tokens, since files
// often give them the wrong type. "</s>" is not listed, since in some vocabularies it is HTML.
bool is_well_known_end(std::string_view spelled) {
  // clang-format off
  constexpr std::string_view kEnds[] = {
      "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|ifm|im_end|>", "<|eot_id|>",
      "<|eom_id|>", "<|eot|>", "<|eom|>", "<|end|>", "<|return|>", "<|call|>", "<|calls|>",
      "<|flush|>", "<|end_of_turn|>", "<|END_OF_TURN_TOKEN|>", "<|EOT|>", "<EOT>", "\u2581<EOT>",
      "[EOT]", "[EOS]", "[e~[", "<eos>", "<end_of_turn>", "<end_of_utterance>", "<turn|>",
      "<|tool_response>", "<\uFF5Cend\u2581of\u2581sentence\uFF5C>",
      // Fill-in-the-middle ends at padding, or where another repository or file begins.
      "<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<|fim_repo|>", "<fim-repo>", "<|repo_name|>",
      "<reponame>", "<|file_sep|>"};
  // clang-format on
  const bool bracketed = spelled.ends_with('>') || spelled.starts_with('[');
  return bracketed && std::ranges::find(kEnds, spelled) != std::end(kEnds);
}

}  // namespace

bool looks_like_markup(std::string_view text) {
  constexpr std::string_view kDelimiters[] = {"<",      ">",      "[",      "]",      "{",
                                              "}",      "|",      "\uFF5C", "\uFF1C", "\u25C1",
                                              "\u3010", "\u27E8", "\u00AB"};
  const auto is_in_text = [&](std::string_view delimiter) {
    return text.find(delimiter) != std::string_view::npos;
  };
  return count_chars(text) >= 3 &&
         (text.starts_with('/') || std::ranges::any_of(kDelimiters, is_in_text));
}

bool append_token_bytes(Spelling spelling, std::string_view spelled, std::string& bytes) {
  if (spelling == Spelling::kSentencePiece) {
    if (spelled.find(' ') != std::string_view::npos) return false;
    while (!spelled.empty()) {
      const bool space = spelled.starts_with(kSpaceMark);
      bytes += space ? ' ' : spelled[0];
      spelled.remove_prefix(space ? kSpaceMark.size() : 1);
    }
    return true;
  }
  for (Utf8Char next; !spelled.empty(); spelled.remove_prefix(next.size)) {
    next = first_char(spelled);
    if (next.code < 0 || next.code >= std::ssize(kByteOfCode)) return false;
    if (kByteOfCode[next.code] < 0) return false;
    bytes += static_cast<char>(kByteOfCode[next.code]);
  }
  return true;
}

std::string spell_byte(uint8_t byte) {
  const auto code = std::find(kByteOfCode.begin(), kByteOfCode.end(), byte) - kByteOfCode.begin();
  return encode_utf8(static_cast<uint32_t>(code));
}

std::optional<uint8_t> fallback_byte(std::string_view spelled) {
  if (spelled.size() != 6 || !spelled.starts_with("<0x") || !spelled.ends_with('>'))
    return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelled[3], &spelled[5], byte, 16).ptr != &spelled[5]) return std::nullopt;
  return byte;
}

Vocabulary::Vocabulary(const Metadata& metadata, Spelling spelling) : spelling_(spelling) {
  const MetaValue::Strings* spelled = metadata.strings(tokenizer_key::kTokens);
  if (spelled == nullptr || spelled->empty()) {
    fail(ErrorCode::kBadInput, "the model has no vocabulary: {} is absent or empty",
         tokenizer_key::kTokens);
  }
  read_types(metadata, *spelled);
  byte_tokens_.fill(kNoToken);
  slots_.assign(std::bit_ceil(spelled->size() * 2), kNoToken);
  offsets_.reserve(spelled->size() + 1);
  offsets_.push_back(0);
  for (Token token = 0; token < size(); ++token) {
    const std::string& text = (*spelled)[token];
    bool findable = false;
    if (type(token) == TokenType::kByte) {
      const std::optional<uint8_t> byte = fallback_byte(text);
      if (!byte)
        fail(ErrorCode::kBadInput, "token {} is typed as a byte but spelled '{}'", token,
             printable(text));
      bytes_ += static_cast<char>(*byte);
      byte_tokens_[*byte] = token;
    } else if (type(token) == TokenType::kNormal && append_token_bytes(spelling, text, bytes_)) {
      findable = !text.empty();
    } else if (type(token) != TokenType::kUnused) {
      bytes_.resize(offsets_.back());
      bytes_ += text;
    }
    offsets_.push_back(static_cast<uint32_t>(bytes_.size()));
    if (findable) slots_[slot_of(piece(token))] = token;
  }
  bytes_.shrink_to_fit();
  index_added_words(metadata);
  for (const Token token : slots_) {
    if (token != kNoToken) longest_piece_ = std::max(longest_piece_, piece(token).size());
  }
  if (spelling != Spelling::kByteLevel) return;
  for (int byte = 0; byte < 256; ++byte) {
    const Token token = find(std::string(1, static_cast<char>(byte)));
    if (token != kNoToken) byte_tokens_[byte] = token;
  }
}

// Makes added words (added tokens that are not tags) visible to find(), since one may also be an
// ordinary token that BPE merges produce or consume. Those listed under the key kAddedIds are known
// not to be ordinary tokens, and are skipped.
void Vocabulary::index_added_words(const Metadata& metadata) {
  std::vector<bool> listed(size());
  for (const Token token : read_ids(metadata, tokenizer_key::kAddedIds)) listed[token] = true;
  for (Token token = 0; token < size(); ++token) {
    if (!is_special(token) || is_markup(token) || listed[token]) continue;
    Token& slot = slots_[slot_of(piece(token))];
    if (slot == kNoToken) slot = token;
  }
}

void Vocabulary::read_types(const Metadata& metadata, const MetaValue::Strings& spelled) {
  if (std::ssize(spelled) > kMaxTokens) {
    fail(ErrorCode::kUnsupported, "the vocabulary has {} tokens; the limit is {}", spelled.size(),
         kMaxTokens);
  }
  const MetaValue::Integers* types = metadata.integers(tokenizer_key::kTypes);
  if (types != nullptr && types->size() != spelled.size()) {
    fail(ErrorCode::kBadInput, "{} has {} entries for {} tokens", tokenizer_key::kTypes,
         types->size(), spelled.size());
  }
  types_.assign(spelled.size(), TokenType::kNormal);
  size_t total = 0;
  for (size_t id = 0; id < spelled.size(); ++id) {
    const std::string& text = spelled[id];
    total += text.size();
    if (text.size() > kMaxTokenBytes || total > kMaxVocabularyBytes) {
      fail(ErrorCode::kUnsupported,
           "token {} has {} bytes; the limits are {} for one and {} for all", id, text.size(),
           kMaxTokenBytes, kMaxVocabularyBytes);
    }
    if (types != nullptr) {
      const int64_t number = (*types)[id];  // 0 is "undefined"
      if (number < 0 || number > 6)
        fail(ErrorCode::kBadInput, "token {} has the unknown type {}", id, number);
      types_[id] = number == 0 ? TokenType::kNormal : static_cast<TokenType>(number);
    } else if (spelling_ == Spelling::kSentencePiece && fallback_byte(text)) {
      types_[id] = TokenType::kByte;
    }
    if (is_well_known_end(text)) types_[id] = TokenType::kControl;
    if (text.empty() || (text.starts_with("[PAD") && text == fmt::format("[PAD{}]", id))) {
      types_[id] = TokenType::kUnused;
    }
  }
  for (const char* key :
       {tokenizer_key::kBos, tokenizer_key::kEos, tokenizer_key::kEot, tokenizer_key::kEom}) {
    const std::optional<Token> token = read_id(metadata, key);
    if (token && type(*token) < TokenType::kUnused && looks_like_markup(spelled[*token])) {
      types_[*token] = TokenType::kControl;
    }
  }
}

bool Vocabulary::is_markup(Token token) const {
  return is_special(token) && (type(token) != TokenType::kAdded || looks_like_markup(piece(token)));
}

// The slot of slots_ that holds the token with these bytes, or the empty slot where it would go.
size_t Vocabulary::slot_of(std::string_view bytes) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(bytes) & mask;
  while (slots_[slot] != kNoToken && piece(slots_[slot]) != bytes) slot = (slot + 1) & mask;
  return slot;
}

Token Vocabulary::find(std::string_view bytes) const { return slots_[slot_of(bytes)]; }

Token Vocabulary::checked(int64_t id, std::string_view key) const {
  if (id < 0 || id >= size())
    fail(ErrorCode::kBadInput, "{} names token {}, but ids run from 0 to {}", key, id, size() - 1);
  return static_cast<Token>(id);
}

std::optional<Token> Vocabulary::read_id(const Metadata& metadata, std::string_view key) const {
  const std::optional<int64_t> id = metadata.integer(key);
  // Converters write "none" as -1, signed or not.
  if (!id || *id == -1 || *id == UINT32_MAX) return std::nullopt;
  return checked(*id, key);
}

std::vector<Token> Vocabulary::read_ids(const Metadata& metadata, std::string_view key) const {
  std::vector<Token> tokens;
  if (const MetaValue::Integers* ids = metadata.integers(key)) {
    for (const int64_t id : *ids) tokens.push_back(checked(id, key));
  }
  return tokens;
}

MetaValue::Reals Vocabulary::read_scores(const Metadata& metadata) const {
  const MetaValue* value = metadata.find(tokenizer_key::kScores);
  if (value == nullptr) {
    fail(ErrorCode::kBadInput, "the SentencePiece vocabulary has no {}", tokenizer_key::kScores);
  }
  const auto* integers = std::get_if<MetaValue::Integers>(&value->items);
  MetaValue::Reals scores = integers != nullptr
                                ? MetaValue::Reals(integers->begin(), integers->end())
                                : *metadata.reals(tokenizer_key::kScores);
  if (std::ssize(scores) != size()) {
    fail(ErrorCode::kBadInput, "{} has {} entries for {} tokens", tokenizer_key::kScores,
         scores.size(), size());
  }
  const auto bad = std::ranges::find_if(scores, [](double score) { return std::isnan(score); });
  if (bad != scores.end())
    fail(ErrorCode::kBadInput, "the score of token {} is not a number", bad - scores.begin());
  return scores;
}

std::vector<Token> Vocabulary::well_known_ends() const {
  std::vector<Token> ends;
  bool has_multipart_replies = false;  // Harmony and Solar, where <|end|> closes only one part
  bool has_html_tags = false;          // Gemma 4, where </s> closes struck-out text
  for (Token token = 0; token < size(); ++token) {
    if (type(token) != TokenType::kControl) continue;
    const std::string_view text = piece(token);
    if (is_well_known_end(text) || text == "</s>") ends.push_back(token);
    has_multipart_replies = has_multipart_replies || text == "<|return|>" || text == "<|flush|>";
    has_html_tags = has_html_tags || text == "<|tool_response>";
  }
  std::erase_if(ends, [&](Token token) {
    return (has_multipart_replies && piece(token) == "<|end|>") ||
           (has_html_tags && piece(token) == "</s>");
  });
  return ends;
}

}  // namespace onebit
