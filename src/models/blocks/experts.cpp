#include "models/blocks/experts.h"

namespace onebit::models {
namespace {

int read_width(Reader& model) {
  constexpr std::string_view kKey = "expert_feed_forward_length";
  if (!model.has(kKey)) return model.count("feed_forward_length", kMaxWidth);
  model.ignore("feed_forward_length");
  return model.count(kKey, kMaxWidth);
}

}  // namespace

MixtureOfExperts::MixtureOfExperts(Layers& layers, Routing defaults)
    : count(layers.model.count("expert_count", kMaxExperts - 1)),
      width(read_width(layers.model)),
      routing(defaults),
      layers_(layers) {
  Reader& model = layers.model;
  routing.used = model.count("expert_used_count", std::min(count, kMaxExpertsUsed));
  if (const int function = model.count_or_zero("expert_gating_func", 1024); function != 0) {
    if (function > 2)
      model.refuse("expert_gating_func", "a function other than softmax and sigmoid");
    routing.scoring = function == 1 ? Routing::Scoring::kSoftmax : Routing::Scoring::kSigmoid;
  }
  routing.normalise = model.flag("expert_weights_norm", routing.normalise);
  if (const double scale = model.real("expert_weights_scale").value_or(0); scale != 0) {
    routing.scale = static_cast<float>(scale);
  }
  routing.groups = std::max(1, model.count_or_zero("expert_group_count", count));
  routing.groups_used = std::max(1, model.count_or_zero("expert_group_used_count", routing.groups));
  routing.group_merit = routing.scoring == Routing::Scoring::kSigmoid ? 2 : 1;
}

ValueId MixtureOfExperts::run(ValueId x, ValueId routes, Activation activation) {
  const int hidden = layers_.hidden;
  const Tensor* both =
      layers_.optional("ffn_gate_up_exps.weight", {hidden, int64_t{2} * width, count});
  const Tensor& gate =
      both != nullptr ? *both : layers_.tensor("ffn_gate_exps.weight", {hidden, width, count});
  const Tensor* up =
      both != nullptr ? nullptr : &layers_.tensor("ffn_up_exps.weight", {hidden, width, count});
  const Tensor& down = layers_.tensor("ffn_down_exps.weight", {width, hidden, count});

  // The gate and up matrices read one input, so both or neither must have a Hadamard rotation. If
  // the file lists only one, Rotation::refuse_leftovers() reports it.
  Rotation& rotation = layers_.model.rotation();
  if (rotation.rotates(gate) && (up == nullptr || rotation.rotates(*up))) {
    if (up != nullptr) rotation.input(layers_.graph, x, *up);
    x = rotation.input(layers_.graph, x, gate);
  }
  return layers_.graph.experts(x, routes, gate, up, down, count, activation);
}

ValueId MixtureOfExperts::feed_forward(ValueId x, int shared_width, float factor) {
  Builder& graph = layers_.graph;
  const ValueId logits = score(x);
  ValueId shared = kNone;
  if (shared_width != 0) {
    const ValueId share = layers_.has("ffn_gate_inp_shexp.weight")
                              ? layers_.linear(x, "ffn_gate_inp_shexp", 1)
                              : kNone;
    shared = layers_.gate(x, Activation::kSilu, shared_width, "_shexp");
    if (share != kNone)
      shared = graph.gated(graph.spread(share, shared_width), shared, Activation::kSigmoid);
  }
  Routing scaled = routing;
  scaled.scale *= factor;
  const ValueId routed =
      run(x, graph.route(logits, scaled, layers_.optional("exp_probs_b.bias", {count})));
  return shared == kNone
             ? routed
             : graph.add(routed, layers_.linear(shared, "ffn_down_shexp", layers_.hidden, factor));
}

}  // namespace onebit::models
