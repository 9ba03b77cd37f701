// Zamba and Zamba2: Mamba layers, some of which also run a shared transformer block.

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

// Zamba's one shared block has no adapters.
ValueId plain_shared_block(Transformer& layers, ValueId x) {
  layers.use_prefix("shared.0.");
  x = layers.attend(layers.project(layers.norm(x, "attn_norm")));
  x = layers.norm(layers.linear(x, "attn_output", layers.hidden), "ffn_norm");
  x = layers.feed_forward(x, Activation::kGelu);
  layers.use_prefix("blk." + std::to_string(layers.index()) + ".");
  return layers.linear(x, "shared_out", layers.hidden);
}

// A shared transformer block reads the residual stream concatenated with the embedding. Its output
// is added to the input of the layer's Mamba mixer, not to the residual stream.
Body zamba_stack(Transformer& layers, const std::function<ValueId(ValueId)>& shared,
                 const std::function<ValueId(ValueId)>& mixer) {
  Builder& graph = layers.graph;
  const ValueId embedded = layers.embed();
  ValueId x = embedded;
  layers.each([&] {
    const ValueId in = layers.kv_heads() != 0 ? graph.add(x, shared(graph.join(x, embedded))) : x;
    const ValueId mixed = layers.keep_output_rows(mixer(layers.norm(in, "attn_norm")));
    x = layers.keep_output_rows(x);
    x = graph.add(x, layers.linear(mixed, "ssm_out", layers.hidden));
  });
  return layers.with_head(layers.norm(x, "output_norm"));
}

Body build_zamba(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  const int groups = model.count("ssm.group_count", 1024);
  return zamba_stack(
      layers, [&](ValueId x) { return plain_shared_block(layers, x); },
      [&](ValueId x) { return mamba::mamba_mixer(layers, x, groups); });
}

Body build_zamba2(Reader& model, Builder& graph) {
  constexpr float kMixerEpsilon = 1e-5F;
  Transformer layers(model, graph);
  if (model.has("rope.dimension_count")) layers.use_rope(RopeTable::Pairing::kHalves);
  const int blocks = model.count("shared_block_count", 1024);
  int uses = 0;
  return zamba_stack(
      layers, [&](ValueId x) { return shared_block(layers, x, uses++ % blocks); },
      [&](ValueId x) { return mamba::mamba2_mixer(layers, x, kMixerEpsilon); });
}

}  // namespace

Family family() {
  return {{{.name = "zamba",
            .build = build_zamba,
            .summary = "Zamba. Mamba with two heads, and one shared transformer block",
            .references = "transformers"},
           {.name = "zamba2",
            .build = build_zamba2,
            .summary = "Zamba2. Mamba 2, and shared transformer blocks with adapters",
            .references = "transformers"}},
          classes()};
}

}  // namespace onebit::models::zamba2
