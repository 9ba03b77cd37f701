#include "sampling/sampler.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <random>
#include <utility>

#include "base/fail.h"
#include "sampling/feedback.h"
#include "sampling/filters.h"
#include "sampling/penalties.h"

namespace onebit {
namespace {

using enum SamplerKind;

constexpr float kBanned = -std::numeric_limits<float>::infinity();

bool is_penalty(SamplerKind kind) { return kind == kPenalties || kind == kDry; }

// Whether the likeliest token is always still the likeliest after this sampler.
bool keeps_argmax(SamplerKind kind) {
  return kind == kTopK || kind == kTopP || kind == kMinP || kind == kTopNSigma ||
         kind == kTemperature;
}

// A number in [0, 1) from two 32-bit words, the low one first. This is what llama.cpp gets from
// std::uniform_real_distribution<double>, whose algorithm the C++ standard leaves open.
double draw_uniform(std::mt19937& random) {
  constexpr double kLargestBelowOne = 1 - 0x1p-53;
  const uint64_t low = random();
  const uint64_t high = random();
  return std::min(static_cast<double>(high << 32 | low) * 0x1p-64, kLargestBelowOne);
}

}  // namespace

// The chain runs in three parts. The logit bias and any leading penalties edit a copy of the whole
// row. A top-k that comes next reads the row in one pass; this is the fast path, which a GPU can
// serve with its own top-k. The remaining steps work on the candidates that are left.
struct Sampler::Chain {
  Chain(SamplingOptions given, const Tokenizer& vocabulary);

  void plan();
  bool edits_row() const { return !options.logit_bias.empty() || !row_steps.empty(); }
  std::span<const float> edit_row(std::span<const float> logits);
  void gather_top_k(std::span<const float> logits, std::span<const Token> tokens);
  void run(SamplerKind kind);
  Token finish();
  double uniform() { return draw_uniform(random); }

  SamplingOptions options;
  Tokenizer tokenizer;
  std::span<const Token> suppressed;
  uint64_t seed;
  // As in llama.cpp, the final draw and XTC each have a generator, seeded with the low 32 bits of
  // `seed`.
  std::mt19937 random;
  std::mt19937 xtc_random;

  // The penalties at the start of the chain, which edit the whole row of logits.
  std::vector<SamplerKind> row_steps;
  int32_t first_top_k = 0;  // the k of a top-k that directly follows row_steps, or 0
  std::vector<SamplerKind> candidate_steps;

  std::optional<Penalties> penalties;
  std::optional<DryPenalty> dry;
  std::optional<Mirostat> mirostat;
  std::optional<AdaptiveP> adaptive_p;

  std::vector<float> row;
  Candidates candidates;
  std::optional<Token> allowed_end;  // EOS, unless it is banned at this position
};

Sampler::Chain::Chain(SamplingOptions given, const Tokenizer& vocabulary)
    : options(std::move(given)),
      tokenizer(vocabulary),
      suppressed(tokenizer.suppressed_tokens()),
      seed(options.seed ? *options.seed : std::random_device()()),
      random(static_cast<uint32_t>(seed)),
      xtc_random(random) {
  validate(options, tokenizer.size());
  if (options.mirostat != 0) options.dynatemp_range = 0;
  plan();
}

void Sampler::Chain::plan() {
  std::vector<SamplerKind> steps = active_samplers(options);
  if (options.top_k >= tokenizer.size()) std::erase(steps, kTopK);

  // A greedy step leaves one token, so it ends the chain, and the steps just before it that cannot
  // change the argmax are skipped too.
  const auto greedy = std::ranges::find_if(steps, [&](SamplerKind kind) {
    if (kind == kTopK) return options.top_k == 1;
    return kind == kTemperature && options.temperature == 0 && options.dynatemp_range <= 0;
  });
  if (greedy != steps.end()) {
    const SamplerKind last = *greedy;
    steps.erase(greedy, steps.end());
    while (!steps.empty() && keeps_argmax(steps.back())) steps.pop_back();
    if (std::ranges::all_of(steps, is_penalty)) {
      first_top_k = 1;
    } else {
      steps.push_back(last);
    }
  } else if (options.mirostat != 0) {
    mirostat.emplace(options, tokenizer.size());
  }

  if (std::ranges::count(steps, kPenalties) > 0) penalties.emplace(options);
  if (std::ranges::count(steps, kDry) > 0) dry.emplace(options, tokenizer);
  if (std::ranges::count(steps, kAdaptiveP) > 0) adaptive_p.emplace(options);

  auto next = std::ranges::find_if_not(steps, is_penalty);
  row_steps.assign(steps.begin(), next);
  if (next != steps.end() && *next == kTopK) {
    first_top_k = options.top_k;
    ++next;
  }
  candidate_steps.assign(next, steps.end());
}

std::span<const float> Sampler::Chain::edit_row(std::span<const float> logits) {
  row.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : options.logit_bias) row[token] += bias;
  for (const Token token : suppressed) row[token] = kBanned;
  for (const SamplerKind kind : row_steps) {
    kind == kPenalties ? penalties->apply(row) : dry->apply(row);
  }
  return row;
}

