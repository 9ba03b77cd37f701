#pragma once

// Reads tensor-core fragments from the KV cache and writes heads to it, in any of its types.
// args/kv_layout.h has the layout.

#include "backends/gpu/args/attention.h"
#include "backends/gpu/cuda_hip/codes.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// The KV group that holds tokens 16 * group to 16 * group + 15 of one KV head.
ONEBIT_DEVICE uint8_t* cached_group(const HeadsArgs& args, int kv_heads, int first_page, int head,
                                    int group) {
  const size_t page = args.pages[(first_page + group / 2) * kPools];
  return args.cache + ((page * kv_heads + head) * 2 + group % 2) * args.format.group_bytes;
}

// Loads this lane's fragments of kCount steps (16 dimensions each) of a KV group, as they are
// stored: FP16, or codes in x and y with their scales in z and w. widen_fragments() finishes them,
// so that the loads can stay in flight meanwhile. Fragment i is of step first + i * kStride, and is
// skipped from step `end` on.
template <bool kInShared = false, int kStride = 1, int kCount>
ONEBIT_DEVICE void load_kv_fragments(const KvPlane& plane, bool is_value, const uint8_t* group,
                                     int first, int end, uint4 (&to)[kCount]) {
  const int lane = lane_index();
  const auto load = [&]<class T>(T& value, const uint8_t* from) {
    value = kInShared ? at<T>(from) : load_fresh(&at<T>(from));
  };
  const uint8_t* own = group + plane.at + (first * kLanes + lane) * plane.bits;
  if (plane.bits == 16) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (first + i * kStride < end) load(to[i], own + i * kStride * kStepBytes);
    }
    return;
  }
  const uint8_t* scales = group + plane.scales_at + (is_value ? lane % 4 * 8 : lane / 4 * 4);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int step = first + i * kStride;
    if (step >= end) continue;
    const uint8_t* codes = own + i * kStride * kLanes * plane.bits;
    // Both words are always loaded, which saves a branch. Where there is only one, it is repeated.
    load(to[i].x, codes), load(to[i].y, codes + plane.bits - 4);
    load(to[i].z, scales + step / 2 * 32), load(to[i].w, scales + step / 2 * 32 + is_value * 4);
  }
}

// Dequantizes what load_kv_fragments() has loaded to FP16.
template <int kCount>
ONEBIT_DEVICE void widen_fragments(const KvPlane& plane, bool is_value,
                                   uint4 (&fragments)[kCount]) {
  const auto scale = [&](uint4& stored, half2 x, half2 y, half2 z, half2 w) {
    const half2 first = bits_as<half2>(stored.z);
    const half2 second = bits_as<half2>(stored.w);
    const half2 early = is_value ? first : __low2half2(first);   // of tokens 0 to 7
    const half2 late = is_value ? second : __high2half2(first);  // of tokens 8 to 15
    stored = {bits_as<uint32_t>(__hmul2(x, early)),
              bits_as<uint32_t>(__hmul2(y, is_value ? late : early)),
              bits_as<uint32_t>(__hmul2(z, is_value ? early : late)),
              bits_as<uint32_t>(__hmul2(w, late))};
  };
  if (plane.bits == 8) {
    const auto pair = [](uint32_t word, int first) {
      // The FP16 value with the bits 0x6400 + byte is 1024 + byte.
      const uint32_t biased = __byte_perm(word, 0x64, 0x4140 + first * 0x0101);
      return __hsub2(bits_as<half2>(biased), bits_as<half2>(0x64806480U));
    };
#pragma unroll
    for (uint4& v : fragments) scale(v, pair(v.x, 0), pair(v.x, 2), pair(v.y, 0), pair(v.y, 2));
  } else if (plane.bits == 4) {
#pragma unroll
    for (uint4& v : fragments) {
      const half2 late_dimensions = small_integers(v.x, 4, 4, 8);
      const half2 late_tokens = small_integers(v.x >> 8, 0, 4, 8);
      scale(v, small_integers(v.x, 0, 4, 8), is_value ? late_tokens : late_dimensions,
            is_value ? late_dimensions : late_tokens, small_integers(v.x >> 8, 4, 4, 8));
    }
  }
}

// Turns a latent cache's key fragment into a value fragment.
ONEBIT_DEVICE uint4 as_values(uint4 keys) {
  return {transpose_fragment(keys.x), transpose_fragment(keys.z), transpose_fragment(keys.y),
          transpose_fragment(keys.w)};
}

// Zeroes a value fragment's tokens from `tokens` on. Cache entries past the end of a sequence may
// hold NaN, which a softmax weight of zero would not cancel.
ONEBIT_DEVICE uint4 first_values(uint4 v, int tokens) {
  const auto mask = [&](int token) {
    return token + 1 < tokens ? ~0U : token < tokens ? 0xFFFFU : 0;
  };
  const uint32_t early = mask(lane_index() % 4 * 2);
  const uint32_t late = mask(lane_index() % 4 * 2 + 8);
  return {v.x & early, v.y & late, v.z & early, v.w & late};
}

// One warp rounds a token's key or value to the plane's type, in place, and calls
// write(offset in the group, bytes) for what the cache must hold. Lane l has dimensions l, l + 32
// and so on, with zeros from `size` on.
template <int kEach, class Write>
ONEBIT_DEVICE void store_head(const KvPlane& plane, bool is_value, int size, int token,
                              float (&v)[kEach], Write write) {
  const int lane = lane_index();
  const int first = element_at(plane, is_value, token, lane);
  if (plane.bits == 16) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const half rounded = __float2half(v[i]);
      v[i] = __half2float(rounded);
      if (lane + i * kLanes < size) write(first + i * 2 * kStepBytes, rounded);
    }
    return;
  }
  const bool nibbles = plane.bits == 4;
  const int zero = nibbles ? 8 : 128;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (i * kLanes >= size) break;
    // With the sign moved to the lowest bit, the largest word is that of the largest magnitude.
    const auto bits = bits_as<uint32_t>(v[i]);
    const uint32_t top = warp_max(bits << 1 | bits >> 31);
    const float extreme = bits_as<float>(top >> 1 | top << 31);
    const half scale = __float2half(nibbles ? extreme / -8 : fabsf(extreme) * (1.0F / 127));
    const float step = __half2float(scale);
    const int wanted = step != 0 ? __float2int_rn(v[i] * fast_reciprocal(step)) : 0;
    const int code = max(-zero, min(wanted, zero - 1));
    v[i] = __half2float(__float2half(code * step));
    const int byte = code + zero | (nibbles ? from_lane_xor(code + zero, 8) << 4 : 0);
    if (lane + i * kLanes < size && !(nibbles && lane % 16 >= 8))
      write(first + i * 2 * kLanes * plane.bits, static_cast<uint8_t>(byte));
    if (lane == 0) write(scale_at(plane, is_value, token, i * kLanes), scale);
  }
}

}  // namespace onebit::gpu::ONEBIT_BUILD
