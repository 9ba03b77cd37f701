#include "server/hosting/model_index.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "formats/json.h"
#include "hub/disk.h"
#include "hub/names/choose.h"
#include "models/container.h"
#include "models/family.h"
#include "models/import/config.h"
#include "os/file.h"
#include "server/hosting/models.h"

namespace onebit::server {
namespace {

namespace fs = std::filesystem;

// The GGUF models that lie directly in `folder`, without those that lack a shard, and without
// projectors, draft models and adapters.
std::vector<hub::GgufModel> whole_models(const fs::path& folder) {
  hub::Paths names;
  for (const fs::path& child : hub::children(folder)) {
    if (hub::is_file(child)) names.push_back(child.filename().string());
  }
  std::vector<hub::GgufModel> models = hub::gguf_models(names);
  std::erase_if(
      models, [](const hub::GgufModel& model) { return !model.whole || !model.companion.empty(); });
  return models;
}

hub::StoredModel folder_model(std::string name, const fs::path& folder,
                              const hub::GgufModel& gguf) {
  hub::StoredModel model{
      .name = std::move(name), .kind = "gguf", .path = (folder / gguf.files.front()).string()};
  for (const std::string& file : gguf.files) model.bytes += hub::size_or_zero(folder / file);
  model.modified = os::status(model.path).value_or(os::FileStatus()).modified.seconds;
  model.digest = file_digest(model.path, model.bytes, model.modified);
  return model;
}

// The conversion of a local folder is stored under that folder's path, which clients may neither
// learn nor name.
bool is_path(const std::string& name) { return fs::path(name).is_absolute(); }

// Throws if the model is damaged or its architecture is not implemented.
ModelCard read_card(const hub::StoredModel& model) {
  ModelCard card;
  if (model.kind == "safetensors") {
    constexpr size_t kMaxConfigBytes = size_t{16} << 20;
    const std::string path = (fs::path(model.path) / "config.json").string();
    read_header({.metadata = models::read_config(path).metadata}, card);
    card.format = model.kind;
    for (const JsonField name : JsonField::open(path, kMaxConfigBytes)["architectures"]) {
      if (name.text().ends_with("ForSequenceClassification")) card.purpose = Purpose::kRanking;
    }
    return card;
  }
  const ModelFile file = open_container(model.path, {});
  read_header(file, card);
  if (file.metadata.string("general.type").value_or("model") != "model")
    fail(ErrorCode::kUnsupported, "it is not a whole model");
  if (models::find_architecture(card.architecture) == nullptr) {
    fail(ErrorCode::kUnsupported, "its architecture, '{}', is not implemented",
         printable(card.architecture));
  }
  return card;
}

}  // namespace

// As in llama-server, a file is named by its stem, and a subfolder's model by that subfolder.
std::vector<hub::StoredModel> ModelIndex::folder_models() const {
  std::vector<hub::StoredModel> found;
  if (folder_.empty()) return found;
  for (const hub::GgufModel& gguf : whole_models(folder_))
    found.push_back(folder_model(gguf.stem, folder_, gguf));
  for (const fs::path& child : hub::children(folder_)) {
    const std::vector<hub::GgufModel> models = whole_models(child);
    const std::string name = child.filename().string();
    for (const hub::GgufModel& gguf : models) {
      const std::string tag = models.size() > 1 ? ":" + hub::quant_of(models, gguf) : "";
      found.push_back(folder_model(name + tag, child, gguf));
    }
  }
  return found;
}

std::optional<ModelCard> ModelIndex::card(const hub::StoredModel& model) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = headers_.try_emplace(model.digest + model.path);
  try {
    if (is_new) entry->second = read_card(model);
  } catch (const Error& error) {
    log_info(fmt::format("{} is not listed: {}", printable(model.name), error.what()));
  }
  std::optional<ModelCard> result = entry->second;
  if (!result) return result;
  result->name = model.name;
  result->digest = model.digest;
  result->bytes = model.bytes;
  result->modified = model.modified;
  result->removable = model.fetched_by_onebit;
  return result;
}

std::vector<ModelCard> ModelIndex::list() {
  std::map<std::string, ModelCard> cards;
  const auto add = [&](const hub::StoredModel& model, std::string_view source) {
    std::optional<ModelCard> read = card(model);
    if (!read) return;
    read->source = source;
    cards.try_emplace(model.name, std::move(*read));
  };
  for (const hub::StoredModel& model : folder_models()) add(model, "folder");
  std::set<std::string> checkpoints;
  for (const hub::StoredModel& model : hub::stored_models()) {
    if (model.path.empty() || model.is_companion || is_path(model.name)) continue;
    if (model.kind == "safetensors") checkpoints.insert(model.name);
    // A checkpoint's first use stores NAME:TYPE, which would show the same model twice.
    const std::string untagged = model.name.substr(0, model.name.rfind(':'));
    if (model.kind != "converted" || !checkpoints.contains(untagged))
      add(model, hub::store_name(model.store));
  }
  std::vector<ModelCard> sorted;
  sorted.reserve(cards.size());
  for (auto& entry : cards) sorted.push_back(std::move(entry.second));
  return sorted;
}

std::optional<hub::StoredModel> ModelIndex::find_in_folder(const std::string& name) const {
  for (hub::StoredModel& model : folder_models()) {
    if (model.name == name || model.name == without_latest(name)) return std::move(model);
  }
  return std::nullopt;
}

hub::StoredModel ModelIndex::find(const std::string& name) const {
  if (name.empty() || name.size() > kMaxNameBytes)
    throw ApiError(400, "'model' must be the name of a model; GET /v1/models lists them", "model");
  if (std::optional<hub::StoredModel> model = find_in_folder(name)) return std::move(*model);
  try {
    if (is_path(name)) fail(ErrorCode::kUsage, "give a name from GET /v1/models, not a path");
    if (std::optional<hub::StoredModel> model = hub::find_stored_model(name))
      return std::move(*model);
    return hub::require_stored_model(std::string(without_latest(name)));
  } catch (const Error& error) {
    // It opens with Ollama's message, which clients look for.
    throw ApiError(404, fmt::format("model '{}' not found: {}", printable(name), error.what()),
                   "model", "model_not_found");
  }
}

}  // namespace onebit::server
