#pragma once

// The route table: what each path does, who may ask for it, and the limit on open requests.

#include <atomic>
#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/dispatch.h"

namespace onebit::server {

// The server's HttpHandler. Before open() and after close(), it answers 503.
class Routes final : public HttpHandler {
 public:
  // `options` and `workers` must outlive this object.
  Routes(const ServerOptions& options, Workers& workers);

  void open(Models& models);  // starts serving; throws if the options do not suit the models
  void close() { phase_ = Phase::kStopping; }

  std::optional<HttpResponse> check_headers(HttpRequest& request,
                                            Headers& response_headers) override;
  void handle(HttpRequest request, std::shared_ptr<Responder> responder) override;
  HttpResponse format_error(int status, const std::string& message) override;

 private:
  enum class Phase { kLoading, kServing, kStopping };

  // Each route sets either `answer` or `work`.
  struct Route {
    std::string method;
    std::string path;  // a trailing * is a wildcard
    Audience audience = Audience::kClients;
    // Runs on the network thread, so it replies even while the models and workers are busy. It must
    // not block or change state.
    std::function<HttpResponse(const HttpRequest&)> answer;
    // Runs on a worker thread, once the request is admitted under the limit on open requests and
    // its body is parsed.
    std::function<void(ParsedRequest)> work;
  };

  using Answer = std::function<HttpResponse(const HttpRequest&)>;
  using Work = std::function<void(ParsedRequest)>;

  // These add routes for Audience::kClients.
  void add_get(std::string path, Answer answer);
  // For a GET that looks up or lists models. With a pool that touches the disk, so `answer` then
  // runs off the network thread.
  void add_model_query(std::string path, Answer answer);
  void add_post(std::string path, Work work);
  // The routes answer 501, with the reason.
  void refuse(const char* method, std::initializer_list<const char*> paths, const char* reason);
  // Wraps `answer` as the work of a route that needs no forward pass, such as /tokenize.
  static Work reply_with(std::function<Json(const Field&)> answer);

  void add_page_routes();
  void add_info_routes();
  void add_model_routes();
  void add_slot_routes();
  void add_unimplemented_routes();
  void add_vertex_routes();

  // In management_routes.cpp.
  void add_loading_routes();
  void add_ollama_routes();
  void add_store_routes();
  // Starts a task, or only loads or unloads the model if the body's `input_key` is empty.
  void start_ollama(const Dialect& dialect, const char* input_key, ParsedRequest parsed);

  // Returns the route for the request's path and method, or else any route for its path (for a
  // 405), or else null.
  const Route* find_route(const HttpRequest& request) const;
  void route(HttpRequest& request, const std::shared_ptr<Responder>& responder);
  void defer(HttpRequest request, std::shared_ptr<Responder> responder, const Route& route);
  ParsedRequest parse(HttpRequest& request);
  bool may_open_model(const ParsedRequest& parsed) const;
  ModelLease queried_model(const HttpRequest& request);
  int max_open_requests() const;
  void require_serving() const;
  HttpResponse health() const;

  const ServerOptions& options_;
  Workers& workers_;
  std::vector<Route> routes_;
  const std::time_t started_ = std::time(nullptr);
  std::atomic<Phase> phase_ = Phase::kLoading;

  // Set by open().
  Models* models_ = nullptr;
  std::optional<Dispatcher> dispatcher_;

  std::atomic<size_t> parsed_bytes_ = 0;  // memory held by the parsed JSON of open requests
  std::atomic<int> open_requests_ = 0;
  int64_t rejected_ = 0;
};

}  // namespace onebit::server
