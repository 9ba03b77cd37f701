#pragma once

// A request's LoRA scales, as an input of a step and as a key of the prefix cache. `scales` has one
// number for each of Model::adapters. If it is empty, no adapter applies.

#include <span>
#include <vector>

#include "cache/cache_scope.h"
#include "engine/core/model.h"

namespace onebit {

// Throws kUsage for a scale that is not a number within kMaxLoraScale of 0.
void check_lora_scale(double scale);

// The scales that the adapters were loaded with.
std::vector<float> default_lora_scales(const Model& model);

// Returns CacheScope::adapters: a hash of the contents and the scale of each adapter that applies.
CacheScope::Digest lora_digest(const Model& model, std::span<const float> scales);

// Appends `rows` rows with these scales to the data of the program's input, for Batch::inputs. The
// model must have adapters.
void append_lora_rows(const Model& model, std::span<const float> scales, int rows,
                      std::vector<float>& input);

}  // namespace onebit
