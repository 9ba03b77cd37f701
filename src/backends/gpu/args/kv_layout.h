#pragma once

// The layout of the KV cache in device memory. The host and the kernels share it.
//
//   cache = [page][KV head][two groups of 16 tokens]
//   group = [plane of keys] [plane of values]         (an MLA latent cache has only the keys)
//   plane = [step of 16 dimensions][lane][8 elements] [run of 32 dimensions][16 FP16 scales]
//
// A lane's eight elements are its fragment of a tensor-core operand: [tokens, dimensions] for keys
// and [dimensions, tokens] for values. An element is FP16, or an unsigned code of 8 or 4 bits whose
// middle value stands for 0. An FP16 plane has no scales.

#include "backends/gpu/layout.h"

namespace onebit::gpu {

constexpr int kCachePageTokens = 32;
constexpr int kStepBytes = kLanes * 16;  // 16 dimensions of 16 tokens in FP16
constexpr int kScaleRun = 32;            // dimensions that share a scale

struct KvPlane {
  int bits;  // of an element, and so also the bytes of a lane's fragment
  int at;    // this and `scales_at` are byte offsets in a group
  int scales_at;
};

struct KvFormat {
  KvPlane keys;
  KvPlane values;  // the keys again in a latent cache
  int group_bytes;
};

// The offset in a group of the byte where an element starts. Of 4-bit codes, dimension d is the low
// half of that byte and d + 8 the high half.
ONEBIT_ANYWHERE constexpr int element_at(const KvPlane& plane, bool is_value, unsigned token,
                                         unsigned dimension) {
  const unsigned outer = is_value ? dimension % 16 : token;
  const unsigned inner = is_value ? token : dimension % 16;
  const unsigned fragment = dimension / 16 * kLanes + outer % 8 * 4 + inner % 8 / 2;
  const unsigned element = outer / 8 * 4 + inner / 8 * 2 + inner % 2;
  const unsigned byte = plane.bits == 4 ? inner % 2 * 2 + token / 8 : element * plane.bits / 8;
  return plane.at + static_cast<int>(fragment * plane.bits + byte);
}

// The offset in a group of an element's scale. The scales that one fragment needs are adjacent.
ONEBIT_ANYWHERE constexpr int scale_at(const KvPlane& plane, bool is_value, unsigned token,
                                       unsigned dimension) {
  const unsigned index =
      is_value ? token % 8 / 2 * 4 + token / 8 * 2 + token % 2 : token % 8 * 2 + token / 8;
  return plane.scales_at + static_cast<int>((dimension / kScaleRun * 16 + index) * 2);
}

}  // namespace onebit::gpu
