#pragma once

#include "server/options.h"

namespace onebit::server {

// Throws if this build cannot reach any.
void require_remote_experts();

// The answer of an expert that has a URL. Redirects are not followed. Throws for any failure, and
// once the client has gone; the message holds neither the URL nor the key.
std::string ask_remote(const Expert& expert, const std::string& question, int timeout_seconds,
                       const Responder& client);

}  // namespace onebit::server
