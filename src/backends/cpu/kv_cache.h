#pragma once

// The memory of the paged KV cache and of the recurrent states.

#include <vector>

#include "backends/cpu/kernels.h"
#include "base/memory.h"

namespace onebit::cpu {

// One allocation with the full-attention KV pages, the sliding-window KV pages and the recurrent
// state slots. A page holds every KV head of every layer of its kind, and a slot every recurrent
// state of one sequence, so the memory touched grows only with the number of tokens and sequences.
class KvMemory {
 public:
  KvMemory(const Program& program, const Limits& limits, const Kernels& kernels, int threads);

  static uint64_t bytes(const Program& program, const Limits& limits, const Kernels& kernels);

  const HeadFormat& format(CacheId cache) const { return layout_.caches[cache].format; }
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
      HeadFormat format;
      size_t offset, head_bytes, page_stride;
    };
    std::vector<Cache> caches;
    std::vector<size_t> states;
    size_t slot_stride = 0;
    uint64_t bytes = 0;  // the total; if it fits a size_t, so does every offset
  };

  static Layout lay_out(const Program& program, const Limits& limits, const CacheKernels& kernels);

  const Layout layout_;
  HostBuffer memory_;
};

inline std::span<const int32_t> page_table(const KvCache& cache, const Batch::Sequence& sequence) {
  return cache.window != 0 ? sequence.window_pages : sequence.pages;
}

}  // namespace onebit::cpu
