#pragma once

// Ollama's routes that change the model store. Only a server with no MODEL has them.

#include "server/hosting/model_pool.h"
#include "server/http/json.h"

namespace onebit::server::ollama {

// The request's `model`, or the `name` that older clients send in its place.
std::string model_name(const Field& body);

// POST /api/pull. It blocks until the download ends or the client disconnects, and responds through
// `responder`. It throws only before the response has begun.
void pull(ModelPool& pool, const Field& body, Responder& responder);

// DELETE /api/delete. Throws a 404 for an unknown model, and a 400 for one that onebit did not
// fetch.
void remove(ModelPool& pool, const Field& body);

}  // namespace onebit::server::ollama
