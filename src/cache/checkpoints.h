#pragma once

// Prefix caching for models with recurrent state or sliding-window attention.
//
// KV pages alone cannot resume such a model: recurrent state does not rewind, and pages behind the
// window are freed. A checkpoint keeps the state slot and the window's pages as they were at the
// end of some page. Nothing is copied: the checkpoint takes references to them, and the sequence
// goes on in others. This class also allocates slots and window pages, since it evicts to do so.

#include <list>
#include <map>
#include <vector>

#include "cache/counted_pool.h"
#include "cache/page_pool.h"

namespace onebit {

// The cache that a sequence holds besides its full-attention KV pages: its recurrent state, and its
// sliding-window KV pages.
struct RecentState {
  int32_t slot = -1;                  // holds its recurrent state; -1 before its first step
  int first_window_page = 0;          // earlier entries of `window_pages` have been released
  std::vector<int32_t> window_pages;  // the page table of sliding-window layers, from position 0
};

class Checkpoints {
 public:
  struct Checkpoint {
    PagePool::Prefix prefix;  // identifies the tokens whose state it holds
    CacheScope::Digest owner;
    int32_t slot;                // -1 if the model has no recurrent state
    int first_page;              // the index of pages[0] in the sequence's window page table
    std::vector<int32_t> pages;  // the window pages that the next token reads
    bool was_restored = false;
  };
  enum class Priority { kNormal, kEvictFirst };

  Checkpoints(int slots, int window_pages) : slots_(slots), window_pages_(window_pages) {}

  // Each returns a free recurrent state slot or sliding-window page, evicting the least recently
  // used checkpoints if it must. Returns -1 if that frees none.
  int32_t allocate_slot() { return allocate_from(slots_); }
  int32_t allocate_window_page() { return allocate_from(window_pages_); }

  // Copy-on-write for recurrent state. `slot` holds a sequence's state, or is -1 if it has none
  // yet. Returns `slot` if nothing else refers to it, otherwise a free slot, or -1 if there is
  // none. The caller gets a new reference to the result.
  int32_t slot_to_write(int32_t slot);

  void release_slot(int32_t slot) { slots_.release(slot); }
  // Releases the window pages whose index in the page table is below `end`.
  void release_window_pages(RecentState& state, int end);
  void release(RecentState& state);

  bool has(PagePool::Prefix prefix) const { return index_.contains(prefix); }
  // Returns the state checkpointed at `prefix`, which must exist. The caller gets a reference to
  // its slot and to each of its pages.
  RecentState restore(PagePool::Prefix prefix);

  // Stores a checkpoint, taking references to its slot and pages. Returns false, and does nothing,
  // if its prefix has one already.
  bool save(Checkpoint checkpoint, Priority priority);
  // Drops the checkpoint at `prefix`, if there is one and no sequence has resumed from it.
  void drop_if_unused(PagePool::Prefix prefix);
  // Drops every checkpoint of this owner (the digest of an API key).
  void erase(const CacheScope::Digest& owner);

  int size() const { return static_cast<int>(lru_.size()); }
  int free_slots() const { return slots_.available(); }
  int free_window_pages() const { return window_pages_.available(); }

 private:
  using List = std::list<Checkpoint>;

  int32_t allocate_from(CountedPool& pool);
  List::iterator evict(List::iterator checkpoint);
  bool evict_oldest();

  CountedPool slots_;
  CountedPool window_pages_;
  List lru_;  // the next to be evicted comes first
  std::map<PagePool::Prefix, List::iterator> index_;
};

}  // namespace onebit
