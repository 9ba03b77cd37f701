#include "cpu/pages.h"

namespace onebit::cpu {

Pages::Layout Pages::lay_out(const Program& program, const Limits& limits, const CacheKernels& kernels) {
  Layout layout{.caches = std::vector<Layout::Cache>(program.caches.size())};
  for (const bool windowed : {false, true}) {
    size_t page_bytes = 0;
    for (size_t id = 0; id < program.caches.size(); ++id) {
      const PagedCache& cache = program.caches[id];
      if ((cache.window != 0) != windowed) continue;
      layout.caches[id] = {layout.bytes + page_bytes, kernels.head_page_bytes(cache.head_size, cache.latent == 0)};
      page_bytes += cache.kv_heads * layout.caches[id].head_bytes;
    }
    for (size_t id = 0; id < program.caches.size(); ++id) {
      if ((program.caches[id].window != 0) == windowed) layout.caches[id].page_stride = page_bytes;
    }
    layout.bytes += page_bytes * (windowed ? limits.window_pages : limits.pages);
  }
  for (const SlotState& state : program.states) {
    layout.states.push_back(layout.bytes + layout.slot_stride);
    layout.slot_stride += round_up<size_t>(sizeof(float) * state.floats, 64);
  }
  layout.bytes += layout.slot_stride * limits.slots;
  return layout;
}

size_t Pages::bytes(const Program& program, const Limits& limits, const Kernels& kernels) {
  return lay_out(program, limits, *kernels.cache(limits.cache_type)).bytes;
}

Pages::Pages(const Program& program, const Limits& limits, const Kernels& kernels)
    : kernels_(*kernels.cache(limits.cache_type)),
      layout_(lay_out(program, limits, kernels_)),
      memory_(layout_.bytes) {}

}  // namespace onebit::cpu
