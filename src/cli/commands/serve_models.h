#pragma once

// Builds the server's hosted models from the flags and the --config file of `serve`.

#include <map>
#include <mutex>

#include "cli/commands/serve.h"
#include "hub/store.h"
#include "runtime/runtime.h"
#include "server/config.h"
#include "server/hosting/models.h"

namespace onebit::cli {

// Returns the options of each model to serve: MODEL, the configured models, --encoder and
// --reranker, in that order. It opens no model file. If there are none, the server is to serve the
// machine's models on demand.
std::vector<ServedOptions> list_models(const ServeOptions& options, const server::Config& config);

// Owns the served models. The constructor downloads, validates and plans all of `listed`, so that a
// bad one stops the start rather than failing a request.
class ServedModels {
 public:
  ServedModels(const ServeOptions& options, const std::vector<ServedOptions>& listed,
               std::optional<size_t> memory);

  server::Models& models() { return models_; }

 private:
  void add(const ServedOptions& options);
  void serve_on_demand(const ServeOptions& options);
  // Opens and plans one model. Called at the start, and again by a worker thread if the file of an
  // unloaded model has changed.
  server::OpenedModel open_listed(const ServedOptions& options);
  // Opens and plans a model that a request has named. See server::PoolOptions::open.
  server::OpenedModel open_stored(ServedOptions options, const hub::StoredModel& stored,
                                  int wanted_context);
  // How much of a device's memory is free while none of the server's models is loaded on it.
  size_t free_when_empty(const std::string& device, const runtime::Runtime& runtime);

  const bool has_budget_;  // whether models are loaded and unloaded within a memory budget
  const size_t memory_;
  std::mutex opening_;  // lets one model be planned at a time, and guards free_bytes_
  std::map<std::string, size_t> free_bytes_;  // by server::MemoryClaim::device
  server::Models models_;
};

}  // namespace onebit::cli
