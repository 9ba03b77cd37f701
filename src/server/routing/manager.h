#pragma once

// The project manager (--pm): a server-side tool loop in which one model delegates to others.

#include "server/api/dialect.h"
#include "server/hosting/models.h"

namespace onebit::server {

// Gives one model the tools `experts` and `delegate`, and executes its calls to them.
class Manager {
 public:
  // The arguments must outlive the manager. Throws if the options name a model that is missing or
  // has the wrong purpose.
  Manager(const ManagerOptions& options, Models& models);

  bool manages(const HostedModel& model) const { return &model == &model_; }
  // Adds the tools `experts` and `delegate` to a conversation. Throws a 400 if the client has a
  // tool of either name.
  void add_tools(Conversation& conversation) const;

  // Runs the tool loop to its end, starting from `writer.task`, on a conversation that has been
  // through add_tools(). `listener` sees a single choice, without the calls to `experts` and
  // `delegate`, which are reported as `rounds` in `writer.extra_fields`. Errors go to `listener`;
  // nothing is thrown.
  void run(Conversation conversation, ResponseWriter& writer, Listener& listener,
           const Responder& client) const;

 private:
  // The outcome of one tool call: `text` for the model, and `record` for the reply's `rounds`.
  struct Result {
    std::string text;
    Json record;
  };

  std::vector<Choice> run_rounds(Conversation conversation, ResponseWriter& writer,
                                 Listener& listener, const Responder& client) const;
  Result execute_call(const ToolCall& call, const char* skip_reason, const CacheScope& scope,
                      const Responder& client) const;
  std::string delegate(const Field& arguments, const CacheScope& scope,
                       const Responder& client) const;
  std::string ask_local(const Expert& expert, const std::string& question, const CacheScope& scope,
                        const Responder& client) const;

  const ManagerOptions& options_;
  Models& models_;
  HostedModel& model_;
  std::vector<Tool> tools_;
  std::string expert_list_;  // the JSON that the `experts` tool returns
};

}  // namespace onebit::server
