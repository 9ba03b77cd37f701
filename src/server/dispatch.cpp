#include "server/dispatch.h"

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversations.h"
#include "server/api/replies.h"
#include "server/routing/route_context.h"

namespace onebit::server {
namespace {

// Some clients of a single model send a number, or nothing.
std::string model_name(const Field& body) {
  return body["model"].is_string() ? body["model"].text() : "";
}

}  // namespace

HttpResponse in_own_shape(const HttpRequest& request, HttpResponse response) {
  return request.path.starts_with("/v1/messages") ? as_messages_error(std::move(response))
                                                  : response;
}

// The log gets only the status: a message may quote the request.
HttpResponse failure_response(const HttpRequest& request) {
  const ApiError error = current_error();
  if (request.method != "GET") {
    log_info(fmt::format("{} {}: status {}", printable(request.method), printable(request.path),
                         error.status));
  }
  return in_own_shape(request, error_response(error));
}

Dispatcher::Dispatcher(const ServerOptions& options, Models& models, Workers& workers)
    : models_(models), workers_(workers) {
  if (options.router) router_.emplace(*options.router, models);
  if (options.manager) manager_.emplace(*options.manager, models);
}

HostedModel& Dispatcher::choose(std::optional<Purpose> purpose, std::string_view name) {
  return models_.choose(purpose, router_ && name == kAutomatic ? "" : name);
}

void Dispatcher::start(const Dialect& dialect, Posted posted) {
  if (dialect.parse_conversation != nullptr) {
    Warnings warnings;
    Conversation conversation = dialect.parse_conversation(posted.body, warnings);
    return route(dialect, std::move(conversation), warnings, Json::object(), std::move(posted));
  }
  HostedModel& model = choose(dialect.purpose, model_name(posted.body));
  const std::shared_ptr<ResponseWriter> wording = dialect.read(posted.body, model.service());
  model.runner.submit(wording->task, open_reply(wording, posted.body, workers_, posted.responder,
                                                std::move(posted.place)));
}

void Dispatcher::start_errand(const Extension& extension, Posted posted) {
  spawn(std::move(posted), [this, &extension](const Posted& own) {
    RouteContext context{*own.request, own.body, models_, *own.responder,
                         [&](const Conversation& conversation, const Json& notes) {
                           route(kChat, conversation, {}, notes, own);
                         }};
    extension.work(context);
  });
}

Prompt Dispatcher::render(const Dialect& dialect, const Field& body) {
  Warnings ignored;
  Conversation conversation = dialect.parse_conversation(body, ignored);
  const HostedModel& model = choose(Purpose::kText, model_name(body));
  equip(model, conversation);
  return prepare(conversation, model.service()).prompt;
}

void Dispatcher::route(const Dialect& dialect, Conversation conversation, const Warnings& warnings,
                       const Json& notes, Posted posted) {
  const std::string name = model_name(posted.body);
  if (!router_ || name != kAutomatic) {
    return answer(dialect, choose(Purpose::kText, name), std::move(conversation), warnings, notes,
                  std::move(posted));
  }
  spawn(std::move(posted),
        [this, &dialect, conversation = std::move(conversation), warnings, notes](Posted own) {
          const Router::Route chosen = router_->choose(conversation, *own.responder);
          own.responder->add_header("X-Onebit-Route", chosen.summary);
          answer(dialect, chosen.model, conversation, warnings, notes, std::move(own));
        });
}

void Dispatcher::answer(const Dialect& dialect, HostedModel& model, Conversation conversation,
                        const Warnings& warnings, const Json& notes, Posted posted) {
  const std::shared_ptr<ResponseWriter> wording = dialect.read(posted.body, model.service());
  wording->warnings.insert(wording->warnings.end(), warnings.begin(), warnings.end());
  wording->notes.add_all(notes);
  if (!conversation.split_reasoning) {
    conversation.split_reasoning =
        splits_reasoning(model.service().options.reasoning_format, wording->stream);
  }
  const bool managed = equip(model, conversation);
  if (managed && wording->task.copies > 1)
    throw ApiError(400, "'n' must be 1 for the project manager's model", "n");
  set_conversation(conversation, model.service(), wording->task, wording->warnings);
  std::shared_ptr<Listener> reply =
      open_reply(wording, posted.body, workers_, posted.responder, std::move(posted.place));
  if (!managed) return model.runner.submit(wording->task, std::move(reply));
  spawn(std::move(posted),
        [this, conversation = std::move(conversation), wording, reply](const Posted& own) {
          manager_->run(conversation, *wording, *reply, *own.responder);
        });
}

bool Dispatcher::equip(const HostedModel& model, Conversation& conversation) const {
  if (!manager_ || !manager_->manages(model) || conversation.tool_choice == ToolChoice::kNever)
    return false;
  manager_->equip(conversation);
  return true;
}

void Dispatcher::spawn(Posted posted, std::function<void(Posted)> work) {
  workers_.spawn([posted = std::move(posted), work = std::move(work)]() mutable {
    const std::shared_ptr<const HttpRequest> request = posted.request;
    const std::shared_ptr<Responder> responder = posted.responder;
    try {
      work(std::move(posted));
    } catch (const std::exception&) {
      responder->send(failure_response(*request));
    }
  });
}

}  // namespace onebit::server
