#pragma once

#include <list>

#include "server/hosting/budget.h"
#include "server/hosting/runner.h"
#include "server/hosting/service.h"

namespace onebit::server {

// A model that the server can run, whether or not it is loaded now.
struct HostedModel {
  HostedModel(Service given, Budget& budget, Claim claim, EngineLoader load)
      : runner(budget, std::move(claim), std::move(load)), service_(std::move(given)) {}

  const Service& service() const { return service_; }
  void set_limits(const Limits& limits) { server::set_limits(service_, limits); }

  Runner runner;

 private:
  Service service_;
};

// All that one server holds. The list does not change once the server runs.
class Models {
 public:
  explicit Models(size_t budget_bytes = SIZE_MAX) : budget_(budget_bytes) {}

  // The first of each purpose is the default for it.
  HostedModel& add(Service service, Claim claim, EngineLoader load);

  // No name means the default, and so does any name where only one model has the purpose. Throws a
  // 501 if none has, a 400 for a model of another purpose, and a 404 for an unknown name.
  HostedModel& choose(std::optional<Purpose> purpose, std::string_view name = {});
  // For a name in the configuration, which must be exact or empty. Throws kUsage, naming the
  // `setting`.
  HostedModel& require(Purpose purpose, std::string_view name, std::string_view setting);
  HostedModel* find(std::string_view name);  // by name or alias

  std::list<HostedModel>& all() { return hosted_; }

 private:
  Budget budget_;
  std::list<HostedModel> hosted_;
};

}  // namespace onebit::server
