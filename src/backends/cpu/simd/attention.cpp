// Flash attention over the paged KV cache, for a tile of queries that share a KV head.
//
// The context is cut into blocks at fixed positions. A block's keys and values stay in cache while
// each group of queries takes three steps: the scores Q.K, a softmax over this block alone, and the
// weights times V. The queries and the weights are rounded to 16-bit integers, as the cache is
// (kv_layouts.h), and attention_matmuls.h multiplies them. Each block's result is then folded into
// the query's running one, in order.
//
// A block's result depends only on the query and the block, and a masked position adds an exact
// zero. So the bits are the same for any tile, and when other threads compute the blocks and
// merge() folds them. Scores are in units of ln 2.

#include "backends/cpu/simd/attention_matmuls.h"
#ifdef __AVX512F__
#include "backends/cpu/amx/attention_matmuls.h"
#endif

namespace onebit::cpu::ONEBIT_ISA {
namespace {

using Query = AttentionTile::Query;

constexpr float kLog2E = 1.44269504F;

// 2^x to four parts in a million, for x up to 0, but at least 2^-64. The default NaN stays one.
ONEBIT_INLINE Floats power_of_two(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  x = greater(splat(-64), x);
  const Floats whole = x + kRounder;
  const Floats rest = x - (whole - kRounder);
  Floats series = fma(rest, splat(0.009582853F), splat(0.05590643F));
  series =
      fma(rest, fma(rest, fma(rest, series, splat(0.24024099F)), splat(0.69312419F)), splat(1));
  return as<Floats>(as<Words>(series) + (as<Words>(whole) << 23));
}

// One query's attention over some positions, in AttentionTile::partial_floats() floats.
class Partial {
 public:
  ONEBIT_INLINE Partial(float* floats, int squares) : floats_(floats), squares_(squares) {}

  ONEBIT_INLINE float& top() const { return floats_[0]; }     // the greatest score
  ONEBIT_INLINE float& total() const { return floats_[1]; }   // of 2^(score - top); 0 if empty
  ONEBIT_INLINE float* sums() const { return floats_ + 16; }  // of 2^(score - top) * value

  // Adds later positions, whose vector v of square s of sums is added_sums(s, v).
  template <class Source>
  ONEBIT_INLINE void fold(float added_top, float added_total, const Source& added_sums) const {
    const auto update = [&](const auto& combine) {
      for (int square = 0; square < squares_; ++square) {
        ONEBIT_UNROLL
        for (int v = 0; v < kSideVectors; ++v) {
          float* at = sums() + square * kSide + v * kLanes;
          store(at, combine(at, added_sums(square, v)));
        }
      }
    };
    if (total() == 0) {
      top() = added_top, total() = added_total;
      return update([](const float*, Floats added) { return added; });
    }
    const bool rises = added_top > top();
    const Floats shrink = power_of_two(-magnitude(splat(added_top - top())));
    const Floats old_share = rises ? shrink : splat(1);
    const Floats new_share = rises ? splat(1) : shrink;
    top() = rises ? added_top : top();
    total() = total() * old_share[0] + added_total * new_share[0];
    update([&](const float* at, Floats added) {
      return fma(load<Floats>(at), old_share, added * new_share);
    });
  }

  ONEBIT_INLINE void finish(const HeadFormat& format, float* out) const {
    const int size = format.latent != 0 ? format.latent : format.size;
    const Floats share = splat(1 / total());
    for (int i = 0; i < size; i += kLanes)
      store_first(out + i, size - i, load<Floats>(sums() + i) * share);
    rotate(format, value_plane(format), size, out);
  }

 private:
  float* floats_;
  int squares_;
};

template <class Matmuls>
class FlashAttention {
 public:
  explicit FlashAttention(const AttentionTile& tile)
      : tile_(tile),
        groups_((tile.count + kGroup - 1) / kGroup),
        query_squares_((squares_of(tile.format.size) + 1) / 2 * 2),
        free_(reinterpret_cast<uint8_t*>(tile.work)),
        reader_(tile, pages_of(0, tile.count), groups_,
                groups_ > 1 && Matmuls::kPagesAtOnce == 1 ? kBlockPages : Matmuls::kPagesAtOnce,
                take<Square>(KvReader::spare_squares(tile.format.size))),
        matmuls_(reader_, take<Square>(Matmuls::spare_squares(tile.format.size))),
        scores_(take<Sums<kGroup>>(kBlockPages > query_squares_ ? kBlockPages : query_squares_)),
        weights_(take<Factors<kGroup>>(kBlockPages)),
        queries_(take<Factors<kGroup>>(groups_ * query_squares_)),
        partial_floats_(AttentionTile::partial_floats(reader_.value_squares * kSide)),
        partials_(tile.partials != nullptr ? tile.partials
                                           : take<float>(tile.count * partial_floats_)) {}

