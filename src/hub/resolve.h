#pragma once

// From a MODEL argument to a file on this machine, by download and conversion where needed.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "quant/types.h"

namespace onebit {

// How far a long task has come. Its last report has done == total, unless it fails.
struct Progress {
  std::string_view task;  // "Downloading model.gguf"
  uint64_t done = 0;
  uint64_t total = 0;
  bool in_bytes = true;
  std::string_view digest;  // of the file, while it is downloaded or checked
};

using ProgressFn = std::function<void(const Progress&)>;

struct ResolveOptions {
  ProgressFn progress;  // may be empty, and may throw
  // If set, it is asked every 20 ms of a request or a wait for the Hub. When it returns true, kIo
  // is thrown, and what has arrived stays for the next attempt.
  std::function<bool()> cancelled;
};

// Turns a MODEL argument into a local path that can be loaded. MODEL is a model file or a Q4NX
// folder, which is returned as it is, or a folder of safetensors, "owner/repo[:QUANT]" on Hugging
// Face, a catalogue name or a name in another program's store, which gives a GGUF. It downloads and
// converts what is missing, and uses no network for a model that is known to be complete.
std::string resolve_model(const std::string& model, const ResolveOptions& options = {});

// Brings a model up to date with the Hub and checks what is already stored of it. Returns the GGUF
// file, or the folder of safetensors if MODEL names no type to convert them to. A model in
// another program's store is left as it is.
std::string pull_model(const std::string& model, const ResolveOptions& options = {});

// Asks the Hub how many bytes pull_model() would download. Throws if the Hub refuses the model.
uint64_t bytes_to_pull(const std::string& model);

// A MODEL's own files on this machine, never a stored conversion of them.
struct ModelSource {
  std::string path;          // a model's file or folder
  std::optional<Type> type;  // what MODEL asks its safetensors to be converted to
  std::string name;          // the repository's name for cached safetensors; otherwise empty
};

// Finds a MODEL argument's own files, downloading what is missing. It converts nothing.
ModelSource find_model_source(const std::string& model, const ResolveOptions& options = {});

// A type that conversion can write. Fails, listing them, on any other name.
Type parse_convertible_type(std::string_view name);

}  // namespace onebit
