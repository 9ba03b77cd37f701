// Stands in for the back end where there is no CUDA compiler.

#include "base/fail.h"
#include "gpu/backend.h"

namespace onebit::gpu {

Survey survey() { return {.why_none = "GPU support is not built in"}; }

std::unique_ptr<Backend> make_backend(const Options&) {
  fail(ErrorCode::kDevice, "there is no usable GPU: {}", survey().why_none);
}

}  // namespace onebit::gpu
