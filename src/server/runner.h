#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/engine.h"
#include "server/task.h"

namespace onebit::server {

// As of the end of the last step.
struct Statistics {
  int running = 0;  // sequences
  int waiting = 0;
  int pages_in_use = 0;
  int pages_cached = 0;  // held by nobody, and findable

  int64_t steps = 0;
  int64_t preemptions = 0;
  int64_t finished = 0;  // requests
  int64_t cancelled = 0;
  int64_t failed = 0;
  int64_t prompt_tokens = 0;  // computed
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t timed_tokens = 0;   // those that generation_seconds covers
  double prompt_seconds = 0;  // summed over sequences
  double generation_seconds = 0;
};

// The engine's side of the server. One thread calls run(); any thread may call the rest, and none of it waits for a
// step.
class Runner {
 public:
  explicit Runner(Engine& engine);
  ~Runner();

  // Serves until stop(). If the engine throws, every task fails, now and later, and this throws too.
  void run();
  void stop();

  void submit(Task task, std::shared_ptr<Listener> listener);
  // Forgets every cached prefix that no request is using. `done` gets their number of tokens, on the engine's thread.
  void erase_cache(std::function<void(int)> done);

  Statistics statistics() const;
  double seconds_in_step() const;  // 0 between steps
  bool faulted() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Open;

  bool take_orders();
  void advance();
  void tend(Open& open);
  void start_choice(Open& open);
  void finish_choice(Open& open, int index, Outcome outcome);
  void publish(std::optional<Clock::time_point> step_start);
  void fail_all(const std::string& cause);

  Engine& engine_;
  std::list<Open> open_;
  Statistics counts_;

  mutable std::mutex mutex_;  // guards what follows
  std::condition_variable ordered_;
  std::list<Open> arrivals_;
  std::vector<std::function<void(int)>> erasures_;
  bool stopping_ = false;
  std::optional<ApiError> fault_;
  Statistics published_;
  std::optional<Clock::time_point> step_start_;
};

}  // namespace onebit::server
