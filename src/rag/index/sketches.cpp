// A sketch holds the signs of r = v - m, where m is the mean of its block's vectors. For a query q,
//
//   q.v = q.m + q.r,  and  q.r is about  (q . sign(r)) * |r|^2 / sum|r_i|,
//
// which is exact when q is parallel to r. Subtracting the mean matters for encoders whose vectors
// all point much the same way. q . sign(r) is a sum of table lookups, one for each 8 signs.
//
// A row's bytes: the mean, as floats; then for each vector a Head and its signs, lowest bit first.

#include "rag/index/sketches.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <string>
#include <utility>

#include "base/fail.h"
#include "rag/index/vectors.h"

namespace onebit::rag {
namespace {

constexpr int kBlockBits = 10;  // as in the schema's triggers
constexpr int64_t kBlockIds = int64_t{1} << kBlockBits;
constexpr int64_t kMinSketchedIds = 32'768;  // fewer are quick to scan exactly
constexpr int64_t kBlocksPerCommit = 64;
constexpr size_t kRescored = 1500;  // the best by their sketches, which are compared exactly
// Eight elements of a unit vector sum to at most sqrt(8), so a table's entries fit int16.
constexpr float kTableScale = 8192;

struct Head {
  uint32_t offset;  // of the chunk's id within its block
  float factor;     // |r|^2 / sum|r_i|
};

[[noreturn]] void refuse_damaged(const Database& database, const char* what, int64_t id) {
  fail(ErrorCode::kBadInput, "the index {} is damaged, in {} {}", database.path(), what, id);
}

// Returns the row for these vectors, which are of one length and not none.
std::string sketch_block(const std::vector<std::pair<uint32_t, Vector>>& vectors) {
  Vector mean(vectors.front().second.size());
  for (const auto& [offset, vector] : vectors) {
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += vector[i];
  }
  for (float& element : mean) element /= static_cast<float>(vectors.size());
  std::string row(reinterpret_cast<const char*>(mean.data()), mean.size() * sizeof(float));
  for (const auto& [offset, vector] : vectors) {
    std::string signs(mean.size() / 8, '\0');
    float squares = 0;
    float magnitudes = 0;
    for (size_t i = 0; i < mean.size(); ++i) {
      const float residual = vector[i] - mean[i];
      squares += residual * residual;
      magnitudes += std::abs(residual);
      signs[i / 8] = static_cast<char>(signs[i / 8] | (residual > 0 ? 1 : 0) << i % 8);
    }
    const Head head{offset, magnitudes > 0 ? squares / magnitudes : 0};
    row.append(reinterpret_cast<const char*>(&head), sizeof head).append(signs);
  }
  return row;
}

// Scans sketches for the chunks with the highest estimates.
class SketchScan {
 public:
  SketchScan(Vector query, const ChunkIds& hidden) : query_(std::move(query)), hidden_(hidden) {
    query_.resize(padded_length(query_.size()));
    tables_.resize(query_.size() / 8);
    for (size_t byte = 0; byte < tables_.size(); ++byte) {
      for (size_t signs = 0; signs < 256; ++signs) {
        float sum = 0;
        for (size_t bit = 0; bit < 8; ++bit)
          sum += (signs >> bit & 1) != 0 ? query_[8 * byte + bit] : -query_[8 * byte + bit];
        tables_[byte][signs] = static_cast<int16_t>(sum * kTableScale);
      }
    }
  }

  // Returns false if the row's size does not fit the query's.
  bool scan(int64_t block, std::string_view row) {
    const size_t mean_bytes = query_.size() * sizeof(float);
    const size_t record_bytes = sizeof(Head) + tables_.size();
    if (row.size() < mean_bytes || (row.size() - mean_bytes) % record_bytes != 0) return false;
    Vector mean(query_.size());
    std::memcpy(mean.data(), row.data(), mean_bytes);
    const float base = std::inner_product(mean.begin(), mean.end(), query_.begin(), 0.0F);
    for (size_t at = mean_bytes; at < row.size(); at += record_bytes) {
      Head head{};
      std::memcpy(&head, row.data() + at, sizeof head);
      const int sum = signed_sum(reinterpret_cast<const uint8_t*>(row.data()) + at + sizeof head);
      const float estimate = base + head.factor / kTableScale * static_cast<float>(sum);
      if (estimate > floor_) add(block * kBlockIds + head.offset, estimate);
    }
    return true;
  }

