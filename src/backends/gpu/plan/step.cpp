#include "backends/gpu/plan/step.h"

#include <algorithm>

#include "backends/gpu/args/attention.h"
#include "backends/gpu/args/matmul.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

static_assert(kCachePageTokens == kPageTokens);

int run_bucket(int count) { return count <= 16 ? count : round_up(count, 16); }

template <class T>
T* list_at(uint8_t* buffer, size_t offset) {
  return reinterpret_cast<T*>(buffer + offset);
}

StepCounts count_work(const Batch& batch) {
  StepCounts counts{static_cast<int>(batch.tokens.size()),
                    static_cast<int>(batch.output_rows.size())};
  for (const Batch::Sequence& sequence : batch.sequences) {
    counts.pages += ceil_div(sequence.first_position + sequence.rows, kPageTokens);
    if (sequence.rows <= kMaxSplitRows) {
      counts.split_rows += sequence.rows;
    } else {
      counts.tiles += ceil_div(sequence.rows, kAttentionTileRows);
    }
  }
  return counts;
}

Bucket bucket_of(const Batch& batch, const StepCounts& counts) {
  const auto all = [&](auto holds) { return std::ranges::all_of(batch.sequences, holds); };
  const bool stateless = all([](const auto& sequence) { return sequence.slots_out.empty(); });
  return {bucket_size(counts.rows),
          bucket_size(counts.outputs),
          run_bucket(counts.split_rows),
          run_bucket(counts.tiles),
          all([](const auto& sequence) { return sequence.rows <= 1; }),
          stateless ? 0 : run_bucket(static_cast<int>(batch.sequences.size())),
          counts.candidates > 0,
          batch.drafting};
}

int first_saved(const Batch::Sequence& sequence) {
  return sequence.rows - static_cast<int>(sequence.slots_out.size());
}

RowInfo row_info(const Batch& batch, const Batch::Sequence& sequence, int i, int first_page) {
  const int position = sequence.first_position + i;
  return {batch.tokens[sequence.first_row + i],
          position,
          first_page,
          sequence.first_position + sequence.rows,
          sequence.second_segment != 0 && position >= sequence.second_segment ? 1 : 0,
          i >= first_saved(sequence) ? sequence.slots_out[i - first_saved(sequence)] : -1};
}

// Writes the sequence's page table, and returns its number of pages. An unused pool gets zeros.
int list_pages(const Batch::Sequence& sequence, int* list) {
  const int pages = ceil_div(sequence.first_position + sequence.rows, kPageTokens);
  for (int i = 0; i < pages; ++i) {
    *list++ = i < std::ssize(sequence.pages) ? sequence.pages[i] : 0;
    *list++ = i < std::ssize(sequence.window_pages) ? sequence.window_pages[i] : 0;
  }
  return pages;
}

}  // namespace

StepOffsets::StepOffsets(const Bucket& bucket)
    : rows(sizeof(StepCounts)),
      split_rows(rows + bucket.rows * sizeof(RowInfo)),
      tiles(split_rows + bucket.split_rows * sizeof(RowRun)),
      sequences(tiles + bucket.tiles * sizeof(RowRun)),
      outputs(sequences + bucket.sequences * sizeof(SequenceInfo)),
      pages(outputs + bucket.outputs * sizeof(int)) {}

int bucket_size(int count) {
  if (count <= kMaxMatvecRows) return count;
  return round_up(count, count <= 32 ? 16 : count <= 256 ? 64 : 128);  // whole GEMM tiles
}

Bucket largest_bucket(const Limits& limits) {
  return {.rows = bucket_size(limits.rows),
          .outputs = bucket_size(limits.outputs),
          .split_rows = run_bucket(std::min(limits.rows, limits.sequences * kMaxSplitRows)),
          .tiles = run_bucket(limits.rows / kAttentionTileRows + limits.sequences),
          .sequences = run_bucket(limits.sequences)};
}

size_t step_capacity(const Limits& limits) {
  return StepOffsets(largest_bucket(limits)).pages +
         sizeof(int) * kPools * limits.sequences * ceil_div(limits.context, kPageTokens);
}

PackedStep pack_step(const Batch& batch, int candidates, uint8_t* buffer) {
  StepCounts counts = count_work(batch);
  counts.candidates = candidates;
  const Bucket bucket = bucket_of(batch, counts);
  const StepOffsets offsets(bucket);
  std::fill_n(buffer, offsets.pages, 0);
  *list_at<StepCounts>(buffer, 0) = counts;
  std::ranges::copy(batch.output_rows, list_at<int>(buffer, offsets.outputs));

  auto* rows = list_at<RowInfo>(buffer, offsets.rows);
  auto* split_rows = list_at<RowRun>(buffer, offsets.split_rows);
  auto* tiles = list_at<RowRun>(buffer, offsets.tiles);
  auto* sequences = list_at<SequenceInfo>(buffer, offsets.sequences);
  int first_page = 0;
  for (const Batch::Sequence& sequence : batch.sequences) {
    for (int i = 0; i < sequence.rows; ++i) {
      const int row = sequence.first_row + i;
      const int position = sequence.first_position + i;
      rows[row] = row_info(batch, sequence, i, first_page);
      if (sequence.rows <= kMaxSplitRows) {
        *split_rows++ = {row, 1, position, first_page};
      } else if (i % kAttentionTileRows == 0) {
        *tiles++ = {row, std::min(kAttentionTileRows, sequence.rows - i), position, first_page};
      }
    }
    if (bucket.sequences > 0)
      *sequences++ = {sequence.first_row, sequence.rows, sequence.slot_in,
                      std::max(0, first_saved(sequence))};
    first_page += list_pages(sequence, list_at<int>(buffer, offsets.pages) + first_page * kPools);
  }
  // The prefill runs with the longest context go first, so that the attention kernel does not end
  // on a straggler.
  std::ranges::sort(tiles - counts.tiles, tiles, std::greater(), &RowRun::position);
  return {bucket, offsets.pages + sizeof(int) * kPools * first_page};
}

}  // namespace onebit::gpu
