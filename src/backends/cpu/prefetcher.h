#pragma once

// Weight prefetching for decode, which is bound by memory bandwidth. Each thread has a Prefetcher
// that lists the row panels of its share of every stage, with a cursor at the next byte to
// prefetch. The matvec kernels advance the cursor, and so does the thread while it waits at a
// barrier.

#include <vector>

#include "backends/cpu/kernels.h"

namespace onebit::cpu {

class alignas(64) Prefetcher {
 public:
  // Setup: call add_stage() for each stage of the schedule, then add_panel() for each row panel of
  // weights that this thread multiplies in it, in order.
  void add_stage() { stage_ends_.push_back(panels_.size()); }
  void add_panel(int task, const uint8_t* data, size_t bytes);

  void begin_step() { multiplied_ = 0, rewind(); }
  // Restarts prefetching from the weights being multiplied. Call it when other work may have
  // evicted the prefetched weights.
  void rewind() { cursor_ = 0, cursor_panel_ = multiplied_; }

  // Returns what the kernel should prefetch while it multiplies the panel at `data`.
  PrefetchRange range_for(int stage, int task, const uint8_t* data);

  // Prefetches a few cache lines of the weights that this thread needs after `stage`. Returns false
  // when there are none left, or prefetching is far enough ahead.
  bool prefetch_after(int stage);

 private:
  struct Panel {
    int task;
    const uint8_t* data;
    uint64_t start;  // the total bytes of the earlier panels
    uint64_t end;
  };

  // Returns the range that starts at the next byte to prefetch (cursor_), and moves that on by
  // `bytes`.
  PrefetchRange advance(size_t bytes, int pace);

  std::vector<Panel> panels_;
  std::vector<size_t> stage_ends_;  // for each stage, the index in panels_ past its last
  size_t multiplied_ = 0;           // panels before this index are done
  uint64_t cursor_ = 0;
  size_t cursor_panel_ = 0;  // panels before this index end at or before cursor_
};

}  // namespace onebit::cpu
