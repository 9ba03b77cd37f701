#pragma once

// What every task of the resident kernel works with: the block's control data, its ring buffer and
// the mailboxes.

#include "backends/gpu/args/resident.h"
#include "backends/gpu/cuda_hip/hadamard.cuh"
#include "backends/gpu/cuda_hip/vendor/polling.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

constexpr int kTaskSlots = 16;
constexpr int kCopySlots = 16;

// Nanoseconds between polls of a mailbox. Faster polling delays the stores that it waits for.
constexpr int kPollPause = 400;

enum StepState : uint32_t { kStepUnknown, kStepRuns, kStepCancelled };

// The start of the block's shared memory.
struct Control {
  Task tasks[kTaskSlots];  // task n is at n % kTaskSlots
  ResidentArgs args;
  Barrier copies[kCopySlots];
  alignas(16) float squares[kWorkerWarps];  // each warp's part of a norm's sum of squares
  Progress consumed[kWorkerWarps];          // the ring position that each warp is done with
  Progress landed;                          // the ring position up to which data has arrived
  Progress tasks_loaded;
  Progress tasks_done;
  Progress routes_done;
  Progress state;  // a StepState
  ResidentStep step;
  int experts[kLanes];  // the latest route
  float expert_weights[kLanes];
  const float* rope_frequencies;  // the table and head size of the RoPE terms that follow
  int rope_size;
  uint32_t discarded[kLanes];
};
static_assert(sizeof(Control) <= kControlBytes);

ONEBIT_DEVICE Control& control() { return at<Control>(shared_bytes()); }

template <class Args>
ONEBIT_DEVICE const Args& args_of(const Task& task) {
  static_assert(sizeof(Args) <= sizeof(task.args));
  return at<Args>(task.args);
}

// The ring buffer is a stream of pieces, each contiguous: a piece that would pass the buffer's end
// starts at its beginning. The loader and each worker find the pieces with a cursor of their own.
struct RingCursor {
  uint32_t position = 0;  // bytes of the stream up to the end of the last piece, gaps included
  int offset = 0;

  // Returns the next piece's offset in the ring.
  ONEBIT_DEVICE int take(int ring_bytes, int bytes) {
    if (offset + bytes > ring_bytes) position += ring_bytes - offset, offset = 0;
    position += bytes, offset += bytes;
    return offset - bytes;
  }
};

// Whether ring position `a` is before `b`. Positions wrap around.
ONEBIT_DEVICE bool precedes(uint32_t a, uint32_t b) { return static_cast<int>(a - b) < 0; }

// Called in each round of a wait for another block. All blocks are resident, so only a bug can make
// the wait last seconds. The launch then fails rather than hangs.
ONEBIT_DEVICE void limit_waiting(int& rounds) {
  if (++rounds > 1 << 25) __trap();
}

ONEBIT_DEVICE void sync_workers() { sync_first<kWorkers>(); }

// What a worker carries from task to task.
struct WorkerState {
  RingCursor ring;
  uint32_t landed = 0;  // Control::landed when it last looked
  uint32_t number = 0;  // of the task
};

// One thread that runs a task.
class Worker : public WorkerState {
 public:
  const ResidentArgs& args = control().args;
  const int warp = warp_index();
  const uint32_t tag = control().step.tag;
  const int ring_at = args.ring_at;
  const int ring_bytes = args.ring_bytes;
  const int work_at = args.work_at;

  ONEBIT_DEVICE explicit Worker(const WorkerState& state) : WorkerState(state) {}

  ONEBIT_DEVICE const Task& task() const { return control().tasks[number % kTaskSlots]; }

  // Every warp calls this once in a task, before it writes to work().
  ONEBIT_DEVICE void begin_task() {
    untagged_ = task().untagged != 0;
    sync_workers();
    control().tasks_done.set(number);
  }

  // Shared memory that each task lays out for itself.
  ONEBIT_DEVICE uint8_t* work() const { return shared_bytes() + work_at; }

  ONEBIT_DEVICE void wait_for_ring(uint32_t position) {
    if (!precedes(landed, position)) return;
    while (precedes(landed = control().landed.get(), position)) __nanosleep(20);
  }

  // Moves past the ring's next piece, and returns its offset in shared memory.
  ONEBIT_DEVICE int skip_piece(int bytes) { return ring_at + ring.take(ring_bytes, bytes); }

