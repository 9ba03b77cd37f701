// Imports Zamba and Zamba2 from transformers.

#include <algorithm>
#include <cmath>
#include <utility>

#include "models/families/mamba/import.h"
#include "models/import/blocks.h"

namespace onebit::models::zamba2 {
namespace {

using mamba::MixerConfig;

struct SharedBlocks {
  AttentionConfig attention;
  int64_t count, ffn, rank;
  bool attention_adapters;
  bool bias;
};

// Imports a shared block up to its feed-forward matrices.
void import_shared_attention(Importer& in, const AttentionConfig& attention) {
  const int64_t wide = 2 * in.hidden;
  const int64_t queries = attention.heads * attention.head_dim;
  const int64_t keys = attention.kv_heads * attention.head_dim;
  in.norm("input_layernorm", "attn_norm", wide);
  in.linear("self_attn.q_proj", "attn_q", {queries, wide});
  in.linear("self_attn.k_proj", "attn_k", {keys, wide});
  in.linear("self_attn.v_proj", "attn_v", {keys, wide});
  in.linear("self_attn.o_proj", "attn_output", {in.hidden, queries});
  in.norm("pre_ff_layernorm", "ffn_norm");
}

void import_shared_block(Importer& in, const SharedBlocks& blocks) {
  import_shared_attention(in, blocks.attention);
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

// A checkpoint holds each shared transformer block, with the adapters of all its uses, in the first
// layer that uses it. It may hold copies in the later ones.
void import_zamba2(Importer& in, const MixerConfig& mixer, const SharedBlocks& blocks,
                   const MetaValue::Integers& kv_heads) {
  std::vector<std::string> homes;  // the prefix of each shared block's tensors
  int64_t uses = 0;
  const auto layer = [&](int64_t index) {
    const bool hybrid = kv_heads[index] != 0;
    const std::string decoder = hybrid ? "mamba_decoder." : "";
    in.norm(decoder + "input_layernorm", "attn_norm");
    import_mamba2_mixer(in, decoder + "mamba", mixer);
    if (!hybrid) return;
    in.linear("linear", "shared_out", {in.hidden, in.hidden});
    if (uses < blocks.count) {
      homes.push_back(in.root() + "layers." + std::to_string(index) + ".shared_transformer.");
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

// Attention reads the residual stream concatenated with the embedding, so its heads are twice the
// usual size.
AttentionConfig read_wide_attention(const Section& top, Config& config) {
  AttentionConfig attention = read_attention(top, config);
  const int64_t width = attention.head_dim = 2 * config.hidden / attention.heads;
  config.set_count("attention.key_length", width);
  config.set_count("attention.value_length", width);
  config.set_real("attention.scale", std::sqrt(2.0 / static_cast<double>(width)));
  return attention;
}

// Returns each layer's KV heads, which are 0 unless it runs a shared block.
MetaValue::Integers read_hybrid_layers(const Section& top, Config& config,
                                       const AttentionConfig& attention) {
  const std::string key = "layers_block_type";
  if (!top.has(key)) top.invalid(key, "one type for each layer");
  const std::vector<std::string> types = top.texts(key);
  const bool old_name = std::find(types.begin(), types.end(), "mamba") != types.end();
  MetaValue::Integers kv_heads =
      read_layer_types(top, config, "hybrid", old_name ? "mamba" : "linear_attention", 1, key);
  for (int64_t& heads : kv_heads) heads *= attention.kv_heads;
  config.set_list("attention.head_count_kv", kv_heads);
  return kv_heads;
}

// Imports Zamba's Mamba 1 mixer, whose channels form `mixer.groups` heads.
void import_zamba_mixer(Importer& in, const std::string& module, const MixerConfig& mixer,
                        int64_t rank) {
  const int64_t inner = mixer.inner;
  const int64_t heads = mixer.groups;
  const int64_t width = inner / heads;
  // The checkpoint has each channel's input and gate in adjacent rows.
  in.linear(module + ".in_proj", "ssm_in", {2 * inner, in.hidden}, mixer.bias,
            [inner](int64_t row) { return row % inner * 2 + row / inner; });
  mamba::import_convolution(in, module, mixer, inner);
  in.copy(module + ".x_proj_weight", "ssm_x.weight", {heads, rank + 2 * mixer.state, width});
  in.copy(module + ".dt_proj_weight", "ssm_dt.weight", {heads, width, rank});
  in.put("ssm_dt.bias", as_f32(in.take(module + ".dt_proj_bias", {heads, width}), {inner}));
  in.put("ssm_a",
         as_f32(take_decay(in, module, {heads, width, mixer.state}), {inner, mixer.state}));
  in.put("ssm_d", as_f32(in.take(module + ".D", {heads, width}), {inner}));
  in.linear(module + ".out_proj", "ssm_out", {in.hidden, inner}, mixer.bias);
}

TensorImport read_zamba(const Section& top, Config& config) {
  read_shape(top, config);
  top.only("hidden_act", R"("gelu")");
  top.only("hidden_mamba_act", R"("silu")");
  MixerConfig mixer =
      mamba::set_mixer(config, {top.size("mamba_expand", 2) * config.hidden,
                                top.size("mamba_d_state", 16), top.size("mamba_d_conv", 4),
                                top.flag("mamba_proj_bias"), top.flag("mamba_conv_bias", true)});
  mixer.groups = config.set_count("ssm.group_count", top.size("n_mamba_heads", 2));
  if (mixer.inner % mixer.groups != 0)
    top.invalid("n_mamba_heads", "a divisor of the mixer's width");
  const int64_t rank = mamba::read_step_rank(top, config, "mamba_dt_rank");
  const int64_t ffn = config.set_count("feed_forward_length", top.size("intermediate_size"));
  const AttentionConfig attention = read_wide_attention(top, config);
  top.only("attention_hidden_size", std::to_string(2 * config.hidden));
  top.only("attention_head_dim", std::to_string(attention.head_dim));
  const MetaValue::Integers kv_heads = read_hybrid_layers(top, config, attention);
  return [=](Importer& in) {
    bool has_shared_block = false;
    const auto layer = [&](int64_t index) {
      const std::string decoder = kv_heads[index] != 0 ? "mamba_decoder." : "";
      in.norm(decoder + "input_layernorm", "attn_norm");
      import_zamba_mixer(in, decoder + "mamba", mixer, rank);
      if (kv_heads[index] == 0) return;
      in.linear("linear", "shared_out", {in.hidden, in.hidden});
      if (std::exchange(has_shared_block, true)) return in.drop("shared_transf.");
      in.enter(in.root() + "layers." + std::to_string(index) + ".shared_transf.", "shared.0.");
      import_shared_attention(in, attention);
      import_feed_forward(in, "feed_forward", ffn);
    };
    in.decoder(layer, {.last_norm = "final_layernorm"});
  };
}

TensorImport read_zamba2(const Section& top, Config& config) {
  read_shape(top, config);
  top.only("hidden_act", R"("gelu")");
  top.only("use_long_context", "false");
  const bool bias = top.flag("add_bias_linear");
  MixerConfig mixer = mamba::set_mixer(
      config, {top.size("mamba_expand", 2) * config.hidden, top.size("mamba_d_state", 64),
               top.size("mamba_d_conv", 4), bias, true});
  mamba::read_heads(top, config, mixer, "n_mamba_heads", top.size("mamba_ngroups", 1));
  config.set_real("ssm.time_step_min", top.positive("time_step_min", 0.001));

  SharedBlocks blocks{
      read_wide_attention(top, config),
      config.set_count("shared_block_count", top.size("num_mem_blocks", 1)),
      config.set_count("feed_forward_length", top.size("intermediate_size", 4 * config.hidden)),
      config.set_count("adapter_rank", top.size("adapter_rank", 128)),
      top.flag("use_shared_attention_adapter"),
      bias};
  if (top.flag("use_mem_rope"))
    read_rope(top, rope_section(top), config, blocks.attention.head_dim);
  const MetaValue::Integers kv_heads = read_hybrid_layers(top, config, blocks.attention);
  return [=](Importer& in) { import_zamba2(in, mixer, blocks, kv_heads); };
}

}  // namespace

std::vector<ModelClass> classes() {
  constexpr std::string_view kDefaults =
      R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5})";
  return {{"ZambaForCausalLM", "zamba", "zamba", read_zamba, kDefaults},
          {"Zamba2ForCausalLM", "zamba2", "zamba2", read_zamba2, kDefaults}};
}

}  // namespace onebit::models::zamba2
