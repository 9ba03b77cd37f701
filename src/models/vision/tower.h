#pragma once

// A vision tower: a ViT and its projector, read from an mmproj GGUF, as programs of the usual ops.
//
// The tower reads one tile at a time. A tile is a grid of tokens, each made of merge x merge
// patches. A token's patches are consecutive rows, so the projector reads the ViT's output as one
// wider row for each token.

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/program.h"

namespace onebit::models {

// Bounds on an image's tokens, for a tower that takes any size. 0 means the default.
struct ImageTokenLimits {
  int min = 0;
  int max = 0;
};

struct VisionTower {
  enum class Kind { kIdefics3, kQwen2, kQwen25, kQwen3 };

  // Consecutive layers of the ViT. The inputs are the rows (in the first stage, the patches'
  // pixels), then their position embeddings in a first stage that has any, then their RoPE factors.
  // The outputs are those for DeepStack, and last the rows.
  struct Stage {
    Program program;
    bool windowed = false;  // each window of the tile is a sequence of its own
  };

  bool has_fixed_tiles() const { return kind == Kind::kIdefics3; }
  bool has_rope() const { return kind != Kind::kIdefics3; }
  int token_pixels() const { return patch * merge; }  // a token's side
  int token_patches() const { return merge * merge; }

  ModelFile file;
  Kind kind = Kind::kIdefics3;
  std::string_view placeholder;  // the token that stands for each of an image's rows in a prompt
  int32_t placeholder_id = 0;

  int patch = 0;         // a patch's side, in pixels
  int merge = 0;         // a token's side, in patches
  int window = 0;        // an attention window's side, in tokens; 0 if there are none
  int tile_pixels = 0;   // with fixed tiles: a tile's side
  int longest_edge = 0;  // with fixed tiles: what an image is scaled to before it is cut
  int min_tokens = 0;    // in a tile
  int max_tokens = 0;
  std::array<float, 3> mean{};
  std::array<float, 3> deviation{};

  int hidden = 0;
  int head_size = 0;
  int padded_head_size = 0;      // a multiple of 16, as the GPU's attention needs
  std::vector<float> positions;  // [position_side][position_side][hidden]; may be empty
  int position_side = 0;

  std::vector<Stage> stages;
  // Has an input for each output of the last stage. Its outputs are the token's embedding, and then
  // what DeepStack adds after each of the language model's first layers.
  Program projector;
  int width = 0;      // of an embedding
  int deepstack = 0;  // how many outputs follow the embedding
};

// Opens an mmproj for the language model that has this metadata. Throws if the file is damaged, of
// a kind that is not implemented, or for another model.
std::shared_ptr<const VisionTower> open_tower(const std::string& path, const Metadata& model,
                                              ImageTokenLimits limits = {});

}  // namespace onebit::models
