#pragma once

// Ollama's API, under /api. Streams are NDJSON (one JSON object on each line), and an error is
// {"error": MESSAGE}. docs/reference/ollama.md lists the fields.

#include <chrono>
#include <optional>

#include "server/api/dialect.h"

namespace onebit::server::ollama {

extern const Dialect kChat;         // /api/chat
extern const Dialect kGenerate;     // /api/generate, through the chat template
extern const Dialect kGenerateRaw;  // /api/generate, for a request of which is_raw() holds
extern const Dialect kEmbed;        // /api/embed
extern const Dialect kEmbedOne;     // /api/embeddings, the older form

// Whether a request to /api/generate bypasses the chat template.
bool is_raw(const Field& body);

// Parses `keep_alive`, a number of seconds or one of Go's durations such as "1h30m", into seconds.
// A negative result means for ever.
std::optional<double> read_keep_alive(const Field& body);

// Rewrites an OpenAI-style error response in Ollama's format.
HttpResponse as_error(HttpResponse response);

constexpr const char* kStreamType = "application/x-ndjson";
inline std::string line(const Json& json) { return json.text() + "\n"; }
inline std::string error_line(const ApiError& error) {
  return line(Json::object({{"error", error.what()}}));
}

// Formats a time as RFC 3339 does, in UTC.
std::string timestamp(std::chrono::system_clock::time_point time);
std::string timestamp(int64_t seconds_since_1970);

// The API's durations are whole nanoseconds.
int64_t nanoseconds(double seconds);

// The base of the writers of every route that runs a model.
class Writer : public ResponseWriter {
 public:
  Writer(const Field& body, const Service& chosen);

  HttpResponse error_reply(const ApiError& error) const final {
    return as_error(error_response(error));
  }
  std::string error_event(const ApiError& error) const final { return error_line(error); }

 protected:
  // `total_duration`, `load_duration` and `prompt_eval_count`. The load's duration is all the time
  // in which nothing was computed for the request, so it includes any wait in the queue.
  Json totals(std::span<const Choice> choices) const;

  const std::string model_;  // the name that the request gave, which replies repeat
};

}  // namespace onebit::server::ollama
