// Imports Microsoft's and 1bitLLM's BitNets from transformers.

#include "models/import/blocks.h"

namespace onebit::models::bitnet {
namespace {

TensorImport read_with_sub_norms(const Section& top, Config& config, const char* attention_norm,
                                 const char* ffn_norm) {
  const DecoderConfig decoder = read_decoder(top, config);
  refuse_window(top, config);
  read_rope(top, rope_section(top), config, decoder.attention.head_dim);
  return pre_norm_decoder(decoder.attention, [=](Importer& in) {
    in.norm(attention_norm, "attn_sub_norm", decoder.attention.heads * decoder.attention.head_dim);
    import_feed_forward(in, "mlp", decoder.ffn);
    in.norm(ffn_norm, "ffn_sub_norm", decoder.ffn);
  });
}

TensorImport read_1bitllm(const Section& top, Config& config) {
  require_silu(top);
  if (config.ternary == Ternary::kNone) config.ternary = Ternary::kOnline;
  return read_with_sub_norms(top, config, "self_attn.inner_attn_ln", "mlp.ffn_layernorm");
}

TensorImport read_b158(const Section& top, Config& config) {
  const std::string activation = top.text("hidden_act", "relu2");
  if (activation != "silu") top.only("hidden_act", R"("relu2")");
  TensorImport tensors =
      read_with_sub_norms(top, config, "self_attn.attn_sub_norm", "mlp.ffn_sub_norm");
  // The activation is recorded if it is SiLU, or if the RoPE base would make the graph mistake the
  // file for one of 1bitLLM's SiLU models.
  if (activation == "silu" || config.metadata.real("bitnet-b1.58.rope.freq_base") == 1e4)
    config.set("hidden_activation", MetaValue::string(activation));
  return tensors;
}

}  // namespace

std::vector<ModelClass> classes() {
  return {{"BitNetForCausalLM", "bitnet", "bitnet-b1.58", read_b158,
           R"({"rope_theta": 5e5, "rms_norm_eps": 1e-5})"},
          {"BitnetForCausalLM", "llama", "bitnet", read_1bitllm}};
}

}  // namespace onebit::models::bitnet
