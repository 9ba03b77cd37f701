#pragma once

// Turns the stages of a one-token step into lists of tasks for the resident decode kernel.

#include "backends/gpu/args/resident.h"
#include "backends/gpu/plan/launches.h"

namespace onebit::gpu {

struct ResidentPlan {
  std::vector<std::vector<Task>> blocks;  // without the closing kEnd
  size_t mailbox_bytes = 0;
  // Whether it runs the program's drafting part. A model that takes images decodes text there.
  bool drafting = false;
  int work_at = 0;  // these three are as in ResidentArgs
  int ring_at = 0;
  int ring_bytes = 0;

  size_t tasks_per_block() const;  // the longest list, with its kEnd
};

// `mailboxes` is zeroed device memory of the size that a plan with a null one gives. Returns
// nothing if the card, the limits or one of the stages does not suit the kernel.
std::optional<ResidentPlan> plan_resident(const LoadedProgram& loaded, uint8_t* mailboxes);

// The argmax and top-k launches that follow the resident kernel.
std::vector<Launch> plan_sampling(const LoadedProgram& loaded, const Bucket& bucket);

}  // namespace onebit::gpu
