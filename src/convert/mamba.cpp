#include <algorithm>
#include <cmath>
#include "convert/families.h"

namespace onebit::importers {
namespace {

struct Mixer {
  int64_t inner, state, taps;
  bool bias;
  bool conv_bias;
  int64_t heads = 0;  // these two in Mamba 2
  int64_t groups = 1;
};

Mixer set_mixer(Config& config, const Mixer& mixer) {
  config.set_count("ssm.inner_size", mixer.inner);
  config.set_count("ssm.state_size", mixer.state);
  config.set_count("ssm.conv_kernel", mixer.taps);
  return mixer;
}

// Nothing in these models limits their context.
Mixer read_mamba(const Section& top, Config& config, int64_t default_state) {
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

void read_heads(const Section& top, Config& config, Mixer& mixer, const char* heads_key,
                int64_t groups) {
  mixer.heads = config.set_count("ssm.time_step_rank", top.size(heads_key));
  mixer.groups = config.set_count("ssm.group_count", groups);
  if (mixer.inner % mixer.heads != 0 || mixer.heads % groups != 0) {
    top.invalid(heads_key, "a divisor of the mixer's width and a multiple of its groups");
  }
}

void import_convolution(Importer& in, const std::string& module, const Mixer& mixer,
                        int64_t channels) {
  in.put("ssm_conv1d.weight", take_taps(in, module + ".conv1d", channels, mixer.taps));
  const Shape shape{channels};
  in.put("ssm_conv1d.bias", mixer.conv_bias ? in.take(module + ".conv1d.bias", shape)
                                            : float_tensor(std::vector<float>(channels), shape));
}

void import_mamba2_mixer(Importer& in, const std::string& module, const Mixer& mixer) {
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

TensorImport backbone(const TensorImport& mixer) {
  return [=](Importer& in) {
    const auto layer = [&](int64_t) {
      in.norm("norm", "attn_norm");
      mixer(in);
    };
    const char* embedding = in.has("backbone.embedding.weight") ? "embedding" : "embeddings";
    in.decoder(layer, {"backbone.", embedding, "layers.", "norm_f"});
  };
}

struct SharedBlocks {
  Attention attention;
  int64_t count, ffn, rank;
  bool attention_adapters;
  bool bias;
};

void import_shared_block(Importer& in, const SharedBlocks& blocks) {
  const int64_t wide = 2 * in.hidden;
  const int64_t queries = blocks.attention.heads * blocks.attention.head_width;
  const int64_t keys = blocks.attention.kv_heads * blocks.attention.head_width;
  in.norm("input_layernorm", "attn_norm", wide);
  in.linear("self_attn.q_proj", "attn_q", {queries, wide});
  in.linear("self_attn.k_proj", "attn_k", {keys, wide});
  in.linear("self_attn.v_proj", "attn_v", {keys, wide});
  in.linear("self_attn.o_proj", "attn_output", {in.hidden, queries});
  in.norm("pre_ff_layernorm", "ffn_norm");
  const SourceTensor both =
      in.take_matrix("feed_forward.gate_up_proj", {2 * blocks.ffn, in.hidden});
  in.put("ffn_gate.weight", row_range(both, 0, blocks.ffn));
  in.put("ffn_up.weight", row_range(both, blocks.ffn, blocks.ffn));
  if (blocks.bias) {
    const SourceTensor biases = in.take("feed_forward.gate_up_proj.bias", {2 * blocks.ffn});
    in.put("ffn_gate.bias", row_range(biases, 0, blocks.ffn));
    in.put("ffn_up.bias", row_range(biases, blocks.ffn, blocks.ffn));
  }
  in.linear("feed_forward.down_proj", "ffn_down", {in.hidden, blocks.ffn}, blocks.bias);
}

void import_adapters(Importer& in, const SharedBlocks& blocks, int64_t use) {
  const std::string list = "_adapter_list." + std::to_string(use);
  for (const std::string part : {"q", "k", "v"}) {
    if (!blocks.attention_adapters) break;
    const std::string module = ("self_attn.linear_" + part).append(list);
    in.linear(module + ".0", "attn_" + part + "_adapter_a", {blocks.rank, 2 * in.hidden});
    in.linear(module + ".1", "attn_" + part + "_adapter_b", {2 * in.hidden, blocks.rank});
  }
  const std::string module = "feed_forward.gate_up_proj" + list;
  in.linear(module + ".0", "ffn_adapter_a", {blocks.rank, in.hidden});
  const SourceTensor both = in.take_matrix(module + ".1", {2 * blocks.ffn, blocks.rank});
  in.put("ffn_gate_adapter_b.weight", row_range(both, 0, blocks.ffn));
  in.put("ffn_up_adapter_b.weight", row_range(both, blocks.ffn, blocks.ffn));
}

// A checkpoint holds each block, with the adapters of all its uses, in the first layer that uses
// it. It may hold copies in the later ones.
void import_zamba2(Importer& in, const Mixer& mixer, const SharedBlocks& blocks,
                   const MetaValue::Integers& kv_heads) {
  std::vector<std::string> homes;
  int64_t uses = 0;
  const auto layer = [&](int64_t index) {
    const bool hybrid = kv_heads[index] != 0;
    const std::string decoder = hybrid ? "mamba_decoder." : "";
    in.norm(decoder + "input_layernorm", "attn_norm");
    import_mamba2_mixer(in, decoder + "mamba", mixer);
    if (!hybrid) return;
    in.linear("linear", "shared_out", {in.hidden, in.hidden});
    if (uses < blocks.count) {
      homes.push_back("model.layers." + std::to_string(index) + ".shared_transformer.");
      in.enter(homes.back(), "shared." + std::to_string(uses) + ".");
      import_shared_block(in, blocks);
    } else {
      in.drop("shared_transformer.");
    }
    in.enter(homes[uses % blocks.count], "blk." + std::to_string(index) + ".");
    import_adapters(in, blocks, uses++);
  };
  in.decoder(layer, {.last_norm = "final_layernorm"});
}

}  // namespace

TensorImport mamba(const Section& top, Config& config) {
  const Mixer mixer = read_mamba(top, config, 16);
  const int64_t usual_rank = (config.hidden + 15) / 16;
  const int64_t rank = top.holds("time_step_rank", R"("auto")")
                           ? usual_rank
                           : top.size("time_step_rank", usual_rank);
  config.set_count("ssm.time_step_rank", rank);
  config.set("ssm.dt_b_c_rms", MetaValue::boolean(config.model_class.model_type == "falcon_mamba"));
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

TensorImport mamba2(const Section& top, Config& config) {
  Mixer mixer = read_mamba(top, config, 128);
  read_heads(top, config, mixer, "num_heads", top.size("n_groups", 8));
  if (const std::vector<double> limits = top.numbers("time_step_limit"); !limits.empty()) {
    if (limits.size() != 2 || limits[0] < 0 || limits[0] > 1e30 || limits[1] < 1e30)
      top.refuse("time_step_limit");
    if (limits[0] != 0) config.set_real("ssm.time_step_min", limits[0]);
  }
  return backbone([=](Importer& in) { import_mamba2_mixer(in, "mixer", mixer); });
}

TensorImport zamba2(const Section& top, Config& config) {
  read_shape(top, config);
  top.only("hidden_act", R"("gelu")");
  top.only("use_long_context", "false");
  const bool bias = top.flag("add_bias_linear");
  Mixer mixer =
      set_mixer(config, {top.size("mamba_expand", 2) * config.hidden, top.size("mamba_d_state", 64),
                         top.size("mamba_d_conv", 4), bias, true});
  read_heads(top, config, mixer, "n_mamba_heads", top.size("mamba_ngroups", 1));
  config.set_real("ssm.time_step_min", top.positive("time_step_min", 0.001));

  // Attention reads the stream and the embedding side by side, so its heads are twice the usual
  // size.
  SharedBlocks blocks{
      read_attention(top, config),
      config.set_count("shared_block_count", top.size("num_mem_blocks", 1)),
      config.set_count("feed_forward_length", top.size("intermediate_size", 4 * config.hidden)),
      config.set_count("adapter_rank", top.size("adapter_rank", 128)),
      top.flag("use_shared_attention_adapter"),
      bias};
  const int64_t width = blocks.attention.head_width = 2 * config.hidden / blocks.attention.heads;
  config.set_count("attention.key_length", width);
  config.set_count("attention.value_length", width);
  config.set_real("attention.scale", std::sqrt(2.0 / static_cast<double>(width)));
  if (top.flag("use_mem_rope")) read_rope(top, rope_section(top), config, width);

  const std::string key = "layers_block_type";
  if (!top.has(key)) top.invalid(key, "one type for each layer");
  const std::vector<std::string> types = top.texts(key);
  const bool old_name = std::find(types.begin(), types.end(), "mamba") != types.end();
  MetaValue::Integers kv_heads =
      read_layer_types(top, config, "hybrid", old_name ? "mamba" : "linear_attention", 1, key);
  for (int64_t& heads : kv_heads) heads *= blocks.attention.kv_heads;
  config.set_list("attention.head_count_kv", kv_heads);
  return [=](Importer& in) { import_zamba2(in, mixer, blocks, kv_heads); };
}

}  // namespace onebit::importers
