// Imports Mamba, Falcon Mamba and Mamba 2 from transformers.

#include "models/families/mamba/import.h"
#include "models/import/blocks.h"

namespace onebit::models::mamba {
namespace {

// Reads the settings that Mamba and Mamba 2 share. They have no limit on the context, so 2^20 is
// recorded.
MixerConfig read_mixer(const Section& top, Config& config, int64_t default_state) {
  read_shape(
      top, config,
      {.epsilon = "layer_norm_epsilon", .default_context = 1 << 20, .default_epsilon = 1e-5});
  require_silu(top);
  config.set_count("feed_forward_length", 0);
  config.set_count("attention.head_count", 0);
  return set_mixer(config, {top.size("intermediate_size", top.size("expand", 2) * config.hidden),
                            top.size("state_size", default_state), top.size("conv_kernel", 4),
                            top.flag("use_bias"), top.flag("use_conv_bias", true)});
}

TensorImport backbone(const TensorImport& mixer) {
  return [=](Importer& in) {
    const auto layer = [&](int64_t) {
      in.norm("norm", "attn_norm");
      mixer(in);
    };
    const char* embedding = in.has(in.root() + "embedding.weight") ? "embedding" : "embeddings";
    in.decoder(layer, {embedding, "layers.", "norm_f"});
  };
}

TensorImport read_mamba(const Section& top, Config& config) {
  const MixerConfig mixer = read_mixer(top, config, 16);
  const int64_t rank = read_step_rank(top, config, "time_step_rank");
  const bool falcon = config.model_class.model_type == "falcon_mamba";
  config.set("ssm.dt_b_c_rms", MetaValue::boolean(falcon));
  if (const double epsilon = top.positive("mixer_rms_eps", 1e-6); falcon && epsilon != 1e-6)
    config.set_real("ssm.dt_b_c_rms_epsilon", epsilon);
  return backbone([=](Importer& in) {
    in.linear("mixer.in_proj", "ssm_in", {2 * mixer.inner, in.hidden}, mixer.bias);
    import_convolution(in, "mixer", mixer, mixer.inner);
    in.linear("mixer.x_proj", "ssm_x", {rank + 2 * mixer.state, mixer.inner});
    in.linear("mixer.dt_proj", "ssm_dt", {mixer.inner, rank}, true);
    in.put("ssm_a", take_decay(in, "mixer", {mixer.inner, mixer.state}));
    in.copy("mixer.D", "ssm_d", {mixer.inner});
    in.linear("mixer.out_proj", "ssm_out", {in.hidden, mixer.inner}, mixer.bias);
  });
}

TensorImport read_mamba2(const Section& top, Config& config) {
  MixerConfig mixer = read_mixer(top, config, 128);
  read_heads(top, config, mixer, "num_heads", top.size("n_groups", 8));
  read_step_limit(top, config, "time_step_limit");
  return backbone([=](Importer& in) { import_mamba2_mixer(in, "mixer", mixer); });
}

}  // namespace

MixerConfig set_mixer(Config& config, const MixerConfig& mixer) {
  config.set_count("ssm.inner_size", mixer.inner);
  config.set_count("ssm.state_size", mixer.state);
  config.set_count("ssm.conv_kernel", mixer.taps);
  return mixer;
}

void read_heads(const Section& top, Config& config, MixerConfig& mixer, const char* heads_key,
                int64_t groups) {
  mixer.heads = config.set_count("ssm.time_step_rank", top.size(heads_key));
  mixer.groups = config.set_count("ssm.group_count", groups);
  if (mixer.inner % mixer.heads != 0 || mixer.heads % groups != 0) {
    top.invalid(heads_key, "a divisor of the mixer's width and a multiple of its groups");
  }
}

void read_step_limit(const Section& top, Config& config, const char* key) {
  const std::vector<double> limits = top.numbers(key);
  if (limits.empty()) return;
  if (limits.size() != 2 || limits[0] < 0 || limits[0] > 1e30 || limits[1] < 1e30) top.refuse(key);
  if (limits[0] != 0) config.set_real("ssm.time_step_min", limits[0]);
}

int64_t read_step_rank(const Section& top, Config& config, const char* key) {
  const int64_t usual = (config.hidden + 15) / 16;
  return config.set_count("ssm.time_step_rank",
                          top.holds(key, R"("auto")") ? usual : top.size(key, usual));
}

void import_convolution(Importer& in, const std::string& module, const MixerConfig& mixer,
                        int64_t channels) {
  in.put("ssm_conv1d.weight", take_conv(in, module + ".conv1d", channels, mixer.taps));
  const Shape shape{channels};
  in.put("ssm_conv1d.bias", mixer.conv_bias ? in.take(module + ".conv1d.bias", shape)
                                            : float_tensor(std::vector<float>(channels), shape));
}

void import_mamba2_mixer(Importer& in, const std::string& module, const MixerConfig& mixer) {
  const int64_t channels = mixer.inner + 2 * mixer.groups * mixer.state;
  const Shape heads{mixer.heads};
  in.linear(module + ".in_proj", "ssm_in", {mixer.inner + channels + mixer.heads, in.hidden},
            mixer.bias);
  import_convolution(in, module, mixer, channels);
  in.copy(module + ".dt_bias", "ssm_dt.bias", heads);
  in.put("ssm_a", as_f32(take_decay(in, module, heads), {mixer.heads, 1}));
  in.put("ssm_d", as_f32(in.take(module + ".D", heads), {mixer.heads, 1}));
  in.put("ssm_norm.weight", as_f32(in.take(module + ".norm.weight", {mixer.inner}),
                                   {mixer.groups, mixer.inner / mixer.groups}));
  in.linear(module + ".out_proj", "ssm_out", {in.hidden, mixer.inner}, mixer.bias);
}

std::vector<ModelClass> classes() {
  return {{"MambaForCausalLM", "mamba", "mamba", read_mamba, "{}", "backbone."},
          {"FalconMambaForCausalLM", "falcon_mamba", "mamba", read_mamba, "{}", "backbone."},
          {"Mamba2ForCausalLM", "mamba2", "mamba2", read_mamba2, "{}", "backbone."}};
}

}  // namespace onebit::models::mamba
