// ZAYA1: compressed convolutional attention, and a router that is a small network.

#include "models/blocks/experts.h"
#include "models/blocks/transformer.h"
#include "quant/decode.h"

namespace onebit::models::zaya1 {
namespace {

// A depthwise convolution of two taps, then one of two taps that mixes the channels of each head.
// The depthwise one is computed for each tap of the second, once delayed by a token. Delaying its
// output instead would give zero before the first token, where the model has the bias.
ValueId convolve_twice(Transformer& layers, ValueId x) {
  Builder& graph = layers.graph;
  const int channels = graph.width(x);
  const int size = layers.head_size();
  const Tensor& taps = layers.tensor("ssm_conv1d.weight", {2, channels});
  const Tensor& bias = layers.tensor("ssm_conv1d.bias", {channels});
  const std::vector<float> pairs = decode_matrix(taps.matrix);
  std::vector<float> late_taps;
  for (size_t i = 0; i < pairs.size(); i += 2)
    late_taps.insert(late_taps.end(), {pairs[i], pairs[i + 1], 0});

  const Tensor& mixing = layers.tensor("cca_conv_grp.weight", {size, size, channels / size, 2});
  const auto tap = [&](int64_t index, const Tensor& weight) {
    const ValueId first = graph.convolve(x, weight, &bias, Activation::kIdentity);
    return graph.head_linear(first, graph.rows_of(mixing, index * channels, channels),
                             channels / size);
  };
  const ValueId earlier = tap(0, graph.constant(std::move(late_taps), channels));
  return graph.affine(graph.add(earlier, tap(1, taps)), nullptr,
                      &layers.tensor("cca_conv_grp.bias", {channels}));
}

// Returns the mean of each query head with its key head, and for each key head the mean of those
// results over its query heads.
std::pair<ValueId, ValueId> head_means(Transformer& layers, const Transformer::Heads& heads) {
  Builder& graph = layers.graph;
  const int size = layers.head_size();
  const int group = layers.heads / layers.kv_heads() * size;
  std::vector<int> key_columns(graph.width(heads.queries));
  for (int i = 0; i < std::ssize(key_columns); ++i) {
    const int key_head = i / group;
    key_columns[i] = key_head * size + i % size;
  }
  const ValueId queries =
      graph.scale(graph.add(heads.queries, graph.gather(heads.keys, kNone, key_columns)), 0.5F);
  ValueId keys = graph.slice(queries, 0, size, layers.kv_heads());
  for (int first = size; first < group; first += size) {
    keys = graph.add(keys, graph.slice(queries, first, size, layers.kv_heads()));
  }
  return {queries, graph.scale(keys, static_cast<float>(size) / static_cast<float>(group))};
}

// Compressed convolutional attention. The second half of the values comes from the token before.
ValueId attention(Transformer& layers, ValueId x) {
  Builder& graph = layers.graph;
  const int size = layers.head_size();
  Transformer::Heads heads = layers.project(x);
  if (layers.heads % layers.kv_heads() != 0)
    layers.model.refuse("attention.head_count_kv", "uneven groups of heads");
  const int queries = graph.width(heads.queries);
  const int keys = graph.width(heads.keys);
  const auto [query_means, key_means] = head_means(layers, heads);
  const ValueId mixed = convolve_twice(layers, graph.join(heads.queries, heads.keys));

  std::vector<float> temperatures;
  for (const float each :
       decode_matrix(layers.tensor("cca_temp.weight", {layers.kv_heads()}).matrix)) {
    temperatures.insert(temperatures.end(), size, each);
  }
  const auto unit = [&](ValueId y) {
    return graph.norm(y, graph.constant(std::vector<float>(size, 1)), 1e-14F);
  };
  heads.queries = unit(graph.add(graph.slice(mixed, 0, queries), query_means));
  heads.keys = unit(graph.add(graph.slice(mixed, queries, keys), key_means));
  heads.keys = graph.affine(heads.keys, &graph.constant(std::move(temperatures)), nullptr);

  std::vector<float> delays(size_t{2} * keys);
  for (int channel = 0; channel < keys; ++channel) {
    const int tap = channel < keys / 2 ? 1 : 0;  // tap 1 reads this token, and tap 0 the one before
    delays[2 * channel + tap] = 1;
  }
  heads.values = graph.convolve(heads.values, graph.constant(std::move(delays), keys), nullptr,
                                Activation::kIdentity);
  return layers.attend(heads);
}

// Runs the router, a small MLP, and returns the routes. `state` is its input, which is carried from
// layer to layer. The router's last class means that no expert runs.
ValueId route(Transformer& layers, const MixtureOfExperts& experts, ValueId x, ValueId& state) {
  Builder& graph = layers.graph;
  const int width = layers.model.count("router_hidden_size", kMaxWidth);
  if (state == kNone) {
    layers.ignore("ffn_router_eda");
    state = layers.linear(x, "ffn_gate_inp", width);
  } else {
    const ValueId own = layers.linear(x, "ffn_gate_inp", width);
    state = graph.add(own, graph.affine(layers.keep_output_rows(state),
                                        &layers.tensor("ffn_router_eda.weight", {width}), nullptr));
  }
  ValueId y = layers.norm(state, "ffn_router_norm");
  y = graph.activate(layers.linear(y, "ffn_router_fc1", width), Activation::kGelu);
  y = graph.activate(layers.linear(y, "ffn_router_fc2", width), Activation::kGelu);
  y = layers.linear(y, "ffn_router_out", experts.count + 1);
  return graph.route(y, experts.routing, &layers.tensor("exp_probs_b.bias", {experts.count + 1}));
}

Body build_zaya1(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kHalves);
  layers.use_windows(0);
  layers.use_window_rope();
  if (model.count("ssm.conv_kernel", kMaxTaps) != 2)
    model.refuse("ssm.conv_kernel", "other than two taps");
  MixtureOfExperts experts(layers, {.normalise = false});
  const auto vector = [&](const std::string& name) {
    return &layers.tensor(name, {layers.hidden});
  };
  const auto merge = [&](ValueId x, ValueId update, const std::string& block) {
    update = graph.affine(update, vector(block + "_res_scale_hs.weight"), nullptr);
    return graph.add(update, graph.affine(x, vector(block + "_resid_scale.weight"),
                                          vector(block + "_resid_scale.bias")));
  };

  ValueId x = graph.affine(layers.embed(), nullptr, vector("res_scale_in.bias"));
  x = graph.affine(x, vector("res_scale_in.weight"), nullptr);
  ValueId router_state = kNone;
  layers.each([&] {
    const ValueId mixed = layers.keep_output_rows(attention(layers, layers.norm(x, "attn_norm")));
    x = layers.keep_output_rows(x);
    x = merge(x, layers.linear(mixed, "attn_output", layers.hidden), "attn");
    const ValueId in = layers.norm(x, "ffn_norm");
    x = merge(x, experts.run(in, route(layers, experts, in, router_state)), "ffn");
  });
  return layers.with_head(layers.norm(x, "output_norm"));
}

}  // namespace

Family family() {
  return {
      {{.name = "zaya1",
        .build = build_zaya1,
        .summary =
            "ZAYA1. Convolved queries and keys, and a network that routes to one expert or none"}},
      classes()};
}

}  // namespace onebit::models::zaya1
