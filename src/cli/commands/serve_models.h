#pragma once

// Builds the server's hosted models from the flags and the --config file of `serve`.

#include <list>
#include <mutex>

#include "cli/commands/serve.h"
#include "runtime/runtime.h"
#include "server/config.h"
#include "server/hosting/models.h"

namespace onebit::cli {

// Returns the options of each model to serve: MODEL, the configured models, --encoder and
// --reranker, in that order. It opens no model file.
std::vector<ServedOptions> list_models(const ServeOptions& options, const server::Config& config);

// Owns the served models. The constructor downloads, validates and plans all of them, so that a bad
// one stops the start rather than failing a request.
class ServedModels {
 public:
  ServedModels(const std::vector<ServedOptions>& listed, std::optional<size_t> memory);

  server::Models& models() { return models_; }

 private:
  void add(const ServedOptions& options);
  // Opens and plans one model. Called at the start, and again by a worker thread if the file of an
  // unloaded model has changed.
  server::OpenedModel open(const ServedOptions& options);

  const bool has_budget_;  // whether models are loaded and unloaded within a memory budget
  const size_t memory_;
  std::mutex opening_;  // guards runtimes_
  std::list<runtime::Runtime> runtimes_;
  server::Models models_;
};

}  // namespace onebit::cli
