#include "models/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "quant/decode.h"

namespace onebit::models {
namespace {

// Returns YaRN's factor on the rotated elements of Q and K. llama.cpp's converter writes
// yarn_attn_factor both for transformers' attention_factor, which replaces YaRN's usual magnitude,
// and for vLLM's attn_factor, which multiplies it. Only two values are unambiguous: the usual
// magnitude can only be a replacement, and its inverse only a multiplier that cancels it.
double yarn_magnitude(Reader& model, double factor) {
  constexpr std::string_view kKey = "rope.scaling.yarn_attn_factor";
  constexpr double kTolerance = 1e-3;
  const double usual = factor > 1 ? 1 + 0.1 * std::log(factor) : 1;
  const double stated = model.positive(kKey, usual);
  if (usual == 1 || std::abs(stated - usual) < kTolerance) return stated;
  if (std::abs(stated * usual - 1) < kTolerance) return 1;
  fail(ErrorCode::kUnsupported,
       "metadata {} is {:.4g}, and the file does not say whether that replaces YaRN's magnitude of "
       "{:.4g} or multiplies it; run the model's safetensors, whose config.json does",
       kKey, stated, usual);
}

// YaRN divides by `factor` the frequencies that make fewer than `beta_slow` rotations over the
// original context, keeps those that make more than `beta_fast`, and blends those between.
void apply_yarn(Reader& model, double base, double factor, std::vector<double>& frequencies,
                RopeTable& table) {
  const auto pairs = static_cast<double>(frequencies.size());
  const int context = original_context(model);
  const auto pair_with = [&](double rotations) {
    return pairs * std::log(context / (rotations * 2 * std::numbers::pi)) / std::log(base);
  };
  const bool truncate = model.flag("rope.scaling.yarn_truncate", true);
  const double fast = pair_with(model.positive("rope.scaling.yarn_beta_fast", 32));
  const double slow = pair_with(model.positive("rope.scaling.yarn_beta_slow", 1));
  const double first = std::max(0.0, truncate ? std::floor(fast) : fast);
  const double last = std::min(2 * pairs - 1, truncate ? std::ceil(slow) : slow);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed =
        std::clamp((static_cast<double>(i) - first) / std::max(0.001, last - first), 0.0, 1.0);
    frequencies[i] *= 1 - slowed + slowed / factor;
  }
  if (model.positive("rope.scaling.yarn_ext_factor", 1) != 1) {
    model.refuse("rope.scaling.yarn_ext_factor", "partial extrapolation");
  }
  table.magnitude *= static_cast<float>(yarn_magnitude(model, factor));
}

std::vector<double> plain_frequencies(Reader& model, std::string_view count_key, int head_size,
                                      double base) {
  const int dimensions = model.count(count_key, head_size, head_size);
  if (dimensions % 2 != 0) model.refuse(count_key, "an odd number of dimensions");
  std::vector<double> frequencies(dimensions / 2);
  for (int i = 0; i < dimensions / 2; ++i) frequencies[i] = std::pow(base, -2.0 * i / dimensions);
  return frequencies;
}

// Returns the tensor that divides RoPE's frequencies, or null. LongRoPE has two; the context length
// chooses one for all positions, so that cached keys stay valid.
const Tensor* find_divisors(Reader& model, int64_t pairs) {
  if (!model.has_tensor("rope_factors_long.weight"))
    return model.optional_tensor("rope_freqs.weight", {pairs});
  const Tensor& long_divisors = model.tensor("rope_factors_long.weight", {pairs});
  const Tensor& short_divisors = model.tensor("rope_factors_short.weight", {pairs});
  return model.context() > original_context(model) ? &long_divisors : &short_divisors;
}

}  // namespace

int original_context(Reader& model) {
  return model.count("rope.scaling.original_context_length", 1 << 30,
                     model.count("context_length", 1 << 30));
}

double yarn_log_factor(Reader& model) {
  if (model.string("rope.scaling.type") != "yarn") return 0;
  return std::log(std::max(1.0, model.real("rope.scaling.factor").value_or(1)));
}

RopeTable read_window_rope(Reader& model, int head_size, int dimensions) {
  const double base = model.positive("rope.freq_base_swa", 10000);
  const std::vector<double> frequencies =
      plain_frequencies(model, "rope.dimension_count_swa",
                        model.has("rope.dimension_count_swa") ? head_size : dimensions, base);
  return {RopeTable::Pairing::kHalves, {frequencies.begin(), frequencies.end()}};
}

RopeTable read_rope(Reader& model, int head_size, RopeTable::Pairing pairing) {
  const double base = model.positive("rope.freq_base", 10000);
  std::vector<double> frequencies =
      plain_frequencies(model, "rope.dimension_count", head_size, base);
  if (const Tensor* tensor = find_divisors(model, std::ssize(frequencies))) {
    const std::vector<float> divisors = decode_matrix(tensor->matrix);
    for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] /= divisors[i];
  }

  RopeTable table{pairing, {}, static_cast<float>(model.positive("rope.scaling.attn_factor", 1))};
  const std::string scaling = model.string("rope.scaling.type").value_or("linear");
  double factor =
      model.real("rope.scaling.factor").value_or(model.real("rope.scale_linear").value_or(1));
  if (factor == 0 || scaling == "none") factor = 1;
  if (scaling == "yarn") {
    apply_yarn(model, base, factor, frequencies, table);
  } else if (scaling == "linear" || scaling == "none") {
    model.ignore("rope.scaling.original_context_length");
    for (double& frequency : frequencies) frequency /= factor;
  } else if (scaling != "longrope" || !model.has_tensor("rope_factors_long.weight")) {
    model.refuse("rope.scaling.type",
                 fmt::format("'{}' scaling{}", scaling,
                             scaling == "longrope" ? " without its factors" : ""));
  }
  table.frequencies.assign(frequencies.begin(), frequencies.end());
  if (!std::ranges::all_of(table.frequencies,
                           [](float frequency) { return std::isfinite(frequency); })) {
    fail(ErrorCode::kBadInput,
         "the RoPE base, factor and rope_freqs.weight give a frequency that is not finite");
  }
  return table;
}

}  // namespace onebit::models
