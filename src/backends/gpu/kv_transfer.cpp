#include "backends/gpu/kv_transfer.h"

#include <algorithm>
#include <cmath>

#include "backends/gpu/plan/placement.h"
#include "base/half.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

constexpr int kRun = 32;  // dimensions that share a scale in an 8-bit cache

// Up to kRun dimensions of one token's key or value.
struct Run {
  size_t plain;  // the index of the first in the form that belongs to no device
  int count;
  size_t elements[kRun];  // offsets in the page
  size_t scale;           // likewise, in an 8-bit cache
};

template <class Action>
void for_each_run(const KvCache& cache, KvCacheType type, Action action) {
  const int size = cache.head_size;
  const int planes = planes_of(cache);
  const size_t group_bytes = page_bytes(cache, type) / cache.kv_heads / 2;
  const size_t element_bytes = type == KvCacheType::kQ8 ? 1 : 2;
  for (int row = 0; row < cache.kv_heads * planes * kPageTokens; ++row) {
    const int token = row % 16;
    const int plane = row / kPageTokens % planes;
    const size_t group = (row / kPageTokens / planes * 2 + row / 16 % 2) * group_bytes;
    for (int first = 0; first < size; first += kRun) {
      Run run{static_cast<size_t>(row) * size + first, std::min(kRun, size - first)};
      for (int i = 0; i < run.count; ++i)
        run.elements[i] =
            group + element_at(size, plane == 1, token, first + i) / 2 * element_bytes;
      const int scale = (plane * ceil_div(size, kRun) + first / kRun) * 16 + token;
      run.scale = group + static_cast<size_t>(planes * 16 * size + scale * 2);
      action(run);
    }
  }
}

// The least half that is no less than the value, which is not negative.
uint16_t half_above(float value) {
  const uint16_t nearest = float_to_half(value);
  return half_to_float(nearest) < value ? nearest + 1 : nearest;
}

}  // namespace

size_t page_bytes(const KvCache& cache, KvCacheType type) {
  if (type == KvCacheType::kF16) return page_fp16_count(cache) * sizeof(uint16_t);
  return static_cast<size_t>(cache.kv_heads) * 2 *
         byte_group_bytes(cache.head_size, planes_of(cache));
}

void unpack_page(const KvCache& cache, KvCacheType type, const uint8_t* page, uint16_t* halves) {
  for_each_run(cache, type, [&](const Run& run) {
    const float scale =
        type == KvCacheType::kQ8 ? half_to_float(load_unaligned<uint16_t>(page + run.scale)) : 0;
    for (int i = 0; i < run.count; ++i) {
      const uint8_t* element = page + run.elements[i];
      halves[run.plain + i] =
          type == KvCacheType::kF16
              ? load_unaligned<uint16_t>(element)
              : float_to_half(static_cast<float>(load_unaligned<int8_t>(element)) * scale);
    }
  });
}

void pack_page(const KvCache& cache, KvCacheType type, const uint16_t* halves, uint8_t* page) {
  for_each_run(cache, type, [&](const Run& run) {
    const uint16_t* from = halves + run.plain;
    if (type == KvCacheType::kF16) {
      for (int i = 0; i < run.count; ++i) store_unaligned(page + run.elements[i], from[i]);
      return;
    }
    uint16_t top = 0;
    for (int i = 0; i < run.count; ++i) top = std::max<uint16_t>(top, from[i] & 0x7FFF);
    const uint16_t bits = half_above(half_to_float(top) / 127);
    const float scale = half_to_float(bits);
    store_unaligned(page + run.scale, bits);
    for (int i = 0; i < run.count; ++i)
      page[run.elements[i]] =
          scale > 0 && std::isfinite(scale) ? std::lrint(half_to_float(from[i]) / scale) & 255 : 0;
  });
}

void reorder_state(const Program& program, StateId state, bool for_device, const float* from,
                   float* to) {
  const int floats = program.states[state].floats;
  int rows = 1;  // of each head's matrix in `from`
  int columns = 1;
  for (const Node& node : program.nodes) {
    if (const auto* scan = std::get_if<Scan>(&node.op); scan != nullptr && scan->state == state)
      rows = scan->shape.state_size, columns = scan->shape.head_size;
  }
  if (!for_device) std::swap(rows, columns);
  if (rows == 1 || columns == 1) {
    std::copy_n(from, floats, to);
    return;
  }
  for (int i = 0; i < floats; ++i) {
    const int within = i % (rows * columns);
    to[i - within + within % columns * rows + within / columns] = from[i];
  }
}

}  // namespace onebit::gpu
