#pragma once

// The router's text classifier.

#include <span>
#include <vector>

namespace onebit::server {

// Softmax regression with an L2 penalty, trained by gradient descent with momentum. Every class has
// the same weight in the loss, however many examples it has.
class Classifier {
 public:
  // Trains on `features`, of shape [examples, width]. Every label below `classes` must occur.
  Classifier(std::span<const std::vector<float>> features, std::span<const int> labels,
             int classes);

  std::vector<float> probabilities(std::span<const float> features) const;

 private:
  std::vector<float> mean_;
  float scale_ = 1;  // scales the centred examples to a mean squared norm of 1
  std::vector<std::vector<float>> weights_;  // [classes, width + 1]; the last column is the bias
};

}  // namespace onebit::server
