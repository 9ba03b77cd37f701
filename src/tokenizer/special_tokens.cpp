#include "tokenizer/special_tokens.h"

#include <algorithm>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit {
namespace {

// The length of the white space at the start of `text`.
size_t leading_space(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Utf8Char next = first_char(text.substr(at));
    if (!is_white_space(next.code)) break;
    at += next.size;
  }
  return at;
}

std::string_view without_trailing_space(std::string_view text) {
  size_t keep = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = first_char(text.substr(at));
    at += next.size;
    if (!is_white_space(next.code)) keep = at;
  }
  return text.substr(0, keep);
}

// The ranges that hold something, by their beginnings.
std::vector<TextRange> in_order(std::span<const TextRange> ranges, size_t text_size) {
  std::vector<TextRange> sorted;
  for (const TextRange& range : ranges) {
    if (range.begin > range.end || range.end > text_size) {
      fail(ErrorCode::kBadInput, "bytes {} to {} are not part of a text of {}", range.begin,
           range.end, text_size);
    }
    if (range.begin < range.end) sorted.push_back(range);
  }
  std::sort(sorted.begin(), sorted.end(),
            [](const TextRange& a, const TextRange& b) { return a.begin < b.begin; });
  return sorted;
}

}  // namespace

SpecialTokens::SpecialTokens(const Metadata& metadata, const Vocabulary& vocabulary) {
  std::vector<bool> left(vocabulary.size());
  std::vector<bool> right(vocabulary.size());
  for (const Token token : vocabulary.read_ids(metadata, tokenizer_key::kStripLeft))
    left[token] = true;
  for (const Token token : vocabulary.read_ids(metadata, tokenizer_key::kStripRight))
    right[token] = true;
  for (Token token = vocabulary.size() - 1; token >= 0;
       --token) {  // of two with one spelling, the later counts
    if (!vocabulary.is_special(token)) continue;
    const std::string_view text = vocabulary.piece(token);
    entries_.push_back({text, token, vocabulary.is_markup(token), left[token], right[token]});
    begins_one_[static_cast<uint8_t>(text[0])] = true;
  }
  std::stable_sort(entries_.begin(), entries_.end(),
                   [](const Entry& a, const Entry& b) { return a.text < b.text; });
  const auto same = [](const Entry& a, const Entry& b) { return a.text == b.text; };
  entries_.erase(std::unique(entries_.begin(), entries_.end(), same), entries_.end());
}

std::optional<Token> SpecialTokens::find(std::string_view spelling) const {
  const Entry* entry = longest_at(spelling, spelling.size());
  return entry != nullptr && entry->text == spelling ? std::optional(entry->token) : std::nullopt;
}

// The longest entry with which `text` begins, leaving out markup of more than `markup_limit` bytes.
const SpecialTokens::Entry* SpecialTokens::longest_at(std::string_view text,
                                                      size_t markup_limit) const {
  const Entry* longest = nullptr;
  auto first = entries_.begin();  // [first, end) share `depth` bytes with the text, and have more
  auto end = entries_.end();
  for (size_t depth = 0; depth < text.size() && first != end; ++depth) {
    const auto byte = static_cast<uint8_t>(text[depth]);
    first = std::partition_point(
        first, end, [&](const Entry& e) { return static_cast<uint8_t>(e.text[depth]) < byte; });
    end = std::partition_point(
        first, end, [&](const Entry& e) { return static_cast<uint8_t>(e.text[depth]) == byte; });
    if (first == end || first->text.size() > depth + 1) continue;
    if (!first->markup || depth < markup_limit) longest = &*first;
    ++first;
  }
  return longest;
}

void SpecialTokens::partition(std::string_view text, std::span<const TextRange> plain,
                              const std::function<void(std::string_view)>& on_text,
                              const std::function<void(Token)>& on_token) const {
  const std::vector<TextRange> ranges = in_order(plain, text.size());
  auto range = ranges.begin();  // the first that ends after `at`
  size_t reported = 0;
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = nullptr;
    if (begins_one_[static_cast<uint8_t>(text[at])]) {
      while (range != ranges.end() && range->end <= at) ++range;
      const size_t plain_from = range == ranges.end() ? text.size() : std::max(range->begin, at);
      entry = longest_at(text.substr(at), plain_from - at);
    }
    if (entry == nullptr) {
      ++at;
      continue;
    }
    std::string_view before = text.substr(reported, at - reported);
    if (entry->strips_left) before = without_trailing_space(before);
    if (!before.empty()) on_text(before);
    on_token(entry->token);
    at += entry->text.size();
    if (entry->strips_right) at += leading_space(text.substr(at));
    reported = at;
  }
  if (reported < text.size()) on_text(text.substr(reported));
}

}  // namespace onebit
