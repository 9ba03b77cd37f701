#include "models/blocks/dense.h"
#include "models/blocks/experts.h"

namespace onebit::models {

Body qwen2(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  return dense.stack({[&](ValueId x) { return dense.attend(dense.project(x)); },
                      [&](ValueId x) { return dense.feed_forward(x); }});
}

Body qwen3(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  return dense.stack({[&](ValueId x) { return dense.attend(dense.norm_heads(dense.project(x))); },
                      [&](ValueId x) { return dense.feed_forward(x); }});
}

Body qwen3moe(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kHalves);
  Mixture mixture(dense);
  model.ignore("expert_shared_feed_forward_length");  // 0 in some files; a shared expert's tensors
                                                      // would be refused
  return dense.stack({[&](ValueId x) { return dense.attend(dense.norm_heads(dense.project(x))); },
                      [&](ValueId x) { return mixture.feed_forward(x); }});
}

}  // namespace onebit::models
