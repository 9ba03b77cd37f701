#pragma once

// Continuous batching: decides which rows each step computes, and gives sequences their KV pages
// and recurrent state slots. It handles integers only, and belongs to one thread.

#include <deque>
#include <optional>
#include <vector>

#include "cache/checkpoints.h"
#include "cache/page_pool.h"
#include "graph/backend.h"

namespace onebit {

// One request's tokens and its share of the cache. The caller owns it, and appends each sampled
// token. It may grow to Limits::context tokens.
struct Sequence {
  // The caller sets this first group of fields.
  std::vector<int32_t> tokens;
  // Logits are wanted for every position from this one on. The scheduler advances it.
  int next_output = 0;
  CacheScope scope;
  bool reuses = true;       // whether it may start from a cached prefix
  bool checkpoints = true;  // whether it saves checkpoints (checkpoints.h) for later prompts
  int second_segment = 0;   // BERT's token type: if not 0, the first position of type 1
  // Draft tokens that may follow `tokens`. A decode step with room to spare computes their logits
  // too. The caller appends those that it accepts, and one more token, before Scheduler::commit.
  std::vector<int32_t> draft;
  // If set, rows from this position on wait for an image to be encoded. The scheduler sets it to 0
  // when it preempts the sequence, whose earlier rows may then be computed again.
  std::optional<int> ready_end;

  // The scheduler sets the rest.
  int computed = 0;  // the number of positions whose keys and values are in the KV cache
  int reused = -1;   // how many positions came from the prefix cache; -1 until first admitted
  std::vector<int32_t> pages;                        // the page table
  PagePool::Prefix prefix = PagePool::kEmptyPrefix;  // identifies the tokens of its full pages
  RecentState recent;
  std::vector<int32_t> slots_out;  // the slots in which this step stores its recurrent state
  int prompt_checkpoint = 0;       // the position from which a chat's next turn should resume
  int fork_checkpoint = 0;  // where it diverged from cached prompts, if worth a checkpoint; else 0
  // Identifies the latest checkpoint that it has saved within its generated text.
  PagePool::Prefix answer_checkpoint = PagePool::kEmptyPrefix;
};

// The recurrent state slots that the memory planner reserves for draft tokens. Longer drafts borrow
// free ones.
constexpr int kDraftSlots = 4;

// What the scheduler must know of the model's program.
struct ProgramTraits {
  int window = 0;      // the widest sliding window, in tokens; 0 if there is none
  bool causal = true;  // false for an encoder, whose inputs each take one step and share nothing
};

class Scheduler {
 public:
  // A row whose logits the step returns.
  struct Output {
    Sequence* sequence;
    int position;
  };

  struct Step {
    Batch batch;
    std::vector<Sequence*> sequences;  // parallel to batch.sequences
    std::vector<int> drafted;          // for each of batch.sequences, how many rows are drafts
    std::vector<Output> outputs;       // parallel to batch.output_rows
  };

  explicit Scheduler(const Limits& limits, ProgramTraits traits = {})
      : limits_(limits),
        traits_(traits),
        pool_(limits.pages),
        checkpoints_(limits.slots, limits.window_pages) {}

  void add(Sequence& sequence);
  // Releases all that the sequence holds. Its full pages stay in the prefix cache.
  void remove(Sequence& sequence);

  // Bounds the latency that prefill adds to decoding. While any sequence is decoding, a step has at
  // most `rows` rows, or twice its decode rows if that is more. 0 leaves only Limits::rows.
  void limit_mixed_steps(int rows) { max_mixed_rows_ = rows; }

  // Plans the next step, which is empty only if no sequence is ready. Decoding sequences get
  // their rows first, and prompts share the rest in order of arrival (but see add_short_prompts).
  // When pages run out, the newest sequence is preempted and later recomputed.
  Step& plan();
  // Records that the planned step has run.
  void commit();

  // Makes room to run a draft model or MTP head between steps: KV pages for up to `rows` rows past
  // those computed and, for a recurrent model, a scratch state slot in `slots_out`. Returns the
  // number of rows that there is room for. No step may be planned until end_drafting().
  int begin_drafting(Sequence& sequence, int rows);
  void end_drafting(Sequence& sequence);

  // hold_cached(), allocate_pages(), allocate_state() and publish_state() serve to save and restore
  // state files between steps. They take a sequence that was never passed to add(), which remove()
  // must release afterwards.

  // Takes references to the longest cached prefix of the sequence's tokens. Returns its length.
  int hold_cached(Sequence& sequence);
  // Extends the sequence's page table to cover `tokens` positions. Returns false, with nothing
  // allocated, if pages are short.
  bool allocate_pages(Sequence& sequence, int tokens);
  // Allocates KV pages and recurrent state for all of the sequence's tokens, for the caller to
  // fill. Positions found in the prefix cache share its pages, and are counted in
  // `sequence.computed`. Returns false if there is no room.
  bool allocate_state(Sequence& sequence);
  // Adds the pages and state from allocate_state(), once filled, to the prefix cache.
  void publish_state(Sequence& sequence);

  // Frees the cached pages and checkpoints of this owner (the digest of an API key). Returns the
  // number of tokens in those pages.
  int erase_cache(const CacheScope::Digest& owner);

  // The tokens of a prompt, in whole pages, that a chat's next turn can be expected to repeat.
  int reusable_tokens(int prompt_tokens) const;
  // The index of the first sliding-window page that the row at `position` reads.
  int first_window_page(int position) const;
  bool needs_checkpoints() const { return has_recurrent_state() || traits_.window > 0; }

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  int pages_in_use() const { return limits_.pages - pool_.available(); }
  int pages_cached() const { return pool_.cached(); }
  int64_t preemptions() const { return preemptions_; }
  const Checkpoints& checkpoints() const { return checkpoints_; }

 private:
  bool has_recurrent_state() const { return limits_.slots > 0; }
  int rows_left() const { return step_rows_ - static_cast<int>(step_.batch.tokens.size()); }
  int outputs_left() const { return limits_.outputs - static_cast<int>(step_.outputs.size()); }
  int room() const;
  bool can_admit_more() const { return running() < limits_.sequences && room() > 0; }

  bool has_pages_for(const Sequence& sequence, int tokens) const;
  void release_pages(Sequence& sequence);
  void share_cached_prefix(Sequence& sequence, int max_tokens, bool to_checkpoint);
  void claim_partial_page(Sequence& sequence);
  void publish_page(Sequence& sequence, int page);
  int allocate_window_pages(Sequence& sequence, int end);
  int32_t allocate_draft_slot();
  int allocate_slots(Sequence& sequence, int end);

  bool admit(Sequence& sequence, int max_to_compute);
  void preempt_newest();
  void grow_page_tables();
  int next_checkpoint(const Sequence& sequence) const;
  void add_rows(Sequence& sequence, int max_drafted = 0);
  void add_decode_rows();
  void add_short_prompts();
  void add_prefill_rows();

  void save_checkpoint(Sequence& sequence, int position, int32_t slot);
  void commit(Sequence& sequence, int rows, int accepted_rows);

  const Limits limits_;
  const ProgramTraits traits_;
  PagePool pool_;
  Checkpoints checkpoints_;
  std::deque<Sequence*> waiting_;
  std::vector<Sequence*> running_;  // oldest first
  Step step_;
  int step_rows_ = 0;  // the row budget of the step being planned
  int max_mixed_rows_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace onebit
