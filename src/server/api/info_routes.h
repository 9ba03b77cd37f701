#pragma once

// The response bodies of the routes that do not run the model.

#include "server/hosting/models.h"
#include "server/http/json.h"

namespace onebit::server {

// For GET /v1/models: one model's entry, the whole list, and the entry for "auto", the name that
// lets the server choose the model.
Json describe_model(const HostedModel& hosted);
Json describe_models(Models& models, bool has_router);  // it scans the disk if there is a pool
Json describe_router();
// GET /props and GET /slots, in llama-server's format.
Json describe_properties(const HostedModel& hosted);
Json describe_pool_properties();  // for a server with no MODEL, if the request names none
Json describe_slots(const HostedModel& hosted);

// POST /tokenize and POST /detokenize. Both throw ApiError for a bad request.
Json tokenize(const Field& body, const Service& service);
Json detokenize(const Field& body, const Service& service);

}  // namespace onebit::server
