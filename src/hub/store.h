#pragma once

// Every model on this machine, by name: those in the Hugging Face cache, onebit's conversions, and
// those in the stores of llama.cpp, LM Studio and Ollama, which are only ever read.
// Except where a function takes a MODEL argument, a name here is never taken for a path, so it may
// come from a request. Only pull_by_name() uses the network. Any thread may call these functions.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/resolve.h"

namespace onebit::hub {

// In the order in which they are searched.
enum class Store { kHuggingFace, kOnebit, kLlamaCpp, kLmStudio, kOllama };

// "huggingface", "onebit", "llama.cpp", "lmstudio" or "ollama".
std::string_view store_name(Store store);

// What an Ollama manifest adds to the weights. Empty for every other store. Flags and a request's
// fields override it, and it overrides the GGUF's own general.sampling.* keys.
struct ModelDefaults {
  struct Message {
    std::string role;  // "system", "user" or "assistant"
    std::string content;
  };

  std::optional<std::string> system;  // for a conversation that brings no system message
  std::vector<Message> messages;      // a Modelfile's MESSAGE lines, which follow the system prompt
  std::map<std::string, double> numbers;  // by Ollama's names: temperature, num_ctx, seed...
  std::vector<std::string> stop;
  std::vector<std::string> adapters;  // paths of LoRA adapters
  std::string projector;              // the path of its mmproj, if that is a layer of its own
  std::string go_template;            // only for showing: prompts use the GGUF's Jinja template
  std::string license_path;
};

struct StoredModel {
  std::string name;  // a MODEL argument that names it, and no other that can be loaded
  // "gguf", "safetensors" or "converted". A model that cannot be loaded is "partial" (an
  // interrupted download) or "unusable".
  std::string kind;
  uint64_t bytes = 0;
  std::string path;  // the file, its first shard or the folder; empty if it cannot be loaded
  Store store = Store::kOnebit;
  int64_t modified = 0;  // seconds since 1970
  // 64 hexadecimal digits that change when the model does: the SHA-256 of Ollama's manifest, or of
  // the first file as the Hub lists it, or else a hash of the file's path, size and time.
  std::string digest;
  bool fetched_by_onebit = false;  // so remove_fetched_model() may remove it
  bool is_companion = false;       // a draft model or an adapter, which is of no use alone
  std::string problem;             // why `path` is empty
  ModelDefaults defaults;
};

// Sorted by name. It reads folders and small files, and no weights.
std::vector<StoredModel> stored_models();
std::vector<std::string> stored_names();  // of those that can be loaded

// The model that `name` means, by the rules of a MODEL argument: a name from the list, a catalogue
// name, owner/repo[:QUANT], or Ollama's name with or without ":latest".
std::optional<StoredModel> find_stored_model(const std::string& name);

// As find_stored_model(), but throws kNotFound, with a suggestion, if there is none.
StoredModel require_stored_model(const std::string& name);

// What a MODEL argument means in the store of llama.cpp, LM Studio or Ollama. Nothing if it is a
// path, if the Hugging Face cache has it, or if no store does.
std::optional<StoredModel> find_in_other_stores(const std::string& model);

// The file to open. Safetensors are converted on first use. Throws StoredModel::problem.
std::string loadable_path(const StoredModel& model, const ResolveOptions& options = {});

// Downloads a model, or brings it up to date. One that is in another program's store is returned
// as it is. ResolveOptions::cancelled stops it, and a later call resumes.
StoredModel pull_by_name(const std::string& name, const ResolveOptions& options = {});

// Removes a model that onebit downloaded or converted, and returns the bytes freed. Throws
// kNotFound if there is no such model, and kBadInput if another program stored it.
uint64_t remove_fetched_model(const std::string& name);

// For `onebit rm`: removes a MODEL argument from the Hugging Face cache, whoever fetched it, with
// its conversions, and never a path of the user's own. A repository's bare name is refused if
// several of its models are stored, unless `all` is set. Returns the bytes freed.
uint64_t remove_model(const std::string& model, bool all);

}  // namespace onebit::hub
