#pragma once

#include <map>
#include <memory>

#include "cache/scheduler.h"
#include "engine/model.h"
#include "engine/plan.h"
#include "engine/request.h"

namespace onebit {

// A model on a device, serving any number of requests a step at a time. It belongs to one thread.
class Engine {
 public:
  using RequestId = uint64_t;

  // Loads the weights, or throws if the plan does not fit. The model and the back end must outlive the engine.
  Engine(const Model& model, Backend& backend, const Plan& plan);
  ~Engine();

  // Throws for a request that could never run. Otherwise its on_finish is called once, unless a step throws.
  RequestId submit(Request request);
  void cancel(RequestId id);  // does nothing if it has finished

  bool busy() const { return !jobs_.empty(); }
  void step();  // throws only if the device fails or a callback throws

  // Runs one request to its end, or until `interrupted`, which is asked between steps. Throws if it fails.
  Outcome run(Request request, const std::function<bool()>& interrupted = {});

  // See Scheduler::limit_mixed_steps.
  void limit_mixed_steps(int rows) { scheduler_.limit_mixed_steps(rows); }
  // Forgets the prefixes that no request is using, and gives their number of tokens.
  int erase_cache();

  const Limits& limits() const { return limits_; }
  const Scheduler& scheduler() const { return scheduler_; }

 private:
  struct Job;

  void check(const Request& request) const;
  void deliver(Job& job, int position, Token likeliest, std::span<const float> logits);
  void emit(Job& job, Token token, std::span<const float> logits);
  void finish(Job& job, FinishReason reason);

  const Model& model_;
  const Limits limits_;
  const bool causal_;
  std::unique_ptr<Executor> executor_;
  Scheduler scheduler_;
  std::map<RequestId, std::unique_ptr<Job>> jobs_;
  RequestId last_id_ = 0;
  std::vector<float> masked_;
};

}  // namespace onebit
