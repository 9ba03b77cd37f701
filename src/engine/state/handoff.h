#pragma once

// Disaggregated prefill: another device or another program computes a long prompt's KV cache, and
// hands it to the engine as a state file.

#include <condition_variable>
#include <cstdio>
#include <list>
#include <mutex>
#include <thread>

#include "engine/core/plan.h"
#include "engine/state/state_file.h"

namespace onebit {

struct PrefillTask {
  uint64_t request_id;
  std::vector<Token> tokens;  // the prompt's start, a multiple of kPageTokens long
  CacheScope scope;
  std::vector<float> lora;  // see Request::lora
  size_t file_bytes;        // the size that the state file should have

  std::stop_source stop;
  std::shared_ptr<std::FILE> file;  // the result: a temporary file, or null if it failed
  std::string error;
};

class PrefillProvider;

// Has prompts prefilled elsewhere, one at a time, from a thread of its own. The provider that does
// so is the command in StateOptions::provider if there is one, and otherwise an engine on
// StateOptions::prefill_device.
class Handoff {
 public:
  // Throws if the prefill command or device cannot be set up.
  Handoff(const Model& model, const Plan& plan);
  ~Handoff();

  // Whether the provider can prefill with these LoRA scales. A command gets only token ids, so it
  // is expected to apply the adapters with the scales that they were loaded with.
  bool serves(const std::vector<float>& lora) const { return !only_lora_ || lora == *only_lora_; }
  void send(PrefillTask task);
  void cancel(uint64_t request_id);
  // Returns the finished tasks. With `waits`, it waits up to 10 ms for one, so that an engine with
  // nothing else to do does not spin.
  std::list<PrefillTask> collect(bool waits);

 private:
  void serve(PrefillProvider& provider, const std::stop_token& shutdown);

  std::optional<std::vector<float>> only_lora_;
  std::mutex mutex_;  // guards `pending_` and `finished_`
  std::condition_variable_any changed_;
  std::list<PrefillTask> pending_;  // the first is running
  std::list<PrefillTask> finished_;
  std::jthread thread_;
};

}  // namespace onebit
