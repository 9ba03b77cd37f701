#pragma once

// The warp of a resident block that runs ahead of the workers. It copies the block's tasks into
// shared memory, and streams what they will read (weights, KV cache, recurrent state) into the
// ring, piece by piece in the order in which the workers take them.

#include "backends/gpu/cuda_hip/resident/attention.cuh"
#include "backends/gpu/cuda_hip/resident/recurrent.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

class Loader {
 public:
  ONEBIT_DEVICE explicit Loader(const ResidentArgs& args) : args_(args) {}

  ONEBIT_DEVICE void run() {
    const Task* tasks = args_.tasks + blockIdx.x * args_.tasks_per_block;
    const auto own_part = [&](int n) {
      return load_fresh(reinterpret_cast<const uint2*>(tasks + n) + lane_index());
    };
    uint2 next = own_part(0);
#pragma unroll 1
    for (uint32_t n = 0; wait_until([&] { return n < control().tasks_done.get() + kTaskSlots; });
         ++n) {
      Task& task = control().tasks[n % kTaskSlots];
      reinterpret_cast<uint2*>(&task)[lane_index()] = next;
      control().tasks_loaded.set(n + 1);
      if (task.kind == TaskKind::kEnd) break;
      next = own_part(n + 1);
      if (n + 4 < args_.tasks_per_block) prefetch(tasks + n + 4, sizeof(Task));
      load_for(task);
    }
    // A block must outlive its copies.
    while (retired_ != started_) retire_copies();
    end_copy_group();
    wait_for_copies(0);
  }

 private:
  // A copy starts only while fewer bytes than this are in flight.
  static constexpr int kPacedBytes = 10 << 10;
  static constexpr int kHurriedBytes = 40 << 10;

  // Prefetches to L2 what the workers will read from global memory. `data` may be null.
  static ONEBIT_DEVICE void prefetch(const void* data, int bytes) {
    if (data == nullptr) return;
#pragma unroll 1
    for (int offset = lane_index() * 128; offset < bytes; offset += kLanes * 128)
      load_to_l2(control().discarded, static_cast<const uint8_t*>(data) + offset);
  }

  // Tells the workers of the copies that have ended.
  ONEBIT_DEVICE void retire_copies() {
    while (retired_ != started_ &&
           !any_lane(!control().copies[retired_ % kCopySlots].has_ended(retired_ / kCopySlots))) {
      landed_ = from_lane(copy_end_, retired_++ % kCopySlots);
      control().landed.set(landed_);
    }
  }

  // Returns false if the launch is cancelled instead.
  template <class Condition>
  ONEBIT_DEVICE bool wait_until(Condition holds) {
    while (!cancelled_) {
      retire_copies();
      if (any_lane(holds())) return true;
      cancelled_ = any_lane(control().state.get() == kStepCancelled);
      __nanosleep(20);
    }
    return false;
  }

  ONEBIT_DEVICE bool wait_for_step() {
    return wait_until([] { return control().state.get() == kStepRuns; });
  }

  // Whether the ring has room up to position `end`, and few enough bytes are in flight. A burst of
  // reads delays the workers' polling, so the loader hurries only while the ring is running low.
  ONEBIT_DEVICE bool may_copy(uint32_t end) const {
    const uint32_t own = control().consumed[lane_index() % kWorkerWarps].get();
    const int unread = __reduce_max_sync(~0U, static_cast<int>(end - own));
    const int ready = unread - static_cast<int>(end - landed_);
    const int window = 2 * ready < args_.ring_bytes ? kHurriedBytes : kPacedBytes;
    return unread <= args_.ring_bytes && started_ - retired_ < kCopySlots &&
           static_cast<int>(requested_ - landed_) < window;
  }

