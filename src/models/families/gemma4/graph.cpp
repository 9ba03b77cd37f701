#include <array>
#include <cmath>
#include "models/blocks/dense.h"
#include "models/blocks/experts.h"
#include "quant/decode.h"

namespace onebit::models {
namespace {

constexpr Activation kGelu = Activation::kGeluTanh;

float root(int size) { return std::sqrt(static_cast<float>(size)); }

// `cache` is that of the last layer of the same kind, sliding or not. A layer that shares it has no
// keys of its own.
ValueId attention(Dense& dense, ValueId x, CacheId& cache, bool shares) {
  const int size = dense.head_size();
  if (shares) {
    if (cache == kNone) dense.model.refuse("attention.shared_kv_layers", "sharing with no layer");
    dense.ignore("attn_k");
    dense.ignore("attn_v");
    const ValueId queries =
        dense.norm(dense.linear(x, "attn_q", dense.heads * size), "attn_q_norm", size);
    return dense.graph.attend(dense.turn(queries), cache, 1);
  }
  Dense::Heads heads{};
  if (dense.has("attn_k.weight") && !dense.has("attn_v.weight")) {
    heads.queries = dense.linear(x, "attn_q", dense.heads * size);
    heads.values = heads.keys = dense.linear(x, "attn_k", dense.kv_heads() * size);
  } else {
    heads = dense.project(x);
  }
  heads.values = dense.plain_norm(heads.values, size);
  heads = dense.norm_heads(heads);
  const ValueId queries = dense.turn(heads.queries);
  cache = dense.store(dense.turn(heads.keys), heads.values);
  return dense.graph.attend(queries, cache, 1);
}

// Where there are experts, they run beside the dense block, each with norms of its own.
ValueId feed_forward(Dense& dense, std::optional<Mixture>& mixture, ValueId x) {
  Builder& graph = dense.graph;
  ValueId y = dense.feed_forward(dense.norm(x, "ffn_norm"), kGelu);
  if (!mixture) return y;
  y = dense.norm(y, "post_ffw_norm_1");
  const ValueId scored =
      graph.norm(x, dense.tensor("ffn_gate_inp.scale", {dense.hidden}), dense.epsilon);
  const Tensor& router = dense.tensor("ffn_gate_inp.weight", {dense.hidden, mixture->count});
  const ValueId routes =
      graph.route(graph.linear(scored, router, nullptr, 1 / root(dense.hidden)), mixture->routing,
                  nullptr, dense.optional("ffn_down_exps.scale", {mixture->count}));
  return graph.add(y, dense.norm(mixture->run(dense.norm(x, "pre_ffw_norm_2"), routes, kGelu),
                                 "post_ffw_norm_2"));
}

// A second embedding of each token, `size` wide for each layer.
ValueId layer_inputs(Dense& dense, ValueId embedded, int size) {
  Builder& graph = dense.graph;
  const int width = size * dense.count;
  const ValueId looked_up = graph.scale(dense.embed("per_layer_token_embd", width), root(size));
  const ValueId projected =
      dense.linear(embedded, "per_layer_model_proj", width, 1 / root(dense.hidden));
  return graph.scale(graph.add(looked_up, dense.norm(projected, "per_layer_proj_norm", size)),
                     1 / root(2));
}

}  // namespace

Body gemma4(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  dense.use_windows(6);
  dense.use_window_rope();
  std::optional<Mixture> mixture;
  if (model.count_or_zero("expert_count", kMaxExperts) != 0) mixture.emplace(dense);
  const int first_sharing =
      dense.count - model.count_or_zero("attention.shared_kv_layers", dense.count);
  const int input_size = model.count_or_zero("embedding_length_per_layer_input", 4096);

  ValueId x = graph.scale(dense.embed(), root(dense.hidden));
  const ValueId inputs = input_size != 0 ? layer_inputs(dense, x, input_size) : kNone;
  std::array<CacheId, 2> caches{kNone, kNone};
  dense.each([&] {
    CacheId& cache = caches[dense.slides() ? 1 : 0];
    const ValueId mixed = dense.prune(
        attention(dense, dense.norm(x, "attn_norm"), cache, dense.index() >= first_sharing));
    x = dense.prune(x);
    x = graph.add(
        x, dense.norm(dense.linear(mixed, "attn_output", dense.hidden), "post_attention_norm"));
    x = graph.add(x, dense.norm(feed_forward(dense, mixture, x), "post_ffw_norm"));
    if (inputs != kNone) {
      const ValueId input =
          dense.prune(graph.slice(inputs, dense.index() * input_size, input_size));
      const ValueId gated = graph.gated(dense.linear(x, "inp_gate", input_size), input, kGelu);
      x = graph.add(x, dense.norm(dense.linear(gated, "proj", dense.hidden), "post_norm"));
    }
    if (const Tensor* scale = dense.optional("layer_output_scale.weight", {1})) {
      x = graph.scale(x, decode_matrix(scale->matrix)[0]);
    }
  });
  Body body = dense.with_head(dense.norm(x, "output_norm"));
  body.soft_cap = static_cast<float>(model.real("final_logit_softcapping").value_or(0));
  return body;
}

}  // namespace onebit::models