// Makes the first_top_k likeliest tokens that are not suppressed the candidates. `tokens` gives the
// id of each logit, or is empty if `logits` is the whole row.
void Sampler::Chain::gather_top_k(std::span<const float> logits, std::span<const Token> tokens) {
  const auto count = static_cast<size_t>(first_top_k);
  std::vector<TokenLogit> top = top_logits(logits, count + suppressed.size());
  if (!tokens.empty()) {
    for (TokenLogit& entry : top) entry.token = tokens[entry.token];
  }
  std::erase_if(top, [&](const TokenLogit& entry) {
    return std::ranges::binary_search(suppressed, entry.token);
  });
  if (top.empty()) {
    fail(ErrorCode::kBadInput, "no token can be chosen: the model suppresses all that are allowed");
  }
  top.resize(std::min(top.size(), count));
  candidates.assign(top);
}

void Sampler::Chain::run(SamplerKind kind) {
  const auto min_keep = static_cast<size_t>(options.min_keep);
  switch (kind) {
    case kPenalties: return penalties->apply(candidates);
    case kDry: return dry->apply(candidates);
    case kTopNSigma: return keep_top_n_sigma(candidates, options.top_n_sigma);
    case kTopK: return candidates.keep_top_k(options.top_k);
    case kTypicalP: return keep_typical(candidates, options.typical_p, min_keep);
    case kTopP: return keep_top_p(candidates, options.top_p, min_keep);
    case kMinP: return keep_min_p(candidates, options.min_p, min_keep);
    case kXtc:
      if (candidates.size() < 2) return;
      if (static_cast<double>(xtc_random()) * 0x1p-32 >= options.xtc_probability) return;
      return exclude_top_choices(candidates, options.xtc_threshold, min_keep);
    case kTemperature:
      if (options.dynatemp_range <= 0) return apply_temperature(candidates, options.temperature);
      return apply_temperature(
          candidates, dynamic_temperature(candidates, options.temperature, options.dynatemp_range,
                                          options.dynatemp_exponent));
    case kInfill: return keep_infill(candidates, tokenizer, allowed_end);
    case kAdaptiveP: return;  // adaptive-p draws the token, in finish()
  }
}

Token Sampler::Chain::finish() {
  for (const SamplerKind kind : candidate_steps) run(kind);
  if (mirostat) return candidates.tokens[mirostat->draw(candidates, uniform())];
  if (adaptive_p) return candidates.tokens[adaptive_p->draw(candidates, uniform())];
  return candidates.tokens[candidates.draw(uniform())];
}

Sampler::Sampler(SamplingOptions options, const Tokenizer& tokenizer)
    : chain_(std::make_unique<Chain>(std::move(options), tokenizer)) {}

Sampler::Sampler(Sampler&&) noexcept = default;
Sampler& Sampler::operator=(Sampler&&) noexcept = default;
Sampler::~Sampler() = default;

bool Sampler::is_argmax() const { return candidates_needed() == 1; }

int32_t Sampler::candidates_needed() const {
  if (chain_->edits_row() || chain_->first_top_k == 0) return 0;
  return chain_->first_top_k + static_cast<int32_t>(chain_->suppressed.size());
}

Token Sampler::sample(std::span<const float> logits) {
  Chain& chain = *chain_;
  if (std::ssize(logits) != chain.tokenizer.size()) {
    fail(ErrorCode::kBadInput, "there are {} logits for a vocabulary of {} tokens", logits.size(),
         chain.tokenizer.size());
  }
  if (chain.edits_row() || (chain.first_top_k == 0 && !chain.suppressed.empty())) {
    logits = chain.edit_row(logits);
  }
  const std::optional<Token> eos = chain.tokenizer.eos();
  chain.allowed_end = eos && logits[*eos] != kBanned ? eos : std::nullopt;
  if (chain.first_top_k > 0) {
    chain.gather_top_k(logits, {});
  } else {
    chain.candidates.assign_all(logits);
  }
  return chain.finish();
}

Token Sampler::sample_among(std::span<const Token> tokens, std::span<const float> logits) {
  if (candidates_needed() == 0 || tokens.size() != logits.size() ||
      std::ssize(tokens) < candidates_needed()) {
    fail(ErrorCode::kBadInput, "{} candidates are not enough to sample from with these options",
         tokens.size());
  }
  chain_->allowed_end = chain_->tokenizer.eos();
  chain_->gather_top_k(logits, tokens);
  return chain_->finish();
}

std::vector<TokenProbability> Sampler::last_distribution() const {
  const Candidates& candidates = chain_->candidates;
  std::vector<TokenProbability> distribution;
  if (candidates.size() == 0) return distribution;
  for (const TokenLogit& entry : top_logits(candidates.logits, candidates.size())) {
    const auto index = static_cast<size_t>(entry.token);
    const auto probability = static_cast<float>(candidates.probability(index));
    if (probability > 0) distribution.push_back({candidates.tokens[index], probability});
  }
  return distribution;
}

void Sampler::accept(Token token) {
  if (token < 0 || token >= chain_->tokenizer.size()) {
    fail(ErrorCode::kBadInput, "there is no token {}: ids run from 0 to {}", token,
         chain_->tokenizer.size() - 1);
  }
  if (chain_->penalties) chain_->penalties->accept(token);
  if (chain_->dry) chain_->dry->accept(token);
}

void Sampler::accept(std::span<const Token> tokens) {
  for (const Token token : tokens) accept(token);
}

uint64_t Sampler::seed() const { return chain_->seed; }

}  // namespace onebit
