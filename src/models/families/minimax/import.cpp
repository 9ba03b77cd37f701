// Imports MiniMax M2 from transformers.

#include <algorithm>

#include "models/import/blocks.h"

namespace onebit::models::minimax {
namespace {

// Refuses the settings of MiniMax's own code that transformers' class lacks.
void refuse_variants(const Section& top) {
  top.only("use_qk_norm", "true");
  top.only("qk_norm_type", R"("per_layer")");
  top.only("shared_intermediate_size", "0");
  const std::vector<double> kinds = top.numbers("attn_type_list");
  if (std::ranges::count(kinds, 1) != std::ssize(kinds))
    top.refuse("attn_type_list", ": every layer must be 1, full attention");
}

TensorImport read_minimax_m2(const Section& top, Config& config) {
  const AttentionConfig attention = read_decoder(top, config).attention;
  require_silu(top);
  refuse_window(top, config);
  refuse_variants(top);
  const Section rope = rope_section(top);
  int64_t rotary_dim = read_rotary_dim(top, rope, attention.head_dim);
  if (!rope.has("partial_rotary_factor") && !top.has("partial_rotary_factor"))
    rotary_dim = top.size("rotary_dim", attention.head_dim);
  if (rotary_dim > attention.head_dim || rotary_dim % 2 != 0)
    top.invalid("rotary_dim", "whole pairs within a head");
  read_rope(top, rope, config, rotary_dim);
  const ExpertConfig experts = read_experts(top, config, "num_local_experts", "intermediate_size");
  set_sigmoid_routing(top, config);

  return pre_norm_decoder(attention, [=](Importer& in) {
    in.norm("self_attn.q_norm", "attn_q_norm", attention.heads * attention.head_dim);
    in.norm("self_attn.k_norm", "attn_k_norm", attention.kv_heads * attention.head_dim);
    const std::string module = in.has("mlp.gate.weight") ? "mlp" : "block_sparse_moe";
    import_router(in, module + ".gate", experts.count);
    in.copy(module + ".e_score_correction_bias", "exp_probs_b.bias", {experts.count});
    import_experts(in, module + ".experts", experts);
  });
}

}  // namespace

std::vector<ModelClass> classes() {
  return {{"MiniMaxM2ForCausalLM", "minimax_m2", "minimax-m2", read_minimax_m2,
           R"({"max_position_embeddings": 196608, "head_dim": 128, "num_key_value_heads": 8,
           "rope_theta": 5e6})"}};
}

}  // namespace onebit::models::minimax
