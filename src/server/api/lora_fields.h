#pragma once

// llama-server's choice of LoRA adapters: a request's `lora`, and /lora-adapters.

#include <vector>

#include "engine/core/model.h"
#include "server/http/json.h"

namespace onebit::server {

// Parses [{"id": ID, "scale": SCALE}] into a scale for each of the model's adapters; one that is
// not listed gets 0. Throws a 400 for an unknown or repeated id.
std::vector<float> read_lora_scales(const Field& list, const Model& model);

// Reads a request's `lora`, for Task::lora. Without any entry it is empty, which means the
// server's scales.
std::vector<float> read_lora(const Field& body, const Model& model);

// The body of GET /lora-adapters. Empty `scales` are those that the adapters were loaded with.
Json describe_adapters(const Model& model, const std::vector<float>& scales);

}  // namespace onebit::server
