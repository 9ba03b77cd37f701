#pragma once

#include <chrono>
#include <condition_variable>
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

// As of the end of the last step.
struct Statistics {
  bool loaded = false;
  int running = 0;  // sequences
  int waiting = 0;
  int pages_in_use = 0;
  int pages_cached = 0;  // held by nobody, and findable

  int64_t loads = 0;
  int64_t steps = 0;
  int64_t preemptions = 0;
  int64_t finished = 0;  // requests
  int64_t cancelled = 0;
  int64_t failed = 0;
  int64_t prompt_tokens = 0;  // computed
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t timed_tokens = 0;  // those that generation_seconds covers
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  int64_t draft_steps = 0;
  int64_t sequence_steps = 0;    // running sequences, summed over steps
  int64_t longest_sequence = 0;  // in tokens, of those that have finished
  double prompt_seconds = 0;     // summed over sequences
  double generation_seconds = 0;
  StreamCounts experts;  // since the last load
};

using EngineLoader = std::function<std::unique_ptr<Engine>()>;

// One model's engine. It is loaded when a task needs it, and unloaded when the budget asks and no
// task is running. One thread calls run(); any thread may call what follows that, and none of it
// waits for a step.
class Runner {
 public:
  // What llama-server calls a slot: the last request that gave this `id_slot` with this API key.
  struct SlotKey {
    CacheScope::Digest owner;
    int id;

    auto operator<=>(const SlotKey&) const = default;
  };
  using Slots = std::map<SlotKey, SavedSequence>;

  // Work for the engine's thread, between steps. What it gives or throws is the answer.
  struct Order {
    std::function<HttpResponse(Engine*, Slots&)> work;
    std::shared_ptr<Responder> responder;
    bool needs_engine = false;  // otherwise the engine is null while the model is not loaded
  };

  Runner(Budget& budget, Claim claim, EngineLoader load);
  ~Runner();

  // Loads now if that needs no other model's room, or throws. It gives the engine's limits.
  std::optional<Limits> preload();

  // Serves until stop(). If a step throws, every task fails, now and later, and this throws too.
  void run();
  void stop();

  void submit(Task task, std::shared_ptr<Listener> listener);
  void order(Order order);

  // Serves `model` from the next load on. Tasks that were tokenized for another model then fail.
  void replace_model(const Model& model, Claim claim, EngineLoader load);

  Statistics statistics() const;
  double seconds_in_step() const;  // 0 between steps
  bool faulted() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Open;

  struct Replacement {
    const Model* model = nullptr;
    Claim claim;
    EngineLoader load;
  };

  bool take_orders();
  void idle(std::unique_lock<std::mutex>& lock, const std::function<bool()>& has_work);
  void obey_orders();
  bool is_wanted();
  void adopt_replacement();
  void load();
  void unload();
  void advance();
  void tend(Open& open);
  void start_choice(Open& open);
  void add_token(Open& open, int index, TokenEvent& event);
  void add_piece(Open& open, int index, const Piece& piece);
  void count(const Outcome& outcome);
  void finish_choice(Open& open, int index, Outcome outcome);
  void publish(std::optional<Clock::time_point> step_start);
  void fail_all(const ApiError& error);

  Budget& budget_;
  Budget::Seat& seat_;
  EngineLoader load_;
  const Model* replaced_model_ = nullptr;  // null until replace_model() takes effect
  std::unique_ptr<Engine> engine_;
  std::list<Open> open_;
  std::list<Order> taken_orders_;
  Slots slots_;
  Statistics counts_;
  int64_t earlier_preemptions_ = 0;  // of engines that were unloaded

  mutable std::mutex mutex_;  // guards what follows
  std::condition_variable ordered_;
  std::list<Open> arrivals_;
  std::list<Order> orders_;
  std::optional<Replacement> replacement_;
  bool stopping_ = false;
  std::optional<ApiError> refusal_;  // once run() has ended
  Statistics published_;
  std::optional<Clock::time_point> step_start_;
};

}  // namespace onebit::server
