#include "backends/cpu/weights.h"

#include <algorithm>

#include "backends/cpu/tasks/rows.h"
#include "os/file.h"
#include "os/memory.h"
#include "quant/decode.h"

namespace onebit::cpu {
namespace {

// Bytes of weights that one task repacks before it releases their pages of the file.
constexpr size_t kPieceBytes = 4 << 20;

constexpr size_t kPanelAlignment = 16;  // what the WebAssembly kernels need for in-place panels

uint64_t packed_bytes(const Weight& weight) {
  if (weight.streamed || weight.in_place) return 0;
  const int panels_per_part = ceil_div(weight.part_rows, kPanelRows);
  return round_up<uint64_t>(uint64_t{weight.panel_bytes} * panels_per_part * weight.parts, 64);
}

// Whether each repacked row panel can overwrite the file rows that it is packed from: the sizes and
// alignment must match, and no other tensor may share those bytes.
bool fits_in_place(const Program& program, size_t id, const Weight& weight) {
  const Matrix& matrix = *weight.source;
  if (program.weights[id]->file == nullptr || weight.streamed ||
      weight.part_rows % kPanelRows != 0 ||
      weight.panel_bytes != kPanelRows * row_bytes(matrix.type, matrix.columns) ||
      reinterpret_cast<uintptr_t>(matrix.data) % kPanelAlignment != 0) {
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
  uint8_t* panels;
};

// Packs the piece's rows. Returns whether any weight is +2; see MatmulKernel::pack.
bool pack(const Weight& weight, const Piece& piece, uint8_t* spare_panel) {
  bool twos = false;
  for (int row = 0; row < piece.rows; row += kPanelRows) {
    uint8_t* panel = piece.panels + row / kPanelRows * weight.panel_bytes;
    if (weight.in_place) std::fill_n(spare_panel, weight.panel_bytes, 0);
    twos |= weight.kernel->pack(*weight.source, piece.first_row + row,
                                std::min(kPanelRows, piece.rows - row),
                                weight.in_place ? spare_panel : panel);
    if (weight.in_place) std::copy_n(spare_panel, weight.panel_bytes, panel);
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
      weight.kernel = kernels.matmul(weight.source->type);
      weight.streamed = streams_experts && std::holds_alternative<Experts>(node.op);
      weight.parts = use.parts;
      weight.part_rows = static_cast<int>(weight.source->rows / use.parts);
      if (weight.kernel->pack != nullptr) {
        weight.panel_bytes = weight.kernel->panel_bytes(static_cast<int>(weight.source->columns));
      }
    }
  }
  for (size_t id = 0; os::kMapsAreCopies && id < weights.size(); ++id) {
    weights[id].in_place = fits_in_place(program, id, weights[id]);
  }
  return weights;
}

std::span<const uint8_t> Weight::panel(int first_row) const {
  if (panels == nullptr)
    return {source->row(first_row), source->row(std::min(first_row + kPanelRows, part_rows))};
  return {panels + first_row / kPanelRows * panel_bytes, panel_bytes};
}

void Weight::read_row(int row, float* out) const {
  if (panels == nullptr) return decode_row(*source, row, out);
  const auto columns = static_cast<int>(source->columns);
  kernel->unpack_row(panels + row / kPanelRows * panel_bytes, columns, row % kPanelRows, out);
  for (int i = 0; i < columns; ++i) out[i] *= scale;
}

void Weight::multiply(RowRange rows, Inputs inputs, float factor, const float* bias, float* sums,
                      float* work) const {
  const uint8_t* part_start = (streamed ? rows.panels : panels) + rows.part * part_bytes();
  const uint8_t* first = part_start + rows.first / kPanelRows * panel_bytes;
  if (rows.ahead.first == nullptr && first != nullptr)
    rows.ahead = {first + PrefetchRange::kDistance};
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
    if (weight.panel_bytes > 0) {
      total += packed_bytes(weight);
    } else if (!os::kMapsAreCopies) {
      total += weight.source->bytes();
    }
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
  size_t spare_bytes = 0;  // one panel of scratch for each thread, for packing in place
  for (const Weight& weight : weights_) {
    total += packed_bytes(weight);
    if (weight.in_place) spare_bytes = std::max(spare_bytes, weight.panel_bytes);
  }
  packed_ = HostBuffer(total);
  os::interleave_pages(packed_.data(), total, pool.size());
  const HostBuffer spare(spare_bytes * pool.size());

  std::vector<Piece> pieces;
  uint8_t* next = packed_.data();
  for (size_t id = 0; id < weights_.size(); ++id) {
    Weight& weight = weights_[id];
    if (weight.panel_bytes == 0) continue;
    uint8_t* panels = weight.in_place ? const_cast<uint8_t*>(weight.source->data) : next;
    weight.panels = panels;
    weight.scale = tensor_scale(*weight.source);
    if (weight.streamed) continue;
    const int step = static_cast<int>(ceil_div(kPieceBytes, weight.panel_bytes)) * kPanelRows;
    for (int part = 0; part < weight.parts; ++part) {
      for (int row = 0; row < weight.part_rows; row += step) {
        const int first_row = part * weight.part_rows + row;
        const int rows = std::min(step, weight.part_rows - row);
        const size_t offset = part * weight.part_bytes() + row / kPanelRows * weight.panel_bytes;
        pieces.push_back({static_cast<WeightId>(id), first_row, rows, panels + offset});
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
  // Release every tensor's file pages again. A page fault also maps neighbouring pages, so some
  // that were released have come back.
  for (const Tensor* tensor : program.weights) tensor->release_rows(0, tensor->matrix.rows);
}

std::vector<WeightId> Weights::mapped() const {
  std::vector<WeightId> ids;
  for (WeightId id = 0; id < std::ssize(weights_); ++id) {
    const Weight& weight = weights_[id];
    const bool repacked = weight.panel_bytes > 0 || weight.streamed;
    const bool decoded = weight.kernel == nullptr && !weight.values.empty();
    if (!repacked && !decoded) ids.push_back(id);
  }
  return ids;
}

}  // namespace onebit::cpu
