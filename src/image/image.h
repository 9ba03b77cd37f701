#pragma once

// Decoding and resizing of images. The results are those of Pillow, which models' processors use.

#include <cstdint>
#include <vector>

#include "image/file.h"

namespace onebit::image {

constexpr int kMaxSide = 32768;
constexpr int64_t kMaxPixels = int64_t{1} << 26;

struct Size {
  int width = 0;
  int height = 0;

  int64_t area() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

struct Bitmap {
  Size size;
  std::vector<uint8_t> rgb;  // [height][width][3]

  const uint8_t* pixel(int x, int y) const {
    return &rgb[3 * (static_cast<size_t>(y) * size.width + x)];
  }
};

// Returns the size after EXIF rotation, from the header alone. Throws kBadInput, naming the file,
// for another format, a damaged header, or more than kMaxPixels or kMaxSide.
Size read_size(const File& file);

// Returns the image upright, in 8-bit RGB, with any transparency over white. Of an animation it is
// the first frame. Throws as read_size() does, and for damaged or truncated data.
Bitmap decode(const File& file);

enum class Filter { kBicubic, kLanczos };

// A separable convolution whose kernel widens as the image shrinks, which antialiases.
Bitmap resize(const Bitmap& source, Size size, Filter filter);

}  // namespace onebit::image
