#include "models/blocks/dense.h"
#include "models/blocks/experts.h"
#include "quant/decode.h"

namespace onebit::models {
namespace {

// Two taps on each channel, then two that mix the channels of each head. The first runs twice, once
// a token late, because before the first token it gives its bias and not zero.
ValueId convolve_twice(Dense& dense, ValueId x) {
  Builder& graph = dense.graph;
  const int channels = graph.width(x);
  const int size = dense.head_size();
  const Tensor& taps = dense.tensor("ssm_conv1d.weight", {2, channels});
  const Tensor& bias = dense.tensor("ssm_conv1d.bias", {channels});
  const std::vector<float> pairs = decode_matrix(taps.matrix);
  std::vector<float> late_taps;
  for (size_t i = 0; i < pairs.size(); i += 2)
    late_taps.insert(late_taps.end(), {pairs[i], pairs[i + 1], 0});

  const Tensor& mixing = dense.tensor("cca_conv_grp.weight", {size, size, channels / size, 2});
  const auto tap = [&](int64_t index, const Tensor& weight) {
    const ValueId first = graph.convolve(x, weight, &bias, Activation::kIdentity);
    return graph.head_linear(first, graph.rows_of(mixing, index * channels, channels),
                             channels / size);
  };
  const ValueId earlier = tap(0, graph.constant(std::move(late_taps), channels));
  return graph.affine(graph.add(earlier, tap(1, taps)), nullptr,
                      &dense.tensor("cca_conv_grp.bias", {channels}));
}

// For each query head, its mean with its key head; and for each key head, the mean of those of its
// queries.
std::pair<ValueId, ValueId> head_means(Dense& dense, const Dense::Heads& heads) {
  Builder& graph = dense.graph;
  const int size = dense.head_size();
  const int group = dense.heads / dense.kv_heads() * size;
  std::vector<int> key_columns(graph.width(heads.queries));
  for (int i = 0; i < std::ssize(key_columns); ++i) key_columns[i] = i / group * size + i % size;
  const ValueId queries =
      graph.scale(graph.add(heads.queries, graph.gather(heads.keys, kNone, key_columns)), 0.5F);
  ValueId keys = graph.slice(queries, 0, size, dense.kv_heads());
  for (int first = size; first < group; first += size) {
    keys = graph.add(keys, graph.slice(queries, first, size, dense.kv_heads()));
  }
  return {queries, graph.scale(keys, static_cast<float>(size) / static_cast<float>(group))};
}

// Compressed convolutional attention. The second half of the values comes from the token before.
ValueId attention(Dense& dense, ValueId x) {
  Builder& graph = dense.graph;
  const int size = dense.head_size();
  Dense::Heads heads = dense.project(x);
  if (dense.heads % dense.kv_heads() != 0)
    dense.model.refuse("attention.head_count_kv", "uneven groups of heads");
  const int queries = graph.width(heads.queries);
  const int keys = graph.width(heads.keys);
  const auto [query_means, key_means] = head_means(dense, heads);
  const ValueId mixed = convolve_twice(dense, graph.join(heads.queries, heads.keys));

  std::vector<float> temperatures;
  for (const float each :
       decode_matrix(dense.tensor("cca_temp.weight", {dense.kv_heads()}).matrix)) {
    temperatures.insert(temperatures.end(), size, each);
  }
  const auto unit = [&](ValueId y) {
    return graph.norm(y, graph.constant(std::vector<float>(size, 1)), 1e-14F);
  };
  heads.queries = unit(graph.add(graph.slice(mixed, 0, queries), query_means));
  heads.keys = unit(graph.add(graph.slice(mixed, queries, keys), key_means));
  heads.keys = graph.affine(heads.keys, &graph.constant(std::move(temperatures)), nullptr);

  std::vector<float> delays(size_t{2} * keys);
  for (int i = 0; i < keys; ++i) delays[2 * i + (i < keys / 2 ? 1 : 0)] = 1;
  heads.values = graph.convolve(heads.values, graph.constant(std::move(delays), keys), nullptr,
                                Activation::kIdentity);
  return dense.attend(heads);
}

// A small network, whose input `state` is carried from layer to layer. Its last class is no expert
// at all.
ValueId route(Dense& dense, const Mixture& mixture, ValueId x, ValueId& state) {
  Builder& graph = dense.graph;
  const int width = dense.model.count("router_hidden_size", kMaxWidth);
  if (state == kNone) {
    dense.ignore("ffn_router_eda");
    state = dense.linear(x, "ffn_gate_inp", width);
  } else {
    const ValueId own = dense.linear(x, "ffn_gate_inp", width);
    state = graph.add(own, graph.affine(dense.prune(state),
                                        &dense.tensor("ffn_router_eda.weight", {width}), nullptr));
  }
  ValueId y = dense.norm(state, "ffn_router_norm");
  y = graph.activate(dense.linear(y, "ffn_router_fc1", width), Activation::kGelu);
  y = graph.activate(dense.linear(y, "ffn_router_fc2", width), Activation::kGelu);
  y = dense.linear(y, "ffn_router_out", mixture.count + 1);
  return graph.route(y, mixture.routing, &dense.tensor("exp_probs_b.bias", {mixture.count + 1}));
}

}  // namespace

Body zaya1(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  dense.use_windows(0);
  dense.use_window_rope();
  if (model.count("ssm.conv_kernel", kMaxTaps) != 2)
    model.refuse("ssm.conv_kernel", "other than two taps");
  Mixture mixture(dense, {.normalise = false});
  const auto vector = [&](const std::string& name) { return &dense.tensor(name, {dense.hidden}); };
  const auto merge = [&](ValueId x, ValueId update, const std::string& block) {
    update = graph.affine(update, vector(block + "_res_scale_hs.weight"), nullptr);
    return graph.add(update, graph.affine(x, vector(block + "_resid_scale.weight"),
                                          vector(block + "_resid_scale.bias")));
  };

  ValueId x = graph.affine(dense.embed(), nullptr, vector("res_scale_in.bias"));
  x = graph.affine(x, vector("res_scale_in.weight"), nullptr);
  ValueId router_state = kNone;
  dense.each([&] {
    const ValueId mixed = dense.prune(attention(dense, dense.norm(x, "attn_norm")));
    x = dense.prune(x);
    x = merge(x, dense.linear(mixed, "attn_output", dense.hidden), "attn");
    const ValueId in = dense.norm(x, "ffn_norm");
    x = merge(x, mixture.run(in, route(dense, mixture, in, router_state)), "ffn");
  });
  return dense.with_head(dense.norm(x, "output_norm"));
}

}  // namespace onebit::models
