#include <algorithm>
#include "convert/families.h"

namespace onebit::importers {
namespace {

struct Latent {
  int64_t heads, query_rank, rank, plain, turned, value_width;
  bool bias;
  bool adjacent;  // the checkpoint's pairs are adjacent already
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
  if (latent.turned % 2 != 0) top.invalid("qk_rope_head_dim", "even");
  config.set_count("attention.head_count_kv", 1);
  config.set_count("attention.key_length", latent.rank + latent.turned);
  config.set_count("attention.value_length", latent.rank);
  config.set_count("attention.key_length_mla", latent.plain + latent.turned);
  const Section rope = rope_section(top);
  if (const double damping = read_yarn_damping(rope); damping != 0) {
    config.set_real("rope.scaling.yarn_log_multiplier", 0.1 * damping);
  }
  read_rope(top, rope, config, latent.turned);
  return latent;
}

void import_latent(Importer& in, const Latent& latent) {
  // The order of the rows, in runs that have `first` rows before their turned ones.
  const auto order = [&](int64_t first) -> IndexMap {
    if (latent.adjacent) return {};
    return
        [first, run = first + latent.turned, pairs = adjacent_pairs(latent.turned)](int64_t row) {
          const int64_t turned = row % run - first;
          return turned < 0 ? row : row - turned + pairs(turned);
        };
  };
  const int64_t queries = latent.heads * (latent.plain + latent.turned);
  if (latent.query_rank == 0) {
    in.linear("self_attn.q_proj", "attn_q", {queries, in.hidden}, false, order(latent.plain));
  } else {
    in.linear("self_attn.q_a_proj", "attn_q_a", {latent.query_rank, in.hidden}, latent.bias);
    in.norm("self_attn.q_a_layernorm", "attn_q_a_norm", latent.query_rank);
    in.linear("self_attn.q_b_proj", "attn_q_b", {queries, latent.query_rank}, false,
              order(latent.plain));
  }
  in.linear("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa",
            {latent.rank + latent.turned, in.hidden}, latent.bias, order(latent.rank));
  in.norm("self_attn.kv_a_layernorm", "attn_kv_a_norm", latent.rank);

  // Each head has its keys' rows and then its values'. The keys' are transposed, to act on the
  // queries.
  const int64_t rank = latent.rank;
  const int64_t plain = latent.plain;
  const int64_t values = latent.value_width;
  const SourceTensor both =
      in.take("self_attn.kv_b_proj.weight", {latent.heads * (plain + values), rank});
  in.put("attn_k_b.weight", pick_elements(both, {latent.heads, rank, plain}, [=](int64_t i) {
           return (i / plain / rank * (plain + values) + i % plain) * rank + i / plain % rank;
         }));
  in.put("attn_v_b.weight", pick_rows(both, {latent.heads, values, rank}, [=](int64_t row) {
           return row / values * (plain + values) + plain + row % values;
         }));
  in.linear("self_attn.o_proj", "attn_output", {in.hidden, latent.heads * values}, latent.bias);
}

// Returns whether the scores are sigmoids, which have a bias.
bool read_routing(const Section& top, Config& config) {
  const bool sigmoid = top.text("scoring_func", "softmax") == "sigmoid";
  if (!sigmoid) top.only("scoring_func", R"("softmax")");
  const std::string method = top.text("topk_method", "greedy");
  if (sigmoid ? method != "noaux_tc" : method != "greedy" && method != "group_limited_greedy")
    top.refuse("topk_method");
  if (!sigmoid) top.only("norm_topk_prob", "false");  // its implementations disagree
  config.set_count("expert_gating_func", sigmoid ? 2 : 1);
  config.set("expert_weights_norm", MetaValue::boolean(top.flag("norm_topk_prob")));
  config.set_real("expert_weights_scale", top.positive("routed_scaling_factor", 1));
  if (method != "greedy") {
    config.set_count("expert_group_count", top.size("n_group", 1));
    config.set_count("expert_group_used_count", top.size("topk_group", 1));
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

}  // namespace

TensorImport deepseek2(const Section& top, Config& config) {
  read_shape(top, config);
  require_silu(top);
  top.only("mlp_bias", "false");
  const Latent latent = read_latent(top, config);
  const int64_t ffn = config.set_count("feed_forward_length", top.size("intermediate_size"));
  const int64_t dense_layers =
      config.set_count("leading_dense_block_count", count_dense_layers(top, config));
  const Experts experts = read_experts(top, config, "n_routed_experts", "moe_intermediate_size");
  const int64_t shared =
      config.set_count("expert_shared_count", top.size("n_shared_experts")) * experts.width;
  const bool biased = read_routing(top, config);
  const int64_t predictors = std::min<int64_t>(top.size_or_zero("num_nextn_predict_layers"), 64);
  return [=, layers = config.layers](Importer& in) {
    for (int64_t i = 0; i < predictors; ++i)
      in.drop("model.layers." + std::to_string(layers + i) + ".");
    in.decoder([&](int64_t layer) {
      in.norm("input_layernorm", "attn_norm");
      import_latent(in, latent);
      in.norm("post_attention_layernorm", "ffn_norm");
      if (layer < dense_layers) {
        import_feed_forward(in, "mlp", ffn);
        return;
      }
      import_router(in, "mlp.gate", experts.count);
      if (biased) in.copy("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", {experts.count});
      import_experts(in, "mlp.experts", experts);
      import_feed_forward(in, "mlp.shared_experts", shared, false, "_shexp");
    });
  };
}

}  // namespace onebit::importers