  std::vector<Scored> best() {
    keep_best(best_, kRescored);
    return std::move(best_);
  }

 private:
  int signed_sum(const uint8_t* signs) const {
    int sum = 0;
    for (const Table *table = tables_.data(), *end = table + tables_.size(); table != end;
         table += 8, signs += 8) {
      sum += table[0][signs[0]] + table[1][signs[1]] + table[2][signs[2]] + table[3][signs[3]] +
             table[4][signs[4]] + table[5][signs[5]] + table[6][signs[6]] + table[7][signs[7]];
    }
    return sum;
  }

  void add(int64_t id, float estimate) {
    if (hidden_.contains(id)) return;
    best_.push_back({id, estimate});
    if (best_.size() < 2 * kRescored) return;
    std::ranges::nth_element(best_, best_.begin() + kRescored - 1, std::greater(), &Scored::score);
    best_.resize(kRescored);
    floor_ = static_cast<float>(best_.back().score);
  }

  using Table = std::array<int16_t, 256>;

  Vector query_;
  const ChunkIds& hidden_;
  std::vector<Table> tables_;  // for each byte of signs, of which there are a multiple of 8
  std::vector<Scored> best_;
  float floor_ = std::numeric_limits<float>::lowest();  // what an estimate must beat
};

}  // namespace

void keep_best(std::vector<Scored>& all, size_t count) {
  count = std::min(count, all.size());
  std::partial_sort(all.begin(), all.begin() + static_cast<ptrdiff_t>(count), all.end(),
                    [](const Scored& a, const Scored& b) {
                      return a.score != b.score ? a.score > b.score : a.id < b.id;
                    });
  all.resize(count);
}

std::vector<Scored> nearest_chunks(const Database& database, const Vector& query, size_t count,
                                   const ChunkIds& hidden) {
  const QueryVector exact(query);
  std::vector<Scored> all;
  Statement vectors(database, "SELECT id, vector FROM vectors WHERE id BETWEEN ? AND ?");
  const auto compare = [&](int64_t first, int64_t last) {
    for (vectors.with(first, last); vectors.next();) {
      const Scored scored{vectors.integer(0), exact.cosine(vectors.bytes(1))};
      if (!std::isfinite(scored.score)) refuse_damaged(database, "vector", scored.id);
      if (!hidden.contains(scored.id)) all.push_back(scored);
    }
  };
  SketchScan sketches(query, hidden);
  int64_t next = 0;  // the first id that is neither sketched nor compared
  for (Statement rows(database, "SELECT block, data FROM sketches ORDER BY block"); rows.next();) {
    const int64_t block = rows.integer(0);
    if (next < block * kBlockIds) compare(next, block * kBlockIds - 1);
    if (!sketches.scan(block, rows.bytes(1))) refuse_damaged(database, "sketch", block);
    next = (block + 1) * kBlockIds;
  }
  compare(next, std::numeric_limits<int64_t>::max());
  for (const Scored& candidate : sketches.best()) compare(candidate.id, candidate.id);
  keep_best(all, count);
  return all;
}

void update_sketches(const Database& database) {
  const int64_t last_id = database.integer("SELECT max(id) FROM vectors");
  if (last_id < kMinSketchedIds) return;
  for (int64_t first = 0; first * kBlockIds <= last_id; first += kBlocksPerCommit) {
    Transaction transaction(database, Transaction::kWrite);
    Statement find(database, "SELECT count(*) FROM sketches WHERE block = ?");
    Statement rows(database, "SELECT id, vector FROM vectors WHERE id BETWEEN ? AND ?");
    Statement add(database, "INSERT INTO sketches VALUES(?, ?)");
    for (int64_t block = first; block < first + kBlocksPerCommit; ++block) {
      const bool present = find.with(block).next() && find.integer(0) > 0;
      find.next();
      if (present) continue;
      std::vector<std::pair<uint32_t, Vector>> vectors;
      for (rows.with(block * kBlockIds, (block + 1) * kBlockIds - 1); rows.next();) {
        vectors.emplace_back(rows.integer(0) % kBlockIds, unpack_vector(rows.bytes(1)));
        const size_t length = vectors.back().second.size();
        if (length != padded_length(vectors.front().second.size()) || length == 0)
          refuse_damaged(database, "vector", rows.integer(0));
      }
      if (!vectors.empty()) add.with(block, Blob{sketch_block(vectors)}).next();
    }
    transaction.commit();
  }
}

}  // namespace onebit::rag
