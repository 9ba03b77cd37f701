// Imports Nemotron-H and Nemotron 3 from transformers.

#include <algorithm>

#include "models/families/mamba/import.h"
#include "models/import/blocks.h"

namespace onebit::models::nemotron {
namespace {

// The letters of hybrid_override_pattern.
constexpr char kMamba = 'M';
constexpr char kAttention = '*';
constexpr char kDense = '-';
constexpr char kExperts = 'E';

// Returns a letter for each layer, from the list of types or else from the pattern.
std::string read_pattern(const Section& top) {
  constexpr std::pair<std::string_view, char> kTypes[] = {
      {"mamba", kMamba},         {"linear_attention", kMamba},
      {"attention", kAttention}, {"full_attention", kAttention},
      {"mlp", kDense},           {"moe", kExperts}};
  const char* key = either_key(top, "layers_block_type", "layer_types");
  std::string pattern;
  for (const std::string& type : top.texts(key)) {
    const auto* found =
        std::ranges::find_if(kTypes, [&](const auto& each) { return each.first == type; });
    pattern += found != std::end(kTypes) ? found->second : '?';
  }
  if (!top.has(key)) {
    key = "hybrid_override_pattern";
    pattern = top.text(key, "");
  }
  if (pattern.empty() || pattern.size() > 1024)
    top.invalid(key, "a type for each of 1 to 1024 layers");
  if (pattern.find_first_not_of({kMamba, kAttention, kDense, kExperts}) != std::string::npos)
    top.refuse(key, ": each layer must be mamba, attention, mlp or moe");
  return pattern;
}

// The first checkpoints spell several of the mixer's settings with "mamba_".
mamba::MixerConfig read_mixer(const Section& top, Config& config) {
  top.only("mamba_hidden_act", R"("silu")");
  mamba::MixerConfig mixer = mamba::set_mixer(
      config, {top.size("mamba_num_heads") * top.size("mamba_head_dim"), top.size("ssm_state_size"),
               top.size(either_key(top, "mamba_d_conv", "conv_kernel")), top.flag("use_bias"),
               top.flag(either_key(top, "mamba_conv_bias", "use_conv_bias"), true)});
  mamba::read_heads(top, config, mixer, "mamba_num_heads",
                    top.size(either_key(top, "mamba_n_groups", "n_groups")));
  mamba::read_step_limit(top, config, either_key(top, "mamba_dt_limit", "time_step_limit"));
  return mixer;
}

void import_gateless(Importer& in, const std::string& module, int64_t width, bool bias,
                     const std::string& suffix = "") {
  in.linear(module + ".up_proj", "ffn_up" + suffix, {width, in.hidden}, bias);
  in.linear(module + ".down_proj", "ffn_down" + suffix, {in.hidden, width}, bias);
}

// Reads the settings of the layers with experts, and returns the import of one.
TensorImport read_sparse_layer(const Section& top, Config& config, bool bias) {
  const ExpertConfig experts =
      read_experts(top, config, "n_routed_experts", "moe_intermediate_size");
  set_sigmoid_routing(top, config);
  config.set_count("expert_group_count", top.size("n_group", 1));
  config.set_count("expert_group_used_count", top.size("topk_group", 1));
  config.set_count("expert_shared_count", 1);
  const int64_t shared = config.set_count("expert_shared_feed_forward_length",
                                          top.size("moe_shared_expert_intermediate_size"));
  const int64_t latent = top.size_or_zero("moe_latent_size");
  if (latent != 0) config.set_count("moe_latent_size", latent);
  return [=](Importer& in) {
    import_router(in, "mixer.gate", experts.count);
    in.copy("mixer.gate.e_score_correction_bias", "exp_probs_b.bias", {experts.count});
    const auto stack = [&](const char* matrix, const Shape& shape) {
      const std::string whole = std::string("mixer.experts") + matrix;
      return in.has(whole) ? in.take(whole, shape)
                           : stack_experts(in, "mixer.experts", matrix, shape);
    };
    const int64_t width = latent != 0 ? latent : in.hidden;
    in.put("ffn_up_exps.weight", stack(".up_proj", {experts.count, experts.width, width}));
    in.put("ffn_down_exps.weight", stack(".down_proj", {experts.count, width, experts.width}));
    import_gateless(in, "mixer.shared_experts", shared, bias, "_shexp");
    if (latent == 0) return;
    in.linear("mixer.fc1_latent_proj", "ffn_latent_down", {latent, in.hidden}, bias);
    in.linear("mixer.fc2_latent_proj", "ffn_latent_up", {in.hidden, latent}, bias);
  };
}

TensorImport read_nemotron_h(const Section& stated, Config& config) {
  const std::string pattern = read_pattern(stated);
  const bool sparse = pattern.find(kExperts) != std::string::npos;
  config.set_architecture(sparse ? "nemotron_h_moe" : "nemotron_h");
  const Section top = stated.with_defaults(
      R"({"num_hidden_layers": )" + std::to_string(pattern.size()) + R"(, "head_dim": )" +
      std::to_string(stated.size("attention_head_dim", 128)) + "}");
  read_shape(top, config,
             {.epsilon = "layer_norm_epsilon", .default_context = 4096, .default_epsilon = 1e-5});
  if (config.layers != std::ssize(pattern))
    top.invalid("num_hidden_layers", "the number of layer types");
  // llama.cpp requires the epsilon under this key too.
  config.set_real("attention.layer_norm_epsilon", top.positive("layer_norm_epsilon", 1e-5));
  top.only("mlp_hidden_act", R"("relu2")");
  top.only("attention_bias", "false");
  top.only("sliding_window", "null");

  // Without RoPE the order of Q's and K's rows changes nothing. It is llama.cpp's, for adapters.
  AttentionConfig attention = read_attention(top, config);
  attention.interleaved_rope = true;
  const mamba::MixerConfig mixer = read_mixer(top, config);
  const bool bias = top.flag("mlp_bias");
  const TensorImport sparse_layer = sparse ? read_sparse_layer(top, config, bias) : TensorImport();
  MetaValue::Integers kv_heads;
  MetaValue::Integers widths;
  for (const char kind : pattern) {
    kv_heads.push_back(kind == kAttention ? attention.kv_heads : 0);
    widths.push_back(kind == kDense     ? top.size("intermediate_size")
                     : kind == kExperts ? top.size("moe_intermediate_size")
                                        : 0);
  }
  config.set_list("attention.head_count_kv", kv_heads);
  config.set_list("feed_forward_length", widths);

  return [=](Importer& in) {
    const auto layer = [&](int64_t index) {
      in.norm("norm", "attn_norm");
      switch (pattern[index]) {
        case kMamba: return mamba::import_mamba2_mixer(in, "mixer", mixer);
        case kAttention: return import_attention(in, attention, "o_proj", "mixer.");
        case kDense: return import_gateless(in, "mixer", widths[index], bias);
        default: return sparse_layer(in);
      }
    };
    // The published checkpoints' root is "backbone.", and that of transformers' class "model.".
    const std::string root = in.has("model.norm_f.weight") ? "model." : "";
    const char* embedding = in.has(in.root() + "embedding.weight") ? "embedding" : "embeddings";
    in.decoder(layer, {root + embedding, root + "layers.", root + "norm_f"});
  };
}

}  // namespace

std::vector<ModelClass> classes() {
  constexpr std::string_view kDefaults = R"({"num_key_value_heads": 8, "ssm_state_size": 128,
      "mamba_num_heads": 128, "mamba_head_dim": 64, "n_groups": 8, "conv_kernel": 4})";
  return {
      {"NemotronHForCausalLM", "nemotron_h", "nemotron_h", read_nemotron_h, kDefaults, "backbone."},
      {"NemotronHForCausalLM", "nemotron_h", "nemotron_h_moe", read_nemotron_h, kDefaults,
       "backbone."}};
}

}  // namespace onebit::models::nemotron
