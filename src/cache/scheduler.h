#pragma once

// Decides what each step computes. It handles integers only, and belongs to one thread.

#include <deque>
#include <vector>

#include "cache/page_pool.h"
#include "graph/backend.h"

namespace onebit {

// Owned by the caller, who appends each sampled token. It may grow to Limits::context tokens.
struct Sequence {
  std::vector<int32_t> tokens;
  // Logits are wanted for every position from this one on. The scheduler moves it past those that it has delivered.
  int next_output = 0;
  bool reuses = true;  // pages that others have filled

  int computed = 0;  // positions whose keys and values are in the cache
  int reused = -1;   // how many of them were found there when it first started
  std::vector<int32_t> pages;
  PagePool::Prefix prefix = PagePool::kEmptyPrefix;  // of its full pages
};

class Scheduler {
 public:
  struct Output {
    Sequence* sequence;
    int position;
  };

  struct Step {
    Batch batch;
    std::vector<Sequence*> sequences;  // one for each of the batch's
    std::vector<Output> outputs;       // one for each of its output rows
  };

  explicit Scheduler(const Limits& limits) : limits_(limits), pool_(limits.pages) {}

  void add(Sequence& sequence) { waiting_.push_back(&sequence); }
  void remove(Sequence& sequence);

  // Keeps steps short while any sequence is decoding: they then have at most this many rows, or two for each such
  // sequence if that is more. 0 for no limit but Limits::rows.
  void limit_mixed_steps(int rows) { mixed_rows_ = rows; }

  // The next step, which is empty only if there are no sequences. Those that are decoding get their row first, and
  // prompts share what is left in the order of arrival, except that much shorter ones may take half of it from a prompt
  // that needs several more steps. When pages run out, the newest sequence gives its own up and is computed again
  // later.
  Step& plan();

  // Records that the planned step has run.
  void commit();

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  int pages_in_use() const { return limits_.pages - pool_.available(); }
  int pages_cached() const { return pool_.findable(); }
  int64_t preemptions() const { return preemptions_; }

  void forget_cached_pages() { pool_.forget(); }

 private:
  bool take_pages(Sequence& sequence);
  void release_pages(Sequence& sequence);
  bool admit(Sequence& sequence, int most_to_compute);
  void make_room_to_grow();
  void add_short_prompts();
  bool has_room() const;
  void add_rows(Sequence& sequence);

  const Limits limits_;
  PagePool pool_;
  std::deque<Sequence*> waiting_;
  std::vector<Sequence*> running_;  // oldest first
  Step step_;
  int step_rows_ = 0;  // the most that the step being planned may have
  int mixed_rows_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace onebit
