#pragma once

// What the device checks share: error tolerances, and Trial, which runs cases on a device and on
// the CPU's reference kernels.

#include "backends/cpu/backend.h"
#include "base/fail.h"
#include "gate/gate.h"
#include "gate/harness.h"
#include "gate/random_model.h"
#include "graph/builder.h"

namespace onebit::gate {

// Tolerances, as relative L2 errors. Quantizing activations to 8 bits gives a matmul an error of
// about 0.6%, or up to twice that with outliers. One wrong column in 512 gives 6%.
constexpr double kMatmulError = 0.02;
constexpr double kFp16Error = 0.003;
constexpr double kQ8CacheError = 8 * kFp16Error;  // Q8 has three bits less than FP16
constexpr double kQ4CacheError = 16 * kQ8CacheError;
constexpr double kModelError = 0.06;

constexpr KvCacheTypes kQ8Cache{KvCacheType::kQ8, KvCacheType::kQ8};
constexpr KvCacheTypes kQ4Cache{KvCacheType::kQ4, KvCacheType::kQ4};

// The tolerance of attention with a KV cache, which the coarser of its types sets.
constexpr double cache_error(KvCacheTypes types) {
  const KvCacheType coarser = std::max(types.keys, types.values);
  return coarser == KvCacheType::kQ4   ? kQ4CacheError
         : coarser == KvCacheType::kQ8 ? kQ8CacheError
                                       : kFp16Error;
}

// Returns the tokens 0, 1, ..., count - 1.
inline Tokens counting(int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  return tokens;
}

// Runs the cases of one check, and collects their failures.
class Trial {
 public:
  explicit Trial(Backend& tested) : device(tested) {}

  bool on_gpu() const { return device.info().kind == DeviceKind::kGpu; }

  // Returns normally distributed activations, as an embedding table. If `outlier_period` is not 0,
  // about one value in that many is a hundred times the typical size.
  Tensor activations(int rows, int columns, unsigned outlier_period = 0, float typical = 1) {
    std::vector<float> values(static_cast<size_t>(rows) * columns);
    std::normal_distribution<float> normal(0, typical);
    for (float& value : values) {
      const bool outlier = outlier_period > 0 && weights.random()() % outlier_period == 0;
      value = outlier ? std::copysign(100 * typical, normal(weights.random()))
                      : normal(weights.random());
    }
    return weights.floats("activations", rows, columns, values);
  }

  void require(bool holds, const std::string& fault) {
    if (!holds) faults_.push_back(subject + ": " + fault);
  }

  void judge(const std::string& how, const Logits& got, const Logits& wanted, double tolerance) {
    const double error = worst_error(got, wanted);
    require(error < tolerance,
            fmt::format("{} the error is {:.3g}, above {}", how, error, tolerance));
    closest_ = std::max(closest_, error / tolerance);
  }

  Backend& reference() const { return *reference_; }

  // Runs `texts` on the device once for each prefill chunk size in `chunks`, and records a failure
  // if the logits differ from the CPU reference's by more than `tolerance`.
  void compare(const Program& program, const std::vector<Tokens>& texts,
               const std::vector<int>& chunks, double tolerance, Pattern pattern = {}) {
    for (const Node& node : program.nodes) {
      if (const Support support = device.supports(program, node.op); !support.supported)
        return require(false, support.text);
    }
    if (!device.supports_cache(pattern.cache_types)) return;
    const Logits wanted =
        run_program(*reference_, program, texts, {.output_period = pattern.output_period});
    for (const int chunk : chunks) {
      pattern.chunk = chunk;
      const Logits got = run_program(device, program, texts, pattern);
      judge(fmt::format("in chunks of {}", chunk), got, wanted, tolerance);
      require(std::ranges::equal(got.argmax, got.rows,
                                 [](int32_t id, const std::vector<float>& row) {
                                   return id == std::ranges::max_element(row) - row.begin();
                                 }),
              "the argmax is not the token with the greatest logit");
    }
  }

  Result result(std::string_view name) const {
    if (!faults_.empty())
      return {std::string(name), false,
              fmt::format("{} faults; the first: {}", faults_.size(), faults_[0])};
    return {
        std::string(name), true,
        closest_ > 0 ? fmt::format("at most {:.0f}% of the error allowed", 100 * closest_) : ""};
  }

  Backend& device;
  RandomWeights weights;
  std::string subject;  // names the current case in failure messages

 private:
  std::unique_ptr<Backend> reference_ = cpu::make_backend({.isa = "reference"});
  std::vector<std::string> faults_;
  double closest_ = 0;
};

// block_checks.cpp
void small_ops(Trial& trial);
void rotations(Trial& trial);
void head_matmuls(Trial& trial);
void routing(Trial& trial);
void experts(Trial& trial);
void recurrences(Trial& trial);
void attention_kinds(Trial& trial);
void hybrids(Trial& trial);

// state_checks.cpp
void state_transfers(Trial& trial);
void draft_heads(Trial& trial);
void ports(Trial& trial);

// Builds a small hybrid model with a delta net, Hadamard rotations, sliding-window and full
// attention, and experts. Its vocabulary has 259 tokens.
Program hybrid_program(RandomWeights& weights, std::deque<Tensor>& tensors, Type type);

}  // namespace onebit::gate
