#pragma once

// A tokenizer's vocabulary: the bytes and type of each token, and the lookup from bytes to ids.

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/keys.h"
#include "tokenizer/tokenizer.h"

namespace onebit {

constexpr Token kNoToken = -1;
constexpr std::string_view kSpaceMark = "\xE2\x96\x81";  // U+2581, SentencePiece's space

// How a vocabulary file writes a token's bytes: in GPT-2's byte-to-Unicode alphabet, or as UTF-8
// text with U+2581 for a space.
enum class Spelling { kByteLevel, kSentencePiece };

// Decodes `spelled`, a token as the file writes it, and appends its bytes. Returns false if it is
// not valid in that Spelling.
bool append_token_bytes(Spelling spelling, std::string_view spelled, std::string& bytes);

// The character that stands for `byte` in GPT-2's byte-to-Unicode alphabet, as UTF-8.
std::string spell_byte(uint8_t byte);

// The byte of a SentencePiece byte-fallback token such as <0x0A>; nothing for any other token.
std::optional<uint8_t> fallback_byte(std::string_view spelled);

// Whether an added token is shaped like a tag (</think>, [TOOL_CALLS], /nothink) and not like a
// word (C++, covid-19).
bool looks_like_markup(std::string_view text);

// Holds each token's bytes (its piece) and type, with a hash table from bytes to ids.
class Vocabulary {
 public:
  Vocabulary(const Metadata& metadata, Spelling spelling);

  Spelling spelling() const { return spelling_; }
  int32_t size() const { return static_cast<int32_t>(types_.size()); }
  TokenType type(Token token) const { return types_[token]; }
  std::string_view piece(Token token) const {
    return {bytes_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
  }

  // Whether this is a control, unknown or added token. Those are matched by their text before the
  // rest of the input is split into words.
  bool is_special(Token token) const {
    return type(token) >= TokenType::kUnknown && type(token) <= TokenType::kAdded;
  }
  // Whether this is a control token, the unknown token or an added tag such as </think>. Those mark
  // the structure of a conversation, and so must never be matched in message text. The other
  // special tokens are added words, symbols and runs of spaces.
  bool is_markup(Token token) const;

  // The token with exactly these bytes that ordinary text may encode to, or kNoToken.
  Token find(std::string_view bytes) const;
  size_t longest_piece() const { return longest_piece_; }  // in bytes, among find()'s tokens
  // The token for one byte, or kNoToken. For SentencePiece it is the byte fallback.
  Token byte_token(char byte) const { return byte_tokens_[static_cast<uint8_t>(byte)]; }

  // Read the token id or ids stored under `key`. Throw for an id outside the vocabulary.
  std::optional<Token> read_id(const Metadata& metadata, std::string_view key) const;
  std::vector<Token> read_ids(const Metadata& metadata, std::string_view key) const;

  // Reads tokenizer.ggml.scores. Throws unless there is one score for each token and none is NaN.
  MetaValue::Reals read_scores(const Metadata& metadata) const;

  // The end-of-generation tokens that are recognised by their text, such as <|im_end|>.
  std::vector<Token> well_known_ends() const;

 private:
  void read_types(const Metadata& metadata, const MetaValue::Strings& spelled);
  Token checked(int64_t id, std::string_view key) const;
  void index_added_words(const Metadata& metadata);
  size_t slot_of(std::string_view bytes) const;

  Spelling spelling_;
  std::string bytes_;
  std::vector<uint32_t> offsets_;  // [size + 1] into bytes_
  std::vector<TokenType> types_;
  std::vector<Token> slots_;  // a hash table by piece; its size is a power of two
  std::array<Token, 256> byte_tokens_{};
  size_t longest_piece_ = 0;
};

}  // namespace onebit
