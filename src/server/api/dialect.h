#pragma once

// The interface between the server's core and each HTTP API that it speaks (a "dialect": OpenAI's
// chat, Anthropic's messages, llama-server's /completion and so on). A dialect parses a request
// into a Task, and formats the task's events as its response.

#include <chrono>
#include <memory>

#include "server/hosting/service.h"
#include "server/http/json.h"

namespace onebit::server {

// Messages about parts of a request that were ignored or are not enforced. They go to the log and
// into the response's `warnings`.
using Warnings = std::vector<std::string>;

// Holds one parsed request and formats its response. A subclass's constructor parses the body into
// `task`. The streaming methods return complete events in the API's framing, or an empty string if
// there is nothing to send.
class ResponseWriter {
 public:
  explicit ResponseWriter(const Service& chosen) : service(chosen) { task.model = &chosen.model; }
  virtual ~ResponseWriter() = default;

  // For an API that takes conversations: renders `conversation` into `task`. An API may shorten a
  // conversation that does not fit.
  virtual void set_prompt(Conversation& conversation);

  // The body of a response that is not streamed, and the response if such a request fails.
  virtual Json response_body(std::span<const Choice> choices) = 0;
  virtual HttpResponse error_reply(const ApiError& error) const { return error_response(error); }

  // The events that the HTTP layer sends by itself: a keep-alive, and the error at shutdown.
  virtual StreamKeepalive keepalive() const {
    return {.heartbeat = ":\n\n", .abort_event = error_event(stopping_error())};
  }
  // Called once, when the stream opens.
  virtual std::string begin() { return {}; }
  // Called during prefill if the request has `return_progress`. `members` is a JSON object with
  // `prompt_progress`, to be merged into one event.
  virtual std::string progress(int /*index*/, const Json& /*members*/) { return {}; }
  // Called for each generated token of choice `index`, and once more, with no token, if the task
  // has a reply parser, for the events that it held back.
  virtual std::string piece(int /*index*/, const Choice& /*so_far*/, const Piece& /*piece*/) {
    return {};
  }
  // Called when choice `index` has ended.
  virtual std::string finish(int /*index*/, const Choice& /*choice*/) { return {}; }
  // Called once, after the last choice has ended.
  virtual std::string end(std::span<const Choice> /*choices*/) { return {}; }
  // The event that ends a stream with an error.
  virtual std::string error_event(const ApiError& error) const {
    return "data: " + error_response(error).body + "\n\n";
  }

  std::shared_ptr<const void> lease;  // keeps `service` and its model open; see ModelLease
  std::chrono::steady_clock::time_point received;  // when the request arrived
  const Service& service;
  Task task;
  bool stream = false;
  bool timings_per_token = false;
  // {"timings": ...} as of the latest token if the request has `timings_per_token`, otherwise {}.
  // piece() merges it into its events.
  Json live_timings = Json::object();
  Warnings warnings;
  // Extra top-level members, such as `warnings`. They are sent once: in the response, or in the
  // stream's next event that can hold them.
  Json extra_fields = Json::object();

 protected:
  const Tokenizer& tokenizer() const { return service.model.tokenizer; }
  Json take_extra_fields() { return std::exchange(extra_fields, Json::object()); }
};

// The request parsers of one HTTP API, such as OpenAI's chat. Both throw ApiError or Error for a
// request that cannot be served.
struct Dialect {
  Purpose purpose = Purpose::kText;
  // Parses every field except the messages and tools, which parse_conversation reads.
  std::shared_ptr<ResponseWriter> (*read)(const Field& body, const Service& service) = nullptr;
  // Parses the messages and tools; null for an API that takes raw prompts. It takes no model,
  // because the router may choose the model from the conversation.
  Conversation (*parse_conversation)(const Field& body, Warnings& warnings) = nullptr;
  // Reads the least context that the request wants its model to have, or 0. Null for an API that
  // has no such field.
  int (*wanted_context)(const Field& body) = nullptr;
};

// A Dialect::read function that constructs a `Writer`.
template <class Writer>
std::shared_ptr<ResponseWriter> read_as(const Field& body, const Service& service) {
  return std::make_shared<Writer>(body, service);
}

extern const Dialect kChat;
extern const Dialect kResponses;
extern const Dialect kMessages;
extern const Dialect kCompletion;
extern const Dialect kNative;
extern const Dialect kInfill;
extern const Dialect kEmbedding;
extern const Dialect kNativeEmbedding;
extern const Dialect kRerank;

// Rewrites an OpenAI-style error response in Anthropic's format, for /v1/messages.
HttpResponse as_messages_error(HttpResponse response);

}  // namespace onebit::server
