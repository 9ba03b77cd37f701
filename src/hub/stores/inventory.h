#pragma once

// The models of all stores together, and the rules by which a name picks one of them.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/names/model_name.h"
#include "hub/store.h"
#include "hub/stores/repo_copies.h"

namespace onebit::hub {

class Inventory {
 public:
  explicit Inventory(Settings settings);

  // Sorted by name. A model that an earlier store hides has its store's name in front of its own.
  std::vector<StoredModel> all() const;

  // See find_stored_model(). The result has the name that all() gives it.
  std::optional<StoredModel> find(const std::string& name) const;

  // Whether the Hugging Face cache or a conversion has that model, and which.
  std::optional<StoredModel> find_downloaded(const ModelName& name) const;

 private:
  std::optional<StoredModel> search(std::string_view name) const;
  std::optional<StoredModel> find_repo(const ModelName& name, std::optional<Store> only) const;
  std::optional<StoredModel> find_in_ollama(std::string_view name) const;
  std::optional<StoredModel> find_lm_studio_key(std::string_view key) const;
  StoredModel with_unique_name(StoredModel model) const;

  Settings settings_;
  std::vector<RepoCopy> copies_;  // llama.cpp's, then LM Studio's
  std::vector<StoredModel> ollama_;
};

// Whether the store belongs to llama.cpp, LM Studio or Ollama.
inline bool is_read_only(Store store) { return store > Store::kOnebit; }

// "Ollama's store" and the like, for messages.
std::string_view store_title(Store store);

// The name under which a repository's GGUF model is listed.
std::string gguf_name(const std::string& repo, const std::vector<GgufModel>& models,
                      const GgufModel& model);

}  // namespace onebit::hub
