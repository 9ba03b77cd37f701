#include "server/hosting/token_filter.h"

#include <algorithm>
#include <utility>

namespace onebit::server {
namespace {

constexpr int kWordBits = 64;

uint64_t bit_of(Token token) { return uint64_t{1} << (token % kWordBits); }

class TokenFilter final : public Constraint {
 public:
  TokenFilter(const TokenRules& rules, std::unique_ptr<Constraint> inner)
      : rules_(rules), inner_(std::move(inner)) {
    const size_t words = (rules.vocabulary_size + kWordBits - 1) / kWordBits;
    listed_.assign(words, rules.allowed.empty() ? ~uint64_t{0} : 0);
    for (const Token token : rules.allowed) listed_[token / kWordBits] |= bit_of(token);
  }

  std::span<const uint64_t> allowed() override {
    mask_ = listed_;
    for (const std::vector<Token>& sequence : rules_.banned_sequences) {
      if (ends_with(std::span(sequence).first(sequence.size() - 1))) ban(sequence.back());
    }
    if (std::ssize(generated_) < rules_.min_tokens) {
      for (const Token token : rules_.end_tokens) ban(token);
    }
    const std::span<const uint64_t> other = inner_ ? inner_->allowed() : std::span<uint64_t>();
    if (!other.empty()) {
      mask_.resize(std::min(mask_.size(), other.size()));
      for (size_t i = 0; i < mask_.size(); ++i) mask_[i] &= other[i];
    }
    return mask_;
  }

  void accept(Token token) override {
    generated_.push_back(token);
    if (inner_) inner_->accept(token);
  }

 private:
  bool ends_with(std::span<const Token> tokens) const {
    return tokens.size() <= generated_.size() &&
           std::ranges::equal(tokens, std::span(generated_).last(tokens.size()));
  }

  void ban(Token token) { mask_[token / kWordBits] &= ~bit_of(token); }

  const TokenRules& rules_;
  const std::unique_ptr<Constraint> inner_;
  std::vector<uint64_t> listed_;  // the mask of TokenRules::allowed
  std::vector<uint64_t> mask_;
  std::vector<Token> generated_;
};

}  // namespace

std::unique_ptr<Constraint> filter_tokens(const TokenRules& rules,
                                          std::unique_ptr<Constraint> inner) {
  if (rules.allowed.empty() && rules.banned_sequences.empty() && rules.min_tokens == 0)
    return inner;
  return std::make_unique<TokenFilter>(rules, std::move(inner));
}

}  // namespace onebit::server
