#include "tokenizer/unigram.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit {

Unigram::Unigram(const Metadata& metadata, const Vocabulary& vocabulary, Token unknown)
    : vocabulary_(vocabulary), unknown_(unknown) {
  constexpr double kUnknownPenalty = 10;
  for (const double score : vocabulary.read_scores(metadata)) {
    const auto token = static_cast<Token>(scores_.size());
    if (std::isinf(score)) fail(ErrorCode::kBadInput, "the score of token {} is infinite", token);
    if (vocabulary.type(token) == TokenType::kNormal)
      unknown_score_ = std::min(unknown_score_, score);
    scores_.push_back(static_cast<float>(score));
  }
  unknown_score_ -= kUnknownPenalty;
}

void Unigram::encode(std::string_view word, std::vector<Token>& tokens) const {
  struct Path {  // the best that ends at a byte
    double score = 0;
    uint32_t from = 0;
    Token token = kNoToken;
  };
  std::vector<Path> paths(word.size() + 1);
  for (size_t begin = 0, first = 0; begin < word.size(); begin += first) {
    first = first_char(word.substr(begin)).size;
    for (size_t end = begin + first;
         end == begin + first || end - begin <= vocabulary_.longest_piece();) {
      const Token token = vocabulary_.find(word.substr(begin, end - begin));
      if (token != kNoToken || end == begin + first) {
        const double score =
            paths[begin].score + (token != kNoToken ? scores_[token] : unknown_score_);
        if (paths[end].token == kNoToken || score > paths[end].score) {
          paths[end] = {score, static_cast<uint32_t>(begin), token != kNoToken ? token : unknown_};
        }
      }
      if (end == word.size()) break;
      end += first_char(word.substr(end)).size;
    }
  }
  const auto before = std::ssize(tokens);
  for (size_t end = word.size(); end > 0; end = paths[end].from) {
    const bool in_run =
        paths[end].token == unknown_ && std::ssize(tokens) > before && tokens.back() == unknown_;
    if (!in_run) tokens.push_back(paths[end].token);
  }
  std::reverse(tokens.begin() + before, tokens.end());
}

// The trie's size in bytes, the trie, and the replacements. Numbers are 32 bits, little-endian.
CharacterMap::CharacterMap(const MetaValue::Integers& bytes) {
  const auto number_at = [&](size_t at) {
    uint32_t number = 0;
    for (size_t i = 4; i-- > 0;) number = number << 8 | static_cast<uint8_t>(bytes[at + i]);
    return number;
  };
  const size_t trie_bytes = bytes.size() < 8 ? 0 : number_at(0);
  if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > bytes.size() - 4) {
    fail(ErrorCode::kBadInput, "{} is damaged: its trie does not fit its {} bytes",
         tokenizer_key::kCharacterMap, bytes.size());
  }
  for (size_t at = 4; at < 4 + trie_bytes; at += 4) units_.push_back(number_at(at));
  for (size_t at = 4 + trie_bytes; at < bytes.size(); ++at)
    replacements_ += static_cast<char>(bytes[at]);
}

const char* CharacterMap::find(std::string_view text) const {
  const auto offset = [](uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); };
  size_t node = offset(units_[0]);
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    node ^= byte;
    if (byte == 0 || node >= units_.size() || (units_[node] & 0x800000FF) != byte) return nullptr;
    const bool ends_a_rule = (units_[node] & 0x100) != 0;
    node ^= offset(units_[node]);
    if (!ends_a_rule) continue;
    const size_t at = node < units_.size() ? units_[node] & 0x7FFFFFFF : SIZE_MAX;
    return at < replacements_.size() ? replacements_.c_str() + at : nullptr;
  }
  return nullptr;
}

void CharacterMap::apply_to_grapheme(std::string_view grapheme, std::string& out) const {
  if (const char* whole = grapheme.size() < 6 ? find(grapheme) : nullptr) {
    out += whole;
    return;
  }
  while (!grapheme.empty()) {
    const std::string_view character = grapheme.substr(0, first_char(grapheme).size);
    const char* replacement = find(character);
    out += replacement != nullptr ? std::string_view(replacement) : character;
    grapheme.remove_prefix(character.size());
  }
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string out;
  out.reserve(text.size());
  size_t begin = 0;
  int32_t previous = 0;
  int32_t state = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = first_char(text.substr(at));
    const int32_t code =
        next.code < 0 ? 0 : next.code;  // a bad byte stands alone, as a control character does
    if (at > 0 && utf8proc_grapheme_break_stateful(previous, code, &state)) {
      apply_to_grapheme(text.substr(begin, at - begin), out);
      begin = at;
      state = 0;
    }
    previous = code;
    at += next.size;
  }
  apply_to_grapheme(text.substr(begin), out);
  return out;
}

}  // namespace onebit
