#include "server/routes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/percent_encoding.h"
#include "server/api/info_routes.h"
#include "server/api/lora_fields.h"
#include "server/api/metrics.h"
#include "server/api/slots.h"
#include "server/api/vertex.h"
#include "server/hosting/model_pool.h"
#include "server/http/access.h"
#include "server/page/page.h"

namespace onebit::server {
namespace {

// The memory budget for the parsed JSON of all open requests. A body of a few megabytes can parse
// to 100 MB.
constexpr size_t kMaxParsedBytes = size_t{256} << 20;
// A body whose parsed JSON takes at most this much is not counted against kMaxParsedBytes, because
// the limit on open requests already bounds such bodies.
constexpr size_t kSmallTreeBytes = size_t{1} << 20;

constexpr std::array<std::pair<std::string_view, const Dialect*>, 16> kTaskPaths{{
    {"/v1/chat/completions", &kChat},
    {"/chat/completions", &kChat},
    {"/v1/responses", &kResponses},
    {"/responses", &kResponses},
    {"/v1/messages", &kMessages},
    {"/v1/completions", &kCompletion},
    {"/completion", &kNative},
    {"/completions", &kNative},
    {"/infill", &kInfill},
    {"/v1/embeddings", &kEmbedding},
    {"/embedding", &kNativeEmbedding},
    {"/embeddings", &kNativeEmbedding},
    {"/v1/rerank", &kRerank},
    {"/v1/reranking", &kRerank},
    {"/rerank", &kRerank},
    {"/reranking", &kRerank},
}};

// A service worker that unregisters itself. A browser that has loaded llama.cpp's page from this
// address would otherwise keep showing it from that page's own service worker.
constexpr std::string_view kRemoveServiceWorker =
    "self.oninstall = () => self.skipWaiting();\n"
    "self.onactivate = (event) => event.waitUntil(self.registration.unregister());\n";

HttpResponse wrong_method(const HttpRequest& request, std::string_view allowed) {
  HttpResponse response =
      error_response({405, fmt::format("{} takes {}, not {}", printable(request.path), allowed,
                                       printable(request.method))});
  response.headers.emplace_back("Allow", allowed);
  return in_api_format(request, std::move(response));
}

// Returns the decoded value of a query parameter, or "" if it is absent.
std::string query_value(const HttpRequest& request, std::string_view name) {
  const std::string query = "&" + request.query + "&";
  const size_t found = query.find(fmt::format("&{}=", name));
  if (found == std::string::npos) return {};
  const size_t start = found + name.size() + 2;
  std::string value = query.substr(start, query.find('&', start) - start);
  std::ranges::replace(value, '+', ' ');
  return decode_percent(value);
}

bool matches(std::string_view pattern, std::string_view path) {
  return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1))
                                : path == pattern;
}

void require_plain_json(const HttpRequest& request) {
  if (const auto encoding = request.header("content-encoding");
      encoding && encoding != "identity") {
    throw ApiError(
        415, fmt::format("Content-Encoding '{}' is not implemented; send the body uncompressed",
                         printable(*encoding)));
  }
  if (request.header("content-type").value_or("").starts_with("multipart/"))
    throw ApiError(415, "the body must be JSON, not a multipart form");
}

}  // namespace

Routes::Work Routes::reply_with(std::function<Json(const Field&)> answer) {
  return [answer = std::move(answer)](ParsedRequest parsed) {
    HttpResponse response = json_response(answer(parsed.body));
    parsed.queue_ticket.reset();
    parsed.responder->send(std::move(response));
  };
}

void Routes::add_get(std::string path, Answer answer) {
  routes_.push_back({"GET", std::move(path), Audience::kClients, std::move(answer)});
}

void Routes::add_model_query(std::string path, Answer answer) {
  if (!options_.on_demand) return add_get(std::move(path), std::move(answer));
  routes_.push_back({"GET", std::move(path), Audience::kClients, nullptr,
                     [answer = std::move(answer)](ParsedRequest parsed) {
                       HttpResponse response = answer(*parsed.request);
                       parsed.queue_ticket.reset();
                       parsed.responder->send(std::move(response));
                     }});
}

void Routes::add_post(std::string path, Work work) {
  routes_.push_back({"POST", std::move(path), Audience::kClients, nullptr, std::move(work)});
}

void Routes::refuse(const char* method, std::initializer_list<const char*> paths,
                    const char* reason) {
  for (const char* path : paths) {
    routes_.push_back({method, path, Audience::kClients, [reason](const HttpRequest& request) {
                         return in_api_format(request, error_response({501, reason}));
                       }});
  }
}

