#pragma once

// Resource limits for rendering a template, which is untrusted code: steps, memory and recursion
// depth. It also has the interpreter's two error functions.

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "base/fail.h"

namespace onebit::jinja {

constexpr size_t kMaxStringBytes = size_t{64} << 20;  // also the limit on the output
constexpr size_t kMaxItems = 1'000'000;               // of a list or a dict
constexpr size_t kMaxArguments = 256;
constexpr int kMaxRunDepth = 600;  // nested expressions, blocks and calls

// Throws kBadInput, for something that Jinja2 also refuses or that exceeds a limit.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::kBadInput, format, std::forward<Args>(args)...);
}

// Throws kUnsupported, for a feature of Jinja2 that this interpreter lacks.
[[noreturn]] void unsupported(std::string_view what);

// The step and memory limits of one rendering. While it exists, all work and allocations on its
// thread count against it. Parsing runs without one.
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
  friend class MemoryCharge;
  friend class DepthGuard;
  [[noreturn]] void out_of_steps() const;

  static inline thread_local Budget* current_ = nullptr;
  Budget* outer_;
  int64_t steps_ = 0;
  int64_t max_steps_;
  size_t bytes_ = 0;
  size_t max_bytes_;
  int depth_ = 0;
};

// Counts work against the current budget, if any. One step is about one syntax node evaluated.
inline void spend(size_t steps = 1) {
  if (Budget* budget = Budget::current()) budget->spend(steps);
}

// Counts the work of copying, comparing or searching `bytes` bytes.
inline void spend_bytes(size_t bytes) { spend(1 + bytes / 32); }

// Counts memory against the current budget until it is destroyed. Call add() before allocating.
class MemoryCharge {
 public:
  explicit MemoryCharge(size_t bytes = 0) { add(bytes); }
  MemoryCharge(MemoryCharge&& other) noexcept
      : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  MemoryCharge& operator=(MemoryCharge&&) = delete;
  ~MemoryCharge() {
    if (budget_ != nullptr) budget_->bytes_ -= bytes_;
  }

  void add(size_t bytes);

  // Whether this memory was charged to the current thread's Budget. It is false for the constants
  // of a parsed template, which threads share and so must not modify.
  bool belongs_to_this_rendering() const {
    return budget_ != nullptr && budget_ == Budget::current();
  }

 private:
  Budget* budget_ = Budget::current();
  size_t bytes_ = 0;
};

// Counts one step, and one level of recursion until it is destroyed. A Budget must exist.
class DepthGuard {
 public:
  DepthGuard() {
    budget_->spend(1);
    if (budget_->depth_ == kMaxRunDepth) too_deep();
    ++budget_->depth_;
  }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --budget_->depth_; }

 private:
  [[noreturn]] static void too_deep();

  Budget* budget_ = Budget::current();
};

}  // namespace onebit::jinja
