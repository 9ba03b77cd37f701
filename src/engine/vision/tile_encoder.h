#pragma once

// Runs a vision tower on a device.

#include <memory>
#include <vector>

#include "graph/backend.h"
#include "models/vision/tiles.h"

namespace onebit {

// The tower's programs, each with the limits that the largest tile needs. The projector is last.
std::vector<std::pair<const Program*, Limits>> tower_programs(const models::VisionTower& tower);

class TileEncoder {
 public:
  // Loads the weights. The tower and the back end must outlive the encoder.
  TileEncoder(const models::VisionTower& tower, Backend& backend);

  // Returns the projector's outputs, [tokens in row-major order][1 + deepstack][width].
  std::vector<float> encode(const image::Bitmap& tile);

 private:
  using Matrices = std::vector<std::vector<float>>;
  struct Loaded {
    const Program* program;
    Limits limits;
    std::unique_ptr<Executor> executor;
  };

  static Matrices run(Loaded& loaded, const std::vector<std::span<const float>>& inputs,
                      const std::vector<int>& sequence_rows);

  const models::VisionTower& tower_;
  std::vector<Loaded> loaded_;
};

}  // namespace onebit
