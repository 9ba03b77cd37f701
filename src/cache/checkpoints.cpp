#include "cache/checkpoints.h"

namespace onebit {
namespace {

constexpr int kMaxCheckpoints = 4096;

}  // namespace

// Drops a checkpoint and its references. Returns the next entry of the LRU list.
Checkpoints::List::iterator Checkpoints::evict(List::iterator checkpoint) {
  if (checkpoint->slot >= 0) slots_.release(checkpoint->slot);
  for (const int32_t page : checkpoint->pages) window_pages_.release(page);
  index_.erase(checkpoint->prefix);
  return lru_.erase(checkpoint);
}

bool Checkpoints::evict_oldest() {
  if (lru_.empty()) return false;
  evict(lru_.begin());
  return true;
}

int32_t Checkpoints::allocate_from(CountedPool& pool) {
  while (pool.available() == 0) {
    if (!evict_oldest()) return -1;
  }
  return pool.allocate();
}

int32_t Checkpoints::slot_to_write(int32_t slot) {
  // An eviction may leave `slot` unshared, so both tests are repeated after each one.
  do {
    if (slot >= 0 && !slots_.is_shared(slot)) return slots_.share(slot);
    if (slots_.available() > 0) return slots_.allocate();
  } while (evict_oldest());
  return -1;
}

void Checkpoints::release_window_pages(RecentState& state, int end) {
  for (; state.first_window_page < end; ++state.first_window_page)
    window_pages_.release(state.window_pages[state.first_window_page]);
}

void Checkpoints::release(RecentState& state) {
  if (state.slot >= 0) slots_.release(state.slot);
  release_window_pages(state, static_cast<int>(state.window_pages.size()));
  state = {};
}

RecentState Checkpoints::restore(PagePool::Prefix prefix) {
  const auto checkpoint = index_.at(prefix);
  lru_.splice(lru_.end(), lru_, checkpoint);
  checkpoint->was_restored = true;
  RecentState state{checkpoint->slot, checkpoint->first_page,
                    std::vector<int32_t>(checkpoint->first_page)};
  if (state.slot >= 0) slots_.share(state.slot);
  for (const int32_t page : checkpoint->pages)
    state.window_pages.push_back(window_pages_.share(page));
  return state;
}

bool Checkpoints::save(Checkpoint checkpoint, Priority priority) {
  const PagePool::Prefix prefix = checkpoint.prefix;
  if (has(prefix)) return false;
  if (size() == kMaxCheckpoints) evict_oldest();
  if (checkpoint.slot >= 0) slots_.share(checkpoint.slot);
  for (const int32_t page : checkpoint.pages) window_pages_.share(page);
  const auto place = priority == Priority::kEvictFirst ? lru_.begin() : lru_.end();
  index_.emplace(prefix, lru_.insert(place, std::move(checkpoint)));
  return true;
}

void Checkpoints::drop_if_unused(PagePool::Prefix prefix) {
  const auto found = index_.find(prefix);
  if (found != index_.end() && !found->second->was_restored) evict(found->second);
}

void Checkpoints::erase(const CacheScope::Digest& owner) {
  for (auto each = lru_.begin(); each != lru_.end();)
    each = each->owner == owner ? evict(each) : std::next(each);
}

}  // namespace onebit