  void run() {
    const bool whole = tile_.partials == nullptr;
    const PageRange pages = pages_of(0, tile_.count);
    const int first = whole ? pages.first / kBlockPages : tile_.block;
    const int last = whole ? (pages.end - 1) / kBlockPages : tile_.block;
    reader_.open(first);
    reader_.warm_up();
    round_queries();
    for (int block = first; block <= last; ++block) {
      const PageRange block_pages = reader_.open(block);
      matmuls_.open(block_pages);
      for (int page = block_pages.first; page < block_pages.end; ++page) {
        key_units_[page % kBlockPages] = reader_.units(0, page);
        value_units_[page % kBlockPages] = reader_.units(1, page);
      }
      for (int group = 0; group < groups_; ++group) attend(group, block_pages);
    }
    for (int q = 0; whole && q < tile_.count; ++q)
      partial(q).finish(tile_.format, tile_.queries[q].out);
  }

 private:
  static constexpr int kGroup = Matmuls::kGroup;

  template <class Item>
  Item* take(size_t count) {
    auto* items = reinterpret_cast<Item*>(free_);
    free_ += (sizeof(Item) * count + 63) / 64 * 64;
    return items;
  }

  Partial partial(int query) const {
    return {partials_ + query * partial_floats_, reader_.value_squares};
  }

  PageRange pages_of(int first_query, int count) const {
    return {tile_.queries[first_query].start / kPageTokens,
            (tile_.queries[first_query + count - 1].end - 1) / kPageTokens + 1};
  }

  void round_queries() {
    const HeadFormat& format = tile_.format;
    const int squares = reader_.key_squares;
    const float scale = tile_.scale * (tile_.soft_cap != 0 ? 1 / tile_.soft_cap : kLog2E);
    auto* head = reinterpret_cast<float*>(scores_);
    for (int q = 0; q < tile_.count; ++q) {
      copy_padded(tile_.queries[q].vector, format.size, head);
      rotate(format, key_plane(format), format.size, head);
      const float unit = unit_for(head, squares, kMaxElement, kMaxQueryNorm, 0x1p-48F);
      query_units_[q] = unit * scale;
      for (int i = 0; i < squares; ++i) {
        store_factors(head + i * kSide, splat(1 / unit),
                      queries_[q / kGroup * query_squares_ + i].of[q % kGroup]);
      }
      partial(q).total() = 0;
    }
    for (int group = 0; group < groups_; ++group)
      Matmuls::arrange_queries(queries_ + group * query_squares_, squares);
  }

  // Calls visit(page in the block, vector, mask) for a query's scores in `pages`. mask(a, b) gives
  // `a` at the positions that the query attends to, and `b` at the others.
  template <class Visit>
  ONEBIT_INLINE static void for_each_vector(const Query& query, PageRange pages,
                                            const Visit& visit) {
    for (int page = pages.first; page < pages.end; ++page) {
      const int start = query.start - page * kPageTokens;
      const int end = query.end - page * kPageTokens;
      const auto index = static_cast<unsigned>(page) % kBlockPages;
      if (start <= 0 && end >= kPageTokens) {
        ONEBIT_UNROLL
        for (int v = 0; v < kSideVectors; ++v) visit(index, v, [](Floats a, Floats) { return a; });
        continue;
      }
      for (int v = 0; v < kSideVectors; ++v) {
        const SignedWords seen = ~first_lanes(start - v * kLanes) & first_lanes(end - v * kLanes);
        visit(index, v, [seen](Floats a, Floats b) {
          return as<Floats>((as<SignedWords>(a) & seen) | (as<SignedWords>(b) & ~seen));
        });
      }
    }
  }

  // Turns row `row` of the integer scores into floats, and returns the greatest.
  template <bool kCapped>
  ONEBIT_INLINE float scale_scores(int query, int row, PageRange pages) {
    const Floats unit = splat(query_units_[query]);
    const Floats cap = splat(tile_.soft_cap * kLog2E);
    const Floats lowest = splat(-__builtin_inff());
    Sums<kGroup>* scores = scores_;
    Floats top = lowest;
    for_each_vector(tile_.queries[query], pages,
                    [&](int page, int v, const auto& mask) __attribute__((always_inline)) {
                      Words& at = scores[page].of[row][v];
                      Floats score =
                          sum_as_floats(at) * load<Floats>(key_units_[page] + v * kLanes) * unit;
                      if constexpr (kCapped) {
                        score = hyperbolic_tangent(score) * cap;
                      }
                      at = as<Words>(score);
                      top = greater(top, mask(score, lowest));
                    });
    return greatest_of_lanes(top)[0];
  }

  struct Softmax {
    float top;
    float total;
    float unit;  // of the integer weights
  };

