#pragma once

// From the flags and the configuration of `serve` to the models that the server holds.

#include <list>
#include <mutex>

#include "cli/commands/serve.h"
#include "runtime/runtime.h"
#include "server/config.h"
#include "server/hosting/models.h"

namespace onebit::cli {

// MODEL, the configuration's, --encoder and --reranker, in that order. It opens none of them.
std::vector<ServedOptions> list_models(const ServeOptions& options, const server::Config& config);

// Every model is fetched, checked and planned here, so that a fault stops the start and not a
// request.
class ServedModels {
 public:
  ServedModels(const std::vector<ServedOptions>& listed, std::optional<size_t> memory);

  server::Models& models() { return models_; }

 private:
  void add(const ServedOptions& options);
  // Called at the start, and by a worker thread if the file of an unloaded model has changed.
  server::OpenedModel open(const ServedOptions& options);

  const bool shares_;  // whether there is a budget to keep
  const size_t memory_;
  std::mutex opening_;  // guards runtimes_
  std::list<runtime::Runtime> runtimes_;
  server::Models models_;
};

}  // namespace onebit::cli
