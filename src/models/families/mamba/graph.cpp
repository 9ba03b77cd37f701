// Mamba and Mamba 2, whose layers are state-space mixers alone, and BlackMamba, which has experts
// between them.

#include "models/blocks/experts.h"
#include "models/families/mamba/mixer.h"
#include "quant/decode.h"

namespace onebit::models::mamba {
namespace {

ValueId convolve(Layers& layers, ValueId x) {
  const int channels = layers.graph.width(x);
  const Tensor& taps = layers.tensor("ssm_conv1d.weight",
                                     {layers.model.count("ssm.conv_kernel", kMaxTaps), channels});
  return layers.graph.convolve(x, taps, layers.optional("ssm_conv1d.bias", {channels}),
                               Activation::kSilu);
}

// Flattens a vector that files store with two dimensions.
const Tensor& flat(Layers& layers, std::string_view name, const std::vector<int64_t>& shape) {
  return layers.graph.constant(decode_matrix(layers.tensor(name, shape).matrix));
}

// The scan's inputs that Mamba 1 computes from each token.
struct Selection {
  ValueId step, b, c;
};

Selection select_whole(Layers& layers, ValueId x, int rank, int state) {
  Reader& model = layers.model;
  std::vector<ValueId> step_b_c = layers.split(x, "ssm_x", {rank, state, state});
  if (model.flag("ssm.dt_b_c_rms", false)) {  // Falcon Mamba
    const auto epsilon = static_cast<float>(model.positive("ssm.dt_b_c_rms_epsilon", 1e-6));
    for (ValueId& each : step_b_c) {
      const std::vector<float> ones(layers.graph.width(each), 1);
      each = layers.graph.norm(each, layers.graph.constant(ones), epsilon);
    }
  }
  return {layers.linear(step_b_c[0], "ssm_dt", layers.graph.width(x)), step_b_c[1], step_b_c[2]};
}

Selection select_in_groups(Layers& layers, ValueId x, int rank, int state, int groups) {
  Builder& graph = layers.graph;
  const int inner = graph.width(x);
  const ValueId all = graph.head_linear(
      x, layers.tensor("ssm_x.weight", {inner / groups, rank + 2 * state, groups}), groups);
  const ValueId narrow = graph.slice(all, 0, rank, groups);
  const ValueId step = graph.head_linear(
      narrow, layers.tensor("ssm_dt.weight", {rank, inner / groups, groups}), groups);
  return {graph.affine(step, nullptr, &layers.tensor("ssm_dt.bias", {inner})),
          graph.slice(all, rank, state, groups), graph.slice(all, rank + state, state, groups)};
}

Body mixer_only_stack(Layers& layers, const std::function<ValueId(ValueId)>& mixer) {
  // Converters write 0 for these two keys, as the layers have no attention or feed-forward block.
  layers.model.ignore("feed_forward_length");
  layers.model.ignore("attention.head_count");
  return layers.stack({[&](ValueId x) { return Layers::Mixed(mixer(x), "ssm_out"); }});
}

Body build_mamba(Reader& model, Builder& graph) {
  Layers layers(model, graph);
  return mixer_only_stack(layers, [&](ValueId x) { return mamba_mixer(layers, x); });
}

Body build_mamba2(Reader& model, Builder& graph) {
  Layers layers(model, graph);
  return mixer_only_stack(layers,
                          [&](ValueId x) { return mamba2_mixer(layers, x, layers.epsilon); });
}

// A layer is a Mamba mixer, or one of several gated GELU experts. The last norm is a layer norm.
Body build_blackmamba(Reader& model, Builder& graph) {
  Layers layers(model, graph);
  model.ignore("attention.head_count");  // 0
  MixtureOfExperts experts(layers, {.scoring = Routing::Scoring::kSigmoid, .normalise = false});
  const ValueId last = layers.single_block_layers(
      model.counts("feed_forward_length", layers.count, kMaxWidth),
      [&](ValueId x) { return Layers::Mixed(mamba_mixer(layers, x), "ssm_out"); },
      [&](ValueId x) {
        return experts.run(x, graph.route(experts.score(x), experts.routing), Activation::kGelu);
      });
  const Tensor& weight = layers.tensor("output_norm.weight", {layers.hidden});
  const Tensor& bias = layers.tensor("output_norm.bias", {layers.hidden});
  const auto epsilon = static_cast<float>(model.positive("attention.layer_norm_epsilon"));
  return layers.with_head(graph.layer_norm(last, weight, &bias, epsilon));
}

}  // namespace

ValueId mamba_mixer(Layers& layers, ValueId in, int groups) {
  Reader& model = layers.model;
  const int inner = model.count("ssm.inner_size", kMaxWidth);
  const int state = model.count("ssm.state_size", 1024);
  const int rank = model.count("ssm.time_step_rank", kMaxWidth);
  const std::vector<ValueId> x_gate = layers.split(in, "ssm_in", {inner, inner});
  const ValueId x = convolve(layers, x_gate[0]);
  const Selection chosen = groups == 1 ? select_whole(layers, x, rank, state)
                                       : select_in_groups(layers, x, rank, state, groups);
  const Tensor& decay = layers.tensor("ssm_a", {state, inner});
  const ValueId y = layers.graph.scan(x, chosen.step, chosen.b, chosen.c, decay, nullptr,
                                      layers.tensor("ssm_d", {inner}), {inner, 1, groups, state});
  return layers.graph.gated(x_gate[1], y, Activation::kSilu);
}

ValueId mamba2_mixer(Layers& layers, ValueId x, float epsilon) {
  Reader& model = layers.model;
  Builder& graph = layers.graph;
  const int inner = model.count("ssm.inner_size", kMaxWidth);
  const int heads = model.count("ssm.time_step_rank", inner);
  const int groups = model.count("ssm.group_count", std::min(heads, 1024));
  const int state = model.count("ssm.state_size", 1024);
  if (inner % heads != 0 || heads % groups != 0)
    model.refuse("ssm.time_step_rank", "uneven heads or groups");
  const auto min_step = static_cast<float>(model.real("ssm.time_step_min").value_or(0));
  const int shared = groups * state;

  const std::vector<ValueId> gate_xbc_step =
      layers.split(x, "ssm_in", {inner, inner + 2 * shared, heads});
  const ValueId xbc = convolve(layers, gate_xbc_step[1]);
  x = graph.slice(xbc, 0, inner);
  const ValueId b = graph.slice(xbc, inner, shared);
  const ValueId c = graph.slice(xbc, inner + shared, shared);
  const Tensor& decay = layers.tensor("ssm_a", {1, heads});
  const Tensor& step_bias = layers.tensor("ssm_dt.bias", {heads});
  ValueId y =
      graph.scan(x, gate_xbc_step[2], b, c, decay, &step_bias, flat(layers, "ssm_d", {1, heads}),
                 {heads, inner / heads, groups, state, min_step});
  y = graph.gated(gate_xbc_step[0], y, Activation::kSilu);

  const Tensor& weight = flat(layers, "ssm_norm.weight", {inner / groups, groups});
  if (groups == 1) return graph.norm(y, weight, epsilon);
  return graph.affine(graph.norm(y, graph.constant(std::vector<float>(inner / groups, 1)), epsilon),
                      &weight, nullptr);
}

Family family() {
  return {{{.name = "mamba",
            .build = build_mamba,
            .summary = "Mamba and Falcon Mamba. A selective scan in place of attention"},
           {.name = "mamba2",
            .build = build_mamba2,
            .summary = "Mamba 2 and Codestral Mamba. A multi-head selective scan"},
           {.name = "blackmamba",
            .build = build_blackmamba,
            .summary = "BlackMamba. Mamba layers alternate with top-1 experts",
            .references = "transformers' Mamba mixer in a stack of our own"}},
          classes()};
}

}  // namespace onebit::models::mamba
