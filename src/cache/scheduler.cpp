#include "cache/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"

namespace onebit {
namespace {

int length(const Sequence& sequence) { return static_cast<int>(sequence.tokens.size()); }

int remaining(const Sequence& sequence) { return length(sequence) - sequence.computed; }

PagePool::PageTokens tokens_of_page(const Sequence& sequence, int index) {
  return PagePool::PageTokens(sequence.tokens.data() + index * kPageTokens, kPageTokens);
}

}  // namespace

void Scheduler::remove(Sequence& sequence) {
  std::erase(waiting_, &sequence);
  std::erase(running_, &sequence);
  release_pages(sequence);
}

// Pages for all of its tokens, or no more.
bool Scheduler::take_pages(Sequence& sequence) {
  const int missing = ceil_div(length(sequence), kPageTokens) - static_cast<int>(sequence.pages.size());
  if (missing > pool_.available()) return false;
  for (int i = 0; i < missing; ++i) sequence.pages.push_back(pool_.take());
  return true;
}

// The last page first: it is the first to be reused, and those before it are of use without it.
void Scheduler::release_pages(Sequence& sequence) {
  for (; !sequence.pages.empty(); sequence.pages.pop_back()) pool_.release(sequence.pages.back());
  sequence.computed = 0;
  sequence.prefix = PagePool::kEmptyPrefix;
}

bool Scheduler::admit(Sequence& sequence, int most_to_compute) {
  while (sequence.reuses && sequence.computed + kPageTokens <= sequence.next_output) {
    const auto found = pool_.share(sequence.prefix, tokens_of_page(sequence, sequence.computed / kPageTokens));
    if (!found) break;
    sequence.pages.push_back(found->page);
    sequence.prefix = found->prefix;
    sequence.computed += kPageTokens;
  }
  if (remaining(sequence) > most_to_compute || !take_pages(sequence)) {
    release_pages(sequence);
    return false;
  }
  if (sequence.reused < 0) sequence.reused = sequence.computed;
  return true;
}

bool Scheduler::has_room() const {
  return std::ssize(step_.batch.tokens) < step_rows_ && std::ssize(step_.outputs) < limits_.outputs;
}

void Scheduler::add_rows(Sequence& sequence) {
  Batch& batch = step_.batch;
  const auto first_row = static_cast<int>(batch.tokens.size());
  int position = sequence.computed;
  for (; position < length(sequence) && has_room(); ++position) {
    if (position >= sequence.next_output) {
      batch.output_rows.push_back(static_cast<int32_t>(batch.tokens.size()));
      step_.outputs.push_back({&sequence, position});
    }
    batch.tokens.push_back(sequence.tokens[position]);
  }
  if (position == sequence.computed) return;
  batch.sequences.push_back({first_row, position - sequence.computed, sequence.computed, sequence.pages});
  step_.sequences.push_back(&sequence);
}

void Scheduler::make_room_to_grow() {
  for (size_t i = 0; i < running_.size();) {
    if (take_pages(*running_[i])) {
      ++i;
      continue;
    }
    release_pages(*running_.back());
    waiting_.push_front(running_.back());
    running_.pop_back();
    ++preemptions_;
  }
}

// Short means half of what the oldest prompt has left. One that shares most of that prompt is never short, and so waits
// for its pages instead of computing them too.
void Scheduler::add_short_prompts() {
  const auto oldest = std::ranges::find_if(running_, [](const Sequence* each) { return remaining(*each) > 1; });
  const int room = step_rows_ - static_cast<int>(step_.batch.tokens.size());
  if (oldest == running_.end() || remaining(**oldest) <= room) return;
  const int short_length = remaining(**oldest) / 2;
  const int all_rows = std::exchange(step_rows_, step_rows_ - (room + 1) / 2);
  for (Sequence* sequence : running_) {
    if (remaining(*sequence) > 1 && remaining(*sequence) <= short_length) add_rows(*sequence);
  }
  for (int i = 0; i < std::min(waiting(), limits_.sequences) && running() < limits_.sequences && has_room();) {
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

Scheduler::Step& Scheduler::plan() {
  step_.batch.tokens.clear();
  step_.batch.sequences.clear();
  step_.batch.output_rows.clear();
  step_.sequences.clear();
  step_.outputs.clear();

  make_room_to_grow();
  step_rows_ = limits_.rows;
  for (Sequence* sequence : running_) {
    if (remaining(*sequence) == 1) add_rows(*sequence);
  }
  if (const auto decoding = static_cast<int>(step_.sequences.size()); decoding > 0 && mixed_rows_ > 0) {
    step_rows_ = std::min(step_rows_, std::max(mixed_rows_, 2 * decoding));
  }
  add_short_prompts();
  for (Sequence* sequence : running_) {
    if (remaining(*sequence) > 1 && std::ranges::count(step_.sequences, sequence) == 0) add_rows(*sequence);
  }
  // A sequence is admitted only when it can start, so that it finds the pages that earlier ones have filled by then.
  while (!waiting_.empty() && running() < limits_.sequences && has_room() &&
         admit(*waiting_.front(), limits_.context)) {
    running_.push_back(waiting_.front());
    waiting_.pop_front();
    add_rows(*running_.back());
  }
  return step_;
}

void Scheduler::commit() {
  for (size_t i = 0; i < step_.sequences.size(); ++i) {
    Sequence& sequence = *step_.sequences[i];
    const int end = sequence.computed + step_.batch.sequences[i].rows;
    for (int page = sequence.computed / kPageTokens; page < end / kPageTokens; ++page) {
      sequence.prefix = pool_.publish(sequence.pages[page], sequence.prefix, tokens_of_page(sequence, page));
    }
    sequence.computed = end;
    sequence.next_output = std::max(sequence.next_output, end);
  }
}

}  // namespace onebit
