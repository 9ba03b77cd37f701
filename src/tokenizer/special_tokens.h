#pragma once

#include <array>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace onebit {

// Finds the spellings of control and added tokens in a text: the leftmost, and there the longest.
class SpecialTokens {
 public:
  // `vocabulary` must outlive it.
  SpecialTokens(const Metadata& metadata, const Vocabulary& vocabulary);

  std::optional<Token> find(std::string_view spelling) const;

  // Reports, in order, the special tokens of `text` and the non-empty stretches between them.
  // Markup that has a byte in one of the `plain` ranges is part of a stretch.
  void partition(std::string_view text, std::span<const TextRange> plain,
                 const std::function<void(std::string_view)>& on_text,
                 const std::function<void(Token)>& on_token) const;

 private:
  struct Entry {
    std::string_view text;
    Token token;
    bool markup;
    bool strips_left;  // it swallows the white space before it
    bool strips_right;
  };

  const Entry* longest_at(std::string_view text, size_t markup_limit) const;

  std::vector<Entry> entries_;  // by text, each once
  std::array<bool, 256> begins_one_{};
};

}  // namespace onebit
