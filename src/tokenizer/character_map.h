#pragma once

// SentencePiece's precompiled normalization rules: a double-array trie from byte strings to their
// replacements.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"

namespace onebit {

class CharacterMap {
 public:
  // `bytes` is tokenizer.ggml.precompiled_charsmap. Throws if it is damaged.
  explicit CharacterMap(const MetaValue::Integers& bytes);

  // Normalizes `text` as the `tokenizers` library does: a grapheme of under 6 bytes is replaced
  // whole if a rule matches its start, and otherwise each character is looked up alone.
  std::string apply(std::string_view text) const;

 private:
  // The replacement of the shortest prefix of `text` that has a rule, or null.
  const char* find(std::string_view text) const;
  void apply_to_grapheme(std::string_view grapheme, std::string& out) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // each ends with a zero byte
};

}  // namespace onebit
