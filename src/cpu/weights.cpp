#include "cpu/weights.h"

#include <algorithm>

#include "cpu/rows.h"
#include "quant/decode.h"

namespace onebit::cpu {
namespace {

constexpr size_t kPieceBytes = 4 << 20;  // packed and then released together

size_t packed_bytes(const Weight& weight) {
  return weight.streamed ? 0 : round_up<size_t>(weight.parts * weight.part_bytes(), 64);
}

struct Piece {
  WeightId id;
  int first_row;
  int rows;
  uint8_t* strips;
};

}  // namespace

std::vector<Weight> describe_weights(const Program& program, const Kernels& kernels, bool streams_experts) {
  std::vector<Weight> weights(program.weights.size());
  for (size_t id = 0; id < weights.size(); ++id) weights[id].source = &program.weights[id]->matrix;
  for (const Node& node : program.nodes) {
    for (const MatrixUse& use : op_matrices(node.op)) {
      Weight& weight = weights[use.weight];
      weight.kernel = kernels.product(weight.source->type);
      weight.streamed = streams_experts && std::holds_alternative<Experts>(node.op);
      weight.parts = use.parts;
      weight.part_rows = static_cast<int>(weight.source->rows / use.parts);
      if (weight.kernel->pack != nullptr) {
        weight.strip_bytes = weight.kernel->strip_bytes(static_cast<int>(weight.source->columns));
      }
    }
  }
  return weights;
}

void Weight::read_row(int row, float* out) const {
  if (strips == nullptr) return decode_row(*source, row, out);
  const auto columns = static_cast<int>(source->columns);
  kernel->unpack_row(strips + row / kStripRows * strip_bytes, columns, row % kStripRows, out);
  for (int i = 0; i < columns; ++i) out[i] *= scale;
}

void Weight::multiply(RowRange rows, Inputs inputs, float factor, const float* bias, float* sums, float* work) const {
  kernel->multiply(
      {source, (streamed ? rows.strips : strips) + rows.part * part_bytes() + rows.first / kStripRows * strip_bytes,
       rows.part * part_rows + rows.first, rows.count, static_cast<int>(source->columns), inputs.prepared,
       inputs.stride, inputs.tokens, sums, work});
  if (bias == nullptr && factor * scale == 1) return;
  for (int token = 0; token < inputs.tokens; ++token) {
    scale_and_shift(sums + token * kTileRows, factor * scale, bias != nullptr ? bias + rows.first : nullptr,
                    rows.count);
  }
}

size_t Weights::bytes(const Program& program, const Kernels& kernels, bool streams_experts) {
  size_t total = 0;
  for (const Weight& weight : describe_weights(program, kernels, streams_experts)) {
    total += weight.strip_bytes > 0 ? packed_bytes(weight) : weight.source->bytes();
  }
  return total;
}

Weights::Weights(const Program& program, const Kernels& kernels, ThreadPool& pool, bool streams_experts)
    : weights_(describe_weights(program, kernels, streams_experts)) {
  for (const Node& node : program.nodes) {
    for (const WeightId id : op_vectors(node.op)) weights_[id].values = decode_matrix(*weights_[id].source);
  }

  size_t total = 0;
  for (const Weight& weight : weights_) total += packed_bytes(weight);
  packed_ = HostBuffer(total);

  std::vector<Piece> pieces;
  uint8_t* next = packed_.data();
  for (size_t id = 0; id < weights_.size(); ++id) {
    Weight& weight = weights_[id];
    if (weight.strip_bytes == 0) continue;
    weight.strips = next;
    weight.scale = tensor_scale(*weight.source);
    if (weight.streamed) continue;
    const int step = static_cast<int>(ceil_div(kPieceBytes, weight.strip_bytes)) * kStripRows;
    for (int part = 0; part < weight.parts; ++part) {
      for (int row = 0; row < weight.part_rows; row += step) {
        pieces.push_back({static_cast<WeightId>(id), part * weight.part_rows + row,
                          std::min(step, weight.part_rows - row),
                          next + part * weight.part_bytes() + row / kStripRows * weight.strip_bytes});
      }
    }
    next += packed_bytes(weight);
  }

  const int tasks[] = {static_cast<int>(pieces.size())};
  pool.run(tasks, [&](int, int task, int) {
    const Piece& piece = pieces[task];
    const Weight& weight = weights_[piece.id];
    for (int row = 0; row < piece.rows; row += kStripRows) {
      const bool twos =
          weight.kernel->pack(*weight.source, piece.first_row + row, std::min(kStripRows, piece.rows - row),
                              piece.strips + row / kStripRows * weight.strip_bytes);
      if (twos) has_twos_ = true;
    }
    program.weights[piece.id]->release_rows(piece.first_row, piece.rows);
  });
  // The system maps the neighbours of each page that is read, so some released pages have come back.
  for (const Tensor* tensor : program.weights) tensor->release_rows(0, tensor->matrix.rows);
}

}  // namespace onebit::cpu
