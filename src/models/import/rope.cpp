// Converts RoPE's settings in config.json to GGUF's rope.* keys and rope_* tensors.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/import/blocks.h"

namespace onebit::models {
namespace {

constexpr const char* kOriginal = "original_max_position_embeddings";

const char* type_key(const Section& rope) {
  return rope.has("type") && !rope.has("rope_type") ? "type" : "rope_type";
}

std::string type_of(const Section& rope) { return rope.text(type_key(rope), "default"); }

void refuse_unread_keys(const Section& rope) {
  // These keys are harmless when left unread: the types of RoPE that do not read them ignore them.
  constexpr std::string_view kIdle[] = {
      "factor",   kOriginal,         "beta_fast",        "beta_slow", "attention_factor",
      "truncate", "low_freq_factor", "high_freq_factor", "finetuned", "max_position_embeddings"};
  if (!rope.was_read("partial_rotary_factor")) rope.only("partial_rotary_factor", "1");
  for (const std::string& key : rope.keys()) {
    if (!rope.was_read(key) && std::ranges::find(kIdle, key) == std::end(kIdle)) rope.refuse(key);
  }
}

// Returns the divisor of each RoPE frequency under Llama 3's scaling. Low frequencies are divided
// by `factor`, high ones are kept, and those between are blended.
std::vector<float> llama3_divisors(const Section& rope, int64_t rotary_dim, double base,
                                   double original) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high < low) rope.invalid("high_freq_factor", "at least low_freq_factor");
  std::vector<float> divisors;
  for (int64_t i = 0; i < rotary_dim; i += 2) {
    const double wavelength =
        2 * std::numbers::pi * std::pow(base, static_cast<double>(i) / rotary_dim);
    const double periods = original / wavelength;
    const double kept = periods <= low ? 0 : periods >= high ? 1 : (periods - low) / (high - low);
    divisors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return divisors;
}

// Returns the factor on YaRN's usual magnitude, 1 + 0.1 ln(factor). transformers' attention_factor
// replaces that magnitude, and vLLM's attn_factor multiplies it.
double yarn_multiplier(const Section& rope, double factor) {
  const auto magnitude = [&](double mscale) { return 1 + 0.1 * mscale * std::log(factor); };
  const bool graph_applies_mscale = rope.was_read("mscale_all_dim");
  const double multiplier = rope.positive("attn_factor", 1);
  double stated = multiplier * magnitude(1);
  if (!rope.has("mscale_all_dim")) {
    rope.only("mscale", "1");
  } else if (!graph_applies_mscale) {
    stated = magnitude(rope.positive("mscale")) / magnitude(rope.positive("mscale_all_dim"));
  }
  return rope.positive("attention_factor", stated) / magnitude(1);
}

void read_yarn(const Section& rope, Config& config, double factor) {
  if (factor < 1) rope.refuse("factor");
  rope.only("extrapolation_factor", "1");
  config.set_real("rope.scaling.factor", factor);
  if (const double beta = rope.positive("beta_fast", 32); beta != 32)
    config.set_real("rope.scaling.yarn_beta_fast", beta);
  if (const double beta = rope.positive("beta_slow", 1); beta != 1)
    config.set_real("rope.scaling.yarn_beta_slow", beta);
  if (!rope.flag("truncate", true))
    config.set("rope.scaling.yarn_truncate", MetaValue::boolean(false));
  // Every reader of GGUF takes rope.scaling.attn_factor as a multiplier, unlike yarn_attn_factor.
  if (const double multiplier = yarn_multiplier(rope, factor); std::abs(multiplier - 1) > 1e-6)
    config.set_real("rope.scaling.attn_factor", multiplier);
}

void read_long_rope(const Section& rope, Config& config, int64_t rotary_dim, double factor,
                    double original) {
  for (const std::string range : {"long", "short"}) {
    const std::vector<double> divisors = rope.numbers(range + "_factor");
    const auto in_range = [](double divisor) { return divisor > 1e-30 && divisor < 1e30; };
    if (std::ssize(divisors) != rotary_dim / 2 || !std::ranges::all_of(divisors, in_range))
      rope.invalid(range + "_factor", "a positive number for each pair that longrope rotates");
    config.vectors["rope_factors_" + range + ".weight"].assign(divisors.begin(), divisors.end());
  }
  const double usual = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1;
  config.set_real("rope.scaling.attn_factor", rope.positive("attention_factor", usual));
}

}  // namespace

