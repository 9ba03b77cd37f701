#pragma once

#include <atomic>

#include "server/dispatch.h"

namespace onebit::server {

// What each path does. Until open() and after close(), it refuses whatever needs a model.
class Routes final : public HttpHandler {
 public:
  Routes(const ServerOptions& options, bool on_loopback, Workers& workers)
      : options_(options), on_loopback_(on_loopback), workers_(workers) {}

  void open(Models& models);  // throws for options that do not suit the models
  void close() { phase_ = Phase::kStopping; }

  std::optional<HttpResponse> screen(const HttpRequest& request,
                                     Headers& response_headers) override;
  void handle(HttpRequest request, std::shared_ptr<Responder> responder) override;
  HttpResponse refusal(int status, const std::string& message) override;

 private:
  enum class Phase { kLoading, kServing, kStopping };

  struct Work {
    std::string_view method;
    std::function<void(Posted)> run;
  };

  void route(HttpRequest& request, const std::shared_ptr<Responder>& responder);
  std::optional<HttpResponse> look_up(const HttpRequest& request);
  HostedModel& queried_model(const HttpRequest& request);
  std::optional<Work> find_work(const HttpRequest& request);
  std::function<Json(const Field&)> find_inquiry(const std::string& path);
  void defer(HttpRequest request, std::shared_ptr<Responder> responder,
             std::function<void(Posted)> work);
  void require_serving() const;
  HttpResponse health() const;

  const ServerOptions& options_;
  const bool on_loopback_;
  Workers& workers_;
  std::atomic<Phase> phase_ = Phase::kLoading;
  Models* models_ = nullptr;  // these three are set while loading
  std::optional<Dispatcher> dispatcher_;
  int max_open_ = 0;
  std::atomic<int> open_requests_ = 0;
  int64_t rejected_ = 0;
};

}  // namespace onebit::server
