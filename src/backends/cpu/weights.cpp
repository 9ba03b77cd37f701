#include "backends/cpu/weights.h"

#include <algorithm>

#include "backends/cpu/rows.h"
#include "os/file.h"
#include "quant/decode.h"

namespace onebit::cpu {
namespace {

constexpr size_t kPieceBytes = 4 << 20;  // packed and then released together

constexpr size_t kStripAlignment =
    16;  // what the kernels of a system whose maps are copies ask for

uint64_t packed_bytes(const Weight& weight) {
  if (weight.streamed || weight.in_place) return 0;
  return round_up<uint64_t>(
      uint64_t{weight.strip_bytes} * ceil_div(weight.part_rows, kStripRows) * weight.parts, 64);
}

// Whether each strip can take the place of its own rows, which nothing else reads.
bool fits_in_place(const Program& program, size_t id, const Weight& weight) {
  const Matrix& matrix = *weight.source;
  if (program.weights[id]->file == nullptr || weight.streamed ||
      weight.part_rows % kStripRows != 0 ||
      weight.strip_bytes != kStripRows * row_bytes(matrix.type, matrix.columns) ||
      reinterpret_cast<uintptr_t>(matrix.data) % kStripAlignment != 0) {
    return false;
  }
  const uint8_t* end = matrix.row(matrix.rows);
  return std::ranges::count_if(program.weights, [&](const Tensor* other) {
           return std::less()(other->matrix.data, end) &&
                  std::less()(matrix.data, other->matrix.row(other->matrix.rows));
         }) == 1;
}

struct Piece {
  WeightId id;
  int first_row;
  int rows;
  uint8_t* strips;
};

// Says whether it met a two: see ProductKernel::pack.
bool pack(const Weight& weight, const Piece& piece, uint8_t* spare_strip) {
  bool twos = false;
  for (int row = 0; row < piece.rows; row += kStripRows) {
    uint8_t* strip = piece.strips + row / kStripRows * weight.strip_bytes;
    if (weight.in_place) std::fill_n(spare_strip, weight.strip_bytes, 0);
    twos |= weight.kernel->pack(*weight.source, piece.first_row + row,
                                std::min(kStripRows, piece.rows - row),
                                weight.in_place ? spare_strip : strip);
    if (weight.in_place) std::copy_n(spare_strip, weight.strip_bytes, strip);
  }
  return twos;
}

}  // namespace

std::vector<Weight> describe_weights(const Program& program, const Kernels& kernels,
                                     bool streams_experts) {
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
  for (size_t id = 0; os::kMapsAreCopies && id < weights.size(); ++id) {
    weights[id].in_place = fits_in_place(program, id, weights[id]);
  }
  return weights;
}

std::span<const uint8_t> Weight::strip(int first_row) const {
  if (strips == nullptr)
    return {source->row(first_row), source->row(std::min(first_row + kStripRows, part_rows))};
  return {strips + first_row / kStripRows * strip_bytes, strip_bytes};
}

void Weight::read_row(int row, float* out) const {
  if (strips == nullptr) return decode_row(*source, row, out);
  const auto columns = static_cast<int>(source->columns);
  kernel->unpack_row(strips + row / kStripRows * strip_bytes, columns, row % kStripRows, out);
  for (int i = 0; i < columns; ++i) out[i] *= scale;
}

void Weight::multiply(RowRange rows, Inputs inputs, float factor, const float* bias, float* sums,
                      float* work) const {
  const uint8_t* first = (streamed ? rows.strips : strips) + rows.part * part_bytes() +
                         rows.first / kStripRows * strip_bytes;
  if (rows.ahead.first == nullptr && first != nullptr) rows.ahead = {first + Ahead::kDistance};
  kernel->multiply({source, first, rows.part * part_rows + rows.first, rows.count,
                    static_cast<int>(source->columns), inputs.prepared, inputs.stride,
                    inputs.tokens, sums, work, rows.ahead});
  if (bias == nullptr && factor * scale == 1) return;
  for (int token = 0; token < inputs.tokens; ++token) {
    scale_and_shift(sums + token * kTileRows, factor * scale,
                    bias != nullptr ? bias + rows.first : nullptr, rows.count);
  }
}

uint64_t Weights::bytes(const Program& program, const Kernels& kernels, bool streams_experts) {
  uint64_t total = 0;
  for (const Weight& weight : describe_weights(program, kernels, streams_experts)) {
    total += weight.strip_bytes > 0 ? packed_bytes(weight)
             : os::kMapsAreCopies   ? 0
                                    : weight.source->bytes();
  }
  return total;
}

Weights::Weights(const Program& program, const Kernels& kernels, ThreadPool& pool,
                 bool streams_experts)
    : weights_(describe_weights(program, kernels, streams_experts)) {
  for (const Node& node : program.nodes) {
    for (const WeightId id : op_vectors(node.op))
      weights_[id].values = decode_matrix(*weights_[id].source);
  }

  size_t total = 0;
  size_t spare_bytes = 0;  // for each thread
  for (const Weight& weight : weights_) {
    total += packed_bytes(weight);
    if (weight.in_place) spare_bytes = std::max(spare_bytes, weight.strip_bytes);
  }
  packed_ = HostBuffer(total);
  const HostBuffer spare(spare_bytes * pool.size());

  std::vector<Piece> pieces;
  uint8_t* next = packed_.data();
  for (size_t id = 0; id < weights_.size(); ++id) {
    Weight& weight = weights_[id];
    if (weight.strip_bytes == 0) continue;
    uint8_t* strips = weight.in_place ? const_cast<uint8_t*>(weight.source->data) : next;
    weight.strips = strips;
    weight.scale = tensor_scale(*weight.source);
    if (weight.streamed) continue;
    const int step = static_cast<int>(ceil_div(kPieceBytes, weight.strip_bytes)) * kStripRows;
    for (int part = 0; part < weight.parts; ++part) {
      for (int row = 0; row < weight.part_rows; row += step) {
        pieces.push_back(
            {static_cast<WeightId>(id), part * weight.part_rows + row,
             std::min(step, weight.part_rows - row),
             strips + part * weight.part_bytes() + row / kStripRows * weight.strip_bytes});
      }
    }
    next += packed_bytes(weight);
  }

  const int tasks[] = {static_cast<int>(pieces.size())};
  pool.run(tasks, [&](int, int task, int thread) {
    const Piece& piece = pieces[task];
    if (pack(weights_[piece.id], piece, spare.data() + thread * spare_bytes)) has_twos_ = true;
    program.weights[piece.id]->release_rows(piece.first_row, piece.rows);
  });
  // The system maps the neighbours of each page that is read, so some released pages have come
  // back.
  for (const Tensor* tensor : program.weights) tensor->release_rows(0, tensor->matrix.rows);
}

std::vector<WeightId> Weights::mapped() const {
  std::vector<WeightId> ids;
  for (WeightId id = 0; id < std::ssize(weights_); ++id) {
    const Weight& weight = weights_[id];
    const bool repacked = weight.strip_bytes > 0 || weight.streamed;
    const bool decoded = weight.kernel == nullptr && !weight.values.empty();
    if (!repacked && !decoded) ids.push_back(id);
  }
  return ids;
}

}  // namespace onebit::cpu
