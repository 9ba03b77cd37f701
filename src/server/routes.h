#pragma once

#include <atomic>
#include <nlohmann/json_fwd.hpp>

#include "server/requests.h"
#include "server/runner.h"
#include "server/workers.h"

namespace onebit::server {

// What each path does. Until open() and after close(), it refuses whatever needs the model.
class Routes final : public HttpHandler {
 public:
  Routes(const ServerOptions& options, bool on_loopback, Workers& workers)
      : options_(options), on_loopback_(on_loopback), workers_(workers) {}

  void open(const Service& service, Runner& runner);
  void close() { phase_ = Phase::kStopping; }

  std::optional<HttpResponse> screen(const HttpRequest& request, Headers& response_headers) override;
  void handle(HttpRequest request, std::shared_ptr<Responder> responder) override;
  HttpResponse refusal(int status, const std::string& message) override;

 private:
  enum class Phase { kLoading, kServing, kStopping };

  // A request whose body the workers have read.
  struct Posted {
    const nlohmann::ordered_json& body;
    std::shared_ptr<Responder> responder;
    std::shared_ptr<void> place;  // in the queue, until the last copy goes
  };

  void route(HttpRequest& request, const std::shared_ptr<Responder>& responder);
  std::optional<HttpResponse> look_up(const std::string& path);
  void act_on_slot(const HttpRequest& request, const std::shared_ptr<Responder>& responder);
  std::function<void(Posted)> find_work(const std::string& path);
  void defer(HttpRequest request, std::shared_ptr<Responder> responder, std::function<void(Posted)> work);
  void start_task(Dialect dialect, Posted posted);
  void require_serving() const;
  HttpResponse health() const;

  const ServerOptions& options_;
  const bool on_loopback_;
  Workers& workers_;
  std::atomic<Phase> phase_ = Phase::kLoading;
  const Service* service_ = nullptr;  // these two are set while loading
  Runner* runner_ = nullptr;
  std::atomic<int> open_requests_ = 0;
  int64_t rejected_ = 0;
};

}  // namespace onebit::server
