// Paged attention for up to six queries that share a KV head, in three passes: the scores Q.K for
// every page, a softmax, and the weighted sum of V. kv_layouts.h has the page layouts.
//
// A vector lane accumulates one position's score, or one element of the output. No sum crosses
// queries, and a masked position adds an exact zero, so tiling cannot change a result.

#include <cstring>

#include "backends/cpu/simd/kv_layouts.h"
#include "backends/cpu/simd/parts.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

// The inner loop of both the Q.K and the V pass: it adds `count` FP16 rows, each times one factor
// for each query, to the sums. For row i, query q and lane c of kVectors vectors, sums[q][c] gains
// factors[q][first_factor + i] times the element at i * step + c / 8 * octet_step + c % 8.
template <int kQueries, int kVectors>
ONEBIT_INLINE void accumulate(const float* const* factors, int first_factor, const uint16_t* fp16,
                              int step, int octet_step, int count, const uint8_t* upcoming,
                              Floats (&sums)[kQueries][kVectors]) {
  for (int i = 0; i < count; ++i, fp16 += step) {
    prefetch<1>(upcoming, i * 2 * kLanes * kVectors);
    Floats loaded[kVectors];
    ONEBIT_UNROLL
    for (int v = 0; v < kVectors; ++v)
      loaded[v] = load_fp16_fast(fp16 + v * kLanes / 8 * octet_step + v * kLanes % 8);
    ONEBIT_UNROLL
    for (int q = 0; q < kQueries; ++q) {
      const Floats factor = splat(factors[q][first_factor + i]);
      ONEBIT_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[q][v] = fma(factor, loaded[v], sums[q][v]);
    }
  }
}

// Replaces the scores in [start, end) by unnormalised softmax weights, and zeroes the rest of [0,
// stride). Returns the sum of the weights.
float softmax_weights(float* scores, int start, int end, int stride, float scale, float soft_cap) {
  const int first = start / kLanes * kLanes;
  const int whole = (end + kLanes - 1) / kLanes * kLanes;
  for (int i = first; i < start; ++i) scores[i] = scores[start];
  for (int i = end; i < whole; ++i) scores[i] = scores[start];
  if (soft_cap != 0) {
    for (int i = first; i < whole; i += kLanes) {
      store(scores + i, hyperbolic_tangent(load<Floats>(scores + i) * splat(scale / soft_cap)));
    }
    scale = soft_cap;
  }
  Floats top = splat(scores[start]);
  for (int i = first; i < whole; i += kLanes) top = greater(top, load<Floats>(scores + i));
  top = across_lanes(top, [](Floats a, Floats b) { return greater(a, b); });
  Floats total{};
  for (int i = first; i < whole; i += kLanes) {
    Floats weight = exponential((load<Floats>(scores + i) - top) * splat(scale));
    if (i < start || i + kLanes > end) {
      weight = as<Floats>(as<SignedWords>(weight) & ~first_lanes(start - i) & first_lanes(end - i));
    }
    store(scores + i, weight);
    total += weight;
  }
  std::memset(scores, 0, sizeof(float) * first);
  std::memset(scores + whole, 0, sizeof(float) * (stride - whole));
  return sum_of_lanes(total)[0];
}

// Computes one AttentionTile. Positions and pages are counted from the first page that any query
// attends to.
template <class Layout, int kQueries>
class AttentionKernel {
 public:
  explicit AttentionKernel(const AttentionTile& tile)
      : tile_(tile),
        key_size_(tile.head_size),
        size_(tile.latent != 0 ? tile.latent : tile.head_size),
        skipped_(tile.starts[0] / kPageTokens * kPageTokens),
        length_(tile.ends[kQueries - 1] - skipped_),
        pages_((length_ + kPageTokens - 1) / kPageTokens) {
    for (int q = 0; q < kQueries; ++q) {
      scores_[q] = tile.work + q * (pages_ * kPageTokens + padded(size_));
      outputs_[q] = scores_[q] + pages_ * kPageTokens;
    }
  }

  void run() {
    for (int page = 0; page < pages_; ++page) score_page(page);
    float totals[kQueries];
    for (int q = 0; q < kQueries; ++q) {
      totals[q] = softmax_weights(scores_[q], tile_.starts[q] - skipped_, tile_.ends[q] - skipped_,
                                  pages_ * kPageTokens, tile_.scale, tile_.soft_cap);
      std::memset(outputs_[q], 0, sizeof(float) * padded(size_));
    }
    for (int page = 0; page < pages_; ++page) {
      const uint16_t* values = values_of(page);
      int column = 0;
      for (; column + kLanes * kVectors <= padded(size_); column += kLanes * kVectors)
        add_values<kVectors>(values, page, column);
      if (kLanes * kVectors > 16 && column < padded(size_)) add_values<2>(values, page, column);
    }
    for (int q = 0; q < kQueries; ++q) {
      const Floats share = splat(1 / totals[q]);
      for (int i = 0; i < size_; i += kLanes) {
        store_first(tile_.outputs[q] + i, size_ - i, load<Floats>(outputs_[q] + i) * share);
      }
    }
  }

