// Resampling, first across and then down. Weights are in fixed point and each pass is rounded to 8
// bits, because the images that models were trained on went through the same rounding.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "image/image.h"

namespace onebit::image {
namespace {

constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

double radius_of(Filter filter) { return filter == Filter::kLanczos ? 3 : 2; }

// The bicubic kernel is Catmull-Rom's.
double kernel(Filter filter, double offset) {
  const double x = std::abs(offset);
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

// The source pixels, from `first` on, that make one output pixel.
struct Taps {
  int first;
  std::vector<int32_t> weights;
};

std::vector<Taps> taps_for(int from, int to, Filter filter) {
  const double step = static_cast<double>(from) / to;
  const double stretch = std::max(step, 1.0);
  const double reach = radius_of(filter) * stretch;
  std::vector<Taps> all;
  std::vector<double> weights;
  for (int i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * step;
    const int first = std::max(0, static_cast<int>(std::lround(centre - reach)));
    const int end = std::min(from, static_cast<int>(std::lround(centre + reach)));
    weights.clear();
    for (int x = first; x < end; ++x)
      weights.push_back(kernel(filter, (x - centre + 0.5) / stretch));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    Taps& taps = all.emplace_back(Taps{first, {}});
    for (const double weight : weights)
      taps.weights.push_back(static_cast<int32_t>(std::lround(weight / total * (2 * kHalf))));
  }
  return all;
}

uint8_t to_byte(int32_t sum) { return std::clamp((sum + kHalf) >> kFractionBits, 0, 255); }

Bitmap blank(Size size) {
  return {size, std::vector<uint8_t>(3 * static_cast<size_t>(size.area()))};
}

Bitmap resize_across(const Bitmap& source, int width, Filter filter) {
  const std::vector<Taps> columns = taps_for(source.size.width, width, filter);
  Bitmap result = blank({width, source.size.height});
  uint8_t* out = result.rgb.data();
  for (int y = 0; y < source.size.height; ++y) {
    for (const Taps& taps : columns) {
      int32_t sums[3] = {};
      const uint8_t* in = source.pixel(taps.first, y);
      for (const int32_t weight : taps.weights) {
        for (int32_t& sum : sums) sum += weight * *in++;
      }
      for (const int32_t sum : sums) *out++ = to_byte(sum);
    }
  }
  return result;
}

Bitmap resize_down(const Bitmap& source, int height, Filter filter) {
  Bitmap result = blank({source.size.width, height});
  uint8_t* out = result.rgb.data();
  std::vector<int32_t> sums;
  for (const Taps& taps : taps_for(source.size.height, height, filter)) {
    sums.assign(size_t{3} * source.size.width, 0);
    const uint8_t* in = source.pixel(0, taps.first);
    for (const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *in++;
    }
    for (const int32_t sum : sums) *out++ = to_byte(sum);
  }
  return result;
}

}  // namespace

Bitmap resize(const Bitmap& source, Size size, Filter filter) {
  if (size == source.size) return source;
  if (size.width == source.size.width) return resize_down(source, size.height, filter);
  Bitmap across = resize_across(source, size.width, filter);
  if (size.height == source.size.height) return across;
  return resize_down(across, size.height, filter);
}

}  // namespace onebit::image
