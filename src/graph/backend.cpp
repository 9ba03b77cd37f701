#include "graph/backend.h"

#include <numeric>

#include "base/fail.h"

namespace onebit {
namespace {

[[noreturn]] void refuse_state() {
  fail(ErrorCode::kUnsupported, "this device cannot save or restore a sequence's state");
}

}  // namespace

std::string describe(KvCacheTypes types) {
  return fmt::format("{} keys and {} values", kKvCacheTypeNames[static_cast<int>(types.keys)],
                     kKvCacheTypeNames[static_cast<int>(types.values)]);
}

int kv_rotation_block(const KvCache& cache) {
  return std::gcd(std::gcd(cache.head_size, cache.latent), 128);
}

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
