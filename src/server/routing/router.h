#pragma once

// The router, which picks a model for a request whose `model` is "auto".

#include <map>
#include <mutex>
#include <utility>

#include "server/hosting/models.h"
#include "server/routing/classifier.h"

namespace onebit::server {

constexpr std::string_view kAutomatic = "auto";  // the model name that selects the router

// Classifies a conversation by its first user messages only, so that every turn goes to the same
// model and its prefix cache.
class Router {
 public:
  struct Route {
    HostedModel& model;
    std::string summary;  // the value of the X-Onebit-Route header
  };

  // The arguments must outlive the router. Throws if the options name a model that is missing or
  // has the wrong purpose.
  Router(const RouterOptions& options, Models& models);

  // Blocks while the embedding model runs. Thread-safe.
  Route choose(const Conversation& conversation, const CacheScope& scope, const Responder& client);

 private:
  struct Prediction {
    int label = 0;
    float confidence = 1;
  };

  Prediction classify(const std::string& text, const CacheScope& scope, const Responder& client);
  std::vector<std::vector<float>> features(const std::vector<std::string>& texts,
                                           const Responder& client);
  const Classifier& classifier(const Responder& client);

  const RouterOptions& options_;
  HostedModel& encoder_;
  HostedModel& default_;
  // The model for each of kClasses.
  std::vector<HostedModel*> policy_;

  std::mutex training_mutex_;
  std::optional<Classifier> classifier_;
  std::mutex predictions_mutex_;
  // Keyed by cache scope as well as text, so that timing tells no client about another's requests.
  std::map<std::pair<CacheScope, std::string>, Prediction> predictions_;
};

}  // namespace onebit::server
