#pragma once

#include "backends/cpu/backend.h"
#include "base/fail.h"
#include "gate/gate.h"
#include "gate/harness.h"
#include "gate/random_model.h"
#include "graph/builder.h"

namespace onebit::gate {

// Rounding activations to 8 bits costs about 0.6% of a product, and up to twice that beside
// outliers. One wrong column in 512 costs 6%.
constexpr double kProductError = 0.02;
constexpr double kHalfPrecisionError = 0.003;
constexpr double kByteCacheError = 8 * kHalfPrecisionError;  // three bits fewer
constexpr double kModelError = 0.06;

inline Tokens counting(int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  return tokens;
}

// One check's cases, and what went wrong in them.
class Trial {
 public:
  explicit Trial(Backend& tested) : device(tested) {}

  bool on_gpu() const { return device.info().kind == DeviceKind::kGpu; }

  // A table of activations in which one value in `outlier_period` is a hundred times the typical
  // size.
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

  void compare(const Program& program, const std::vector<Tokens>& texts,
               const std::vector<int>& chunks, double tolerance, Pattern pattern = {}) {
    for (const Node& node : program.nodes) {
      if (const Support support = device.supports(program, node.op); !support.supported)
        return require(false, support.text);
    }
    if (!device.supports_cache(pattern.cache_type)) return;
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
              "the likeliest token is not that of the greatest logit");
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
  std::string subject;  // of the case in hand

 private:
  std::unique_ptr<Backend> reference_ = cpu::make_backend({.isa = "reference"});
  std::vector<std::string> faults_;
  double closest_ = 0;
};

// block_checks.cpp
void small_ops(Trial& trial);
void rotations(Trial& trial);
void head_products(Trial& trial);
void routing(Trial& trial);
void experts(Trial& trial);
void recurrences(Trial& trial);
void attention_kinds(Trial& trial);
void hybrids(Trial& trial);

// state_checks.cpp
void handovers(Trial& trial);
void drafting_heads(Trial& trial);
void ports(Trial& trial);

// A model of two layers with the ops of rotated delta-net hybrids, windows and experts. Its
// vocabulary is 259.
Program hybrid_program(RandomWeights& weights, std::deque<Tensor>& tensors, Type type);

}  // namespace onebit::gate
