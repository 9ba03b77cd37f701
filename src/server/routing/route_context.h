#pragma once

// Requests that take several steps, each of which waits for the last. One has a thread of its own.

#include <functional>
#include <span>

#include "chat/conversation.h"
#include "server/hosting/models.h"
#include "server/http/json.h"

namespace onebit::server {

// Runs a task to its end. `on_piece` is called on the engine's thread; if it gives false, the task
// is cancelled and gives no choices. Throws the task's error, or one that nobody will read once the
// client has gone.
std::vector<Choice> run_task(Runner& runner, Task task, const Responder& client,
                             std::function<bool(const Choice& so_far, const Piece&)> on_piece = {});

// Of unit length.
std::vector<std::vector<float>> embed(HostedModel& model, std::span<const std::string> texts,
                                      const Responder& client,
                                      Overflow overflow = Overflow::kRefuse);

// The raw score of each document. A pair that is longer than the model's context is cut.
std::vector<float> rerank(HostedModel& model, const std::string& query,
                          std::span<const std::string> documents, const Responder& client);

// What a route outside the dialects is given. It answers through `responder` or `answer`, or throws
// before it has begun to. The server's exit waits for it, so long work must watch responder.gone().
struct RouteContext {
  const HttpRequest& request;
  const Field& body;  // an empty object for a GET
  Models& models;
  Responder& responder;
  // Replies as /v1/chat/completions would to the body (its model, sampling, `stream`), but for this
  // conversation. The members of the object `notes` are added to the reply, or to a stream's first
  // chunk. It returns at once.
  std::function<void(const Conversation& conversation, const Json& notes)> answer;
};

}  // namespace onebit::server
