#pragma once

// What FastFlowLM's server is sent, and what it answers. OpenFlowLM's is the same.

#include "engine/core/request.h"

namespace onebit::npu {

// Throws, naming the parameter, for a request that the runtime cannot serve as it is asked.
void require_servable(const Request& request, int vocabulary);

// The fields of a request besides its sampling options.
struct Ask {
  std::string model;
  std::string prompt;
  int max_tokens = 0;
  bool think = false;
};

// For /v1/chat/completions, the one route that stops when its client goes. The runtime keeps a
// sampling setting from one request to the next, so each names them all.
std::string request_body(const Ask& ask, const SamplingOptions& sampling, int vocabulary);

// One event of a stream, or a body that is not a stream.
struct Answer {
  std::string text;
  std::string finish;  // "stop", "length" and others
  std::string error;
  bool request_at_fault = false;
};

// Throws for anything but a JSON object.
Answer read_answer(std::string_view json);

// The loaded model that the body of /api/ps names. Empty if it names none.
std::string loaded_model(std::string_view json);

}  // namespace onebit::npu
