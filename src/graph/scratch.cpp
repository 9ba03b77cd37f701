#include "graph/scratch.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit {

ScratchPlan plan_scratch(std::span<const Lifetime> lifetimes) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return lifetimes[i].first; });

  ScratchPlan plan{std::vector<size_t>(lifetimes.size())};
  std::map<size_t, Lifetime> live;  // by offset
  for (const size_t i : order) {
    Lifetime buffer = lifetimes[i];
    if (buffer.bytes == 0) continue;
    buffer.bytes = round_up<size_t>(buffer.bytes, 256);
    std::erase_if(live, [&](const auto& other) { return other.second.last < buffer.first; });
    size_t offset = 0;
    for (const auto& [start, other] : live) {
      if (offset + buffer.bytes <= start) break;
      offset = start + other.bytes;
    }
    if (buffer.bytes > SIZE_MAX - offset) {
      fail(ErrorCode::kOutOfMemory,
           "a step needs more scratch than a 32-bit program can address; try a smaller context");
    }
    live.emplace(offset, buffer);
    plan.offsets[i] = offset;
    plan.bytes = std::max(plan.bytes, offset + buffer.bytes);
  }
  return plan;
}

}  // namespace onebit
