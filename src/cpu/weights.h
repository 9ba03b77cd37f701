#pragma once

#include <vector>

#include "base/memory.h"
#include "cpu/kernels.h"
#include "cpu/thread_pool.h"

namespace onebit::cpu {

struct Weight {
  const Matrix* source = nullptr;
  const ProductKernel* kernel = nullptr;  // if it is multiplied
  const uint8_t* strips = nullptr;        // if that kernel packs it
  size_t strip_bytes = 0;
  float scale = 1;            // what the strips leave out
  std::vector<float> values;  // if it is a norm's weight or a bias

  void read_row(int row, float* out) const;
};

// A program's weights, each resident once. Matrices are repacked and their pages in the file released as it goes; a
// table that is only looked up stays in the file.
class Weights {
 public:
  Weights(const Program& program, const Kernels& kernels, ThreadPool& pool);

  static size_t bytes(const Program& program, const Kernels& kernels);

  const Weight& operator[](WeightId id) const { return weights_[id]; }
  bool has_twos() const { return has_twos_; }  // see ProductKernel::pack

 private:
  std::atomic<bool> has_twos_ = false;
  std::vector<Weight> weights_;
  HostBuffer packed_;
};

}  // namespace onebit::cpu
