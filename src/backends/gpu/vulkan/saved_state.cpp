#include "backends/gpu/vulkan/saved_state.h"

#include <algorithm>
#include <cmath>

#include "base/half.h"
#include "base/memory.h"

namespace onebit::gpu::vulkan {
namespace {

constexpr int kScaleRun = 32;  // dimensions that share a scale

// One token's key or value for one head.
struct HeadPlace {
  size_t plain;  // the index of its first element in the device-independent page
  size_t block;  // the byte offset of its head's block in the device's page
  int token;
  int size;
  int bits;

  // The offset in bits, for a 4-bit cache's sake.
  size_t element_bit(int dimension) const {
    return block * 8 +
           static_cast<size_t>((dimension / 8 * kPageTokens + token) * 8 + dimension % 8) * bits;
  }
  size_t scale(int dimension) const {
    return block + kPageTokens * size * bits / 8 +
           (dimension / kScaleRun * kPageTokens + token) * sizeof(float);
  }
};

HeadPlace place_of(const Plane& plane, int index) {
  const KvCache& cache = plane.cache;
  const size_t head = index / kPageTokens;
  const int token = index % kPageTokens;
  const size_t plain_row = (head * (cache.latent != 0 ? 1 : 2) + plane.index) * kPageTokens + token;
  return {plain_row * cache.head_size, head * (plane.page_bytes() / cache.kv_heads), token,
          cache.head_size, bits_of(plane.type)};
}

// A 4-bit cache's Hadamard transform, which is its own inverse.
void rotate(const Plane& plane, std::vector<float>& head) {
  if (plane.type != KvCacheType::kQ4) return;
  const size_t block = kv_rotation_block(plane.cache);
  for (size_t apart = 1; apart < block; apart *= 2) {
    for (size_t i = 0; i < head.size(); ++i) {
      if ((i & apart) == 0)
        head[i + apart] = std::exchange(head[i], head[i] + head[i + apart]) - head[i + apart];
    }
  }
  for (float& value : head) value /= std::sqrt(static_cast<float>(block));
}

}  // namespace

int bits_of(KvCacheType type) {
  switch (type) {
    case KvCacheType::kF16: break;
    case KvCacheType::kQ8: return 8;
    case KvCacheType::kQ4: return 4;
  }
  return 16;
}

size_t Plane::page_bytes() const {
  const size_t scales = type == KvCacheType::kF16 ? 0 : ceil_div(cache.head_size, kScaleRun);
  return (cache.head_size * bits_of(type) / 8 + scales * sizeof(float)) * kPageTokens *
         cache.kv_heads;
}

void Plane::unpack(const uint8_t* page, uint16_t* fp16) const {
  std::vector<float> head(cache.head_size);
  for (int row = 0; row < cache.kv_heads * kPageTokens; ++row) {
    const HeadPlace place = place_of(*this, row);
    if (type == KvCacheType::kF16) {
      for (int d = 0; d < place.size; d += 8)
        std::memcpy(fp16 + place.plain + d, page + place.element_bit(d) / 8, 16);
      continue;
    }
    for (int d = 0; d < place.size; ++d) {
      const size_t bit = place.element_bit(d);
      const int sign = 1 << (place.bits - 1);
      const int code = ((page[bit / 8] >> bit % 8 & (2 * sign - 1)) ^ sign) - sign;
      head[d] = static_cast<float>(code) * load_unaligned<float>(page + place.scale(d));
    }
    rotate(*this, head);
    std::ranges::transform(head, fp16 + place.plain, float_to_half);
  }
}

void Plane::pack(const uint16_t* fp16, uint8_t* page) const {
  std::fill_n(page, page_bytes(), 0);
  std::vector<float> head(cache.head_size);
  for (int row = 0; row < cache.kv_heads * kPageTokens; ++row) {
    const HeadPlace place = place_of(*this, row);
    if (type == KvCacheType::kF16) {
      for (int d = 0; d < place.size; d += 8)
        std::memcpy(page + place.element_bit(d) / 8, fp16 + place.plain + d, 16);
      continue;
    }
    std::transform(fp16 + place.plain, fp16 + place.plain + place.size, head.begin(),
                   half_to_float);
    rotate(*this, head);
    const int sign = 1 << (place.bits - 1);
    for (int first = 0; first < place.size; first += kScaleRun) {
      const auto run = std::span(head).subspan(first, std::min(kScaleRun, place.size - first));
      const float top = std::ranges::max(run, {}, [](float value) { return std::abs(value); });
      const float scale = top / (type == KvCacheType::kQ8 ? 127.0F : -8.0F);
      store_unaligned(page + place.scale(first), scale);
      for (int i = 0; i < std::ssize(run) && std::isnormal(scale); ++i) {
        const size_t bit = place.element_bit(first + i);
        const long code = std::min<long>(std::lrint(run[i] / scale), sign - 1);
        page[bit / 8] |= (code & (2 * sign - 1)) << bit % 8;
      }
    }
  }
}

std::vector<Plane> planes_of(const KvCache& cache, KvCacheTypes types) {
  std::vector<Plane> planes{{cache, types.keys, 0}};
  if (cache.latent == 0) planes.push_back({cache, types.values, 1});
  return planes;
}

void transpose_state(const Program& program, StateId state, bool for_device, const float* from,
                     float* to) {
  int rows = 1;  // of each head's matrix in `from`
  int columns = 1;
  for (const Node& node : program.nodes) {
    if (const auto* scan = std::get_if<Scan>(&node.op); scan != nullptr && scan->state == state)
      rows = scan->shape.state_size, columns = scan->shape.head_size;
    if (const auto* net = std::get_if<GatedDelta>(&node.op); net != nullptr && net->state == state)
      rows = net->shape.key_size, columns = net->shape.value_size;
  }
  if (!for_device) std::swap(rows, columns);
  for (int head = 0; head < program.states[state].floats; head += rows * columns) {
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column)
        to[head + column * rows + row] = from[head + row * columns + column];
    }
  }
}

}  // namespace onebit::gpu::vulkan
