#pragma once

// Lets a language model's finished program take images, with ops that every back end already has.
// The program gets one more input, with a row for each token, and computes
//
//   embedding = is_text * token's embedding + image's embedding
//   after each of the first layers, with DeepStack:  x += the tower's output for that layer
//   after each RoPE, with M-RoPE:  a further rotation, from the row's place in the KV cache to its
//                                  position on each pair's axis
//
// For text with no image before it these multiply by 1 and add 0, so its logits keep their bits.

#include <array>
#include <span>
#include <vector>

#include "models/vision/tower.h"

namespace onebit::models {

class ImageInput {
 public:
  // A row's M-RoPE position: time, row and column.
  using Position = std::array<int, 3>;

  // Rewrites `program`, in which `embedded` holds the tokens' embeddings. The new input comes first
  // in Program::inputs.
  ImageInput(Program& program, ValueId embedded, const VisionTower& tower, const Metadata& model);

  // Appends the input's row for the token at `place` in its sequence. `embedding` holds the
  // projector's outputs, and is empty for text.
  void append_row(std::span<const float> embedding, int place, const Position& position,
                  std::vector<float>& input) const;

  bool has_mrope() const { return !axes_.empty(); }
  // Whether the program's second part, which Batch::drafting runs, is the model without these ops
  // and without inputs. It is unless the model has a draft head, LoRA adapters or experts.
  bool has_text_part() const { return has_text_part_; }

 private:
  class Rewriter;

  int embedding_width_;             // of all the projector's outputs together
  std::vector<int> axes_;           // for each of RoPE's pairs, an index into a Position
  std::vector<float> frequencies_;  // likewise
  int width_ = 0;
  bool has_text_part_ = false;
};

}  // namespace onebit::models
