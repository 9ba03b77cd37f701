#include "sampling/options.h"

#include <algorithm>
#include <cctype>
#include <limits>

#include "base/fail.h"
#include "sampling/parameters.h"

namespace onebit {
namespace {

constexpr size_t kMaxSamplers = 32;
constexpr size_t kMaxBreakers = 256;
constexpr size_t kMaxBreakerBytes = 256;

struct SamplerSpelling {
  SamplerKind kind;
  char letter;
  std::string_view name;
  std::string_view alias;
};

constexpr SamplerSpelling kSpellings[] = {
    {SamplerKind::kPenalties, 'e', "penalties", ""},
    {SamplerKind::kDry, 'd', "dry", ""},
    {SamplerKind::kTopNSigma, 's', "top_n_sigma", ""},
    {SamplerKind::kTopK, 'k', "top_k", ""},
    {SamplerKind::kTypicalP, 'y', "typ_p", "typ"},
    {SamplerKind::kTypicalP, 'y', "typical_p", "typical"},
    {SamplerKind::kTopP, 'p', "top_p", "nucleus"},
    {SamplerKind::kMinP, 'm', "min_p", ""},
    {SamplerKind::kXtc, 'x', "xtc", ""},
    {SamplerKind::kTemperature, 't', "temperature", "temp"},
    {SamplerKind::kInfill, 'i', "infill", ""},
    {SamplerKind::kAdaptiveP, 'a', "adaptive_p", ""},
};

// The letters of `name` in lower case, without separators.
std::string folded(std::string_view name) {
  std::string letters;
  for (const unsigned char byte : name) {
    if (byte != '_' && byte != '-' && byte != ' ') letters += static_cast<char>(std::tolower(byte));
  }
  return letters;
}

bool is_active(SamplerKind kind, const SamplingOptions& options) {
  switch (kind) {
    case SamplerKind::kPenalties:
      return options.repeat_last_n != 0 &&
             (options.repeat_penalty != 1 || options.presence_penalty != 0 ||
              options.frequency_penalty != 0);
    case SamplerKind::kDry: return options.dry_multiplier != 0 && options.dry_penalty_last_n != 0;
    case SamplerKind::kTopNSigma: return options.top_n_sigma > 0;
    case SamplerKind::kTopK: return options.top_k > 0;
    case SamplerKind::kTypicalP: return options.typical_p < 1;
    case SamplerKind::kTopP: return options.top_p < 1;
    case SamplerKind::kMinP: return options.min_p > 0;
    case SamplerKind::kXtc: return options.xtc_probability > 0 && options.xtc_threshold <= 0.5F;
    case SamplerKind::kTemperature: return options.temperature != 1 || options.dynatemp_range > 0;
    case SamplerKind::kInfill: return true;
    case SamplerKind::kAdaptiveP: return options.adaptive_target >= 0;
  }
  return false;
}

void validate_bias(const LogitBias& entry, std::optional<int32_t> vocabulary_size) {
  if (entry.token < 0) {
    fail(ErrorCode::kUsage, "the logit bias names token {}, but ids are not negative", entry.token);
  }
  if (vocabulary_size && entry.token >= *vocabulary_size) {
    fail(ErrorCode::kUsage, "the logit bias names token {}, but ids run from 0 to {}", entry.token,
         *vocabulary_size - 1);
  }
  if (!(entry.bias < std::numeric_limits<float>::infinity())) {
    fail(ErrorCode::kUsage, "the logit bias of token {} must be finite or minus infinity, not {}",
         entry.token, entry.bias);
  }
}

}  // namespace

std::vector<SamplerKind> default_samplers() {
  using enum SamplerKind;
  return {kPenalties, kDry, kTopNSigma, kTopK, kTypicalP, kTopP, kMinP, kXtc, kTemperature};
}

std::string_view sampler_name(SamplerKind kind) {
  return std::ranges::find(kSpellings, kind, &SamplerSpelling::kind)->name;
}

ParsedSamplers parse_sampler_names(std::span<const std::string> names) {
  ParsedSamplers parsed;
  for (const std::string& name : names) {
    const std::string letters = folded(name);
    if (letters.empty()) continue;
    const auto* row = std::ranges::find_if(kSpellings, [&](const SamplerSpelling& spelling) {
      return letters == folded(spelling.name) || letters == spelling.alias;
    });
    if (row == std::end(kSpellings)) {
      parsed.unknown.push_back(name);
    } else {
      parsed.samplers.push_back(row->kind);
    }
  }
  return parsed;
}

ParsedSamplers parse_sampler_list(std::string_view list) {
  std::vector<std::string> names(1);
  for (const char byte : list) {
    if (byte == ';') {
      names.emplace_back();
    } else {
      names.back() += byte;
    }
  }
  return parse_sampler_names(names);
}

ParsedSamplers parse_sampler_letters(std::string_view letters) {
  ParsedSamplers parsed;
  for (const char letter : letters) {
    const auto* row = std::ranges::find(kSpellings, letter, &SamplerSpelling::letter);
    if (row != std::end(kSpellings)) {
      parsed.samplers.push_back(row->kind);
    } else if (std::string name(1, letter); std::ranges::count(parsed.unknown, name) == 0) {
      parsed.unknown.push_back(std::move(name));
    }
  }
  return parsed;
}

void validate(const SamplingOptions& options, std::optional<int32_t> vocabulary_size) {
  for (const SamplingParameter& parameter : sampling_parameters()) {
    parameter.check(parameter.get(options));
  }
  for (const LogitBias& entry : options.logit_bias) validate_bias(entry, vocabulary_size);
  if (options.samplers.size() > kMaxSamplers) {
    fail(ErrorCode::kUsage, "there are {} samplers; the limit is {}", options.samplers.size(),
         kMaxSamplers);
  }
  const auto too_long = [](const std::string& text) { return text.size() > kMaxBreakerBytes; };
  if (options.dry_sequence_breakers.size() > kMaxBreakers ||
      std::ranges::any_of(options.dry_sequence_breakers, too_long)) {
    fail(ErrorCode::kUsage, "DRY takes up to {} sequence breakers of up to {} bytes", kMaxBreakers,
         kMaxBreakerBytes);
  }
}

std::vector<SamplerKind> active_samplers(const SamplingOptions& options) {
  if (options.mirostat != 0) return {SamplerKind::kTemperature};
  std::vector<SamplerKind> active = options.samplers;
  std::erase_if(active, [&](SamplerKind kind) { return !is_active(kind, options); });
  if (std::erase(active, SamplerKind::kAdaptiveP) > 0) active.push_back(SamplerKind::kAdaptiveP);
  return active;
}

}  // namespace onebit
