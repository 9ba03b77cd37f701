#include "server/routing/classifier.h"

#include <algorithm>
#include <cmath>

namespace onebit::server {
namespace {

// The features are scaled to a mean squared norm of 1, which bounds the loss's curvature by 1. So
// this rate is stable for any embedding model.
constexpr float kLearningRate = 1;
constexpr float kMomentum = 0.9F;
constexpr int kSteps = 200;
constexpr float kL2Penalty = 1e-3F;

}  // namespace

Classifier::Classifier(std::span<const std::vector<float>> features, std::span<const int> labels,
                       int classes)
    : mean_(features[0].size()), weights_(classes, std::vector<float>(features[0].size() + 1)) {
  const size_t width = mean_.size();
  const auto count = static_cast<float>(features.size());
  for (const std::vector<float>& row : features) {
    for (size_t i = 0; i < width; ++i) mean_[i] += row[i] / count;
  }
  float variance = 0;
  for (const std::vector<float>& row : features) {
    for (size_t i = 0; i < width; ++i)
      variance += (row[i] - mean_[i]) * (row[i] - mean_[i]) / count;
  }
  if (variance > 0) scale_ = 1 / std::sqrt(variance);
  std::vector<int> sizes(classes);
  for (const int label : labels) ++sizes[label];

  std::vector<std::vector<float>> velocity = weights_;
  for (int step = 0; step < kSteps; ++step) {
    for (int label = 0; label < classes; ++label) {
      for (size_t i = 0; i <= width; ++i)
        velocity[label][i] = kMomentum * velocity[label][i] + kL2Penalty * weights_[label][i];
    }
    for (size_t row = 0; row < features.size(); ++row) {
      const std::vector<float> predicted = probabilities(features[row]);
      for (int label = 0; label < classes; ++label) {
        const float error =
            (predicted[label] - (label == labels[row] ? 1 : 0)) / (classes * sizes[labels[row]]);
        for (size_t i = 0; i < width; ++i)
          velocity[label][i] += error * scale_ * (features[row][i] - mean_[i]);
        velocity[label][width] += error;
      }
    }
    for (int label = 0; label < classes; ++label) {
      for (size_t i = 0; i <= width; ++i) weights_[label][i] -= kLearningRate * velocity[label][i];
    }
  }
}

std::vector<float> Classifier::probabilities(std::span<const float> features) const {
  std::vector<float> result;
  for (const std::vector<float>& weights : weights_) {
    float sum = 0;
    for (size_t i = 0; i < mean_.size(); ++i) sum += weights[i] * (features[i] - mean_[i]);
    result.push_back(sum * scale_ + weights.back());
  }
  const float max_logit = std::ranges::max(result);
  float total = 0;
  for (float& value : result) total += value = std::exp(value - max_logit);
  for (float& value : result) value /= total;
  return result;
}

}  // namespace onebit::server
