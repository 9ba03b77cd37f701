#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace onebit {

// Numbered things, each free or held by a counted number of holders.
class CountedPool {
 public:
  explicit CountedPool(int size) : holders_(size), free_(size) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  int available() const { return static_cast<int>(free_.size()); }
  bool is_shared(int32_t id) const { return holders_[id] > 1; }

  // Needs available() > 0.
  int32_t take() {
    const int32_t id = free_.back();
    free_.pop_back();
    return share(id);
  }
  int32_t share(int32_t id) {
    ++holders_[id];
    return id;
  }
  void release(int32_t id) {
    if (--holders_[id] == 0) free_.push_back(id);
  }

 private:
  std::vector<int> holders_;
  std::vector<int32_t> free_;  // a stack, so that memory already touched is used first
};

}  // namespace onebit
