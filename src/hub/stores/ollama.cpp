#include "hub/stores/ollama.h"

#include <algorithm>
#include <cstdint>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/json.h"
#include "hub/digest.h"
#include "hub/disk.h"
#include "hub/strings.h"
#include "os/file.h"

namespace onebit::hub {
namespace {

constexpr size_t kMaxManifestBytes = size_t{4} << 20;
constexpr size_t kMaxLayerBytes = size_t{16} << 20;  // of a layer that holds text
constexpr std::string_view kLayerPrefix = "application/vnd.ollama.image.";

// The layer's file, which is checked to be whole.
std::string blob_of(const fs::path& store, const JsonField& layer, std::string_view kind) {
  const std::string_view digest = layer["digest"].text();
  const bool has_prefix = digest.starts_with("sha256:") || digest.starts_with("sha256-");
  if (!has_prefix || !is_hex(digest.substr(7), 64)) layer["digest"].must_be("a SHA-256");
  const fs::path blob = store / "blobs" / fmt::format("sha256-{}", digest.substr(7));
  if (!is_file(blob))
    fail(ErrorCode::kNotFound, "its {} layer, {}, is missing", kind, blob.string());
  const std::optional<int64_t> size = layer["size"].integer(0, INT64_MAX);
  if (size && static_cast<uint64_t>(*size) != size_or_zero(blob)) {
    fail(ErrorCode::kBadInput, "its {} layer, {}, has {} bytes and not {}", kind, blob.string(),
         size_or_zero(blob), *size);
  }
  return blob.string();
}

void read_parameters(const JsonField& parameters, ModelDefaults& defaults) {
  for (const auto& [name, value] : parameters.members()) {
    if (value.is_number()) defaults.numbers[std::string(name)] = *value.real();
  }
  for (const JsonField& stop : parameters["stop"]) defaults.stop.push_back(stop.text());
}

void read_layer(const fs::path& store, const JsonField& layer, StoredModel& model) {
  std::string_view kind = layer["mediaType"].text();
  if (!kind.starts_with(kLayerPrefix)) return;
  kind.remove_prefix(kLayerPrefix.size());
  const auto blob = [&] { return blob_of(store, layer, kind); };
  ModelDefaults& defaults = model.defaults;
  if (kind == "model") {
    model.path = blob();
    model.bytes = size_or_zero(model.path);
  } else if (kind == "adapter") {
    defaults.adapters.push_back(blob());
  } else if (kind == "projector") {
    defaults.projector = blob();
  } else if (kind == "license") {
    defaults.license_path = blob();
  } else if (kind == "system") {
    if (std::string text = read_file(blob(), kMaxLayerBytes); !text.empty())
      defaults.system = std::move(text);
  } else if (kind == "template" || kind == "prompt") {
    defaults.go_template = read_file(blob(), kMaxLayerBytes);
  } else if (kind == "params") {
    read_parameters(JsonField::open(blob(), kMaxLayerBytes), defaults);
  } else if (kind == "messages") {
    const JsonField messages = JsonField::open(blob(), kMaxLayerBytes);
    for (const JsonField& message : messages) {
      const JsonField role = message["role"];
      if (!role.is("system") && !role.is("user") && !role.is("assistant"))
        role.must_be("system, user or assistant");
      defaults.messages.push_back({role.text(), message["content"].string().value_or("")});
    }
  }
}

StoredModel read_manifest(const fs::path& store, const fs::path& path, const std::string& name) {
  StoredModel model{.name = name, .kind = "gguf", .store = Store::kOllama};
  model.modified = os::status(path.string()).value_or(os::FileStatus{}).modified.seconds;
  try {
    model.digest = sha256_of(read_file(path.string(), kMaxManifestBytes));
    const JsonField layers = JsonField::open(path.string(), kMaxManifestBytes)["layers"];
    for (const JsonField& layer : layers) read_layer(store, layer, model);
    if (model.path.empty())
      fail(ErrorCode::kUnsupported, "it holds no GGUF, as is usual for a cloud or MLX model");
  } catch (const Error& error) {
    model.kind = "unusable";
    model.path.clear();
    model.problem =
        fmt::format("Ollama's {} cannot be used: {}", printable(name, 400), error.what());
  }
  return model;
}

// Adds the manifests that are `depth` folders below `folder`, whose part of a name is `prefix`.
void add_manifests(const fs::path& store, const fs::path& folder, const std::string& prefix,
                   int depth, std::vector<StoredModel>& models) {
  for (const fs::path& path : children(folder)) {
    const std::string part = path.filename().string();
    if (part.starts_with('.')) continue;
    if (depth > 0) {
      add_manifests(store, path, prefix + part + (depth > 1 ? "/" : ":"), depth - 1, models);
      continue;
    }
    const std::string name = shortest_ollama_name(prefix + part);
    const bool is_new = std::ranges::find(models, name, &StoredModel::name) == models.end();
    if (is_new && is_file(path)) models.push_back(read_manifest(store, path, name));
  }
}

}  // namespace

std::vector<StoredModel> ollama_models(const Settings& settings) {
  std::vector<StoredModel> models;
  for (const fs::path& store : settings.ollama_stores)
    add_manifests(store, store / "manifests", "", 3, models);
  return models;
}

std::string shortest_ollama_name(std::string_view name) {
  for (const std::string_view prefix : {"registry.ollama.ai/", "library/"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  const bool has_tag = name.substr(name.rfind('/') + 1).find(':') != std::string_view::npos;
  return fmt::format("{}{}", name, has_tag ? "" : ":latest");
}

}  // namespace onebit::hub