  // Loads a piece that consists of `count` runs of `bytes` bytes. Lane i gives the source of run i.
  ONEBIT_DEVICE void load_piece(int count, int bytes, bool once, const void* from) {
    uint8_t* to = shared_bytes() + args_.ring_at + ring_.take(args_.ring_bytes, count * bytes);
    const uint32_t end = ring_.position;
    if (!wait_until([&] { return may_copy(end); })) return;
    control().copies[started_ % kCopySlots].copy(to, static_cast<const uint8_t*>(from), count,
                                                 bytes, once);
    if (lane_index() == started_ % kCopySlots) copy_end_ = end;
    ++started_, requested_ = end;
  }

  ONEBIT_DEVICE void load_weights(const MatvecTask& task) {
    const bool routed = task.expert_bytes != 0;
#pragma unroll 1
    for (int first = 0; first < task.chunks; first += task.span) {
      const int count = min(task.span, task.chunks - first);
      if (task.norm.weights != nullptr) {
        const int column = first * kChunkColumns;
        load_piece(1, min(count * kChunkColumns, task.columns - column) * 4, false,
                   task.norm.weights + column);
      }
      // A tile's chunks are copied in one run for each expert that they come from.
      int runs = 1;
      const uint8_t* source = task.tiles[lane_index() % 2] + first * task.chunk_bytes;
      if (routed) {
        const unsigned run_chunks = min(count, task.part_chunks);
        runs = count / run_chunks;
        const unsigned chunk = first + lane_index() % runs * run_chunks;
        const int rank = task.first_route + chunk / task.part_chunks;
        source = task.tiles[lane_index() >= runs] + chunk % task.part_chunks * task.chunk_bytes;
        if (!wait_until([&] { return control().routes_done.get() == routes_; })) return;
        source += control().experts[rank] * task.expert_bytes;
      }
      const int run_bytes = min(count, task.part_chunks) * task.chunk_bytes;
#pragma unroll 1
      for (int tiles = task.tile_count; tiles > 0; tiles -= 2, source += task.pair_bytes)
        load_piece(min(2, tiles) * runs, run_bytes, true, source);
    }
  }

  ONEBIT_DEVICE void load_rows(const SkinnyTask& task) {
    const int columns = task.input.columns;
    prefetch(task.input.norm.weights, columns * 4);
#pragma unroll 1
    for (int row = 0; row < task.matrix.rows; ++row)
      load_piece(1, columns * 4, true, task.matrix.weights + row * columns);
  }

  ONEBIT_DEVICE void load_kv_groups(const AttentionTask& task) {
    if (task.cache == nullptr || !wait_for_step()) return;
    const KvSplit split(task, control().step.row.position);
    if (task.split >= split.count) return;
    for (const HeadInput& input : task.inputs) prefetch(input.norm_weights, task.head_size * 4);
    if (!has_pages_) {
      const volatile uint64_t& flag = args_.broadcast->has_pages;
      has_pages_ = wait_until([&] { return flag >> 32 == args_.number; });
      __threadfence();
    }
#pragma unroll 1
    for (int end = split.end_group; end > split.first_group; end -= task.pass_groups) {
      const int group = max(end - 1 - lane_index(), split.first_group);
      const size_t page = __ldca(args_.pages + group / 2 * kPools + (task.window > 0));
      // Several blocks read a latent cache, each for some of its query heads.
      load_piece(min(task.pass_groups, end - split.first_group), task.format.group_bytes,
                 !task.latent,
                 task.cache + page * task.page_bytes + group % 2 * task.format.group_bytes);
    }
  }

  ONEBIT_DEVICE void load_state(const DeltaNetTask& task) {
    constexpr int kHeadBytes = kDeltaNetSize * 4;
    for (const float* taps : task.taps) prefetch(taps, kDeltaNetTaps * kHeadBytes);
    prefetch(task.norm.weights, kHeadBytes), prefetch(task.decay, 4), prefetch(task.alpha_bias, 4);
    if (!wait_for_step() || control().step.slot_in < 0) return;
    const size_t slot = control().step.slot_in;
#pragma unroll 1
    for (int i = 0; i < 3 * (kDeltaNetTaps - 1); ++i)
      prefetch(task.conv_states[i % 3] + slot * task.conv_stride + i / 3 * task.channels,
               kHeadBytes);
#pragma unroll 1
    for (int piece = 0; piece < kDeltaStatePieces; ++piece) {
      load_piece(1, kDeltaPieceBytes, true,
                 task.state + slot * task.state_stride + piece * (kDeltaPieceBytes / 4));
    }
  }

