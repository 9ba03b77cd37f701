#include "backends/gpu/streamed_experts.h"

#include <algorithm>

namespace onebit::gpu {
namespace {

// One expert's slice of one of an op's weight matrices (gate, up or down).
struct ExpertSlice {
  MatrixUse use;
  Matrix rows;
  int parts;
  size_t file_at, file_bytes;    // in an entry of the host's cache
  size_t tiles_at, tiles_bytes;  // in an entry of the device's cache
};

std::vector<ExpertSlice> slices_of(const Program& program, const Experts& op) {
  std::vector<ExpertSlice> slices;
  for (const MatrixUse& use : op_matrices(op)) {
    ExpertSlice slice{use, program.weights[use.weight]->matrix, use.parts / op.experts};
    slice.rows.rows /= op.experts;
    slice.file_bytes = slice.rows.rows * row_bytes(slice.rows.type, slice.rows.columns);
    slice.tiles_bytes = packed_bytes(slice.rows, slice.parts);
    if (!slices.empty()) {
      slice.file_at = round_up<size_t>(slices.back().file_at + slices.back().file_bytes, 256);
      slice.tiles_at = round_up<size_t>(slices.back().tiles_at + slices.back().tiles_bytes, 256);
    }
    slices.push_back(slice);
  }
  return slices;
}

struct Sizes {
  size_t file_bytes = 0;  // all but `all_experts` are maxima over the expert ops
  size_t tiles_bytes = 0;
  size_t experts = 0;
  size_t all_experts = 0;
};

Sizes sizes_of(const Program& program) {
  Sizes sizes;
  for (const Node& node : program.nodes) {
    const auto* op = std::get_if<Experts>(&node.op);
    if (op == nullptr) continue;
    const ExpertSlice last = slices_of(program, *op).back();
    sizes.file_bytes =
        std::max(sizes.file_bytes, round_up<size_t>(last.file_at + last.file_bytes, 256));
    sizes.tiles_bytes =
        std::max(sizes.tiles_bytes, round_up<size_t>(last.tiles_at + last.tiles_bytes, 256));
    sizes.experts = std::max<size_t>(sizes.experts, op->experts);
    sizes.all_experts += op->experts;
  }
  return sizes;
}

// The host's cache may grow to half of the free host memory.
ExpertCache make_host_cache(const Program& program) {
  const Sizes sizes = sizes_of(program);
  const size_t min_bytes = ExpertCache::min_bytes(program, sizes.file_bytes);
  const size_t bytes = std::clamp(available_host_bytes() / 2, min_bytes,
                                  min_bytes + sizes.all_experts * sizes.file_bytes);
  return {program, sizes.file_bytes, bytes,
          [&program](const Experts& op, WeightId weight, const Matrix& rows, uint8_t* entry) {
            for (const ExpertSlice& slice : slices_of(program, op)) {
              if (slice.use.weight == weight)
                std::copy_n(rows.data, slice.file_bytes, entry + slice.file_at);
            }
          }};
}

}  // namespace

Launch repack_launch(const Matrix& matrix, int64_t rows, const uint8_t* staged, uint8_t* tiles) {
  const int chunks = ceil_div(static_cast<int>(matrix.columns), kChunkColumns);
  return {
      Geometry{Kernel::kRepack, {chunks, ceil_div(static_cast<int>(rows), kTileRows), 1}, kLanes},
      RepackArgs{file_rows(matrix, rows, staged), tiles}};
}

size_t StreamedExperts::min_bytes(const Program& program) {
  const Sizes sizes = sizes_of(program);
  return sizes.file_bytes + sizes.experts * sizes.tiles_bytes;
}

StreamedExperts::StreamedExperts(const LoadedProgram& loaded, Stream& stream)
    : loaded_(loaded),
      stream_(stream),
      staging_(loaded.weights + loaded.placement.expert_cache),
      entry_bytes_(sizes_of(*loaded.program).tiles_bytes),
      host_(make_host_cache(*loaded.program)) {
  for (size_t at = sizes_of(*loaded.program).file_bytes;
       at + entry_bytes_ <= loaded.limits.expert_bytes; at += entry_bytes_) {
    entries_.push_back({staging_ + at});
  }
}

std::vector<int> StreamedExperts::routed_experts(const Experts& op, int rows) {
  const int used = loaded_.program->values[op.routes].width / 2;
  std::vector<float> ids(static_cast<size_t>(rows) * used);
  stream_.download_rows(ids.data(), loaded_.floats(op.routes), rows, used);
  stream_.wait();
  std::vector<bool> wanted(op.experts);
  for (const float id : ids) {
    if (id >= 0 && id < op.experts) wanted[static_cast<int>(id)] = true;
  }
  std::vector<int> experts;
  for (int expert = 0; expert < op.experts; ++expert) {
    if (wanted[expert]) experts.push_back(expert);
  }
  return experts;
}

void StreamedExperts::fill(const Experts& op, const uint8_t* file_bytes, uint8_t* tiles) {
  const std::vector<ExpertSlice> slices = slices_of(*loaded_.program, op);
  stream_.upload(staging_, file_bytes, slices.back().file_at + slices.back().file_bytes);
  stream_.zero(tiles, entry_bytes_);
  for (const ExpertSlice& slice : slices) {
    const size_t part_bytes =
        loaded_.placement.matrix(slice.use.weight, slice.use.parts).part_bytes;
    for (int part = 0; part < slice.parts; ++part) {
      stream_.launch(repack_launch(slice.rows, slice.rows.rows / slice.parts,
                                   staging_ + slice.file_at + slice.file_bytes / slice.parts * part,
                                   tiles + slice.tiles_at + part * part_bytes));
    }
  }
}

// Points the op's pointer tables at the cached experts. Padding rows may route anywhere, so every
// other expert points at some readable memory.
void StreamedExperts::point_tables(const Experts& op, const std::vector<int>& experts) {
  for (const ExpertSlice& slice : slices_of(*loaded_.program, op)) {
    const PlacedMatrix& placed = loaded_.placement.matrix(slice.use.weight, slice.use.parts);
    std::vector<uint8_t*> table(slice.use.parts, entries_.back().tiles + slice.tiles_at);
    for (const int expert : experts) {
      for (int part = 0; part < slice.parts; ++part) {
        table[expert * slice.parts + part] =
            index_.at({op.gate, expert})->tiles + slice.tiles_at + part * placed.part_bytes;
      }
    }
    stream_.upload(loaded_.weights + placed.table, static_cast<const void*>(table.data()),
                   table.size() * sizeof(uint8_t*));
  }
}

void StreamedExperts::fetch(const Experts& op, int rows) {
  const std::vector<int> experts = routed_experts(op, rows);
  std::vector<int> missing;
  for (const int expert : experts) {
    if (const auto found = index_.find({op.gate, expert}); found != index_.end()) {
      entries_.splice(entries_.end(), entries_, found->second);
    } else {
      missing.push_back(expert);
    }
  }
  counts_.hits += std::ssize(experts) - std::ssize(missing);
  counts_.misses += std::ssize(missing);

  std::vector<const ExpertCache::Entry*> on_host;
  host_.fetch(op, missing, on_host);
  for (size_t i = 0; i < missing.size(); ++i) {
    const auto entry = entries_.begin();
    entries_.splice(entries_.end(), entries_, entry);
    index_.erase(entry->key);
    entry->key = {op.gate, missing[i]};
    index_.emplace(entry->key, entry);
    fill(op, on_host[i]->wait(), entry->tiles);
  }
  host_.check();
  point_tables(op, experts);
}

}  // namespace onebit::gpu
