#include "cache/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"

namespace onebit {
namespace {

// A chat's next turn repeats its prompt except for the last few tokens, which open the answer.
constexpr int kOpeningTokens = 12;
constexpr int kCheckpointInterval = 2048;
constexpr int kMinFork =
    2 * kPageTokens;  // a shorter shared run is quicker read again than cut off

int length(const Sequence& sequence) { return static_cast<int>(sequence.tokens.size()); }

int remaining(const Sequence& sequence) { return length(sequence) - sequence.computed; }

PagePool::PageTokens tokens_of_page(const Sequence& sequence, int index) {
  return PagePool::PageTokens(sequence.tokens.data() + index * kPageTokens, kPageTokens);
}

}  // namespace

int Scheduler::lasting_tokens(int prompt_tokens) const {
  return std::max(0, prompt_tokens - (needs_checkpoints() ? kOpeningTokens : 0)) / kPageTokens *
         kPageTokens;
}

void Scheduler::add(Sequence& sequence) {
  sequence.prompt_end = lasting_tokens(length(sequence));
  waiting_.push_back(&sequence);
}

void Scheduler::remove(Sequence& sequence) {
  std::erase(waiting_, &sequence);
  std::erase(running_, &sequence);
  release_pages(sequence);
}

int Scheduler::first_window_page(int position) const {
  return traits_.window == 0 ? 0 : std::max(0, position + 1 - traits_.window) / kPageTokens;
}

// Pages for that many tokens, or no more.
bool Scheduler::take_pages(Sequence& sequence, int tokens) {
  const int missing = ceil_div(tokens, kPageTokens) - static_cast<int>(sequence.pages.size());
  if (missing > pool_.available()) return false;
  for (int i = 0; i < missing; ++i) sequence.pages.push_back(pool_.take());
  return true;
}

// The last page first: it is the first to be reused, and those before it are of use without it.
void Scheduler::release_pages(Sequence& sequence) {
  for (; !sequence.pages.empty(); sequence.pages.pop_back()) pool_.release(sequence.pages.back());
  end_drafting(sequence);
  checkpoints_.release(sequence.recent);
  sequence.computed = 0;
  sequence.prefix = PagePool::kEmptyPrefix;
}

// Takes the longest run of cached pages of at most that many tokens, or the longest that ends at a
// checkpoint.
void Scheduler::share_pages(Sequence& sequence, int most, bool to_checkpoint) {
  int found_tokens = 0;
  for (PagePool::Prefix prefix = PagePool::kEmptyPrefix; found_tokens + kPageTokens <= most;) {
    const auto found = pool_.share(prefix, tokens_of_page(sequence, found_tokens / kPageTokens));
    if (!found) break;
    sequence.pages.push_back(found->page);
    prefix = found->prefix;
    found_tokens += kPageTokens;
    if (to_checkpoint && !checkpoints_.has(prefix)) continue;
    sequence.prefix = prefix;
    sequence.computed = found_tokens;
  }
  for (; std::ssize(sequence.pages) > sequence.computed / kPageTokens; sequence.pages.pop_back())
    pool_.release(sequence.pages.back());
  sequence.fork = found_tokens - sequence.computed >= kMinFork ? found_tokens : 0;
  if (to_checkpoint && sequence.computed > 0)
    sequence.recent = checkpoints_.restore(sequence.prefix);
}

bool Scheduler::admit(Sequence& sequence, int max_to_compute) {
  if (sequence.reuses && traits_.causal)
    share_pages(sequence, sequence.next_output, needs_checkpoints());
  if (remaining(sequence) > max_to_compute || !take_pages(sequence, length(sequence))) {
    release_pages(sequence);
    return false;
  }
  if (sequence.reused < 0) sequence.reused = sequence.computed;
  return true;
}

// For rows whose logits are all wanted.
int Scheduler::room() const {
  return std::min(step_rows_ - static_cast<int>(step_.batch.tokens.size()),
                  limits_.outputs - static_cast<int>(step_.outputs.size()));
}

// A prompt's rows stop here for this step, so that the state can be kept.
int Scheduler::next_checkpoint(const Sequence& sequence) const {
  if (!needs_checkpoints() || !sequence.checkpoints || sequence.computed >= sequence.prompt_end)
    return length(sequence);
  const int next =
      std::min(round_up(sequence.computed + 1, kCheckpointInterval), sequence.prompt_end);
  return sequence.fork > sequence.computed ? std::min(next, sequence.fork) : next;
}

// Gets them for the rows up to `end`, and says how far they reach.
int Scheduler::take_window_pages(Sequence& sequence, int end) {
  std::vector<int32_t>& pages = sequence.recent.window_pages;
  while (traits_.window > 0 && std::ssize(pages) * kPageTokens < end) {
    const int32_t page = checkpoints_.take_window_page();
    if (page < 0) return static_cast<int>(pages.size()) * kPageTokens;
    pages.push_back(page);
  }
  return end;
}

// For guesses, which are not worth the last checkpoints.
int32_t Scheduler::take_spare_slot() {
  const int kept =
      limits_.slots - limits_.sequences - std::min(limits_.slots - limits_.sequences, kDraftSlots);
  return checkpoints_.free_slots() > 0 || checkpoints_.size() > kept ? checkpoints_.take_slot()
                                                                     : -1;
}

// Likewise for window pages and slots. Each drafted row needs a slot.
int Scheduler::take_recent_state(Sequence& sequence, int end) {
  end = take_window_pages(sequence, end);
  if (limits_.slots == 0 || end <= sequence.computed) return end;
  for (int32_t slot = checkpoints_.slot_to_write(sequence.recent.slot); slot >= 0;
       slot = take_spare_slot()) {
    sequence.slots_out.push_back(slot);
    if (length(sequence) - 1 + std::ssize(sequence.slots_out) >= end) return end;
  }
  return sequence.slots_out.empty()
             ? sequence.computed
             : length(sequence) - 1 + static_cast<int>(sequence.slots_out.size());
}

void Scheduler::add_rows(Sequence& sequence, int max_drafted) {
  Batch& batch = step_.batch;
  const auto first_row = static_cast<int>(batch.tokens.size());
  int drafted = std::min(
      {max_drafted, static_cast<int>(sequence.draft.size()), limits_.context - length(sequence)});
  if (drafted > 0 && !take_pages(sequence, length(sequence) + drafted)) drafted = 0;
  const int outputs_left = limits_.outputs - static_cast<int>(step_.outputs.size());
  const int wanted =
      std::min({next_checkpoint(sequence) + drafted, sequence.computed + step_rows_ - first_row,
                std::max(sequence.next_output, sequence.computed) + outputs_left});
  const int end = take_recent_state(sequence, wanted);
  if (end <= sequence.computed) return;
  for (int position = sequence.computed; position < end; ++position) {
    if (position >= sequence.next_output) {
      batch.output_rows.push_back(static_cast<int32_t>(batch.tokens.size()));
      step_.outputs.push_back({&sequence, position});
    }
    batch.tokens.push_back(position < length(sequence)
                               ? sequence.tokens[position]
                               : sequence.draft[position - length(sequence)]);
  }
  batch.sequences.push_back({first_row, end - sequence.computed, sequence.computed, sequence.pages,
                             sequence.recent.window_pages, sequence.recent.slot, sequence.slots_out,
                             sequence.second_segment});
  step_.sequences.push_back(&sequence);
  step_.drafted.push_back(std::max(0, end - length(sequence)));
}

void Scheduler::preempt_newest() {
  release_pages(*running_.back());
  waiting_.push_front(running_.back());
  running_.pop_back();
  ++preemptions_;
}

void Scheduler::make_room_to_grow() {
  for (size_t i = 0; i < running_.size();) {
    if (take_pages(*running_[i], length(*running_[i]))) {
      ++i;
    } else {
      preempt_newest();
    }
  }
}

// Short means half of what the oldest prompt has left. One that shares most of that prompt is never
// short, and so waits for its pages instead of computing them too.
void Scheduler::add_short_prompts() {
  const auto oldest =
      std::ranges::find_if(running_, [](const Sequence* each) { return remaining(*each) > 1; });
  const int rows_left = step_rows_ - static_cast<int>(step_.batch.tokens.size());
  if (oldest == running_.end() || remaining(**oldest) <= rows_left) return;
  const int short_length = remaining(**oldest) / 2;
  const int all_rows = std::exchange(step_rows_, step_rows_ - (rows_left + 1) / 2);
  for (Sequence* sequence : running_) {
    if (remaining(*sequence) > 1 && remaining(*sequence) <= short_length) add_rows(*sequence);
  }
  for (int i = 0;
       i < std::min(waiting(), limits_.sequences) && running() < limits_.sequences && room() > 0;) {
    if (!admit(*waiting_[i], short_length)) {
      ++i;
      continue;
    }
    running_.push_back(waiting_[i]);
    waiting_.erase(waiting_.begin() + i);
    add_rows(*running_.back());
  }
  step_rows_ = all_rows;
}

void Scheduler::fill_step() {
  step_rows_ = limits_.rows;
  const auto is_decoding = [](const Sequence* sequence) { return remaining(*sequence) == 1; };
  auto to_come = static_cast<int>(std::ranges::count_if(running_, is_decoding));
  for (Sequence* sequence : running_) {
    if (is_decoding(sequence)) add_rows(*sequence, std::max(0, room() - to_come--));
  }
  if (const auto decoding = static_cast<int>(step_.batch.tokens.size());
      decoding > 0 && mixed_rows_ > 0) {
    step_rows_ = std::min(step_rows_, std::max(mixed_rows_, 2 * decoding));
  }
  add_short_prompts();
  for (Sequence* sequence : running_) {
    if (remaining(*sequence) > 1 && std::ranges::count(step_.sequences, sequence) == 0)
      add_rows(*sequence);
  }
  // A sequence is admitted only when it can start, so that it finds the pages that earlier ones
  // have filled by then.
  while (!waiting_.empty() && running() < limits_.sequences && room() > 0 &&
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

  make_room_to_grow();
  fill_step();
  while (step_.sequences.empty() &&
         running() > 1) {  // each is waiting for window pages that the others hold
    preempt_newest();
    for (Sequence* sequence : running_) add_rows(*sequence);
  }
  return step_;
}

// `slot` has the state at `position`, which is the end of the sequence's full pages.
void Scheduler::keep_checkpoint(Sequence& sequence, int position, int32_t slot) {
  const bool generated = position > sequence.prompt_end;
  const bool usual = generated || position == sequence.prompt_end || position == sequence.fork;
  if (!sequence.checkpoints || !(usual || position % kCheckpointInterval == 0)) return;
  const bool saved =
      checkpoints_.save(sequence.prefix, slot, sequence.recent, first_window_page(position),
                        traits_.window > 0 ? position / kPageTokens : 0,
                        usual ? Checkpoints::Worth::kUsual : Checkpoints::Worth::kSpare);
  if (saved && generated)
    checkpoints_.forget(std::exchange(sequence.latest_checkpoint, sequence.prefix), false);
}

// Of the rows that were computed, the first `kept` count.
void Scheduler::commit(Sequence& sequence, int rows, int kept) {
  const int end = sequence.computed + kept;
  const int first_slotted =
      sequence.computed + rows + 1 - static_cast<int>(sequence.slots_out.size());
  for (int page = sequence.computed / kPageTokens; page < end / kPageTokens && traits_.causal;
       ++page) {
    sequence.prefix =
        pool_.publish(sequence.pages[page], sequence.prefix, tokens_of_page(sequence, page));
    const int position = (page + 1) * kPageTokens;
    if (limits_.slots > 0 ? position >= first_slotted
                          : traits_.window > 0 && page + 1 == end / kPageTokens) {
      keep_checkpoint(sequence, position,
                      limits_.slots > 0 ? sequence.slots_out[position - first_slotted] : -1);
    }
  }
  if (limits_.slots > 0) {
    std::swap(sequence.recent.slot, sequence.slots_out[end - first_slotted]);
    for (const int32_t slot : sequence.slots_out) {
      if (slot >= 0) checkpoints_.release_slot(slot);
    }
    sequence.slots_out.clear();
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
    commit(sequence, rows,
           step_.drafted[i] == 0 ? rows : std::clamp(remaining(sequence) - 1, 1, rows));
  }
}

int Scheduler::begin_drafting(Sequence& sequence, int rows) {
  const int wanted = std::min(sequence.computed + rows, limits_.context);
  if (sequence.computed == 0 || !take_pages(sequence, wanted)) return 0;
  const int end = take_window_pages(sequence, wanted);
  if (limits_.slots > 0) {
    const int32_t slot = take_spare_slot();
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
  share_pages(sequence, length(sequence), needs_checkpoints());
  return sequence.computed;
}

bool Scheduler::make_room(Sequence& sequence) {
  share_pages(sequence, length(sequence), false);
  if (!take_pages(sequence, length(sequence))) return false;
  sequence.recent.first_window_page = first_window_page(length(sequence));
  sequence.recent.window_pages.resize(sequence.recent.first_window_page);
  if (take_window_pages(sequence, length(sequence)) < length(sequence)) return false;
  if (limits_.slots > 0) sequence.recent.slot = checkpoints_.take_slot();
  return limits_.slots == 0 || sequence.recent.slot >= 0;
}

void Scheduler::publish(Sequence& sequence) {
  for (; sequence.computed < length(sequence); sequence.computed += kPageTokens) {
    const int page = sequence.computed / kPageTokens;
    sequence.prefix =
        pool_.publish(sequence.pages[page], sequence.prefix, tokens_of_page(sequence, page));
  }
  sequence.prompt_end = sequence.computed;
  if (needs_checkpoints()) keep_checkpoint(sequence, sequence.computed, sequence.recent.slot);
}

}  // namespace onebit
