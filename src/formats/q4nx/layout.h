#pragma once

// Which tensors a Q4NX file holds for a model, under what names and in what order. Its reader and
// its writer share it.

#include "formats/q4nx/tiles.h"

namespace onebit::q4nx {

enum class Form { kFourBit, kEightBit, kBF16, kBF16Transposed, kF32 };

// Maps a row or column index in Q4NX to the index in GGUF. Empty if they are the same.
using Order = std::function<int64_t(int64_t)>;

// One tensor of the file, and the GGUF tensor that it holds.
struct TensorLayout {
  std::string gguf_name;
  std::string name;
  std::vector<int64_t> shape;  // the shape in GGUF, row length first
  Form form = Form::kFourBit;
  bool optional = false;
  Order row_order;  // a vector's elements count as its rows
  Order column_order;
  int64_t column_run = kGroupColumns;  // column_order moves runs of this many together
  int64_t row_multiple = kTileRows;    // the matrix is padded with zeros to these multiples
  int64_t column_multiple = kTileColumns;

  bool tiled() const { return form == Form::kFourBit || form == Form::kEightBit; }
  // Whether each run of 32 columns that shares a scale stays whole between Q4NX and GGUF.
  bool keeps_groups() const {
    return columns() % kGroupColumns == 0 && column_run % kGroupColumns == 0;
  }
  int64_t columns() const { return shape.size() == 1 ? 1 : shape[0]; }
  int64_t rows() const {
    return shape.size() == 1 ? shape[0] : shape[1] * (shape.size() > 2 ? shape[2] : 1);
  }
  int64_t tiles_down() const { return round_up(rows(), row_multiple) / kTileRows; }
  int64_t tiles_across() const { return round_up(columns(), column_multiple) / kTileColumns; }
  int64_t gguf_row(int64_t row) const { return row_order ? row_order(row) : row; }
  int64_t gguf_column(int64_t column) const { return column_order ? column_order(column) : column; }

  // The shape in the file, outermost first. For tiles it is the grid, [down, across].
  std::vector<int64_t> stored_shape() const;
};

// Whether the architecture has gated delta nets. If so, its tiled matrices are 8-bit, except those
// of the routed experts.
bool is_hybrid(std::string_view architecture);

// The multiple that the feed-forward width is padded to, beyond the padding of any matrix to tiles.
int64_t ffn_multiple(std::string_view architecture);

// Lists the tensors that a Q4NX file holds for a model with these GGUF keys, which must include
// vocab_size. The embedding comes first.
std::vector<TensorLayout> list_layouts(const Metadata& metadata);

}  // namespace onebit::q4nx
