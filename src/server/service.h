#pragma once

#include <ctime>

#include "chat/chat_template.h"
#include "engine/model.h"
#include "graph/backend.h"
#include "server/options.h"

namespace onebit::server {

struct ChatFormat {
  ChatTemplate renderer;
  std::string source;
  bool keeps_first_system = false;  // it shows a system message that opens the conversation
  bool keeps_late_system = false;   // and one that comes later, in its place
};

// What is being served. It never changes, so all threads share it.
struct Service {
  const ServerOptions& options;
  const Model& model;
  std::optional<ChatFormat> chat;
  std::string why_no_chat;
  size_t longest_piece = 0;  // bytes
  std::time_t created = 0;
  Limits limits;  // these two are known once the engine is
  std::string device;
};

// Throws for options that do not suit the model. A fault in the model's own template only leaves it without chat.
Service make_service(const ServerOptions& options, const Model& model);

}  // namespace onebit::server
