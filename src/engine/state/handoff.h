#pragma once

// Has prompts read elsewhere: on another device, or by another program. Either way they come back
// as a state file.

#include <condition_variable>
#include <cstdio>
#include <list>
#include <mutex>
#include <thread>

#include "engine/core/plan.h"
#include "engine/state/state_file.h"

namespace onebit {

class Provider {
 public:
  virtual ~Provider() = default;

  // Writes the state of these tokens, `bytes` of it, to `file`. Throws if it cannot, or once it is
  // stopped.
  virtual void provide(const std::vector<Token>& tokens, std::FILE* file, size_t bytes,
                       const std::stop_token& stop) = 0;
};

// StateOptions::provider if it is given, and otherwise StateOptions::prefill_device, on which it
// loads the model.
std::unique_ptr<Provider> make_provider(const Model& model, const Plan& plan);

// Runs a provider on a thread of its own, one prompt at a time.
class Handoff {
 public:
  struct Errand {
    uint64_t id;
    std::vector<Token> tokens;
    size_t bytes;
    std::shared_ptr<std::FILE> file;  // null if it failed
    std::string fault;
    std::stop_source stop;
  };

  Handoff(const Model& model, const Plan& plan);  // throws if the provider cannot be made
  ~Handoff();

  void send(uint64_t id, std::vector<Token> tokens, size_t bytes);
  void cancel(uint64_t id);
  std::list<Errand> collect(bool waits_briefly);

 private:
  void serve(Provider& provider, const std::stop_token& ending);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Errand> sent_;  // the first is in hand
  std::list<Errand> done_;
  std::jthread thread_;
};

}  // namespace onebit
