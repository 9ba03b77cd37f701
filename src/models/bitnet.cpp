#include "models/dense.h"
#include "models/families.h"

namespace onebit::models {
namespace {

// BitNet normalises the input of every matrix, so it has two more norms a layer.
Body with_sub_norms(Reader& model, Builder& graph, Activation activation) {
  Dense dense(model, graph, RopeTable::Pairing::kHalves);
  return dense.stack([&](ValueId x) { return dense.norm(dense.attend(dense.project(x)), "attn_sub_norm"); },
                     [&](ValueId x) { return dense.norm(dense.gate(x, activation), "ffn_sub_norm"); });
}

}  // namespace

Body bitnet(Reader& model, Builder& graph) { return with_sub_norms(model, graph, Activation::kSilu); }

// The published file names no activation. SiLU would give plausible, wrong text.
Body bitnet_b158(Reader& model, Builder& graph) { return with_sub_norms(model, graph, Activation::kReluSquared); }

}  // namespace onebit::models
