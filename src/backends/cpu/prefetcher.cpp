#include "backends/cpu/prefetcher.h"

#include <algorithm>

namespace onebit::cpu {
namespace {

// The most bytes to prefetch at a barrier. They must fit in the L2 cache with room to spare.
constexpr size_t kMaxLead = 256 << 10;

}  // namespace

void Prefetcher::add_panel(int task, const uint8_t* data, size_t bytes) {
  const uint64_t start = panels_.empty() ? 0 : panels_.back().end;
  panels_.push_back({task, data, start, start + bytes});
  stage_ends_.back() = panels_.size();
}

PrefetchRange Prefetcher::advance(size_t bytes, int pace) {
  cursor_ = std::min(cursor_, panels_.back().end - 1);
  while (panels_[cursor_panel_].end <= cursor_) ++cursor_panel_;
  const Panel& panel = panels_[cursor_panel_];
  const PrefetchRange ahead{
      panel.data + (cursor_ - panel.start), static_cast<size_t>(panel.end - cursor_),
      panels_[cursor_panel_ + 1 < panels_.size() ? cursor_panel_ + 1 : 0].data, pace};
  cursor_ += bytes / 64 * 64;
  return ahead;
}

PrefetchRange Prefetcher::range_for(int stage, int task, const uint8_t* data) {
  // Skip to this task's panels. A thread runs its own tasks in order, but other threads may have
  // stolen some.
  size_t at = std::max(multiplied_, stage == 0 ? 0 : stage_ends_[stage - 1]);
  while (at < stage_ends_[stage] && panels_[at].task < task) ++at;
  multiplied_ = at;
  // A task stolen from another thread has had none of its weights prefetched, so it uses a shorter
  // prefetch distance.
  if (at == stage_ends_[stage] || panels_[at].task != task)
    return {data + PrefetchRange::kDistance / 4};
  // A task has one row panel of weights, or two when the FFN's gate and up matmuls are fused.
  const Panel* panel = &panels_[panels_[at].data == data ? at : at + 1];

  // If prefetching ran extra far ahead while the thread waited at a barrier, slow it to as little
  // as half pace until that lead is used up. Meanwhile the kernel can run faster than memory.
  const uint64_t bytes = panel->end - panel->start;
  cursor_ = std::max(cursor_, panel->start + PrefetchRange::kDistance);
  const uint64_t spent = std::min(cursor_ - panel->start - PrefetchRange::kDistance, bytes / 2);
  return advance(bytes - spent,
                 static_cast<int>((bytes - spent) * PrefetchRange::kFullPace / bytes));
}

bool Prefetcher::prefetch_after(int stage) {
  constexpr size_t kPieceBytes = 512;
  if (stage_ends_[stage] == panels_.size()) return false;
  const uint64_t next = panels_[stage_ends_[stage]].start;
  cursor_ = std::max(cursor_, next);
  cursor_panel_ = std::max(cursor_panel_, stage_ends_[stage]);
  if (cursor_ + kPieceBytes > std::min(next + kMaxLead, panels_.back().end)) return false;
  const uint8_t* from = advance(kPieceBytes, 0).first;
  for (size_t line = 0; line < kPieceBytes; line += 64) __builtin_prefetch(from + line, 0, 2);
  return true;
}

}  // namespace onebit::cpu
