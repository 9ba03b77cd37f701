// DeepSeek V2 and V3, Kimi K2 and GLM-4.7-Flash: multi-head latent attention (MLA) and shared
// experts. GLM-4.5 has the same experts and plain attention.

#include <cmath>

#include "models/blocks/experts.h"
#include "models/blocks/rope.h"
#include "models/blocks/transformer.h"
#include "quant/decode.h"

namespace onebit::models::deepseek2 {
namespace {

// Multi-head latent attention in its absorbed form. All heads share one cached key: the latent
// followed by a RoPE part. Each head's key matrix is applied to its query instead of to the cache,
// and its value matrix to the attention's result.
class LatentAttention {
 public:
  explicit LatentAttention(Layers& layers) : layers_(layers) {
    Reader& model = layers.model;
    for (const char* key :
         {"attention.head_count_kv", "attention.key_length", "attention.value_length"})
      model.ignore(key);
    const std::string suffix = model.has("attention.key_length_mla") ? "_mla" : "";
    const int query_size = model.count("attention.key_length" + suffix, 1024);
    heads_ = model.count("attention.head_count", 1024);
    query_rank_ = model.count_or_zero("attention.q_lora_rank", kMaxWidth);
    // Some files of the "lite" models state a rank although their queries have one matrix.
    if (model.has_tensor("blk.0.attn_q.weight")) query_rank_ = 0;
    latent_ = model.count("attention.kv_lora_rank", 1024);
    rope_dim_ = model.count("rope.dimension_count", query_size - 1);
    nope_dim_ = query_size - rope_dim_;
    value_size_ = model.count("attention.value_length" + suffix, 1024);

    // YaRN's magnitude goes into the attention scale, so that it also reaches the part of each head
    // that RoPE does not rotate.
    RopeTable rope = read_rope(model, rope_dim_, RopeTable::Pairing::kAdjacent);
    const double magnitude =
        1 + model.real("rope.scaling.yarn_log_multiplier").value_or(0) * yarn_log_factor(model);
    if (magnitude != 1) {
      if (std::abs(rope.magnitude - (1 + 0.1 * yarn_log_factor(model))) > 1e-3)
        model.refuse("rope.scaling.yarn_log_multiplier", "a second attention factor");
      rope.magnitude = 1;
    }
    rope_ = layers.graph.add_rope_table(std::move(rope));
    scale_ = static_cast<float>(magnitude * magnitude / std::sqrt(query_size));
  }

  ValueId operator()(ValueId x) const {
    Builder& graph = layers_.graph;
    const int width = heads_ * (nope_dim_ + rope_dim_);
    ValueId queries = query_rank_ != 0 ? layers_.linear(x, "attn_q_a", query_rank_)
                                       : layers_.linear(x, "attn_q", width);
    const std::vector<ValueId> key = layers_.split(x, "attn_kv_a_mqa", {latent_, rope_dim_});
    if (query_rank_ != 0)
      queries = layers_.linear(latent_norm(queries, "attn_q_a_norm"), "attn_q_b", width);

    const auto [key_matrix, value_matrix] = head_matrices();
    const ValueId absorbed =
        graph.head_linear(graph.slice(queries, 0, nope_dim_, heads_), *key_matrix, heads_);
    queries = graph.join(
        absorbed, graph.rope(graph.slice(queries, nope_dim_, rope_dim_, heads_), rope_, rope_dim_),
        heads_);
    const ValueId latent = latent_norm(key[0], "attn_kv_a_norm");
    const CacheId cache =
        graph.latent_cache(graph.join(latent, graph.rope(key[1], rope_, rope_dim_)), latent_);
    return graph.head_linear(graph.attend(queries, cache, scale_), *value_matrix, heads_);
  }

 private:
  // The RMS norm of a query or KV latent. DeepSeek's code and transformers fix its epsilon at 1e-6,
  // whatever the model's is.
  ValueId latent_norm(ValueId x, const std::string& name) const {
    Builder& graph = layers_.graph;
    return graph.norm(x, layers_.tensor(name + ".weight", {graph.width(x)}), 1e-6F);
  }

