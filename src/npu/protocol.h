#pragma once

// The JSON of requests to FastFlowLM's server, and of its responses. OpenFlowLM's is the same.

#include "engine/core/request.h"

namespace onebit::npu {

// Throws, naming the parameter, for a request that FastFlowLM cannot serve as it is asked.
void require_servable(const Request& request, int vocabulary);

// The fields of a request besides its sampling options.
struct RuntimeRequest {
  std::string model;
  std::string prompt;
  int max_tokens = 0;
  bool think = false;
};

// Returns a body for FastFlowLM's /v1/chat/completions, its only route that stops generating when
// the client disconnects. It sets every sampling option, since FastFlowLM keeps them between
// requests.
std::string request_body(const RuntimeRequest& request, const SamplingOptions& sampling,
                         int vocabulary);

// One server-sent event, or the whole of a response that is not a stream.
struct RuntimeEvent {
  std::string text;
  std::string finish;  // the finish_reason, such as "stop" or "length"; empty until the end
  std::string error;
  bool request_at_fault = false;
};

// Throws for anything but a JSON object.
RuntimeEvent parse_event(std::string_view json);

// Returns the name of the loaded model from a response of /api/ps, or "" if there is none.
std::string loaded_model(std::string_view json);

}  // namespace onebit::npu
