// Qwen3.5 and Qwen3-Next: gated delta nets between layers of gated attention, and a block for
// multi-token prediction (MTP).

#include "models/blocks/experts.h"
#include "models/blocks/transformer.h"

namespace onebit::models::qwen35 {
namespace {

// Attention whose output is multiplied by a sigmoid gate; each head of attn_q holds its query and
// then its gate. A drafting step passes the `cache` that normal steps fill, and overwrites its
// rows.
ValueId gated_attention(Transformer& layers, ValueId x, CacheId cache = kNone) {
  const int size = layers.head_size();
  Transformer::Heads heads = layers.project(x, 2);
  const ValueId gate = layers.graph.slice(heads.queries, size, size, layers.heads);
  heads.queries = layers.graph.slice(heads.queries, 0, size, layers.heads);
  heads = layers.norm_heads(heads);
  if (cache == kNone) return layers.graph.gated(gate, layers.attend(heads), Activation::kSigmoid);
  const ValueId queries = layers.rope(heads.queries);
  layers.graph.rewrite_cache(cache, layers.rope(heads.keys), heads.values);
  return layers.graph.gated(gate, layers.graph.attend(queries, cache, layers.scale),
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

// Reorders the value heads of `x` from GGUF's order to the checkpoint's. GGUF has the r-th value
// head of key head k at r * key_heads + k, and the checkpoint at k * repeats + r. Converters cannot
// reorder the columns of a Hadamard-rotated ssm_out, so its input is reordered instead.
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

// Applies two matrices, which newer files store as the one fused matrix `both`.
std::vector<ValueId> fused_or_separate(Transformer& layers, ValueId x, const std::string& both,
                                       const char* first, const char* second,
                                       const std::vector<int>& rows) {
  if (layers.has(both + ".weight")) return layers.split(x, both, rows, 1, {first, second});
  return {layers.linear(x, first, rows[0]), layers.linear(x, second, rows[1])};
}

// A delta net's projections of its input.
struct DeltaInputs {
  ValueId qkv, gate, beta, alpha;
};

int qkv_width(const DeltaShape& shape) {
  return 2 * shape.key_heads * shape.key_size + shape.value_heads * shape.value_size;
}

std::vector<ValueId> project_qkv_gate(Transformer& layers, ValueId x, const DeltaShape& shape) {
  return fused_or_separate(layers, x, "attn_qkv_gate", "attn_qkv", "attn_gate",
                           {qkv_width(shape), shape.value_heads * shape.value_size});
}

ValueId convolve(Transformer& layers, ValueId qkv) {
  const Tensor& taps =
      layers.tensor("ssm_conv1d.weight",
                    {layers.model.count("ssm.conv_kernel", kMaxTaps), layers.graph.width(qkv)});
  return layers.graph.convolve(qkv, taps, nullptr, Activation::kSilu);
}

// The delta rule over convolved inputs, then its norm and gate.
ValueId recur(Transformer& layers, const DeltaInputs& in, const DeltaShape& shape) {
  const Tensor& decay = layers.tensor("ssm_a", {shape.value_heads});
  const ValueId y = layers.graph.gated_delta(
      in.qkv, in.alpha, in.beta, decay, layers.tensor("ssm_dt.bias", {shape.value_heads}), shape);
  return layers.graph.gated(in.gate, layers.norm(y, "ssm_norm", shape.value_size),
                            Activation::kSilu);
}

ValueId delta_net(Transformer& layers, ValueId x, const DeltaShape& shape) {
  const int heads = shape.value_heads;
  const auto qkv_gate = project_qkv_gate(layers, x, shape);
  const auto beta_alpha =
      fused_or_separate(layers, x, "ssm_beta_alpha", "ssm_beta", "ssm_alpha", {heads, heads});
  const ValueId y = recur(
      layers, {convolve(layers, qkv_gate[0]), qkv_gate[1], beta_alpha[0], beta_alpha[1]}, shape);

  const Rotation& rotation = layers.model.rotation();
  const Tensor& output = layers.tensor("ssm_out.weight", {layers.graph.width(y), layers.hidden});
  return rotation.groups_value_heads() && rotation.rotates(output)
             ? group_value_heads(layers.graph, y, shape)
             : y;
}

// Projects by the ssm_in of Qwen3-Next's first GGUFs, which is the checkpoint's matrix: for each
// key head, its query, its key, its values and their gates.
std::vector<ValueId> project_grouped(Transformer& layers, ValueId x, const DeltaShape& shape) {
  const int keys = shape.key_size;
  const int values = shape.value_heads / shape.key_heads * shape.value_size;
  const int group = 2 * keys + 2 * values;
  const ValueId all = layers.linear(x, "ssm_in", shape.key_heads * group);
  std::vector<int> columns;
  for (const auto& [first, count] :
       {std::pair(0, keys), std::pair(keys, keys), std::pair(2 * keys, values)}) {
    for (int head = 0; head < shape.key_heads; ++head) {
      for (int i = 0; i < count; ++i) columns.push_back(head * group + first + i);
    }
  }
  return {layers.graph.gather(all, kNone, columns),
          layers.graph.slice(all, 2 * keys + values, values, shape.key_heads)};
}

// Qwen3-Next's files keep the checkpoint's order, in which value head h uses key head h / repeats.
// The op pairs heads otherwise, so each value head gets its own copy of its query and key.
ValueId grouped_delta_net(Transformer& layers, ValueId x, const DeltaShape& shape) {
  Builder& graph = layers.graph;
  const int repeats = shape.value_heads / shape.key_heads;
  const auto qkv_gate = layers.has("ssm_in.weight") ? project_grouped(layers, x, shape)
                                                    : project_qkv_gate(layers, x, shape);
  // For each key head, ssm_ba has the betas of its value heads and then their alphas.
  const ValueId both = layers.linear(x, "ssm_ba", 2 * shape.value_heads);
  const ValueId beta = graph.slice(both, 0, repeats, shape.key_heads);
  const ValueId alpha = graph.slice(both, repeats, repeats, shape.key_heads);

  std::vector<int> columns;
  for (int head = 0; head < 2 * shape.value_heads; ++head) {
    for (int i = 0; i < shape.key_size; ++i) columns.push_back(head / repeats * shape.key_size + i);
  }
  for (int i = 2 * shape.key_heads * shape.key_size; i < qkv_width(shape); ++i)
    columns.push_back(i);
  const ValueId qkv = graph.gather(convolve(layers, qkv_gate[0]), kNone, columns);
  DeltaShape repeated = shape;
  repeated.key_heads = shape.value_heads;
  return recur(layers, {qkv, qkv_gate[1], beta, alpha}, repeated);
}

using DeltaNet = ValueId (*)(Transformer& layers, ValueId x, const DeltaShape& shape);

// Enters the multi-token prediction block and returns its input: a projection of each row's token
// embedding and the previous token's hidden state. Without `hidden_states`, the previous state
// comes from `state`.
ValueId mtp_input(Transformer& layers, ValueId hidden_states, StateId& state) {
  Builder& graph = layers.graph;
  layers.enter_mtp_block();
  const bool own_table = layers.has("nextn.embed_tokens.weight");
  if (!own_table) layers.leave();
  const ValueId embedded = layers.embed(own_table ? "nextn.embed_tokens" : "token_embd");
  layers.enter_mtp_block();
  const ValueId before = graph.previous(hidden_states != kNone ? hidden_states : embedded, state);
  const ValueId token = layers.norm(embedded, "nextn.enorm");
  return layers.linear(graph.join(token, layers.norm(before, "nextn.hnorm")), "nextn.eh_proj",
                       layers.hidden);
}

// Adds the multi-token prediction block. Normal steps only update its KV cache and save the last
// hidden state. Drafting steps run the whole block.
Body with_drafting_head(Transformer& layers, const Body& plain,
                        const std::function<ValueId(ValueId)>& feed_forward) {
  Builder& graph = layers.graph;
  StateId state = kNone;
  const ValueId in = layers.norm(mtp_input(layers, plain.hidden_states, state), "attn_norm");
  const int width = layers.kv_heads() * layers.head_size();
  const Transformer::Heads heads =
      layers.has("attn_qkv.weight") ? layers.project(in, 2)
                                    : Transformer::Heads{kNone, layers.linear(in, "attn_k", width),
                                                         layers.linear(in, "attn_v", width)};
  const CacheId cache = layers.store(
      layers.rope(layers.norm(heads.keys, "attn_k_norm", layers.head_size())), heads.values);
  layers.leave();
  graph.begin_draft(lm_head(layers.model, graph, graph.select_rows(plain.hidden_states), plain));

  ValueId x = mtp_input(layers, kNone, state);
  x = graph.add(x, layers.linear(gated_attention(layers, layers.norm(x, "attn_norm"), cache),
                                 "attn_output", layers.hidden));
  x = graph.add(x, feed_forward(layers.norm(x, "post_attention_norm")));
  const Tensor* head =
      layers.optional("nextn.shared_head_head.weight", {layers.hidden, plain.head->matrix.rows});
  const bool own_norm = layers.has("nextn.shared_head_norm.weight");
  if (!own_norm) layers.leave();
  x = layers.norm(x, own_norm ? "nextn.shared_head_norm" : "output_norm");
  graph.previous(x, state);  // saves the hidden state for the next drafting step
  layers.leave();
  return {graph.select_rows(x), head != nullptr ? head : plain.head};
}

Body hybrid(Transformer& layers, DeltaNet net,
            const std::function<ValueId(ValueId)>& feed_forward) {
  Reader& model = layers.model;
  layers.use_rope(RopeTable::Pairing::kHalves);
  // For text, all of M-RoPE's sections have the same position, so it equals plain RoPE.
  model.ignore("rope.dimension_sections");
  model.ignore("rope.section_order");
  const DeltaShape shape = read_delta_shape(model);
  const int interval = model.count("full_attention_interval", 1024, 4);
  const auto listed = model.list("attention.recurrent_layers", layers.count, 1);
  const auto mixer = [&](ValueId x) -> Transformer::Mixed {
    const bool recurrent =
        listed ? (*listed)[layers.index()] != 0 : (layers.index() + 1) % interval != 0;
    if (recurrent) return {net(layers, x, shape), "ssm_out"};
    return gated_attention(layers, x);
  };
  const Body body = layers.stack({mixer, feed_forward, "post_attention_norm"});
  return model.drafts() ? with_drafting_head(layers, body, feed_forward) : body;
}

Body build_qwen35(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  return hybrid(layers, delta_net, [&](ValueId x) { return layers.feed_forward(x); });
}

Body sparse_hybrid(Reader& model, Builder& graph, DeltaNet net) {
  Transformer layers(model, graph);
  MixtureOfExperts experts(layers);
  const int shared_width = model.count("expert_shared_feed_forward_length", kMaxWidth);
  return hybrid(layers, net, [&](ValueId x) {
    // MixtureOfExperts treats the shared expert's gate as optional, but this family requires it.
    layers.tensor("ffn_gate_inp_shexp.weight", {layers.hidden});
    return experts.feed_forward(x, shared_width);
  });
}

Body build_qwen35moe(Reader& model, Builder& graph) {
  return sparse_hybrid(model, graph, delta_net);
}

Body build_qwen3next(Reader& model, Builder& graph) {
  return sparse_hybrid(model, graph, grouped_delta_net);
}

}  // namespace

Family family() {
  return {{{.name = "qwen35",
            .build = build_qwen35,
            .summary = "Qwen3.5 to 3.8; Bonsai 27B, 2 and 2.5. Gated delta nets between layers of "
                       "gated attention",
            .drafts = true,
            .matrix_order = matrix_order},
           {.name = "qwen35moe",
            .build = build_qwen35moe,
            .summary = "Qwen3.5-35B-A3B. qwen35 with experts, and a shared one behind a gate",
            .drafts = true,
            .npu = {.handler = "qwen3.6-moe",
                    .listed_as = {"qwen3.6-moe"},
                    .opens_thinking = true,
                    .tiles_changed = true},
            .matrix_order = matrix_order},
           {.name = "qwen3next",
            .build = build_qwen3next,
            .summary = "Qwen3-Next and Qwen3-Coder-Next. qwen35moe with another order of heads",
            .drafts = true}},
          classes()};
}

}  // namespace onebit::models::qwen35
