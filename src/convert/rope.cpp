#include <algorithm>
#include <cmath>
#include <numbers>
#include "convert/families.h"

namespace onebit::importers {
namespace {

constexpr const char* kOriginal = "original_max_position_embeddings";

std::string type_of(const Section& rope) {
  return rope.text("rope_type", rope.text("type", "default"));
}

int64_t original_context(const Section& top, const Section& rope, const Config& config) {
  return top.count(kOriginal, rope.count(kOriginal, config.context));
}

double read_base(const Section& top, const Section& rope, Config& config, int64_t dimensions) {
  const double base = rope.positive("rope_theta", top.positive("rope_theta", 1e4));
  config.set_real("rope.freq_base", base);
  config.set_count("rope.dimension_count", dimensions);
  return base;
}

void refuse_unread_keys(const Section& rope) {
  // With another type of RoPE these have no effect.
  constexpr std::string_view kIdle[] = {
      "factor",   kOriginal,         "beta_fast",        "beta_slow", "attention_factor",
      "truncate", "low_freq_factor", "high_freq_factor", "finetuned", "max_position_embeddings"};
  if (!rope.was_read("partial_rotary_factor")) rope.only("partial_rotary_factor", "1");
  for (const std::string& key : rope.keys()) {
    if (!rope.was_read(key) && std::ranges::find(kIdle, key) == std::end(kIdle)) rope.refuse(key);
  }
}

// Long waves are slowed by `factor`, short ones are kept, and those between are blended.
std::vector<float> llama3_factors(const Section& rope, int64_t head_width, double base,
                                  int64_t original) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high < low) rope.invalid("high_freq_factor", "at least low_freq_factor");
  std::vector<float> factors;
  for (int64_t i = 0; i < head_width; i += 2) {
    const double wavelength =
        2 * std::numbers::pi * std::pow(base, static_cast<double>(i) / head_width);
    const double turns = original / wavelength;
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    factors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return factors;
}

// GGUF readers run YaRN with the paper's settings only.
void refuse_other_yarn(const Section& rope, double factor) {
  if (factor < 1) rope.refuse("factor");
  rope.only("beta_fast", "32");
  rope.only("beta_slow", "1");
  rope.only("truncate", "true");
  const double usual = 1 + 0.1 * std::log(factor);
  if (std::abs(rope.positive("attention_factor", usual) - usual) > 1e-6)
    rope.refuse("attention_factor");
}

}  // namespace

Section rope_section(const Section& top, const std::string& layer_type) {
  if (!top.section("rope_scaling").keys().empty()) return top.section("rope_scaling");
  const Section parameters = top.section("rope_parameters");
  return !layer_type.empty() && parameters.has(layer_type) ? parameters.section(layer_type)
                                                           : parameters;
}

void read_rope(const Section& top, const Section& rope, Config& config, int64_t dimensions) {
  const std::string type = type_of(rope);
  if (type != "default" && type != "linear" && type != "llama3" && type != "yarn") {
    rope.refuse(rope.has("rope_type") ? "rope_type" : "type",
                " in this family; these are: default, linear, llama3, yarn");
  }
  const double base = read_base(top, rope, config, dimensions);
  refuse_unread_keys(rope);
  if (type == "default") return;

  const int64_t original = original_context(top, rope, config);
  if (type == "llama3") {
    if (config.model_class.architecture != "llama")
      rope.refuse("rope_type", " outside the llama family");
    config.vectors.emplace_back("rope_freqs.weight",
                                llama3_factors(rope, dimensions, base, original));
    return;
  }
  const double factor =
      type == "yarn" ? rope.positive("factor", static_cast<double>(config.context) / original)
                     : rope.positive("factor");
  config.set("rope.scaling.type", MetaValue::string(type));
  config.set_real("rope.scaling.factor", factor);
  if (type == "yarn") {
    refuse_other_yarn(rope, factor);
    config.set_count("rope.scaling.original_context_length", original);
  }
}

void read_long_rope(const Section& top, Config& config, int64_t dimensions) {
  const Section rope = rope_section(top);
  if (!rope.has("long_factor")) {
    read_rope(top, rope, config, dimensions);
    return;
  }
  // The first Phi-3 configs call it by other names.
  if (const std::string type = type_of(rope);
      type != "longrope" && type != "su" && type != "yarn") {
    rope.refuse("long_factor", " without the type longrope");
  }
  read_base(top, rope, config, dimensions);
  for (const std::string range : {"long", "short"}) {
    const std::vector<double> factors = rope.numbers(range + "_factor");
    const auto in_range = [](double factor) { return factor > 1e-30 && factor < 1e30; };
    if (std::ssize(factors) != dimensions / 2 || !std::ranges::all_of(factors, in_range)) {
      rope.invalid(range + "_factor", "a positive number for each pair that turns");
    }
    config.vectors.emplace_back("rope_factors_" + range + ".weight",
                                std::vector<float>(factors.begin(), factors.end()));
  }
  refuse_unread_keys(rope);
  const auto original = static_cast<double>(config.set_count("rope.scaling.original_context_length",
                                                             original_context(top, rope, config)));
  const double factor = rope.positive("factor", static_cast<double>(config.context) / original);
  const double usual = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1;
  config.set("rope.scaling.type", MetaValue::string("longrope"));
  config.set_real("rope.scaling.attn_factor", rope.positive("attention_factor", usual));
}

int64_t turned_dimensions(const Section& top, const Section& rope, int64_t head_width) {
  const double share =
      rope.positive("partial_rotary_factor", top.positive("partial_rotary_factor", 1));
  const auto dimensions =
      static_cast<int64_t>(static_cast<double>(head_width) * std::min(share, 2.0));
  if (dimensions < 2 || dimensions > head_width || dimensions % 2 != 0) {
    (rope.has("partial_rotary_factor") ? rope : top)
        .invalid("partial_rotary_factor", "whole pairs within a head");
  }
  return dimensions;
}

void read_window_rope(const Section& rope, Config& config, double default_base) {
  if (type_of(rope) != "default")
    rope.refuse(rope.has("rope_type") ? "rope_type" : "type", " in sliding layers");
  config.set_real("rope.freq_base_swa", rope.positive("rope_theta", default_base));
  refuse_unread_keys(rope);
}

double read_yarn_damping(const Section& rope) {
  if (type_of(rope) != "yarn" || !rope.has("mscale_all_dim")) return 0;
  const double damping = rope.positive("mscale_all_dim");
  if (rope.positive("mscale") != damping) rope.refuse("mscale", " unless it equals mscale_all_dim");
  rope.only("attention_factor", "null");
  return damping;
}

}  // namespace onebit::importers