  // Returns the per-head key and value matrices. Older files hold both in attn_kv_b, with the key
  // matrices transposed; those are decoded to F32 here.
  std::pair<const Tensor*, const Tensor*> head_matrices() const {
    const int rows = nope_dim_ + value_size_;
    const Tensor* both = layers_.optional("attn_kv_b.weight", {latent_, int64_t{heads_} * rows});
    if (both == nullptr || layers_.has("attn_k_b.weight")) {
      return {&layers_.tensor("attn_k_b.weight", {nope_dim_, latent_, heads_}),
              &layers_.tensor("attn_v_b.weight", {latent_, value_size_, heads_})};
    }
    const std::vector<float> stored = decode_matrix(both->matrix);
    std::vector<float> keys;
    std::vector<float> values;
    for (int64_t head = 0; head < heads_; ++head) {
      const float* first = &stored[head * rows * latent_];
      for (int column = 0; column < latent_; ++column) {
        for (int row = 0; row < nope_dim_; ++row) keys.push_back(first[row * latent_ + column]);
      }
      values.insert(values.end(), first + int64_t{nope_dim_} * latent_,
                    first + int64_t{rows} * latent_);
    }
    return {&layers_.graph.constant(std::move(keys), heads_ * latent_),
            &layers_.graph.constant(std::move(values), heads_ * value_size_)};
  }

  Layers& layers_;
  int heads_, query_rank_, latent_, rope_dim_, nope_dim_, value_size_;
  RopeId rope_;
  float scale_;
};

// Builds a decoder with experts in all but its first layers.
Body sparse_stack(Layers& layers, const std::function<Layers::Mixed(ValueId)>& attention,
                  const Routing& defaults, std::string_view second_norm) {
  const int dense_layers = layers.model.count_or_zero("leading_dense_block_count", 1024);
  MixtureOfExperts experts(layers, defaults);
  const int shared_width = experts.width * layers.model.count_or_zero("expert_shared_count", 64);
  const auto feed_forward = [&](ValueId x) {
    return layers.index() < dense_layers ? layers.feed_forward(x)
                                         : experts.feed_forward(x, shared_width);
  };
  return layers.stack({attention, feed_forward, second_norm});
}

Body build_deepseek2(Reader& model, Builder& graph) {
  Layers layers(model, graph);
  const LatentAttention attention(layers);
  // GLM-4.7-Flash's files name no gating function. Only sigmoid gating has a bias.
  const int dense_layers = model.count_or_zero("leading_dense_block_count", 1024);
  const bool biased = model.has_tensor("blk." + std::to_string(dense_layers) + ".exp_probs_b.bias");
  return sparse_stack(layers, attention,
                      {.scoring = biased ? Routing::Scoring::kSigmoid : Routing::Scoring::kSoftmax,
                       .normalise = false},
                      "ffn_norm");
}

Body build_glm4moe(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kHalves);
  // GLM-4.5V's M-RoPE equals plain RoPE for text, which has one position in all sections.
  model.ignore("rope.dimension_sections");
  const auto attention = [&](ValueId x) {
    const Transformer::Heads heads = layers.project(x);
    return layers.attend(layers.has("attn_q_norm.weight") ? layers.norm_heads(heads) : heads);
  };
  return sparse_stack(layers, attention,
                      {.scoring = Routing::Scoring::kSigmoid, .normalise = false},
                      "post_attention_norm");
}

}  // namespace

Family family() {
  return {{{.name = "deepseek2",
            .build = build_deepseek2,
            .summary = "DeepSeek V2 and V3, Kimi K2, GLM-4.7-Flash. MLA; leading dense layers, "
                       "shared and grouped experts",
            .matrix_order = matrix_order},
           {.name = "glm4moe",
            .build = build_glm4moe,
            .summary = "GLM-4.5, 4.5-Air, 4.6 and 4.7. deepseek2's experts, with plain attention"}},
          classes()};
}

}  // namespace onebit::models::deepseek2
