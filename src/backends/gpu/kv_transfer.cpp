#include "backends/gpu/kv_transfer.h"

#include <algorithm>
#include <cmath>

#include "backends/gpu/plan/placement.h"
#include "base/half.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

constexpr int kRun = 32;  // dimensions that share a scale in the 8-bit KV cache

// Up to kRun dimensions of one token's key or value.
struct Run {
  size_t plain;  // the index of its first element in the device-independent page
  int count;
  size_t elements[kRun];  // byte offsets in the device's page
  size_t scale;           // the byte offset of its scale, in an 8-bit page
};

template <class Action>
void for_each_run(const KvCache& cache, KvCacheType type, Action action) {
  const int size = cache.head_size;
  const int planes = planes_of(cache);
  const size_t group_bytes = page_bytes(cache, type) / cache.kv_heads / 2;
  const size_t element_bytes = type == KvCacheType::kQ8 ? 1 : 2;
  const int runs_per_head = ceil_div(size, kRun);
  const int scales_at = planes * 16 * size;  // within a group of 16 tokens
  // The device-independent page is [KV head][keys, values][token][dimension].
  for (int row = 0; row < cache.kv_heads * planes * kPageTokens; ++row) {
    const int head = row / kPageTokens / planes;
    const int plane = row / kPageTokens % planes;
    const int group_in_page = row % kPageTokens / 16;
    const int token = row % 16;
    const size_t group = (head * 2 + group_in_page) * group_bytes;
    for (int first = 0; first < size; first += kRun) {
      Run run{static_cast<size_t>(row) * size + first, std::min(kRun, size - first)};
      for (int i = 0; i < run.count; ++i)
        run.elements[i] =
            group + element_at(size, plane == 1, token, first + i) / 2 * element_bytes;
      const int scale_index = (plane * runs_per_head + first / kRun) * 16 + token;
      run.scale = group + static_cast<size_t>(scales_at + scale_index * 2);
      action(run);
    }
  }
}

// Rounds a non-negative value up to FP16.
uint16_t half_above(float value) {
  const uint16_t nearest = float_to_half(value);
  return half_to_float(nearest) < value ? nearest + 1 : nearest;
}

}  // namespace

size_t page_bytes(const KvCache& cache, KvCacheType type) {
  if (type == KvCacheType::kF16) return page_fp16_count(cache) * sizeof(uint16_t);
  return static_cast<size_t>(cache.kv_heads) * 2 *
         q8_group_bytes(cache.head_size, planes_of(cache));
}

void unpack_page(const KvCache& cache, KvCacheType type, const uint8_t* page, uint16_t* fp16) {
  for_each_run(cache, type, [&](const Run& run) {
    const float scale =
        type == KvCacheType::kQ8 ? half_to_float(load_unaligned<uint16_t>(page + run.scale)) : 0;
    for (int i = 0; i < run.count; ++i) {
      const uint8_t* element = page + run.elements[i];
      fp16[run.plain + i] =
          type == KvCacheType::kF16
              ? load_unaligned<uint16_t>(element)
              : float_to_half(static_cast<float>(load_unaligned<int8_t>(element)) * scale);
    }
  });
}

void pack_page(const KvCache& cache, KvCacheType type, const uint16_t* fp16, uint8_t* page) {
  for_each_run(cache, type, [&](const Run& run) {
    const uint16_t* from = fp16 + run.plain;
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
    const int row = within / columns;
    const int column = within % columns;
    to[i - within + column * rows + row] = from[i];
  }
}

}  // namespace onebit::gpu
