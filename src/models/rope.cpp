#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "quant/decode.h"

namespace onebit::models {
namespace {

// YaRN slows the pairs that turn less than `beta_slow` times over the original context by the whole factor, leaves
// those that turn more than `beta_fast` times alone, and blends between.
void apply_yarn(Reader& model, double base, double factor, std::vector<double>& frequencies, RopeTable& table) {
  const auto pairs = static_cast<double>(frequencies.size());
  const int context =
      model.count("rope.scaling.original_context_length", 1 << 30, model.count("context_length", 1 << 30));
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(context / (turns * 2 * std::numbers::pi)) / std::log(base);
  };
  const double first = std::max(0.0, std::floor(pair_turning(model.positive("rope.scaling.yarn_beta_fast", 32))));
  const double last =
      std::min(2 * pairs - 1, std::ceil(pair_turning(model.positive("rope.scaling.yarn_beta_slow", 1))));
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed = std::clamp((static_cast<double>(i) - first) / std::max(0.001, last - first), 0.0, 1.0);
    frequencies[i] *= 1 - slowed + slowed / factor;
  }
  if (model.positive("rope.scaling.yarn_ext_factor", 1) != 1) {
    model.refuse("rope.scaling.yarn_ext_factor", "partial extrapolation");
  }
  const double usual = factor > 1 ? 1 + 0.1 * std::log(factor) : 1;
  table.magnitude *= static_cast<float>(model.positive("rope.scaling.yarn_attn_factor", usual));
}

}  // namespace

RopeTable read_rope(Reader& model, int head_size, RopeTable::Pairing pairing) {
  const int dimensions = model.count("rope.dimension_count", head_size, head_size);
  if (dimensions % 2 != 0) model.refuse("rope.dimension_count", "an odd number of dimensions");
  const double base = model.positive("rope.freq_base", 10000);
  std::vector<double> frequencies(dimensions / 2);
  for (int i = 0; i < dimensions / 2; ++i) frequencies[i] = std::pow(base, -2.0 * i / dimensions);

  if (const Tensor* tensor = model.optional_tensor("rope_freqs.weight", {dimensions / 2})) {
    const std::vector<float> divisors = decode_matrix(tensor->matrix);
    for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] /= divisors[i];
  }

  RopeTable table{pairing, {}, static_cast<float>(model.positive("rope.scaling.attn_factor", 1))};
  const std::string scaling = model.string("rope.scaling.type").value_or("linear");
  double factor = model.real("rope.scaling.factor").value_or(model.real("rope.scale_linear").value_or(1));
  if (factor == 0 || scaling == "none") factor = 1;
  if (scaling == "yarn") {
    apply_yarn(model, base, factor, frequencies, table);
  } else if (scaling == "linear" || scaling == "none") {
    model.ignore("rope.scaling.original_context_length");
    for (double& frequency : frequencies) frequency /= factor;
  } else {
    model.refuse("rope.scaling.type", fmt::format("'{}' scaling", scaling));
  }
  table.frequencies.assign(frequencies.begin(), frequencies.end());
  if (!std::ranges::all_of(table.frequencies, [](float frequency) { return std::isfinite(frequency); })) {
    fail(ErrorCode::kBadInput, "the RoPE base, factor and rope_freqs.weight give a frequency that is not finite");
  }
  return table;
}

}  // namespace onebit::models
