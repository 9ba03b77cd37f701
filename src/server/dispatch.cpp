#include "server/dispatch.h"

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversation/fields.h"
#include "server/api/conversations.h"
#include "server/api/ollama/ollama.h"
#include "server/api/replies.h"
#include "server/hosting/cache_scope.h"
#include "server/routing/route_context.h"

namespace onebit::server {
namespace {

// Returns the request's `model`, or "" if it is not a string. Clients of a single-model server may
// send a number or nothing.
std::string model_name(const Field& body) {
  return body["model"].is_string() ? body["model"].text() : "";
}

// Decides whether a final assistant message is continued (an assistant prefill) when the request
// does not ask for that outright. --no-prefill-assistant turns it off. After another assistant
// message it is a 400 in Chat Completions, being ambiguous: OpenAI's API starts a new message
// there, and llama-server refuses.
void resolve_prefill(const Dialect& dialect, const HostedModel& model, const Field& body,
                     Conversation& conversation) {
  if (!conversation.prefill || body["continue_final_message"].boolean() == true) return;
  conversation.prefill = model.service().options.prefill_assistant;
  const std::vector<Turn>& turns = conversation.turns;
  if (!conversation.prefill || &dialect != &kChat || turns.size() < 2) return;
  const Turn& previous = turns[turns.size() - 2];
  if (previous.role != Role::kAssistant || !previous.calls.empty()) return;
  throw ApiError(
      400,
      "'messages' ends with two assistant messages; set 'continue_final_message' to true "
      "to continue the last, or to false to start a new one",
      "messages");
}

// Reads every field of a request except its conversation, and scopes its prefix cache to its API
// key.
std::shared_ptr<ResponseWriter> read_task(const Dialect& dialect, const ParsedRequest& parsed,
                                          const ModelLease& model) {
  std::shared_ptr<ResponseWriter> writer = dialect.read(parsed.body, model->service());
  writer->lease = model;
  writer->received = parsed.received;
  writer->task.cache_scope.owner = make_cache_scope(parsed.request->api_key).owner;
  return writer;
}

}  // namespace

HttpResponse in_api_format(const HttpRequest& request, HttpResponse response) {
  if (request.path.starts_with("/api/")) return ollama::as_error(std::move(response));
  return request.path.starts_with("/v1/messages") ? as_messages_error(std::move(response))
                                                  : response;
}

// Only the status is logged, because an error message may quote the request.
HttpResponse failure_response(const HttpRequest& request) {
  const ApiError error = current_error();
  if (request.method != "GET") {
    log_info(fmt::format("{} {}: status {}", printable(request.method), printable(request.path),
                         error.status));
  }
  return in_api_format(request, error_response(error));
}

Dispatcher::Dispatcher(const ServerOptions& options, Models& models, Workers& workers)
    : models_(models), workers_(workers) {
  if (options.router) router_.emplace(*options.router, models);
  if (options.manager) manager_.emplace(*options.manager, models);
}

ModelLease Dispatcher::choose(std::optional<Purpose> purpose, const std::string& name,
                              int context) {
  return models_.lease(purpose, router_ && name == kAutomatic ? "" : name, context);
}

ModelLease Dispatcher::choose(const Dialect& dialect, const Field& body) {
  return choose(dialect.purpose, model_name(body),
                dialect.wanted_context != nullptr ? dialect.wanted_context(body) : 0);
}

void Dispatcher::start(const Dialect& dialect, ParsedRequest parsed) {
  if (dialect.parse_conversation != nullptr) {
    Warnings warnings;
    Conversation conversation = dialect.parse_conversation(parsed.body, warnings);
    return route(dialect, std::move(conversation), warnings, Json::object(), std::move(parsed));
  }
  const ModelLease model = choose(dialect, parsed.body);
  const std::shared_ptr<ResponseWriter> writer = read_task(dialect, parsed, model);
  model->runner.submit(writer->task, open_reply(writer, parsed.body, workers_, parsed.responder,
                                                std::move(parsed.queue_ticket)));
}

void Dispatcher::start_extension(const Extension& extension, ParsedRequest parsed) {
  spawn(std::move(parsed), [this, &extension](const ParsedRequest& own) {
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
  const ModelLease model = choose(dialect, body);
  admit_images(conversation, model->service(), ignored);
  add_manager_tools(*model, conversation);
  resolve_prefill(dialect, *model, body, conversation);
  return prepare(conversation, model->service()).prompt;
}

void Dispatcher::route(const Dialect& dialect, Conversation conversation, const Warnings& warnings,
                       const Json& notes, ParsedRequest parsed) {
  if (!router_ || model_name(parsed.body) != kAutomatic) {
    const ModelLease model = choose(dialect, parsed.body);
    return answer(dialect, model, std::move(conversation), warnings, notes, std::move(parsed));
  }
  spawn(std::move(parsed), [this, &dialect, conversation = std::move(conversation), warnings,
                            notes](ParsedRequest own) {
    const CacheScope scope =
        make_cache_scope(own.request->api_key, own.body["cache_salt"].string().value_or(""));
    const Router::Route chosen = router_->choose(conversation, scope, *own.responder);
    chosen.model.refresh();
    own.responder->add_header("X-Onebit-Route", chosen.summary);
    answer(dialect, lease_of(chosen.model), conversation, warnings, notes, std::move(own));
  });
}

void Dispatcher::answer(const Dialect& dialect, const ModelLease& model, Conversation conversation,
                        const Warnings& warnings, const Json& notes, ParsedRequest parsed) {
  const std::shared_ptr<ResponseWriter> writer = read_task(dialect, parsed, model);
  writer->warnings.insert(writer->warnings.end(), warnings.begin(), warnings.end());
  writer->extra_fields.add_all(notes);
  admit_images(conversation, model->service(), writer->warnings);
  if (!conversation.split_reasoning) {
    conversation.split_reasoning =
        splits_reasoning(model->service().options.reasoning_format, writer->stream);
  }
  const bool managed = add_manager_tools(*model, conversation);
  if (managed && writer->task.choices_per_prompt > 1)
    throw ApiError(400, "'n' must be 1 for the project manager's model", "n");
  resolve_prefill(dialect, *model, parsed.body, conversation);
  writer->set_prompt(conversation);
  std::shared_ptr<Listener> reply =
      open_reply(writer, parsed.body, workers_, parsed.responder, std::move(parsed.queue_ticket));
  if (!managed) return model->runner.submit(writer->task, std::move(reply));
  spawn(std::move(parsed),
        [this, conversation = std::move(conversation), writer, reply](const ParsedRequest& own) {
          manager_->run(conversation, *writer, *reply, *own.responder);
        });
}

bool Dispatcher::add_manager_tools(const HostedModel& model, Conversation& conversation) const {
  if (!manager_ || !manager_->manages(model) || conversation.tool_choice == ToolChoice::kNever)
    return false;
  manager_->add_tools(conversation);
  return true;
}

void Dispatcher::spawn(ParsedRequest parsed, std::function<void(ParsedRequest)> work) {
  workers_.spawn([parsed = std::move(parsed), work = std::move(work)]() mutable {
    const std::shared_ptr<const HttpRequest> request = parsed.request;
    const std::shared_ptr<Responder> responder = parsed.responder;
    try {
      work(std::move(parsed));
    } catch (const std::exception&) {
      responder->send(failure_response(*request));
    }
  });
}

}  // namespace onebit::server
