#pragma once

// The two matmuls of attention on AMX tiles, with the interface of simd/attention_matmuls.h and the
// same exact sums. Each 16-bit operand is split into an unsigned low byte and a signed high byte.
// Four byte matmuls then give the low, middle and high parts of the 32-bit result. A tile is 64
// bytes deep, so squares are taken two at a time, with their bytes interleaved.

#include "backends/cpu/amx/tiles.h"
#include "backends/cpu/simd/attention_matmuls.h"
#include "backends/cpu/simd/prefetch.h"

namespace onebit::cpu::ONEBIT_ISA {

class AmxMatmuls {
 public:
  static constexpr int kGroup = kAmxTokens;
  static constexpr int kPagesAtOnce = 2;
  // With fewer queries, splitting the keys and values costs more than the tiles save.
  static constexpr int kMinQueries = 2 * kGroup;
  static constexpr size_t spare_squares(int head_size) {
    return static_cast<size_t>(2 * kBlockPages) * (squares_of(head_size) + 1);
  }

  ONEBIT_INLINE AmxMatmuls(KvReader& reader, Square* spare)
      : reader_(reader),
        key_depth_((reader.key_squares + 1) / 2),
        keys_(reinterpret_cast<Split*>(spare)),
        values_(keys_ + kBlockPages * kSideVectors * key_depth_) {}

  // Splits a group's queries in place. If the number of squares is odd, a spare one follows.
  ONEBIT_INLINE static void arrange_queries(Factors<kGroup>* queries, int squares) {
    if (squares % 2 != 0) std::memset(queries + squares, 0, sizeof *queries);
    for (int i = 0; i < squares; i += 2) split_factors(queries + i);
  }

  // Splits the block's keys into keys_[page][16 tokens][two squares], and its values into
  // values_[16 elements][two pages]. A square that has no partner stands in for it: its factors
  // are zero.
  void open(PageRange block) {
    for (int page = block.first; page < block.end; ++page) {
      const Square* keys = reader_.keys(page);
      Split* to = keys_ + page % kBlockPages * kSideVectors * key_depth_;
      for (int i = 0; i < reader_.key_squares; i += 2)
        split_squares(keys[i], keys[i + 1 < reader_.key_squares ? i + 1 : i], to + i / 2,
                      key_depth_);
    }
    for (int page = block.first / 2 * 2; page < block.end; page += 2) {
      const Square* first = reader_.values(page < block.first ? page + 1 : page);
      const Square* second = reader_.values(page + 1 < block.end ? page + 1 : page);
      for (int i = 0; i < reader_.value_squares; ++i) {
        split_squares(first[i], second[i],
                      values_ + i * kSideVectors * kValueDepth + page % kBlockPages / 2,
                      kValueDepth);
      }
    }
  }

  void score(const Factors<kGroup>* queries, int group, int /*count*/, PageRange pages,
             Sums<kGroup>* scores) {
    for (int page = pages.first; page < pages.end; ++page) {
      PrefetchQueue ahead = queue_of(reader_.ahead(0, page, group), kSideVectors * key_depth_);
      for (int v = 0; v < kSideVectors; ++v) {
        multiply(queries, keys_ + (page % kBlockPages * kSideVectors + v) * key_depth_, key_depth_,
                 ahead, &scores[page % kBlockPages].of[0][v]);
      }
    }
    join_pending();
  }

  void mix(Factors<kGroup>* weights, int group, int /*count*/, PageRange pages, Sums<kGroup>* out) {
    const int first = pages.first % kBlockPages;
    const int end = first + pages.end - pages.first;
    if (first % 2 != 0) std::memset(weights + first - 1, 0, sizeof *weights);
    if (end % 2 != 0) std::memset(weights + end, 0, sizeof *weights);
    const int skipped = first / 2;
    const int depth = (end + 1) / 2 - skipped;
    for (int i = skipped; i < skipped + depth; ++i) split_factors(weights + 2 * i);
    for (int v = 0; v < reader_.value_squares * kSideVectors; ++v) {
      const int page = pages.first + v;
      PrefetchQueue ahead =
          page < pages.end ? queue_of(reader_.ahead(1, page, group), depth) : PrefetchQueue{};
      multiply(weights + 2 * skipped, values_ + v * kValueDepth + skipped, depth, ahead,
               &out[v / kSideVectors].of[0][v % kSideVectors]);
    }
    join_pending();
  }

