#pragma once

#include <span>
#include <vector>

namespace onebit::server {

// Softmax regression, with a penalty on the weights. Each class counts alike, however many examples
// it has.
class Classifier {
 public:
  // `features` is [examples, width]. Every label below `classes` must occur.
  Classifier(std::span<const std::vector<float>> features, std::span<const int> labels,
             int classes);

  std::vector<float> probabilities(std::span<const float> features) const;

 private:
  std::vector<float> mean_;
  float scale_ = 1;  // brings the examples, less their mean, to a mean square length of 1
  std::vector<std::vector<float>> weights_;  // [classes, width + 1], the last a bias
};

}  // namespace onebit::server