Routes::Routes(const ServerOptions& options, Workers& workers)
    : options_(options), workers_(workers) {
  add_page_routes();
  add_info_routes();
  add_model_routes();
  add_slot_routes();
  add_unimplemented_routes();
  for (const Extension& extension : options.extensions) {
    const bool uses_index = extension.path.starts_with("/rag/");
    routes_.push_back({extension.method, extension.path,
                       uses_index ? Audience::kTrusted : Audience::kClients, nullptr,
                       [this, &extension](ParsedRequest parsed) {
                         dispatcher_->start_extension(extension, std::move(parsed));
                       }});
  }
  add_vertex_routes();  // a prediction can reach only the routes above
  add_loading_routes();
  add_ollama_routes();
  add_store_routes();
}

void Routes::add_page_routes() {
  for (const char* path : {"/sw.js", "/service-worker.js"}) {
    routes_.push_back({"GET", path, Audience::kPublic, [](const HttpRequest& /*request*/) {
                         return HttpResponse{.body = std::string(kRemoveServiceWorker),
                                             .type = "text/javascript"};
                       }});
  }
  if (!options_.page) return;
  for (const char* path : {"/", "/index.html"}) {
    routes_.push_back({"GET", path, Audience::kPublic, [](const HttpRequest& /*request*/) {
                         return HttpResponse{.body = std::string(chat_page()),
                                             .type = "text/html; charset=utf-8",
                                             .headers = {{"Content-Security-Policy",
                                                          std::string(chat_page_policy())}}};
                       }});
  }
}

void Routes::add_info_routes() {
  for (const char* path : {"/health", "/v1/health"}) {
    routes_.push_back({"GET", path, Audience::kPublic,
                       [this](const HttpRequest& /*request*/) { return health(); }});
  }
  for (const char* path : {"/v1/models", "/models"}) {
    add_model_query(path, [this](const HttpRequest& /*request*/) {
      return json_response(describe_models(*models_, options_.router.has_value()));
    });
  }
  add_model_query("/v1/models/*", [this](const HttpRequest& request) {
    const std::string name = request.path.substr(std::string_view("/v1/models/").size());
    return json_response(options_.router && name == kAutomatic
                             ? describe_router()
                             : describe_model(*models_->lease(std::nullopt, name)));
  });
  add_model_query("/props", [this](const HttpRequest& request) {
    if (options_.on_demand && query_value(request, "model").empty())
      return json_response(describe_pool_properties());
    return json_response(describe_properties(*queried_model(request)));
  });
  add_get("/metrics", [this](const HttpRequest& /*request*/) {
    return HttpResponse{.body = metrics_text(*models_, open_requests_, rejected_),
                        .type = "text/plain; version=0.0.4",
                        .headers = {{"Process-Start-Time-Unix", std::to_string(started_)}}};
  });
  add_model_query("/lora-adapters", [this](const HttpRequest& request) {
    const ModelLease hosted = queried_model(request);
    return json_response(describe_adapters(hosted->service().model, hosted->runner.lora_scales()));
  });
}

void Routes::add_model_routes() {
  for (const auto& entry : kTaskPaths) {
    add_post(std::string(entry.first), [this, dialect = entry.second](ParsedRequest parsed) {
      dispatcher_->start(*dialect, std::move(parsed));
    });
  }
  const auto with_service = [this](Json (*answer)(const Field&, const Service&)) {
    return reply_with([this, answer](const Field& body) {
      const ModelLease model =
          dispatcher_->choose(std::nullopt, body["model"].string().value_or(""));
      model->refresh();
      return answer(body, model->service());
    });
  };
  add_post("/tokenize", with_service(tokenize));
  add_post("/detokenize", with_service(detokenize));
  add_post("/apply-template", reply_with([this](const Field& body) {
             return Json::object({{"prompt", dispatcher_->render(kChat, body).text}});
           }));
  const auto set_lora_scales = [this](const ParsedRequest& parsed) {
    const ModelLease hosted = queried_model(*parsed.request);
    hosted->runner.set_lora_scales(read_lora_scales(parsed.body["lora"], hosted->service().model));
    parsed.responder->send(json_response(Json::object({{"success", true}})));
  };
  routes_.push_back({"POST", "/lora-adapters", Audience::kTrusted, nullptr, set_lora_scales});
  const auto count_tokens = [this](const Dialect& dialect) {
    return reply_with([this, &dialect](const Field& body) {
      Json count =
          Json::object({{"input_tokens", dispatcher_->render(dialect, body).tokens.size()}});
      return &dialect == &kMessages ? count : count.add("object", "response.input_tokens");
    });
  };
  add_post("/v1/messages/count_tokens", count_tokens(kMessages));
  for (const std::string version : {"/v1", ""}) {
    add_post(version + "/responses/input_tokens", count_tokens(kResponses));
    add_post(version + "/chat/completions/input_tokens", count_tokens(kChat));
  }
}

