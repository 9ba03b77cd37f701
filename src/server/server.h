#pragma once

#include <memory>

#include "server/hosting/models.h"

namespace onebit::server {

// The HTTP server's life: it listens from the start, and answers 503 until run() gives it models.
class Server {
 public:
  explicit Server(const ServerOptions& options);  // the options must outlive it
  ~Server();

  // Gives each model a thread, and serves until request_stop(). Open requests then get some seconds
  // to finish, and an error if they do not. If an engine fails, so do they, and this throws. Should
  // a step still be running when the time to stop is up, the process exits.
  void run(Models& models);

  // Safe in a signal handler.
  void request_stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace onebit::server
