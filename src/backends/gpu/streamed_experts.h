#pragma once

// Expert streaming for the GPU: an LRU cache of experts in device memory, in front of the host's
// cache, which is in front of the disk. A step pauses after each router so that the host can upload
// the missing experts.

#include <list>
#include <map>

#include "backends/gpu/runtime.h"
#include "backends/streaming/expert_cache.h"

namespace onebit::gpu {

class StreamedExperts {
 public:
  // Uses the device memory at Placement::expert_cache.
  StreamedExperts(const LoadedProgram& loaded, Stream& stream);

  static size_t min_bytes(const Program& program);  // 0 for a dense model

  // Waits for the router's choices for `rows` tokens, and queues the upload of each chosen expert
  // that is not on the device.
  void fetch(const Experts& op, int rows);

  StreamCounts counts() const { return {counts_.hits, counts_.misses, host_.counts().bytes_read}; }

 private:
  using Key = std::pair<WeightId, int>;
  struct Entry {
    uint8_t* tiles;
    Key key{kNone, 0};
  };

  std::vector<int> routed_experts(const Experts& op, int rows);
  void fill(const Experts& op, const uint8_t* file_bytes, uint8_t* tiles);
  void point_tables(const Experts& op, const std::vector<int>& experts);

  const LoadedProgram& loaded_;
  Stream& stream_;
  uint8_t* const staging_;
  const size_t entry_bytes_;
  ExpertCache host_;
  std::list<Entry> entries_;  // least recently used first
  std::map<Key, std::list<Entry>::iterator> index_;
  StreamCounts counts_;
};

// The launch that repacks `rows` rows, whose file bytes are at `staged` on the device, into
// `tiles`.
Launch repack_launch(const Matrix& matrix, int64_t rows, const uint8_t* staged, uint8_t* tiles);

}  // namespace onebit::gpu
