#include "backends/cpu/kv_cache.h"

#include "os/memory.h"

namespace onebit::cpu {

KvMemory::Layout KvMemory::lay_out(const Program& program, const Limits& limits,
                                   const CacheKernels& kernels) {
  Layout layout{.caches = std::vector<Layout::Cache>(program.caches.size())};
  for (const bool windowed : {false, true}) {
    uint64_t page_bytes = 0;
    for (size_t id = 0; id < program.caches.size(); ++id) {
      const KvCache& cache = program.caches[id];
      if ((cache.window != 0) != windowed) continue;
      const HeadFormat format{cache.head_size, cache.latent, kv_rotation_block(cache),
                              limits.cache_types};
      layout.caches[id] = {format, static_cast<size_t>(layout.bytes + page_bytes),
                           kernels.head_page_bytes(format)};
      page_bytes += uint64_t{layout.caches[id].head_bytes} * cache.kv_heads;
    }
    for (size_t id = 0; id < program.caches.size(); ++id) {
      if ((program.caches[id].window != 0) == windowed) layout.caches[id].page_stride = page_bytes;
    }
    layout.bytes += page_bytes * (windowed ? limits.window_pages : limits.pages);
  }
  uint64_t slot_bytes = 0;
  for (const SlotState& state : program.states) {
    layout.states.push_back(layout.bytes + slot_bytes);
    slot_bytes += round_up<uint64_t>(uint64_t{sizeof(float)} * state.floats, 64);
  }
  layout.slot_stride = slot_bytes;
  layout.bytes += slot_bytes * limits.slots;
  return layout;
}

uint64_t KvMemory::bytes(const Program& program, const Limits& limits, const Kernels& kernels) {
  return lay_out(program, limits, *kernels.cache).bytes;
}

KvMemory::KvMemory(const Program& program, const Limits& limits, const Kernels& kernels,
                   int threads)
    : layout_(lay_out(program, limits, *kernels.cache)), memory_(layout_.bytes) {
  os::interleave_pages(memory_.data(), memory_.size(), threads);
}

}  // namespace onebit::cpu
