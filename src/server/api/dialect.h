#pragma once

// What each dialect of the API supplies: from its request to a task, and from the task's events to
// its reply.

#include "server/hosting/service.h"
#include "server/http/json.h"

namespace onebit::server {

// Each names something in a request that was skipped or is not enforced. They go to the log and
// into the reply.
using Warnings = std::vector<std::string>;

// One request, and the words of its reply. Each function for a stream gives whole events, or
// nothing.
class ResponseWriter {
 public:
  explicit ResponseWriter(const Service& chosen) : service(chosen) { task.model = &chosen.model; }
  virtual ~ResponseWriter() = default;

  virtual Json whole(std::span<const Choice> choices) = 0;
  virtual HttpResponse refusal(const ApiError& error) const { return error_response(error); }

  virtual StreamFillers fillers() const {
    return {.heartbeat = ":\n\n", .farewell = failure(stopping_error())};
  }
  virtual std::string begin() { return {}; }
  // Called during prefill if the request has `return_progress`. `members` is a JSON object with
  // `prompt_progress`, to be merged into one event.
  virtual std::string progress(int /*index*/, const Json& /*members*/) { return {}; }
  virtual std::string piece(int /*index*/, const Choice& /*so_far*/, const Piece& /*piece*/) {
    return {};
  }
  virtual std::string finish(int /*index*/, const Choice& /*choice*/) { return {}; }
  virtual std::string end(std::span<const Choice> /*choices*/) { return {}; }
  virtual std::string failure(const ApiError& error) const {
    return "data: " + error_response(error).body + "\n\n";
  }

  const Service& service;
  Task task;
  bool stream = false;
  bool timings_per_token = false;
  // {"timings": ...} as of the latest token if the request has `timings_per_token`, otherwise {}.
  // piece() merges it into its events.
  Json live_timings = Json::object();
  Warnings warnings;
  Json notes = Json::object();  // further members for the reply, or for a stream's next event that
                                // has room for them

 protected:
  const Tokenizer& tokenizer() const { return service.model.tokenizer; }
  Json take_notes() { return std::exchange(notes, Json::object()); }
};

// Both functions throw ApiError or Error for a request that cannot be served.
struct Dialect {
  Purpose purpose = Purpose::kText;
  // Reads all but the conversation.
  std::shared_ptr<ResponseWriter> (*read)(const Field& body, const Service& service) = nullptr;
  // Null for a dialect whose prompts are given as they are. It needs no model, since it may decide
  // on one.
  Conversation (*parse_conversation)(const Field& body, Warnings& warnings) = nullptr;
};

template <class Words>
std::shared_ptr<ResponseWriter> read_as(const Field& body, const Service& service) {
  return std::make_shared<Words>(body, service);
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

// An error response of ours, in the shape of /v1/messages.
HttpResponse as_messages_error(HttpResponse response);

}  // namespace onebit::server
