#pragma once

// The one table of numeric sampling parameters, from which command-line flags, request fields and
// a model's defaults are all read. A value comes from the request, else a flag, else the model's
// file, else SamplingOptions:
//
//   SamplingOptions defaults = flags.over(model_sampling_defaults(metadata));
//   SamplingOptions options = fields.over(defaults);

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/metadata.h"
#include "sampling/options.h"

namespace onebit {

struct SamplingParameter {
  const char* name;   // llama-server's JSON field
  const char* flags;  // llama.cpp's flags, joined by commas
  const char* key;    // the GGUF key that holds a model's default, or null
  std::variant<float SamplingOptions::*, int32_t SamplingOptions::*> member;
  std::optional<SamplerKind> sampler;  // the sampler that setting it adds to the chain, if any
  double min;                          // inclusive, as is `max`
  double max;
  const char* label;  // for messages: "{label} must be {range}"
  const char* range;
  const char* help;

  bool is_integer() const { return member.index() == 1; }
  // Reads the parameter from `options`. A float becomes its shortest decimal, so 0.8F prints as
  // 0.8.
  double get(const SamplingOptions& options) const;
  // Throws kUsage for a value outside the range, or a fraction where an integer is needed.
  void check(double value) const;
  // Writes the parameter to `options`. Throws as check() does.
  void set(SamplingOptions& options, double value) const;
};

std::span<const SamplingParameter> sampling_parameters();

// The settings that a user gave explicitly, as flags or as request fields.
struct SamplingOverrides {
  // Records an explicit value for the SamplingParameter called `name`. Throws kUsage if it is out
  // of range.
  void set(std::string_view name, double value);
  // Returns `defaults` with the explicit settings applied on top.
  SamplingOptions over(SamplingOptions defaults) const;

  std::map<std::string, double, std::less<>> numbers;  // by name; written by set()
  std::optional<std::vector<SamplerKind>> samplers;
  std::optional<std::vector<std::string>> dry_sequence_breakers;
  std::optional<std::vector<LogitBias>> logit_bias;
  // Holds an empty inner value where the user asked for a random seed (-1).
  std::optional<std::optional<uint64_t>> seed;
};

// Returns the built-in defaults, overridden by the file's general.sampling.* keys. A key that is
// unknown or out of range is skipped with a warning, so call this once for each model.
SamplingOptions model_sampling_defaults(const Metadata& metadata);

}  // namespace onebit
