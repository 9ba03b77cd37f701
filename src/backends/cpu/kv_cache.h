#pragma once

#include <vector>

#include "backends/cpu/kernels.h"
#include "base/memory.h"

namespace onebit::cpu {

// All that sequences keep between steps. A page holds every head of every cache of its pool, and a
// slot every state, so the memory in use grows with the tokens and the sequences and with nothing
// else.
class Pages {
 public:
  Pages(const Program& program, const Limits& limits, const Kernels& kernels);

  static uint64_t bytes(const Program& program, const Limits& limits, const Kernels& kernels);

  const CacheKernels& kernels() const { return kernels_; }
  size_t page_stride(CacheId cache) const { return layout_.caches[cache].page_stride; }
  uint8_t* head(CacheId cache, int head, int32_t page) const {
    const Layout::Cache& place = layout_.caches[cache];
    return memory_.data() + place.offset + head * place.head_bytes + page * place.page_stride;
  }
  float* state(StateId state, int32_t slot) const {
    return reinterpret_cast<float*>(memory_.data() + layout_.states[state] +
                                    slot * layout_.slot_stride);
  }

 private:
  struct Layout {
    struct Cache {
      size_t offset, head_bytes, page_stride;
    };
    std::vector<Cache> caches;
    std::vector<size_t> states;
    size_t slot_stride = 0;
    uint64_t bytes = 0;  // if this fits a size_t, so does all of the above
  };

  static Layout lay_out(const Program& program, const Limits& limits, const CacheKernels& kernels);

  const CacheKernels& kernels_;
  const Layout layout_;
  HostBuffer memory_;
};

inline std::span<const int32_t> page_table(const KvCache& cache, const Batch::Sequence& sequence) {
  return cache.window != 0 ? sequence.window_pages : sequence.pages;
}

}  // namespace onebit::cpu
