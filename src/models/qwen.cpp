#include "models/dense.h"
#include "models/families.h"

namespace onebit::models {

Body qwen2(Reader& model, Builder& graph) {
  Dense dense(model, graph, RopeTable::Pairing::kHalves);
  return dense.stack([&](ValueId x) { return dense.attend(dense.project(x)); },
                     [&](ValueId x) { return dense.gate(x, Activation::kSilu); });
}

Body qwen3(Reader& model, Builder& graph) {
  Dense dense(model, graph, RopeTable::Pairing::kHalves);
  const auto attention = [&](ValueId x) {
    Dense::Heads heads = dense.project(x);
    heads.queries = dense.head_norm(heads.queries, "attn_q_norm");
    heads.keys = dense.head_norm(heads.keys, "attn_k_norm");
    return dense.attend(heads);
  };
  return dense.stack(attention, [&](ValueId x) { return dense.gate(x, Activation::kSilu); });
}

}  // namespace onebit::models