  ONEBIT_DEVICE void load_state(const ScanTask& task) {
    const ScanArgs& args = task.args;
    const int head = task.first / args.head_size;
    prefetch(args.skip + head, 4), prefetch(args.decay + head, 4);
    if (args.step_bias != nullptr) prefetch(args.step_bias + head, 4);
    if (!wait_for_step() || control().step.slot_in < 0) return;
    load_piece(1, (task.end - task.first) * args.state_size * 4, true,
               row_of(args.slots.states, control().step.slot_in) + task.first * args.state_size);
  }

  ONEBIT_DEVICE void prefetch_convolution(const ColumnsTask<ConvolveArgs>& task) {
    const ConvolveArgs& args = task.args;
    const int bytes = (task.end - task.first) * 4;
    prefetch(args.weights + task.first * args.taps, bytes * args.taps);
    if (args.bias != nullptr) prefetch(args.bias + task.first, bytes);
    if (!wait_for_step() || control().step.slot_in < 0) return;
    const float* state = row_of(args.slots.states, control().step.slot_in) + task.first;
    for (int age = 0; age + 1 < args.taps; ++age) prefetch(state + age * args.channels, bytes);
  }

  ONEBIT_DEVICE void load_for(const Task& task) {
    switch (task.kind) {
      case TaskKind::kMatvec: return load_weights(args_of<MatvecTask>(task));
      case TaskKind::kSkinny: return load_rows(args_of<SkinnyTask>(task));
      case TaskKind::kAttention: return load_kv_groups(args_of<AttentionTask>(task));
      case TaskKind::kDeltaNet: return load_state(args_of<DeltaNetTask>(task));
      case TaskKind::kScan: return load_state(args_of<ScanTask>(task));
      case TaskKind::kConvolve:
        return prefetch_convolution(args_of<ColumnsTask<ConvolveArgs>>(task));
      case TaskKind::kRoute: {
        const RouteArgs& route = args_of<RouteTask>(task).route;
        ++routes_;
        return prefetch(route.bias, route.experts * 4);
      }
      case TaskKind::kNorm: {
        const auto& [first, end, norm] = args_of<ColumnsTask<NormArgs>>(task);
        if (norm.column_weights != nullptr) prefetch(norm.column_weights + first, norm.group * 4);
        return prefetch(norm.norm.weights, norm.group * 4);
      }
      case TaskKind::kRotate: {
        const Input& input = args_of<ColumnsTask<RotateTask>>(task).args.input;
        prefetch(input.norm.weights, input.columns * 4);
        return prefetch(input.rotation.signs, input.columns * 4);
      }
      case TaskKind::kGather: {
        const auto& [first, end, gather] = args_of<ColumnsTask<GatherArgs>>(task);
        return prefetch(gather.columns + first, (end - first) * 4);
      }
      default: return;
    }
  }

  const ResidentArgs& args_;
  RingCursor ring_;
  uint32_t started_ = 0;    // copies
  uint32_t retired_ = 0;    // copies that the workers have been told of
  uint32_t requested_ = 0;  // the ring position at the end of the last copy started
  uint32_t landed_ = 0;     // the ring position at the end of the last copy retired
  uint32_t copy_end_ = 0;   // in lane l, the ring position at the end of the copy in slot l
  uint32_t routes_ = 0;     // route tasks passed
  bool has_pages_ = false;
  bool cancelled_ = false;
};

}  // namespace onebit::gpu::ONEBIT_BUILD
