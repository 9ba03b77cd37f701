#pragma once

// An allocator of reference-counted ids, for state slots and sliding-window pages.

#include <cstdint>
#include <numeric>
#include <vector>

namespace onebit {

class CountedPool {
 public:
  // The ids run from 0 to `size` - 1.
  explicit CountedPool(int size) : references_(size), free_(size) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  int available() const { return static_cast<int>(free_.size()); }
  bool is_shared(int32_t id) const { return references_[id] > 1; }

  // Returns an id with one reference. Needs available() > 0.
  int32_t allocate() {
    const int32_t id = free_.back();
    free_.pop_back();
    return share(id);
  }
  // Adds a reference to `id`, and returns it.
  int32_t share(int32_t id) {
    ++references_[id];
    return id;
  }
  void release(int32_t id) {
    if (--references_[id] == 0) free_.push_back(id);
  }

 private:
  std::vector<int> references_;
  std::vector<int32_t> free_;  // a stack, so that ids whose memory is resident are reused first
};

}  // namespace onebit