 private:
  static constexpr int kVectors = kQueries <= 2 || kRegisters == 32 ? 4 : 2;

  // Accessing sums through this cast keeps them in registers. With load() and store(), GCC copies
  // them through the stack.
  static Floats* vectors(float* aligned) { return reinterpret_cast<Floats*>(aligned); }

  const uint8_t* keys_at(int page) const {
    return tile_.head + tile_.pages[skipped_ / kPageTokens + page] * tile_.page_stride;
  }
  const uint8_t* values_at(int page) const {
    return keys_at(page) + (tile_.latent != 0 ? 0 : Layout::key_bytes(size_));
  }
  uint16_t* spare() const {
    return reinterpret_cast<uint16_t*>(outputs_[kQueries - 1] + padded(size_));
  }

  const uint16_t* values_of(int page) const {
    if (tile_.latent == 0) return Layout::values(values_at(page), size_, spare());
    uint16_t* values = spare() + kPageTokens * key_size_;
    keys_as_values(Layout::keys(keys_at(page), key_size_, spare()), key_size_, size_, values);
    return values;
  }

  void score_page(int page) {
    const uint16_t* keys = Layout::keys(keys_at(page), key_size_, spare());
    const uint8_t* upcoming = page + 1 < pages_ ? keys_at(page + 1) : values_at(0);
    for (int slot = 0; slot < kPageTokens && page * kPageTokens + slot < length_;
         slot += kLanes * kVectors) {
      Floats sums[kQueries][kVectors] = {};
      accumulate(tile_.queries, 0, keys + slot * key_size_, 8, 8 * key_size_, key_size_,
                 upcoming + 2 * slot * key_size_, sums);
      ONEBIT_UNROLL
      for (int i = 0; i < kQueries * kVectors; ++i) {
        vectors(scores_[i / kVectors] + page * kPageTokens + slot)[i % kVectors] =
            sums[i / kVectors][i % kVectors];
      }
    }
  }

  template <int kWide>
  void add_values(const uint16_t* values, int page, int column) {
    const int first = page * kPageTokens;
    const uint8_t* upcoming =
        values_at(page + 1 < pages_ ? page + 1 : page) + 2 * column * kPageTokens;
    Floats sums[kQueries][kWide];
    ONEBIT_UNROLL
    for (int i = 0; i < kQueries * kWide; ++i)
      sums[i / kWide][i % kWide] = vectors(outputs_[i / kWide] + column)[i % kWide];
    accumulate(scores_, first, values + column, padded(size_), 8,
               length_ - first < kPageTokens ? length_ - first : kPageTokens, upcoming, sums);
    ONEBIT_UNROLL
    for (int i = 0; i < kQueries * kWide; ++i)
      vectors(outputs_[i / kWide] + column)[i % kWide] = sums[i / kWide][i % kWide];
  }

  const AttentionTile& tile_;
  const int key_size_;
  const int size_;  // the elements in one value vector
  const int skipped_;
  const int length_;
  const int pages_;
  float* scores_[kQueries];
  float* outputs_[kQueries];
};

template <class Layout>
void attend(const AttentionTile& tile) {
  with_constant<AttentionTile::kMaxQueries>(
      tile.count, [&]<int kQueries>() { AttentionKernel<Layout, kQueries>(tile).run(); });
}

template <class Layout>
void read_page(const uint8_t* head_page, int size, bool has_values, uint16_t* fp16, float* work) {
  auto* rows = reinterpret_cast<uint16_t*>(work);
  uint16_t* spare = rows + kPageTokens * padded(size);
  const auto give = [&](const uint16_t* from) {
    for (int slot = 0; slot < kPageTokens; ++slot, fp16 += size)
      std::memcpy(fp16, from + slot * padded(size), sizeof(uint16_t) * size);
  };
  keys_as_values(Layout::keys(head_page, size, spare), size, size, rows);
  give(rows);
  if (has_values) give(Layout::values(head_page + Layout::key_bytes(size), size, spare));
}

template <class Layout>
void write_page(const uint16_t* fp16, int size, bool has_values, uint8_t* head_page, float* work) {
  for (int slot = 0; slot < kPageTokens; ++slot) {
    for (int part = 0; part < (has_values ? 2 : 1); ++part) {
      const uint16_t* from = fp16 + (part * kPageTokens + slot) * size;
      int i = 0;
      for (; i + kLanes <= size; i += kLanes) store(work + part * size + i, load_fp16(from + i));
      for (; i < size; ++i) work[part * size + i] = splat_fp16(from[i])[0];
    }
    Layout::write(work, has_values ? work + size : nullptr, size, slot, head_page);
  }
}

}  // namespace

const CacheKernels kFp16Cache{Fp16Page::bytes, Fp16Page::write, attend<Fp16Page>,
                              read_page<Fp16Page>, write_page<Fp16Page>};
const CacheKernels kQ8Cache{Q8Page::bytes, Q8Page::write, attend<Q8Page>, read_page<Q8Page>,
                            write_page<Q8Page>};

}  // namespace onebit::cpu::ONEBIT_ISA
