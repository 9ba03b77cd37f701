// Llama, Mistral, Mixtral, Ministral 3 and SmolLM3.

#include <cmath>

#include "models/blocks/experts.h"
#include "models/blocks/rope.h"
#include "models/blocks/transformer.h"

namespace onebit::models::llama {
namespace {

// Mistral is Llama with a sliding window, and Mixtral is Llama with experts.
Body llama_stack(Transformer& layers, const std::function<ValueId(ValueId)>& scale_queries) {
  layers.use_windows(0);
  std::optional<MixtureOfExperts> experts;
  if (layers.model.count_or_zero("expert_count", kMaxExperts) != 0) experts.emplace(layers);
  const auto attention = [&](ValueId x) {
    Transformer::Heads heads = layers.project(x);
    if (scale_queries) heads.queries = scale_queries(heads.queries);
    return layers.attend(heads);
  };
  return layers.stack({attention, [&](ValueId x) {
                         return experts ? experts->feed_forward(x) : layers.feed_forward(x);
                       }});
}

// Returns each row's attention temperature, a factor on its queries, as one column: 1 + beta ln(1 +
// floor(position / period)).
ValueId temperature(Builder& graph, int context, int period, double beta) {
  std::vector<float> factors(context);
  for (int first = 0, passed = 0; first < context; first += period, ++passed) {
    const auto factor = static_cast<float>(1 + beta * std::log1p(passed));
    std::fill_n(factors.begin() + first, std::min(period, context - first), factor);
  }
  return graph.embed(graph.constant(std::move(factors), context), Embed::Index::kPosition);
}

// Converters reorder the rows of the query and key matrices so that RoPE's pairs are interleaved.
Body build_llama(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kAdjacent);
  return llama_stack(layers, nullptr);
}

// Ministral 3 is Llama with YaRN, and with an attention temperature that scales the queries up at
// positions past its original context.
Body build_mistral3(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  const int head_size = model.count("attention.key_length", 1024, layers.hidden / layers.heads);
  RopeTable rope = read_rope(model, head_size, RopeTable::Pairing::kAdjacent);
  const double mscale = model.real("rope.scaling.yarn_log_multiplier").value_or(0);
  rope.magnitude /= static_cast<float>(1 + 0.1 * mscale * yarn_log_factor(model));
  layers.use_rope(std::move(rope));

  const double beta = model.real("attention.temperature_scale").value_or(0);
  const int period = original_context(model);
  if (beta == 0 || model.context() <= period) return llama_stack(layers, nullptr);
  if (model.context() > 1 << 22)
    model.refuse("context_length", "a temperature over more than 2^22 positions");
  const ValueId factors =
      graph.spread(temperature(graph, model.context(), period, beta), layers.heads * head_size);
  return llama_stack(layers, [&](ValueId queries) { return graph.multiply(factors, queries); });
}

// SmolLM3 is Llama with no RoPE in some layers: every fourth, unless the file lists them.
Body build_smollm3(Reader& model, Builder& graph) {
  Transformer layers(model, graph);
  layers.use_rope(RopeTable::Pairing::kAdjacent);
  const auto pattern = model.list("attention.rope_pattern", layers.count, 1);
  if (!pattern && model.has("attention.rope_pattern"))
    model.refuse("attention.rope_pattern", "a pattern that is not a list");
  const auto attention = [&](ValueId x) {
    const Transformer::Heads heads = layers.project(x);
    const bool has_rope = pattern ? (*pattern)[layers.index()] != 0 : (layers.index() + 1) % 4 != 0;
    return has_rope
               ? layers.attend(heads)
               : graph.attend(heads.queries, layers.store(heads.keys, heads.values), layers.scale);
  };
  return layers.stack({attention, [&](ValueId x) { return layers.feed_forward(x); }});
}

}  // namespace

Family family() {
  return {{{.name = "llama",
            .build = build_llama,
            .summary = "Llama, Mistral, Mixtral, SmolLM2, Falcon-E and Falcon3-1.58. Optional "
                       "biases, sliding window and experts",
            .real_model = "SmolLM2-135M-Instruct",
            .npu = {"llama3", {"llama3", "deepseek-r1"}},
            .matrix_order = matrix_order},
           {.name = "mistral3",
            .build = build_mistral3,
            .summary = "Ministral 3. YaRN, and attention temperature scaling",
            .matrix_order = matrix_order},
           {.name = "smollm3",
            .build = build_smollm3,
            .summary = "SmolLM3. Llama with some layers without RoPE",
            .matrix_order = matrix_order}},
          classes()};
}

}  // namespace onebit::models::llama
