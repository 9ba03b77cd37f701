#pragma once

// The answers that need no engine.

#include "server/http/json.h"
#include "server/hosting/models.h"

namespace onebit::server {

Json describe_model(const Hosted& hosted);
Json describe_models(Models& models, bool has_router);
Json describe_router();
Json describe_properties(const Service& service);
Json describe_slots(const Hosted& hosted);

Json tokenize(const Field& body, const Service& service);
Json detokenize(const Field& body, const Service& service);

}  // namespace onebit::server
