#pragma once

// Exports GGUF's tokenizer.* keys as the files that FastFlowLM and Hugging Face's libraries read.

#include <functional>
#include <map>
#include <string>

#include "tokenizer/tokenizer.h"

namespace onebit::npu {

using TextFiles = std::map<std::string, std::string>;  // contents by file name

// Returns tokenizer.json, tokenizer_config.json and generation_config.json. Throws for a tokenizer
// that is not BPE.
TextFiles tokenizer_files(const Metadata& metadata);

// As tokenizer_files(), for a runtime that is sent rendered prompts. The chat template passes a
// message through unchanged, and `respell` renames each control or added token.
TextFiles runtime_tokenizer_files(const Metadata& metadata,
                                  const std::function<std::string(Token)>& respell);

// Returns, for each token id, whether it is a control or added token.
std::vector<bool> special_tokens(const Metadata& metadata);

}  // namespace onebit::npu
