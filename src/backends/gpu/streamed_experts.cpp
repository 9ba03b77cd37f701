#include "backends/gpu/streamed_experts.h"

#include <algorithm>

namespace onebit::gpu {
namespace {

// One expert's part of one of an op's matrices.
struct Share {
  MatrixUse use;
  Matrix rows;
  int parts;
  size_t file_at, file_bytes;    // in an entry of the host's cache
  size_t tiles_at, tiles_bytes;  // in one of the device's
};

std::vector<Share> shares_of(const Program& program, const Experts& op) {
  std::vector<Share> shares;
  for (const MatrixUse& use : op_matrices(op)) {
    Share share{use, program.weights[use.weight]->matrix, use.parts / op.experts};
    share.rows.rows /= op.experts;
    share.file_bytes = share.rows.rows * row_bytes(share.rows.type, share.rows.columns);
    share.tiles_bytes = packed_bytes(share.rows, share.parts);
    if (!shares.empty()) {
      share.file_at = round_up<size_t>(shares.back().file_at + shares.back().file_bytes, 256);
      share.tiles_at = round_up<size_t>(shares.back().tiles_at + shares.back().tiles_bytes, 256);
    }
    shares.push_back(share);
  }
  return shares;
}

struct Sizes {
  size_t file_bytes = 0;  // these three are the most of any op
  size_t tiles_bytes = 0;
  size_t experts = 0;
  size_t all_experts = 0;
};

Sizes sizes_of(const Program& program) {
  Sizes sizes;
  for (const Node& node : program.nodes) {
    const auto* op = std::get_if<Experts>(&node.op);
    if (op == nullptr) continue;
    const Share last = shares_of(program, *op).back();
    sizes.file_bytes =
        std::max(sizes.file_bytes, round_up<size_t>(last.file_at + last.file_bytes, 256));
    sizes.tiles_bytes =
        std::max(sizes.tiles_bytes, round_up<size_t>(last.tiles_at + last.tiles_bytes, 256));
    sizes.experts = std::max<size_t>(sizes.experts, op->experts);
    sizes.all_experts += op->experts;
  }
  return sizes;
}

// It takes up to half of the host's free memory, as it fills.
ExpertCache make_host_cache(const Program& program) {
  const Sizes sizes = sizes_of(program);
  const size_t least = ExpertCache::min_bytes(program, sizes.file_bytes);
  const size_t bytes =
      std::clamp(available_host_bytes() / 2, least, least + sizes.all_experts * sizes.file_bytes);
  return {program, sizes.file_bytes, bytes,
          [&program](const Experts& op, WeightId weight, const Matrix& rows, uint8_t* entry) {
            for (const Share& share : shares_of(program, op)) {
              if (share.use.weight == weight)
                std::copy_n(rows.data, share.file_bytes, entry + share.file_at);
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

StreamedExperts::StreamedExperts(const Loaded& loaded, Stream& stream)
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

std::vector<int> StreamedExperts::chosen(const Experts& op, int rows) {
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
  const std::vector<Share> shares = shares_of(*loaded_.program, op);
  stream_.upload(staging_, file_bytes, shares.back().file_at + shares.back().file_bytes);
  stream_.zero(tiles, entry_bytes_);
  for (const Share& share : shares) {
    const size_t part_bytes =
        loaded_.placement.matrix(share.use.weight, share.use.parts).part_bytes;
    for (int part = 0; part < share.parts; ++part) {
      stream_.launch(repack_launch(share.rows, share.rows.rows / share.parts,
                                   staging_ + share.file_at + share.file_bytes / share.parts * part,
                                   tiles + share.tiles_at + part * part_bytes));
    }
  }
}

// Rows past the step's own may hold any route, so the other experts point at memory that can be
// read.
void StreamedExperts::point_tables(const Experts& op, const std::vector<int>& experts) {
  for (const Share& share : shares_of(*loaded_.program, op)) {
    const PlacedMatrix& placed = loaded_.placement.matrix(share.use.weight, share.use.parts);
    std::vector<uint8_t*> table(share.use.parts, entries_.back().tiles + share.tiles_at);
    for (const int expert : experts) {
      for (int part = 0; part < share.parts; ++part) {
        table[expert * share.parts + part] =
            index_.at({op.gate, expert})->tiles + share.tiles_at + part * placed.part_bytes;
      }
    }
    stream_.upload(loaded_.weights + placed.table, static_cast<const void*>(table.data()),
                   table.size() * sizeof(uint8_t*));
  }
}

void StreamedExperts::fetch(const Experts& op, int rows) {
  const std::vector<int> experts = chosen(op, rows);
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
