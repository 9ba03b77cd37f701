#include "tokenizer/word_piece.h"

#include <utf8proc.h>

#include <algorithm>
#include <string>

#include "tokenizer/utf8.h"

namespace onebit {
namespace {

constexpr size_t kMaxWordCharacters = 100;  // a longer word becomes the unknown token

// BERT's punctuation: Unicode's P categories, and all printable ASCII but letters and digits.
bool is_punctuation(int32_t code) {
  if (code < 0x80) return code > ' ' && !is_word_char(code);
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

}  // namespace

void WordPiece::encode(std::string_view text, std::vector<Token>& tokens) const {
  size_t word_begin = 0;
  Utf8Char next;
  for (size_t at = 0; at < text.size(); at += next.size) {
    next = first_char(text.substr(at));
    if (next.code != ' ' && !is_punctuation(next.code)) continue;
    encode_word(text.substr(word_begin, at - word_begin), tokens);
    if (next.code != ' ') encode_word(text.substr(at, next.size), tokens);
    word_begin = at + next.size;
  }
  encode_word(text.substr(word_begin), tokens);
}

// A word that the vocabulary cannot cover in full becomes one unknown token.
void WordPiece::encode_word(std::string_view word, std::vector<Token>& tokens) const {
  if (word.empty()) return;
  if (count_chars(word) > kMaxWordCharacters) return tokens.push_back(unknown_);
  const std::string spaced = " " + std::string(word);
  const std::string_view bytes = spaced;
  const size_t tokens_before = tokens.size();
  for (size_t at = 0; at < bytes.size();) {
    const size_t min_size = at == 0 ? 2 : 1;  // the space alone is no piece
    size_t size = std::min(bytes.size() - at, vocabulary_.longest_piece());
    Token token = kNoToken;
    while (size >= min_size && (token = vocabulary_.find(bytes.substr(at, size))) == kNoToken) {
      --size;
    }
    if (token == kNoToken) {
      tokens.resize(tokens_before);
      return tokens.push_back(unknown_);
    }
    tokens.push_back(token);
    at += size;
  }
}

}  // namespace onebit
