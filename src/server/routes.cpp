#include "server/routes.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/info_routes.h"
#include "server/api/metrics.h"
#include "server/api/slots.h"
#include "server/http/access.h"
#include "server/page/page.h"

namespace onebit::server {
namespace {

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

HttpResponse wrong_method(const HttpRequest& request, std::string_view allowed) {
  HttpResponse response =
      error_response({405, fmt::format("{} takes {}, not {}", printable(request.path), allowed,
                                       printable(request.method))});
  response.headers.emplace_back("Allow", allowed);
  return in_own_shape(request, std::move(response));
}

std::string unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size() &&
        std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16).ptr == &text[i + 1] + 2)
      i += 2;
    plain += static_cast<char>(byte);
  }
  return plain;
}

// Empty if it is absent.
std::string query_value(const HttpRequest& request, std::string_view name) {
  const std::string query = "&" + request.query + "&";
  const size_t found = query.find(fmt::format("&{}=", name));
  if (found == std::string::npos) return {};
  const size_t start = found + name.size() + 2;
  return unescape(query.substr(start, query.find('&', start) - start));
}

}  // namespace

void Routes::open(Models& models) {
  models_ = &models;
  dispatcher_.emplace(options_, models, workers_);
  max_open_ = options_.queue;
  for (const HostedModel& hosted : models.all()) max_open_ += hosted.service().limits.sequences;
  phase_ = Phase::kServing;
}

std::optional<HttpResponse> Routes::screen(const HttpRequest& request, Headers& response_headers) {
  response_headers.emplace_back("X-Content-Type-Options", "nosniff");
  std::optional<HttpResponse> answer =
      check_access(options_.access, on_loopback_, request, response_headers);
  return answer ? in_own_shape(request, std::move(*answer)) : answer;
}

HttpResponse Routes::refusal(int status, const std::string& message) {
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
  if (std::optional<HttpResponse> found = look_up(request)) {
    return responder->send(request.method == "GET" ? std::move(*found)
                                                   : wrong_method(request, "GET"));
  }
  std::optional<Work> work = find_work(request);
  if (!work) throw ApiError(404, fmt::format("there is nothing at {}", printable(request.path)));
  if (request.method != work->method) return responder->send(wrong_method(request, work->method));
  if (open_requests_ >= max_open_) {
    ++rejected_;
    const std::string message =
        fmt::format("the queue is full, with {} requests open; try again shortly", max_open_);
    return responder->send(in_own_shape(request, error_response({429, message, {}, "queue_full"})));
  }
  defer(std::move(request), responder, std::move(work->run));
}

// The routes that only read. They are answered at once, however busy the engines and the workers
// are.
std::optional<HttpResponse> Routes::look_up(const HttpRequest& request) {
  const std::string& path = request.path;
  if (path == "/") {
    return HttpResponse{.body = std::string(chat_page()),
                        .type = "text/html; charset=utf-8",
                        .headers = {{"Content-Security-Policy", std::string(chat_page_policy())}}};
  }
  if (path == "/health" || path == "/v1/health") return health();
  if (path == "/v1/models" || path == "/models")
    return json_response(describe_models(*models_, options_.router.has_value()));
  if (constexpr std::string_view kStart = "/v1/models/"; path.starts_with(kStart)) {
    const std::string name = unescape(path.substr(kStart.size()));
    return json_response(options_.router && name == kAutomatic
                             ? describe_router()
                             : describe_model(models_->choose(std::nullopt, name)));
  }
  if (path == "/props") return json_response(describe_properties(queried_model(request).service()));
  if (path == "/slots" && options_.slots)
    return json_response(describe_slots(queried_model(request)));
  if (path == "/metrics") {
    return HttpResponse{.body = metrics_text(*models_, open_requests_, rejected_),
                        .type = "text/plain; version=0.0.4"};
  }
  return std::nullopt;
}

HostedModel& Routes::queried_model(const HttpRequest& request) {
  return dispatcher_->choose(std::nullopt, query_value(request, "model"));
}

