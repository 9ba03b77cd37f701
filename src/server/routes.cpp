#include "server/routes.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.h"
#include "base/log.h"
#include "server/access.h"
#include "server/json.h"
#include "server/metrics.h"
#include "server/page.h"
#include "server/replies.h"
#include "text/text_stream.h"

namespace onebit::server {
namespace {

constexpr size_t kMostPieces = 300'000;

constexpr std::array<std::pair<std::string_view, Dialect>, 6> kTaskPaths{{
    {"/v1/chat/completions", Dialect::kChat},
    {"/chat/completions", Dialect::kChat},
    {"/v1/completions", Dialect::kCompletion},
    {"/completion", Dialect::kNative},
    {"/completions", Dialect::kNative},
    {"/v1/embeddings", Dialect::kEmbedding},
}};

// Routes of llama-server that this server lacks.
constexpr std::array<std::string_view, 11> kAbsentPaths{
    "/v1/responses", "/responses",    "/v1/messages", "/v1/messages/count_tokens",
    "/v1/rerank",    "/v1/reranking", "/rerank",      "/reranking",
    "/infill",       "/embedding",    "/embeddings"};

HttpResponse json_response(const Json& json) { return {.body = dump(json)}; }

// For the exception being handled. The log gets only its status: a message may quote the request.
HttpResponse failure_response(const HttpRequest& request) {
  HttpResponse response;
  try {
    throw;
  } catch (const ApiError& error) {
    response = error_response(error);
  } catch (const Error& error) {
    const bool ours = error.code() == ErrorCode::kOutOfMemory || error.code() == ErrorCode::kDevice;
    response = error_response({ours ? 500 : 400, error.what()});
  } catch (const std::exception& error) {
    response = error_response({500, error.what()});
  }
  if (request.method != "GET") {
    log_info(fmt::format("{} {}: status {}", printable(request.method), printable(request.path), response.status));
  }
  return response;
}

Json describe_model(const Service& service) {
  const ModelProgram& graph = service.model.graph;
  return {{"id", service.options.model_name},
          {"object", "model"},
          {"created", service.created},
          {"owned_by", "onebit"},
          {"max_model_len", service.limits.context},
          {"meta",
           {{"architecture", graph.architecture},
            {"n_ctx", service.limits.context},
            {"n_ctx_train", graph.trained_context},
            {"n_vocab", graph.vocabulary}}}};
}

Json describe_properties(const Service& service) {
  const Generation& defaults = service.options.defaults;
  const SamplingOptions& sampling = defaults.sampling;
  const auto as_typed = [](float value) { return Json::parse(fmt::format("{}", value)); };  // 0.8, not 0.800000011
  const Json params{{"n_predict", defaults.max_tokens.value_or(-1)},
                    {"seed", sampling.seed ? Json(*sampling.seed) : Json(-1)},
                    {"temperature", as_typed(sampling.temperature)},
                    {"top_k", sampling.top_k},
                    {"top_p", as_typed(sampling.top_p)},
                    {"min_p", as_typed(sampling.min_p)},
                    {"repeat_last_n", sampling.repeat_last_n},
                    {"repeat_penalty", as_typed(sampling.repeat_penalty)},
                    {"presence_penalty", as_typed(sampling.presence_penalty)},
                    {"frequency_penalty", as_typed(sampling.frequency_penalty)},
                    {"stop", defaults.stop}};
  const Tokenizer& tokenizer = service.model.tokenizer;
  return {{"default_generation_settings", {{"n_ctx", service.limits.context}, {"params", params}}},
          {"total_slots", service.limits.sequences},
          {"model_alias", service.options.model_name},
          {"model_path", service.model.file.path},
          {"chat_template", service.chat ? service.chat->source : ""},
          {"bos_token", tokenizer.bos() ? tokenizer.piece(*tokenizer.bos()) : ""},
          {"eos_token", tokenizer.eos() ? tokenizer.piece(*tokenizer.eos()) : ""},
          {"modalities", {{"vision", false}, {"audio", false}}},
          {"embeddings", service.options.pooling.has_value()},
          {"device", service.device},
          {"build_info", "onebit " ONEBIT_VERSION}};
}

// Sequences share one pool of pages, so a slot is only a place in the batch.
Json describe_slots(const Service& service, const Statistics& statistics) {
  Json slots = Json::array();
  for (int id = 0; id < service.limits.sequences; ++id) {
    slots.push_back({{"id", id}, {"n_ctx", service.limits.context}, {"is_processing", id < statistics.running}});
  }
  return slots;
}

Json tokenize(const Json& body, const Service& service) {
  const Tokenizer& tokenizer = service.model.tokenizer;
  const std::vector<Token> tokens = read_tokens(body.value("content", Json()), "content", tokenizer,
                                                {.add_bos = boolean_field(body, "add_special").value_or(false),
                                                 .parse_special = boolean_field(body, "parse_special").value_or(true)});
  if (!boolean_field(body, "with_pieces").value_or(false)) return {{"tokens", tokens}};
  if (tokens.size() > kMostPieces)
    bad_field("content", fmt::format("at most {} tokens for 'with_pieces'", kMostPieces));
  Json entries = Json::array();
  for (const Token token : tokens) {
    const std::string_view piece = tokenizer.piece(token);
    entries.push_back(
        {{"id", token},
         {"piece", valid_utf8(piece) == piece ? Json(piece) : Json(std::vector<uint8_t>(piece.begin(), piece.end()))}});
  }
  return {{"tokens", std::move(entries)}};
}

Json detokenize(const Json& body, const Service& service) {
  const Json* tokens = find_field(body, "tokens");
  if (tokens == nullptr || !tokens->is_array()) bad_field("tokens", "an array of token ids");
  const Tokenizer& tokenizer = service.model.tokenizer;
  return {{"content", valid_utf8(tokenizer.decode(read_tokens(*tokens, "tokens", tokenizer, {})))}};
}

Json apply_template(const Json& body, const Service& service) {
  return {{"prompt", read_conversation(body, service).text}};
}

HttpResponse wrong_method(const HttpRequest& request, const char* allowed) {
  HttpResponse response = error_response(
      {405, fmt::format("{} takes {}, not {}", printable(request.path), allowed, printable(request.method))});
  response.headers.emplace_back("Allow", allowed);
  return response;
}

}  // namespace

void Routes::open(const Service& service, Runner& runner) {
  service_ = &service;
  runner_ = &runner;
  phase_ = Phase::kServing;
}

std::optional<HttpResponse> Routes::screen(const HttpRequest& request, Headers& response_headers) {
  response_headers.emplace_back("X-Content-Type-Options", "nosniff");
  return check_access(options_.access, on_loopback_, request, response_headers);
}

HttpResponse Routes::refusal(int status, const std::string& message) { return error_response({status, message}); }

void Routes::handle(HttpRequest request, std::shared_ptr<Responder> responder) {
  try {
    route(request, responder);
  } catch (const std::exception&) {
    responder->send(failure_response(request));
  }
}

void Routes::route(HttpRequest& request, const std::shared_ptr<Responder>& responder) {
  require_serving();
  const std::string& path = request.path;
  if (std::optional<HttpResponse> found = look_up(path)) {
    return responder->send(request.method == "GET" ? std::move(*found) : wrong_method(request, "GET"));
  }
  std::function<void(Posted)> work = find_work(path);
  if (work || (options_.slots && path.starts_with("/slots/"))) {
    if (request.method != "POST") return responder->send(wrong_method(request, "POST"));
    return work ? defer(std::move(request), responder, std::move(work)) : act_on_slot(request, responder);
  }
  if (std::ranges::find(kAbsentPaths, path) != kAbsentPaths.end()) {
    throw ApiError(501, fmt::format("this server does not implement {}", path));
  }
  throw ApiError(404, fmt::format("there is nothing at {}", printable(path)));
}

// The routes that only read. They are answered at once, however busy the engine and the workers are.
std::optional<HttpResponse> Routes::look_up(const std::string& path) {
  if (path == "/") {
    return HttpResponse{.body = std::string(chat_page()),
                        .type = "text/html; charset=utf-8",
                        .headers = {{"Content-Security-Policy", std::string(chat_page_policy())}}};
  }
  if (path == "/health" || path == "/v1/health") return health();
  if (path == "/v1/models" || path == "/models") {
    return json_response({{"object", "list"}, {"data", Json::array({describe_model(*service_)})}});
  }
  if (path.starts_with("/v1/models/")) return json_response(describe_model(*service_));  // any name means this model
  if (path == "/props") return json_response(describe_properties(*service_));
  if (path == "/slots" && options_.slots) return json_response(describe_slots(*service_, runner_->statistics()));
  if (path == "/metrics") {
    return HttpResponse{.body = metrics_text(runner_->statistics(), service_->limits, open_requests_, rejected_),
                        .type = "text/plain; version=0.0.4"};
  }
  return std::nullopt;
}

void Routes::require_serving() const {
  const Phase phase = phase_;
  if (phase == Phase::kLoading) throw ApiError(503, "the model is loading");
  if (runner_ != nullptr && runner_->faulted())
    throw ApiError(503, "the engine has failed, and the server is stopping");
  if (phase == Phase::kStopping) throw stopping_error();
}

HttpResponse Routes::health() const {
  const double seconds = runner_->seconds_in_step();
  if (seconds <= options_.stall_seconds) return json_response({{"status", "ok"}});
  return error_response({503, fmt::format("compute has stalled: one step has taken {:.1f} s so far", seconds)});
}

void Routes::act_on_slot(const HttpRequest& request, const std::shared_ptr<Responder>& responder) {
  const std::string_view name = std::string_view(request.path).substr(std::string_view("/slots/").size());
  int id = -1;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), id);
  if (error != std::errc() || end != name.data() + name.size() || id < 0 || id >= service_->limits.sequences) {
    throw ApiError(400, fmt::format("there is no slot '{}': ids run from 0 to {}", printable(name),
                                    service_->limits.sequences - 1));
  }
  const auto asks = [&](const char* action) {
    return ("&" + request.query + "&").find(fmt::format("&action={}&", action)) != std::string::npos;
  };
  if (asks("save") || asks("restore")) throw ApiError(501, "this server does not save or restore slots");
  if (!asks("erase")) throw ApiError(400, "a slot takes ?action=erase", "action");
  runner_->erase_cache(
      [id, responder](int tokens) { responder->send(json_response({{"id_slot", id}, {"n_erased", tokens}})); });
}

