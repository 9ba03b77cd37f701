#include "sampling/parameters.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/log.h"

namespace onebit {
namespace {

using Options = SamplingOptions;
using enum SamplerKind;

constexpr double kMaxFloat = std::numeric_limits<float>::max();
constexpr double kMinPositive = std::numeric_limits<float>::min();
constexpr double kMaxCount = std::numeric_limits<int32_t>::max();
constexpr std::string_view kKeyPrefix = "general.sampling.";
constexpr std::string_view kSequenceKey = "general.sampling.sequence";

constexpr SamplingParameter kParameters[] = {
    {"temperature", "--temp,--temperature", "general.sampling.temp", &Options::temperature,
     kTemperature, 0, kMaxFloat, "the temperature", "0 or more",
     "Divides the logits; 0 always picks the likeliest token"},
    {"top_k", "--top-k", "general.sampling.top_k", &Options::top_k, kTopK, -1, kMaxCount, "top-k",
     "a count, or 0 for all", "Keep this many tokens; 0 keeps all"},
    {"top_p", "--top-p", "general.sampling.top_p", &Options::top_p, kTopP, 0, 1, "top-p",
     "from 0 to 1", "Keep the likeliest tokens that make up this probability; 1 keeps all"},
    {"min_p", "--min-p", "general.sampling.min_p", &Options::min_p, kMinP, 0, 1, "min-p",
     "from 0 to 1", "Keep tokens at least this many times as likely as the best; 0 keeps all"},
    {"repeat_penalty", "--repeat-penalty", "general.sampling.penalty_repeat",
     &Options::repeat_penalty, kPenalties, kMinPositive, kMaxFloat, "the repeat penalty", "above 0",
     "Divides the logits of recent tokens; 1 is off"},
    {"repeat_last_n", "--repeat-last-n", "general.sampling.penalty_last_n", &Options::repeat_last_n,
     kPenalties, -1, kMaxCount, "repeat-last-n", "a count, or -1 for all",
     "How many tokens the three penalties look back; -1 for all"},
    {"presence_penalty", "--presence-penalty", nullptr, &Options::presence_penalty, kPenalties,
     -kMaxFloat, kMaxFloat, "the presence penalty", "a finite number",
     "Subtracted once from the logits of recent tokens"},
    {"frequency_penalty", "--frequency-penalty", nullptr, &Options::frequency_penalty, kPenalties,
     -kMaxFloat, kMaxFloat, "the frequency penalty", "a finite number",
     "Subtracted for each recent use of a token"},
    {"typical_p", "--typical,--typical-p", nullptr, &Options::typical_p, kTypicalP, 0, kMaxFloat,
     "typical-p", "0 or more",
     "Keep the most typical tokens that make up this probability; 1 keeps all"},
    {"top_n_sigma", "--top-nsigma,--top-n-sigma", nullptr, &Options::top_n_sigma, kTopNSigma,
     -kMaxFloat, kMaxFloat, "top-n-sigma", "a finite number",
     "Keep logits within this many standard deviations of the best; -1 keeps all"},
    {"xtc_probability", "--xtc-probability", "general.sampling.xtc_probability",
     &Options::xtc_probability, kXtc, 0, 1, "the XTC probability", "from 0 to 1",
     "How often XTC removes the likeliest tokens; 0 is off"},
    {"xtc_threshold", "--xtc-threshold", "general.sampling.xtc_threshold", &Options::xtc_threshold,
     kXtc, 0, 1, "the XTC threshold", "from 0 to 1",
     "Of the tokens with at least this probability, XTC keeps the least likely"},
    {"dynatemp_range", "--dynatemp-range", nullptr, &Options::dynatemp_range, kTemperature,
     -kMaxFloat, kMaxFloat, "the dynamic temperature's range", "a finite number",
     "How far the temperature may move either way with the entropy; 0 is off"},
    {"dynatemp_exponent", "--dynatemp-exp", nullptr, &Options::dynatemp_exponent, kTemperature, 0,
     kMaxFloat, "the dynamic temperature's exponent", "0 or more",
     "The power of the entropy that the dynamic temperature follows"},
    {"dry_multiplier", "--dry-multiplier", nullptr, &Options::dry_multiplier, kDry, -kMaxFloat,
     kMaxFloat, "the DRY multiplier", "a finite number",
     "Penalty for a token that extends a repeated sequence; 0 is off"},
    {"dry_base", "--dry-base", nullptr, &Options::dry_base, kDry, -kMaxFloat, kMaxFloat,
     "the DRY base", "a finite number",
     "Multiplies the DRY penalty for each further repeated token; below 1 means 1.75"},
    {"dry_allowed_length", "--dry-allowed-length", nullptr, &Options::dry_allowed_length, kDry, 0,
     kMaxCount, "DRY's allowed length", "a count",
     "How many tokens may repeat before DRY penalises the next"},
    {"dry_penalty_last_n", "--dry-penalty-last-n", nullptr, &Options::dry_penalty_last_n, kDry, -1,
     kMaxCount, "dry-penalty-last-n", "a count, or -1 for all",
     "How many tokens DRY looks back; -1 for all"},
    {"mirostat", "--mirostat", "general.sampling.mirostat", &Options::mirostat, std::nullopt, 0, 2,
     "mirostat", "0, 1 or 2",
     "Mirostat 1 or 2, in place of every sampler but the temperature; 0 is off"},
    {"mirostat_tau", "--mirostat-ent", "general.sampling.mirostat_tau", &Options::mirostat_tau,
     std::nullopt, -kMaxFloat, kMaxFloat, "Mirostat's tau", "a finite number",
     "Mirostat's target surprise, in bits"},
    {"mirostat_eta", "--mirostat-lr", "general.sampling.mirostat_eta", &Options::mirostat_eta,
     std::nullopt, -kMaxFloat, kMaxFloat, "Mirostat's eta", "a finite number",
     "Mirostat's learning rate"},
    {"adaptive_target", "--adaptive-target", nullptr, &Options::adaptive_target, std::nullopt,
     -kMaxFloat, 1, "the adaptive-p target", "at most 1",
     "The probability that the adaptive_p sampler favours; -1 is off"},
    {"adaptive_decay", "--adaptive-decay", nullptr, &Options::adaptive_decay, std::nullopt, 0,
     0.99F, "the adaptive-p decay", "from 0 to 0.99",
     "The decay of adaptive_p's moving average of past probabilities"},
    {"min_keep", "--min-keep", nullptr, &Options::min_keep, std::nullopt, 0, kMaxCount, "min-keep",
     "a count", "Top-p, min-p, typical-p and XTC leave at least this many tokens"},
};

const SamplingParameter& parameter_named(std::string_view name) {
  const auto* row = std::ranges::find_if(
      kParameters, [&](const SamplingParameter& each) { return each.name == name; });
  if (row == std::end(kParameters)) {
    fail(ErrorCode::kUsage, "there is no sampling parameter '{}'", printable(name));
  }
  return *row;
}

// Adds `kind` to a chain that lacks it, ahead of the first sampler that follows it by default.
void include_sampler(SamplerKind kind, std::vector<SamplerKind>& chain) {
  if (std::ranges::count(chain, kind) > 0) return;
  chain.insert(std::ranges::find_if(chain, [&](SamplerKind other) { return other > kind; }), kind);
}

void read_default(const Metadata& metadata, const std::string& key, SamplingOptions& options) {
  if (key == kSequenceKey) {
    const ParsedSamplers parsed = parse_sampler_list(metadata.string(key).value_or(""));
    for (const std::string& name : parsed.unknown) {
      log_warning(fmt::format("{} names the unknown sampler '{}'", key, printable(name)));
    }
    validate({.samplers = parsed.samplers});
    if (!parsed.samplers.empty()) options.samplers = parsed.samplers;
    return;
  }
  const auto* row = std::ranges::find_if(kParameters, [&](const SamplingParameter& each) {
    return each.key != nullptr && each.key == key;
  });
  if (row == std::end(kParameters)) fail(ErrorCode::kUnsupported, "no sampler has that setting");
  if (const std::optional<double> value = metadata.real(key)) row->set(options, *value);
}

}  // namespace

double SamplingParameter::get(const SamplingOptions& options) const {
  if (is_integer()) return options.*std::get<1>(member);
  const float value = options.*std::get<0>(member);
  // The fewest decimal places that still read back as `value`.
  double scale = 1;
  for (int places = 0; places <= 9; ++places, scale *= 10) {
    const double rounded = std::round(value * scale) / scale;
    if (static_cast<float>(rounded) == value) return rounded;
  }
  return value;
}

void SamplingParameter::check(double value) const {
  const bool in_range = value >= min && value <= max;
  if (!in_range || (is_integer() && value != std::floor(value))) {
    fail(ErrorCode::kUsage, "{} must be {}, not {:g}", label, range, value);
  }
}

void SamplingParameter::set(SamplingOptions& options, double value) const {
  check(value);
  if (is_integer()) {
    options.*std::get<1>(member) = static_cast<int32_t>(value);
  } else {
    options.*std::get<0>(member) = static_cast<float>(value);
  }
}

std::span<const SamplingParameter> sampling_parameters() { return kParameters; }

void SamplingOverrides::set(std::string_view name, double value) {
  parameter_named(name).check(value);
  numbers.insert_or_assign(std::string(name), value);
}

SamplingOptions SamplingOverrides::over(SamplingOptions defaults) const {
  if (samplers) {
    defaults.samplers = *samplers;
    defaults.samplers_are_explicit = true;
  }
  for (const auto& [name, value] : numbers) {
    const SamplingParameter& parameter = parameter_named(name);
    parameter.set(defaults, value);
    if (parameter.sampler && !defaults.samplers_are_explicit) {
      include_sampler(*parameter.sampler, defaults.samplers);
    }
  }
  if (dry_sequence_breakers) defaults.dry_sequence_breakers = *dry_sequence_breakers;
  if (logit_bias) defaults.logit_bias = *logit_bias;
  if (seed) defaults.seed = *seed;
  return defaults;
}

SamplingOptions model_sampling_defaults(const Metadata& metadata) {
  SamplingOptions options;
  for (const auto& [key, value] : metadata.entries()) {
    if (!key.starts_with(kKeyPrefix)) continue;
    try {
      read_default(metadata, key, options);
    } catch (const Error& error) {
      log_warning(fmt::format("the model's {} is not used: {}", printable(key), error.what()));
    }
  }
  return options;
}

}  // namespace onebit
