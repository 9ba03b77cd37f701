#pragma once

// A program's weights, repacked into the layouts that the matmul kernels read.

#include <span>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/thread_pool.h"
#include "base/memory.h"

namespace onebit::cpu {

// One tensor. A matrix may consist of parts, such as experts or heads, that are multiplied
// separately. Each part is packed into row panels of its own.
struct Weight {
  struct RowRange {
    int part;
    int first;                        // a multiple of kPanelRows
    int count;                        // at most kTileRows
    const uint8_t* panels = nullptr;  // for a streamed expert, its panels in the expert cache
    PrefetchRange ahead;              // what to prefetch; by default, the bytes that follow
  };
  struct Inputs {
    const uint8_t* prepared;
    size_t stride;
    int tokens;
  };

  const Matrix* source = nullptr;
  const MatmulKernel* kernel = nullptr;  // null unless an op multiplies by this tensor
  int parts = 1;
  int part_rows = 0;
  const uint8_t* panels = nullptr;  // null unless the kernel repacks weights
  size_t panel_bytes = 0;
  bool in_place = false;      // the panels overwrite the file's bytes in memory
  bool streamed = false;      // the panels are packed on demand, in the expert cache
  float scale = 1;            // tensor_scale(), which the panels do not include
  std::vector<float> values;  // the decoded tensor, if an op reads it as a vector

  size_t part_bytes() const { return ceil_div(part_rows, kPanelRows) * panel_bytes; }
  // Returns the bytes that the kernel reads for the row panel that starts at `first_row`. In a
  // matrix of several experts or heads, only the first can be addressed.
  std::span<const uint8_t> panel(int first_row) const;
  void read_row(int row, float* out) const;

  // sums = factor * (weights x inputs) + bias. `bias` may be null. `sums` and `work` are as in
  // MatmulTile.
  void multiply(RowRange rows, Inputs inputs, float factor, const float* bias, float* sums,
                float* work) const;
};

// Chooses each weight's kernel and computes its sizes, without reading or packing any data.
std::vector<Weight> describe_weights(const Program& program, const Kernels& kernels,
                                     bool streams_experts);

// Keeps one resident copy of each weight. The file's pages are released as matrices are repacked;
// an embedding table that is only looked up stays in the mapped file. In a browser, where a mapped
// file is a copy in memory, matrices are repacked in place, so a file can be loaded only once.
class Weights {
 public:
  Weights(const Program& program, const Kernels& kernels, ThreadPool& pool, bool streams_experts);

  // Returns how many bytes loading adds to this process's memory.
  static uint64_t bytes(const Program& program, const Kernels& kernels, bool streams_experts);

  const Weight& operator[](WeightId id) const { return weights_[id]; }
  std::vector<WeightId> mapped() const;        // those that are still read from the mapped file
  bool has_twos() const { return has_twos_; }  // whether any two-bit weight is +2

 private:
  std::atomic<bool> has_twos_ = false;
  std::vector<Weight> weights_;
  HostBuffer packed_;
};

}  // namespace onebit::cpu
