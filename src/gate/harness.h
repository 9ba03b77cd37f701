#pragma once

// Runs a program on a back end in a chosen pattern of steps.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/memory.h"
#include "graph/backend.h"

namespace onebit::gate {

using Tokens = std::vector<int32_t>;

struct Logits {
  std::vector<std::vector<float>> rows;  // sequence after sequence, position after position
  std::vector<int32_t> likeliest;
  bool operator==(const Logits&) const = default;
};

struct Pattern {
  int chunk = 1 << 20;      // the most rows of one sequence in a step
  int sequences = 1 << 20;  // the most sequences in a step
  int output_period = 1;    // logits are wanted at every such position, counted from the end
  CacheType cache_type = CacheType::kF16;
};

// Pages are dealt out in a shuffled order.
inline Logits run_program(Backend& backend, const Program& program, const std::vector<Tokens>& texts,
                          Pattern pattern = {}) {
  Limits limits{.sequences = std::min(static_cast<int>(texts.size()), pattern.sequences)};
  for (const Tokens& text : texts) {
    const auto length = static_cast<int>(text.size());
    limits.rows += std::min(length, pattern.chunk);
    limits.context = std::max(limits.context, length);
    limits.pages += ceil_div(length, kPageTokens);
  }
  limits.outputs = limits.rows;
  limits.cache_type = pattern.cache_type;
  std::vector<int32_t> pages(limits.pages);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937(pattern.chunk));

  const auto executor = backend.load(program, limits);
  const size_t width = program.values[program.logits].width;
  std::vector<Logits> results(texts.size());
  for (std::vector<int> done(texts.size());;) {
    Batch batch;
    std::vector<size_t> owners;
    const int32_t* table = pages.data();
    for (size_t s = 0; s < texts.size() && std::ssize(batch.sequences) < pattern.sequences; ++s) {
      const auto length = static_cast<int>(texts[s].size());
      const int rows = std::min(length - done[s], pattern.chunk);
      const size_t page_count = ceil_div(done[s] + rows, kPageTokens);
      if (rows > 0)
        batch.sequences.push_back({static_cast<int>(batch.tokens.size()), rows, done[s], {table, page_count}});
      for (int i = 0; i < rows; ++i, ++done[s]) {
        if ((length - 1 - done[s]) % pattern.output_period == 0) {
          batch.output_rows.push_back(static_cast<int32_t>(batch.tokens.size()));
          owners.push_back(s);
        }
        batch.tokens.push_back(texts[s][done[s]]);
      }
      table += ceil_div(length, kPageTokens);
    }
    if (batch.tokens.empty()) break;
    const StepResult result = executor->step(batch);
    for (size_t i = 0; i < owners.size(); ++i) {
      results[owners[i]].rows.emplace_back(result.logits.data() + i * width, result.logits.data() + (i + 1) * width);
      results[owners[i]].likeliest.push_back(result.likeliest[i]);
    }
  }
  Logits all;
  for (const Logits& result : results) {
    all.rows.insert(all.rows.end(), result.rows.begin(), result.rows.end());
    all.likeliest.insert(all.likeliest.end(), result.likeliest.begin(), result.likeliest.end());
  }
  return all;
}

// The greatest, over the rows, of |got - wanted| / |wanted|. It is infinite for a NaN or a missing row.
inline double worst_error(const Logits& got, const Logits& wanted) {
  double worst = got.rows.size() == wanted.rows.size() && !got.rows.empty() ? 0 : INFINITY;
  for (size_t row = 0; row < got.rows.size() && std::isfinite(worst); ++row) {
    double error = 0;
    double energy = 0;
    for (size_t i = 0; i < got.rows[row].size(); ++i) {
      const double value = wanted.rows[row][i];
      error += (got.rows[row][i] - value) * (got.rows[row][i] - value);
      energy += value * value;
    }
    worst = std::isnan(error) ? INFINITY : std::max(worst, error == 0 ? 0 : std::sqrt(error / energy));
  }
  return worst;
}

inline std::vector<Tokens> random_texts(std::mt19937& random, const std::vector<int>& lengths, int vocabulary) {
  std::vector<Tokens> texts;
  for (const int length : lengths) {
    for (int32_t& token : texts.emplace_back(length)) token = static_cast<int32_t>(random() % vocabulary);
  }
  return texts;
}

}  // namespace onebit::gate
