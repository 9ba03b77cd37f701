#pragma once

#include "server/http/workers.h"
#include "server/routing/manager.h"
#include "server/routing/router.h"

namespace onebit::server {

// A request that has been admitted, and whose body has been read.
struct ParsedRequest {
  std::shared_ptr<const HttpRequest> request;  // without the body
  Field body;
  std::shared_ptr<Responder> responder;
  std::shared_ptr<void> queue_ticket;  // in the queue, until the last copy goes
};

// For the exception being handled, in the shape of the request's dialect.
HttpResponse failure_response(const HttpRequest& request);
HttpResponse in_own_shape(const HttpRequest& request, HttpResponse response);

// From a request in any dialect to a task of the right model, through the router and the project
// manager. The workers call it, and it throws for a request that cannot be served.
class Dispatcher {
 public:
  // All three must outlive it. Throws for options that do not suit the models.
  Dispatcher(const ServerOptions& options, Models& models, Workers& workers);

  void start(const Dialect& dialect, ParsedRequest parsed);
  void start_extension(const Extension& extension, ParsedRequest parsed);

  // The prompt that start() would give the model, however long. For the router's name it is the
  // default model's.
  Prompt render(const Dialect& dialect, const Field& body);

  HostedModel& choose(std::optional<Purpose> purpose, std::string_view name);

 private:
  void route(const Dialect& dialect, Conversation conversation, const Warnings& warnings,
             const Json& notes, ParsedRequest parsed);
  void answer(const Dialect& dialect, HostedModel& model, Conversation conversation,
              const Warnings& warnings, const Json& notes, ParsedRequest parsed);
  bool equip(const HostedModel& model, Conversation& conversation) const;
  void spawn(ParsedRequest parsed, std::function<void(ParsedRequest)> work);

  Models& models_;
  Workers& workers_;
  std::optional<Router> router_;
  std::optional<Manager> manager_;
};

}  // namespace onebit::server
