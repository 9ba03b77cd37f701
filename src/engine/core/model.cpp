#include "engine/core/model.h"

#include <bit>
#include <list>

#include "base/fail.h"
#include "engine/core/lora.h"
#include "engine/state/hash.h"
#include "models/container.h"
#include "models/lora/adapter.h"
#include "tokenizer/corrections.h"
#include "tokenizer/tokenizer_json.h"

namespace onebit {
namespace {

// The factors are hashed because PEFT keeps them in a file of their own.
uint64_t hash_adapter(const models::LoraAdapter& adapter) {
  Hasher hasher;
  for (const auto& file : adapter.files) {
    hasher.add({static_cast<int64_t>(checksum_mapped(*file, file->bytes()))});
    file->require_intact();
  }
  for (const auto& [name, pair] : adapter.pairs) hasher.add({std::bit_cast<int32_t>(pair.factor)});
  return hasher.value()[0];
}

}  // namespace

ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path) {
  ModelFile file = open_container(path, tokenizer_path);
  correct_known_faults(file.metadata);
  if (!tokenizer_path.empty()) replace_tokenizer(tokenizer_path, file.metadata);
  return file;
}

Model make_model(ModelFile file, ProgramOptions options, const std::vector<LoraOption>& adapters) {
  std::list<models::LoraAdapter> opened;
  for (const LoraOption& adapter : adapters) {
    check_lora_scale(adapter.scale);
    options.adapters.push_back(&opened.emplace_back(models::open_lora(adapter.path)));
  }
  ModelProgram graph = build_program(file, options);
  std::vector<LoadedLora> loaded;
  loaded.reserve(adapters.size());
  for (const models::LoraAdapter& adapter : opened)
    loaded.push_back({adapters[loaded.size()], hash_adapter(adapter)});
  Tokenizer tokenizer = Tokenizer::from_metadata(file.metadata);
  if (tokenizer.size() != graph.vocabulary) {
    fail(ErrorCode::kBadInput, "the tokenizer has {} tokens, but token_embd.weight has {} rows",
         tokenizer.size(), graph.vocabulary);
  }
  return {std::move(file), std::move(graph), std::move(tokenizer), std::move(loaded)};
}

}  // namespace onebit
