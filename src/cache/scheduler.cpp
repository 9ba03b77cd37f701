#include "cache/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"

namespace onebit {
namespace {

// A chat's next turn repeats the prompt, except for up to this many tokens at its end, which open
// the answer and which templates often rewrite.
constexpr int kAnswerOpeningTokens = 12;
constexpr int kCheckpointInterval = 2048;  // tokens between the checkpoints of a long prompt
// A checkpoint where a prompt diverges from the cached ones cuts a prefill step short. That is
// worth it only if it saves recomputing at least this many tokens.
constexpr int kMinForkTokens = 2 * kPageTokens;

int length(const Sequence& sequence) { return static_cast<int>(sequence.tokens.size()); }
int remaining(const Sequence& sequence) { return length(sequence) - sequence.computed; }

bool is_decoding(const Sequence* sequence) { return remaining(*sequence) == 1; }
bool is_prefilling(const Sequence* sequence) { return remaining(*sequence) > 1; }

bool awaits_image(const Sequence* sequence) {
  return sequence->ready_end && *sequence->ready_end <= sequence->computed;
}

// The contents of the page that starts at position `first`, cut off at position `end`.
PagePool::Contents page_contents(const Sequence& sequence, PagePool::Prefix prefix, int first,
                                 int end) {
  const int count = std::min(kPageTokens, end - first);
  return {sequence.scope, prefix, std::span(sequence.tokens).subspan(first, count)};
}

}  // namespace

int Scheduler::reusable_tokens(int prompt_tokens) const {
  const int repeated = prompt_tokens - (needs_checkpoints() ? kAnswerOpeningTokens : 0);
  return round_down(std::max(0, repeated), kPageTokens);
}

int Scheduler::first_window_page(int position) const {
  if (traits_.window == 0) return 0;
  const int first_visible = std::max(0, position + 1 - traits_.window);
  return first_visible / kPageTokens;
}

void Scheduler::add(Sequence& sequence) {
  sequence.prompt_checkpoint = reusable_tokens(length(sequence));
  waiting_.push_back(&sequence);
}

void Scheduler::remove(Sequence& sequence) {
  std::erase(waiting_, &sequence);
  std::erase(running_, &sequence);
  release_pages(sequence);
}

int Scheduler::erase_cache(const CacheScope::Digest& owner) {
  checkpoints_.erase(owner);
  return pool_.erase(owner);
}

// Pages and slots.

bool Scheduler::has_pages_for(const Sequence& sequence, int tokens) const {
  return ceil_div(tokens, kPageTokens) - std::ssize(sequence.pages) <= pool_.available();
}

bool Scheduler::allocate_pages(Sequence& sequence, int tokens) {
  if (!has_pages_for(sequence, tokens)) return false;
  while (std::ssize(sequence.pages) * kPageTokens < tokens)
    sequence.pages.push_back(pool_.allocate());
  return true;
}

// Releases the last page first, so that it is evicted first: a prefix is of use without its end.
void Scheduler::release_pages(Sequence& sequence) {
  for (; !sequence.pages.empty(); sequence.pages.pop_back()) pool_.release(sequence.pages.back());
  end_drafting(sequence);
  checkpoints_.release(sequence.recent);
  sequence.computed = 0;
  if (sequence.ready_end) sequence.ready_end = 0;
  sequence.prefix = PagePool::kEmptyPrefix;
}

// Starts an empty sequence from its longest cached prefix of at most `max_tokens`, in whole pages.
// With `to_checkpoint`, that prefix must end at a checkpoint (saved recurrent or sliding-window
// state), which is restored.
void Scheduler::share_cached_prefix(Sequence& sequence, int max_tokens, bool to_checkpoint) {
  int matched = 0;
  for (PagePool::Prefix prefix = PagePool::kEmptyPrefix; matched + kPageTokens <= max_tokens;) {
    const auto hit = pool_.share(page_contents(sequence, prefix, matched, max_tokens));
    if (!hit) break;
    sequence.pages.push_back(hit->page);
    prefix = hit->prefix;
    matched += kPageTokens;
    if (to_checkpoint && !checkpoints_.has(prefix)) continue;
    sequence.prefix = prefix;
    sequence.computed = matched;
  }
  // Pages past the last checkpoint must be recomputed. A checkpoint at their end will let the next
  // prompt that forks there, typically after a system prompt, skip them.
  for (; std::ssize(sequence.pages) * kPageTokens > sequence.computed; sequence.pages.pop_back())
    pool_.release(sequence.pages.back());
  sequence.fork_checkpoint = matched - sequence.computed >= kMinForkTokens ? matched : 0;
  if (to_checkpoint && sequence.computed > 0)
    sequence.recent = checkpoints_.restore(sequence.prefix);
}

// Extends the sequence's cached prefix into a partly filled page, if one matches. Only restoring a
// state file puts such pages in the prefix cache.
void Scheduler::claim_partial_page(Sequence& sequence) {
  const auto hit = pool_.claim_partial(
      page_contents(sequence, sequence.prefix, sequence.computed, sequence.next_output));
  if (!hit) return;
  sequence.pages.push_back(hit->page);
  sequence.computed += hit->tokens;
}

// Adds a page to the prefix cache. `page` is an index into the sequence's page table, and all
// earlier pages must have been added.
void Scheduler::publish_page(Sequence& sequence, int page) {
  const PagePool::Contents contents =
      page_contents(sequence, sequence.prefix, page * kPageTokens, length(sequence));
  sequence.prefix = pool_.publish(sequence.pages[page], contents);
}

// Allocates sliding-window KV pages up to position `end`. Returns the position reached, which is
// less than `end` if the pool runs out.
int Scheduler::allocate_window_pages(Sequence& sequence, int end) {
  std::vector<int32_t>& pages = sequence.recent.window_pages;
  while (traits_.window > 0 && std::ssize(pages) * kPageTokens < end) {
    const int32_t page = checkpoints_.allocate_window_page();
    if (page < 0) return static_cast<int>(pages.size()) * kPageTokens;
    pages.push_back(page);
  }
  return end;
}

// Returns a recurrent state slot for a draft token, or -1 rather than evict one of the checkpoints
// that the memory planner reserved room for.
int32_t Scheduler::allocate_draft_slot() {
  const int reserved_checkpoints = std::max(0, limits_.slots - limits_.sequences - kDraftSlots);
  const bool can_spare =
      checkpoints_.free_slots() > 0 || checkpoints_.size() > reserved_checkpoints;
  return can_spare ? checkpoints_.allocate_slot() : -1;
}

// Allocates the recurrent state slots (`slots_out`) of a step that ends at position `end`: one for
// the state after the last real token, and one after each draft token, since any of those may be
// rejected. Returns the position reached, which is less than `end` if slots run out.
int Scheduler::allocate_slots(Sequence& sequence, int end) {
  if (!has_recurrent_state() || end <= sequence.computed) return end;
  const int32_t first = checkpoints_.slot_to_write(sequence.recent.slot);
  if (first < 0) return sequence.computed;
  sequence.slots_out.push_back(first);
  for (int draft_position = length(sequence); draft_position < end; ++draft_position) {
    const int32_t slot = allocate_draft_slot();
    if (slot < 0) return draft_position;
    sequence.slots_out.push_back(slot);
  }
  return end;
}

// Planning a step.

// The number of rows that the step can still take if each of them needs logits.
int Scheduler::room() const { return std::min(rows_left(), outputs_left()); }

// Gives a waiting sequence its cached prefix and pages for all of its tokens. Returns false, with
// nothing held, if pages are short or more than `max_to_compute` tokens are not cached.
bool Scheduler::admit(Sequence& sequence, int max_to_compute) {
  const bool reuses = sequence.reuses && traits_.causal;
  if (reuses) share_cached_prefix(sequence, sequence.next_output, needs_checkpoints());
  if (remaining(sequence) > max_to_compute || !has_pages_for(sequence, length(sequence))) {
    release_pages(sequence);
    return false;
  }
  if (reuses) claim_partial_page(sequence);
  allocate_pages(sequence, length(sequence));
  if (sequence.reused < 0) sequence.reused = sequence.computed;
  return true;
}

void Scheduler::preempt_newest() {
  release_pages(*running_.back());
  waiting_.push_front(running_.back());
  running_.pop_back();
  ++preemptions_;
}

// Gives each running sequence a page for its newly sampled token, preempting others if need be.
void Scheduler::grow_page_tables() {
  for (size_t i = 0; i < running_.size();) {
    if (allocate_pages(*running_[i], length(*running_[i]))) {
      ++i;
    } else {
      preempt_newest();
    }
  }
}

// The position at which this step's prefill chunk must end, so that a checkpoint can be saved
// there. It is the sequence's length if no checkpoint lies ahead.
int Scheduler::next_checkpoint(const Sequence& sequence) const {
  const int start = sequence.computed;
  if (!needs_checkpoints() || !sequence.checkpoints || start >= sequence.prompt_checkpoint)
    return length(sequence);
  const int next = std::min(round_up(start + 1, kCheckpointInterval), sequence.prompt_checkpoint);
  return sequence.fork_checkpoint > start ? std::min(next, sequence.fork_checkpoint) : next;
}

// Adds as many of the sequence's uncomputed tokens to the step as fit, and then up to `max_drafted`
// of its draft tokens. It may add none.
void Scheduler::add_rows(Sequence& sequence, int max_drafted) {
  const int start = sequence.computed;
  const int draft_start = length(sequence);
  int drafted = std::min(
      {max_drafted, static_cast<int>(sequence.draft.size()), limits_.context - draft_start});
  if (drafted > 0 && !allocate_pages(sequence, draft_start + drafted)) drafted = 0;

  // Three limits on where the sequence's rows end, each as the position after the last row.
  const int end_of_tokens = next_checkpoint(sequence) + drafted;
  const int end_of_rows = start + rows_left();
  const int end_of_outputs = std::max(sequence.next_output, start) + outputs_left();
  int end = std::min({end_of_tokens, end_of_rows, end_of_outputs});
  end = allocate_window_pages(sequence, std::min(end, sequence.ready_end.value_or(end)));
  end = allocate_slots(sequence, end);
  if (end <= start) return;

  Batch& batch = step_.batch;
  batch.sequences.push_back({.first_row = static_cast<int>(batch.tokens.size()),
                             .rows = end - start,
                             .first_position = start,
                             .pages = sequence.pages,
                             .window_pages = sequence.recent.window_pages,
                             .slot_in = sequence.recent.slot,
                             .slots_out = sequence.slots_out,
                             .second_segment = sequence.second_segment});
  step_.sequences.push_back(&sequence);
  step_.drafted.push_back(std::max(0, end - draft_start));
  for (int position = start; position < end; ++position) {
    if (position >= sequence.next_output) {
      batch.output_rows.push_back(static_cast<int32_t>(batch.tokens.size()));
      step_.outputs.push_back({&sequence, position});
    }
    batch.tokens.push_back(position < draft_start ? sequence.tokens[position]
                                                  : sequence.draft[position - draft_start]);
  }
}

// Draft tokens take only the room that is left once every decoding sequence has its own row.
void Scheduler::add_decode_rows() {
  auto reserved_rows = static_cast<int>(std::ranges::count_if(running_, is_decoding));
  for (Sequence* sequence : running_) {
    if (!is_decoding(sequence)) continue;
    add_rows(*sequence, std::max(0, room() - reserved_rows));
    --reserved_rows;
  }
}

// A short prompt need not wait for a long one. If it is at most half of what the oldest prompt has
// left, the two share each step equally. A prompt with the same long prefix as the oldest is never
// that short, so it waits for those pages instead of computing them too.
void Scheduler::add_short_prompts() {
  const auto oldest = std::ranges::find_if(running_, is_prefilling);
  if (oldest == running_.end() || remaining(**oldest) <= rows_left()) return;
  const int max_short_tokens = remaining(**oldest) / 2;
  const int rows_for_oldest = ceil_div(rows_left(), 2);

  step_rows_ -= rows_for_oldest;
  for (Sequence* sequence : running_) {
    if (is_prefilling(sequence) && remaining(*sequence) <= max_short_tokens) add_rows(*sequence);
  }
  // Only the head of the queue is searched, since each attempt walks the prefix cache.
  for (int i = 0; i < std::min(waiting(), limits_.sequences) && can_admit_more();) {
    if (!admit(*waiting_[i], max_short_tokens)) {
      ++i;
      continue;
    }
    running_.push_back(waiting_[i]);
    waiting_.erase(waiting_.begin() + i);
    add_rows(*running_.back());
  }
  step_rows_ += rows_for_oldest;
}

void Scheduler::add_prefill_rows() {
  for (Sequence* sequence : running_) {
    if (is_prefilling(sequence) && std::ranges::count(step_.sequences, sequence) == 0)
      add_rows(*sequence);
  }
  // A sequence is admitted only when it can start, so that it finds the pages that earlier ones
  // have filled by then. An encoder's input must fit in this step whole.
  while (!waiting_.empty() && can_admit_more() &&
         admit(*waiting_.front(), traits_.causal ? limits_.context : room())) {
    running_.push_back(waiting_.front());
    waiting_.pop_front();
    add_rows(*running_.back());
  }
}

Scheduler::Step& Scheduler::plan() {
  step_.batch.tokens.clear();
  step_.batch.sequences.clear();
  step_.batch.output_rows.clear();
  step_.sequences.clear();
  step_.drafted.clear();
  step_.outputs.clear();
  step_rows_ = limits_.rows;

  grow_page_tables();
  add_decode_rows();
  const auto decode_rows = static_cast<int>(step_.batch.tokens.size());
  if (decode_rows > 0 && max_mixed_rows_ > 0)
    step_rows_ = std::min(step_rows_, std::max(max_mixed_rows_, 2 * decode_rows));
  add_short_prompts();
  add_prefill_rows();

  // Unless a sequence waits for an image, an empty step here is a deadlock: each sequence waits for
  // window pages that the others hold.
  while (step_.sequences.empty() && running() > 1 && std::ranges::none_of(running_, awaits_image)) {
    preempt_newest();
    for (Sequence* sequence : running_) add_rows(*sequence);
  }
  return step_;
}

// Committing a step.

// Checkpoints the sequence's recurrent and sliding-window state at `position`, if a later prompt
// may resume there. `position` is the end of its pages in the prefix cache, and `slot` holds the
// recurrent state there, or is -1.
void Scheduler::save_checkpoint(Sequence& sequence, int position, int32_t slot) {
  const bool in_answer = position > sequence.prompt_checkpoint;
  const bool likely_reused =
      in_answer || position == sequence.prompt_checkpoint || position == sequence.fork_checkpoint;
  if (!sequence.checkpoints || !(likely_reused || position % kCheckpointInterval == 0)) return;

  Checkpoints::Checkpoint checkpoint{sequence.prefix, sequence.scope.owner, slot,
                                     first_window_page(position)};
  if (traits_.window > 0) {
    const auto table = sequence.recent.window_pages.begin();
    checkpoint.pages.assign(table + checkpoint.first_page, table + position / kPageTokens);
  }
  using enum Checkpoints::Priority;
  const bool saved =
      checkpoints_.save(std::move(checkpoint), likely_reused ? kNormal : kEvictFirst);
  // Of the checkpoints within generated text, only the latest is kept, unless one has been reused.
  if (saved && in_answer)
    checkpoints_.drop_if_unused(std::exchange(sequence.answer_checkpoint, sequence.prefix));
}

// The step computed `rows` rows of this sequence. Those past `accepted_rows` are rejected drafts.
void Scheduler::commit(Sequence& sequence, int rows, int accepted_rows) {
  const int start = sequence.computed;
  const int end = start + accepted_rows;
  // The step stored the recurrent state after each of its last rows: slots_out[i] holds the state
  // of the sequence's first `first_stored + i` tokens.
  std::vector<int32_t>& slots = sequence.slots_out;
  const int first_stored = start + rows + 1 - static_cast<int>(slots.size());

  // Add the pages that the step has filled to the prefix cache. A checkpoint can go at the end of a
  // page whose recurrent state was stored or, in a model with a sliding window and no recurrent
  // state, at the end of the last page filled.
  const int end_page = traits_.causal ? end / kPageTokens : 0;
  for (int page = start / kPageTokens; page < end_page; ++page) {
    publish_page(sequence, page);
    const int page_end = (page + 1) * kPageTokens;
    if (has_recurrent_state()) {
      if (page_end >= first_stored)
        save_checkpoint(sequence, page_end, slots[page_end - first_stored]);
    } else if (traits_.window > 0 && page + 1 == end_page) {
      save_checkpoint(sequence, page_end, -1);
    }
  }

  // Keep the state after the last accepted row. Release the previous state and the rejected ones.
  if (has_recurrent_state()) {
    std::swap(sequence.recent.slot, slots[end - first_stored]);
    for (const int32_t slot : slots) {
      if (slot >= 0) checkpoints_.release_slot(slot);
    }
    slots.clear();
  }
  checkpoints_.release_window_pages(
      sequence.recent,
      std::min(first_window_page(end), static_cast<int>(sequence.recent.window_pages.size())));

  sequence.computed = end;
  sequence.next_output = std::max(sequence.next_output, end);
  sequence.draft.clear();
}

void Scheduler::commit() {
  for (size_t i = 0; i < step_.sequences.size(); ++i) {
    Sequence& sequence = *step_.sequences[i];
    const int rows = step_.batch.sequences[i].rows;
    // The caller has appended the accepted draft tokens and one sampled token, which has no row
    // yet.
    const int accepted_rows =
        step_.drafted[i] == 0 ? rows : std::clamp(remaining(sequence) - 1, 1, rows);
    commit(sequence, rows, accepted_rows);
  }
}

// Drafting, saving and restoring.

int Scheduler::begin_drafting(Sequence& sequence, int rows) {
  const int wanted_end = std::min(sequence.computed + rows, limits_.context);
  if (sequence.computed == 0 || !allocate_pages(sequence, wanted_end)) return 0;
  const int end = allocate_window_pages(sequence, wanted_end);
  if (has_recurrent_state()) {
    const int32_t slot = allocate_draft_slot();
    if (slot < 0) return 0;
    sequence.slots_out.push_back(slot);
  }
  return end - sequence.computed;
}

void Scheduler::end_drafting(Sequence& sequence) {
  for (const int32_t slot : sequence.slots_out) checkpoints_.release_slot(slot);
  sequence.slots_out.clear();
}

int Scheduler::hold_cached(Sequence& sequence) {
  share_cached_prefix(sequence, length(sequence), needs_checkpoints());
  return sequence.computed;
}

bool Scheduler::allocate_state(Sequence& sequence) {
  const int end = length(sequence);
  share_cached_prefix(sequence, end, /*to_checkpoint=*/false);
  if (!allocate_pages(sequence, end)) return false;
  RecentState& recent = sequence.recent;
  recent.first_window_page = first_window_page(end);
  recent.window_pages.resize(recent.first_window_page);
  if (allocate_window_pages(sequence, end) < end) return false;
  if (has_recurrent_state()) recent.slot = checkpoints_.allocate_slot();
  return !has_recurrent_state() || recent.slot >= 0;
}

void Scheduler::publish_state(Sequence& sequence) {
  for (int page = sequence.computed / kPageTokens; page < std::ssize(sequence.pages); ++page)
    publish_page(sequence, page);
  sequence.computed = sequence.prompt_checkpoint = length(sequence);
  if (needs_checkpoints()) save_checkpoint(sequence, sequence.computed, sequence.recent.slot);
}

}  // namespace onebit
