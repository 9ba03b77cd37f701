#include "jinja/budget.h"

#include <algorithm>

#include "base/memory.h"

namespace onebit::jinja {
namespace {

constexpr int64_t kStepCeiling = 500'000'000;
constexpr size_t kByteCeiling = size_t{1} << 30;

}  // namespace

void unsupported(std::string_view what) {
  fail(ErrorCode::kUnsupported, "{} is not supported", what);
}

Budget::Budget(int64_t steps, size_t bytes)
    : outer_(current_), max_steps_(steps), max_bytes_(bytes) {
  current_ = this;
}

Budget::~Budget() { current_ = outer_; }

void Budget::allow(int64_t steps, size_t bytes) {
  max_steps_ = std::min(max_steps_ + steps, kStepCeiling);
  max_bytes_ = std::min(max_bytes_ + std::min(bytes, kByteCeiling), kByteCeiling);
}

void Budget::out_of_steps() const {
  reject("rendering takes more than the limit of {} steps", max_steps_);
}

void MemoryCharge::add(size_t bytes) {
  if (budget_ == nullptr) return;
  if (budget_->bytes_ + bytes > budget_->max_bytes_) {
    reject("rendering needs more than the limit of {} of memory",
           format_bytes(budget_->max_bytes_));
  }
  budget_->bytes_ += bytes;
  bytes_ += bytes;
}

void DepthGuard::too_deep() {
  reject("calls and blocks nest deeper than the limit of {}", kMaxRunDepth);
}

}  // namespace onebit::jinja
