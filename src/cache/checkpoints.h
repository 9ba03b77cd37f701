#pragma once

// Full pages alone cannot restart a model with recurrent state, which does not rewind, or with a
// sliding window, whose old pages are freed. A checkpoint holds the rest, as it was at the end of
// some page. Nothing is copied: it shares the sequence's slot and window pages, and the sequence
// moves on to others.

#include <list>
#include <map>
#include <vector>

#include "cache/counted_pool.h"
#include "cache/page_pool.h"

namespace onebit {

struct RecentState {
  int32_t slot = -1;
  int first_window_page = 0;          // the entries before this one are not held
  std::vector<int32_t> window_pages;  // from position 0
};

class Checkpoints {
 public:
  enum class Worth { kUsual, kSpare /* the first to be given up */ };

  Checkpoints(int slots, int window_pages) : slots_(slots), window_pages_(window_pages) {}

  // Each gives up checkpoints, the least recently used first, to find one; -1 if that is not
  // enough.
  int32_t take_slot();
  int32_t take_window_page();

  // The slot to which a sequence that holds `slot` (or -1) may write: that one, unless it must be
  // kept for another holder. The caller holds the result once more. -1 if there is none.
  int32_t slot_to_write(int32_t slot);

  void release_slot(int32_t slot) { slots_.release(slot); }
  void release_window_pages(RecentState& state, int before);
  void release(RecentState& state);

  bool has(PagePool::Prefix prefix) const { return index_.contains(prefix); }
  RecentState restore(PagePool::Prefix prefix);  // needs has(); the caller holds the result

  // Keeps `slot` and the window pages of `state` from `first_page` to before `end_page`. False if
  // it has one already.
  bool save(PagePool::Prefix prefix, int32_t slot, const RecentState& state, int first_page,
            int end_page, Worth worth);
  void forget(PagePool::Prefix prefix, bool even_if_restored = true);
  void forget_all();

  int size() const { return static_cast<int>(kept_.size()); }
  int free_slots() const { return slots_.available(); }
  int free_window_pages() const { return window_pages_.available(); }

 private:
  struct Checkpoint {
    PagePool::Prefix prefix;
    int32_t slot;
    int first_page;
    std::vector<int32_t> pages;  // from that one on
    bool restored = false;
  };

  bool forget_oldest();

  CountedPool slots_;
  CountedPool window_pages_;
  std::list<Checkpoint> kept_;  // the next to go first
  std::map<PagePool::Prefix, std::list<Checkpoint>::iterator> index_;
};

}  // namespace onebit
