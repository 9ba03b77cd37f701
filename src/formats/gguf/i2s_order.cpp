// Infers the order in which a file packs its I2_S codes. In a trained feed-forward block, a neuron
// with many nonzero weights in its row of ffn_up also has many in its column of ffn_down. Decoding
// in the wrong order moves the columns and destroys that correlation, so the order that shows it
// most is the file's.

#include "formats/gguf/i2s_order.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"

namespace onebit {
namespace {

constexpr int kMaxLayers = 4;
constexpr int64_t kMaxNeurons = 512;
constexpr int64_t kMaxWeightsPerNeuron = 1024;
// A file is refused if another packing order's correlation of ffn_up with ffn_down exceeds that of
// the published order by this many standard errors.
constexpr double kMinLead = 6;

// How bitnet.cpp packs I2_S: as in the published files, on Arm, or without ACT_PARALLEL.
enum class Order { kPublished, kArm, kFourRows };

template <Order kOrder>
int is_nonzero(const Matrix& matrix, int64_t row, int64_t column) {
  int64_t byte = row / 4 * matrix.columns + column;
  int64_t field = row % 4;  // counts two-bit fields from the byte's high end
  if constexpr (kOrder != Order::kFourRows) {
    constexpr uint64_t kBlockBytes = kOrder == Order::kArm ? 16 : 32;
    const uint64_t index = row * matrix.columns + column;
    byte = index / (4 * kBlockBytes) * kBlockBytes + index % kBlockBytes;
    field = index / kBlockBytes % 4;
  }
  return (matrix.data[byte] >> (6 - 2 * field) & 3) != 1 ? 1 : 0;
}

// Pearson's correlation, over a sample of the neurons, between the number of nonzero weights in a
// neuron's row of `up` and in its column of `down`, both decoded in the order kOrder.
template <Order kOrder>
double correlation(const Matrix& up, const Matrix& down) {
  const int64_t neurons = std::min(up.rows, kMaxNeurons);
  const int64_t weights = std::min(up.columns, kMaxWeightsPerNeuron);
  std::vector<int> inputs(neurons);
  std::vector<int> outputs(neurons);
  for (int64_t i = 0; i < weights; ++i) {
    for (int64_t neuron = 0; neuron < neurons; ++neuron) {
      inputs[neuron] += is_nonzero<kOrder>(up, neuron, i);
      outputs[neuron] += is_nonzero<kOrder>(down, i, neuron);
    }
  }
  const auto covariance = [&](const std::vector<int>& a, const std::vector<int>& b) {
    int64_t sum_a = 0;
    int64_t sum_b = 0;
    int64_t sum_ab = 0;
    for (int64_t i = 0; i < neurons; ++i) {
      sum_a += a[i];
      sum_b += b[i];
      sum_ab += int64_t{a[i]} * b[i];
    }
    return static_cast<double>(neurons * sum_ab - sum_a * sum_b);
  };
  const double spread = std::sqrt(covariance(inputs, inputs) * covariance(outputs, outputs));
  return spread > 0 ? covariance(inputs, outputs) / spread : 0;
}

}  // namespace

void refuse_other_i2s_orders(const ModelFile& model) {
  double published = 0;
  double arm = 0;
  double four_rows = 0;
  int layers = 0;
  int64_t samples = 0;
  const std::string architecture = model.metadata.string("general.architecture").value_or("");
  const auto is_i2s = [](const Tensor& each) { return each.matrix.type == Type::kI2_S; };
  if (std::ranges::none_of(model.tensors, is_i2s)) return;
  const int64_t blocks = model.metadata.integer(architecture + ".block_count").value_or(0);
  // Samples the middle layers, where the sparsity of ffn_up and of ffn_down correlate best.
  for (int64_t layer = blocks / 2; layer >= 0 && layers < kMaxLayers; --layer) {
    const Tensor* up = model.find(fmt::format("blk.{}.ffn_up.weight", layer));
    const Tensor* down = model.find(fmt::format("blk.{}.ffn_down.weight", layer));
    if (up == nullptr || down == nullptr || !is_i2s(*up) || !is_i2s(*down) ||
        up->matrix.rows != down->matrix.columns || up->matrix.columns != down->matrix.rows) {
      break;
    }
    published += correlation<Order::kPublished>(up->matrix, down->matrix);
    arm += correlation<Order::kArm>(up->matrix, down->matrix);
    four_rows += correlation<Order::kFourRows>(up->matrix, down->matrix);
    samples += std::min(up->matrix.rows, kMaxNeurons);
    ++layers;
  }
  const double lead = (std::max(arm, four_rows) - std::abs(published)) / std::max(layers, 1);
  if (lead * std::sqrt(static_cast<double>(samples)) < kMinLead) return;
  fail(ErrorCode::kUnsupported,
       "{}: its I2_S weights are in the order that bitnet.cpp's quantiser writes {}, which is not "
       "implemented; use the publisher's GGUF, or run the model's safetensors",
       model.path, arm > four_rows ? "on Arm" : "without ACT_PARALLEL");
}

}  // namespace onebit
