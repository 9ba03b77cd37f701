#include "graph/backend.h"

#include "base/fail.h"

namespace onebit {
namespace {

[[noreturn]] void refuse_state() {
  fail(ErrorCode::kUnsupported, "this device cannot save or restore a sequence's state");
}

}  // namespace

void Executor::read_page(CacheId /*cache*/, int32_t /*page*/, uint16_t* /*fp16*/) {
  refuse_state();
}
void Executor::write_page(CacheId /*cache*/, int32_t /*page*/, const uint16_t* /*fp16*/) {
  refuse_state();
}
void Executor::read_state(StateId /*state*/, int32_t /*slot*/, float* /*floats*/) {
  refuse_state();
}
void Executor::write_state(StateId /*state*/, int32_t /*slot*/, const float* /*floats*/) {
  refuse_state();
}

}  // namespace onebit
