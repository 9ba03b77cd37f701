// Imports BERT, RoBERTa, XLM-R, DistilBERT and Nomic BERT from transformers.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "models/import/blocks.h"
#include "tokenizer/keys.h"

namespace onebit::models::bert {
namespace {

constexpr int64_t kMeanPooling = 1;  // sentence-transformers' choice if there is no modules.json

// GGUF's names for a layer's modules.
constexpr std::array<const char*, 8> kLayerNames{"attn_q",      "attn_k",           "attn_v",
                                                 "attn_output", "attn_output_norm", "ffn_up",
                                                 "ffn_down",    "layer_output_norm"};

// The names that a transformers class gives its settings and modules. The defaults are BERT's.
struct Names {
  ShapeKeys shape{.epsilon = "layer_norm_eps",
                  .default_context = 512,
                  .default_epsilon = 1e-12,
                  .layer_norms = true};
  const char* heads = "num_attention_heads";
  const char* ffn = "intermediate_size";
  const char* activation = "hidden_act";
  std::string layers = "encoder.layer.";
  // A layer's modules, in the order of kLayerNames.
  std::array<const char*, 8> modules{"attention.self.query",
                                     "attention.self.key",
                                     "attention.self.value",
                                     "attention.output.dense",
                                     "attention.output.LayerNorm",
                                     "intermediate.dense",
                                     "output.dense",
                                     "output.LayerNorm"};
  // The two layers of the ranking head. Without a name, the first is the base model's pooler.
  std::string pooler;
  std::string scorer = "classifier";
  std::string pooler_activation;  // empty for tanh
};

void import_module(Importer& in, const std::string& from, const std::string& to,
                   const Shape& shape) {
  in.copy(from + ".weight", to + ".weight", shape);
  in.copy(from + ".bias", to + ".bias", {shape[0]});
}

void import_segments(Importer& in) {
  const int64_t segments = in.rows_of("token_type_embeddings.weight");
  in.config().metadata.set(tokenizer_key::kSegmentCount,
                           MetaValue::u32(std::max<int64_t>(segments, 1)));
  if (segments > 0)
    in.copy("token_type_embeddings.weight", "token_types.weight", {segments, in.hidden});
}

void import_embeddings(Importer& in, int64_t first_position) {
  const Config& config = in.config();
  in.enter(in.root() + "embeddings.", "");
  in.copy("word_embeddings.weight", "token_embd.weight", {config.vocabulary, in.hidden});
  const SourceTensor positions =
      in.take("position_embeddings.weight", {first_position + config.context, in.hidden});
  in.put("position_embd.weight", row_range(positions, first_position, config.context));
  import_segments(in);
  import_module(in, "LayerNorm", "token_embd_norm", {in.hidden});
  in.drop("position_ids");
  in.drop("token_type_ids");
}

void import_heads(Importer& in, const Names& names) {
  constexpr int64_t kRankPooling = 4;
  in.enter("", "");
  if (const int64_t labels = in.rows_of(names.scorer + ".weight"); labels > 0) {
    if (labels != 1) {
      fail(ErrorCode::kUnsupported, "the model classifies into {} labels; a reranker has one",
           labels);
    }
    import_module(in, names.pooler.empty() ? in.root() + "pooler.dense" : names.pooler, "cls",
                  {in.hidden, in.hidden});
    import_module(in, names.scorer, "cls.output", {1, in.hidden});
    if (!names.pooler_activation.empty())
      in.config().set("classifier.activation", MetaValue::string(names.pooler_activation));
    in.config().set_count("pooling_type", kRankPooling);
  }
  // Embeddings use neither the pooler nor the heads of pre-training.
  in.drop(in.root() + "pooler.");
  for (const char* head : {"cls.", "lm_head.", "vocab_"}) in.drop(head);
}

// `first_position` is the row of the position table that the first token uses.
TensorImport read_encoder(const Section& top, Config& config, const Names& names,
                          int64_t first_position = 0) {
  read_shape(top, config, names.shape);
  if (config.context <= first_position) top.invalid(names.shape.context, "over pad_token_id + 1");
  config.context = config.set_count("context_length", config.context - first_position);
  top.only("position_embedding_type", R"("absolute")");
  top.only("is_decoder", "false");
  top.flag("is_causal");  // only marks the key as read: encoders ignore it
  const std::string activation = top.text(names.activation, "gelu");
  if (activation == "relu" || activation == "gelu_new" || activation == "gelu_pytorch_tanh") {
    config.set("hidden_activation", MetaValue::string(activation));
  } else if (activation != "gelu") {
    top.refuse(names.activation);
  }
  config.set("attention.causal", MetaValue::boolean(false));
  config.set_count("attention.head_count", top.size(names.heads));
  config.set_count("pooling_type", kMeanPooling);
  const int64_t ffn = config.set_count("feed_forward_length", top.size(names.ffn));
  return [=](Importer& in) {
    import_embeddings(in, first_position);
    const Shape square{in.hidden, in.hidden};
    const Shape norm{in.hidden};
    const Shape shapes[] = {square, square,           square,           square,
                            norm,   {ffn, in.hidden}, {in.hidden, ffn}, norm};
    for (int64_t layer = 0; layer < in.config().layers; ++layer) {
      in.enter(fmt::format("{}{}{}.", in.root(), names.layers, layer),
               fmt::format("blk.{}.", layer));
      for (size_t i = 0; i < kLayerNames.size(); ++i)
        import_module(in, names.modules[i], kLayerNames[i], shapes[i]);
    }
    import_heads(in, names);
  };
}

TensorImport read_bert(const Section& top, Config& config) { return read_encoder(top, config, {}); }

TensorImport read_roberta(const Section& top, Config& config) {
  return read_encoder(top, config, {.pooler = "classifier.dense", .scorer = "classifier.out_proj"},
                      top.size_or_zero("pad_token_id") + 1);
}

TensorImport read_distilbert(const Section& top, Config& config) {
  Names names{
      .heads = "n_heads",
      .ffn = "hidden_dim",
      .activation = "activation",
      .layers = "transformer.layer.",
      .modules = {"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin",
                  "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"},
      .pooler = "pre_classifier",
      .pooler_activation = "relu"};
  names.shape.layers = "n_layers";
  names.shape.hidden = "dim";
  return read_encoder(top, config, names);
}

void import_nomic_bert(Importer& in, int64_t ffn) {
  in.enter(in.root() + "embeddings.", "");
  in.copy("word_embeddings.weight", "token_embd.weight", {in.config().vocabulary, in.hidden});
  import_segments(in);
  in.enter(in.root(), "");
  import_module(in, "emb_ln", "token_embd_norm", {in.hidden});
  for (int64_t layer = 0; layer < in.config().layers; ++layer) {
    in.enter(fmt::format("{}encoder.layers.{}.", in.root(), layer), fmt::format("blk.{}.", layer));
    in.linear("attn.Wqkv", "attn_qkv", {3 * in.hidden, in.hidden});
    in.linear("attn.out_proj", "attn_output", {in.hidden, in.hidden});
    import_module(in, "norm1", "attn_output_norm", {in.hidden});
    in.linear("mlp.fc12", "ffn_gate", {ffn, in.hidden});
    in.linear("mlp.fc11", "ffn_up", {ffn, in.hidden});
    in.linear("mlp.fc2", "ffn_down", {in.hidden, ffn});
    import_module(in, "norm2", "layer_output_norm", {in.hidden});
  }
  in.enter("", "");
  in.drop("cls.");  // the head of pre-training
}

// Nomic's own code names the settings as GPT-2 does, and has more of them than transformers' class.
// Its dynamic RoPE scaling starts past max_trained_positions, which is taken as the context.
TensorImport read_nomic_bert(const Section& top, Config& config) {
  read_shape(top, config,
             {.layers = either_key(top, "n_layer", "num_hidden_layers"),
              .hidden = either_key(top, "n_embd", "hidden_size"),
              .context = either_key(top, "max_trained_positions", "max_position_embeddings"),
              .epsilon = either_key(top, "layer_norm_epsilon", "layer_norm_eps"),
              .default_epsilon = 1e-12,
              .layer_norms = true});
  require_silu(top);
  top.only("activation_function", R"("swiglu")");
  top.only("rotary_emb_fraction", "1");
  top.only("rotary_emb_scale_base", "null");
  top.only("moe_every_n_layers", "0");
  top.only("scale_attn_weights", "true");
  for (const char* key : {"causal", "prenorm", "parallel_block", "use_rms_norm",
                          "rotary_emb_interleaved", "scale_attn_by_inverse_layer_idx"}) {
    top.only(key, "false");
  }
  top.flag("is_causal");  // only marks the key as read: encoders ignore it
  config.set("attention.causal", MetaValue::boolean(false));
  config.set_count("pooling_type", kMeanPooling);
  const int64_t heads = config.set_count(
      "attention.head_count", top.size(either_key(top, "n_head", "num_attention_heads")));
  const Section rope = rope_section(top);
  read_rope(top, rope, config, config.hidden / heads);
  if (!rope.has("rope_theta") && top.has("rotary_emb_base"))
    config.set_real("rope.freq_base", top.positive("rotary_emb_base"));
  const int64_t ffn = config.set_count("feed_forward_length",
                                       top.size(either_key(top, "n_inner", "intermediate_size")));
  return [=](Importer& in) { import_nomic_bert(in, ffn); };
}

}  // namespace

std::vector<ModelClass> classes() {
  constexpr std::string_view kRoberta = R"({"pad_token_id": 1})";
  return {{"BertModel", "bert", "bert", read_bert, "{}", "bert.", true},
          {"RobertaModel", "roberta", "bert", read_roberta, kRoberta, "roberta.", true},
          {"XLMRobertaModel", "xlm-roberta", "bert", read_roberta, kRoberta, "roberta.", true},
          {"CamembertModel", "camembert", "bert", read_roberta, kRoberta, "roberta.", true},
          {"DistilBertModel", "distilbert", "bert", read_distilbert, "{}", "distilbert.", true},
          {"NomicBertModel", "nomic_bert", "nomic-bert", read_nomic_bert, R"({"rope_theta": 1000})",
           "nomic_bert.", true}};
}

}  // namespace onebit::models::bert
