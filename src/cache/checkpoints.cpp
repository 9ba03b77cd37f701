#include "cache/checkpoints.h"

namespace onebit {
namespace {

constexpr size_t kMaxCheckpoints = 4096;

}  // namespace

bool Checkpoints::forget_oldest() {
  if (kept_.empty()) return false;
  forget(kept_.front().prefix);
  return true;
}

int32_t Checkpoints::take_slot() {
  while (slots_.available() == 0 && forget_oldest()) {
  }
  return slots_.available() > 0 ? slots_.take() : -1;
}

int32_t Checkpoints::take_window_page() {
  while (window_pages_.available() == 0 && forget_oldest()) {
  }
  return window_pages_.available() > 0 ? window_pages_.take() : -1;
}

int32_t Checkpoints::slot_to_write(int32_t slot) {
  do {
    if (slot >= 0 && !slots_.is_shared(slot)) return slots_.share(slot);
    if (slots_.available() > 0) return slots_.take();
  } while (forget_oldest());
  return -1;
}

void Checkpoints::release_window_pages(RecentState& state, int before) {
  for (; state.first_window_page < before; ++state.first_window_page) {
    window_pages_.release(state.window_pages[state.first_window_page]);
  }
}

void Checkpoints::release(RecentState& state) {
  if (state.slot >= 0) slots_.release(state.slot);
  release_window_pages(state, static_cast<int>(state.window_pages.size()));
  state = {};
}

RecentState Checkpoints::restore(PagePool::Prefix prefix) {
  const auto found = index_.at(prefix);
  kept_.splice(kept_.end(), kept_, found);
  found->restored = true;
  RecentState state{found->slot < 0 ? -1 : slots_.share(found->slot), found->first_page,
                    std::vector<int32_t>(found->first_page)};
  for (const int32_t page : found->pages) state.window_pages.push_back(window_pages_.share(page));
  return state;
}

bool Checkpoints::save(PagePool::Prefix prefix, int32_t slot, const RecentState& state,
                       int first_page, int end_page, Worth worth) {
  if (has(prefix)) return false;
  if (kept_.size() == kMaxCheckpoints) forget_oldest();
  Checkpoint checkpoint{prefix, slot < 0 ? -1 : slots_.share(slot), first_page};
  for (int i = first_page; i < end_page; ++i)
    checkpoint.pages.push_back(window_pages_.share(state.window_pages[i]));
  index_.emplace(prefix, kept_.insert(worth == Worth::kSpare ? kept_.begin() : kept_.end(),
                                      std::move(checkpoint)));
  return true;
}

void Checkpoints::forget(PagePool::Prefix prefix, bool even_if_restored) {
  const auto found = index_.find(prefix);
  if (found == index_.end() || (found->second->restored && !even_if_restored)) return;
  if (found->second->slot >= 0) slots_.release(found->second->slot);
  for (const int32_t page : found->second->pages) window_pages_.release(page);
  kept_.erase(found->second);
  index_.erase(found);
}

void Checkpoints::forget_all() {
  while (forget_oldest()) {
  }
}

}  // namespace onebit
