#include "models/import/q4nx_config.h"

#include <cmath>

#include "base/fail.h"
#include "models/import/config.h"

namespace onebit::q4nx {
namespace {

// write_config omits a setting whose key the GGUF lacks. This returns, as JSON, the values that the
// graph assumes for such settings, where the transformers class has another default.
std::string_view graph_defaults(std::string_view model_type) {
  if (model_type == "qwen3_moe") return R"({"norm_topk_prob": true})";
  if (model_type == "qwen3_5_moe") return R"({"partial_rotary_factor": 1})";
  if (model_type == "deepseek_v2") return R"({"q_lora_rank": 0, "n_shared_experts": 0})";
  return model_type == "minicpm" ? R"({"scale_emb": 12})" : "{}";
}

// For a folder that onebit wrote, restores the GGUF keys that the transformers class would read
// differently.
void restore_gguf_keys(const models::Section& top, models::Config& config) {
  const std::string prefix = std::string(config.model_class.architecture) + ".";
  if (!top.has("scoring_func")) config.metadata.erase(prefix + "expert_gating_func");
  if (top.has("norm_topk_prob"))
    config.set("expert_weights_norm", MetaValue::boolean(top.flag("norm_topk_prob")));
  // Folders from onebit's first release hold GGUF's yarn_attn_factor as attention_factor, even
  // where it is a multiplier that cancels YaRN's usual magnitude.
  if (const models::Section rope = top.section("rope_scaling");
      rope.text("rope_type", "") == "yarn" && rope.has("attention_factor")) {
    const double usual = 1 + 0.1 * std::log(rope.positive("factor"));
    if (std::abs(rope.positive("attention_factor") * usual - 1) < 1e-3)
      config.set_real("rope.scaling.attn_factor", 1 / usual);
  }
}

}  // namespace

Config read_config(std::string_view text, const std::string& name) {
  models::Section top(JsonField::parse(text, name, {.infinity = true}));
  const int64_t version = top.size_or_zero("onebit_q4nx_version");
  if (version > kConverterVersion)
    fail(ErrorCode::kUnsupported, "{}: it was written by a newer onebit", name);
  const bool ours = version > 0;
  if (ours) top = top.with_defaults(graph_defaults(top.text("model_type", "")));
  models::Config config = models::read_config(top, true);
  if (!has_form(config.model_class.architecture)) top.refuse("model_type", " in a Q4NX folder");
  if (ours) restore_gguf_keys(top, config);
  return {std::move(config.metadata), std::move(config.vectors), ours};
}

}  // namespace onebit::q4nx
