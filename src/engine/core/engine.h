#pragma once

// The interface to a loaded model. It has two implementations: the native engine
// (native_engine.cpp), which runs the model's program on a CPU or GPU back end, and the NPU engine
// (npu/supervisor.cpp), which passes requests to the vendor's runtime.

#include <functional>
#include <memory>

#include "engine/core/model.h"
#include "engine/core/plan.h"
#include "engine/core/request.h"

namespace onebit {

class StatePort;

// An engine's load and cache use, as of the end of its last step.
struct EngineStats {
  int running = 0;  // requests that are being computed
  int waiting = 0;  // requests that are queued
  int pages_in_use = 0;
  int pages_cached = 0;  // KV pages that only the prefix cache holds
  int64_t preemptions = 0;
  StreamCounts experts;
};

// Serves any number of requests, one step at a time. It belongs to one thread.
class Engine {
 public:
  using RequestId = uint64_t;

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  // Queues a request, or throws if it could never run. Its on_finish is then called exactly once,
  // unless a step throws.
  RequestId submit(Request request);
  // Ends a request with FinishReason::kCancelled. Does nothing if it has finished.
  virtual void cancel(RequestId id) = 0;

  // Whether any request is unfinished.
  virtual bool busy() const = 0;
  // Advances the requests and calls their callbacks. Throws only if the device fails or a callback
  // throws.
  virtual void step() = 0;

  // Runs one request to its end, or until `interrupted`, which is polled between steps. Throws if
  // the request fails.
  Outcome run(Request request, const std::function<bool()>& interrupted = {});

  const Limits& limits() const { return limits_; }
  virtual EngineStats stats() const = 0;

  // Throws if the device has failed while the engine was idle.
  virtual void check_device() {}
  // Bounds the latency that prefill adds to decoding, by limiting a step that has both to about
  // `rows` tokens. See Scheduler::limit_mixed_steps.
  virtual void limit_mixed_steps(int /*rows*/) {}

  // The remaining public methods concern the prefix cache. Their defaults suit an engine with none.

  // Whether prompts are waiting to be written to the prompt cache on disk.
  virtual bool has_unsaved_prompts() const { return false; }
  // Writes the waiting prompts to the prompt cache on disk. Call it when idle; the destructor does
  // too. Once `interrupted`, which may be empty, returns true, the rest wait for the next call.
  virtual void flush_prompt_cache(const std::function<bool()>& /*interrupted*/) {}
  // Erases the cached prompts of this owner (the digest of an API key) from the disk, and from
  // memory unless a request is using them. Returns the number of tokens erased from memory.
  virtual int erase_cache(const CacheScope::Digest& /*owner*/) { return 0; }
  // Gives access to saving and restoring the KV cache between steps. Throws if there is none.
  virtual StatePort& state();

 protected:
  Engine(const Model& model, const Limits& limits) : model_(model), limits_(limits) {}

  // Takes a request whose prompt and max_tokens are valid. It may throw to refuse the request.
  virtual void enqueue(RequestId id, Request request) = 0;

  const Model& model_;
  const Limits limits_;

 private:
  RequestId last_id_ = 0;
};

// Makes the engine for a CPU or GPU: loads the weights onto the device, or throws if the memory
// plan does not fit. The model and the back end must outlive the engine.
std::unique_ptr<Engine> make_engine(const Model& model, Backend& backend, const Plan& plan);

}  // namespace onebit
