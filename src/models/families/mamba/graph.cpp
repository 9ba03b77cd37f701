// Mamba and Mamba 2: state-space mixers, with no attention and no feed-forward blocks.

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

ValueId mamba_mixer(Layers& layers, ValueId in) {
  Reader& model = layers.model;
  const int inner = model.count("ssm.inner_size", kMaxWidth);
  const int state = model.count("ssm.state_size", 1024);
  const int rank = model.count("ssm.time_step_rank", kMaxWidth);
  const std::vector<ValueId> x_gate = layers.split(in, "ssm_in", {inner, inner});
  const ValueId x = convolve(layers, x_gate[0]);
  std::vector<ValueId> step_b_c = layers.split(x, "ssm_x", {rank, state, state});
  if (model.flag("ssm.dt_b_c_rms", false)) {  // Falcon Mamba
    const auto epsilon = static_cast<float>(model.positive("ssm.dt_b_c_rms_epsilon", 1e-6));
    for (ValueId& each : step_b_c) {
      const std::vector<float> ones(layers.graph.width(each), 1);
      each = layers.graph.norm(each, layers.graph.constant(ones), epsilon);
    }
  }
  const ValueId step = layers.linear(step_b_c[0], "ssm_dt", inner);
  const Tensor& decay = layers.tensor("ssm_a", {state, inner});
  const ValueId y = layers.graph.scan(x, step, step_b_c[1], step_b_c[2], decay, nullptr,
                                      layers.tensor("ssm_d", {inner}), {inner, 1, 1, state});
  return layers.graph.gated(x_gate[1], y, Activation::kSilu);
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

}  // namespace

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
            .summary = "Mamba 2 and Codestral Mamba. A multi-head selective scan"}},
          classes()};
}

}  // namespace onebit::models::mamba
