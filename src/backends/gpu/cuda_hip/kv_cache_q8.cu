// The 8-bit KV cache. The attention kernels read only FP16, so all layers share one FP16 staging
// cache. A layer's new tokens are written there and quantized; before its attention, every page of
// the step is dequantized there again.
//
// A group of 16 tokens holds its int8 elements in the order of the FP16 layout (attention.cuh),
// then its FP16 scales as [keys, values][runs of 32 dimensions][16 tokens].

#include "backends/gpu/cuda_hip/attention.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

struct Group {
  uint8_t* fp16;
  int8_t* bytes;
  half* scales;
};

ONEBIT_DEVICE Group find_group(const Q8CacheArgs& args, int first_page, int head, int group) {
  const int size = group_bytes(args.heads);
  uint8_t* fp16 = cached_group(args.heads, args.kv_heads, first_page, head, group);
  uint8_t* bytes = args.bytes + (fp16 - args.heads.cache) / size *
                                    q8_group_bytes(args.heads.head_size, args.heads.planes);
  return {fp16, reinterpret_cast<int8_t*>(bytes), reinterpret_cast<half*>(bytes + size / 2)};
}

ONEBIT_DEVICE half* scales_of(const Group& group, int size, bool is_value, int run) {
  return group.scales + (is_value * ((size + 31) / 32) + run) * 16;
}

// Grid: rows. A warp takes a head's key or its value.
__global__ void quantize_kv_rows(ONEBIT_ARGS(Q8CacheArgs) args) {
  wait_for_earlier_kernels();
  if (blockIdx.x >= *args.heads.count) return;
  const RowInfo row = args.heads.rows[blockIdx.x];
  const int size = args.heads.head_size;
  for (int part = warp_index(); part < args.heads.planes * args.kv_heads; part += warp_count()) {
    const bool is_value = part >= args.kv_heads;
    const Group group = find_group(args, row.first_page, part % args.kv_heads, row.position / 16);
    const half* element = cached_element(group.fp16, size, is_value, row.position % 16);
    for (int run = 0; run * kLanes < size; ++run, element += kCacheLaneStride) {
      const bool within = run * kLanes + lane_index() < size;
      const float value = within ? __half2float(load_fresh(element)) : 0;
      const half scale =
          __float2half_ru(bits_as<float>(warp_max(bits_as<uint32_t>(fabsf(value)))) / 127);
      const int code = __half2float(scale) > 0 ? __float2int_rn(value / __half2float(scale)) : 0;
      if (within)
        group.bytes[element - reinterpret_cast<const half*>(group.fp16)] =
            static_cast<int8_t>(code);
      if (lane_index() == 0) scales_of(group, size, is_value, run)[row.position % 16] = scale;
    }
  }
}

// Grid: any. A block takes 16 tokens of one KV head at a time, and a thread eight elements.
__global__ void dequantize_kv_pages(ONEBIT_ARGS(Q8CacheArgs) args) {
  wait_for_earlier_kernels();
  const int size = args.heads.head_size;
  const int steps = size / 16;
  for (int index = blockIdx.x; index < *args.page_count * 2 * args.kv_heads; index += gridDim.x) {
    const Group group = find_group(args, 0, index % args.kv_heads, index / args.kv_heads);
    for (int operand = threadIdx.x; operand < args.heads.planes * steps * kLanes;
         operand += blockDim.x) {
      const bool is_value = operand / kLanes >= steps;
      const half* scales = scales_of(group, size, is_value, operand / kLanes % steps / 2);
      const uint2 codes = load_fresh(reinterpret_cast<const uint2*>(group.bytes) + operand);
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int token =
            is_value ? lane_index() % 4 * 2 + i / 2 % 2 * 8 + i % 2 : lane_index() / 4 + i / 4 * 8;
        const auto code = static_cast<int8_t>((i < 4 ? codes.x : codes.y) >> i % 4 * 8);
        values[i] = code * __half2float(load_fresh(scales + token));
      }
      at<uint4>(group.fp16 + 16 * operand) = {
          pack_fp16(values[0], values[1]), pack_fp16(values[2], values[3]),
          pack_fp16(values[4], values[5]), pack_fp16(values[6], values[7])};
    }
  }
}

}  // namespace

void register_kv_cache_q8(KernelTable& table) {
  table[Kernel::kQuantizeKvRows] = entry(quantize_kv_rows);
  table[Kernel::kDequantizeKvPages] = entry(dequantize_kv_pages);
}

}  // namespace onebit::gpu::ONEBIT_BUILD
