#pragma once

// Ollama's store, read-only. manifests/HOST/NAMESPACE/MODEL/TAG lists a model's layers, each of
// which is a file blobs/sha256-HASH: the GGUF, a system prompt, parameters and so on.

#include <string>
#include <string_view>
#include <vector>

#include "hub/settings.h"
#include "hub/store.h"

namespace onebit::hub {

// Named as `ollama list` names them. A damaged one has the kind "unusable", and nothing is thrown.
std::vector<StoredModel> ollama_models(const Settings& settings);

// A name as `ollama list` would show it: with a tag, and without the default host and namespace.
std::string shortest_ollama_name(std::string_view name);

}  // namespace onebit::hub
