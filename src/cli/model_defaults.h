#pragma once

// Applies the system prompt and the parameters of an Ollama manifest to a command's options.

#include "cli/flags/options.h"
#include "hub/store.h"

namespace onebit::cli {

// Fills in only what the flags left unset. Throws for a parameter that is out of range.
void apply_model_defaults(const hub::ModelDefaults& defaults, ModelOptions& model,
                          GenerationOptions& generation);

// The same for the manifest of `model.model`, a MODEL argument, if it has one.
void apply_model_defaults(ModelOptions& model, GenerationOptions& generation);

// Sets a sampling parameter, the seed or the answer's length, by Ollama's or llama-server's name
// for it. Returns false if `name` is none of those, and throws kUsage for a value out of range.
bool set_parameter(std::string_view name, double value, GenerationOptions& generation);

}  // namespace onebit::cli
