#pragma once

// The normalization that a tokenizer applies to a text before splitting it into words.

#include <optional>
#include <string>
#include <string_view>

#include "tokenizer/character_map.h"

namespace onebit {

// The enabled steps run in the order in which the members are declared.
struct Normalizer {
  // BERT's normalizer drops control characters, turns whitespace into U+0020 and puts spaces around
  // Chinese characters.
  struct Bert {
    bool lowercase = true;
    bool strip_accents = true;
  };

  // Returns the normalized text. Pass `starts_text` = false for the continuation of an earlier
  // part, to which no space is prepended.
  std::string apply(std::string_view text, bool starts_text = true) const;

  bool nfc = false;
  std::optional<Bert> bert;
  std::optional<CharacterMap> character_map;
  bool trims_start = false;
  bool trims_end = false;
  bool collapses_spaces = false;  // a run of U+0020 becomes one
  bool prepends_space = false;    // unless the text is empty
  bool marks_spaces = false;      // U+0020 becomes U+2581
};

}  // namespace onebit
