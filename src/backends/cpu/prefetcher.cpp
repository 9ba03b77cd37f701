#include "backends/cpu/prefetcher.h"

#include <algorithm>

namespace onebit::cpu {
namespace {

constexpr size_t kMaxLead = 256 << 10;  // a part of the second-level cache

}  // namespace

void Lookahead::add_strip(int task, const uint8_t* data, size_t bytes) {
  const uint64_t start = strips_.empty() ? 0 : strips_.back().end;
  strips_.push_back({task, data, start, start + bytes});
  stage_ends_.back() = strips_.size();
}

Ahead Lookahead::ask(size_t bytes, int pace) {
  asked_ = std::min(asked_, strips_.back().end - 1);
  while (strips_[asked_strip_].end <= asked_) ++asked_strip_;
  const Strip& strip = strips_[asked_strip_];
  const Ahead ahead{strip.data + (asked_ - strip.start), static_cast<size_t>(strip.end - asked_),
                    strips_[asked_strip_ + 1 < strips_.size() ? asked_strip_ + 1 : 0].data, pace};
  asked_ += bytes / 64 * 64;
  return ahead;
}

Ahead Lookahead::during(int stage, int task, const uint8_t* data) {
  // A thread's own tasks come in order, though others may have taken some.
  size_t at = std::max(multiplied_, stage == 0 ? 0 : stage_ends_[stage - 1]);
  while (at < stage_ends_[stage] && strips_[at].task < task) ++at;
  multiplied_ = at;
  // Nothing of another thread's task is on its way yet, so it is asked for from close by.
  if (at == stage_ends_[stage] || strips_[at].task != task) return {data + Ahead::kDistance / 4};
  const Strip* strip = &strips_[strips_[at].data == data ? at : at + 1];  // a task has one or two

  // A lead that was won by waiting is spent by asking at half the pace, so that the kernel can
  // outrun the memory.
  const uint64_t bytes = strip->end - strip->start;
  asked_ = std::max(asked_, strip->start + Ahead::kDistance);
  const uint64_t spent = std::min(asked_ - strip->start - Ahead::kDistance, bytes / 2);
  return ask(bytes - spent, static_cast<int>((bytes - spent) * Ahead::kFullPace / bytes));
}

bool Lookahead::ask_after(int stage) {
  constexpr size_t kPieceBytes = 512;
  if (stage_ends_[stage] == strips_.size()) return false;
  const uint64_t next = strips_[stage_ends_[stage]].start;
  asked_ = std::max(asked_, next);
  asked_strip_ = std::max(asked_strip_, stage_ends_[stage]);
  if (asked_ + kPieceBytes > std::min(next + kMaxLead, strips_.back().end)) return false;
  const uint8_t* from = ask(kPieceBytes, 0).first;
  for (size_t line = 0; line < kPieceBytes; line += 64) __builtin_prefetch(from + line, 0, 2);
  return true;
}

}  // namespace onebit::cpu
