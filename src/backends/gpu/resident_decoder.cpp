#include "backends/gpu/resident_decoder.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/half.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

using namespace std::chrono_literals;

// A queued launch holds the card for a while if no step comes. So launches are queued ahead only
// after more quick steps than a draft model takes in a row.
constexpr auto kQuickGap = 150us;
constexpr int kStreakToQueue = 16;
// After this long the host stops watching pinned memory and asks the driver, which reports faults.
constexpr auto kLongestSpin = 50ms;
constexpr int32_t kPending = -2;  // in place of a token that the device has yet to write

size_t task_bytes(const ResidentPlan& plan) {
  return plan.blocks.size() * plan.tasks_per_block() * sizeof(Task);
}

// Reads what the device may be writing.
template <class T>
T watch(T& value) {
  return std::atomic_ref(value).load(std::memory_order_acquire);
}

ResidentStep describe(const PackedStep& packed, const uint8_t* buffer, const ResidentStep& last) {
  const StepOffsets offsets(packed.bucket);
  ResidentStep step{.bytes = static_cast<int>(packed.bytes),
                    .tag = 3 - last.tag,
                    .row = load_unaligned<RowInfo>(buffer + offsets.rows),
                    .previous_position = last.row.position,
                    .slot_in = -1};
  if (packed.bucket.sequences > 0)
    step.slot_in = load_unaligned<SequenceInfo>(buffer + offsets.sequences).slot_in;
  std::memcpy(step.pages, buffer + packed.bytes - sizeof step.pages, sizeof step.pages);
  return step;
}

}  // namespace

size_t ResidentDecoder::device_bytes(const ResidentPlan& plan) {
  return task_bytes(plan) + sizeof(Broadcast) + plan.mailbox_bytes;
}

ResidentDecoder::ResidentDecoder(const Device& device, const LoadedProgram& loaded,
                                 const ResidentPlan& plan, Stream& stream, const uint8_t* step)
    : loaded_(loaded),
      stream_(stream),
      memory_(device.allocate(device_bytes(plan), "the resident kernel's tasks")),
      host_(device.allocate_on_host(sizeof(HostWords), "a doorbell")),
      geometry_{Kernel::kResident,
                {static_cast<int>(plan.blocks.size()), 1, 1},
                kResidentThreads,
                plan.ring_at + plan.ring_bytes} {
  *host_.data<HostWords>() = {};
  uint8_t* broadcast = memory_.data() + task_bytes(plan);
  args_ = {.tasks = memory_.data<Task>(),
           .tasks_per_block = static_cast<int>(plan.tasks_per_block()),
           .host_step = step,
           .expired = &host_.data<HostWords>()->expired,
           .broadcast = reinterpret_cast<Broadcast*>(broadcast),
           .step = loaded.scratch + loaded.placement.step,
           .work_at = plan.work_at,
           .ring_at = plan.ring_at,
           .ring_bytes = plan.ring_bytes};
  stream.zero(memory_.data(), device_bytes(plan));
  const ResidentPlan placed = plan_resident(loaded, broadcast + sizeof(Broadcast)).value_or(plan);
  for (size_t block = 0; block < placed.blocks.size(); ++block) {
    const std::vector<Task>& tasks = placed.blocks[block];
    stream.upload(memory_.data<Task>() + block * args_.tasks_per_block, tasks.data(),
                  tasks.size() * sizeof(Task));
  }
  // A launch that is cancelled at once shows whether the card can hold the whole grid.
  bucket_ = {.rows = 1, .outputs = 1, .drafting = plan.drafting};
  launch();
  cancel();
  stream.wait();
}

ResidentDecoder::~ResidentDecoder() {
  cancel();
  try {
    stream_.wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the failed step has reported it
  }
}

void ResidentDecoder::launch() {
  ++args_.number;
  args_.doorbell = &host_.data<HostWords>()->doorbells[args_.number % 2];
  args_.pages = reinterpret_cast<const int*>(args_.step + StepOffsets(bucket_).pages);
  std::vector<Launch> launches = plan_sampling(loaded_, bucket_);
  launches.emplace(launches.begin(), geometry_, args_);
  stream_.run(launches);
  is_queued_ = true;
}

// Sends a step to the launch with the number `running_`.
void ResidentDecoder::ring(const ResidentStep& step) {
  uint32_t ints[Doorbell::kStepWords];
  std::memcpy(ints, &step, sizeof step);
  Doorbell& doorbell = host_.data<HostWords>()->doorbells[running_ % 2];
  for (int i = 0; i < Doorbell::kStepWords; ++i) {
    std::atomic_ref(doorbell.words[i])
        .store(uint64_t{running_} << 32 | ints[i], std::memory_order_release);
  }
}

void ResidentDecoder::cancel() {
  if (!std::exchange(is_queued_, false)) return;
  const uint32_t running = std::exchange(running_, args_.number);
  ring({});
  running_ = running;
}

// Gives the step to the queued launch, or to a new one, which then cannot expire.
void ResidentDecoder::start() {
  running_ = args_.number + (is_queued_ ? 0 : 1);
  ring(step_);
  if (!is_queued_) launch();
  is_queued_ = false;
  if (queues_next_) launch();
}

bool ResidentDecoder::takes(const Bucket& bucket) const {
  return bucket.rows == 1 && bucket.outputs == 1 && bucket.drafting == bucket_.drafting;
}

void ResidentDecoder::submit(const PackedStep& packed, bool is_last_work) {
  streak_ = is_last_work && Clock::now() - finished_ < kQuickGap ? streak_ + 1 : 0;
  queues_next_ = streak_ >= kStreakToQueue;
  if (!is_last_work || packed.bucket != bucket_) cancel();
  bucket_ = packed.bucket;
  step_ = describe(packed, args_.host_step, step_);
  candidates_ = load_unaligned<StepCounts>(args_.host_step).candidates;
  *loaded_.argmax = kPending;
  for (int i = 0; i < candidates_; ++i) loaded_.candidates[i].token = kPending;
  start();
}

bool ResidentDecoder::has_results() const {
  return watch(*loaded_.argmax) != kPending &&
         std::none_of(loaded_.candidates, loaded_.candidates + candidates_,
                      [](TokenLogit& each) { return watch(each.token) == kPending; });
}

void ResidentDecoder::wait() {
  for (const auto deadline = Clock::now() + kLongestSpin;;) {
    const bool is_late = Clock::now() > deadline;
    if (is_late) {
      cancel();
      stream_.wait();
    }
    // Launches end in order, so if a later one has expired, this one's results came before that.
    const auto expired_after = static_cast<int32_t>(watch(*args_.expired) - running_);
    if (has_results()) break;
    if (expired_after >= 0) {
      queues_next_ = false;
      streak_ = 0;
      cancel();
      start();
    } else if (is_late) {
      throw Error(ErrorCode::kDevice, "the GPU finished a step without giving its token");
    }
  }
  finished_ = Clock::now();
}

}  // namespace onebit::gpu
