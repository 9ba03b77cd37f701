#include "models/blocks/dense.h"
#include "models/families/mamba/mixer.h"

namespace onebit::models {
namespace {

// One of the few transformer blocks that the layers with key heads take in turn. Its own tensors
// are shared.N.*, and each layer that uses it adds low-rank adapters of its own.
ValueId shared_block(Dense& dense, ValueId x, int block) {
  Builder& graph = dense.graph;
  const std::string own = "blk." + std::to_string(dense.index()) + ".";
  const std::string shared = "shared." + std::to_string(block) + ".";
  const int rank = dense.model.count("adapter_rank", kMaxWidth);
  const auto adapt = [&](ValueId product, ValueId narrow, const std::string& name) {
    return graph.add(product, dense.linear(narrow, name + "_adapter_b", graph.width(product)));
  };

  dense.borrow(shared);
  x = dense.norm(x, "attn_norm");
  Dense::Heads heads = dense.project(x);
  dense.borrow(own);
  if (dense.has("attn_q_adapter_a.weight")) {
    heads = {adapt(heads.queries, dense.linear(x, "attn_q_adapter_a", rank), "attn_q"),
             adapt(heads.keys, dense.linear(x, "attn_k_adapter_a", rank), "attn_k"),
             adapt(heads.values, dense.linear(x, "attn_v_adapter_a", rank), "attn_v")};
  }

  dense.borrow(shared);
  x = dense.norm(dense.linear(dense.attend(heads), "attn_output", dense.hidden), "ffn_norm");
  ValueId gate = dense.linear(x, "ffn_gate", dense.feed_forward_width());
  ValueId up = dense.linear(x, "ffn_up", dense.feed_forward_width());
  dense.borrow(own);
  const ValueId narrow = dense.linear(x, "ffn_adapter_a", rank);
  gate = adapt(gate, narrow, "ffn_gate");
  up = adapt(up, narrow, "ffn_up");

  dense.borrow(shared);
  x = dense.linear(graph.gated(gate, up, Activation::kGelu), "ffn_down", dense.hidden);
  dense.borrow(own);
  return dense.linear(x, "shared_out", dense.hidden);
}

}  // namespace

// Mamba 2 in every layer. A shared block sees the stream beside the embedding, and adds only to the
// mixer's input.
Body zamba2(Reader& model, Builder& graph) {
  constexpr float kMixerEpsilon = 1e-5F;
  Dense dense(model, graph);
  if (model.has("rope.dimension_count")) dense.use_rope(RopeTable::Pairing::kHalves);
  const int blocks = model.count("shared_block_count", 1024);
  const ValueId embedded = dense.embed();
  ValueId x = embedded;
  int uses = 0;
  dense.each([&] {
    ValueId in = x;
    if (dense.kv_heads() != 0)
      in = graph.add(x, shared_block(dense, graph.join(x, embedded), uses++ % blocks));
    const ValueId mixed =
        dense.prune(mamba2_mixer(dense, dense.norm(in, "attn_norm"), kMixerEpsilon));
    x = dense.prune(x);
    x = graph.add(x, dense.linear(mixed, "ssm_out", dense.hidden));
  });
  return dense.with_head(dense.norm(x, "output_norm"));
}

}  // namespace onebit::models
