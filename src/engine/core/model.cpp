#include "engine/core/model.h"

#include "base/fail.h"
#include "models/container.h"
#include "tokenizer/corrections.h"
#include "tokenizer/tokenizer_json.h"

namespace onebit {

ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path) {
  ModelFile file = open_container(path, tokenizer_path);
  correct_known_faults(file.metadata);
  if (!tokenizer_path.empty()) replace_tokenizer(tokenizer_path, file.metadata);
  return file;
}

Model make_model(ModelFile file, ProgramOptions options) {
  ModelProgram graph = build_program(file, options);
  Tokenizer tokenizer = Tokenizer::from_metadata(file.metadata);
  if (tokenizer.size() != graph.vocabulary) {
    fail(ErrorCode::kBadInput, "the tokenizer has {} tokens, but token_embd.weight has {} rows",
         tokenizer.size(), graph.vocabulary);
  }
  return {std::move(file), std::move(graph), std::move(tokenizer)};
}

}  // namespace onebit
