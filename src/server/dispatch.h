#pragma once

// Turns a parsed request into a task on the right model. A chat may go by way of the router, which
// picks a model for "auto", and the project manager, which lets one model delegate to others.

#include "server/http/workers.h"
#include "server/routing/manager.h"
#include "server/routing/router.h"

namespace onebit::server {

// A request that has been admitted under the server's limit on open requests (the queue), with its
// body parsed.
struct ParsedRequest {
  std::shared_ptr<const HttpRequest> request;  // headers and path; its `body` is empty
  Field body;
  std::shared_ptr<Responder> responder;
  // Holds the place in the queue until its last copy is destroyed.
  std::shared_ptr<void> queue_ticket;
  std::chrono::steady_clock::time_point received = std::chrono::steady_clock::now();
};

// Returns the error response for the exception that is being handled, in the format of the
// request's API. Call it in a catch block.
HttpResponse failure_response(const HttpRequest& request);
// Converts an OpenAI-format error response to Anthropic's or Ollama's format, if the request is for
// one of those APIs.
HttpResponse in_api_format(const HttpRequest& request, HttpResponse response);

// Chooses each request's model and submits the request to it. Its methods run on worker threads,
// and throw for a request that cannot be served.
class Dispatcher {
 public:
  // The arguments must outlive the dispatcher. Throws if the options do not suit the models.
  Dispatcher(const ServerOptions& options, Models& models, Workers& workers);

  // These submit the request and return. The response goes through `parsed.responder`.
  void start(const Dialect& dialect, ParsedRequest parsed);
  void start_extension(const Extension& extension, ParsedRequest parsed);

  // Returns the prompt that start() would give the model, even if it exceeds the context. The model
  // name "auto" means the default model here.
  Prompt render(const Dialect& dialect, const Field& body);

  // Returns the model for a request as Models::lease() does, except that on a server with a router
  // "auto" means the default model.
  ModelLease choose(std::optional<Purpose> purpose, const std::string& name, int context = 0);

  // Runs `work` on a new thread, and sends any exception as the response.
  void spawn(ParsedRequest parsed, std::function<void(ParsedRequest)> work);

 private:
  // Returns the model that the body names, with the context that it wants.
  ModelLease choose(const Dialect& dialect, const Field& body);
  // Picks the conversation's model, by name or through the router, and calls answer().
  void route(const Dialect& dialect, Conversation conversation, const Warnings& warnings,
             const Json& notes, ParsedRequest parsed);
  // Renders the conversation and submits it to `model`, through the Manager's tool loop if `model`
  // is the one that delegates. The members of the object `notes` are added to the response.
  void answer(const Dialect& dialect, const ModelLease& model, Conversation conversation,
              const Warnings& warnings, const Json& notes, ParsedRequest parsed);
  // If `model` is the one that delegates to others (--pm) and the request allows tool calls, adds
  // the tools `experts` and `delegate`. Returns whether it did.
  bool add_manager_tools(const HostedModel& model, Conversation& conversation) const;

  Models& models_;
  Workers& workers_;
  std::optional<Router> router_;
  std::optional<Manager> manager_;
};

}  // namespace onebit::server
