#include "sampling/candidates.h"

#include <limits>
#include <numeric>

namespace onebit {

void Candidates::assign_all(std::span<const float> row) {
  argmax(row);  // throws for a row that cannot be sampled
  logits.assign(row.begin(), row.end());
  tokens.resize(row.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  keep_if([&](size_t i) { return logits[i] > -std::numeric_limits<float>::infinity(); });
}

void Candidates::assign(std::span<const TokenLogit> entries) {
  tokens.clear();
  logits.clear();
  for (const auto& [logit, token] : entries) {
    tokens.push_back(token);
    logits.push_back(logit);
  }
}

void Candidates::softmax() {
  weights.resize(size());
  total_weight = sum_exp(logits, logits[argmax(logits)], weights.data());
}

void Candidates::keep_top_k(size_t count) {
  std::vector<TokenLogit> top = top_logits(logits, count);
  for (TokenLogit& entry : top) entry.token = tokens[entry.token];
  assign(top);
}

size_t Candidates::draw(double uniform) {
  softmax();
  double remaining = uniform * total_weight;
  size_t chosen = 0;
  for (size_t i = 0; i < size() && remaining >= 0; ++i) {
    if (weights[i] == 0) continue;
    chosen = i;
    remaining -= weights[i];
  }
  return chosen;
}

}  // namespace onebit
