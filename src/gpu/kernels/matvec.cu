// Products with up to four rows of activations, with the norm before them and the sum or activation after them.
//
// A block takes some tiles and each of its warps every n-th chunk of them. A warp copies its weights to its own ring in
// shared memory before the previous kernel has ended, and rounds its own columns of the input with one scale a chunk,
// so the block meets only once, to add up. Lanes 4g + t compute row t of the activations.

#include "gpu/kernels/product.cuh"

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

constexpr int kInputBytes = kChunkColumns * 2;  // of one row's chunk, once rounded

// 1- and 2-bit weights go to integer tensor cores after a single AND, which leaves each multiplied by a power of two.
// Activations are divided by that power and rounded to 16 bits; their two bytes take two columns of the product.
template <int kBits>
struct IntegerMethod {
  static constexpr int kSums = kBits;  // 2-bit weights may have a scale for each half
  static constexpr float kTop = 32000;

  uint32_t b[8];
  int totals[kSums];

  static ONEBIT_DEVICE int place(int step) { return step * 2 * kBits % 8; }

  // Lane 4s + t has the columns of step s for lanes t.
  static ONEBIT_DEVICE void store(float4 v, float scale, uint8_t* to) {
    const int step = lane_index() / 4;
    scale *= bits_as<float>((127 - place(step)) << 23);
    // The low 16 bits become the rounded value plus 128, from which come two signed digits.
    const auto round = [&](float x) { return bits_as<uint32_t>(fmaf(x, scale, 0x1.8p23F + 128)); };
    const uint32_t first = __byte_perm(round(v.x), round(v.y), 0x5140);
    const uint32_t second = __byte_perm(round(v.z), round(v.w), 0x5140);
    const int index = kBits == 1 ? step % 4 * 2 + step / 4 : step / 4 * 4 + step % 2 * 2 + step / 2 % 2;
    to += index / 4 * 128 + lane_index() % 4 * 16 + index % 4 * 4;
    at<uint32_t>(to) = __byte_perm(first, second, 0x7632);
    at<uint32_t>(to + 64) = __byte_perm(first, second, 0x5410) ^ 0x80808080;
  }

  ONEBIT_DEVICE void load(const uint8_t* from) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4 v = at<uint4>(from + i * 128 + lane_index() % 8 * 16);
      b[4 * i] = v.x, b[4 * i + 1] = v.y, b[4 * i + 2] = v.z, b[4 * i + 3] = v.w;
    }
    constexpr uint32_t kOnes = kBits == 1 ? ~0U : 0x55555555;
#pragma unroll
    for (int part = 0; part < kSums; ++part) {
      int c[4];
      dot(kOnes, kOnes, part, c);
      totals[part] = c[0] * 256 + c[1];
    }
  }

  ONEBIT_DEVICE void dot(uint32_t first, uint32_t second, int part, int (&c)[4]) const {
    c[0] = c[1] = c[2] = c[3] = 0;
#pragma unroll
    for (int i = 0; i < 4 / kSums; ++i) {
      const uint32_t upper = ((1 << kBits) - 1) * 0x01010101U << place(i);
      const uint32_t lower = upper << kBits;
      mma_bytes(c, {first & upper, first & lower, second & upper, second & lower}, b[part * 4 + 2 * i],
                b[part * 4 + 2 * i + 1]);
    }
  }

  ONEBIT_DEVICE float2 multiply_tile(Layout layout, const uint8_t* chunk) const {
    int c[4];
    if constexpr (kBits == 1) {
      constexpr Format kFormat = format_of(Layout::kBit1);
      const uint8_t* words = chunk + word_at(1, lane_index(), 0);
      dot(at<uint32_t>(words + kFormat.half_at(0)), at<uint32_t>(words + kFormat.half_at(1)), 0, c);
      const float2 d = __half22float2(bits_as<half2>(slot_word(chunk)));
      return {d.x * (c[0] * 512 + (c[1] * 2 - totals[0])), d.y * (c[2] * 256 + (c[3] - totals[0]))};
    } else {
      constexpr Format kBy64 = format_of(Layout::kBit2By64);
      const bool by64 = layout == Layout::kBit2By64;
      const uint8_t* planes = chunk + (layout == Layout::kBit2By128 ? kSlotBytes : 0);
      float2 sum{};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t words[2];
        load_plane(planes + half * (by64 ? kBy64.half_bytes() : kBy64.half_bytes() - kSlotBytes), words);
        dot(words[0], words[1], half, c);
        const uint32_t scales = slot_word(chunk + (by64 ? kBy64.slots_at(half) : 0));
        const float2 d = __half22float2(bits_as<half2>(layout == Layout::kBit2Plain ? 0x3C003C00 : scales));
        sum.x += d.x * (c[0] * 256 + (c[1] - totals[half]));
        sum.y += d.y * (c[2] * 256 + (c[3] - 4 * totals[half]));
      }
      return {sum.x, sum.y / 4};
    }
  }

  ONEBIT_DEVICE float4 multiply(Layout layout, const uint8_t* pair, int chunk_bytes) const {
    const float2 first = multiply_tile(layout, pair);
    const float2 second = multiply_tile(layout, pair + chunk_bytes);
    return {first.x, first.y, second.x, second.y};
  }
};

