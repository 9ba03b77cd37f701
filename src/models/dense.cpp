#include "models/dense.h"

#include <cmath>

#include "base/fail.h"
#include "models/rope.h"
#include "quant/decode.h"

namespace onebit::models {

Dense::Dense(Reader& model, Builder& graph, RopeTable::Pairing pairing)
    : model_(model),
      graph_(graph),
      hidden_(model.count("embedding_length", 1 << 20)),
      heads_(model.count("attention.head_count", 1024)),
      kv_heads_(model.count("attention.head_count_kv", heads_, heads_)),
      head_size_(model.count("attention.key_length", 1024, hidden_ / heads_)),
      epsilon_(static_cast<float>(model.positive("attention.layer_norm_rms_epsilon"))),
      rope_(graph.add_rope_table(read_rope(model, head_size_, pairing))) {
  if (model.count("attention.value_length", 1024, head_size_) != head_size_) {
    model.refuse("attention.value_length", "values of another size than the keys");
  }
}

std::string Dense::full_name(std::string_view name, std::string_view part) const {
  return layer_ == kNone ? fmt::format("{}.{}", name, part) : fmt::format("blk.{}.{}.{}", layer_, name, part);
}

ValueId Dense::norm(ValueId x, std::string_view name) {
  return graph_.norm(x, model_.tensor(full_name(name, "weight"), {graph_.width(x)}), epsilon_);
}

ValueId Dense::head_norm(ValueId x, std::string_view name) {
  return graph_.norm(x, model_.tensor(full_name(name, "weight"), {head_size_}), epsilon_);
}

ValueId Dense::linear(ValueId x, std::string_view name, int rows) {
  const Tensor& weight = model_.tensor(full_name(name, "weight"), {graph_.width(x), rows});
  const Tensor* bias = model_.optional_tensor(full_name(name, "bias"), {rows});
  const Tensor* scale = model_.optional_tensor(full_name(name, "scale"), {1});
  return graph_.linear(x, weight, bias, scale != nullptr ? decode_matrix(scale->matrix)[0] : 1);
}

Dense::Heads Dense::project(ValueId x) {
  return {linear(x, "attn_q", heads_ * head_size_), linear(x, "attn_k", kv_heads_ * head_size_),
          linear(x, "attn_v", kv_heads_ * head_size_)};
}

ValueId Dense::attend(const Heads& heads) {
  const ValueId queries = graph_.rope(heads.queries, rope_, head_size_);
  const ValueId keys = graph_.rope(heads.keys, rope_, head_size_);
  const double stated = model_.real("attention.scale").value_or(0);
  const auto scale = static_cast<float>(stated > 0 ? stated : 1 / std::sqrt(head_size_));
  return graph_.attention(queries, keys, heads.values, head_size_, scale);
}

ValueId Dense::gate(ValueId x, Activation activation) {
  if (const auto stated = model_.string("hidden_activation")) {
    if (*stated != "silu" && *stated != "relu2") model_.refuse("hidden_activation", *stated);
    activation = *stated == "silu" ? Activation::kSilu : Activation::kReluSquared;
  }
  const int width = model_.count("feed_forward_length", 1 << 20);
  const ValueId gate = linear(x, "ffn_gate", width);
  return graph_.gated(gate, linear(x, "ffn_up", width), activation);
}

Body Dense::stack(const Block& attention, const Block& feed_forward) {
  const Tensor& embedding = model_.tensor("token_embd.weight", {hidden_, 0});
  const int layers = model_.count("block_count", 1024);
  ValueId x = graph_.embed(embedding);
  for (layer_ = 0; layer_ < layers; ++layer_) {
    graph_.set_layer(layer_);
    ValueId mixed = attention(norm(x, "attn_norm"));
    if (layer_ == layers - 1) {  // from here on, no row matters to another
      mixed = graph_.select_rows(mixed);
      x = graph_.select_rows(x);
    }
    x = graph_.add(x, linear(mixed, "attn_output", hidden_));
    x = graph_.add(x, linear(feed_forward(norm(x, "ffn_norm")), "ffn_down", hidden_));
  }
  layer_ = kNone;
  graph_.set_layer(kNone);
  const Tensor* head = model_.optional_tensor("output.weight", {hidden_, embedding.matrix.rows});
  return {norm(x, "output_norm"), head != nullptr ? head : &embedding};
}

}  // namespace onebit::models
