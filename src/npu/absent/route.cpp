// For a build without ONEBIT_NPU, which still reads and writes the NPU's files.

#include "base/fail.h"
#include "npu/supervisor.h"

namespace onebit::npu {

Diagnosis diagnose(const Options& /*options*/) {
  return {
      {{"route", "this onebit was built without it (ONEBIT_NPU)", "it needs Linux; use the CPU"}}};
}

std::unique_ptr<Delegate> supervise(const Model& /*model*/, const Diagnosis& /*machine*/,
                                    const Twin& /*twin*/, int /*context*/,
                                    double /*timeout_seconds*/, const ProgressFn& /*progress*/) {
  fail(ErrorCode::kUnsupported, "this onebit was built without the NPU's route (ONEBIT_NPU)");
}

}  // namespace onebit::npu
