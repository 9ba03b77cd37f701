// The part of the route table that loads, unloads, pulls and removes models, and Ollama's API.

#include "base/fail.h"
#include "hub/names/catalogue.h"
#include "server/api/ollama/listing.h"
#include "server/api/ollama/ollama.h"
#include "server/api/ollama/store.h"
#include "server/routes.h"

namespace onebit::server {
namespace {

// Has the model's thread load or unload it, and then respond with `reply`.
void command(const ModelLease& model, Runner::Command what, ParsedRequest parsed,
             const Json& reply) {
  what.responder = std::move(parsed.responder);
  what.work = [model, ticket = std::move(parsed.queue_ticket), reply](Engine*, Runner::Slots&) {
    return HttpResponse{.body = ollama::line(reply)};
  };
  model->runner.post(std::move(what));
}

void load(const ModelLease& model, std::optional<double> keep_alive, ParsedRequest parsed,
          const Json& reply) {
  model->refresh();
  command(model, {.needs_engine = true, .keep_alive = keep_alive}, std::move(parsed), reply);
}

// The response waits for the model's running requests to finish. `model` is null if it is not open.
void unload(const ModelLease& model, ParsedRequest parsed, const Json& reply) {
  if (!model) return parsed.responder->send({.body = ollama::line(reply)});
  command(model, {.unloads = true}, std::move(parsed), reply);
}

bool is_empty(const Field& input) {
  return !input || input.is("") || (input.is_array() && input.size() == 0);
}

// What Ollama replies to a request that has no input, and so only loads or unloads its model.
Json empty_reply(const Dialect& dialect, const std::string& model, bool unloads) {
  if (&dialect == &ollama::kEmbedOne) return Json::object({{"embedding", Json::array()}});
  Json reply = Json::object({{"model", model}});
  if (&dialect == &ollama::kEmbed) return reply.add("embeddings", Json::array());
  reply.add("created_at", ollama::timestamp(std::chrono::system_clock::now()));
  if (&dialect == &ollama::kChat) {
    reply.add("message", Json::object({{"role", "assistant"}, {"content", ""}}));
  } else {
    reply.add("response", "");
  }
  return reply.add("done", true).add("done_reason", unloads ? "unload" : "load");
}

Json describe_catalogue() {
  Json data = Json::array();
  for (const hub::CatalogueEntry& entry : hub::catalogue()) {
    data.push(Json::object(
        {{"id", entry.name}, {"size", entry.bytes}, {"architecture", entry.architecture}}));
  }
  return Json::object({{"data", data}});
}

}  // namespace

void Routes::add_loading_routes() {
  const Json success = Json::object({{"success", true}});
  add_post("/models/load", [this, success](ParsedRequest parsed) {
    const ModelLease model = models_->lease(std::nullopt, parsed.body["model"].text());
    const std::optional<double> keep_alive = ollama::read_keep_alive(parsed.body);
    load(model, keep_alive, std::move(parsed), success);
  });
  add_post("/models/unload", [this, success](ParsedRequest parsed) {
    const ModelLease model = models_->lease_if_open(parsed.body["model"].text());
    unload(model, std::move(parsed), success);
  });
}

void Routes::start_ollama(const Dialect& dialect, const char* input_key, ParsedRequest parsed) {
  const Field body = parsed.body;
  if (!is_empty(body[input_key]) || !is_empty(body["suffix"]))
    return dispatcher_->start(dialect, std::move(parsed));
  const std::string name = body["model"].string().value_or("");
  const std::optional<double> keep_alive = ollama::read_keep_alive(body);
  const Json reply = empty_reply(dialect, name, keep_alive == 0.0);
  if (keep_alive == 0.0) return unload(models_->lease_if_open(name), std::move(parsed), reply);
  const int context = dialect.wanted_context != nullptr ? dialect.wanted_context(body) : 0;
  load(models_->lease(std::nullopt, name, context), keep_alive, std::move(parsed), reply);
}

void Routes::add_ollama_routes() {
  add_post("/api/chat", [this](ParsedRequest parsed) {
    start_ollama(ollama::kChat, "messages", std::move(parsed));
  });
  add_post("/api/generate", [this](ParsedRequest parsed) {
    const Dialect& dialect = ollama::is_raw(parsed.body) ? ollama::kGenerateRaw : ollama::kGenerate;
    start_ollama(dialect, "prompt", std::move(parsed));
  });
  add_post("/api/embed", [this](ParsedRequest parsed) {
    start_ollama(ollama::kEmbed, "input", std::move(parsed));
  });
  add_post("/api/embeddings", [this](ParsedRequest parsed) {
    start_ollama(ollama::kEmbedOne, "prompt", std::move(parsed));
  });
  add_post("/api/show", reply_with([this](const Field& body) {
             const ModelLease model = models_->lease(std::nullopt, ollama::model_name(body));
             model->refresh();
             return ollama::show(model->service(), body["verbose"].boolean().value_or(false));
           }));
  add_model_query("/api/tags", [this](const HttpRequest& /*request*/) {
    return json_response(ollama::describe_stored(*models_));
  });
  add_get("/api/ps", [this](const HttpRequest& /*request*/) {
    return json_response(ollama::describe_loaded(*models_));
  });
  add_get("/api/version",
          [](const HttpRequest& /*request*/) { return json_response(ollama::describe_version()); });
  refuse("POST", {"/api/create", "/api/copy", "/api/push", "/api/blobs/*"},
         "onebit does not create, copy or push models; see `onebit convert` and --config");
}

void Routes::add_store_routes() {
  if (!options_.on_demand) {
    constexpr const char* kReason =
        "this server was started with its models; only `onebit serve` with no model pulls and "
        "deletes them";
    refuse("POST", {"/api/pull"}, kReason);
    refuse("DELETE", {"/api/delete"}, kReason);
    return;
  }
  routes_.push_back({"POST", "/api/pull", Audience::kOwner, nullptr, [this](ParsedRequest parsed) {
                       dispatcher_->spawn(std::move(parsed), [this](const ParsedRequest& own) {
                         ollama::pull(*models_->pool(), own.body, *own.responder);
                       });
                     }});
  routes_.push_back(
      {"DELETE", "/api/delete", Audience::kOwner, nullptr, reply_with([this](const Field& body) {
         ollama::remove(*models_->pool(), body);
         return Json::object();
       })});
  add_get("/models/catalogue",
          [](const HttpRequest& /*request*/) { return json_response(describe_catalogue()); });
}

}  // namespace onebit::server
