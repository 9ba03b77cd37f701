#include "server/server.h"

#include <cstdlib>
#include <exception>

#include "base/fail.h"
#include "base/log.h"
#include "os/event.h"
#include "server/hosting/model_pool.h"
#include "server/routes.h"

namespace onebit::server {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kWorkers = 4;
// Shutdown deadlines, counted from request_stop(): for open requests to finish, for their responses
// to be written, and for the process to exit. Process supervisors commonly kill after 5 s.
constexpr auto kFinishDeadline = 3500ms;
constexpr auto kFlushDeadline = 4000ms;
constexpr auto kExitDeadline = 4400ms;

bool wait_until(Clock::time_point deadline, const std::function<bool()>& done) {
  while (!done() && Clock::now() < deadline) std::this_thread::sleep_for(5ms);
  return done();
}

}  // namespace

struct Server::State {
  explicit State(const ServerOptions& options) : http(options.http), routes(options, workers) {}
  ~State() {
    http.stop();
    workers.stop();
  }

  // Waits for request_stop(), then drains the requests and stops the models. It has its own thread,
  // because a model's thread may be stuck in a forward pass.
  void supervise(Models& models) {
    stop_requests.wait();
    const Clock::time_point start = Clock::now();
    const auto all_answered = [&] { return http.unanswered() == 0; };
    routes.close();
    if (!wait_until(start + kFinishDeadline, all_answered)) {
      log_warning(fmt::format("stopping, with {} requests unfinished", http.unanswered()));
      http.abandon_all(error_response(stopping_error()));
    }
    for (HostedModel& hosted : models.all()) hosted.runner.stop();
    if (ModelPool* pool = models.pool()) pool->stop();
    wait_until(start + kFlushDeadline, all_answered);
    http.stop();
    if (!wait_until(start + kExitDeadline, [&] { return idle.load(); }))
      std::_Exit(faulted ? 1 : 0);
  }

  HttpServer http;
  Workers workers{kWorkers};
  Routes routes;
  os::Event stop_requests;
  std::atomic<bool> idle = false;  // no engine, worker or multi-step request is running
  std::atomic<bool> faulted = false;
};

Server::Server(const ServerOptions& options) : state_(std::make_unique<State>(options)) {
  state_->http.start(state_->routes);
  if (state_->http.on_network() && options.access.api_keys.empty()) {
    log_warning("anyone who can reach this address can use the server; see --api-key");
  }
}

Server::~Server() = default;

void Server::request_stop() { state_->stop_requests.notify(); }

void Server::run(Models& models) {
  state_->routes.open(models);
  for (const std::string& url : state_->http.urls()) log_info("listening on " + url);
  std::thread supervisor([&] { state_->supervise(models); });
  std::exception_ptr fault;
  const auto stop_on_fault = [&](const std::function<void()>& work) {
    try {
      work();
    } catch (...) {
      if (!state_->faulted.exchange(true)) fault = std::current_exception();
      request_stop();
    }
  };
  std::vector<std::jthread> engines;
  for (HostedModel& hosted : models.all())
    engines.emplace_back(stop_on_fault, [&hosted] { hosted.runner.run(); });
  engines.clear();
  if (ModelPool* pool = models.pool()) {
    stop_on_fault([pool] { pool->run(); });
    pool->join();
  }
  if (fault) {  // let the workers send their error responses before they are stopped
    wait_until(Clock::now() + kFinishDeadline, [&] { return state_->http.unanswered() == 0; });
  }
  state_->workers.stop();
  state_->idle = true;
  supervisor.join();
  if (fault) std::rethrow_exception(fault);
}

}  // namespace onebit::server
