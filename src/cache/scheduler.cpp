#include "cache/scheduler.h"

#include <algorithm>

#include "base/memory.h"

namespace onebit {
namespace {

int length(const Sequence& sequence) { return static_cast<int>(sequence.tokens.size()); }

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

bool Scheduler::admit(Sequence& sequence) {
  while (sequence.computed + kPageTokens <= sequence.next_output) {
    const auto found = pool_.share(sequence.prefix, tokens_of_page(sequence, sequence.computed / kPageTokens));
    if (!found) break;
    sequence.pages.push_back(found->page);
    sequence.prefix = found->prefix;
    sequence.computed += kPageTokens;
  }
  if (!take_pages(sequence)) {
    release_pages(sequence);
    return false;
  }
  if (sequence.reused < 0) sequence.reused = sequence.computed;
  return true;
}

bool Scheduler::has_room() const {
  return std::ssize(step_.batch.tokens) < limits_.rows && std::ssize(step_.outputs) < limits_.outputs;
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

Scheduler::Step& Scheduler::plan() {
  step_.batch.tokens.clear();
  step_.batch.sequences.clear();
  step_.batch.output_rows.clear();
  step_.sequences.clear();
  step_.outputs.clear();

  for (size_t i = 0; i < running_.size();) {
    if (take_pages(*running_[i])) {
      ++i;
      continue;
    }
    release_pages(*running_.back());
    waiting_.push_front(running_.back());
    running_.pop_back();
  }
  for (const bool decoding : {true, false}) {
    for (Sequence* sequence : running_) {
      if ((length(*sequence) - sequence->computed == 1) == decoding) add_rows(*sequence);
    }
  }
  // A sequence is admitted only when it can start, so that it finds the pages that earlier ones have filled by then.
  while (!waiting_.empty() && running() < limits_.sequences && has_room() && admit(*waiting_.front())) {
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
