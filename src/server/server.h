#pragma once

#include <memory>

#include "engine/engine.h"
#include "server/service.h"

namespace onebit::server {

// The HTTP server's life: it listens from the start, and answers 503 until run() gives it a model.
class Server {
 public:
  explicit Server(const ServerOptions& options);  // the options must outlive it
  ~Server();

  int port() const;

  // Makes the calling thread the engine's, and serves until request_stop(). Open requests then get some seconds to
  // finish, and an error if they do not. If the engine fails, so do they, and this throws. Should a step still be
  // running when the time to stop is up, the process exits.
  void run(const Service& service, Engine& engine);

  // Safe in a signal handler.
  void request_stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace onebit::server
