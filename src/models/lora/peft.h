#pragma once

// Reads a LoRA adapter that Hugging Face's PEFT saved.

#include <string>

#include "models/lora/adapter.h"

namespace onebit::models {

constexpr const char* kPeftConfig = "adapter_config.json";
constexpr const char* kPeftWeights = "adapter_model.safetensors";

// Gives the folder's matrices their GGUF names. The adapters of vision and audio towers are left
// out, since they have no effect on text.
LoraAdapter open_peft_lora(const std::string& folder);

}  // namespace onebit::models
