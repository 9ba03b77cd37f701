#pragma once

// GGUF's tokenizer.* keys as the files that FastFlowLM and Hugging Face's libraries read.

#include <functional>
#include <map>
#include <string>

#include "tokenizer/tokenizer.h"

namespace onebit::npu {

using TextFiles = std::map<std::string, std::string>;  // by name

// tokenizer.json, tokenizer_config.json and generation_config.json. Throws for a tokenizer that is
// not BPE.
TextFiles tokenizer_files(const Metadata& metadata);

// The same for a runtime that is given finished prompts: its template passes a message through as
// it is, and each control or added token is spelled as `respell` says.
TextFiles runtime_tokenizer_files(const Metadata& metadata,
                                  const std::function<std::string(Token)>& respell);

// Whether a token is one that those files match by its spelling.
std::vector<bool> special_tokens(const Metadata& metadata);

}  // namespace onebit::npu
