// Nemotron-H and Nemotron 3. Each layer is one block: Mamba 2, attention without RoPE, or a
// feed-forward block with squared ReLU and no gate.

#include <optional>

#include "models/blocks/experts.h"
#include "models/blocks/transformer.h"
#include "models/families/mamba/mixer.h"

namespace onebit::models::nemotron {
namespace {

ValueId gateless_block(Layers& layers, ValueId x, int width, const std::string& suffix = "") {
  const ValueId up = layers.linear(x, "ffn_up" + suffix, width);
  return layers.linear(layers.graph.activate(up, Activation::kReluSquared), "ffn_down" + suffix,
                       layers.hidden);
}

// Gateless experts, optionally between two latent projections, and a shared expert.
ValueId gateless_experts(Layers& layers, MixtureOfExperts& experts, ValueId x) {
  Builder& graph = layers.graph;
  const ValueId routes = graph.route(experts.score(x), experts.routing,
                                     &layers.tensor("exp_probs_b.bias", {experts.count}));
  const int latent = layers.model.count_or_zero("moe_latent_size", kMaxWidth);
  const int width = latent != 0 ? latent : layers.hidden;
  const Tensor& up = layers.tensor("ffn_up_exps.weight", {width, experts.width, experts.count});
  const Tensor& down = layers.tensor("ffn_down_exps.weight", {experts.width, width, experts.count});

  // The Experts op needs a gate. relu(u)^2 is relu(u) * u, so a second view of `up` serves as one.
  const Tensor& gate = graph.rows_of(up, 0, up.matrix.rows);
  ValueId y = latent != 0 ? layers.linear(x, "ffn_latent_down", latent) : x;
  y = graph.experts(y, routes, gate, &up, down, experts.count, Activation::kRelu);
  if (latent != 0) y = layers.linear(y, "ffn_latent_up", layers.hidden);
  const int shared_width = layers.model.count("expert_shared_feed_forward_length", kMaxWidth);
  return graph.add(y, gateless_block(layers, x, shared_width, "_shexp"));
}

// A layer with a feed-forward width is that block. Of the others, those with KV heads attend.
Body build_nemotron_h(Reader& model, Builder& graph) {
  constexpr std::string_view kEpsilon = "attention.layer_norm_rms_epsilon";
  Transformer layers(model, graph, model.has(kEpsilon) ? kEpsilon : "attention.layer_norm_epsilon");
  // Converters write RoPE's keys, which no layer uses. The shared expert is one block of any count.
  for (const char* key : {"rope.dimension_count", "rope.freq_base", "expert_shared_count"})
    model.ignore(key);
  std::optional<MixtureOfExperts> experts;
  if (model.count_or_zero("expert_count", kMaxExperts) != 0)
    experts.emplace(layers, Routing{.scoring = Routing::Scoring::kSigmoid, .normalise = false});
  const auto mixer = [&](ValueId x) -> Layers::Mixed {
    if (layers.kv_heads() != 0) return layers.attend(layers.project(x));
    return {mamba::mamba2_mixer(layers, x, layers.epsilon), "ssm_out"};
  };
  const auto feed_forward = [&](ValueId x) {
    return experts && layers.has("ffn_gate_inp.weight")
               ? gateless_experts(layers, *experts, x)
               : gateless_block(layers, x, layers.feed_forward_width());
  };
  const ValueId last = layers.single_block_layers(
      model.counts("feed_forward_length", layers.count, kMaxWidth), mixer, feed_forward);
  return layers.with_head(layers.norm(last, "output_norm"));
}

}  // namespace

Family family() {
  return {
      {{.name = "nemotron_h",
        .build = build_nemotron_h,
        .summary = "Nemotron-H and Nemotron Nano 2. Each layer is Mamba 2, attention without "
                   "RoPE, or a feed-forward block with squared ReLU",
        .matrix_order = llama::matrix_order},
       {.name = "nemotron_h_moe",
        .build = build_nemotron_h,
        .summary =
            "Nemotron 3. nemotron_h with experts that have no gate, optionally in a latent space",
        .matrix_order = llama::matrix_order}},
      classes()};
}

}  // namespace onebit::models::nemotron
