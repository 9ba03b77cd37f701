// Gemma 4's text model.

#include <array>
#include <cmath>

#include "models/blocks/experts.h"
#include "models/blocks/transformer.h"
#include "quant/decode.h"

namespace onebit::models::gemma4 {
namespace {

constexpr Activation kGelu = Activation::kGeluTanh;

float root(int size) { return std::sqrt(static_cast<float>(size)); }

// Builds a layer's attention. `cache` is the latest KV cache among layers of the same kind, sliding
// or full. With `shares` the layer attends to it; otherwise it sets `cache` to a new one of its
// own.
ValueId attention(Transformer& layers, ValueId x, CacheId& cache, bool shares) {
  const int size = layers.head_size();
  if (shares) {
    if (cache == kNone) layers.model.refuse("attention.shared_kv_layers", "sharing with no layer");
    layers.ignore("attn_k");
    layers.ignore("attn_v");
    const ValueId queries =
        layers.norm(layers.linear(x, "attn_q", layers.heads * size), "attn_q_norm", size);
    return layers.graph.attend(layers.rope(queries), cache, 1);
  }
  Transformer::Heads heads{};
  if (layers.has("attn_k.weight") && !layers.has("attn_v.weight")) {
    heads.queries = layers.linear(x, "attn_q", layers.heads * size);
    heads.values = heads.keys = layers.linear(x, "attn_k", layers.kv_heads() * size);
  } else {
    heads = layers.project(x);
  }
  heads.values = layers.weightless_norm(heads.values, size);
  heads = layers.norm_heads(heads);
  const ValueId queries = layers.rope(heads.queries);
  cache = layers.store(layers.rope(heads.keys), heads.values);
  return layers.graph.attend(queries, cache, 1);
}

// A layer with experts runs them in parallel with its dense feed-forward block, and adds the two
// results. Each branch has its own norms.
ValueId feed_forward(Transformer& layers, std::optional<MixtureOfExperts>& experts, ValueId x) {
  Builder& graph = layers.graph;
  ValueId y = layers.feed_forward(layers.norm(x, "ffn_norm"), kGelu);
  if (!experts) return y;
  y = layers.norm(y, "post_ffw_norm_1");
  const ValueId scored =
      graph.norm(x, layers.tensor("ffn_gate_inp.scale", {layers.hidden}), layers.epsilon);
  const Tensor& router = layers.tensor("ffn_gate_inp.weight", {layers.hidden, experts->count});
  const ValueId routes =
      graph.route(graph.linear(scored, router, nullptr, 1 / root(layers.hidden)), experts->routing,
                  nullptr, layers.optional("ffn_down_exps.scale", {experts->count}));
  return graph.add(y, layers.norm(experts->run(layers.norm(x, "pre_ffw_norm_2"), routes, kGelu),
                                  "post_ffw_norm_2"));
}

// Returns the per-layer embeddings: for each token, `size` elements for each layer, concatenated.
ValueId layer_inputs(Transformer& layers, ValueId embedded, int size) {
  Builder& graph = layers.graph;
  const int width = size * layers.count;
  const ValueId looked_up = graph.scale(layers.embed("per_layer_token_embd", width), root(size));
  const ValueId projected =
      layers.linear(embedded, "per_layer_model_proj", width, 1 / root(layers.hidden));
  return graph.scale(graph.add(looked_up, layers.norm(projected, "per_layer_proj_norm", size)),
                     1 / root(2));
}

Body build_gemma4(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kHalves);
  layers.use_windows(6);
  layers.use_window_rope();
  std::optional<MixtureOfExperts> experts;
  if (model.count_or_zero("expert_count", kMaxExperts) != 0) experts.emplace(layers);
  const int first_sharing =
      layers.count - model.count_or_zero("attention.shared_kv_layers", layers.count);
  const int input_size = model.count_or_zero("embedding_length_per_layer_input", 4096);

  ValueId x = graph.scale(layers.embed(), root(layers.hidden));
  const ValueId inputs = input_size != 0 ? layer_inputs(layers, x, input_size) : kNone;
  std::array<CacheId, 2> caches{kNone, kNone};
  layers.each([&] {
    CacheId& cache = caches[layers.slides() ? 1 : 0];
    const ValueId mixed = layers.keep_output_rows(
        attention(layers, layers.norm(x, "attn_norm"), cache, layers.index() >= first_sharing));
    x = layers.keep_output_rows(x);
    x = graph.add(
        x, layers.norm(layers.linear(mixed, "attn_output", layers.hidden), "post_attention_norm"));
    x = graph.add(x, layers.norm(feed_forward(layers, experts, x), "post_ffw_norm"));
    if (inputs != kNone) {
      const ValueId input =
          layers.keep_output_rows(graph.slice(inputs, layers.index() * input_size, input_size));
      const ValueId gated = graph.gated(layers.linear(x, "inp_gate", input_size), input, kGelu);
      x = graph.add(x, layers.norm(layers.linear(gated, "proj", layers.hidden), "post_norm"));
    }
    if (const Tensor* scale = layers.optional("layer_output_scale.weight", {1})) {
      x = graph.scale(x, decode_matrix(scale->matrix)[0]);
    }
  });
  Body body = layers.with_head(layers.norm(x, "output_norm"));
  body.soft_cap = static_cast<float>(model.real("final_logit_softcapping").value_or(0));
  return body;
}

}  // namespace

Family family() {
  return {{{.name = "gemma4",
            .build = build_gemma4,
            .summary = "Gemma 4's text model. Two head sizes, shared KV caches, per-layer "
                       "embeddings, experts"}},
          classes()};
}

}  // namespace onebit::models::gemma4
