#pragma once

#include <map>
#include <memory>

#include "cache/scheduler.h"
#include "engine/core/delegate.h"
#include "engine/core/model.h"
#include "engine/core/plan.h"
#include "engine/core/request.h"

namespace onebit {

class Drafter;
class Handoff;
class Job;
class PromptStore;
class RowCost;
class StatePort;
class WeightGuard;

// A model on a device, serving any number of requests a step at a time. It belongs to one thread.
class Engine {
 public:
  using RequestId = uint64_t;

  // Loads the weights, or throws if the plan does not fit. The model and the back end must outlive
  // the engine.
  Engine(const Model& model, Backend& backend, const Plan& plan);
  Engine(const Model& model, const Limits& limits, std::unique_ptr<Delegate> delegate);
  ~Engine();  // does its chores first

  // Throws for a request that could never run. Otherwise its on_finish is called once, unless a
  // step throws.
  RequestId submit(Request request);
  void cancel(RequestId id);  // does nothing if it has finished

  bool busy() const { return delegate_ ? delegate_->busy() : !jobs_.empty(); }
  void step();  // throws only if the device fails or a callback throws

  void check_device();  // throws if the device has failed while idle

  // Work for when it is not busy: saving prompts to disk. What is interrupted is taken up again
  // later.
  bool has_unsaved_prompts() const;
  void flush_prompt_cache(const std::function<bool()>& interrupted = {});

  // For saving and restoring state, between steps. Throws if the device has none to give.
  StatePort& state();

  // Runs one request to its end, or until `interrupted`, which is asked between steps. Throws if it
  // fails.
  Outcome run(Request request, const std::function<bool()>& interrupted = {});

  // See Scheduler::limit_mixed_steps.
  void limit_mixed_steps(int rows) { scheduler_.limit_mixed_steps(rows); }
  // Erases this owner's cached prompts from the disk, and from memory unless a request is using
  // them. Returns the number of tokens erased from memory.
  int erase_cache(const CacheScope::Digest& owner = {});

  StreamCounts stream_counts() const {
    return executor_ ? executor_->stream_counts() : StreamCounts{};
  }
  const Limits& limits() const { return limits_; }
  const Scheduler& scheduler() const { return scheduler_; }

 private:
  void check(const Request& request) const;
  bool hand_over(Job& job);
  void take_back();
  void draft();
  void run_step();
  void finish(Job& job, FinishReason reason);

  const Model& model_;
  const Limits limits_;
  const bool causal_;
  std::unique_ptr<Delegate> delegate_;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<WeightGuard> guard_;
  Scheduler scheduler_;
  std::map<RequestId, std::unique_ptr<Job>> jobs_;
  RequestId last_id_ = 0;
  std::vector<float> work_;

  int max_drafted_ = 0;
  std::unique_ptr<Drafter> drafter_;
  std::unique_ptr<RowCost> row_cost_;

  std::unique_ptr<StatePort> state_;
  std::unique_ptr<PromptStore> store_;
  std::unique_ptr<Handoff> handoff_;
};

// Loads the weights onto the device, or throws if the plan does not fit. The model and the back end
// must outlive the engine.
inline std::unique_ptr<Engine> make_engine(const Model& model, Backend& backend, const Plan& plan) {
  return std::make_unique<Engine>(model, backend, plan);
}

}  // namespace onebit
