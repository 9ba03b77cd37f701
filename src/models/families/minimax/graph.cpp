// MiniMax M2.

#include "models/blocks/experts.h"
#include "models/blocks/transformer.h"

namespace onebit::models::minimax {
namespace {

// The norms of Q and K each span all heads.
Body build_minimax_m2(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kHalves);
  MixtureOfExperts experts(layers, {.scoring = Routing::Scoring::kSigmoid});
  const auto attention = [&](ValueId x) {
    const Transformer::Heads heads = layers.project(x);
    return layers.attend({layers.norm(heads.queries, "attn_q_norm"),
                          layers.norm(heads.keys, "attn_k_norm"), heads.values});
  };
  return layers.stack({attention, [&](ValueId x) { return experts.feed_forward(x); }});
}

}  // namespace

Family family() {
  return {{{.name = "minimax-m2",
            .build = build_minimax_m2,
            .summary =
                "MiniMax M2. Experts chosen by sigmoid; one norm over all heads of Q, and of K"}},
          classes()};
}

}  // namespace onebit::models::minimax
