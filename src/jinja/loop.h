#pragma once

// The state of a Jinja `for` loop, and its `loop` variable.

#include <functional>

#include "jinja/value.h"

namespace onebit::jinja {

// Iterates lazily: as in Jinja2, the loop's `if` filter runs on an item only when the loop, or a
// look-ahead such as loop.last, reaches it.
class LoopState {
 public:
  using Filter = std::function<bool(const Value&)>;  // the loop's `if`; empty if it has none

  LoopState(const Value& items, Filter filter);
  LoopState(const LoopState&) = delete;
  LoopState& operator=(const LoopState&) = delete;
  ~LoopState();

  bool advance() { return reaches(++index_); }
  const Value& item() const { return item_at(index_); }
  const Value& variable() const { return variable_; }

 private:
  bool reaches(int64_t index);
  const Value& item_at(int64_t index) const { return source_.items()[passed_[index]]; }
  int64_t length();
  Value attribute(const Value& name);
  Value call(bool cycles, Arguments& arguments);

  Value source_;
  Filter filter_;
  size_t own_position_ = 0;
  size_t& position_;              // the next index in source_; for a generator, its own cursor
  std::vector<uint32_t> passed_;  // the positions of the items that passed the filter so far
  int64_t index_ = -1;
  Value variable_;
  Value last_changed_;
  MemoryCharge charge_;
};

}  // namespace onebit::jinja