// As in llama-server, --no-slots only hides the list: --slot-save-path still enables the actions.
void Routes::add_slot_routes() {
  static constexpr const char* kOff = "this server was started with --no-slots";
  add_model_query("/slots", [this](const HttpRequest& request) {
    if (!options_.slots) throw ApiError(501, kOff);
    return json_response(describe_slots(*queried_model(request)));
  });
  routes_.push_back(
      {"POST", "/slots/*", Audience::kTrusted, nullptr, [this](const ParsedRequest& parsed) {
         if (!options_.slots && options_.slot_folder.empty()) throw ApiError(501, kOff);
         const HttpRequest& request = *parsed.request;
         const ModelLease model = queried_model(request);
         model->refresh();
         act_on_slot(model, options_,
                     {.id = request.path.substr(std::string_view("/slots/").size()),
                      .action = query_value(request, "action"),
                      .api_key = request.api_key,
                      .body = parsed.body},
                     parsed.responder);
       }});
}

// Adds llama-server's remaining routes, which answer 501 with the reason rather than 404.
void Routes::add_unimplemented_routes() {
  constexpr const char* kNoAudio = "audio is not implemented";
  constexpr const char* kNoResume = "a stream cannot be resumed: it ends with its connection";
  constexpr const char* kNoTools =
      "this server runs no shell or MCP tools, and forwards no requests";

  refuse("POST", {"/v1/audio/*", "/audio/*", "/tts"}, kNoAudio);
  refuse("GET", {"/v1/realtime"}, kNoAudio);
  refuse("POST", {"/props"}, "no property can be changed while the server runs");
  refuse("POST", {"/v1/chat/completions/control"}, "a running request cannot be steered");
  refuse("POST", {"/v1/systemone"}, "decision models are not implemented");
  refuse("GET", {"/v1/stream"}, kNoResume);
  refuse("DELETE", {"/v1/stream"}, kNoResume);
  refuse("POST", {"/v1/streams/lookup"}, kNoResume);
  refuse("GET", {"/tools", "/cors-proxy"}, kNoTools);
  refuse("POST", {"/tools", "/cors-proxy"}, kNoTools);
  refuse("GET", {"/models/sse"},
         "there is no stream of events; GET /models has each model's status");
  refuse("POST", {"/models"}, "download a model with POST /api/pull");
  refuse("DELETE", {"/models"}, "remove a model with DELETE /api/delete");
}

// Vertex AI's routes go first in the table, because its paths may lie under a wildcard such as
// /v1/models/*. A prediction can reach only the Audience::kClients routes, whose access rule it
// shares.
void Routes::add_vertex_routes() {
  const VertexPaths& paths = options_.vertex;
  if (paths.predict.empty()) return;
  std::vector<PredictTarget> targets;
  for (const Route& each : routes_) {
    if (each.path == paths.predict)
      fail(ErrorCode::kUsage, "AIP_PREDICT_ROUTE is {}, which is already a route", each.path);
    if (each.work && each.method == "POST" && each.audience == Audience::kClients)
      targets.push_back({each.path, each.work});
  }
  routes_.insert(routes_.begin(),
                 {"POST", paths.predict, Audience::kClients, nullptr,
                  [targets](const ParsedRequest& parsed) { predict(parsed, targets); }});
  if (paths.health.empty()) return;
  routes_.insert(routes_.begin(), {"GET", paths.health, Audience::kPublic,
                                   [this](const HttpRequest& /*request*/) { return health(); }});
}

void Routes::open(Models& models) {
  models_ = &models;
  dispatcher_.emplace(options_, models, workers_);

  phase_ = Phase::kServing;
}

const Routes::Route* Routes::find_route(const HttpRequest& request) const {
  const Route* found = nullptr;
  for (const Route& each : routes_) {
    if (!matches(each.path, request.path)) continue;
    if (each.method == request.method) return &each;
    if (found == nullptr) found = &each;
  }
  return found;
}

// Normalises the path before checking access, so that the check applies to the route that will run.
std::optional<HttpResponse> Routes::check_headers(HttpRequest& request, Headers& response_headers) {
  response_headers.emplace_back("X-Content-Type-Options", "nosniff");
  const std::string& prefix = options_.api_prefix;
  std::string& path = request.path;
  path = decode_percent(path);
  if (!prefix.empty() && path == prefix) {  // the page's URLs are relative to "prefix/"
    return HttpResponse{.status = 308, .headers = {{"Location", prefix + "/"}}};
  }
  if (!path.starts_with(prefix + "/")) {
    return error_response({404, fmt::format("there is nothing at {}: paths begin with {}/",
                                            printable(path), prefix)});
  }
  path.erase(0, prefix.size());
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  const Route* found = find_route(request);
  std::optional<HttpResponse> answer =
      check_access(options_.access, found != nullptr ? found->audience : Audience::kClients,
                   request, response_headers);
  return answer && answer->status >= 400 ? in_api_format(request, std::move(*answer)) : answer;
}

