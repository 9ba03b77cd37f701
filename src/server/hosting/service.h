#pragma once

#include <ctime>

#include "chat/chat_format.h"
#include "engine/core/encoder.h"
#include "engine/core/model.h"
#include "graph/backend.h"
#include "server/options.h"

namespace onebit::server {

// All that is known of a model without its weights. It never changes, so all threads share it.
struct Service {
  ServiceOptions options;
  const Model& model;
  OutputBinder binder;
  std::optional<EncoderInputs> encoder;  // unless the purpose is text
  std::optional<ChatFormat> chat;
  std::string why_no_chat;
  size_t longest_piece = 0;  // bytes
  std::time_t created = 0;
  Limits limits;  // these two are known once the plan is
  std::string device;
};

// Throws for options that do not suit the model. A fault in the model's own template only leaves it
// without chat.
Service make_service(const ServiceOptions& options, const Model& model);

void set_limits(Service& service, const Limits& limits);

}  // namespace onebit::server
