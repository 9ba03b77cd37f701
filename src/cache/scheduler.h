#pragma once

// Decides what each step computes. It handles integers only, and belongs to one thread.

#include <deque>
#include <vector>

#include "cache/checkpoints.h"
#include "cache/page_pool.h"
#include "graph/backend.h"

namespace onebit {

// Owned by the caller, who appends each sampled token. It may grow to Limits::context tokens.
struct Sequence {
  std::vector<int32_t> tokens;
  // Logits are wanted for every position from this one on. The scheduler moves it past those that
  // it has delivered.
  int next_output = 0;
  bool reuses = true;       // pages that others have filled
  bool checkpoints = true;  // leaves some for later prompts
  int second_segment = 0;   // see Batch::Sequence

  // Guesses at the tokens after its last. While it is decoding, a step that has room computes them
  // too and gives their logits. The caller appends those that it accepts, and one more token,
  // before Scheduler::commit.
  std::vector<int32_t> draft;

  int computed = 0;  // positions whose keys and values are in the cache
  int reused = -1;   // how many of them were found there when it first started
  std::vector<int32_t> pages;
  PagePool::Prefix prefix = PagePool::kEmptyPrefix;  // of its full pages
  RecentState recent;
  std::vector<int32_t> slots_out;  // held during a step
  int prompt_end = 0;              // where it leaves a checkpoint for the next turn
  int fork = 0;                    // and where it left the pages of other prompts
  PagePool::Prefix latest_checkpoint = PagePool::kEmptyPrefix;  // of its generated text
};

// Slots set aside for guesses. Further ones take those of checkpoints and sequences, while they are
// free.
constexpr int kDraftSlots = 4;

// What the scheduler must know of a program.
struct Traits {
  int window = 0;      // the widest
  bool causal = true;  // if not, each prompt is read in one step and shares nothing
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
    std::vector<int> drafted;          // and how many of its rows are guesses
    std::vector<Output> outputs;       // one for each of its output rows
  };

  explicit Scheduler(const Limits& limits, Traits traits = {})
      : limits_(limits),
        traits_(traits),
        pool_(limits.pages),
        checkpoints_(limits.slots, limits.window_pages) {}

  void add(Sequence& sequence);
  void remove(Sequence& sequence);

  // Keeps steps short while any sequence is decoding: they then have at most this many rows, or two
  // for each such sequence if that is more. 0 for no limit but Limits::rows.
  void limit_mixed_steps(int rows) { mixed_rows_ = rows; }

  // The next step, which is empty only if there are no sequences. Those that are decoding get their
  // row first, and prompts share what is left in the order of arrival, except that much shorter
  // ones may take half of it from a prompt that needs several more steps. When pages run out, the
  // newest sequence gives its own up and is computed again later.
  Step& plan();

  // Records that the planned step has run.
  void commit();

  // For a drafter, between steps: room for up to `rows` rows after those computed, and a spare slot
  // for their state in `slots_out`. Says how many there is room for. Until end_guessing(), no step
  // may be planned.
  int begin_drafting(Sequence& sequence, int rows);
  void end_drafting(Sequence& sequence);

  // For saving and restoring, between steps, with a sequence that is not added and that remove()
  // then releases. hold_cached() takes the longest cached state of its tokens, and says how many
  // that covers. make_room() takes room for a state of all of them, which are whole pages, but
  // keeps the first `computed` that are cached already; false if there is none. When the caller has
  // filled it, publish() makes it findable.
  int hold_cached(Sequence& sequence);
  bool make_room(Sequence& sequence);
  void publish(Sequence& sequence);

  int lasting_tokens(
      int prompt_tokens) const;  // the whole pages of a prompt that its next turn will repeat
  int first_window_page(int position) const;  // the first that a row at this position reads
  bool needs_checkpoints() const { return limits_.slots > 0 || traits_.window > 0; }

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  int pages_in_use() const { return limits_.pages - pool_.available(); }
  int pages_cached() const { return pool_.findable(); }
  int64_t preemptions() const { return preemptions_; }

  const Checkpoints& checkpoints() const { return checkpoints_; }

  void forget_cached_pages() {
    pool_.forget();
    checkpoints_.forget_all();
  }

 private:
  bool take_pages(Sequence& sequence, int tokens);
  void release_pages(Sequence& sequence);
  void share_pages(Sequence& sequence, int most, bool to_checkpoint);
  int take_window_pages(Sequence& sequence, int end);
  bool admit(Sequence& sequence, int max_to_compute);
  void preempt_newest();
  void make_room_to_grow();
  void add_short_prompts();
  int room() const;
  int next_checkpoint(const Sequence& sequence) const;
  int32_t take_spare_slot();
  int take_recent_state(Sequence& sequence, int end);
  void add_rows(Sequence& sequence, int max_drafted = 0);
  void fill_step();
  void keep_checkpoint(Sequence& sequence, int position, int32_t slot);
  void commit(Sequence& sequence, int rows, int kept);

  const Limits limits_;
  const Traits traits_;
  PagePool pool_;
  Checkpoints checkpoints_;
  std::deque<Sequence*> waiting_;
  std::vector<Sequence*> running_;  // oldest first
  Step step_;
  int step_rows_ = 0;  // the most that the step being planned may have
  int mixed_rows_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace onebit
