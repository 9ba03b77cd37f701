#pragma once

// How a worker warp of the resident kernel holds its kChunks chunks of activations, and multiplies
// them by a pair of weight tiles. The warp's chunks are sixteen apart.
//
// multiply() returns, in lane 4g + i, the sum for row g + 8 (i % 2) of tile i / 2. That sum still
// needs row_factor().

#include "backends/gpu/cuda_hip/inputs.cuh"
#include "backends/gpu/cuda_hip/resident/worker.cuh"
#include "backends/gpu/cuda_hip/sub_block_method.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

template <Layout kLayout, int kBits = integer_bits(kLayout)>
using MethodFor = std::conditional_t<
    kBits == kNotInteger, Fp16Method,
    std::conditional_t<kBits == kSubBlockBits, SubBlockMethod, IntegerMethod<kBits>>>;

// The launch chain's methods (matvec_methods.cuh), which keep quantized chunks in shared memory.
template <Layout kLayout>
class SharedInputs {
 public:
  using Method = MethodFor<kLayout>;
  static constexpr bool kInRegisters = false;

  static ONEBIT_DEVICE float row_factor(bool lower) { return Method::row_factor(lower); }

  ONEBIT_DEVICE explicit SharedInputs(const Worker& worker)
      : own_(worker.work() + worker.warp * kBatchChunks * kBytes) {}

  template <int kChunks>
  ONEBIT_DEVICE void prepare(const float4 (&values)[kChunks]) const {
    float steps[kChunks];
    typename Method::Quantized quantized[kChunks];
#pragma unroll
    for (int i = 0; i < kChunks; ++i) steps[i] = step_for<Method>(values[i]);
#pragma unroll
    for (int i = 0; i < kChunks; ++i) quantized[i] = Method::quantize(values[i], steps[i]);
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      Method::store(quantized[i], steps[i], own_ + i * kBytes,
                    own_ + i * kBytes + kMatvecInputBytes);
    sync_warp();
  }

  // `weights` is the warp's first chunk of the first tile. A `stride` of 0 means one tile.
  ONEBIT_DEVICE float multiply(const uint8_t* weights, int stride, int chunks) const {
    return stride != 0 ? multiply<2>(weights, stride, chunks) : multiply<1>(weights, 0, chunks);
  }

 private:
  static constexpr int kBytes = kMatvecInputBytes + kMatvecMetaBytes;

  // With one tile the compiler drops the work for the second.
  template <int kTiles>
  ONEBIT_DEVICE float multiply(const uint8_t* weights, int stride, int chunks) const {
    float sums[2][2] = {};
    const uint8_t* inputs = own_;
#pragma unroll 1
    for (; chunks > 0; --chunks, inputs += kBytes) {
      Method::template multiply<kLayout>(weights, stride, inputs + Method::input_offset(),
                                         inputs + kMatvecInputBytes, sums);
      weights += kWorkerWarps * format_of(kLayout).chunk_bytes();
    }
    float four[4] = {sums[0][0], sums[0][1], kTiles == 2 ? sums[1][0] : 0,
                     kTiles == 2 ? sums[1][1] : 0};
    if constexpr (std::is_same_v<Method, SubBlockMethod>) return sum_each<4>(four);
    const bool odd = lane_index() % 2 == 1;
    return lane_index() % 4 < 2 ? (odd ? four[1] : four[0]) : (odd ? four[3] : four[2]);
  }

  uint8_t* own_;
};

// Multiplies 1-bit weights as they are stored, on 1-bit tensor cores, by the 16 bit planes of the
// activations. That takes about half the instructions of unpacking them.
class BitPlanes {
 public:
  static constexpr bool kInRegisters = true;

  static ONEBIT_DEVICE float row_factor(bool) { return 0x1p38F; }

  ONEBIT_DEVICE explicit BitPlanes(const Worker&) {}

