#pragma once

// Parses the body of a chat request into a Conversation. This needs no model, so the router can
// choose one from the result. Every function throws ApiError or Error for an invalid request.

#include <map>
#include <string>
#include <vector>

#include "server/api/dialect.h"

namespace onebit::server {

Conversation parse_chat_request(const Field& body, Warnings& warnings);      // Chat Completions
Conversation parse_messages_request(const Field& body, Warnings& warnings);  // Anthropic's Messages
Conversation parse_responses_request(const Field& body, Warnings& warnings);  // OpenAI's Responses

Conversation parse_ollama_chat(const Field& body, Warnings& warnings);      // /api/chat
Conversation parse_ollama_generate(const Field& body, Warnings& warnings);  // /api/generate
// Ollama's `format`: "json", or a JSON schema.
OutputFormat read_ollama_format(const Field& format);

// Whether a Chat Completions request lists its tools in the older `functions` field, and so expects
// a `function_call` back.
bool uses_functions(const Field& body);

// How a client of the Responses API identifies a tool.
struct ToolOrigin {
  std::string space;  // its namespace, or empty
  std::string name;
  bool custom = false;  // it takes free text, not JSON
};

// The tools of a Responses request, by the name that the model sees.
std::map<std::string, ToolOrigin> read_tool_origins(const Field& body);

}  // namespace onebit::server
