#pragma once

// The thread that owns one model's engine. It loads the model on demand, feeds it tasks from the
// HTTP threads, steps it, and passes the tokens to each task's listener.

#include <chrono>
#include <condition_variable>
#include <ctime>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/core/engine.h"
#include "engine/state/state_file.h"
#include "server/hosting/budget.h"
#include "server/hosting/task.h"

namespace onebit::server {

// One model's gauges and counters for /metrics, as of the end of the last engine step.
struct Statistics {
  bool loaded = false;
  bool loading = false;                    // being loaded, or waiting for the memory to be
  std::optional<std::time_t> unload_time;  // when it will be unloaded if no request comes
  bool sleeping = false;                   // unloaded because it was idle
  int running = 0;                         // sequences in the batch
  int waiting = 0;
  int pages_in_use = 0;
  int pages_cached = 0;  // KV cache pages that are free but kept for prefix reuse

  int64_t loads = 0;
  int64_t steps = 0;
  int64_t preemptions = 0;
  int64_t finished = 0;  // `finished`, `cancelled` and `failed` count requests
  int64_t cancelled = 0;
  int64_t failed = 0;
  int64_t prompt_tokens = 0;  // prefilled, so not counting those found in the prefix cache
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t timed_tokens = 0;  // generated tokens less each sequence's first
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  int64_t encoded_tiles = 0;
  int64_t draft_steps = 0;
  int64_t sequence_steps = 0;    // running sequences, summed over steps
  int64_t longest_sequence = 0;  // in tokens, among finished sequences
  double prompt_seconds = 0;     // summed over sequences
  double generation_seconds = 0;
  StreamCounts experts;  // the cache of MoE experts read from disk, since the last load
};

using EngineLoader = std::function<std::unique_ptr<Engine>()>;

// Runs one model's tasks. The engine is loaded when a task needs it, and unloaded when no task is
// running and the memory budget asks, the model is replaced, or it has been idle for long enough.
// One thread calls run(). The methods declared after run() may be called from any thread, and do
// not wait for an engine step.
class Runner {
 public:
  // Names what llama-server calls a slot: here, the last request that gave this `id_slot` with this
  // API key. `owner` is the key's digest.
  struct SlotKey {
    CacheScope::Digest owner;
    int id;

    auto operator<=>(const SlotKey&) const = default;
  };
  using Slots = std::map<SlotKey, SavedSequence>;

  // Work to run on the engine's thread between steps, such as saving a slot. The response that it
  // returns, or the error that it throws, is sent to `responder`.
  struct Command {
    std::function<HttpResponse(Engine*, Slots&)> work;
    std::shared_ptr<Responder> responder;
    // Whether to load the model first. If false, `work` gets a null engine while it is unloaded.
    bool needs_engine = false;
    // Whether to unload the model first, once its running tasks have ended. New ones wait.
    bool unloads = false;
    std::optional<double> keep_alive;  // as Task::keep_alive
  };

  // If `sleep_seconds` is positive, the model is unloaded after that long without work.
  Runner(MemoryBudget& budget, MemoryClaim claim, EngineLoader load, double sleep_seconds);
  ~Runner();

  // Loads the model now and returns the engine's limits, or returns nothing if that would evict
  // another model. Throws if the load fails. Call it before run().
  std::optional<Limits> preload();

  // Runs tasks until stop(). If an engine step throws, all current and later tasks fail, and run()
  // rethrows.
  void run();
  void stop();

  void submit(Task task, std::shared_ptr<Listener> listener);
  void post(Command command);

  // Serves `model` from the next load on. Tasks that were tokenized for another model then fail.
  void replace_model(const Model& model, MemoryClaim claim, EngineLoader load);

  // The LoRA scales of later tasks that give none. Empty means those that the model was loaded
  // with.
  std::vector<float> lora_scales() const;
  void set_lora_scales(std::vector<float> scales);

  Statistics statistics() const;
  // How long the current engine step has run, for detecting a stalled device.
  double seconds_in_step() const;  // 0 between steps
  // Whether run() has ended because the engine failed.
  bool faulted() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct ActiveTask;

  struct Replacement {
    const Model* model = nullptr;
    MemoryClaim claim;
    EngineLoader load;
  };

  bool wait_for_work();
  void idle(std::unique_lock<std::mutex>& lock, const std::function<bool()>& has_work);
  void run_commands();
  bool has_waiting_client();
  void adopt_replacement();
  bool reserve_and_load();
  void load();
  double idle_limit() const;
  void unload(const char* reason);
  void advance();
  void schedule(ActiveTask& active);
  void start_choice(ActiveTask& active);
  void add_token(ActiveTask& active, int index, TokenEvent& event);
  void add_piece(ActiveTask& active, int index, const Piece& piece);
  void record(const Outcome& outcome);
  void finish_choice(ActiveTask& active, int index, Outcome outcome);
  void publish(std::optional<Clock::time_point> step_start);
  void fail_all(const ApiError& error);

  MemoryBudget& budget_;
  MemoryBudget::Entry& budget_entry_;
  EngineLoader load_;
  const double sleep_seconds_;
  std::optional<double> keep_alive_;       // overrides sleep_seconds_ until the next unload
  const Model* replaced_model_ = nullptr;  // null until replace_model() takes effect
  std::unique_ptr<Engine> engine_;
  std::list<ActiveTask> active_;
  std::list<Command> pending_commands_;
  Slots slots_;
  Statistics statistics_;
  int64_t earlier_preemptions_ = 0;  // counted by engines that have since been unloaded

  mutable std::mutex mutex_;  // guards the members below; those above belong to run()'s thread
  std::condition_variable wake_;
  std::list<ActiveTask> incoming_;
  std::list<Command> commands_;
  std::optional<Replacement> replacement_;
  std::vector<float> lora_scales_;
  bool stopping_ = false;
  std::optional<ApiError> stop_error_;  // what later tasks are told, once run() has ended
  Statistics published_;
  std::optional<Clock::time_point> step_start_;
};

}  // namespace onebit::server
