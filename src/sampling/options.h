#pragma once

// The settings that control how a token is sampled, and the names of the samplers.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace onebit {

// One step of the sampler chain.
enum class SamplerKind : uint8_t {
  kPenalties,
  kDry,
  kTopNSigma,
  kTopK,
  kTypicalP,
  kTopP,
  kMinP,
  kXtc,
  kTemperature,
  kInfill,
  kAdaptiveP,  // runs last, wherever it is listed
};

// llama.cpp's default chain: every sampler but infill and adaptive-p, in SamplerKind's order.
std::vector<SamplerKind> default_samplers();

// llama-server's name for a sampler, such as "top_k".
std::string_view sampler_name(SamplerKind kind);

struct ParsedSamplers {
  std::vector<SamplerKind> samplers;
  std::vector<std::string> unknown;  // skipped names or letters, for the caller to report
};

// Parses sampler names in any of llama.cpp's forms and any case: "top_k", "top-k", "topk", "temp",
// "nucleus".
ParsedSamplers parse_sampler_names(std::span<const std::string> names);
// Parses sampler names joined by ';', as in --samplers and general.sampling.sequence.
ParsedSamplers parse_sampler_list(std::string_view list);
// Parses a chain written as one letter for each sampler, such as "edkypmxt".
ParsedSamplers parse_sampler_letters(std::string_view letters);

struct LogitBias {
  Token token = 0;
  float bias = 0;  // minus infinity bans the token
};

// The sampling settings of one request, with llama.cpp's defaults. The table in parameters.cpp has
// each number's meaning and range, and model_sampling_defaults() gives a model's own defaults.
struct SamplingOptions {
  float temperature = 0.8F;
  int32_t top_k = 40;
  float top_p = 0.95F;
  float min_p = 0.05F;
  float repeat_penalty = 1;
  int32_t repeat_last_n = 64;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<LogitBias> logit_bias;
  std::optional<uint64_t> seed;  // if absent, each sequence gets a random seed

  float typical_p = 1;
  float top_n_sigma = -1;
  float xtc_probability = 0;
  float xtc_threshold = 0.1F;
  float dynatemp_range = 0;
  float dynatemp_exponent = 1;
  float dry_multiplier = 0;
  float dry_base = 1.75F;
  int32_t dry_allowed_length = 2;
  int32_t dry_penalty_last_n = 64;
  std::vector<std::string> dry_sequence_breakers = {"\n", ":", "\"", "*"};
  int32_t mirostat = 0;
  float mirostat_tau = 5;
  float mirostat_eta = 0.1F;
  float adaptive_target = -1;
  float adaptive_decay = 0.9F;
  int32_t min_keep = 0;

  std::vector<SamplerKind> samplers = default_samplers();
  // Whether the user chose `samplers`. If not, setting a sampler's parameter also adds that sampler
  // to the chain, in case the model's default chain lacks it.
  bool samplers_are_explicit = false;
};

// Throws kUsage for a setting that is out of range, and names it. The ids in logit_bias are checked
// against `vocabulary_size` if that is given.
void validate(const SamplingOptions& options, std::optional<int32_t> vocabulary_size = {});

// The samplers of options.samplers that their parameters do not switch off, in order. Mirostat
// replaces the chain, so with it only the temperature is returned.
std::vector<SamplerKind> active_samplers(const SamplingOptions& options);

}  // namespace onebit