// Any layout, in half precision.
struct HalfMethod {
  static constexpr float kTop = 16384;

  const uint8_t* inputs;

  static ONEBIT_DEVICE void store(float4 v, float scale, uint8_t* to) {
    const int step = lane_index() / 4;
    at<uint2>(to + step / 2 * 64 + lane_index() % 4 * 16 + step % 2 * 8) = {pack_halves(v.x * scale, v.z * scale),
                                                                            pack_halves(v.y * scale, v.w * scale)};
  }

  ONEBIT_DEVICE void load(const uint8_t* from) { inputs = from + lane_index() % 4 * 16; }

  ONEBIT_DEVICE float4 multiply(Layout layout, const uint8_t* pair, int chunk_bytes) const {
    float4 result{};
#pragma unroll 1
    for (int tile = 0; tile < 2; ++tile) {
      float c[2][4] = {};
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
        Fragments a[1];
        unpack(layout, pair + tile * chunk_bytes, half, a);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const uint4 b = at<uint4>(inputs + (half * 2 + i) * 64);
          mma_half(c[0], a[0][2 * i], b.x, b.y);
          mma_half(c[1], a[0][2 * i + 1], b.z, b.w);
        }
      }
      result = {result.z, result.w, c[0][0] + c[1][0], c[0][2] + c[1][2]};
    }
    return result;
  }
};

// Copies a warp's pairs of chunks to its ring, in the order in which it multiplies them.
struct Fetcher {
  int chunk;
  int tile = 0;

  ONEBIT_DEVICE void fetch(const ProductArgs& product, const Share& share, int chunk_bytes, uint8_t* to) {
    if (chunk < product.chunks) {
      const int offset = chunk * chunk_bytes;
      copy_pair(to, share.tile(product, tile) + offset, share.tile(product, tile + 1) + offset, chunk_bytes);
      tile += 2;
      if (tile >= share.tiles) tile = 0, chunk += warp_count();
    }
    end_copy_group();
  }
};

// Rounds this warp's chunks of one row, with kBatch loads in flight at a time.
template <class Method, int kBatch, bool kNorm>
ONEBIT_DEVICE void round_input(const MatvecArgs& args, int warp, int row) {
  uint8_t* shared = shared_bytes();
  const float* in = row_of(args.in, row);
  const int warps = warp_count();
  float squares = 0;
#pragma unroll 1
  for (int first = warp; first < args.product.chunks; first += kBatch * warps) {
    float4 values[kBatch];
    float4 weights[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int column = (first + i * warps) * kChunkColumns + lane_index() * 4;
      values[i] = load_columns(in, column, args.columns);
      if (kNorm) weights[i] = load_columns(args.norm.weights, column, args.columns);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int chunk = first + i * warps;
      if (chunk >= args.product.chunks) break;
      float4 v = values[i];
      if constexpr (Method::kTop == HalfMethod::kTop) {  // only float weights can end within four columns
        v = without_padding(v, chunk * kChunkColumns + lane_index() * 4, args.columns);
      }
      if (kNorm) squares += sum_of_squares(v), v = times(v, weights[i]);
      const float top = top_from_bits(warp_max(top_bits(v)));
      const int index = chunk * args.rows + row;
      Method::store(v, __fdividef(Method::kTop, top), shared + args.inputs_at + index * kInputBytes);
      if (lane_index() == 0) at<float>(shared + args.steps_at + index * 4) = top * (1 / Method::kTop);
    }
  }
  if (!kNorm) return;
  squares = warp_sum(squares);
  if (lane_index() == 0) at<float>(shared + args.squares_at + (row * kMatvecWarps + warp) * 4) = squares;
}