  // Turns a row of scores into weights, each times the unit of its token's value.
  ONEBIT_INLINE void exponentiate(int query, int row, PageRange pages, Softmax& softmax) {
    const Floats top = splat(softmax.top);
    Sums<kGroup>* scores = scores_;
    Floats total{};
    Floats sum{};
    Floats greatest{};
    for_each_vector(tile_.queries[query], pages,
                    [&](int page, int v, const auto& mask) __attribute__((always_inline)) {
                      Words& at = scores[page].of[row][v];
                      const Floats power = power_of_two(as<Floats>(at) - top);
                      const Floats weight =
                          mask(power * load<Floats>(value_units_[page] + v * kLanes), Floats{});
                      at = as<Words>(weight);
                      total += mask(power, Floats{});
                      sum += weight;
                      greatest = greater(greatest, weight);
                    });
    softmax.total = sum_of_lanes(total)[0];
    // A NaN among the weights reaches the sum, which is the operand that greater() then returns.
    softmax.unit = greater(greatest_of_lanes(greatest) * (1 / kMaxElement),
                           sum_of_lanes(sum) * (1 / kMaxWeightSum))[0];
  }

  // Runs one group of queries over one block. Each pass of the softmax takes all the queries in
  // turn, so that their reductions overlap.
  void attend(int group, PageRange block) {
    const int first = group * kGroup;
    const int count = tile_.count - first < kGroup ? tile_.count - first : kGroup;
    const PageRange wanted = pages_of(first, count);
    const PageRange pages{wanted.first > block.first ? wanted.first : block.first,
                          wanted.end < block.end ? wanted.end : block.end};
    if (pages.first >= pages.end) return;
    matmuls_.score(queries_ + group * query_squares_, group, count, pages, scores_);
    Softmax softmax[kGroup];
    for (int q = 0; q < count; ++q) {
      softmax[q].top = tile_.soft_cap != 0 ? scale_scores<true>(first + q, q, pages)
                                           : scale_scores<false>(first + q, q, pages);
    }
    for (int q = 0; q < count; ++q) exponentiate(first + q, q, pages, softmax[q]);
    Sums<kGroup>* sums = scores_;
    Factors<kGroup>* weights = weights_;
    const int first_index = pages.first % kBlockPages;
    for (int q = 0; q < count; ++q) {
      const Floats per_unit = splat(softmax[q].total == 0 ? 0 : 1 / softmax[q].unit);
      for (int i = first_index; i < first_index + pages.end - pages.first; ++i)
        store_factors(sums[i].of[q], per_unit, weights[i].of[q]);
    }
    matmuls_.mix(weights, group, count, pages, sums);
    for (int q = 0; q < count; ++q) {
      if (softmax[q].total == 0) continue;  // it attends to no position of this block
      const Floats unit = splat(softmax[q].unit);
      partial(first + q).fold(softmax[q].top, softmax[q].total, [&](int square, int v) {
        return sum_as_floats(sums[square].of[q][v]) * unit;
      });
    }
  }

  const AttentionTile& tile_;
  const int groups_;
  const int query_squares_;
  uint8_t* free_;  // the rest of the tile's scratch
  KvReader reader_;
  Matmuls matmuls_;
  Sums<kGroup>* const scores_;      // [page of the block]; also the weights times V, as [square]
  Factors<kGroup>* const weights_;  // [page of the block]
  Factors<kGroup>* const queries_;  // [group][square]
  const size_t partial_floats_;
  float* const partials_;
  float query_units_[AttentionTile::kMaxQueries];  // with the scale of the scores
  const float* key_units_[kBlockPages];
  const float* value_units_[kBlockPages];
};

void attend(const AttentionTile& tile) { FlashAttention<VectorMatmuls>(tile).run(); }

void merge(const HeadFormat& format, float* partials, size_t stride, int count, float* out) {
  const int squares = squares_of(format.latent != 0 ? format.latent : format.size);
  for (int i = 0; i < count; ++i) {
    for (size_t j = 0; j < AttentionTile::partial_floats(squares * kSide); j += 16)
      prefetch<1>(partials + i * stride + j, 0);
  }
  const Partial all(partials, squares);
  for (int i = 1; i < count; ++i) {
    const Partial next(partials + i * stride, squares);
    all.fold(next.top(), next.total(), [&](int square, int v) {
      return load<Floats>(next.sums() + square * kSide + v * kLanes);
    });
  }
  all.finish(format, out);
}

}  // namespace

const AttentionKernels kAttention{attend, merge};

#ifdef __AVX512F__
const AttentionKernels kAmxAttention{[](const AttentionTile& tile) {
                                       if (tile.count < AmxMatmuls::kMinQueries)
                                         return attend(tile);
                                       FlashAttention<AmxMatmuls>(tile).run();
                                     },
                                     merge, AttentionTile::kMaxQueries};
#endif

}  // namespace onebit::cpu::ONEBIT_ISA