  template <int kChunks>
  ONEBIT_DEVICE void prepare(const float4 (&values)[kChunks]) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) steps_[i] = step_for<SplitBytes>(values[i]);
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      constexpr float kBias = 0x1.8p23F;  // leaves the rounded value in the low 16 bits
      const float scale = fast_reciprocal(steps_[i]);
      const auto biased = [&](float x) { return bits_as<uint32_t>(fmaf(x, scale, kBias)); };
      const uint4 q{biased(values[i].x), biased(values[i].y), biased(values[i].z),
                    biased(values[i].w)};
      const uint32_t first = __byte_perm(q.x, q.y, 0x5140);
      const uint32_t second = __byte_perm(q.z, q.w, 0x5140);
      planes_[i][0] = __byte_perm(first, second, 0x5410);
      planes_[i][1] = __byte_perm(first, second, 0x7632);
      // A weight is 2 * bit - 1. Each of a row's four lanes subtracts a quarter of the total.
      const int total =
          warp_sum(static_cast<int>(q.x + q.y + q.z + q.w - 4 * bits_as<uint32_t>(kBias)));
      offsets_[i] = total * -0x1p-40F;
    }
    exchange<16, 1, kChunks>(), exchange<4, 2, kChunks>(), exchange<8, 4, kChunks>();
  }

  template <int kChunks>
  ONEBIT_DEVICE float multiply(const uint8_t* weights, int stride) const {
    constexpr Format kFormat = format_of(Layout::kBit1);
    // A count is read as a denormal float, which saves converting it: it stands for count * 2^-149.
    const int t = lane_index() % 4;
    const float unit = bits_as<float>((127 + 112 + t / 2 + t % 2 * 4) << 23);
    const float worth[4] = {unit, 4 * unit, 256 * unit, (t == 3 ? -1024 : 1024) * unit};
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const uint8_t* chunk = weights + i * kWorkerWarps * kFormat.chunk_bytes();
#pragma unroll
      for (int tile = 0; tile < 2; ++tile, chunk += stride) {
        // In each half's word the even bits belong to row g, and the odd bits to row g + 8.
        constexpr uint32_t kEven = 0x55555555;
        const uint8_t* words = chunk + word_at(1, lane_index(), 0);
        const uint32_t first = at<uint32_t>(words + kFormat.half_at(0));
        const uint32_t second = at<uint32_t>(words + kFormat.half_at(1));
        const uint32_t upper = (first & kEven) | (second * 2 & ~kEven);
        const uint32_t lower = (first >> 1 & kEven) | (second & ~kEven);
        const float2 scales = __half22float2(bits_as<half2>(slot_word(chunk)));
        int counts[2][4];
        mma_bits(counts[0], upper, lower, planes_[i][0]);
        mma_bits(counts[1], upper, lower, planes_[i][1]);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          float value = offsets_[i];
#pragma unroll
          for (int j = 0; j < 4; ++j)
            value = fmaf(bits_as<float>(counts[j / 2][2 * row + j % 2]), worth[j], value);
          sums[2 * tile + row] += (row == 0 ? scales.x : scales.y) * steps_[i] * value;
        }
      }
    }
    return sum_each<4>(sums);
  }

 private:
  // One stage of a transposition: swaps a bit of the lane's number with a bit of each bit's place
  // in its byte. After three, lane 4g + t has plane g / 4 + 2 (g % 4), with the 16-column step s of
  // half h at place 2s + h.
  template <int kLaneBit, int kPlaceBit, int kChunks>
  ONEBIT_DEVICE void exchange() {
    constexpr uint32_t kLowPlaces = kPlaceBit == 1   ? 0x55555555
                                    : kPlaceBit == 2 ? 0x33333333
                                                     : 0x0F0F0F0F;
    const bool upper = (lane_index() & kLaneBit) != 0;
    const uint32_t kept = upper ? ~kLowPlaces : kLowPlaces;
#pragma unroll
    for (int i = 0; i < 2 * kChunks; ++i) {
      uint32_t& own = planes_[i / 2][i % 2];
      const uint32_t other = from_lane_xor(own, kLaneBit);
      const uint32_t moved = __funnelshift_l(other, other, upper ? 32 - kPlaceBit : kPlaceBit);
      own = (own & kept) | (moved & ~kept);
    }
  }

  uint32_t planes_[kBatchChunks][2];  // [chunk][of the activations' low or high bytes]
  float steps_[kBatchChunks];
  float offsets_[kBatchChunks];
};

template <Layout kLayout>
using InputsFor = std::conditional_t<kLayout == Layout::kBit1, BitPlanes, SharedInputs<kLayout>>;

}  // namespace onebit::gpu::ONEBIT_BUILD