// Each warp's sums are [row of activations][pair][g][tile of the pair][upper or lower row].
ONEBIT_DEVICE int sums_bytes(const MatvecArgs& args) { return (args.product.block_tiles + 1) / 2 * 128; }

template <class Method>
ONEBIT_DEVICE void multiply_chunks(const MatvecArgs& args, const Share& share, int warp, Fetcher& fetcher) {
  const Layout layout = args.product.segments[share.segment].layout;
  const int chunk_bytes = args.product.segments[share.segment].chunk_bytes;
  const int lane = lane_index();
  const int row = min(lane % 4, args.rows - 1);
  uint8_t* shared = shared_bytes();
  uint8_t* ring = shared + warp * args.depth * args.pair_bytes;
  uint8_t* ring_end = ring + args.depth * args.pair_bytes;
  uint8_t* sums = shared + args.sums_at + (warp * args.rows + row) * sums_bytes(args) + lane / 4 * 16;
  const bool streaming = fetcher.chunk < args.product.chunks;
  if (!streaming) wait_for_copies(0);
  sync_warp();

  uint8_t* pair = ring;
#pragma unroll 1
  for (int chunk = warp; chunk < args.product.chunks; chunk += warp_count()) {
    Method method;
    method.load(shared + args.inputs_at + (chunk * args.rows + min(lane / 8, args.rows - 1)) * kInputBytes);
    const float step = at<float>(shared + args.steps_at + (chunk * args.rows + row) * 4);
    const auto accumulate = [&](int tile) {
      const float4 v = method.multiply(layout, pair, chunk_bytes);
      float4& sum = at<float4>(sums + tile * 64);
      if (lane % 4 < args.rows) {
        const float4 old = sum;
        sum = {old.x + step * v.x, old.y + step * v.y, old.z + step * v.z, old.w + step * v.w};
      }
    };
    if (Method::kTop != HalfMethod::kTop && !streaming) {
#pragma unroll 1
      for (int tile = 0; tile < share.tiles; tile += 2, pair += args.pair_bytes) accumulate(tile);
      continue;
    }
#pragma unroll 1
    for (int tile = 0; tile < share.tiles; tile += 2) {
      wait_for_copies(args.depth - 1);
      sync_warp();
      accumulate(tile);
      sync_warp();
      fetcher.fetch(args.product, share, chunk_bytes, pair);
      pair += args.pair_bytes;
      if (pair == ring_end) pair = ring;
    }
  }
}

// What an output needs besides the sums.
struct Addends {
  float bias = 0;
  float other = 0;  // the residual, or the partner's bias
};

ONEBIT_DEVICE Addends load_addends(const ProductArgs& product, const Share& share, int row, int index) {
  const Segment& segment = product.segments[share.segment];
  const int column = share.first_tile * kTileRows + index;
  Addends addends;
  if (index >= (share.tiles >> share.gated) * kTileRows || column >= segment.rows) return addends;
  addends.bias = bias_of(segment, column);
  if (share.gated) addends.other = bias_of(product.segments[1], column);
  if (product.combine == Combine::kAdd) addends.other = load_fresh(row_of(product.residual, row) + column);
  return addends;
}

