#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace onebit {

// Told how far a long task ("Downloading model.gguf") has come, in bytes. A task's last call has done == total, unless
// it fails.
using ProgressFn = std::function<void(std::string_view task, uint64_t done, uint64_t total)>;

struct ResolveOptions {
  ProgressFn progress;  // may be empty
};

// Turns a MODEL argument into the path of a GGUF file that this machine holds. MODEL is a GGUF file, a folder of
// safetensors, "owner/repo[:QUANT]" on Hugging Face, or a catalogue name. It downloads and converts what is missing,
// and uses no network for a model that is already stored.
std::string resolve_model(const std::string& model, const ResolveOptions& options = {});

}  // namespace onebit
