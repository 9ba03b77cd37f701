#include "tokenizer/character_map.h"

#include <utf8proc.h>

#include "base/fail.h"
#include "tokenizer/keys.h"
#include "tokenizer/utf8.h"

namespace onebit {

// precompiled_charsmap holds the trie's size in bytes, the trie's units, then the replacement
// strings. Numbers are 32 bits, little-endian.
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

// The trie is in Darts-clone's format. In each 32-bit unit, bits 0 to 7 are the label, bit 8 says
// that a rule ends here, and bits 10 and up are the offset of the children (times 256 if bit 9 is
// set). A unit with bit 31 set is a leaf, and holds an offset into the replacements.
const char* CharacterMap::find(std::string_view text) const {
  constexpr uint32_t kIsValue = 0x80000000;
  constexpr uint32_t kLabel = 0xFF;
  constexpr uint32_t kEndsRule = 0x100;
  const auto offset = [](uint32_t unit) { return (unit >> 10) << ((unit & 0x200) != 0 ? 8 : 0); };
  size_t node = offset(units_[0]);
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    node ^= byte;
    if (byte == 0 || node >= units_.size()) return nullptr;
    const uint32_t unit = units_[node];
    if ((unit & (kIsValue | kLabel)) != byte) return nullptr;
    node ^= offset(unit);
    if ((unit & kEndsRule) == 0) continue;
    const size_t at = node < units_.size() ? units_[node] & ~kIsValue : SIZE_MAX;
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
    // An invalid byte is treated as U+0000, which makes it a grapheme of its own.
    const int32_t code = next.code < 0 ? 0 : next.code;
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
