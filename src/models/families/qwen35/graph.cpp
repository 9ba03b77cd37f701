#include "models/blocks/dense.h"
#include "models/blocks/experts.h"

namespace onebit::models {
namespace {

// Each head of attn_q holds its query and then its gate.
// A drafting step names the `cache` that plain steps fill.
ValueId gated_attention(Dense& dense, ValueId x, CacheId cache = kNone) {
  const int size = dense.head_size();
  Dense::Heads heads = dense.project(x, 2);
  const ValueId gate = dense.graph.slice(heads.queries, size, size, dense.heads);
  heads.queries = dense.graph.slice(heads.queries, 0, size, dense.heads);
  heads = dense.norm_heads(heads);
  if (cache == kNone) return dense.graph.gated(gate, dense.attend(heads), Activation::kSigmoid);
  const ValueId queries = dense.turn(heads.queries);
  dense.graph.rewrite_cache(cache, dense.turn(heads.keys), heads.values);
  return dense.graph.gated(gate, dense.graph.attend(queries, cache, dense.scale),
                           Activation::kSigmoid);
}

DeltaShape read_delta_shape(Reader& model) {
  const int value_heads = model.count("ssm.time_step_rank", 1024);
  const int inner = model.count("ssm.inner_size", kMaxWidth);
  const int key_heads = model.count("ssm.group_count", value_heads);
  if (inner % value_heads != 0) model.refuse("ssm.inner_size", "a width that is not whole heads");
  if (value_heads % key_heads != 0) model.refuse("ssm.group_count", "uneven groups of heads");
  return {key_heads, value_heads, model.count("ssm.state_size", 1024), inner / value_heads, 1e-6F};
}

// Converters put value head r * key_heads + k where the checkpoint has k * repeats + r. They cannot
// do that to the columns of a rotated ssm_out, so its input goes back to the checkpoint's order.
ValueId group_value_heads(Builder& graph, ValueId x, const DeltaShape& shape) {
  const int repeats = shape.value_heads / shape.key_heads;
  if (repeats == 1) return x;
  std::vector<int> columns;
  for (int head = 0; head < shape.value_heads; ++head) {
    const int from = head % repeats * shape.key_heads + head / repeats;
    for (int i = 0; i < shape.value_size; ++i) columns.push_back(from * shape.value_size + i);
  }
  return graph.gather(x, kNone, columns);
}

// Two matrices, which newer files store as one.
std::vector<ValueId> two_products(Dense& dense, ValueId x, const std::string& both,
                                  const char* first, const char* second,
                                  const std::vector<int>& rows) {
  if (dense.has(both + ".weight")) return dense.split(x, both, rows);
  return {dense.linear(x, first, rows[0]), dense.linear(x, second, rows[1])};
}

Dense::Mixed delta_net(Dense& dense, ValueId x, const DeltaShape& shape) {
  Builder& graph = dense.graph;
  const int heads = shape.value_heads;
  const int inner = heads * shape.value_size;
  const int channels = 2 * shape.key_heads * shape.key_size + inner;
  const auto qkv_gate =
      two_products(dense, x, "attn_qkv_gate", "attn_qkv", "attn_gate", {channels, inner});
  const auto beta_alpha =
      two_products(dense, x, "ssm_beta_alpha", "ssm_beta", "ssm_alpha", {heads, heads});

  const Tensor& taps =
      dense.tensor("ssm_conv1d.weight", {dense.model.count("ssm.conv_kernel", kMaxTaps), channels});
  ValueId y = graph.convolve(qkv_gate[0], taps, nullptr, Activation::kSilu);
  const Tensor& decay = dense.tensor("ssm_a", {heads});
  y = graph.gated_delta(y, beta_alpha[1], beta_alpha[0], decay,
                        dense.tensor("ssm_dt.bias", {heads}), shape);
  y = graph.gated(qkv_gate[1], dense.norm(y, "ssm_norm", shape.value_size), Activation::kSilu);

  const Rotation& rotation = dense.model.rotation();
  if (rotation.groups_value_heads() &&
      rotation.rotates(dense.tensor("ssm_out.weight", {inner, dense.hidden}))) {
    y = group_value_heads(graph, y, shape);
  }
  return {y, "ssm_out"};
}

// Enters the block for multi-token prediction, and gives its input: each row's token beside the
// hidden state before it. Without `hidden_states`, that is the one which `state` holds.
ValueId predictor_input(Dense& dense, ValueId hidden_states, StateId& state) {
  Builder& graph = dense.graph;
  dense.enter_predictor();
  const bool own_table = dense.has("nextn.embed_tokens.weight");
  if (!own_table) dense.leave();
  const ValueId embedded = dense.embed(own_table ? "nextn.embed_tokens" : "token_embd");
  dense.enter_predictor();
  const ValueId before = graph.previous(hidden_states != kNone ? hidden_states : embedded, state);
  const ValueId token = dense.norm(embedded, "nextn.enorm");
  return dense.linear(graph.join(token, dense.norm(before, "nextn.hnorm")), "nextn.eh_proj",
                      dense.hidden);
}

// Plain steps only keep the block's cache and the last hidden state current. Drafting steps run the
// whole block.
Body with_drafting_head(Dense& dense, const Body& plain,
                        const std::function<ValueId(ValueId)>& feed_forward) {
  Builder& graph = dense.graph;
  StateId state = kNone;
  const ValueId in = dense.norm(predictor_input(dense, plain.hidden_states, state), "attn_norm");
  const int width = dense.kv_heads() * dense.head_size();
  const Dense::Heads heads = dense.has("attn_qkv.weight")
                                 ? dense.project(in, 2)
                                 : Dense::Heads{kNone, dense.linear(in, "attn_k", width),
                                                dense.linear(in, "attn_v", width)};
  const CacheId cache = dense.store(
      dense.turn(dense.norm(heads.keys, "attn_k_norm", dense.head_size())), heads.values);
  dense.leave();
  const ValueId wanted =
      dense.model.rotation().input(graph, graph.select_rows(plain.hidden_states), *plain.head);
  graph.begin_draft(graph.linear(wanted, *plain.head));

  ValueId x = predictor_input(dense, kNone, state);
  x = graph.add(x, dense.linear(gated_attention(dense, dense.norm(x, "attn_norm"), cache),
                                "attn_output", dense.hidden));
  x = graph.add(x, feed_forward(dense.norm(x, "post_attention_norm")));
  const Tensor* head =
      dense.optional("nextn.shared_head_head.weight", {dense.hidden, plain.head->matrix.rows});
  const bool own_norm = dense.has("nextn.shared_head_norm.weight");
  if (!own_norm) dense.leave();
  x = dense.norm(x, own_norm ? "nextn.shared_head_norm" : "output_norm");
  graph.previous(x, state);  // for the next drafting step
  dense.leave();
  return {graph.select_rows(x), head != nullptr ? head : plain.head};
}

Body hybrid(Dense& dense, const std::function<ValueId(ValueId)>& feed_forward) {
  Reader& model = dense.model;
  dense.use_rope(RopeTable::Pairing::kHalves);
  model.ignore("rope.dimension_sections");  // text has the same position in every section
  const DeltaShape shape = read_delta_shape(model);
  const int interval = model.count("full_attention_interval", 1024, 4);
  const auto listed = model.list("attention.recurrent_layers", dense.count, 1);
  const auto mixer = [&](ValueId x) -> Dense::Mixed {
    const bool recurrent =
        listed ? (*listed)[dense.index()] != 0 : (dense.index() + 1) % interval != 0;
    return recurrent ? delta_net(dense, x, shape) : gated_attention(dense, x);
  };
  const Body body = dense.stack({mixer, feed_forward, "post_attention_norm"});
  return model.drafts() ? with_drafting_head(dense, body, feed_forward) : body;
}

}  // namespace

Body qwen35(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  return hybrid(dense, [&](ValueId x) { return dense.feed_forward(x); });
}

Body qwen35moe(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  Mixture mixture(dense);
  const int shared_width = model.count("expert_shared_feed_forward_length", kMaxWidth);
  return hybrid(dense, [&](ValueId x) {
    dense.tensor("ffn_gate_inp_shexp.weight",
                 {dense.hidden});  // the shared expert's gate is not optional here
    return mixture.feed_forward(x, shared_width);
  });
}

}  // namespace onebit::models
