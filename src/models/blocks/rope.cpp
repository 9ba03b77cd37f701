#include "models/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "quant/decode.h"

namespace onebit::models {
namespace {

// YaRN slows the pairs that turn less than `beta_slow` times over the original context by the whole
// factor, leaves those that turn more than `beta_fast` times alone, and blends between.
void apply_yarn(Reader& model, double base, double factor, std::vector<double>& frequencies,
                RopeTable& table) {
  const auto pairs = static_cast<double>(frequencies.size());
  const int context = original_context(model);
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(context / (turns * 2 * std::numbers::pi)) / std::log(base);
  };
  const bool whole = model.flag("rope.scaling.yarn_truncate", true);
  const double fast = pair_turning(model.positive("rope.scaling.yarn_beta_fast", 32));
  const double slow = pair_turning(model.positive("rope.scaling.yarn_beta_slow", 1));
  const double first = std::max(0.0, whole ? std::floor(fast) : fast);
  const double last = std::min(2 * pairs - 1, whole ? std::ceil(slow) : slow);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed =
        std::clamp((static_cast<double>(i) - first) / std::max(0.001, last - first), 0.0, 1.0);
    frequencies[i] *= 1 - slowed + slowed / factor;
  }
  if (model.positive("rope.scaling.yarn_ext_factor", 1) != 1) {
    model.refuse("rope.scaling.yarn_ext_factor", "partial extrapolation");
  }
  const double usual = factor > 1 ? 1 + 0.1 * std::log(factor) : 1;
  table.magnitude *= static_cast<float>(model.positive("rope.scaling.yarn_attn_factor", usual));
}

std::vector<double> plain_frequencies(Reader& model, std::string_view count_key, int head_size,
                                      double base) {
  const int dimensions = model.count(count_key, head_size, head_size);
  if (dimensions % 2 != 0) model.refuse(count_key, "an odd number of dimensions");
  std::vector<double> frequencies(dimensions / 2);
  for (int i = 0; i < dimensions / 2; ++i) frequencies[i] = std::pow(base, -2.0 * i / dimensions);
  return frequencies;
}

// LongRoPE has two sets. The context chooses one for all positions, so that cached keys stay valid.
const Tensor* find_divisors(Reader& model, int64_t pairs) {
  if (!model.has_tensor("rope_factors_long.weight"))
    return model.optional_tensor("rope_freqs.weight", {pairs});
  const Tensor& far = model.tensor("rope_factors_long.weight", {pairs});
  const Tensor& near = model.tensor("rope_factors_short.weight", {pairs});
  return model.context() > original_context(model) ? &far : &near;
}

}  // namespace

int original_context(Reader& model) {
  return model.count("rope.scaling.original_context_length", 1 << 30,
                     model.count("context_length", 1 << 30));
}

double yarn_logarithm(Reader& model) {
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
