#pragma once

// A model from whichever container holds it, with the keys of its tokenizer.

#include <filesystem>

#include "base/fail.h"
#include "formats/gguf/gguf.h"
#include "formats/onebp/onebp.h"
#include "formats/q4nx/q4nx.h"
#include "tokenizer/tokenizer_json.h"

namespace onebit {

// `path` is a GGUF, a 1BP file or a Q4NX folder. `tokenizer` is the tokenizer.json that the caller
// will put in place of the model's own, if any. The older versions of 1BP need one, and take their
// chat template from beside it.
inline ModelFile open_container(const std::string& path, const std::string& tokenizer = {},
                                Unpack unpack = Unpack::kAll) {
  if (is_q4nx_folder(path)) {
    ModelFile model = open_q4nx(path, unpack);
    import_tokenizer(path, model.tensors.front().matrix.rows, model.metadata);
    return model;
  }
  const std::optional<uint32_t> version = onebp_version(path);
  if (!version) return open_gguf(path);
  const bool bare = *version >= 1 && *version < kOnebpVersion;
  if (bare && tokenizer.empty()) {
    fail(ErrorCode::kUsage,
         "{} is 1BP version {}, which holds no tokenizer; give its model's with --tokenizer FILE",
         path, *version);
  }
  ModelFile model = open_onebp(path);
  if (const std::filesystem::path file = tokenizer; bare && file.filename() == "tokenizer.json") {
    import_tokenizer(absolute(file).parent_path().string(),
                     model.find("token_embd.weight")->matrix.rows, model.metadata);
  }
  return model;
}

}  // namespace onebit
