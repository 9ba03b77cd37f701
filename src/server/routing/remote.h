#pragma once

// Asks a remote expert (a model on another server that the project manager delegates to), over
// OpenAI's chat API.

#include "server/options.h"

namespace onebit::server {

// Throws if this build has no HTTP client.
void require_remote_experts();

// Sends `question` to the expert's URL and returns the answer. Redirects are not followed. Throws
// on any failure, or once `client` disconnects. Error messages contain neither the URL nor the key.
std::string ask_remote(const Expert& expert, const std::string& question, int timeout_seconds,
                       const Responder& client);

}  // namespace onebit::server
