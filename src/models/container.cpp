#include "models/container.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "formats/gguf/gguf.h"
#include "formats/onebp/onebp.h"
#include "formats/tiles.h"
#include "models/import/checkpoint.h"
#include "models/import/config.h"
#include "models/import/q4nx_config.h"
#include "models/ollama/repairs.h"
#include "tokenizer/tokenizer_json.h"

namespace onebit {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxConfigBytes = 1 << 20;

ModelFile open_q4nx_folder(const std::string& folder, Unpack unpack) {
  const std::string config = folder + "/config.json";
  if (std::error_code ignored; !fs::exists(config, ignored)) {
    fail(ErrorCode::kNotFound,
         "{} has no config.json; that of the model that it was made from will do", folder);
  }
  ModelFile model =
      open_q4nx(folder, q4nx::read_config(read_text_file(config, kMaxConfigBytes), config), unpack);
  import_tokenizer(folder, model.tensors.front().matrix.rows, model.metadata);
  models::import_sampling(folder, model.metadata);
  return model;
}

// A 1BP file of version 1 to 4 records no architecture, norm epsilon or RoPE scaling, and its
// tensors cannot tell Llama from Granite or show that it needs YaRN. So its settings come from the
// config.json beside `tokenizer`.
ModelFile open_old_onebp(const std::string& path, uint32_t version, const fs::path& tokenizer) {
  const fs::path folder = tokenizer.empty() ? "" : fs::absolute(tokenizer).parent_path();
  const std::string config_path = (folder / "config.json").string();
  if (std::error_code ignored; tokenizer.empty() || !fs::exists(config_path, ignored)) {
    fail(ErrorCode::kUsage,
         "{} is 1BP version {}, which holds neither a tokenizer nor the model's settings; give "
         "--tokenizer FILE with the original model's tokenizer.json, and keep its config.json "
         "beside it",
         path, version);
  }
  ModelFile model = open_onebp(path);
  const models::Config config = models::read_config(config_path);
  for (const auto& [key, value] : config.metadata.entries()) model.metadata.set(key, value);
  for (const auto& [name, values] : config.vectors) {
    if (model.find(name) == nullptr) add_vector(model, name, values);
  }
  if (tokenizer.filename() == "tokenizer.json")
    import_tokenizer(folder.string(), model.find("token_embd.weight")->matrix.rows, model.metadata);
  models::import_sampling(folder.string(), model.metadata);
  return model;
}

}  // namespace

ModelFile open_container(const std::string& path, const std::string& tokenizer, Unpack unpack) {
  if (is_q4nx_folder(path)) return open_q4nx_folder(path, unpack);
  const std::optional<uint32_t> version = onebp_version(path);
  if (!version) {
    ModelFile model = open_gguf(path);
    models::repair_ollama_blob(model);
    return model;
  }
  const bool old = *version >= 1 && *version < kOnebpVersion;
  return old ? open_old_onebp(path, *version, tokenizer) : open_onebp(path);
}

}  // namespace onebit