 private:
  using Tile = Words[kAmxTokens];
  struct Split {
    Tile low;
    Tile high;
  };
  static constexpr int kValueDepth = kBlockPages / 2;
  // Tile registers.
  enum { kLow, kMiddle, kHigh, kLeftLow, kLeftHigh, kRightLow, kRightHigh };

  ONEBIT_INLINE static void split(Shorts first, Shorts second, Words& low, Words& high) {
    low = as<Words>((first & 0x00FF) | second << 8);
    high = as<Words>(first >> 8 | (second & 0xFF00));
  }

  ONEBIT_INLINE static void split_factors(Factors<kGroup>* two) {
    auto* to = reinterpret_cast<Split*>(two);
    ONEBIT_UNROLL
    for (int q = 0; q < kGroup; ++q) {
      Words low;
      Words high;
      split(load<Shorts>(two[0].of[q]), load<Shorts>(two[1].of[q]), low, high);
      store(to->low + q, low), store(to->high + q, high);
    }
  }

  // The first 16 columns go to to[0], and the others to to[stride].
  ONEBIT_INLINE static void split_squares(const Square& first, const Square& second, Split* to,
                                          int stride) {
    for (int row = 0; row < kPairRows; ++row) {
      ONEBIT_UNROLL
      for (int v = 0; v < kSideVectors; ++v) {
        split(load<Shorts>(first.pairs[row][v * kLanes]),
              load<Shorts>(second.pairs[row][v * kLanes]), to[v * stride].low[row],
              to[v * stride].high[row]);
      }
    }
  }

  ONEBIT_INLINE static PrefetchQueue queue_of(Lookahead ahead, int calls) {
    PrefetchQueue queue{ahead.first, ahead.first + ahead.bytes, 0};
    queue.spread_over(calls);
    return queue;
  }

  // Computes 16 queries by 16 columns. The parts are joined into `out` during the next call, when
  // the tiles are busy and their stores have had time to finish.
  ONEBIT_INLINE void multiply(const Factors<kGroup>* factors, const Split* right, int depth,
                              PrefetchQueue& ahead, Words* out) {
    const auto* left = reinterpret_cast<const Split*>(factors);
    zero_tile<kLow>(), zero_tile<kMiddle>(), zero_tile<kHigh>();
    for (int i = 0; i < depth; ++i) {
      load_tile<kLeftLow>(left[i].low, sizeof(Words));
      load_tile<kRightLow>(right[i].low, sizeof(Words));
      add_tile_products<kLow, kLeftLow, kRightLow, false, false>();
      load_tile<kLeftHigh>(left[i].high, sizeof(Words));
      add_tile_products<kMiddle, kLeftHigh, kRightLow, true, false>();
      load_tile<kRightHigh>(right[i].high, sizeof(Words));
      add_tile_products<kMiddle, kLeftLow, kRightHigh, false, true>();
      add_tile_products<kHigh, kLeftHigh, kRightHigh, true, true>();
      ahead.fetch();
    }
    join_pending();
    store_tile<kLow>(parts_[0]), store_tile<kMiddle>(parts_[1]), store_tile<kHigh>(parts_[2]);
    pending_ = out;
  }

  ONEBIT_INLINE void join_pending() {
    if (pending_ == nullptr) return;
    Words* out = pending_;
    ONEBIT_UNROLL
    for (int q = 0; q < kGroup; ++q)
      out[q * kSideVectors] = parts_[0][q] + (parts_[1][q] << 8) + (parts_[2][q] << 16);
    pending_ = nullptr;
  }

  Tile parts_[3];
  const TileShapes shapes_{sizeof(Words)};
  KvReader& reader_;
  const int key_depth_;  // pairs of squares in a key
  Split* const keys_;
  Split* const values_;
  Words* pending_ = nullptr;
};

}  // namespace onebit::cpu::ONEBIT_ISA