ONEBIT_DEVICE void write_outputs(const MatvecArgs& args, const Share& share, Addends first_addends) {
  const ProductArgs& product = args.product;
  const Segment& segment = product.segments[share.segment];
  const uint8_t* shared = shared_bytes();
  const int first = share.first_tile * kTileRows;
  const int count = min((share.tiles >> share.gated) * kTileRows, segment.rows - first);
#pragma unroll 1
  for (int row = 0; row < args.rows; ++row) {
#pragma unroll 1
    for (int index = threadIdx.x; index < count; index += blockDim.x) {
      Addends addends = first_addends;
      if (row > 0 || index != threadIdx.x) addends = load_addends(product, share, row, index);
      const int tile = index / kTileRows << share.gated;
      const uint8_t* sums =
          shared + args.sums_at + row * sums_bytes(args) + tile / 2 * 128 + index % 8 * 16 + index / 8 % 2 * 4;
      float pair[2] = {};
      float squares = 0;
#pragma unroll
      for (int warp = 0; warp < kMatvecWarps; ++warp) {
        const int offset = warp * args.rows * sums_bytes(args);
        if (warp < warp_count()) pair[0] += at<float>(sums + offset), pair[1] += at<float>(sums + offset + 8);
        if (warp % 4 != 0) continue;
        const float4 v = at<float4>(shared + args.squares_at + (row * kMatvecWarps + warp) * 4);
        squares += (v.x + v.y) + (v.z + v.w);
      }
      const float factor =
          args.norm.weights != nullptr ? rsqrtf(__fdividef(squares, args.columns) + args.norm.epsilon) : 1;
      const float value = (tile % 2 == 0 ? pair[0] : pair[1]) * factor * segment.scale + addends.bias;
      if (share.gated) addends.other += pair[1] * factor * product.segments[1].scale;
      row_of(segment.out, row)[first + index] = combined(product.combine, value, addends.other);
    }
  }
}

// Asks for the norm's weights, and for this block's share of a later kernel's matrices, to be brought to the L2 cache.
ONEBIT_DEVICE void prefetch(const MatvecArgs& args, int warp) {
  constexpr int kPiece = 4096;
  if (lane_index() != 0) return;
  if (args.norm.weights != nullptr && blockIdx.x == 0 && warp == 0)
    prefetch_bytes(args.norm.weights, args.in.stride * 4);
  const uint8_t* share = args.upcoming + static_cast<size_t>(blockIdx.x) * args.upcoming_share;
#pragma unroll 1
  for (int offset = warp * kPiece; offset < args.upcoming_share; offset += warp_count() * kPiece) {
    prefetch_bytes(share + offset, min(kPiece, args.upcoming_share - offset));
  }
}

template <class Method>
ONEBIT_KERNEL(kMatvecWarps* kLanes, 2)
matvec(ONEBIT_ARGS(MatvecArgs) args) {
  if (args.trigger == 0) let_next_kernel_start();
  const int warp = warp_index();
  const Share share(args.product, blockIdx.x);
  uint8_t* shared = shared_bytes();
  Fetcher fetcher{share.tiles > 0 ? warp : args.product.chunks};
#pragma unroll 1
  for (int i = 0; i < args.depth; ++i) {
    fetcher.fetch(args.product, share, args.product.segments[share.segment].chunk_bytes,
                  shared + (warp * args.depth + i) * args.pair_bytes);
  }
  prefetch(args, warp);
  // The sums and the squares, which end the shared memory.
  const int end = args.squares_at + kMatvecRows * kMatvecWarps * 4;
  for (int offset = args.sums_at + threadIdx.x * 16; offset < end; offset += blockDim.x * 16)
    at<float4>(shared + offset) = {};
  __syncthreads();

  wait_for_earlier_kernels();
  if (args.trigger == 1) let_next_kernel_start();
  const Addends addends = load_addends(args.product, share, 0, threadIdx.x);
#pragma unroll 1
  for (int row = 0; row < args.rows; ++row) {
    args.norm.weights != nullptr ? round_input<Method, 3, true>(args, warp, row)
                                 : round_input<Method, 6, false>(args, warp, row);
  }
  if (args.trigger == 2) let_next_kernel_start();
  multiply_chunks<Method>(args, share, warp, fetcher);
  __syncthreads();
  write_outputs(args, share, addends);
}

}  // namespace

void list_matvec(KernelTable& table) {
  table[Kernel::kMatvecBit1] = entry(matvec<IntegerMethod<1>>);
  table[Kernel::kMatvecBit2] = entry(matvec<IntegerMethod<2>>);
  table[Kernel::kMatvecHalf] = entry(matvec<HalfMethod>);
}

}  // namespace onebit::gpu::ONEBIT_BUILD
