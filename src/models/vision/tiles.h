#pragma once

// Preprocessing, as each family's processor in transformers does it: how an image is resized and
// cut into tiles, what stands for it in a prompt, and the tower's inputs for a tile.

#include <string>
#include <vector>

#include "image/image.h"
#include "models/vision/tower.h"

namespace onebit::models {

struct ImageLayout {
  image::Size resized;  // in pixels
  image::Size grid;     // in tiles; if there are several, a tile of the whole image follows them
  image::Size tile;     // in tokens

  int tiles() const { return grid.area() > 1 ? static_cast<int>(grid.area()) + 1 : 1; }
  int tile_tokens() const { return static_cast<int>(tile.area()); }
};

// Reads only the file's header. Throws as image::read_size() does.
ImageLayout lay_out(const VisionTower& tower, const image::File& file);

// What a chat template writes for an image.
std::string_view template_mark(const VisionTower& tower);
// What replaces that: a placeholder for each token, among the family's other marks.
std::string prompt_text(const VisionTower& tower, const ImageLayout& layout);

// Decodes and resizes the image, and returns its tiles in the prompt's order.
std::vector<image::Bitmap> cut_tiles(const VisionTower& tower, const image::File& file);

// The inputs of VisionTower::Stage for a tile, each with a row for each patch.
struct TileInputs {
  std::vector<float> pixels;
  std::vector<float> positions;
  std::vector<float> rope;
  // The tile's tokens, by row-major index, in the order of their patches: window after window.
  std::vector<int> order;
  std::vector<int> window_patches;  // each window's number of patches
};

TileInputs tile_inputs(const VisionTower& tower, const image::Bitmap& tile);

}  // namespace onebit::models
