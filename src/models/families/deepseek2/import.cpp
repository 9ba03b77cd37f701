// Imports DeepSeek V2, DeepSeek V3, GLM-4.7-Flash and GLM-4.5 from transformers.

#include <algorithm>

#include "base/fail.h"
#include "models/import/blocks.h"

namespace onebit::models::deepseek2 {
namespace {

// The sizes of multi-head latent attention. RoPE rotates only the last `rope_dim` of a query head.
struct Latent {
  int64_t heads, query_rank, rank, nope_dim, rope_dim, value_dim;
  bool bias;
  bool interleaved;  // the checkpoint's RoPE pairs are already GGUF's
};

Latent read_latent(const Section& top, Config& config) {
  const Latent latent{config.set_count("attention.head_count", top.size("num_attention_heads")),
                      config.set_count("attention.q_lora_rank", top.size_or_zero("q_lora_rank")),
                      config.set_count("attention.kv_lora_rank", top.size("kv_lora_rank")),
                      top.size("qk_nope_head_dim"),
                      top.size("qk_rope_head_dim"),
                      config.set_count("attention.value_length_mla", top.size("v_head_dim")),
                      top.flag("attention_bias"),
                      top.flag("rope_interleave", true)};
  if (latent.rope_dim % 2 != 0) top.invalid("qk_rope_head_dim", "even");
  config.set_count("attention.head_count_kv", 1);
  config.set_count("attention.key_length", latent.rank + latent.rope_dim);
  config.set_count("attention.value_length", latent.rank);
  config.set_count("attention.key_length_mla", latent.nope_dim + latent.rope_dim);
  const Section rope = rope_section(top);
  if (const double mscale = read_yarn_mscale(rope); mscale != 0) {
    config.set_real("rope.scaling.yarn_log_multiplier", 0.1 * mscale);
  }
  read_rope(top, rope, config, latent.rope_dim);
  return latent;
}

void import_latent(Importer& in, const Latent& latent) {
  // Interleaves the RoPE rows of each head, which follow its `first` other rows.
  const auto order = [&](int64_t first) -> IndexMap {
    if (latent.interleaved) return {};
    return [first, run = first + latent.rope_dim,
            pairs = interleave_rope(latent.rope_dim)](int64_t row) {
      const int64_t element = row % run - first;
      return element < 0 ? row : row - element + pairs(element);
    };
  };
  const int64_t queries = latent.heads * (latent.nope_dim + latent.rope_dim);
  if (latent.query_rank == 0) {
    in.linear("self_attn.q_proj", "attn_q", {queries, in.hidden}, false, order(latent.nope_dim));
  } else {
    in.linear("self_attn.q_a_proj", "attn_q_a", {latent.query_rank, in.hidden}, latent.bias);
    in.norm("self_attn.q_a_layernorm", "attn_q_a_norm", latent.query_rank);
    in.linear("self_attn.q_b_proj", "attn_q_b", {queries, latent.query_rank}, false,
              order(latent.nope_dim));
  }
  in.linear("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa",
            {latent.rank + latent.rope_dim, in.hidden}, latent.bias, order(latent.rank));
  in.norm("self_attn.kv_a_layernorm", "attn_kv_a_norm", latent.rank);

  // kv_b_proj holds each head's key rows and then its value rows. The key rows are transposed,
  // because the graph applies them to the queries.
  const int64_t rank = latent.rank;
  const int64_t nope_dim = latent.nope_dim;
  const int64_t values = latent.value_dim;
  const SourceTensor both =
      in.take("self_attn.kv_b_proj.weight", {latent.heads * (nope_dim + values), rank});
  in.put("attn_k_b.weight", pick_elements(both, {latent.heads, rank, nope_dim}, [=](int64_t i) {
           const int64_t head = i / (rank * nope_dim);
           const int64_t column = i / nope_dim % rank;
           const int64_t row = head * (nope_dim + values) + i % nope_dim;
           return row * rank + column;
         }));
  in.put("attn_v_b.weight", pick_rows(both, {latent.heads, values, rank}, [=](int64_t row) {
           const int64_t head = row / values;
           return head * (nope_dim + values) + nope_dim + row % values;
         }));
  in.linear("self_attn.o_proj", "attn_output", {in.hidden, latent.heads * values}, latent.bias);
}

// Reads the router's settings. Returns whether it scores by sigmoid, in which case it has a bias.
bool read_routing(const Section& top, Config& config) {
  const bool sigmoid = top.text("scoring_func", "softmax") == "sigmoid";
  if (!sigmoid) top.only("scoring_func", R"("softmax")");
  const std::string method = top.text("topk_method", sigmoid ? "noaux_tc" : "greedy");
  if (sigmoid ? method != "noaux_tc" : method != "greedy" && method != "group_limited_greedy")
    top.refuse("topk_method");
  // transformers ignores this setting with softmax, and DeepSeek's own code does not.
  if (!sigmoid && !config.repacked) top.only("norm_topk_prob", "false");
  config.set_count("expert_gating_func", sigmoid ? 2 : 1);
  config.set("expert_weights_norm", MetaValue::boolean(top.flag("norm_topk_prob")));
  config.set_real("expert_weights_scale", top.positive("routed_scaling_factor", 1));
  if (method != "greedy" || config.repacked) {
    config.set_count("expert_group_count", std::max<int64_t>(top.size_or_zero("n_group"), 1));
    config.set_count("expert_group_used_count",
                     std::max<int64_t>(top.size_or_zero("topk_group"), 1));
  }
  return sigmoid;
}

int64_t count_dense_layers(const Section& top, const Config& config) {
  top.only("moe_layer_freq", "1");
  if (!top.has("mlp_layer_types")) return top.size_or_zero("first_k_dense_replace");
  const MetaValue::Integers dense =
      read_layer_types(top, config, "dense", "sparse", 1, "mlp_layer_types");
  if (!std::ranges::is_sorted(dense, std::greater()))
    top.refuse("mlp_layer_types", ": dense layers must come first");
  return std::ranges::count(dense, 1);
}

// Reads the feed-forward blocks, and returns the import of the decoder. `second_norm` is GGUF's
// name for the norm before them.
TensorImport read_sparse_decoder(const Section& top, Config& config, const TensorImport& attention,
                                 const char* second_norm) {
  require_silu(top);
  top.only("mlp_bias", "false");
  const int64_t ffn = config.set_count("feed_forward_length", top.size("intermediate_size"));
  const int64_t dense_layers =
      config.set_count("leading_dense_block_count", count_dense_layers(top, config));
  const ExpertConfig experts =
      read_experts(top, config, "n_routed_experts", "moe_intermediate_size");
  const int64_t shared =
      config.set_count("expert_shared_count", top.size_or_zero("n_shared_experts")) * experts.width;
  const bool biased = read_routing(top, config);
  const int64_t predictors = std::min<int64_t>(
      top.size_or_zero(either_key(top, "num_nextn_predict_layers", "num_mtp_layers")), 64);
  return [=, layers = config.layers](Importer& in) {
    for (int64_t i = 0; i < predictors; ++i)
      in.drop(in.root() + "layers." + std::to_string(layers + i) + ".");
    in.decoder([&](int64_t layer) {
      in.norm("input_layernorm", "attn_norm");
      attention(in);
      in.norm("post_attention_layernorm", second_norm);
      if (layer < dense_layers) {
        import_feed_forward(in, "mlp", ffn);
        return;
      }
      import_router(in, "mlp.gate", experts.count);
      if (biased) in.copy("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", {experts.count});
      import_experts(in, "mlp.experts", experts);
      if (shared == 0) return in.drop("mlp.shared_experts.");
      import_feed_forward(in, "mlp.shared_experts", shared, false, "_shexp");
    });
  };
}

TensorImport read_deepseek2(const Section& top, Config& config) {
  read_shape(top, config);
  const Latent latent = read_latent(top, config);
  return read_sparse_decoder(
      top, config, [=](Importer& in) { import_latent(in, latent); }, "ffn_norm");
}

TensorImport read_glm4moe(const Section& top, Config& config) {
  read_shape(top, config);
  AttentionConfig attention = read_attention(top, config);
  attention.output_bias = false;
  attention.head_norms = top.flag("use_qk_norm");
  const Section rope = rope_section(top);
  read_rope(top, rope, config, read_rotary_dim(top, rope, attention.head_dim));
  return read_sparse_decoder(
      top, config, [=](Importer& in) { import_attention(in, attention); }, "post_attention_norm");
}

}  // namespace

// Conversion reorders the queries' rows only if config.json has rope_interleave false.
MatrixOrder matrix_order(Reader& /*model*/, std::string_view name, bool peft) {
  if (!peft || !name.ends_with(".attn_q")) return {};
  fail(ErrorCode::kUnsupported,
       "a PEFT adapter of q_proj is not implemented for deepseek2, whose GGUF does not record the "
       "checkpoint's order of rows; convert the adapter to a GGUF");
}

std::vector<ModelClass> classes() {
  constexpr std::string_view kV2 = R"({"n_shared_experts": 2, "q_lora_rank": 1536})";
  constexpr std::string_view kV3 = R"({"max_position_embeddings": 4096, "scoring_func": "sigmoid",
      "n_group": 8, "topk_group": 4, "norm_topk_prob": true, "routed_scaling_factor": 2.5,
      "first_k_dense_replace": 3, "n_shared_experts": 1, "q_lora_rank": 1536})";
  constexpr std::string_view kGlm = R"({"max_position_embeddings": 202752, "rms_norm_eps": 1e-5,
      "scoring_func": "sigmoid", "norm_topk_prob": true, "routed_scaling_factor": 1.8,
      "first_k_dense_replace": 1, "n_shared_experts": 1, "q_lora_rank": 768})";
  constexpr std::string_view kGlm45 = R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
      "num_key_value_heads": 8, "partial_rotary_factor": 0.5, "scoring_func": "sigmoid",
      "norm_topk_prob": true, "first_k_dense_replace": 1, "n_shared_experts": 1})";
  return {{"DeepseekV2ForCausalLM", "deepseek_v2", "deepseek2", read_deepseek2, kV2},
          {"DeepseekV3ForCausalLM", "deepseek_v3", "deepseek2", read_deepseek2, kV3},
          {"Glm4MoeLiteForCausalLM", "glm4_moe_lite", "deepseek2", read_deepseek2, kGlm},
          {"Glm4MoeForCausalLM", "glm4_moe", "glm4moe", read_glm4moe, kGlm45}};
}

}  // namespace onebit::models::deepseek2
