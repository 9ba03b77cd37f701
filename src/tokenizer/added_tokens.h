#pragma once

// Control and added tokens (llama.cpp's special tokens), which are matched by their text before the
// rest of the input is split into words.

#include <array>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace onebit {

// A token that is matched by its text. The last four flags are those of Hugging Face's AddedToken.
struct AddedToken {
  std::string text;
  Token token = kNoToken;
  bool is_markup = false;    // a control token or tag, which message text may not produce
  bool lstrip = false;       // the token absorbs the whitespace before it
  bool rstrip = false;       // the token absorbs the whitespace after it
  bool normalized = false;   // the token is matched after normalization
  bool single_word = false;  // the token does not match next to a letter, digit or underscore
};

// For each flag of AddedToken, the metadata key that lists the ids of the tokens that have it.
constexpr std::pair<const char*, bool AddedToken::*> kAddedTokenFlags[] = {
    {tokenizer_key::kStripLeft, &AddedToken::lstrip},
    {tokenizer_key::kStripRight, &AddedToken::rstrip},
    {tokenizer_key::kNormalized, &AddedToken::normalized},
    {tokenizer_key::kSingleWord, &AddedToken::single_word}};

// Reads all control and added tokens with their flags, in order of id.
std::vector<AddedToken> read_added_tokens(const Metadata& metadata, const Vocabulary& vocabulary);

// Sorts `ranges`, merges those that overlap and drops the empty ones. Throws for one that does not
// lie within `text_size` bytes.
std::vector<TextRange> merged_ranges(std::span<const TextRange> ranges, size_t text_size);

// Finds added tokens in a text. The leftmost match wins, and among those the longest.
class AddedTokenMatcher {
 public:
  // Receives a fragment of ordinary text, which may be empty, and the added token that follows it
  // (kNoToken at the end of the text). Returns false to stop the scan.
  using Sink = std::function<bool(std::string_view fragment, Token token)>;

  AddedTokenMatcher() = default;
  // If several tokens have the same text, the last one in `tokens` is used.
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  bool empty() const { return tokens_.empty(); }
  size_t longest_text() const { return longest_text_; }  // bytes

  // Splits `text` at added tokens and passes the parts to `sink` in order. A control token or tag
  // (is_markup) that overlaps one of the `plain` ranges (sorted and disjoint) is left as ordinary
  // text.
  void partition(std::string_view text, std::span<const TextRange> plain, const Sink& sink) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t markup_limit) const;

  std::vector<AddedToken> tokens_;  // sorted by text
  std::array<bool, 256> is_first_byte_{};
  size_t longest_text_ = 0;
};

}  // namespace onebit
