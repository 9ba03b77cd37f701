#pragma once

#include <functional>

#include "jinja/value.h"

namespace onebit::jinja {

// A `for` loop under way. Its filter sees an item only when the loop, or a look ahead such as
// loop.last, reaches it.
class LoopState {
 public:
  using Filter = std::function<bool(const Value&)>;  // may be empty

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
  size_t& position_;              // in source_; a generator keeps its own
  std::vector<uint32_t> passed_;  // the positions of the items that passed the filter so far
  int64_t index_ = -1;
  Value variable_;
  Value last_changed_;
  Charge charge_;
};

}  // namespace onebit::jinja
