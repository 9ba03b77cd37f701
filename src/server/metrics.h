#pragma once

#include <string>

#include "server/runner.h"

namespace onebit::server {

// Prometheus's text format. What llama-server also reports goes by its name.
std::string metrics_text(const Statistics& statistics, const Limits& limits, int open_requests, int64_t rejected);

}  // namespace onebit::server
