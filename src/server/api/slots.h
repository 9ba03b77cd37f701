#pragma once

// llama-server's POST /slots/ID?action=ACTION.

#include "server/hosting/models.h"
#include "server/http/json.h"

namespace onebit::server {

// The answer comes from the model's thread. `folder` holds the saved files, and may be empty.
// Throws for a bad request.
void act_on_slot(HostedModel& model, std::string_view id, const std::string& action,
                 const Field& body, const std::string& folder,
                 std::shared_ptr<Responder> responder);

}  // namespace onebit::server
