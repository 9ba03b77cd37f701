#pragma once

// Tiny vocabularies for the grammar tests and fuzz targets.

#include <string>
#include <vector>

#include "tokenizer/keys.h"
#include "tokenizer/vocabulary.h"

namespace onebit::grammar {

// A tokenizer whose ids below 256 are the bytes. Then come `pieces`, the added token <think>, and
// two control tokens, the last of which is the end token.
inline Tokenizer small_vocabulary(const std::vector<std::string>& pieces) {
  MetaValue::Strings tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(spell_byte(static_cast<uint8_t>(byte)));
  for (const std::string& piece : pieces) {
    std::string& spelled = tokens.emplace_back();
    for (const char byte : piece) spelled += spell_byte(static_cast<uint8_t>(byte));
  }
  MetaValue::Integers types(tokens.size(), 1);
  tokens.insert(tokens.end(), {"<think>", "<|mark|>", "<|endoftext|>"});
  types.insert(types.end(), {4, 3, 3});
  Metadata metadata;
  metadata.set(tokenizer_key::kModel, MetaValue::string("gpt2"));
  metadata.set(tokenizer_key::kPre, MetaValue::string("qwen2"));
  metadata.set(tokenizer_key::kTokens, MetaValue::string_array(tokens));
  metadata.set(tokenizer_key::kTypes, MetaValue::i32_array(types));
  metadata.set(tokenizer_key::kMerges, MetaValue::string_array({"a b"}));
  return Tokenizer::from_metadata(metadata);
}

// A vocabulary of hard cases: words of many lengths, tokens that span JSON punctuation, and tokens
// that begin or end inside a character.
inline const Tokenizer& awkward_vocabulary() {
  static const Tokenizer tokenizer = small_vocabulary({"ab",
                                                       "ab",
                                                       "abc",
                                                       " word",
                                                       "été",
                                                       "🦔",
                                                       "a\xE2",
                                                       "\x82\xAC",
                                                       "\xAC\"",
                                                       "\xF0\x9F",
                                                       "\":",
                                                       "\",",
                                                       "x\"}",
                                                       "{\"",
                                                       "\":\"",
                                                       "\\n",
                                                       "\\u00",
                                                       "12",
                                                       ".5",
                                                       "\n  ",
                                                       "],",
                                                       "</",
                                                       "true",
                                                       std::string(32, 'a'),
                                                       std::string(33, 'a'),
                                                       std::string(70, ' ')});
  return tokenizer;
}

inline bool has_bit(std::span<const uint64_t> mask, Token token) {
  return (mask[token / 64] >> token % 64 & 1) != 0;
}

}  // namespace onebit::grammar
