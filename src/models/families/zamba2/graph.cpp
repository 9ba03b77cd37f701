// Zamba2: Mamba 2 layers, some of which also run one of a few shared transformer blocks.

#include "models/blocks/transformer.h"
#include "models/families/mamba/mixer.h"

namespace onebit::models::zamba2 {
namespace {

// The layers that have KV heads cycle through the shared blocks. A block's tensors are shared.N.*,
// and each layer that uses it adds low-rank adapters of its own.
ValueId shared_block(Transformer& layers, ValueId x, int block) {
  Builder& graph = layers.graph;
  const std::string own = "blk." + std::to_string(layers.index()) + ".";
  const std::string shared = "shared." + std::to_string(block) + ".";
  const int rank = layers.model.count("adapter_rank", kMaxWidth);
  const auto adapt = [&](ValueId output, ValueId narrow, const std::string& name) {
    return graph.add(output, layers.linear(narrow, name + "_adapter_b", graph.width(output)));
  };

  layers.use_prefix(shared);
  x = layers.norm(x, "attn_norm");
  Transformer::Heads heads = layers.project(x);
  layers.use_prefix(own);
  if (layers.has("attn_q_adapter_a.weight")) {
    heads = {adapt(heads.queries, layers.linear(x, "attn_q_adapter_a", rank), "attn_q"),
             adapt(heads.keys, layers.linear(x, "attn_k_adapter_a", rank), "attn_k"),
             adapt(heads.values, layers.linear(x, "attn_v_adapter_a", rank), "attn_v")};
  }

  layers.use_prefix(shared);
  x = layers.norm(layers.linear(layers.attend(heads), "attn_output", layers.hidden), "ffn_norm");
  ValueId gate = layers.linear(x, "ffn_gate", layers.feed_forward_width());
  ValueId up = layers.linear(x, "ffn_up", layers.feed_forward_width());
  layers.use_prefix(own);
  const ValueId narrow = layers.linear(x, "ffn_adapter_a", rank);
  gate = adapt(gate, narrow, "ffn_gate");
  up = adapt(up, narrow, "ffn_up");

  layers.use_prefix(shared);
  x = layers.linear(graph.gated(gate, up, Activation::kGelu), "ffn_down", layers.hidden);
  layers.use_prefix(own);
  return layers.linear(x, "shared_out", layers.hidden);
}

// A shared transformer block reads the residual stream concatenated with the embedding. Its output
// is added to the input of the layer's Mamba 2 mixer, not to the residual stream.
Body build_zamba2(Reader& model, Builder& graph) {
  constexpr float kMixerEpsilon = 1e-5F;
  Transformer layers(model, graph);
  if (model.has("rope.dimension_count")) layers.use_rope(RopeTable::Pairing::kHalves);
  const int blocks = model.count("shared_block_count", 1024);
  const ValueId embedded = layers.embed();
  ValueId x = embedded;
  int uses = 0;
  layers.each([&] {
    ValueId in = x;
    if (layers.kv_heads() != 0)
      in = graph.add(x, shared_block(layers, graph.join(x, embedded), uses++ % blocks));
    const ValueId mixed = layers.keep_output_rows(
        mamba::mamba2_mixer(layers, layers.norm(in, "attn_norm"), kMixerEpsilon));
    x = layers.keep_output_rows(x);
    x = graph.add(x, layers.linear(mixed, "ssm_out", layers.hidden));
  });
  return layers.with_head(layers.norm(x, "output_norm"));
}

}  // namespace

Family family() {
  return {{{.name = "zamba2",
            .build = build_zamba2,
            .summary = "Zamba2. Mamba 2, and shared transformer blocks with adapters",
            .references = "transformers"}},
          classes()};
}

}  // namespace onebit::models::zamba2
