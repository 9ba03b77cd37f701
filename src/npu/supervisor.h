#pragma once

#include "engine/core/delegate.h"
#include "engine/core/model.h"
#include "hub/resolve.h"
#include "npu/stage.h"

namespace onebit::npu {

// Takes the lock, repacks if need be, starts the runtime and waits until it has loaded the model.
// The delegate serves one request at a time, in order. Once the runtime has died or hung, its
// step() and check_device() throw.
std::unique_ptr<Delegate> supervise(const Model& model, const Diagnosis& machine, const Twin& twin,
                                    int context, double timeout_seconds,
                                    const ProgressFn& progress);

}  // namespace onebit::npu
