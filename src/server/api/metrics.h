#pragma once

#include <string>

#include "server/hosting/models.h"

namespace onebit::server {

// Prometheus's text format. What llama-server also reports goes by its name. Several models are
// told apart by a label.
std::string metrics_text(Models& models, int open_requests, int64_t rejected);

}  // namespace onebit::server