  // Waits for the ring's next piece.
  ONEBIT_DEVICE uint8_t* next_piece(int bytes) {
    const int offset = skip_piece(bytes);
    wait_for_ring(ring.position);
    return shared_bytes() + offset;
  }

  // Lets the loader overwrite every piece so far, once the other warps have done the same.
  ONEBIT_DEVICE void release_pieces() const { control().consumed[warp].set(ring.position); }

  // Starts to read mailboxes. v[i] comes from from(i) where has(i), and is otherwise zero.
  template <class T, int kCount, class Has, class From>
  ONEBIT_DEVICE void request(T (&v)[kCount], Has has, From from) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      set_bits(v[i], 0, tag);
      poll_if(has(i), v[i], from(i));
    }
  }

  // Waits for what request() has asked for, and removes its tags.
  template <class T, int kCount, class From>
  ONEBIT_DEVICE void settle(T (&v)[kCount], From from) const {
    for (int rounds = 0;; limit_waiting(rounds)) {
      uint32_t all = tag;
#pragma unroll
      for (const T& value : v) all &= common_bits(value);
      if (all != 0) break;
      __nanosleep(kPollPause);
#pragma unroll
      for (int i = 0; i < kCount; ++i) poll_if((common_bits(v[i]) & tag) == 0, v[i], from(i));
    }
#pragma unroll
    for (T& value : v) set_bits(value, ~3U, 0);
  }

  template <class T, int kCount, class Has, class From>
  ONEBIT_DEVICE void receive(T (&v)[kCount], Has has, From from) const {
    request(v, has, from);
    settle(v, from);
  }

  template <class T = float>
  ONEBIT_DEVICE T receive(const float* from, bool wanted = true) const {
    T v[1];
    receive(v, [&](int) { return wanted; }, [&](int) { return from; });
    return v[0];
  }

  // Receives up to kMaxHeldColumns columns. v[i] starts at held_column(i).
  ONEBIT_DEVICE void receive_row(float4 (&v)[4], const float* row, int columns) const {
    receive(
        v, [&](int i) { return held_column(i) < columns; },
        [&](int i) { return row + held_column(i); });
  }

  static ONEBIT_DEVICE int held_column(int i) { return (i * kWorkers + threadIdx.x) * 4; }

  // Writes to a mailbox.
  template <class T>
  ONEBIT_DEVICE void post(float* to, T value) const {
    set_bits(value, ~3U, tag);
    store_polled(to, value);
  }

  // Writes the task's output, to a mailbox or to the logits.
  template <class T>
  ONEBIT_DEVICE void output(float* to, T value) const {
    if (!untagged_) set_bits(value, ~3U, tag);
    store_polled(to, value);
  }

 private:
  static ONEBIT_DEVICE uint32_t common_bits(float v) { return bits_as<uint32_t>(v); }
  static ONEBIT_DEVICE uint32_t common_bits(float4 v) {
    return common_bits(v.x) & common_bits(v.y) & common_bits(v.z) & common_bits(v.w);
  }

  static ONEBIT_DEVICE void set_bits(float& v, uint32_t kept, uint32_t added) {
    v = bits_as<float>((kept == 0 ? 0 : bits_as<uint32_t>(v) & kept) | added);
  }
  static ONEBIT_DEVICE void set_bits(float4& v, uint32_t kept, uint32_t added) {
    set_bits(v.x, kept, added), set_bits(v.y, kept, added);
    set_bits(v.z, kept, added), set_bits(v.w, kept, added);
  }

  bool untagged_ = false;
};

// The sum of one float from each warp.
ONEBIT_DEVICE float sum_of_warps(const float* parts) {
  const auto four = [&](int i) {
    const float4 v = reinterpret_cast<const float4*>(parts)[i];
    return (v.x + v.y) + (v.z + v.w);
  };
  static_assert(kWorkerWarps == 16);
  return (four(0) + four(1)) + (four(2) + four(3));
}

// Adds this thread's part to the warp's entry of `parts`, for sum_of_warps() after a barrier.
ONEBIT_DEVICE void share_sum(const Worker& worker, float* parts, float own) {
  own = warp_sum(own);
  if (lane_index() == 0) parts[worker.warp] = own;
}

}  // namespace onebit::gpu::ONEBIT_BUILD
