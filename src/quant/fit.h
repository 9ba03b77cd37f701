#pragma once

// The scale searches behind the encoders: they find the grid of evenly spaced values that lies
// closest to a group of weights.

#include <algorithm>
#include <array>
#include <span>

namespace onebit {

// The values step * code - offset, for each whole code from `low` to `high`.
struct Grid {
  float step = 0;
  float offset = 0;
  int low = 0;
  int high = 0;

  float inverse_step() const { return step == 0 ? 0 : 1 / step; }
};

// Adding this and taking it away again rounds a small float to the nearest whole number.
inline constexpr float kRounder = 0x1.8p23F;

// Writes the nearest code of each value, plus `bias`.
void round_to_grid(std::span<const float> values, const Grid& grid, int bias, int* codes);

// 16 or 32 weights that share a grid. The error is a weighted sum of squares, in which larger
// weights count for more, because a model's output depends on them most.
class Group {
 public:
  Group() = default;
  explicit Group(std::span<const float> values);

  float error(const Grid& grid) const { return residuals(grid).rr; }

  // Returns the best grid with no offset and codes from -half to half - 1. Its step may be
  // negative.
  Grid fit_symmetric(int half) const;

  // Returns the best grid with codes from 0 to `high`. Its step and offset are not negative.
  Grid fit_affine(int high) const;

 private:
  // Weighted sums of products of the codes q and of the residuals r that they leave.
  struct Sums {
    float q, qq, qr, r, rr;
  };
  Sums residuals(const Grid& grid) const;
  float refit_step(Grid& grid) const;
  float refit_step_and_offset(Grid& grid) const;

  std::span<const float> values_;
  std::array<float, 32> importance_{};
  float total_importance_ = 0;
  float least_ = 0;  // least_ and most_ bound the values and zero
  float most_ = 0;
};

}  // namespace onebit
