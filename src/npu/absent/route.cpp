// Stubs for a build without ONEBIT_NPU, which cannot run the NPU but still reads and writes its
// model format, Q4NX.

#include "base/fail.h"
#include "npu/supervisor.h"

namespace onebit::npu {

Diagnosis diagnose(const Options& /*options*/) {
  return {
      {{"route", "this onebit was built without it (ONEBIT_NPU)", "it needs Linux; use the CPU"}}};
}

std::unique_ptr<Engine> make_npu_engine(const Model& /*model*/, const Diagnosis& /*machine*/,
                                        const ListedModel& /*listed_model*/,
                                        const Limits& /*limits*/, double /*timeout_seconds*/,
                                        const ProgressFn& /*progress*/) {
  fail(ErrorCode::kUnsupported, "this onebit was built without NPU support (ONEBIT_NPU)");
}

}  // namespace onebit::npu
