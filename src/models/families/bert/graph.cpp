// Post-norm encoders. BERT, RoBERTa, XLM-R and DistilBERT have learned positions, and Nomic BERT
// has RoPE.

#include <cmath>

#include "base/fail.h"
#include "models/blocks/transformer.h"

namespace onebit::models::bert {
namespace {

class Bert {
 public:
  Bert(Reader& model, Builder& graph)
      : model_(model),
        graph_(graph),
        hidden_(model.count("embedding_length", 1 << 20)),
        heads_(model.count("attention.head_count", std::min(hidden_, 1024))),
        epsilon_(static_cast<float>(model.positive("attention.layer_norm_epsilon"))) {}

  ValueId embed(bool with_positions) {
    ValueId x = graph_.embed(model_.tensor("token_embd.weight", {hidden_, 0}));
    if (const Tensor* segments = model_.optional_tensor("token_types.weight", {hidden_, 0})) {
      x = graph_.add(x, graph_.embed(*segments, Embed::Index::kSegment));
    }
    if (!with_positions) return norm(x, "token_embd_norm");
    const Tensor& positions =
        model_.tensor("position_embd.weight", {hidden_, model_.count("context_length", 1 << 24)});
    return norm(graph_.add(x, graph_.embed(positions, Embed::Index::kPosition)), "token_embd_norm");
  }

  ValueId layer(ValueId x, int index, bool is_last) {
    const std::string block = fmt::format("blk.{}.", index);
    const int head_size = hidden_ / heads_;
    const ValueId queries = linear(x, block + "attn_q", heads_ * head_size);
    const ValueId keys = linear(x, block + "attn_k", heads_ * head_size);
    const CacheId cache =
        graph_.cache(keys, linear(x, block + "attn_v", heads_ * head_size), head_size);
    ValueId mixed =
        graph_.attend(queries, cache, static_cast<float>(1 / std::sqrt(head_size)), 0, false);
    if (is_last) {
      mixed = graph_.select_rows(mixed);
      x = graph_.select_rows(x);
    }
    x = norm(graph_.add(x, linear(mixed, block + "attn_output", hidden_)),
             block + "attn_output_norm");
    const ValueId up = linear(x, block + "ffn_up", model_.count("feed_forward_length", 1 << 20));
    const ValueId down = linear(graph_.activate(up, activation("hidden_activation", "gelu")),
                                block + "ffn_down", hidden_);
    return norm(graph_.add(x, down), block + "layer_output_norm");
  }

  // Returns a cross-encoder's score, which is read at the first token, or `x` without such a head.
  ValueId rank(ValueId x) {
    const Tensor* score = model_.optional_tensor("cls.output.weight", {hidden_, 0});
    if (score == nullptr) return x;
    if (score->matrix.rows != 1) {
      fail(ErrorCode::kUnsupported, "the model classifies into {} labels; a reranker has one",
           score->matrix.rows);
    }
    const Tensor* pooler = model_.optional_tensor("cls.weight", {hidden_, hidden_});
    if (pooler == nullptr) {
      fail(ErrorCode::kUnsupported,
           "the ranking head lacks its first layer (cls.weight), which llama.cpp's converter drops "
           "from BERT cross-encoders, so its scores would be wrong; use the model's safetensors");
    }
    x = graph_.linear(x, *pooler, model_.optional_tensor("cls.bias", {hidden_}));
    x = graph_.activate(x, activation("classifier.activation", "tanh"));
    return graph_.linear(x, *score, model_.optional_tensor("cls.output.bias", {1}));
  }

  ValueId norm(ValueId x, const std::string& name) {
    return graph_.layer_norm(x, model_.tensor(name + ".weight", {hidden_}),
                             &model_.tensor(name + ".bias", {hidden_}), epsilon_);
  }

 private:
  ValueId linear(ValueId x, const std::string& name, int rows) {
    const ValueId out = graph_.linear(x, model_.tensor(name + ".weight", {graph_.width(x), rows}),
                                      model_.optional_tensor(name + ".bias", {rows}));
    model_.lora_sites().push_back({name, x, out, rows});
    return out;
  }

  Activation activation(std::string_view key, const char* usual) {
    const std::string name = model_.string(key).value_or(usual);
    if (name == "gelu") return Activation::kGelu;
    if (name == "gelu_new" || name == "gelu_pytorch_tanh") return Activation::kGeluTanh;
    if (name == "tanh") return Activation::kTanh;
    if (name != "relu") model_.refuse(key, name);
    return Activation::kRelu;
  }

  Reader& model_;
  Builder& graph_;
  const int hidden_;
  const int heads_;
  const float epsilon_;
};

void refuse_causal(Reader& model) {
  if (model.flag("attention.causal", false))
    model.refuse("attention.causal", "a BERT that reads from left to right");
}

Body build_bert(Reader& model, Builder& graph) {
  // These keys only repeat what the tensors' shapes show.
  for (const char* key : {"attention.head_count_kv", "attention.key_length",
                          "attention.value_length", "classifier.output_labels"}) {
    model.ignore(key);
  }
  refuse_causal(model);
  Bert blocks(model, graph);
  const int layers = model.count("block_count", 1024);
  ValueId x = blocks.embed(true);
  for (int layer = 0; layer < layers; ++layer) {
    graph.set_layer(layer);
    x = blocks.layer(x, layer, layer == layers - 1);
  }
  graph.set_layer(kNone);
  return {blocks.rank(x), nullptr};
}

// BERT with RoPE in place of the table of positions, and a gated SiLU feed-forward block.
Body build_nomic_bert(Reader& model, Builder& graph) {
  refuse_causal(model);
  model.ignore("classifier.output_labels");  // a classifier's tensors would be refused
  Bert blocks(model, graph);
  Transformer layers(model, graph, "attention.layer_norm_epsilon");
  layers.use_rope(RopeTable::Pairing::kHalves);
  ValueId x = blocks.embed(false);
  layers.each([&] {
    const std::string block = fmt::format("blk.{}.", layers.index());
    const Transformer::Heads heads = layers.project(x);
    const ValueId queries = layers.rope(heads.queries);
    const CacheId cache = layers.store(layers.rope(heads.keys), heads.values);
    const ValueId mixed =
        layers.keep_output_rows(graph.attend(queries, cache, layers.scale, 0, false));
    x = layers.keep_output_rows(x);
    x = blocks.norm(graph.add(x, layers.linear(mixed, "attn_output", layers.hidden)),
                    block + "attn_output_norm");
    x = blocks.norm(graph.add(x, layers.feed_forward(x)), block + "layer_output_norm");
  });
  return {x, nullptr};
}

}  // namespace

Family family() {
  return {
      {{.name = "bert",
        .build = build_bert,
        .summary = "BERT, RoBERTa, XLM-R and DistilBERT: embedding models and rerankers",
        .references = "transformers, sentence-transformers",
        .real_model =
            "all-MiniLM-L6-v2, paraphrase-multilingual-MiniLM-L12-v2, ms-marco-MiniLM-L6-v2"},
       {.name = "nomic-bert",
        .build = build_nomic_bert,
        .summary = "nomic-embed-text v1 and v1.5. BERT with RoPE and a gated feed-forward block"}},
      classes()};
}

}  // namespace onebit::models::bert
