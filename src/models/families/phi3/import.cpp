// Imports Phi-3 and Phi-4 from transformers.

#include "models/import/blocks.h"

namespace onebit::models::phi3 {
namespace {

TensorImport read_phi3(const Section& top, Config& config) {
  const DecoderConfig decoder = read_decoder(top, config);
  const AttentionConfig heads = decoder.attention;
  read_window(top, config);
  require_silu(top);
  const Section rope = rope_section(top);
  read_rope(top, rope, config, read_rotary_dim(top, rope, heads.head_dim));
  return [=](Importer& in) {
    in.decoder([&](int64_t) {
      in.norm("input_layernorm", "attn_norm");
      in.linear("self_attn.qkv_proj", "attn_qkv",
                {(heads.heads + 2 * heads.kv_heads) * heads.head_dim, in.hidden});
      in.linear("self_attn.o_proj", "attn_output", {in.hidden, heads.heads * heads.head_dim});
      in.norm("post_attention_layernorm", "ffn_norm");
      in.linear("mlp.gate_up_proj", "ffn_up", {2 * decoder.ffn, in.hidden});
      in.linear("mlp.down_proj", "ffn_down", {in.hidden, decoder.ffn});
    });
  };
}

}  // namespace

std::vector<ModelClass> classes() {
  return {{"Phi3ForCausalLM", "phi3", "phi3", read_phi3,
           R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5})"}};
}

}  // namespace onebit::models::phi3
