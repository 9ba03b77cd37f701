#pragma once

// The NPU engine: an Engine that runs FastFlowLM or OpenFlowLM as a child process, and sends it
// requests over HTTP on the loopback interface.

#include "engine/core/engine.h"
#include "hub/resolve.h"
#include "npu/stage.h"

namespace onebit::npu {

// Locks the NPU, converts the weights to Q4NX if need be, starts FastFlowLM and waits until it has
// loaded the model. The engine serves one request at a time, in order. Once FastFlowLM has died or
// hung, the engine's step() and check_device() throw.
std::unique_ptr<Engine> make_npu_engine(const Model& model, const Diagnosis& machine,
                                        const ListedModel& listed_model, const Limits& limits,
                                        double timeout_seconds, const ProgressFn& progress);

}  // namespace onebit::npu