std::function<void(Routes::Posted)> Routes::find_work(const std::string& path) {
  for (const auto& entry : kTaskPaths) {
    if (path != entry.first) continue;
    return [this, dialect = entry.second](Posted posted) { start_task(dialect, std::move(posted)); };
  }
  Json (*answer)(const Json&, const Service&) = nullptr;
  if (path == "/tokenize") answer = tokenize;
  if (path == "/detokenize") answer = detokenize;
  if (path == "/apply-template") answer = apply_template;
  if (answer == nullptr) return nullptr;
  return [this, answer](Posted posted) {
    HttpResponse response = json_response(answer(posted.body, *service_));
    posted.place.reset();
    posted.responder->send(std::move(response));
  };
}

void Routes::defer(HttpRequest request, std::shared_ptr<Responder> responder, std::function<void(Posted)> work) {
  const int most = service_->limits.sequences + options_.queue;
  if (open_requests_ >= most) {
    ++rejected_;
    return responder->send(error_response(
        {429, fmt::format("the queue is full, with {} requests open; try again shortly", most), {}, "queue_full"}));
  }
  ++open_requests_;
  std::shared_ptr<void> place(&open_requests_, [](std::atomic<int>* count) { --*count; });
  workers_.post([request = std::move(request), responder = std::move(responder), work = std::move(work),
                 place = std::move(place)]() mutable {
    if (responder->gone()) return;
    try {
      const Json body = parse_object(request.body);
      work({body, responder, std::move(place)});
    } catch (const std::exception&) {
      place = nullptr;
      responder->send(failure_response(request));
    }
  });
}

void Routes::start_task(Dialect dialect, Posted posted) {
  Call call = read_call(dialect, posted.body, *service_);
  auto reply = open_reply(call, *service_, workers_, std::move(posted.responder), std::move(posted.place));
  runner_->submit(std::move(call.task), std::move(reply));
}

}  // namespace onebit::server
