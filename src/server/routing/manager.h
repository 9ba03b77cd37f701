#pragma once

#include "server/api/dialect.h"
#include "server/hosting/models.h"

namespace onebit::server {

// The project manager: one model gets the tools `experts` and `delegate`, which this server runs
// itself.
class Manager {
 public:
  // Both must outlive it. Throws if a name in the options is not that of a suitable model.
  Manager(const ManagerOptions& options, Models& models);

  bool manages(const HostedModel& model) const { return &model == &model_; }
  // Adds the two tools, or throws if the client has one of the same name.
  void equip(Conversation& conversation) const;

  // Answers an equipped conversation, whose first task `wording` holds. The listener sees one
  // choice, without the calls of those tools, and the wording's notes get the rounds. It waits
  // until all is done, and throws nothing.
  void run(Conversation conversation, ResponseWriter& wording, Listener& listener,
           const Responder& client) const;

 private:
  struct Result {
    std::string text;
    Json record;
  };

  std::vector<Choice> parse_conversation(Conversation conversation, ResponseWriter& wording,
                                         Listener& listener, const Responder& client) const;
  Result perform(const ToolCall& call, const char* obstacle, const Responder& client) const;
  std::string delegate(const Field& arguments, const Responder& client) const;
  std::string ask_local(const Expert& expert, const std::string& question,
                        const Responder& client) const;

  const ManagerOptions& options_;
  Models& models_;
  HostedModel& model_;
  std::vector<Tool> tools_;
  std::string roster_;  // the result of `experts`
};

}  // namespace onebit::server
