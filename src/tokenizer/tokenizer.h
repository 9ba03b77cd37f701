#pragma once

// Converts between text and token ids, as a model's tokenizer.* metadata describes.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"

namespace onebit {

using Token = int32_t;

// Bytes [begin, end) of a text.
struct TextRange {
  size_t begin = 0;
  size_t end = 0;
};

constexpr size_t kNoTokenLimit = SIZE_MAX;

struct EncodeOptions {
  // Adds the tokens that the model's tokenizer adds by itself: BOS if adds_bos(), unless the text
  // begins with it, and EOS for the few vocabularies that ask for it. A rendered chat template
  // takes false, since it spells out all that it needs.
  bool add_bos = false;
  // Whether the spelling of a control or added token (<|im_end|>, </think>) becomes that token or
  // stays plain text.
  bool parse_special = false;
  // Encoding stops once the count passes this, so time and memory follow the limit and not the
  // text. A text that is too long gives its first max_tokens + 1 tokens.
  size_t max_tokens = kNoTokenLimit;
};

struct DecodeOptions {
  bool skip_control = false;
};

// Byte-level BPE, SentencePiece BPE, Unigram or WordPiece. Immutable, cheap to copy, and safe to
// share between threads. It keeps no reference to the metadata that it was made from.
class Tokenizer {
 public:
  // Reads the tokenizer.* keys. Throws for damaged ones, and for a model or pre-tokenizer that is
  // absent or unknown.
  static Tokenizer from_metadata(const Metadata& metadata);

  int32_t size() const;

  // Takes any bytes, valid UTF-8 or not.
  std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;

  // Encodes a rendered chat prompt. Control and added tokens are parsed, except where any of their
  // bytes lies in one of `message_ranges` (in any order). The borders of the ranges have no other
  // effect. `max_tokens` is as in EncodeOptions.
  std::vector<Token> encode_prompt(std::string_view text, std::span<const TextRange> message_ranges,
                                   bool add_bos = false, size_t max_tokens = kNoTokenLimit) const;

  // The bytes that a token adds to a text, with any word-initial space; they may be part of a
  // character. A control token gives its spelling, and a padding token nothing. Throws for an id
  // outside the vocabulary.
  std::string_view piece(Token token) const;

  // The inverse of encode, so it drops the space that SentencePiece puts before a text. For a
  // continuation, which must keep that space, pass piece() through a TextStream.
  std::string decode(std::span<const Token> tokens, DecodeOptions options = {}) const;

  // The control or added token that is spelled `text`.
  std::optional<Token> find_special(std::string_view text) const;

  // Whether generation ends at this token (llama.cpp's EOG): the end of a text, turn or message.
  bool is_end(Token token) const;
  std::span<const Token> end_tokens() const;  // ascending
  // Whether the token is left out of a reply's text. Added tokens such as </think> are not control
  // tokens.
  bool is_control(Token token) const;
  // The tokens that the model must never generate, ascending. Sampler bans them.
  std::span<const Token> suppressed_tokens() const;

  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  bool adds_bos() const;
  // How many EOS tokens separate the two texts that a cross-encoder reads: 1 as in BERT, or 2 as in
  // RoBERTa.
  int pair_separators() const;

 private:
  struct State;
  explicit Tokenizer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace onebit
