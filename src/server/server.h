#pragma once

// The server's life cycle: start-up, its threads, and graceful shutdown.

#include <memory>

#include "server/hosting/models.h"

namespace onebit::server {

// Listens as soon as it is constructed, and answers 503 until run() is given the models.
class Server {
 public:
  explicit Server(const ServerOptions& options);  // `options` must outlive the server
  ~Server();

  // Runs each model on its own thread until request_stop(). Open requests then get a few seconds to
  // finish, and an error if they do not. If an engine fails, its requests fail and this throws. If
  // a forward pass is still running at the deadline, the process exits.
  void run(Models& models);

  // Starts a graceful shutdown. Safe to call from a signal handler.
  void request_stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace onebit::server
