#pragma once

// The answers that need no engine.

#include "server/hosting/models.h"
#include "server/http/json.h"

namespace onebit::server {

Json describe_model(const HostedModel& hosted);
Json describe_models(Models& models, bool has_router);
Json describe_router();
Json describe_properties(const Service& service);
Json describe_slots(const HostedModel& hosted);

Json tokenize(const Field& body, const Service& service);
Json detokenize(const Field& body, const Service& service);

}  // namespace onebit::server
