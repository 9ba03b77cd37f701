// The resident (persistent) decode kernel: one launch computes a whole token, with one block on
// each SM. It interprets the lists of tasks that plan/resident_*.cpp makes from the planner's
// stages.
//
// There is no grid barrier. A task polls the mailboxes of its inputs (args/resident.h), so a block
// waits only for what it needs. Meanwhile a spare warp streams the later tasks' weights into a ring
// buffer in shared memory. Every block runs its tasks in the program's order and the launch is
// cooperative, so some task can always go on.
//
// It is built only for Hopper. Without TMA, one warp cannot load as fast as the chain of launches.

#include "backends/gpu/args/resident.h"
#include "backends/gpu/cuda_hip/device.cuh"
#if defined(ONEBIT_OPTIONAL_KERNELS) && defined(ONEBIT_BULK_COPIES)
#define ONEBIT_RESIDENT 1
#include "backends/gpu/cuda_hip/resident/loader.cuh"
#include "backends/gpu/cuda_hip/resident/matvec.cuh"
#include "backends/gpu/cuda_hip/resident/routing.cuh"
#include "backends/gpu/cuda_hip/resident/rowwise.cuh"
#endif

namespace onebit::gpu::ONEBIT_BUILD {
namespace {

#ifdef ONEBIT_RESIDENT

// How long a launch waits for its doorbell: about 200 microseconds.
constexpr long long kPatienceCycles = 400000;

// The last block listens to the host, because it tends to have the least work.
ONEBIT_DEVICE bool listens() { return blockIdx.x + 1 == gridDim.x; }

// One warp waits for the step. Lane l returns its l-th int. All are 0 if the launch is cancelled or
// expires, which is the listening block's decision alone.
ONEBIT_DEVICE uint32_t wait_for_step(const ResidentArgs& args) {
  const int index = min(lane_index(), Doorbell::kStepWords - 1);
  volatile uint64_t& shared_word = args.broadcast->step.words[index];
  uint64_t word = 0;
  if (!listens()) {
    for (int rounds = 0; any_lane((word = shared_word) >> 32 != args.number);)
      limit_waiting(rounds);
    return static_cast<uint32_t>(word);
  }
  for (const long long start = clock64();;) {
    const bool late = any_lane(clock64() - start > kPatienceCycles);
    word = static_cast<const volatile uint64_t&>(args.doorbell->words[index]);
    const auto ahead = static_cast<int>(static_cast<uint32_t>(word >> 32) - args.number);
    if (!any_lane(ahead != 0)) break;
    if (!late && !any_lane(ahead > 0)) continue;
    if (late) *static_cast<volatile uint32_t*>(args.expired) = args.number;
    word = static_cast<uint64_t>(args.number) << 32;
    break;
  }
  shared_word = word;
  return static_cast<uint32_t>(word);
}

// Copies the packed step from the host, for the loaders and for the kernels that follow.
ONEBIT_DEVICE void copy_step(const ResidentArgs& args) {
  for (int i = threadIdx.x * 16; i < control().step.bytes; i += kWorkers * 16)
    at<uint4>(args.step + i) = __ldcv(&at<uint4>(args.host_step + i));
  __threadfence();
  sync_workers();
  volatile uint64_t& flag = args.broadcast->has_pages;
  if (threadIdx.x == 0) flag = static_cast<uint64_t>(args.number) << 32;
}

// Returns false if there is no step to run.
ONEBIT_DEVICE bool start_step(const ResidentArgs& args) {
  Control& shared = control();
  if (threadIdx.x < kLanes) {
    const uint32_t own = wait_for_step(args);
    if (threadIdx.x < Doorbell::kStepWords)
      reinterpret_cast<uint32_t*>(&shared.step)[threadIdx.x] = own;
    shared.state.set(from_lane(own, 0) != 0 ? kStepRuns : kStepCancelled);
  }
  sync_workers();
  const bool runs = shared.step.bytes != 0;
  if (listens() && runs) copy_step(args);
  if (listens() && !runs && threadIdx.x == 0) at<StepCounts>(args.step).outputs = 0;
  return runs;
}

ONEBIT_DEVICE void wait_for_task(uint32_t number) {
  while (control().tasks_loaded.get() <= number) __nanosleep(20);
}

template <TaskKind kKind>
ONEBIT_DEVICE void run_task(Worker& worker) {
  using enum TaskKind;
  const Task& task = worker.task();
  if constexpr (kKind == kSkinny) run_skinny(worker, args_of<SkinnyTask>(task));
  if constexpr (kKind == kRoute) run_route(worker, args_of<RouteTask>(task));
  if constexpr (kKind == kDeltaNet) ResidentDeltaNet(worker, args_of<DeltaNetTask>(task)).run();
  if constexpr (kKind == kScan) run_scan(worker, args_of<ScanTask>(task));
  if constexpr (kKind == kNorm) run_norm(worker, args_of<ColumnsTask<NormArgs>>(task));
  if constexpr (kKind == kRotate) run_rotate(worker, args_of<ColumnsTask<RotateTask>>(task));
  if constexpr (kKind == kEmbed) run_columns<EmbedArgs>(worker);
  if constexpr (kKind == kElementwise) run_columns<ElementwiseArgs>(worker);
  if constexpr (kKind == kMap) run_columns<MapArgs>(worker);
  if constexpr (kKind == kGather) run_columns<GatherArgs>(worker);
  if constexpr (kKind == kConvolve) run_columns<ConvolveArgs>(worker);
}

// The three functions below each run a task and return the state for the next. Inlined, they would
// share the registers with all that the compiler hoists out of the loop over tasks, and spill.

template <TaskKind kKind>
__device__ __noinline__ WorkerState call_task(WorkerState state) {
  Worker worker(state);
  worker.begin_task();
  run_task<kKind>(worker);
  ++worker.number;
  return worker;
}

template <int kSize, bool kQuantized>
__device__ __noinline__ WorkerState call_attention(WorkerState state) {
  Worker worker(state);
  worker.begin_task();
  ResidentAttention<kSize, kQuantized>(worker, args_of<AttentionTask>(worker.task())).run();
  ++worker.number;
  return worker;
}

// Also runs the matvecs of the same layout that follow directly.
template <Layout kLayout>
__device__ __noinline__ WorkerState call_matvecs(WorkerState state) {
  Worker worker(state);
  do {
    ResidentMatvec<kLayout>(worker, args_of<MatvecTask>(worker.task())).run();
    ++worker.number;
    wait_for_task(worker.number);
  } while (worker.task().kind == TaskKind::kMatvec &&
           worker.task().variant == static_cast<int>(kLayout));
  return worker;
}

ONEBIT_ANYWHERE constexpr bool has_no_codebook(Layout layout) { return !is_codebook(layout); }

ONEBIT_DEVICE WorkerState dispatch(const Task& task, WorkerState state) {
  using enum TaskKind;
  if (task.kind == kMatvec) {
    if (task.variant == static_cast<int>(Layout::kBit1)) return call_matvecs<Layout::kBit1>(state);
    with_layout_if<has_no_codebook>(static_cast<Layout>(task.variant),
                                    [&]<Layout kLayout> { state = call_matvecs<kLayout>(state); });
    return state;
  }
  if (task.kind == kAttention) {
    if (task.variant == kHeads128) return call_attention<128, false>(state);
    if (task.variant == kQuantizedHeads128) return call_attention<128, true>(state);
    if (task.variant == kHeads64) return call_attention<64, false>(state);
    if (task.variant == kHeads256) return call_attention<256, false>(state);
    return call_attention<0, true>(state);
  }
  switch (task.kind) {
    case kSkinny: return call_task<kSkinny>(state);
    case kRoute: return call_task<kRoute>(state);
    case kDeltaNet: return call_task<kDeltaNet>(state);
    case kScan: return call_task<kScan>(state);
    case kNorm: return call_task<kNorm>(state);
    case kRotate: return call_task<kRotate>(state);
    case kEmbed: return call_task<kEmbed>(state);
    case kElementwise: return call_task<kElementwise>(state);
    case kMap: return call_task<kMap>(state);
    case kGather: return call_task<kGather>(state);
    case kConvolve: return call_task<kConvolve>(state);
    default: __builtin_unreachable();
  }
}

__device__ __noinline__ void run_tasks() {
#pragma unroll 1
  for (WorkerState state;;) {
    wait_for_task(state.number);
    const Task& task = control().tasks[state.number % kTaskSlots];
    if (task.kind == TaskKind::kEnd) return;
    state = dispatch(task, state);
  }
}

// Grid: a block for each SM.
ONEBIT_KERNEL(kResidentThreads, 1) resident(ONEBIT_ARGS(ResidentArgs) args) {
  for (int i = threadIdx.x * 4; i < sizeof(Control); i += kResidentThreads * 4)
    at<uint32_t>(shared_bytes() + i) = 0;
  __syncthreads();
  if (threadIdx.x == kLanes) control().args = args;
  if (threadIdx.x < kCopySlots) control().copies[threadIdx.x].init(1);
  fence_async_accesses();
  __syncthreads();
  if (threadIdx.x >= kWorkers) return Loader(args).run();
  if (start_step(args)) run_tasks();
}

#elif defined(ONEBIT_OPTIONAL_KERNELS)

ONEBIT_ABSENT_KERNEL resident(ONEBIT_ARGS(ResidentArgs)) {}

#endif

}  // namespace

void register_resident([[maybe_unused]] KernelTable& table) {
#ifdef ONEBIT_OPTIONAL_KERNELS
  table[Kernel::kResident] = entry(resident);
#endif
}

}  // namespace onebit::gpu::ONEBIT_BUILD
