#pragma once

// Listing and removing stored models, for `onebit list` and `onebit rm`.

#include <cstdint>
#include <string>
#include <vector>

namespace onebit::hub {

struct StoredModel {
  std::string name;  // a MODEL argument that names it
  std::string kind;  // "gguf", "safetensors", "converted", or "partial" for an interrupted download
  uint64_t bytes = 0;
  std::string path;  // empty for a partial one
};

// What the Hugging Face cache holds of models in a format that onebit reads, whoever fetched them,
// and onebit's conversions.
std::vector<StoredModel> stored_models();

// Removes a model's downloaded files and conversions, and never a path of the user's own. A
// repository's bare name is refused if several of its models are stored, unless `all` is set.
// Returns the bytes freed.
uint64_t remove_model(const std::string& model, bool all);

}  // namespace onebit::hub
