#pragma once

// Blocking helpers for requests that take several model calls, such as /rag/query. Each such
// request runs on a thread of its own.

#include <functional>
#include <span>

#include "chat/conversation.h"
#include "server/hosting/models.h"
#include "server/http/json.h"

namespace onebit::server {

// Submits a task and waits for its choices. `on_piece` runs on the model's thread; if it returns
// false, the task is cancelled and the result is empty. Throws the task's error, or a 499 if the
// client has disconnected.
std::vector<Choice> run_task(Runner& runner, Task task, const Responder& client,
                             std::function<bool(const Choice& so_far, const Piece&)> on_piece = {});

// Returns an L2-normalised embedding of each text.
std::vector<std::vector<float>> embed(HostedModel& model, std::span<const std::string> texts,
                                      const Responder& client,
                                      Overflow overflow = Overflow::kRefuse);

// Returns the cross-encoder's raw score for each document. A query and document that exceed the
// model's context are truncated.
std::vector<float> rerank(HostedModel& model, const std::string& query,
                          std::span<const std::string> documents, const Responder& client);

// What the handler of an Extension (an added route, such as /rag/query) is given. The handler
// replies through `responder` or `answer`, or throws before it has started a response. Shutdown
// waits for it, so long work must poll responder.gone().
struct RouteContext {
  const HttpRequest& request;
  const Field& body;  // an empty object for a GET
  Models& models;
  Responder& responder;
  // Replies as /v1/chat/completions would, with the body's model, sampling and `stream` fields, but
  // for this conversation. The members of the object `notes` are added to the reply, or to a
  // stream's first chunk. Returns without waiting.
  std::function<void(const Conversation& conversation, const Json& notes)> answer;
};

}  // namespace onebit::server
