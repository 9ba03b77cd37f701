#pragma once

// Imports a Hugging Face tokenizer as the tokenizer.* keys of a GGUF file. A feature that would
// change the token ids and is not implemented is refused by name.

#include <cstdint>
#include <string>

#include "formats/metadata.h"

namespace onebit {

// Reads `folder`/tokenizer.json, and the special tokens, added tokens and chat templates in the
// files that transformers saves beside it. The vocabulary is padded to `vocabulary_size`, the rows
// of the model's embedding (0: no padding); more tokens than that is an error.
void import_tokenizer(const std::string& folder, int64_t vocabulary_size, Metadata& metadata);

// Replaces the model's tokenizer with the tokenizer.json at `path` (--tokenizer), padded to the
// same size. The chat template is kept, and BOS, EOS and the other special tokens are looked up
// again by their text. Call it after correct_known_faults().
void replace_tokenizer(const std::string& path, Metadata& metadata);

}  // namespace onebit
