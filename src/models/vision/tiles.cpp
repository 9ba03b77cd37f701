#include "models/vision/tiles.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit::models {
namespace {

using image::Bitmap;
using image::Size;

// Applies `change`, which takes and returns a landscape size, to a size of either orientation. It
// gets the ratio by which to find the short side from the long one.
template <class Change>
Size by_long_side(Size size, Change change) {
  const double aspect = static_cast<double>(size.width) / size.height;
  if (size.width >= size.height)
    return change(size.width, [&](int side) { return static_cast<int>(side / aspect); });
  const Size turned =
      change(size.height, [&](int side) { return static_cast<int>(side * aspect); });
  return {turned.height, turned.width};
}

// Idefics3 first scales the long side to `edge`, and makes the short one even.
Size scale_to_edge(Size size, int edge) {
  return by_long_side(size, [&](int, const auto& short_side) {
    return Size{edge, std::max(1, round_up(short_side(edge), 2))};
  });
}

// It then stretches both sides to whole tiles.
Size stretch_to_tiles(Size size, int tile) {
  return by_long_side(size, [&](int long_side, const auto& short_side) {
    const int stretched = round_up(long_side, tile);
    return Size{stretched, round_up(std::max(1, short_side(stretched)), tile)};
  });
}

// Qwen's size in tokens: the nearest to the image's own, within the tower's limits.
Size nearest_tokens(const VisionTower& tower, Size size) {
  const double unit = tower.token_pixels();
  const auto area = static_cast<double>(size.area());
  const auto each_side = [&](const auto& tokens_for) {
    return Size{static_cast<int>(tokens_for(size.width)),
                static_cast<int>(tokens_for(size.height))};
  };
  Size tokens = each_side([&](int side) { return std::nearbyint(side / unit); });
  if (tokens.area() > tower.max_tokens) {
    const double shrink = std::sqrt(area / (tower.max_tokens * unit * unit));
    tokens = each_side([&](int side) { return std::max(1.0, std::floor(side / shrink / unit)); });
  } else if (tokens.area() < tower.min_tokens) {
    const double grow = std::sqrt(tower.min_tokens * unit * unit / area);
    tokens = each_side([&](int side) { return std::ceil(side * grow / unit); });
  }
  // Rounding up can pass the limit, for a very thin image or for limits that are close.
  while (tokens.area() > tower.max_tokens)
    --(tokens.width > tokens.height ? tokens.width : tokens.height);
  return tokens;
}

std::string repeat(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

Bitmap crop(const Bitmap& source, int left, int top, int side) {
  Bitmap tile{{side, side}, {}};
  for (int y = top; y < top + side; ++y)
    tile.rgb.insert(tile.rgb.end(), source.pixel(left, y), source.pixel(left, y) + 3 * side);
  return tile;
}

// Appends the patch in column `x` and row `y`, normalised, as [channel][row][column].
void add_pixels(const VisionTower& tower, const Bitmap& tile, int x, int y,
                std::vector<float>& out) {
  const int side = tower.patch;
  for (int channel = 0; channel < 3; ++channel) {
    for (int row = 0; row < side; ++row) {
      const uint8_t* in = tile.pixel(x * side, y * side + row) + channel;
      for (int column = 0; column < side; ++column)
        out.push_back((in[3 * column] / 255.0F - tower.mean[channel]) / tower.deviation[channel]);
    }
  }
}

// Appends a patch's position embedding. The table is interpolated bilinearly to the size of the
// grid of `patches`, with their corners aligned.
void add_position(const VisionTower& tower, Size patches, int x, int y, std::vector<float>& out) {
  const int last = tower.position_side - 1;
  const auto place = [&](int index, int count) {
    return static_cast<float>(index * last) / static_cast<float>(std::max(count - 1, 1));
  };
  const float column = place(x, patches.width);
  const float row = place(y, patches.height);
  out.resize(out.size() + tower.hidden);
  float* sum = &out[out.size() - tower.hidden];
  for (int corner = 0; corner < 4; ++corner) {
    const int i = static_cast<int>(row) + corner / 2;
    const int j = static_cast<int>(column) + corner % 2;
    const float weight = (1 - std::abs(row - i)) * (1 - std::abs(column - j));
    if (weight <= 0 || i > last || j > last) continue;
    const float* entry = &tower.positions[static_cast<size_t>(i * (last + 1) + j) * tower.hidden];
    for (int c = 0; c < tower.hidden; ++c) sum[c] += weight * entry[c];
  }
}

// Appends the factors of 2-D RoPE: half of a head's pairs turn with the row, and half with the
// column.
void add_rope(const VisionTower& tower, int x, int y, std::vector<float>& out) {
  constexpr double kBase = 10000;
  const int pairs = tower.head_size / 2;
  const int each_axis = pairs / 2;
  out.resize(out.size() + 2 * tower.padded_head_size);
  float* cosines = &out[out.size() - 2 * tower.padded_head_size];
  float* sines = cosines + tower.padded_head_size;
  for (int i = 0; i < pairs; ++i) {
    const double frequency = std::pow(kBase, -static_cast<double>(i % each_axis) / each_axis);
    const double angle = (i < each_axis ? y : x) * frequency;
    cosines[i] = cosines[pairs + i] = static_cast<float>(std::cos(angle));
    sines[pairs + i] = static_cast<float>(std::sin(angle));
    sines[i] = -sines[pairs + i];
  }
}

}  // namespace

ImageLayout lay_out(const VisionTower& tower, const image::File& file) {
  const Size size = image::read_size(file);
  const int unit = tower.token_pixels();
  if (!tower.has_fixed_tiles()) {
    const Size tokens = nearest_tokens(tower, size);
    return {{tokens.width * unit, tokens.height * unit}, {1, 1}, tokens};
  }
  const int side = tower.tile_pixels;
  const Size resized = stretch_to_tiles(scale_to_edge(size, tower.longest_edge), side);
  return {resized, {resized.width / side, resized.height / side}, {side / unit, side / unit}};
}

std::string_view template_mark(const VisionTower& tower) {
  return tower.has_fixed_tiles() ? tower.placeholder
                                 : "<|vision_start|><|image_pad|><|vision_end|>";
}

std::string prompt_text(const VisionTower& tower, const ImageLayout& layout) {
  const std::string tile = repeat(tower.placeholder, layout.tile_tokens());
  if (!tower.has_fixed_tiles()) return "<|vision_start|>" + tile + "<|vision_end|>";
  constexpr std::string_view kBorder = "<fake_token_around_image>";
  std::string text;
  for (int row = 1; layout.tiles() > 1 && row <= layout.grid.height; ++row) {
    for (int column = 1; column <= layout.grid.width; ++column)
      text += fmt::format("{}<row_{}_col_{}>{}", kBorder, row, column, tile);
    text += row < layout.grid.height ? "\n" : "\n\n";
  }
  return text + fmt::format("{0}<global-img>{1}{0}", kBorder, tile);
}

std::vector<Bitmap> cut_tiles(const VisionTower& tower, const image::File& file) {
  using enum image::Filter;
  const ImageLayout layout = lay_out(tower, file);
  Bitmap whole = image::decode(file);
  std::vector<Bitmap> tiles;
  if (!tower.has_fixed_tiles()) {
    tiles.push_back(resize(whole, layout.resized, kBicubic));
    return tiles;
  }
  const int side = tower.tile_pixels;
  whole = resize(whole, scale_to_edge(whole.size, tower.longest_edge), kLanczos);
  whole = resize(whole, layout.resized, kLanczos);
  for (int i = 0; i + 1 < layout.tiles(); ++i)
    tiles.push_back(crop(whole, i % layout.grid.width * side, i / layout.grid.width * side, side));
  tiles.push_back(resize(whole, {side, side}, kLanczos));
  return tiles;
}

TileInputs tile_inputs(const VisionTower& tower, const Bitmap& tile) {
  const Size patches{tile.size.width / tower.patch, tile.size.height / tower.patch};
  const Size tokens{patches.width / tower.merge, patches.height / tower.merge};
  const Size window = tower.window != 0 ? Size{tower.window, tower.window} : tokens;
  TileInputs inputs;
  for (int top = 0; top < tokens.height; top += window.height) {
    for (int left = 0; left < tokens.width; left += window.width) {
      const int bottom = std::min(top + window.height, tokens.height);
      const int right = std::min(left + window.width, tokens.width);
      for (int y = top; y < bottom; ++y) {
        for (int x = left; x < right; ++x) inputs.order.push_back(y * tokens.width + x);
      }
      inputs.window_patches.push_back((bottom - top) * (right - left) * tower.token_patches());
    }
  }
  for (const int token : inputs.order) {
    for (int i = 0; i < tower.token_patches(); ++i) {
      const int x = token % tokens.width * tower.merge + i % tower.merge;
      const int y = token / tokens.width * tower.merge + i / tower.merge;
      add_pixels(tower, tile, x, y, inputs.pixels);
      if (!tower.positions.empty()) add_position(tower, patches, x, y, inputs.positions);
      if (tower.has_rope()) add_rope(tower, x, y, inputs.rope);
    }
  }
  return inputs;
}

}  // namespace onebit::models
