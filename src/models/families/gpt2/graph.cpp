#include "models/blocks/dense.h"

namespace onebit::models {

// Learned positions, layer norms, and a feed-forward block with no gate.
Body gpt2(Reader& model, Builder& graph) {
  Dense dense(model, graph, "attention.layer_norm_epsilon");
  const int hidden = dense.hidden;
  const auto norm = [&](ValueId x, const std::string& name) {
    const Tensor& weight = dense.tensor(name + ".weight", {hidden});
    return graph.layer_norm(x, weight, &dense.tensor(name + ".bias", {hidden}), dense.epsilon);
  };
  const int positions = model.count("context_length", 1 << 22);
  if (model.context() > positions)
    model.refuse("context_length", "a context longer than the table of positions");

  ValueId x = dense.embed();
  x = graph.add(x, graph.embed(dense.tensor("position_embd.weight", {hidden, positions}),
                               Embed::Index::kPosition));
  dense.each([&] {
    const ValueId mixed = dense.prune(dense.attend(dense.project(norm(x, "attn_norm"))));
    x = dense.prune(x);
    x = graph.add(x, dense.linear(mixed, "attn_output", hidden));
    const ValueId wide = dense.linear(norm(x, "ffn_norm"), "ffn_up", dense.feed_forward_width());
    x = graph.add(x, dense.linear(graph.activate(wide, Activation::kGeluTanh), "ffn_down", hidden));
  });
  return dense.with_head(norm(x, "output_norm"));
}

}  // namespace onebit::models
