#pragma once

// The immutable description of one served model, which request parsers read.

#include <ctime>

#include "chat/chat_format.h"
#include "engine/core/encoder.h"
#include "engine/core/model.h"
#include "graph/backend.h"
#include "server/options.h"

namespace onebit::server {

// Everything about a served model that needs no loaded weights: its options, tokenizer, chat
// template and limits. It does not change once the server runs, so all threads share it.
struct Service {
  ServiceOptions options;
  const Model& model;
  // Compiles grammars and JSON schemas against the model's vocabulary.
  OutputBinder binder;
  std::optional<EncoderInputs> encoder;  // set for embedding and reranking models
  std::optional<ChatFormat> chat;
  // The error message for chat requests, if `chat` is absent.
  std::string why_no_chat;
  size_t longest_piece = 0;  // the length in bytes of the vocabulary's longest token
  std::time_t created = 0;
  Limits limits;  // This member and the later ones are set once the memory has been planned.
  std::string device;
  uint64_t memory_bytes = 0;  // what the model takes on its device while it is loaded
};

// Throws for options that do not suit the model. If the model's own chat template is missing or
// broken, the service is made without chat.
Service make_service(const ServiceOptions& options, const Model& model);

// Stores the engine's limits, and caps an embedding or reranking model's input length at the
// context size.
void set_limits(Service& service, const Limits& limits);

}  // namespace onebit::server
