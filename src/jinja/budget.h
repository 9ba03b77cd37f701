#pragma once

// The limits on one rendering, and the two ways in which it fails.

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "base/fail.h"

namespace onebit::jinja {

constexpr size_t kMaxStringBytes = size_t{64} << 20;  // the output too
constexpr size_t kMaxItems = 1'000'000;               // of a list or a dict
constexpr size_t kMaxArguments = 256;
constexpr int kMaxRunDepth = 600;  // expressions, blocks and calls under way at once

// For what Jinja2 also refuses, and for what passes a limit.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::kBadInput, format, std::forward<Args>(args)...);
}

// For what Jinja2 can do and this interpreter cannot.
[[noreturn]] void unsupported(std::string_view what);

// While one exists, all work and all values of its thread are counted against it. Parsing runs
// without one.
class Budget {
 public:
  Budget(int64_t steps, size_t bytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static Budget* current() { return current_; }

  // Raises both limits, up to fixed ceilings.
  void allow(int64_t steps, size_t bytes);

  void spend(size_t steps) {
    steps_ += static_cast<int64_t>(steps);
    if (steps_ > max_steps_) out_of_steps();
  }

 private:
  friend class Charge;
  friend class Nesting;
  [[noreturn]] void out_of_steps() const;

  static inline thread_local Budget* current_ = nullptr;
  Budget* outer_;
  int64_t steps_ = 0;
  int64_t max_steps_;
  size_t bytes_ = 0;
  size_t max_bytes_;
  int depth_ = 0;
};

// A step is about the work of evaluating one node.
inline void spend(size_t steps = 1) {
  if (Budget* budget = Budget::current()) budget->spend(steps);
}

// For bytes that are copied, compared or searched in bulk.
inline void spend_bytes(size_t bytes) { spend(1 + bytes / 32); }

// Memory that counts against the budget for as long as this lives. Add to it before allocating.
class Charge {
 public:
  explicit Charge(size_t bytes = 0) { add(bytes); }
  Charge(Charge&& other) noexcept
      : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&&) = delete;
  ~Charge() {
    if (budget_ != nullptr) budget_->bytes_ -= bytes_;
  }

  void add(size_t bytes);

  // False for a template's constants, which threads share.
  bool belongs_to_this_rendering() const {
    return budget_ != nullptr && budget_ == Budget::current();
  }

 private:
  Budget* budget_ = Budget::current();
  size_t bytes_ = 0;
};

// One step, and one level of recursion for as long as it lives. Needs a budget.
class Nesting {
 public:
  Nesting() {
    budget_->spend(1);
    if (budget_->depth_ == kMaxRunDepth) too_deep();
    ++budget_->depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --budget_->depth_; }

 private:
  [[noreturn]] static void too_deep();

  Budget* budget_ = Budget::current();
};

}  // namespace onebit::jinja
