#include "tokenizer/word_piece.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "tokenizer/utf8.h"

namespace onebit {
namespace {

constexpr size_t kMaxWordCharacters = 100;  // a longer word is unknown

bool is_dropped(int32_t code) {
  if (code < 0 || code == 0xFFFD) return true;
  if (code == '\t' || code == '\n' || code == '\r') return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

bool is_chinese(int32_t code) {
  constexpr std::pair<int32_t, int32_t> kRanges[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(
      kRanges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

// Every visible ASCII character counts, but for letters and digits.
bool is_punctuation(int32_t code) {
  if (code < 0x80) return code > ' ' && !is_word_char(code);
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

}  // namespace

WordPiece::WordPiece(const Metadata& metadata, const Vocabulary& vocabulary, Token unknown)
    : vocabulary_(vocabulary),
      unknown_(unknown),
      lowercase_(metadata.boolean(tokenizer_key::kLowercase).value_or(true)),
      strip_accents_(metadata.boolean(tokenizer_key::kStripAccents).value_or(lowercase_)) {}

void WordPiece::encode(std::string_view text, std::vector<Token>& tokens) const {
  Word word;
  for (Utf8Char next; !text.empty(); text.remove_prefix(next.size)) {
    next = first_char(text);
    if (is_dropped(next.code)) continue;
    if (!strip_accents_ || next.code < 0x80) {
      add(next.code, word, tokens);
      continue;
    }
    std::array<int32_t, 8> parts{};
    int boundary = 0;
    const auto count = utf8proc_decompose_char(next.code, parts.data(), parts.size(),
                                               UTF8PROC_DECOMPOSE, &boundary);
    for (const int32_t part : std::span(parts.data(), count)) {
      if (utf8proc_category(part) != UTF8PROC_CATEGORY_MN) add(part, word, tokens);
    }
  }
  flush(word, tokens);
}

void WordPiece::add(int32_t code, Word& word, std::vector<Token>& tokens) const {
  if (is_white_space(code)) return flush(word, tokens);
  const bool alone = is_punctuation(code) || is_chinese(code);
  if (alone) flush(word, tokens);
  if (++word.characters <= kMaxWordCharacters)
    append_utf8(lowercase_ ? utf8proc_tolower(code) : code, word.bytes);
  if (lowercase_ && code == 0x130)
    add(0x307, word, tokens);  // the one capital whose small form is two characters
  if (alone) flush(word, tokens);
}

void WordPiece::flush(Word& word, std::vector<Token>& tokens) const {
  if (word.characters == 0) return;
  const size_t before = tokens.size();
  const std::string_view bytes = word.bytes;
  bool known = word.characters <= kMaxWordCharacters;
  for (size_t at = 0; known && at < bytes.size();) {
    const size_t least = at == 0 ? 2 : 1;  // the space alone is no piece
    size_t size = std::min(bytes.size() - at, vocabulary_.longest_piece());
    Token token = kNoToken;
    while (size >= least && (token = vocabulary_.find(bytes.substr(at, size))) == kNoToken) --size;
    known = token != kNoToken;
    tokens.push_back(token);
    at += size;
  }
  if (!known) {
    tokens.resize(before);
    tokens.push_back(unknown_);
  }
  word.bytes.resize(1);
  word.characters = 0;
}

}  // namespace onebit
