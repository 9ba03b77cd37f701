#pragma once

// How the attention kernel reads one KV head: each page's keys and values as squares of integers,
// and what to prefetch meanwhile.

#include "backends/cpu/simd/kv_layouts.h"

namespace onebit::cpu::ONEBIT_ISA {

constexpr int kBlockPages = AttentionTile::kBlockTokens / kPageTokens;

// Indices into a sequence's page table.
struct PageRange {
  int first;
  int end;
};

// Bytes to prefetch while one plane of one page is multiplied.
struct Lookahead {
  const uint8_t* first;
  int bytes;
};

class KvReader {
 public:
  static constexpr size_t spare_squares(int head_size) {
    return static_cast<size_t>(2 * kBlockPages) * squares_of(head_size);
  }

  // `pages` are those that the tile's queries attend to. The queries come in `groups`, each of
  // which makes a pass over a block. The last `kept` pages, a power of two, stay dequantized in
  // `spare`.
  ONEBIT_INLINE KvReader(const AttentionTile& tile, PageRange pages, int groups, int kept,
                         Square* spare)
      : key_squares(squares_of(tile.format.size)),
        value_squares(tile.format.latent != 0 ? squares_of(tile.format.latent) : key_squares),
        tile_(tile),
        planes_{key_plane(tile.format), value_plane(tile.format)},
        pages_(pages),
        groups_(groups),
        kept_(kept),
        spare_(spare) {
    // Far enough to cover memory's latency, as with the weights.
    const auto distance = static_cast<int>(PrefetchRange::kDistance / planes_[0].square_bytes());
    distance_ = distance / key_squares < 1   ? 1
                : distance / key_squares < 4 ? distance / key_squares
                                             : 4;
    std::memset(held_, -1, sizeof held_);
  }

  // Starts a block, and returns its pages.
  ONEBIT_INLINE PageRange open(int block) {
    const int first = block * kBlockPages;
    block_ = {first > pages_.first ? first : pages_.first,
              first + kBlockPages < pages_.end ? first + kBlockPages : pages_.end};
    return block_;
  }

  // Prefetches what ahead() would have, had an earlier block been read.
  ONEBIT_INLINE void warm_up() const {
    for (int page = block_.first; page < block_.first + distance_ && page < block_.end; ++page) {
      for (size_t i = 0; i < planes_[0].end(); i += 64) prefetch<1>(at(page), i);
    }
  }

  ONEBIT_INLINE const float* units(int plane, int page) const {
    return reinterpret_cast<const float*>(at(page) + planes_[plane].offset);
  }

  ONEBIT_INLINE const Square* keys(int page) { return integers(0, page); }

  ONEBIT_INLINE const Square* values(int page) {
    if (tile_.format.latent == 0) return integers(1, page);
    Square* transposed = place(1, page);
    if (take(1, page)) {
      const Square* from = keys(page);
      for (int i = 0; i < value_squares; ++i) keys_as_values(from[i], transposed[i]);
    }
    return transposed;
  }

  // Returns the codes to prefetch while `group` multiplies this plane (0 for keys, 1 for values) of
  // `page`, and prefetches their units and steps. A lone group streams: it reads a block's keys,
  // then its values, then the next block, and prefetches a few planes ahead in that order. Several
  // groups each prefetch a share of the next block.
  ONEBIT_INLINE Lookahead ahead(int plane, int page, int group) const {
    page += groups_ == 1 ? distance_ : kBlockPages;
    if (groups_ == 1 && page >= block_.end && plane == 0 && tile_.format.latent == 0) {
      plane = 1;
      page -= block_.end - block_.first;
    } else if (groups_ == 1 && page >= block_.end) {
      plane = 0;
    }
    if (page >= pages_.end) return {at(block_.first), 0};
    const Plane& wanted = planes_[plane];
    const uint8_t* start = at(page);
    for (size_t i = wanted.offset; group == 0 && i < wanted.codes_at(0); i += 64)
      prefetch<1>(start, i);
    const auto bytes = static_cast<int>(wanted.squares * wanted.square_bytes());
    const int share = groups_ == 1 ? bytes : (bytes + groups_ - 1) / groups_;
    return {start + wanted.codes_at(0) + group * share, share};
  }

  const int key_squares;
  const int value_squares;

 private:
  ONEBIT_INLINE const uint8_t* at(int page) const {
    return tile_.head + tile_.pages[page] * tile_.page_stride;
  }
  ONEBIT_INLINE Square* place(int plane, int page) const {
    return spare_ + (plane * kept_ + (page & (kept_ - 1))) * key_squares;
  }
  // Gives the page its place in `spare`, and returns whether that must be filled.
  ONEBIT_INLINE bool take(int plane, int page) {
    int& held = held_[plane][page & (kept_ - 1)];
    const bool is_new = held != page;
    held = page;
    return is_new;
  }
  ONEBIT_INLINE const Square* integers(int plane, int page) {
    if (planes_[plane].quantized() && !take(plane, page)) return place(plane, page);
    return integers_of(planes_[plane], at(page), place(plane, page));
  }

  const AttentionTile& tile_;
  const Plane planes_[2];
  const PageRange pages_;
  const int groups_;
  const int kept_;
  Square* const spare_;
  int distance_;  // in pages
  PageRange block_{};
  int held_[2][kBlockPages];
};

}  // namespace onebit::cpu::ONEBIT_ISA
