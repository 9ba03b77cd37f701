#pragma once

// The registry of the models that one server hosts, and the choice of one for a request.

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "server/hosting/budget.h"
#include "server/hosting/runner.h"
#include "server/hosting/service.h"

namespace onebit::server {

class ModelPool;
struct PoolOptions;

// What the server needs in order to host a model whose file is open.
struct OpenedModel {
  Service service;
  MemoryClaim claim;
  EngineLoader load;
  // Keeps alive the model that `service` and `load` refer to. If it is null, that model must
  // outlive the server.
  std::shared_ptr<const void> owner;
  bool fits = true;  // if false, the model can be described but `load` throws
};

// Opens the model's file and plans its memory again, from the same path and options.
using ModelReopener = std::function<OpenedModel()>;

// A model that the server can run, whether or not it is loaded now.
class HostedModel {
 public:
  HostedModel(MemoryBudget& budget, OpenedModel opened, ModelReopener reopen);

  // The model's current description. The reference stays valid for this object's life, even after
  // refresh() has made a newer one.
  const Service& service() const { return *current_; }
  // Call it only before the server runs.
  void set_limits(const Limits& limits) { server::set_limits(services_.back(), limits); }

  // Opens the model again if its file has changed and it is not loaded. Call it before tokenizing a
  // request. Throws a 500 if the file now holds no model for the same purpose.
  void refresh();

 private:
  std::vector<std::shared_ptr<const void>>
      owners_;  // declared first, so that it outlives the engine

 public:
  Runner runner;

 private:
  const ModelReopener reopen_;
  std::mutex reopening_;
  std::list<Service> services_;  // every version, since requests may still refer to older ones
  std::atomic<const Service*> current_;
};

// Keeps a model from being closed. A request holds one until its response is written.
using ModelLease = std::shared_ptr<HostedModel>;

// The lease of a model that was named at the start, and so is never closed.
inline ModelLease lease_of(HostedModel& model) { return {ModelLease(), &model}; }

constexpr size_t kMaxNameBytes = 1024;  // of a model's name in a request

// Ollama's clients may add the tag ":latest" to any name.
std::string_view without_latest(std::string_view name);

// The models that one server hosts, under one memory budget. They are either a fixed list, which
// is named at the start, or a ModelPool of those on the machine.
class Models {
 public:
  // `max_loaded` is the most models that may be loaded at once, or 0 for any number.
  explicit Models(size_t budget_bytes = SIZE_MAX, int max_loaded = 0);
  ~Models();

  // Adds a model to the fixed list. The first one for a purpose (text, embedding or ranking) is the
  // default for it.
  HostedModel& add(OpenedModel opened, ModelReopener reopen = {});
  // Serves the machine's models in place of a fixed list.
  void serve_on_demand(PoolOptions options);

  ModelPool* pool() { return pool_.get(); }  // null for a fixed list
  MemoryBudget& budget() { return budget_; }

  // Returns the model for a request: from the pool, as ModelPool::open() does, or else as choose()
  // does. Throws a 400 if it has another purpose.
  ModelLease lease(std::optional<Purpose> purpose, const std::string& name, int context = 0);
  // As lease(), but it returns null rather than open a model.
  ModelLease lease_if_open(const std::string& name);
  // The fixed list, or the pool's open models.
  std::vector<ModelLease> open_models();

  // The remaining methods concern the fixed list alone.

  // Returns the model for a request. An empty name selects the default, and so does an unknown name
  // if only one model has the purpose. Throws a 501 if no model has the purpose, a 400 if the named
  // model has another, and a 404 for an unknown name. Given a purpose, it calls the model's
  // refresh().
  HostedModel& choose(std::optional<Purpose> purpose, std::string_view name = {});
  // Returns the model that the configuration's `setting` names. The name must be exact, or empty
  // for the default. Throws kUsage if there is no such model.
  HostedModel& require(Purpose purpose, std::string_view name, std::string_view setting);
  HostedModel* find(std::string_view name);  // by name or alias; null if there is none

  std::list<HostedModel>& all() { return hosted_; }

 private:
  MemoryBudget budget_;
  std::list<HostedModel> hosted_;
  std::unique_ptr<ModelPool> pool_;
};

}  // namespace onebit::server
