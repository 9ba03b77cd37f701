#include "gpu/step.h"

#include <algorithm>

#include "base/memory.h"

namespace onebit::gpu {
namespace {

static_assert(kCachePageTokens == kPageTokens);

// With so few rows, splitting the context for each beats one block that walks all of it.
constexpr int kMostSingleRows = 4;

int run_bucket(int count) { return count <= 16 ? count : round_up(count, 16); }

template <class T>
T* list_at(uint8_t* buffer, size_t offset) {
  return reinterpret_cast<T*>(buffer + offset);
}

StepCounts count_work(const Batch& batch) {
  StepCounts counts{static_cast<int>(batch.tokens.size()), static_cast<int>(batch.output_rows.size())};
  for (const Batch::Sequence& sequence : batch.sequences) {
    counts.pages += ceil_div(sequence.first_position + sequence.rows, kPageTokens);
    if (sequence.rows <= kMostSingleRows) {
      counts.singles += sequence.rows;
    } else {
      counts.tiles += ceil_div(sequence.rows, kAttentionTileRows);
    }
  }
  return counts;
}

}  // namespace

StepOffsets::StepOffsets(const Bucket& bucket)
    : rows(sizeof(StepCounts)),
      singles(rows + bucket.rows * sizeof(RowInfo)),
      tiles(singles + bucket.singles * sizeof(RowRun)),
      outputs(tiles + bucket.tiles * sizeof(RowRun)),
      pages(outputs + bucket.outputs * sizeof(int)) {}

int bucket_size(int count) { return count <= kMatvecRows ? count : round_up(count, count <= 32 ? 16 : 64); }

Bucket largest_bucket(const Limits& limits) {
  return {.rows = bucket_size(limits.rows),
          .outputs = bucket_size(limits.outputs),
          .singles = run_bucket(std::min(limits.rows, limits.sequences * kMostSingleRows)),
          .tiles = run_bucket(limits.rows / kAttentionTileRows + limits.sequences)};
}

size_t step_capacity(const Limits& limits) {
  return StepOffsets(largest_bucket(limits)).pages +
         sizeof(int) * limits.sequences * ceil_div(limits.context, kPageTokens);
}

PackedStep pack_step(const Batch& batch, uint8_t* buffer) {
  const StepCounts counts = count_work(batch);
  const Bucket bucket{bucket_size(counts.rows), bucket_size(counts.outputs), run_bucket(counts.singles),
                      run_bucket(counts.tiles),
                      std::ranges::all_of(batch.sequences, [](const auto& sequence) { return sequence.rows <= 1; })};
  const StepOffsets offsets(bucket);
  std::fill_n(buffer, offsets.pages, 0);
  *list_at<StepCounts>(buffer, 0) = counts;
  std::ranges::copy(batch.output_rows, list_at<int>(buffer, offsets.outputs));

  auto* rows = list_at<RowInfo>(buffer, offsets.rows);
  auto* singles = list_at<RowRun>(buffer, offsets.singles);
  auto* tiles = list_at<RowRun>(buffer, offsets.tiles);
  int first_page = 0;
  for (const Batch::Sequence& sequence : batch.sequences) {
    for (int i = 0; i < sequence.rows; ++i) {
      const int row = sequence.first_row + i;
      const int position = sequence.first_position + i;
      rows[row] = {batch.tokens[row], position, first_page};
      if (sequence.rows <= kMostSingleRows) {
        *singles++ = {row, 1, position, first_page};
      } else if (i % kAttentionTileRows == 0) {
        *tiles++ = {row, std::min(kAttentionTileRows, sequence.rows - i), position, first_page};
      }
    }
    const int pages = ceil_div(sequence.first_position + sequence.rows, kPageTokens);
    std::copy_n(sequence.pages.begin(), pages, list_at<int>(buffer, offsets.pages) + first_page);
    first_page += pages;
  }
  // The longest work starts first.
  std::ranges::sort(tiles - counts.tiles, tiles, std::greater(), &RowRun::position);
  return {bucket, offsets.pages + first_page * sizeof(int)};
}

}  // namespace onebit::gpu
