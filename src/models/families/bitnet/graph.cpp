// BitNet b1.58, which normalises the input of every matrix and so has two more norms in each layer.

#include "models/blocks/transformer.h"
#include "tokenizer/keys.h"

namespace onebit::models::bitnet {
namespace {

Body with_sub_norms(Reader& model, Builder& graph, Activation activation) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kHalves);
  const auto feed_forward = [&](ValueId x) {
    return layers.linear(layers.norm(layers.gate(x, activation), "ffn_sub_norm"), "ffn_down",
                         layers.hidden);
  };
  return layers.stack(
      {[&](ValueId x) { return layers.norm(layers.attend(layers.project(x)), "attn_sub_norm"); },
       feed_forward});
}

Body build_bitnet(Reader& model, Builder& graph) {
  return with_sub_norms(model, graph, Activation::kSilu);
}

// No published file names its activation, and the wrong one gives plausible, wrong text.
// Microsoft's model has squared ReLU. bitnet.cpp's converter gives the same architecture to
// 1bitLLM's SiLU models, which are told by Llama 2's SentencePiece vocabulary and RoPE base.
Body build_bitnet_b158(Reader& model, Builder& graph) {
  const bool is_1bitllm = model.metadata().string(tokenizer_key::kModel) == "llama" &&
                          model.positive("rope.freq_base", 1e4) == 1e4;
  return with_sub_norms(model, graph, is_1bitllm ? Activation::kSilu : Activation::kReluSquared);
}

}  // namespace

Family family() {
  using enum LayerVector::Width;
  const std::vector<LayerVector> vectors{{"attn_sub_norm.weight", kQueries},
                                         {"ffn_sub_norm.weight", kFeedForward},
                                         {"ffn_up.scale", kOne},
                                         {"ffn_down.scale", kOne}};
  return {{{.name = "bitnet",
            .build = build_bitnet,
            .summary = "1bitLLM's models. Sub-norms and SiLU; optional scale tensors",
            .layer_vectors = vectors},
           {.name = "bitnet-b1.58",
            .build = build_bitnet_b158,
            .summary = "Microsoft's 2B-4T. Sub-norms and squared ReLU",
            .references = "transformers",
            .layer_vectors = vectors},
           {.name = "bitnet-25",
            .build = build_bitnet_b158,
            .summary = "The name of bitnet-b1.58 in its first upload",
            .references = "transformers",
            .layer_vectors = vectors}},
          classes()};
}

}  // namespace onebit::models::bitnet
