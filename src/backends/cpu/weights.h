#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/thread_pool.h"
#include "base/memory.h"

namespace onebit::cpu {

// A matrix may be in parts, such as experts, that are multiplied apart. Each part is packed in
// strips of its own.
struct Weight {
  struct RowRange {
    int part;
    int first;                        // a multiple of kStripRows
    int count;                        // at most kTileRows
    const uint8_t* strips = nullptr;  // those of part 0, if it is streamed
    Ahead ahead;                      // by default, what follows in memory
  };
  struct Inputs {
    const uint8_t* prepared;
    size_t stride;
    int tokens;
  };

  const Matrix* source = nullptr;
  const ProductKernel* kernel = nullptr;  // if it is multiplied
  int parts = 1;
  int part_rows = 0;
  const uint8_t* strips = nullptr;  // if that kernel packs it
  size_t strip_bytes = 0;
  bool in_place = false;      // its strips overwrite the file's own bytes
  bool streamed = false;      // its strips are made when they are needed
  float scale = 1;            // what the strips leave out
  std::vector<float> values;  // if an op wants it as floats

  size_t part_bytes() const { return ceil_div(part_rows, kStripRows) * strip_bytes; }
  std::span<const uint8_t> strip(int first_row) const;  // of part 0, as its kernel reads it
  void read_row(int row, float* out) const;

  // sums = factor * product + bias, which may be null. `sums` and `work` are as in ProductTile.
  void multiply(RowRange rows, Inputs inputs, float factor, const float* bias, float* sums,
                float* work) const;
};

// Everything but the data.
std::vector<Weight> describe_weights(const Program& program, const Kernels& kernels,
                                     bool streams_experts);

// A program's weights, each resident once. Matrices are repacked and their pages in the file
// released as it goes; a table that is only looked up stays in the file. Where a mapped file is a
// copy in memory, matrices are repacked within it, so such a file can be loaded only once.
class Weights {
 public:
  Weights(const Program& program, const Kernels& kernels, ThreadPool& pool, bool streams_experts);

  // What loading adds to this process.
  static uint64_t bytes(const Program& program, const Kernels& kernels, bool streams_experts);

  const Weight& operator[](WeightId id) const { return weights_[id]; }
  std::vector<WeightId> mapped() const;        // see Executor::mapped_weights
  bool has_twos() const { return has_twos_; }  // see ProductKernel::pack

 private:
  std::atomic<bool> has_twos_ = false;
  std::vector<Weight> weights_;
  HostBuffer packed_;
};

}  // namespace onebit::cpu
