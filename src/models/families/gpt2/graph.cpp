// GPT-2: learned positions, layer norms, and a feed-forward block with no gate.

#include "models/blocks/transformer.h"

namespace onebit::models::gpt2 {
namespace {

Body build_gpt2(Reader& model, Builder& graph) {
  Transformer layers(model, graph, "attention.layer_norm_epsilon");
  const int hidden = layers.hidden;
  const auto norm = [&](ValueId x, const std::string& name) {
    const Tensor& weight = layers.tensor(name + ".weight", {hidden});
    return graph.layer_norm(x, weight, &layers.tensor(name + ".bias", {hidden}), layers.epsilon);
  };
  const int positions = model.count("context_length", 1 << 22);
  if (model.context() > positions)
    model.refuse("context_length", "a context longer than the table of positions");

  ValueId x = layers.embed();
  x = graph.add(x, graph.embed(layers.tensor("position_embd.weight", {hidden, positions}),
                               Embed::Index::kPosition));
  layers.each([&] {
    const ValueId mixed =
        layers.keep_output_rows(layers.attend(layers.project(norm(x, "attn_norm"))));
    x = layers.keep_output_rows(x);
    x = graph.add(x, layers.linear(mixed, "attn_output", hidden));
    const ValueId wide = layers.linear(norm(x, "ffn_norm"), "ffn_up", layers.feed_forward_width());
    x = graph.add(x,
                  layers.linear(graph.activate(wide, Activation::kGeluTanh), "ffn_down", hidden));
  });
  return layers.with_head(norm(x, "output_norm"));
}

}  // namespace

Family family() {
  return {{{.name = "gpt2",
            .build = build_gpt2,
            .summary = "GPT-2. Learned positions and layer norms",
            .real_model = "gpt2"}},
          classes()};
}

}  // namespace onebit::models::gpt2
