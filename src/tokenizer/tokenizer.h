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
  // Whether to add the special tokens that the model asks for: BOS if adds_bos() and the text does
  // not already begin with it, and EOS where add_eos_token is set. Pass false for a rendered chat
  // template, which writes those tokens itself.
  bool add_bos = false;
  // Whether the text of a control token or tag (<|im_end|>, </think>) is encoded as that token. If
  // false, it is encoded as ordinary text. Added tokens that are plain words match either way.
  bool parse_special = false;
  // Encoding stops once the token count passes this limit, so a huge text costs little time and
  // memory. A text that is too long gives its first max_tokens + 1 tokens.
  size_t max_tokens = kNoTokenLimit;
};

struct DecodeOptions {
  bool skip_control = false;
};

// Byte-level BPE, SentencePiece BPE, Unigram or WordPiece. Immutable, cheap to copy, and safe to
// share between threads. It keeps no reference to the metadata that it was made from.
class Tokenizer {
 public:
  // Builds a tokenizer from the tokenizer.* keys. Throws if they are damaged, or if the tokenizer
  // model or the pre-tokenizer is absent or unknown.
  static Tokenizer from_metadata(const Metadata& metadata);

  int32_t size() const;

  // Tokenizes `text`, which need not be valid UTF-8.
  std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;

  // Tokenizes a rendered chat prompt. `message_ranges` (in any order) marks the bytes that came
  // from messages: a control token or tag that overlaps one is encoded as ordinary text, so a
  // message cannot inject it. The ranges do not split words. `max_tokens` is as in EncodeOptions.
  std::vector<Token> encode_prompt(std::string_view text, std::span<const TextRange> message_ranges,
                                   bool add_bos = false, size_t max_tokens = kNoTokenLimit) const;

  // The bytes that a token adds to the output, including any leading space. They may be only part
  // of a UTF-8 character. A control token gives its text (such as "<|im_end|>"), and an unused
  // token nothing. Throws for an id outside the vocabulary.
  std::string_view piece(Token token) const;

  // The inverse of encode(): it drops the space that SentencePiece prepends to a text. Generated
  // text must keep that space, so for it pass piece() through a TextStream instead.
  std::string decode(std::span<const Token> tokens, DecodeOptions options = {}) const;

  // The control or added token whose text is exactly `text`, if there is one.
  std::optional<Token> find_special(std::string_view text) const;

  // Whether generation ends at this token (llama.cpp's EOG): the end of a text, turn or message.
  bool is_end(Token token) const;
  std::span<const Token> end_tokens() const;  // ascending
  // Whether the token is special and not an added token such as </think>. A reply's text leaves
  // these out, unless Request::shown_tokens lists them.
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
