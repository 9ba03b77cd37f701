#pragma once

// The response bodies of Ollama's routes that describe the server and its models.

#include "server/hosting/models.h"
#include "server/http/json.h"

namespace onebit::server::ollama {

Json describe_version();               // GET /api/version
Json describe_stored(Models& models);  // GET /api/tags; it may scan the disk
Json describe_loaded(Models& models);  // GET /api/ps
// POST /api/show. Without `verbose`, long arrays of the metadata, such as the vocabulary, are
// empty.
Json show(const Service& service, bool verbose);

}  // namespace onebit::server::ollama
