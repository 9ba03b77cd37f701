#include <cmath>
#include "models/blocks/dense.h"
#include "models/blocks/experts.h"
#include "models/blocks/rope.h"

namespace onebit::models {
namespace {

// Mistral is this with a window, and Mixtral with experts.
Body llama_stack(Dense& dense, const std::function<ValueId(ValueId)>& scale_queries) {
  dense.use_windows(0);
  std::optional<Mixture> mixture;
  if (dense.model.count_or_zero("expert_count", kMaxExperts) != 0) mixture.emplace(dense);
  const auto attention = [&](ValueId x) {
    Dense::Heads heads = dense.project(x);
    if (scale_queries) heads.queries = scale_queries(heads.queries);
    return dense.attend(heads);
  };
  return dense.stack({attention, [&](ValueId x) {
                        return mixture ? mixture->feed_forward(x) : dense.feed_forward(x);
                      }});
}

// One column: 1 + beta ln(1 + position / period), in whole periods.
ValueId temperature(Builder& graph, int context, int period, double beta) {
  std::vector<float> factors(context);
  for (int first = 0, passed = 0; first < context; first += period, ++passed) {
    const auto factor = static_cast<float>(1 + beta * std::log1p(passed));
    std::fill_n(factors.begin() + first, std::min(period, context - first), factor);
  }
  return graph.embed(graph.constant(std::move(factors), context), Embed::Index::kPosition);
}

}  // namespace

// Converters reorder the rows of the query and key matrices so that RoPE turns adjacent pairs.
Body llama(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  dense.use_rope(RopeTable::Pairing::kAdjacent);
  return llama_stack(dense, nullptr);
}

// Ministral 3 sharpens attention past its original context.
Body mistral3(Reader& model, Builder& graph) {
  Dense dense(model, graph);
  const int head_size = model.count("attention.key_length", 1024, dense.hidden / dense.heads);
  RopeTable rope = read_rope(model, head_size, RopeTable::Pairing::kAdjacent);
  const double damping = model.real("rope.scaling.yarn_log_multiplier").value_or(0);
  rope.magnitude /= static_cast<float>(1 + 0.1 * damping * yarn_logarithm(model));
  dense.use_rope(std::move(rope));

  const double beta = model.real("attention.temperature_scale").value_or(0);
  const int period = original_context(model);
  if (beta == 0 || model.context() <= period) return llama_stack(dense, nullptr);
  if (model.context() > 1 << 22)
    model.refuse("context_length", "a temperature over more than 2^22 positions");
  const ValueId factors =
      graph.spread(temperature(graph, model.context(), period, beta), dense.heads * head_size);
  return llama_stack(dense, [&](ValueId queries) { return graph.multiply(factors, queries); });
}

}  // namespace onebit::models
