#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/keys.h"
#include "tokenizer/tokenizer.h"

namespace onebit {

constexpr Token kNoToken = -1;
constexpr std::string_view kSpaceMark = "\xE2\x96\x81";  // U+2581, SentencePiece's space

// How a vocabulary spells bytes: by GPT-2's alphabet of 256 characters, or as text with U+2581 for
// a space.
enum class Spelling { kByteLevel, kSentencePiece };

// Appends the bytes that `spelled` stands for. False if no text could be spelled so.
bool append_unspelled(Spelling spelling, std::string_view spelled, std::string& bytes);

// GPT-2's character for a byte.
std::string spell_byte(uint8_t byte);

// The byte of a token spelled like <0x0A>.
std::optional<uint8_t> fallback_byte(std::string_view spelled);

// Every token's bytes and type, and the way back from bytes to tokens.
class Vocabulary {
 public:
  Vocabulary(const Metadata& metadata, Spelling spelling);

  Spelling spelling() const { return spelling_; }
  int32_t size() const { return static_cast<int32_t>(types_.size()); }
  TokenType type(Token token) const { return types_[token]; }
  std::string_view piece(Token token) const {
    return {bytes_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
  }

  // Control and added tokens, which are matched by their spelling before the rest of a text is
  // split.
  bool is_special(Token token) const {
    return type(token) >= TokenType::kUnknown && type(token) <= TokenType::kAdded;
  }
  // A special token that gives a conversation its structure, and so must never come from a message.
  // The others are added words, single characters and runs of spaces.
  bool is_markup(Token token) const;

  // The token that ordinary text with these bytes may become, or kNoToken.
  Token find(std::string_view bytes) const;
  size_t longest_piece() const { return longest_piece_; }  // in bytes, of those that find() gives
  // The token for one byte, or kNoToken. For SentencePiece it is the byte fallback.
  Token byte_token(char byte) const { return byte_tokens_[static_cast<uint8_t>(byte)]; }

  // The id or ids under `key`, checked against the vocabulary.
  std::optional<Token> read_id(const Metadata& metadata, std::string_view key) const;
  std::vector<Token> read_ids(const Metadata& metadata, std::string_view key) const;

  // One for each token, and none of them NaN.
  const MetaValue::Reals& read_scores(const Metadata& metadata) const;

  // The tokens with which well-known families end a turn or a text.
  std::vector<Token> well_known_ends() const;

 private:
  void read_types(const Metadata& metadata, const MetaValue::Strings& spelled);
  Token checked(int64_t id, std::string_view key) const;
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
