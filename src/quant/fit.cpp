#include "quant/fit.h"

#include <cmath>
#include <limits>

#include "base/half.h"

namespace onebit {
namespace {

using Lanes = float __attribute__((vector_size(16)));

constexpr float kNegligible =
    1e-10F;  // far below the least F16, and its cube is still a normal float

float sum(Lanes lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

Lanes nearest_codes(Lanes shifted, float inverse_step, const Grid& grid) {
  const Lanes low = Lanes{} + static_cast<float>(grid.low);
  const Lanes high = Lanes{} + static_cast<float>(grid.high);
  Lanes codes = shifted * inverse_step;
  codes = codes > low ? codes : low;
  codes = codes < high ? codes : high;
  return (codes + kRounder) - kRounder;
}

}  // namespace

void round_to_grid(std::span<const float> values, const Grid& grid, int bias, int* codes) {
  const float inverse = grid.inverse_step();
  for (size_t j = 0; j < values.size(); j += 4) {
    const Lanes nearest =
        nearest_codes(load_unaligned<Lanes>(&values[j]) + grid.offset, inverse, grid);
    for (int lane = 0; lane < 4; ++lane) codes[j + lane] = static_cast<int>(nearest[lane]) + bias;
  }
}

Group::Group(std::span<const float> values) : values_(values) {
  float squares = 0;
  for (const float value : values) {
    squares += value * value;
    least_ = std::min(least_, value);
    most_ = std::max(most_, value);
  }
  const float typical = std::sqrt(squares / static_cast<float>(values.size()));
  for (size_t j = 0; j < values.size(); ++j) {
    importance_[j] = 1 + std::abs(values[j]) / std::max(typical, kNegligible);
    total_importance_ += importance_[j];
  }
}

Group::Sums Group::residuals(const Grid& grid) const {
  const float inverse = grid.inverse_step();
  Lanes q{}, qq{}, qr{}, r{}, rr{};
  for (size_t j = 0; j < values_.size(); j += 4) {
    const Lanes shifted = load_unaligned<Lanes>(&values_[j]) + grid.offset;
    const Lanes code = nearest_codes(shifted, inverse, grid);
    const Lanes residual = shifted - code * grid.step;
    const auto importance = load_unaligned<Lanes>(&importance_[j]);
    q += importance * code;
    qq += importance * code * code;
    qr += importance * code * residual;
    r += importance * residual;
    rr += importance * residual * residual;
  }
  return {sum(q), sum(qq), sum(qr), sum(r), sum(rr)};
}

// Each refit keeps the codes that `grid` gives, moves the grid to their least-squares fit, and
// returns its error.

float Group::refit_step(Grid& grid) const {
  const Sums sums = residuals(grid);
  const float change = sums.qq > 0 ? sums.qr / sums.qq : 0;
  grid.step += change;
  return sums.rr - change * sums.qr;
}

float Group::refit_step_and_offset(Grid& grid) const {
  const Sums sums = residuals(grid);
  const float determinant = total_importance_ * sums.qq - sums.q * sums.q;
  if (determinant > 1) {  // the codes are not all the same
    const float step_change = (total_importance_ * sums.qr - sums.q * sums.r) / determinant;
    const float lift = (sums.qq * sums.r - sums.q * sums.qr) / determinant;
    if (lift <= grid.offset && grid.step + step_change >= 0) {
      grid.step += step_change;
      grid.offset -= lift;
      return sums.rr - step_change * sums.qr - lift * sums.r;
    }
  }
  return refit_step(grid);
}

Grid Group::fit_symmetric(int half) const {
  // The value of largest magnitude maps to the negative end of the codes, which has one code more.
  const float extreme = most_ > -least_ ? most_ : least_;
  Grid best{0, 0, -half, half - 1};
  if (std::abs(extreme) < kNegligible) return best;
  float least_error = std::numeric_limits<float>::infinity();
  const float spacing = half > 8 ? 0.25F : 0.125F;
  for (int i = -10; i <= 5; ++i) {
    Grid grid{-extreme / (static_cast<float>(half) + spacing * static_cast<float>(i)), 0, -half,
              half - 1};
    if (const float found = refit_step(grid); found < least_error) {
      least_error = found;
      best = grid;
    }
  }
  return best;
}

Grid Group::fit_affine(int high) const {
  const float range = most_ - least_;
  Grid best{0, 0, 0, high};
  if (range < kNegligible) return best;
  float least_error = std::numeric_limits<float>::infinity();
  // Each end of the range is tried a little inside and outside the grid. The margins are in steps.
  constexpr float kMargins[] = {0, 0.25F, -0.25F, 0.5F, -0.5F};
  for (const float below : kMargins) {
    for (const float above : kMargins) {
      const float step = range / (static_cast<float>(high) + below + above);
      Grid grid{step, std::max(-least_ - below * step, 0.0F), 0, high};
      if (const float found = refit_step_and_offset(grid); found < least_error) {
        least_error = found;
        best = grid;
      }
    }
  }
  refit_step_and_offset(best);
  return best;
}

}  // namespace onebit
