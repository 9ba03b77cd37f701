#include "models/blocks/layers.h"

#include <numeric>

#include "quant/decode.h"

namespace onebit::models {
namespace {

std::string block_prefix(int index) { return "blk." + std::to_string(index) + "."; }

std::string part(std::string_view name, std::string_view ending) {
  return std::string(name) + std::string(ending);
}

int count_layers(Reader& model) {
  const int blocks = model.count("block_count", 1024);
  const int layers = blocks - model.count_or_zero("nextn_predict_layers", blocks - 1);
  for (int i = layers + (model.drafts() ? 1 : 0); i < blocks; ++i)
    model.ignore_tensors(block_prefix(i));
  return layers;
}

}  // namespace

Layers::Layers(Reader& reader, Builder& builder, std::string_view epsilon_key)
    : model(reader),
      graph(builder),
      hidden(model.count("embedding_length", kMaxWidth)),
      count(count_layers(model)),
      epsilon(static_cast<float>(model.positive(epsilon_key))) {}

void Layers::each(const std::function<void()>& emit_layer) {
  for (index_ = 0; index_ < count; ++index_) {
    prefix_ = block_prefix(index_);
    graph.set_layer(index_);
    emit_layer();
  }
  leave();
}

void Layers::enter_mtp_block() {
  index_ = count - 1;
  prefix_ = block_prefix(count);
  graph.set_layer(count);
}

void Layers::leave() {
  index_ = kNone;
  prefix_.clear();
  graph.set_layer(kNone);
}

bool Layers::has(std::string_view name) const { return model.has_tensor(part(prefix_, name)); }

const Tensor& Layers::tensor(std::string_view name, const std::vector<int64_t>& shape) {
  return model.tensor(part(prefix_, name), shape);
}

const Tensor* Layers::optional(std::string_view name, const std::vector<int64_t>& shape) {
  return model.optional_tensor(part(prefix_, name), shape);
}

void Layers::ignore(std::string_view start) { model.ignore_tensors(part(prefix_, start)); }

ValueId Layers::embed(std::string_view name, int width) {
  const int64_t tokens = model.tensor("token_embd.weight", {hidden, 0}).matrix.rows;
  const Tensor& table = tensor(part(name, ".weight"), {width != 0 ? width : hidden, tokens});
  const ValueId rows = model.rotation().unrotate_rows(graph, graph.embed(table), table);
  model.lora_sites().push_back({part(prefix_, name), kNone, rows, tokens});
  return rows;
}

ValueId Layers::norm(ValueId x, std::string_view name, int group) {
  return graph.norm(x, tensor(part(name, ".weight"), {group != 0 ? group : graph.width(x)}),
                    epsilon);
}

ValueId Layers::weightless_norm(ValueId x, int group, float factor) {
  return graph.norm(x, graph.constant(std::vector<float>(group, factor)), epsilon);
}

ValueId Layers::linear(ValueId x, std::string_view name, int rows, float factor) {
  return split(x, name, {rows}, factor).front();
}

std::vector<ValueId> Layers::split(ValueId x, std::string_view name, const std::vector<int>& rows,
                                   float factor, const std::vector<std::string_view>& part_names) {
  const int64_t total = std::accumulate(rows.begin(), rows.end(), int64_t{0});
  const Tensor& weight = tensor(part(name, ".weight"), {graph.width(x), total});
  const Tensor* bias = optional(part(name, ".bias"), {total});
  const Tensor* stored_scale = optional(part(name, ".scale"), {1});
  const float scale =
      factor * (stored_scale != nullptr ? decode_matrix(stored_scale->matrix)[0] : 1);
  std::vector<float> biases = bias != nullptr ? decode_matrix(bias->matrix) : std::vector<float>();
  for (float& value : biases) value *= factor;

  // BitNet's embedding models have a separate RMS norm on the input of each matrix.
  if (has(part(name, "_norm_in.weight"))) x = norm(x, part(name, "_norm_in"));
  const ValueId unrotated = x;
  x = model.rotation().input(graph, x, weight);
  std::vector<ValueId> outputs;
  int64_t first = 0;
  for (const int size : rows) {
    const Tensor* offsets = bias;
    if (bias != nullptr && (size != total || factor != 1)) {
      offsets = &graph.constant({biases.begin() + first, biases.begin() + first + size});
    }
    const ValueId out = graph.linear(x, size == total ? weight : graph.rows_of(weight, first, size),
                                     offsets, scale);
    model.lora_sites().push_back({part(prefix_, name), unrotated, out, total, first, factor});
    if (!part_names.empty()) {
      model.lora_sites().push_back(
          {part(prefix_, part_names[outputs.size()]), unrotated, out, size, 0, factor});
    }
    outputs.push_back(out);
    first += size;
  }
  return outputs;
}

int Layers::feed_forward_width() {
  const int width = model.counts("feed_forward_length", count, kMaxWidth)[index_];
  if (width == 0) model.refuse("feed_forward_length", "a layer with no feed-forward block");
  return width;
}

ValueId Layers::gate(ValueId x, Activation activation, int width, std::string_view suffix) {
  if (const auto stated = model.string("hidden_activation")) {
    if (*stated != "silu" && *stated != "relu2") model.refuse("hidden_activation", *stated);
    activation = *stated == "silu" ? Activation::kSilu : Activation::kReluSquared;
  }
  if (width == 0) width = feed_forward_width();
  const ValueId gate = linear(x, part("ffn_gate", suffix), width);
  return graph.gated(gate, linear(x, part("ffn_up", suffix), width), activation);
}

ValueId Layers::feed_forward(ValueId x, Activation activation, float factor) {
  return linear(gate(x, activation), "ffn_down", hidden, factor);
}

ValueId Layers::keep_output_rows(ValueId x) {
  return index_ == count - 1 && !model.drafts() ? graph.select_rows(x) : x;
}

Body Layers::stack(const Stack& blocks) {
  ValueId x = graph.scale(embed(), blocks.embedding_scale);
  each([&] {
    const Mixed mixed = blocks.mixer(norm(x, "attn_norm"));
    const ValueId kept = keep_output_rows(mixed.value);
    x = keep_output_rows(x);
    x = graph.add(x, linear(kept, mixed.output, hidden, blocks.mixer_scale));
    if (blocks.feed_forward) x = graph.add(x, blocks.feed_forward(norm(x, blocks.second_norm)));
  });
  return with_head(norm(x, blocks.last_norm));
}

ValueId Layers::single_block_layers(const std::vector<int>& widths,
                                    const std::function<Mixed(ValueId)>& mixer,
                                    const std::function<ValueId(ValueId)>& feed_forward) {
  ValueId x = embed();
  each([&] {
    if (widths[index_] != 0) {
      x = keep_output_rows(x);
      x = graph.add(x, feed_forward(norm(x, "attn_norm")));
      return;
    }
    const Mixed mixed = mixer(norm(x, "attn_norm"));
    const ValueId kept = keep_output_rows(mixed.value);
    x = keep_output_rows(x);
    x = graph.add(x, linear(kept, mixed.output, hidden));
  });
  return x;
}

Body Layers::with_head(ValueId hidden_states) {
  const Tensor& embedding = tensor("token_embd.weight", {hidden, 0});
  const Tensor* head = optional("output.weight", {hidden, embedding.matrix.rows});
  return {hidden_states, head != nullptr ? head : &embedding};
}

ValueId lm_head(Reader& model, Builder& graph, ValueId x, const Body& body) {
  const ValueId logits = graph.linear(model.rotation().input(graph, x, *body.head), *body.head,
                                      nullptr, body.logit_scale);
  // An adapter calls the head "output" even where it is tied to the embedding.
  model.lora_sites().push_back({"output", x, logits, body.head->matrix.rows, 0, body.logit_scale});
  return logits;
}

}  // namespace onebit::models
