#pragma once

// The registry of the models that one server hosts, and the choice of one for a request.

#include <atomic>
#include <functional>
#include <list>
#include <mutex>

#include "server/hosting/budget.h"
#include "server/hosting/runner.h"
#include "server/hosting/service.h"

namespace onebit::server {

// What the server needs in order to host a model whose file is open. The model that `service`
// refers to must outlive the server.
struct OpenedModel {
  Service service;
  MemoryClaim claim;
  EngineLoader load;
};

// Opens the model's file and plans its memory again, from the same path and options.
using ModelReopener = std::function<OpenedModel()>;

// A model that the server can run, whether or not it is loaded now.
class HostedModel {
 public:
  HostedModel(MemoryBudget& budget, OpenedModel opened, ModelReopener reopen);

  // The model's current description. The reference stays valid for the server's life, even after
  // refresh() has made a newer one.
  const Service& service() const { return *current_; }
  // Call it only before the server runs.
  void set_limits(const Limits& limits) { server::set_limits(services_.back(), limits); }

  // Opens the model again if its file has changed and it is not loaded. Call it before tokenizing a
  // request. Throws a 500 if the file now holds no model for the same purpose.
  void refresh();

  Runner runner;

 private:
  const ModelReopener reopen_;
  std::mutex reopening_;
  std::list<Service> services_;  // every version, since requests may still refer to older ones
  std::atomic<const Service*> current_;
};

// The models that one server hosts, under one memory budget. The list does not change once the
// server runs.
class Models {
 public:
  explicit Models(size_t budget_bytes = SIZE_MAX) : budget_(budget_bytes) {}

  // The first model added for a purpose (text, embedding or ranking) is the default for it.
  HostedModel& add(Service service, MemoryClaim claim, EngineLoader load,
                   ModelReopener reopen = {});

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
};

}  // namespace onebit::server
