#pragma once

#include <map>
#include <mutex>

#include "server/hosting/models.h"
#include "server/routing/classifier.h"

namespace onebit::server {

constexpr std::string_view kAutomatic = "auto";  // the `model` that asks for the router

// Chooses a model by what a conversation opens with, so that all its turns get the same one.
class Router {
 public:
  struct Route {
    HostedModel& model;
    std::string summary;  // class, confidence, model and device, for a header
  };

  // Both must outlive it. Throws if a name in the options is not that of a suitable model.
  Router(const RouterOptions& options, Models& models);

  // Waits for the encoder. Any number of threads may call it.
  Route choose(const Conversation& conversation, const Responder& client);

 private:
  struct Verdict {
    int label = 0;
    float confidence = 1;
  };

  Verdict classify(const std::string& text, const Responder& client);
  std::vector<std::vector<float>> features(const std::vector<std::string>& texts,
                                           const Responder& client);
  const Classifier& classifier(const Responder& client);

  const RouterOptions& options_;
  HostedModel& encoder_;
  HostedModel& default_;
  std::vector<HostedModel*> policy_;

  std::mutex training_;
  std::optional<Classifier> classifier_;
  std::mutex remembering_;
  std::map<std::string, Verdict> verdicts_;
};

}  // namespace onebit::server
