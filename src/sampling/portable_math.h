#pragma once

// Exponentials and logarithms that, unlike the C library's, give the same bits on every platform.
// A seed therefore gives the same tokens everywhere.

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace onebit {

// e^x for x <= 0, within 2e-7, and 0 below -87. It has no branches, so loops over it vectorise.
inline float portable_exp(float x) {
  constexpr auto kLimit = std::bit_cast<int32_t>(87.0F);
  constexpr float kRounder = 0x1.8p23F;
  const int32_t magnitude = std::bit_cast<int32_t>(x) & 0x7FFFFFFF;
  const int32_t in_range = -static_cast<int32_t>(magnitude <= kLimit);
  x = -std::bit_cast<float>(magnitude & in_range);
  // e^x = 2^n e^r, where n is the integer nearest to x / ln 2. The low bits of `shifted` hold n.
  const float shifted = x * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = x - n * 0.693359375F + n * 2.12194440e-4F;
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
  const uint32_t bits = std::bit_cast<uint32_t>(series) + (std::bit_cast<uint32_t>(shifted) << 23);
  return std::bit_cast<float>(bits & static_cast<uint32_t>(in_range));
}

// The natural logarithm of a finite x > 0, from the series of 2 atanh((m - 1) / (m + 1)) for its
// mantissa m.
inline double portable_log(double x) {
  int exponent = 0;
  const double mantissa = std::frexp(x, &exponent);
  const double z = (mantissa - 1) / (mantissa + 1);
  double series = 0;
  for (int odd = 33; odd > 0; odd -= 2) series = series * z * z + 1.0 / odd;
  return 2 * z * series + exponent * std::numbers::ln2;
}

// base^exponent for base > 0, to float precision. The result is clamped to [e^-87, e^87].
inline double portable_pow(double base, double exponent) {
  const double power = exponent * portable_log(base);
  const double decayed = portable_exp(-static_cast<float>(std::fmin(std::abs(power), 87)));
  return power > 0 ? 1 / decayed : decayed;
}

}  // namespace onebit
