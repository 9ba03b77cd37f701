// Qwen2, Qwen3, Qwen3-MoE, and the text models of Qwen-VL.

#include "models/blocks/experts.h"
#include "models/blocks/transformer.h"
#include "quant/decode.h"

namespace onebit::models::qwen {
namespace {

// Qwen's configs carry a sliding window that no layer uses, so it applies only if the file also
// says which layers have it. A nonzero window without that pattern is refused as an unread key.
void use_rope_and_windows(Transformer& layers) {
  layers.use_rope(RopeTable::Pairing::kHalves);
  if (layers.model.has("attention.sliding_window_pattern")) layers.use_windows(0);
}

Body build_qwen2(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  use_rope_and_windows(layers);
  return layers.stack({[&](ValueId x) { return layers.attend(layers.project(x)); },
                       [&](ValueId x) { return layers.feed_forward(x); }});
}

// Qwen3-Reranker's classifier repeats the LM head's rows for "yes" and "no". Returns their
// difference, which gives the logit of "yes" between the two, or null for any other model.
const Tensor* ranking_head(Transformer& layers) {
  layers.model.ignore("classifier.output_labels");
  const Tensor* both = layers.optional("cls.output.weight", {layers.hidden, 0});
  const MetaValue::Strings* labels =
      layers.model.metadata().strings("qwen3.classifier.output_labels");
  if (both == nullptr || both->matrix.rows != 2 || labels == nullptr ||
      *labels != MetaValue::Strings{"yes", "no"}) {
    return nullptr;
  }
  std::vector<float> weights = decode_matrix(both->matrix);
  for (int i = 0; i < layers.hidden; ++i) weights[i] -= weights[layers.hidden + i];
  weights.resize(layers.hidden);
  return &layers.graph.constant(std::move(weights));
}

Body build_qwen3(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  use_rope_and_windows(layers);
  Body body =
      layers.stack({[&](ValueId x) { return layers.attend(layers.norm_heads(layers.project(x))); },
                    [&](ValueId x) { return layers.feed_forward(x); }});
  body.ranking_head = ranking_head(layers);
  return body;
}

Body build_qwen3moe(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  use_rope_and_windows(layers);
  MixtureOfExperts experts(layers);
  // Some files give this key as 0. If a file had a shared expert, its tensors would be refused.
  model.ignore("expert_shared_feed_forward_length");
  const auto feed_forward = [&](ValueId x) {
    return layers.has("ffn_gate.weight") ? layers.feed_forward(x) : experts.feed_forward(x);
  };
  return layers.stack(
      {[&](ValueId x) { return layers.attend(layers.norm_heads(layers.project(x))); },
       feed_forward});
}

// For text, M-RoPE equals plain RoPE and DeepStack adds nothing. models/vision reads their keys.
template <Body (*kBuild)(Reader&, Builder&)>
Body with_vision_keys(Reader& model, Builder& graph) {
  model.ignore("rope.dimension_sections");
  model.ignore("n_deepstack_layers");
  return kBuild(model, graph);
}

}  // namespace

Family family() {
  using enum LayerVector::Width;
  return {{{.name = "qwen2",
            .build = build_qwen2,
            .summary = "Qwen2 and 2.5. Biases on Q, K and V",
            .layer_vectors = {{"attn_q.bias", kQueries},
                              {"attn_k.bias", kKeys},
                              {"attn_v.bias", kKeys}},
            .npu = {"qwen2", {"qwen2"}}},
           {.name = "qwen3",
            .build = build_qwen3,
            .summary = "Qwen3, Qwen3-Embedding and Reranker; Bonsai 1.7B, 4B and 8B. A norm on "
                       "each Q and K head",
            .layer_vectors = {{"attn_q_norm.weight", kHead}, {"attn_k_norm.weight", kHead}},
            .npu = {"qwen3-it", {"qwen3", "qwen3-it", "qwen3-tk", "deepseek-r1-0528"}}},
           {.name = "qwen3moe",
            .build = build_qwen3moe,
            .summary = "Qwen3-Coder-30B-A3B. qwen3 with experts"},
           {.name = "qwen2vl",
            .build = with_vision_keys<build_qwen2>,
            .summary = "Qwen2-VL and 2.5-VL. qwen2 with M-RoPE",
            .references = "transformers"},
           {.name = "qwen3vl",
            .build = with_vision_keys<build_qwen3>,
            .summary = "Qwen3-VL. qwen3 with M-RoPE and DeepStack",
            .references = "transformers"}},
          classes()};
}

}  // namespace onebit::models::qwen
