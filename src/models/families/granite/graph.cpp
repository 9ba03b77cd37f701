#include <cmath>
#include "models/blocks/dense.h"

namespace onebit::models {
namespace {

// Llama, with a factor on the embedding, one on all that joins the residual stream, and a divisor
// of the logits. The arguments are what they are if the file does not say.
Body scaled_llama(Dense& dense, double embedding, double residual, double divisor) {
  const auto read = [&](std::string_view key, double fallback) {
    return static_cast<float>(dense.model.positive(key, fallback));
  };
  const float factor = read("residual_scale", residual);
  Body body = dense.stack(
      {.mixer = [&](ValueId x) { return dense.attend(dense.project(x)); },
       .feed_forward = [&](ValueId x) { return dense.feed_forward(x, Activation::kSilu, factor); },
       .embedding_scale = read("embedding_scale", embedding),
       .mixer_scale = factor});
  body.logit_scale = 1 / read("logit_scale", divisor);
  return body;
}

}  // namespace

Body granite(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  if (!model.flag("rope.scaling.finetuned", true))
    model.refuse("rope.scaling.finetuned", "attention without RoPE");
  dense.use_rope(RopeTable::Pairing::kAdjacent);
  // Granite 4's dense models carry the keys of its hybrids.
  for (const char* key : {"ssm.conv_kernel", "ssm.state_size", "ssm.group_count", "ssm.inner_size",
                          "ssm.time_step_rank", "expert_shared_feed_forward_length"}) {
    model.ignore(key);
  }
  return scaled_llama(dense, 1, 1, 1);
}

// The first files have none of the three keys.
Body minicpm(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kAdjacent);
  return scaled_llama(dense, 12, 1.4 / std::sqrt(dense.count), dense.hidden / 256.0);
}

}  // namespace onebit::models
