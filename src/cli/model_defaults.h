#pragma once

// Applies the system prompt and the parameters of an Ollama manifest to a command's options.

#include "cli/flags/options.h"
#include "hub/store.h"

namespace onebit::cli {

// Fills in only what the flags left unset, and adds the manifest's LoRA adapters after theirs.
// Throws for a parameter that is out of range.
void apply_model_defaults(const hub::ModelDefaults& defaults, ModelOptions& model,
                          GenerationOptions& generation);

// The manifest of a MODEL argument; empty if it has none.
hub::ModelDefaults defaults_of(const std::string& model);

// Applies the manifest of `model.model`.
void apply_model_defaults(ModelOptions& model, GenerationOptions& generation);

// Applies only the LoRA adapters of that manifest, for a command that generates no text.
void apply_model_adapters(ModelOptions& model);

// Throws kUsage unless `value` is a context size, or 0 for the model's own.
int context_parameter(double value);

constexpr uint64_t kMaxExactSeed = uint64_t{1} << 53;  // the largest that a parameter can hold

// Sets a sampling parameter, the seed or the answer's length, by Ollama's or llama-server's name
// for it. Returns false if `name` is none of those, and throws kUsage for a value out of range.
bool set_parameter(std::string_view name, double value, GenerationOptions& generation);

}  // namespace onebit::cli
