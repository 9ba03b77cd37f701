#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http.h"
#include "server/task.h"

namespace onebit::server {

// Who may ask.
struct AccessOptions {
  std::vector<std::string> api_keys;      // none: anyone
  std::vector<std::string> hosts;         // names that a server on loopback answers to, besides its own
  std::vector<std::string> cors_origins;  // "*" for all
};

struct ServerOptions {
  HttpOptions http;
  AccessOptions access;
  std::string model_name;

  Generation defaults;          // for whatever a request leaves out
  std::string template_source;  // empty: the model's own
  std::string template_kwargs;  // a JSON object, or empty
  std::optional<bool> thinking;
  std::optional<Pooling> pooling;  // if set, the model gives hidden states, and only embeddings are served

  int queue = 256;            // requests that may be open beyond the number of sequences that run at once
  double stall_seconds = 60;  // a step that takes longer counts as stalled
  bool slots = true;
};

}  // namespace onebit::server
