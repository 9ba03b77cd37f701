#pragma once

// Vertex AI's prediction route, which carries a batch of requests for the server's other routes.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/dispatch.h"

namespace onebit::server {

// A route that an instance (one request of the batch) can name in its "@requestFormat".
struct PredictTarget {
  std::string path;
  std::function<void(ParsedRequest)> work;
};

// Starts each of the body's `instances` as a request to its target, and returns. Once all have
// ended, the response is {"predictions": [...]}, with each one's reply or error in order. Where two
// targets have one name, the first counts.
void predict(const ParsedRequest& parsed, const std::vector<PredictTarget>& targets);

}  // namespace onebit::server