Section rope_section(const Section& top, const std::string& layer_type) {
  if (!top.section("rope_scaling").keys().empty()) return top.section("rope_scaling");
  const Section parameters = top.section("rope_parameters");
  return !layer_type.empty() && parameters.has(layer_type) ? parameters.section(layer_type)
                                                           : parameters;
}

void read_rope(const Section& top, const Section& rope, Config& config, int64_t rotary_dim) {
  std::string type = type_of(rope);
  if (type == "mrope" && rope.was_read("mrope_section")) type = "default";
  // The first Phi-3 configs call LongRoPE by other names.
  if (type == "su" || (type == "yarn" && rope.has("long_factor"))) type = "longrope";
  const double base = rope.positive("rope_theta", top.positive("rope_theta", 1e4));
  config.set_real("rope.freq_base", base);
  config.set_count("rope.dimension_count", rotary_dim);
  const int64_t original = top.count(kOriginal, rope.count(kOriginal, config.context));

  if (type == "linear") {
    config.set("rope.scaling.type", MetaValue::string(type));
    config.set_real("rope.scaling.factor", rope.positive("factor"));
  } else if (type == "llama3") {
    config.vectors["rope_freqs.weight"] = llama3_divisors(rope, rotary_dim, base, original);
  } else if (type == "yarn" || type == "longrope") {
    const double factor = rope.positive("factor", static_cast<double>(config.context) / original);
    config.set("rope.scaling.type", MetaValue::string(type));
    config.set_count("rope.scaling.original_context_length", original);
    type == "yarn" ? read_yarn(rope, config, factor)
                   : read_long_rope(rope, config, rotary_dim, factor, original);
  } else if (type != "default" && type != "dynamic") {
    // "dynamic" is not refused: NTK scaling is plain RoPE within the model's context.
    rope.refuse(type_key(rope), "; these are: default, linear, dynamic, llama3, yarn, longrope");
  }
  refuse_unread_keys(rope);
}

void read_mrope(const Section& rope, Config& config, MetaValue::Integers sections,
                bool interleaved) {
  if (rope.has("mrope_section")) {
    const std::vector<double> given = rope.numbers("mrope_section");
    const auto is_count = [](double pairs) { return pairs >= 0 && pairs <= 512; };
    if (given.size() != 3 || !std::ranges::all_of(given, is_count))
      rope.invalid("mrope_section", "three counts of pairs");
    sections.assign(given.begin(), given.end());
  }
  rope.only("mrope_interleaved", interleaved ? "true" : "false");
  sections.push_back(0);
  config.set_list("rope.dimension_sections", std::move(sections));
}

int64_t read_rotary_dim(const Section& top, const Section& rope, int64_t head_dim) {
  const double share =
      rope.positive("partial_rotary_factor", top.positive("partial_rotary_factor", 1));
  const auto rotary_dim =
      static_cast<int64_t>(static_cast<double>(head_dim) * std::min(share, 2.0));
  if (rotary_dim < 2 || rotary_dim > head_dim || rotary_dim % 2 != 0) {
    (rope.has("partial_rotary_factor") ? rope : top)
        .invalid("partial_rotary_factor", "whole pairs within a head");
  }
  return rotary_dim;
}

void read_window_rope(const Section& rope, Config& config, double default_base) {
  if (type_of(rope) != "default") rope.refuse(type_key(rope), " in sliding layers");
  config.set_real("rope.freq_base_swa", rope.positive("rope_theta", default_base));
  refuse_unread_keys(rope);
}

double read_yarn_mscale(const Section& rope) {
  if (type_of(rope) != "yarn" || !rope.has("mscale_all_dim")) return 0;
  const double mscale = rope.positive("mscale_all_dim");
  if (rope.positive("mscale") != mscale) rope.refuse("mscale", " unless it equals mscale_all_dim");
  rope.only("attention_factor", "null");
  return mscale;
}

}  // namespace onebit::models
