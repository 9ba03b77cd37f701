#pragma once

// Hugging Face tokenizers, turned into the tokenizer.* keys of a GGUF file. Whatever would change
// the ids and is not implemented is refused by name.

#include <cstdint>
#include <string>

#include "formats/metadata.h"

namespace onebit {

// Reads `folder`/tokenizer.json and, where present, tokenizer_config.json, special_tokens_map.json,
// chat_template.jinja, chat_template.json, generation_config.json and config.json. The vocabulary
// is padded to `vocabulary_size`, the rows of the model's embedding (0: no padding); more tokens
// than that is an error.
void import_tokenizer(const std::string& folder, int64_t vocabulary_size, Metadata& metadata);

// Puts the lone tokenizer.json at `path` in place of the model's own, padded to the same size. The
// chat template stays, and BOS, EOS and the other special tokens are found again by their spelling.
// Call it after correct_known_faults.
void replace_tokenizer(const std::string& path, Metadata& metadata);

}  // namespace onebit
