#pragma once

// From each dialect's request to a task. All of it throws ApiError or Error for a request that cannot be served.

#include <nlohmann/json_fwd.hpp>

#include "server/service.h"

namespace onebit::server {

enum class Dialect { kChat, kCompletion, kNative, kEmbedding };

// A task, and how to word its reply.
struct Call {
  Dialect dialect = Dialect::kChat;
  Task task;
  bool stream = false;
  bool include_usage = false;
  std::vector<std::string> echoes;  // for each prompt, the text that its choices start with; empty for none
  bool return_tokens = false;
  bool base64 = false;
  int dimensions = 0;  // of an embedding
};

Call read_call(Dialect dialect, const nlohmann::ordered_json& body, const Service& service);

// The prompt for the body's messages, however long.
Prompt read_conversation(const nlohmann::ordered_json& body, const Service& service);

// A text, or an array of token ids and texts. `field` names it in errors.
std::vector<Token> read_tokens(const nlohmann::ordered_json& value, const char* field, const Tokenizer& tokenizer,
                               EncodeOptions options);

}  // namespace onebit::server