void Routes::require_serving() const {
  const Phase phase = phase_;
  if (phase == Phase::kLoading) throw ApiError(503, "the model is loading");
  for (const HostedModel& hosted : models_->all()) {
    if (hosted.runner.faulted())
      throw ApiError(503, "the engine has failed, and the server is stopping");
  }
  if (phase == Phase::kStopping) throw stopping_error();
}

HttpResponse Routes::health() const {
  double seconds = 0;
  for (const HostedModel& hosted : models_->all())
    seconds = std::max(seconds, hosted.runner.seconds_in_step());
  if (seconds <= options_.stall_seconds) return json_response(Json::object({{"status", "ok"}}));
  return error_response(
      {503, fmt::format("compute has stalled: one step has taken {:.1f} s so far", seconds)});
}

std::optional<Routes::Work> Routes::find_work(const HttpRequest& request) {
  for (const auto& entry : kTaskPaths) {
    if (request.path != entry.first) continue;
    return Work{"POST", [this, dialect = entry.second](Posted posted) {
                  dispatcher_->start(*dialect, std::move(posted));
                }};
  }
  if (constexpr std::string_view kStart = "/slots/";
      options_.slots && request.path.starts_with(kStart)) {
    return Work{"POST", [this, id = request.path.substr(kStart.size())](const Posted& posted) {
                  act_on_slot(queried_model(*posted.request), id,
                              query_value(*posted.request, "action"), posted.body,
                              options_.slot_folder, posted.responder);
                }};
  }
  std::optional<Work> work;
  for (const Extension& extension : options_.extensions) {
    if (request.path != extension.path || (work && request.method != extension.method)) continue;
    work = {extension.method, [this, &extension](Posted posted) {
              dispatcher_->start_errand(extension, std::move(posted));
            }};
  }
  if (auto inquiry = find_inquiry(request.path)) {
    work = {"POST", [inquiry = std::move(inquiry)](Posted posted) {
              HttpResponse response = json_response(inquiry(posted.body));
              posted.place.reset();
              posted.responder->send(std::move(response));
            }};
  }
  return work;
}

std::function<Json(const Field&)> Routes::find_inquiry(const std::string& path) {
  if (path == "/tokenize" || path == "/detokenize") {
    return [this, answer = path == "/tokenize" ? tokenize : detokenize](const Field& body) {
      return answer(
          body, dispatcher_->choose(std::nullopt, body["model"].string().value_or("")).service());
    };
  }
  if (path == "/apply-template") {
    return [this](const Field& body) {
      return Json::object({{"prompt", dispatcher_->render(kChat, body).text}});
    };
  }
  if (path != "/v1/messages/count_tokens" && path != "/v1/responses/input_tokens") return nullptr;
  return [this, dialect = path == "/v1/responses/input_tokens" ? &kResponses
                                                               : &kMessages](const Field& body) {
    Json count =
        Json::object({{"input_tokens", dispatcher_->render(*dialect, body).tokens.size()}});
    return dialect == &kResponses ? count.add("object", "response.input_tokens") : count;
  };
}

void Routes::defer(HttpRequest request, std::shared_ptr<Responder> responder,
                   std::function<void(Posted)> work) {
  ++open_requests_;
  std::shared_ptr<void> place(&open_requests_, [](std::atomic<int>* count) { --*count; });
  workers_.post([request = std::make_shared<HttpRequest>(std::move(request)),
                 responder = std::move(responder), work = std::move(work),
                 place = std::move(place)]() mutable {
    if (responder->gone()) return;
    try {
      const bool is_bare = request->method == "GET" ||
                           (request->body.empty() && request->path.starts_with("/slots/"));
      Field body = Field::parse(is_bare ? "{}" : std::exchange(request->body, {}));
      work({request, std::move(body), responder, std::move(place)});
    } catch (const std::exception&) {
      place = nullptr;
      responder->send(failure_response(*request));
    }
  });
}

}  // namespace onebit::server
