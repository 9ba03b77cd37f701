#pragma once

// The body of GET /metrics.

#include <string>

#include "server/hosting/models.h"

namespace onebit::server {

// Returns the metrics in Prometheus's text format. Those that llama-server also has keep its
// `llamacpp:` names. With several models, each sample has a `model` label.
std::string metrics_text(Models& models, int open_requests, int64_t rejected);

}  // namespace onebit::server
