#include "backends/gpu/kv_transfer.h"

#include <algorithm>
#include <cmath>

#include "backends/gpu/plan/placement.h"
#include "base/half.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

// One token's key or value in a page of the device.
struct StoredHead {
  KvPlane plane;
  bool is_value;
  int token;     // in its group
  size_t group;  // the byte offset of its group in the page
  size_t plain;  // the index of its first element in the device-independent page

  size_t element(int dimension) const {
    return group + element_at(plane, is_value, token, dimension);
  }
  size_t scale(int dimension) const { return group + scale_at(plane, is_value, token, dimension); }
  int shift(int dimension) const { return plane.bits == 4 && dimension % 16 >= 8 ? 4 : 0; }
  int zero() const { return 1 << (plane.bits - 1); }
};

template <class Action>
void for_each_head(const KvCache& cache, KvCacheTypes types, Action action) {
  const KvFormat format = kv_format(cache, types);
  const int planes = planes_of(cache);
  // The device-independent page is [KV head][keys, values][token][dimension].
  for (int row = 0; row < cache.kv_heads * planes * kPageTokens; ++row) {
    const size_t head = row / kPageTokens / planes;
    const bool is_value = row / kPageTokens % planes == 1;
    const size_t group = head * 2 + row % kPageTokens / 16;
    action(StoredHead{is_value ? format.values : format.keys, is_value, row % 16,
                      group * format.group_bytes, static_cast<size_t>(row) * cache.head_size});
  }
}

// The orthonormal Hadamard transform of each run of `block` values. A block of 0 does nothing.
void rotate(std::vector<float>& values, int block) {
  if (block == 0) return;
  for (int apart = 1; apart < block; apart *= 2) {
    for (int i = 0; i < std::ssize(values); ++i) {
      if ((i & apart) != 0) continue;
      const float first = values[i];
      values[i] += values[i + apart];
      values[i + apart] = first - values[i + apart];
    }
  }
  for (float& value : values) value /= std::sqrt(static_cast<float>(block));
}

// Stores the run of dimensions that starts at `first` and shares a scale.
void quantize_run(const StoredHead& head, int first, std::span<const float> run, uint8_t* page) {
  const float extreme = std::ranges::max(run, {}, [](float value) { return std::abs(value); });
  const bool has_nan = std::ranges::any_of(run, [](float value) { return std::isnan(value); });
  const float wanted = head.plane.bits == 4 ? extreme / -8 : std::abs(extreme) / 127;
  const uint16_t bits = float_to_half(has_nan ? NAN : wanted);
  const float scale = half_to_float(bits);
  store_unaligned(page + head.scale(first), bits);
  for (int i = 0; i < std::ssize(run); ++i) {
    const long code = std::isnormal(scale) ? std::lrint(run[i] / scale) + head.zero() : head.zero();
    page[head.element(first + i)] |= std::clamp(code, 0L, 2L * head.zero() - 1)
                                     << head.shift(first + i);
  }
}

}  // namespace

KvFormat kv_format(const KvCache& cache, KvCacheTypes types) {
  int bytes = 0;
  const auto add_plane = [&](KvCacheType type) {
    const int bits = 16 >> static_cast<int>(type);
    const KvPlane plane{bits, bytes, bytes + cache.head_size * 2 * bits};
    bytes = plane.scales_at + (bits < 16 ? ceil_div(cache.head_size, kScaleRun) * 16 * 2 : 0);
    return plane;
  };
  const KvPlane keys = add_plane(types.keys);
  const KvPlane values = cache.latent != 0 ? keys : add_plane(types.values);
  return {keys, values, bytes};
}

int plane_rotation(const KvCache& cache, const KvPlane& plane) {
  return plane.bits == 4 ? kv_rotation_block(cache) : 0;
}

size_t page_bytes(const KvCache& cache, KvCacheTypes types) {
  return static_cast<size_t>(cache.kv_heads) * 2 * kv_format(cache, types).group_bytes;
}

void unpack_page(const KvCache& cache, KvCacheTypes types, const uint8_t* page, uint16_t* fp16) {
  std::vector<float> values(cache.head_size);
  for_each_head(cache, types, [&](const StoredHead& head) {
    uint16_t* to = fp16 + head.plain;
    if (head.plane.bits == 16) {
      for (int d = 0; d < cache.head_size; ++d)
        to[d] = load_unaligned<uint16_t>(page + head.element(d));
      return;
    }
    for (int d = 0; d < cache.head_size; ++d) {
      const int code = (page[head.element(d)] >> head.shift(d)) % (2 * head.zero()) - head.zero();
      values[d] =
          static_cast<float>(code) * half_to_float(load_unaligned<uint16_t>(page + head.scale(d)));
    }
    rotate(values, plane_rotation(cache, head.plane));
    std::ranges::transform(values, to, float_to_half);
  });
}

void pack_page(const KvCache& cache, KvCacheTypes types, const uint16_t* fp16, uint8_t* page) {
  std::vector<float> values(cache.head_size);
  std::fill_n(page, page_bytes(cache, types), 0);
  for_each_head(cache, types, [&](const StoredHead& head) {
    const uint16_t* from = fp16 + head.plain;
    if (head.plane.bits == 16) {
      for (int d = 0; d < cache.head_size; ++d) store_unaligned(page + head.element(d), from[d]);
      return;
    }
    std::transform(from, from + cache.head_size, values.begin(), half_to_float);
    rotate(values, plane_rotation(cache, head.plane));
    for (int first = 0; first < cache.head_size; first += kScaleRun) {
      const int count = std::min(kScaleRun, cache.head_size - first);
      quantize_run(head, first, std::span(values).subspan(first, count), page);
    }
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
