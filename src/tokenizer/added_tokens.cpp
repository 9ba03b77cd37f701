#include "tokenizer/added_tokens.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;

// Whether bytes [begin, end) of `text` touch no word character on either side.
bool stands_alone(std::string_view text, size_t begin, size_t end) {
  const bool word_before = begin > 0 && is_regex_word_char(last_char(text.substr(0, begin)).code);
  const bool word_after =
      end < text.size() && is_regex_word_char(first_char(text.substr(end)).code);
  return !word_before && !word_after;
}

}  // namespace

std::vector<AddedToken> read_added_tokens(const Metadata& metadata, const Vocabulary& vocabulary) {
  std::map<Token, AddedToken> by_id;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (!vocabulary.is_special(token)) continue;
    by_id[token] = {std::string(vocabulary.piece(token)), token, vocabulary.is_markup(token)};
  }
  const std::vector<Token> ids = vocabulary.read_ids(metadata, key::kAddedIds);
  const MetaValue::Strings* texts = metadata.strings(key::kAddedTexts);
  if (ids.size() != (texts != nullptr ? texts->size() : 0)) {
    fail(ErrorCode::kBadInput, "{} and {} differ in length", key::kAddedIds, key::kAddedTexts);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    by_id[ids[i]] = {(*texts)[i], ids[i], vocabulary.is_markup(ids[i])};
  }
  for (const auto& [name, flag] : kAddedTokenFlags) {
    for (const Token token : vocabulary.read_ids(metadata, name)) {
      if (const auto found = by_id.find(token); found != by_id.end()) found->second.*flag = true;
    }
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(by_id.size());
  for (auto& [id, token] : by_id) tokens.push_back(std::move(token));
  return tokens;
}

std::vector<TextRange> merged_ranges(std::span<const TextRange> ranges, size_t text_size) {
  std::vector<TextRange> sorted(ranges.begin(), ranges.end());
  std::ranges::sort(sorted, {}, &TextRange::begin);
  std::vector<TextRange> merged;
  for (const TextRange& range : sorted) {
    if (range.begin > range.end || range.end > text_size) {
      fail(ErrorCode::kBadInput, "bytes {} to {} are not part of a text of {}", range.begin,
           range.end, text_size);
    }
    if (range.begin == range.end) continue;
    if (!merged.empty() && range.begin <= merged.back().end) {
      merged.back().end = std::max(merged.back().end, range.end);
    } else {
      merged.push_back(range);
    }
  }
  return merged;
}

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.text.empty(); });
  std::ranges::reverse(tokens_);
  std::ranges::stable_sort(tokens_, {}, &AddedToken::text);
  const auto same_text = [](const AddedToken& a, const AddedToken& b) { return a.text == b.text; };
  tokens_.erase(std::unique(tokens_.begin(), tokens_.end(), same_text), tokens_.end());
  for (const AddedToken& token : tokens_) {
    is_first_byte_[static_cast<uint8_t>(token.text[0])] = true;
    longest_text_ = std::max(longest_text_, token.text.size());
  }
}

// The longest added token that is a prefix of `text`, or null. Control tokens and tags (is_markup)
// longer than `markup_limit` bytes are skipped. The sorted list is searched byte by byte, like a
// trie.
const AddedToken* AddedTokenMatcher::longest_at(std::string_view text, size_t markup_limit) const {
  const AddedToken* longest = nullptr;
  // The tokens in [first, end) share `depth` bytes with the text, and are longer than that.
  auto first = tokens_.begin();
  auto end = tokens_.end();
  for (size_t depth = 0; depth < text.size() && first != end; ++depth) {
    const auto byte = static_cast<uint8_t>(text[depth]);
    const auto byte_of = [&](const AddedToken& token) {
      return static_cast<uint8_t>(token.text[depth]);
    };
    first =
        std::partition_point(first, end, [&](const auto& each) { return byte_of(each) < byte; });
    end = std::partition_point(first, end, [&](const auto& each) { return byte_of(each) == byte; });
    if (first == end || first->text.size() > depth + 1) continue;
    if (!first->is_markup || depth < markup_limit) longest = &*first;
    ++first;
  }
  return longest;
}

void AddedTokenMatcher::partition(std::string_view text, std::span<const TextRange> plain,
                                  const Sink& sink) const {
  auto range = plain.begin();  // the first plain range that ends after `at`
  size_t fragment_begin = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* match = nullptr;
    if (is_first_byte_[static_cast<uint8_t>(text[at])]) {
      while (range != plain.end() && range->end <= at) ++range;
      const size_t plain_begin = range == plain.end() ? text.size() : std::max(range->begin, at);
      match = longest_at(text.substr(at), plain_begin - at);
    }
    if (match == nullptr) {
      ++at;
      continue;
    }
    const size_t match_begin = std::exchange(at, at + match->text.size());
    if (match->single_word && !stands_alone(text, match_begin, at)) continue;
    const std::string_view fragment = text.substr(fragment_begin, match_begin - fragment_begin);
    if (!sink(match->lstrip ? trim_end(fragment) : fragment, match->token)) return;
    if (match->rstrip) at = text.size() - trim_start(text.substr(at)).size();
    fragment_begin = at;
  }
  sink(text.substr(fragment_begin), kNoToken);
}

}  // namespace onebit
