#pragma once

// The request fields that control sampling: parsing them, and reporting their values.

#include "server/api/dialect.h"

namespace onebit::server {

// Applies the request's sampling fields and token restrictions over the defaults in `generation`,
// whose `stop` and `ignore_eos` must already be set. Throws a 400 that names a bad field.
void read_sampling(const Field& body, const Tokenizer& tokenizer, Generation& generation,
                   Warnings& warnings);

// Returns the settings under llama-server's names, for /props and `generation_settings`.
Json describe_generation(const Generation& generation);

}  // namespace onebit::server