HttpResponse Routes::format_error(int status, const std::string& message) {
  return error_response({status, message});
}

void Routes::handle(HttpRequest request, std::shared_ptr<Responder> responder) {
  try {
    route(request, responder);
  } catch (const std::exception&) {
    responder->send(failure_response(request));
  }
}

void Routes::route(HttpRequest& request, const std::shared_ptr<Responder>& responder) {
  require_serving();
  const Route* found = find_route(request);
  if (found == nullptr)
    throw ApiError(404, fmt::format("there is nothing at {}", printable(request.path)));
  if (request.method != found->method) return responder->send(wrong_method(request, found->method));
  if (found->answer) return responder->send(found->answer(request));
  if (const int max_open = max_open_requests(); open_requests_ >= max_open) {
    ++rejected_;
    const std::string message =
        fmt::format("the queue is full, with {} requests open; try again shortly", max_open);
    return responder->send(
        in_api_format(request, error_response({429, message, {}, "queue_full"})));
  }
  defer(std::move(request), responder, *found);
}

// Counts the request as open, and hands it to a worker thread.
void Routes::defer(HttpRequest request, std::shared_ptr<Responder> responder, const Route& route) {
  ++open_requests_;
  std::shared_ptr<void> ticket(&open_requests_, [](std::atomic<int>* count) { --*count; });
  workers_.post([this, &route, request = std::move(request), responder = std::move(responder),
                 ticket = std::move(ticket)]() mutable {
    if (responder->gone()) return;
    try {
      ParsedRequest parsed = parse(request);
      parsed.responder = responder;
      parsed.queue_ticket = std::move(ticket);
      if (may_open_model(parsed)) return dispatcher_->spawn(std::move(parsed), route.work);
      route.work(std::move(parsed));
    } catch (const std::exception&) {
      ticket = nullptr;
      responder->send(failure_response(request));
    }
  });
}

// Parses the body, and frees its text. The parsed JSON counts against kMaxParsedBytes for as long
// as the result's `request` lives.
ParsedRequest Routes::parse(HttpRequest& request) {
  std::string text = std::exchange(request.body, {});
  // This route's body is a bare array: what a request has as its `lora`.
  if (request.path == "/lora-adapters") text = R"({"lora":)" + text + "}";
  const std::shared_ptr<void> charge = std::move(request.body_charge);
  require_plain_json(request);
  const bool has_no_body =
      request.method == "GET" || (text.empty() && request.path.starts_with("/slots/"));
  size_t tree_bytes = 0;
  Field body =
      has_no_body ? parse_json_object("{}") : parse_json_object(text, "the body", &tree_bytes);
  const size_t bytes = tree_bytes > kSmallTreeBytes ? tree_bytes : 0;
  const auto kept = std::make_shared<HttpRequest>(request);
  kept->body_charge = std::shared_ptr<void>(
      &parsed_bytes_, [bytes](std::atomic<size_t>* total) { *total -= bytes; });
  if (parsed_bytes_.fetch_add(bytes) + bytes > kMaxParsedBytes && bytes > 0) {
    throw ApiError(503, fmt::format("the JSON of open requests fills the limit of {}",
                                    format_bytes(kMaxParsedBytes)));
  }
  return {kept, std::move(body)};
}

// Opening a model can take minutes, which would starve the workers.
bool Routes::may_open_model(const ParsedRequest& parsed) const {
  if (!options_.on_demand) return false;
  const Field name = parsed.body["model"];
  return !models_->pool()->is_open(name.is_string() ? name.text()
                                                    : query_value(*parsed.request, "model"));
}

int Routes::max_open_requests() const {
  int sequences = 0;
  for (const ModelLease& model : models_->open_models())
    sequences += model->service().limits.sequences;
  return options_.queue + std::max(sequences, 1);
}

ModelLease Routes::queried_model(const HttpRequest& request) {
  return dispatcher_->choose(std::nullopt, query_value(request, "model"));
}

void Routes::require_serving() const {
  const Phase phase = phase_;
  if (phase == Phase::kLoading) throw ApiError(503, "the model is loading");
  for (const ModelLease& model : models_->open_models()) {
    if (model->runner.faulted())
      throw ApiError(503, "the engine has failed, and the server is stopping");
  }
  if (phase == Phase::kStopping) throw stopping_error();
}

HttpResponse Routes::health() const {
  double seconds = 0;
  for (const ModelLease& model : models_->open_models())
    seconds = std::max(seconds, model->runner.seconds_in_step());
  if (seconds <= options_.stall_seconds) return json_response(Json::object({{"status", "ok"}}));
  return error_response(
      {503, fmt::format("compute has stalled: one step has taken {:.1f} s so far", seconds)});
}

}  // namespace onebit::server
