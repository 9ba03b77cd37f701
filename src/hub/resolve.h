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
};

using ProgressFn = std::function<void(const Progress&)>;

struct ResolveOptions {
  ProgressFn progress;  // may be empty
};

// Turns a MODEL argument into the path of a GGUF file that this machine holds. MODEL is a GGUF
// file, a folder of safetensors, "owner/repo[:QUANT]" on Hugging Face, or a catalogue name. It
// downloads and converts what is missing, and uses no network for a model that is known to be
// complete.
std::string resolve_model(const std::string& model, const ResolveOptions& options = {});

// Brings a model up to date with the Hub and checks what is already stored of it. Returns the GGUF
// file, or the folder of safetensors if MODEL names no type to convert them to.
std::string pull_model(const std::string& model, const ResolveOptions& options = {});

// Asks the Hub how many bytes pull_model would download, and fails as that would if the Hub
// refuses.
uint64_t bytes_to_pull(const std::string& model);

// Writes any MODEL to the GGUF `output`, from its own files and never from a stored conversion.
// With no type, here or in MODEL, the weights keep their values.
void convert_model(const std::string& model, const std::string& output, std::optional<Type> type,
                   const ResolveOptions& options = {});

// A type that conversion can write. Fails, listing them, on any other name.
Type parse_convertible_type(std::string_view name);

}  // namespace onebit
