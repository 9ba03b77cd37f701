#include "tokenizer/unigram.h"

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

// Runs Viterbi, and returns the best path to each byte position of a prefix of `text`. The prefix
// is the whole text unless that is long; it then ends at a position that no token spans, which
// bounds the memory and does not change the result.
std::vector<Unigram::Path> Unigram::best_paths(std::string_view text) const {
  constexpr size_t kLongPrefix = size_t{1} << 16;
  std::vector<Path> paths(1);
  for (size_t begin = 0; begin < text.size();) {
    if (begin >= kLongPrefix && paths.size() == begin + 1) break;
    const size_t char_end = begin + first_char(text.substr(begin)).size;
    for (size_t end = char_end; end == char_end || end - begin <= vocabulary_.longest_piece();) {
      const Token token = vocabulary_.find(text.substr(begin, end - begin));
      const bool known = token != kNoToken;
      if (known || end == char_end) {
        const double score = paths[begin].score + (known ? scores_[token] : unknown_score_);
        if (paths.size() <= end) paths.resize(end + 1);
        if (paths[end].token == kNoToken || score > paths[end].score) {
          paths[end] = {score, static_cast<uint32_t>(begin), known ? token : unknown_};
        }
      }
      if (end == text.size()) break;
      end += first_char(text.substr(end)).size;
    }
    begin = char_end;
  }
  return paths;
}

void Unigram::encode(std::string_view word, std::vector<Token>& tokens) const {
  const auto word_begin = std::ssize(tokens);
  const auto both_unknown = [&](Token a, Token b) { return a == unknown_ && b == unknown_; };
  while (!word.empty()) {
    const std::vector<Path> paths = best_paths(word);
    const auto part_begin = std::ssize(tokens);
    for (size_t end = paths.size() - 1; end > 0; end = paths[end].token_begin) {
      tokens.push_back(paths[end].token);
    }
    std::reverse(tokens.begin() + part_begin, tokens.end());
    // Collapses runs of unknown tokens, including one that began in the loop's previous pass.
    const auto run_begin = tokens.begin() + std::max(word_begin, part_begin - 1);
    tokens.erase(std::unique(run_begin, tokens.end(), both_unknown), tokens.end());
    word.remove_prefix(paths.size() - 1);
  }
}

}  // namespace onebit
