#pragma once

// Runs one-token steps through the resident kernel.
//
// While tokens follow each other quickly, the next step's launch is queued before the host has seen
// this one's token. It prefetches weights, and starts when the host writes its step to pinned
// memory (the doorbell). So no launch or copy lies between two tokens, whatever the sampler.

#include <chrono>

#include "backends/gpu/plan/resident_plan.h"
#include "backends/gpu/runtime.h"

namespace onebit::gpu {

class ResidentDecoder {
 public:
  static size_t device_bytes(const ResidentPlan& plan);

  // `plan` is plan_resident(loaded, nullptr), and `step` the pinned buffer that steps are packed
  // in. Throws if the card cannot keep a block on every SM, as when it is shared through MPS.
  ResidentDecoder(const Device& device, const LoadedProgram& loaded, const ResidentPlan& plan,
                  Stream& stream, const uint8_t* step);
  ResidentDecoder(const ResidentDecoder&) = delete;
  ResidentDecoder& operator=(const ResidentDecoder&) = delete;
  ~ResidentDecoder();

  // Whether a step of this bucket is one token whose logits are wanted, in the planned part.
  bool takes(const Bucket& bucket) const;

  // Starts a packed step that it takes. If `is_last_work`, the caller will
  // queue nothing behind it, and wait() may be used in place of the stream's.
  void submit(const PackedStep& packed, bool is_last_work);
  // Waits for the step's argmax and candidates.
  void wait();
  // Ends the queued launch, if any. Other work would wait behind it until it expired.
  void cancel();

 private:
  using Clock = std::chrono::steady_clock;

  struct HostWords {
    Doorbell doorbells[2];  // by the parity of the launch's number
    uint32_t expired;
  };

  void launch();
  void ring(const ResidentStep& step);
  void start();
  bool has_results() const;

  const LoadedProgram& loaded_;
  Stream& stream_;
  Memory memory_;  // the tasks, the Broadcast and the mailboxes
  Memory host_;
  Geometry geometry_;
  ResidentArgs args_{};  // of the latest launch
  Bucket bucket_;        // of the latest launch
  ResidentStep step_{.tag = 2, .row = {.position = -1}};
  int candidates_ = 0;
  uint32_t running_ = 0;    // the number of the launch that has the step
  bool is_queued_ = false;  // whether the latest launch is waiting for its doorbell
  bool queues_next_ = false;
  int streak_ = 0;  // steps in a row that came quickly after the one before
  Clock::time_point finished_;
};

}  // namespace onebit::gpu
