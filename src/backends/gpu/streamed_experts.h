#pragma once

// Routed experts that do not fit on the device. Its cache of them sits in front of the host's,
// which sits in front of the disk. A step stops after each routing, so that the host can bring in
// what is missing.

#include <list>
#include <map>

#include "backends/gpu/runtime.h"
#include "backends/streaming/expert_cache.h"

namespace onebit::gpu {

class StreamedExperts {
 public:
  // Its memory is Placement::expert_cache.
  StreamedExperts(const Loaded& loaded, Stream& stream);

  static size_t min_bytes(const Program& program);  // 0 if it has no experts

  // Waits for the op's routes, of that many rows, and queues all that its products then need.
  void fetch(const Experts& op, int rows);

  StreamCounts counts() const { return {counts_.hits, counts_.misses, host_.counts().bytes_read}; }

 private:
  using Key = std::pair<WeightId, int>;
  struct Entry {
    uint8_t* tiles;
    Key key{kNone, 0};
  };

  std::vector<int> chosen(const Experts& op, int rows);
  void fill(const Experts& op, const uint8_t* file_bytes, uint8_t* tiles);
  void point_tables(const Experts& op, const std::vector<int>& experts);

  const Loaded& loaded_;
  Stream& stream_;
  uint8_t* const staging_;
  const size_t entry_bytes_;
  ExpertCache host_;
  std::list<Entry> entries_;  // the next to go first
  std::map<Key, std::list<Entry>::iterator> index_;
  StreamCounts counts_;
};

// Repacks rows of a matrix, whose bytes are at `staged` on the device.
Launch repack_launch(const Matrix& matrix, int64_t rows, const uint8_t* staged, uint8_t* tiles);

}  // namespace onebit::gpu
