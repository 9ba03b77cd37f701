// Checks a device against the CPU reference on the ops of hybrid, mixture-of-experts,
// sliding-window and encoder models.

#include "gate/trial.h"

namespace onebit::gate {
namespace {

constexpr double kFloatError = 1e-4;
constexpr int kTokens = 97;

// A graph builder that also creates random inputs and weights, and keeps them alive.
class TestGraph : public Builder {
 public:
  explicit TestGraph(Trial& trial) : trial_(trial) {}

  ValueId input(int width, float typical = 1) {
    return embed(keep(trial_.activations(kTokens, width, 0, typical)));
  }
  const Tensor& matrix(Type type, int rows, int columns) {
    return keep(trial_.weights.matrix("matrix", type, rows, columns));
  }
  const Tensor& vector(int size, float least = 0.5F, float most = 1.5F) {
    return keep(trial_.weights.vector("vector", size, least, most));
  }

  void compare(ValueId out, const std::vector<int>& lengths, const std::vector<int>& chunks,
               double tolerance, const std::vector<Pattern>& patterns = {{}}) {
    const Program program = finish(select_rows(out));
    const auto texts = random_texts(trial_.weights.random(), lengths, kTokens);
    for (const Pattern& pattern : patterns) {
      trial_.compare(
          program, texts, chunks,
          pattern.cache_types == KvCacheTypes{} ? tolerance : cache_error(pattern.cache_types),
          pattern);
    }
  }

 private:
  const Tensor& keep(Tensor tensor) { return tensors_.emplace_back(std::move(tensor)); }

  Trial& trial_;
  std::deque<Tensor> tensors_;
};

std::vector<float> random_signs(std::mt19937& random, int count) {
  std::vector<float> signs(count);
  for (float& sign : signs) sign = random() % 2 == 0 ? 1 : -1;
  return signs;
}

}  // namespace

void small_ops(Trial& trial) {
  for (int kind = 0; kind <= static_cast<int>(Activation::kIdentity); ++kind) {
    const auto activation = static_cast<Activation>(kind);
    trial.subject = fmt::format("activation {}", kind);
    TestGraph graph(trial);
    const ValueId alone = graph.activate(graph.input(301, 3), activation, 0.7F, 1.3F);
    const ValueId gated = graph.gated(graph.input(301, 0.1F), graph.input(301), activation);
    graph.compare(graph.join(alone, gated), {20, 3}, {1, 20}, kFloatError);

    TestGraph fused(trial);
    const ValueId x = fused.input(256);
    const ValueId gate = fused.linear(x, fused.matrix(Type::kF16, 96, 256));
    const ValueId inner =
        fused.gated(gate, fused.linear(x, fused.matrix(Type::kF16, 96, 256)), activation);
    fused.compare(fused.activate(fused.linear(inner, fused.matrix(Type::kF16, 70, 96)), activation),
                  {20, 3}, {1, 20}, kMatmulError);
  }
  trial.subject = "layer norm, affine and gather";
  TestGraph graph(trial);
  const ValueId placed =
      graph.add(graph.embed(graph.matrix(Type::kF32, 50, 390), Embed::Index::kPosition),
                graph.embed(graph.matrix(Type::kF16, 2, 390), Embed::Index::kSegment));
  const ValueId shifted =
      graph.affine(graph.add(graph.input(390, 0.1F), placed), nullptr, &graph.vector(390));
  const ValueId normed =
      graph.layer_norm(shifted, graph.vector(390), &graph.vector(390, -1, 1), 1e-5F);
  const ValueId scaled = graph.affine(graph.layer_norm(normed, graph.vector(390), nullptr, 1e-5F),
                                      &graph.vector(390), nullptr);
  graph.compare(
      graph.join(graph.slice(scaled, 7, 101, 3), graph.spread(graph.slice(normed, 5, 6), 5), 3),
      {50, 3}, {1, 50}, kFloatError);
}

void rotations(Trial& trial) {
  for (const int block : {4, 32, 512, 1024, 4096}) {
    for (const bool inverse : {false, true}) {
      trial.subject = fmt::format("blocks of {}{}", block, inverse ? ", inverse" : "");
      TestGraph graph(trial);
      const int width = block * (block < 4096 ? 3 : 1);
      const Tensor* signs =
          block == 32 ? nullptr : &graph.constant(random_signs(trial.weights.random(), width));
      graph.compare(graph.rotate(graph.input(width), signs, block, inverse), {9, 2}, {1, 9},
                    kFloatError);
    }
    if (block < 512) continue;
    trial.subject = fmt::format("a matmul after blocks of {}", block);
    TestGraph graph(trial);
    const int width = std::max(3072, block);
    const ValueId normed = graph.norm(graph.input(width), graph.vector(width), 1e-6F);
    const ValueId rotated =
        graph.rotate(normed, &graph.constant(random_signs(trial.weights.random(), width)), block);
    graph.compare(graph.linear(rotated, graph.matrix(Type::kQ2_0, 80, width)), {9, 2}, {1, 9},
                  kMatmulError, {{}, {.sequences = 1}});
  }
}

void head_matmuls(Trial& trial) {
  for (const Type type :
       {Type::kF32, Type::kF16, Type::kQ8_0, Type::kQ5_0, Type::kQ4_K, Type::kQ1_0}) {
    for (const auto& [rows, least_columns] : {std::pair{24, 32}, {200, 192}}) {
      const int columns = round_up(least_columns, type_info(type).block_weights);
      trial.subject = fmt::format("{} {} x {}", type_info(type).name, rows, columns);
      TestGraph graph(trial);
      graph.compare(
          graph.head_linear(graph.input(3 * columns), graph.matrix(type, 3 * rows, columns), 3),
          {40, 2}, {1, 40}, kMatmulError);
    }
  }
}

void routing(Trial& trial) {
  using enum Routing::Scoring;
  int variant = 0;
  for (const auto& [count, rule] : {std::pair{128, Routing{8}},
                                    {17, {1, kSoftmax, false}},
                                    {64, {4, kSigmoid, true, 1.8F}},
                                    {256, {8, kSigmoid, true, 2.5F, 8, 4}},
                                    {160, {6, kSoftmax, false, 16, 8, 3, 1}},
                                    {512, {10}}}) {
    trial.subject = fmt::format("{} of {}", rule.used, count);
    TestGraph graph(trial);
    const Tensor* bias = variant % 2 == 1 ? &graph.vector(count, 0, 0.1F) : nullptr;
    const ValueId routes = graph.route(graph.input(count), rule, bias,
                                       variant++ % 3 == 2 ? &graph.vector(count) : nullptr);
    // The expert ids are scaled down, or they would hide errors in the routing weights.
    graph.compare(graph.join(graph.scale(graph.slice(routes, 0, rule.used), 0.01F),
                             graph.slice(routes, rule.used, rule.used)),
                  {40, 2}, {1, 40}, kFloatError);
  }
}

void experts(Trial& trial) {
  int variant = 0;
  for (const TypeInfo& info : all_types()) {
    const bool joined = variant % 3 == 1;
    const bool skips = variant % 4 == 2;  // the router has one more output than there are experts
    const Activation activation = variant++ % 2 == 0 ? Activation::kSilu : Activation::kGeluTanh;
    const int inner = round_up(96, info.block_weights);
    trial.subject =
        fmt::format("{}{}{}", info.name, joined ? ", joined" : "", skips ? ", with skips" : "");
    TestGraph graph(trial);
    const ValueId routes = graph.route(graph.input(skips ? 6 : 5), {3});
    const ValueId out = graph.experts(graph.input(256), routes,
                                      graph.matrix(info.type, 5 * inner * (joined ? 2 : 1), 256),
                                      joined ? nullptr : &graph.matrix(info.type, 5 * inner, 256),
                                      graph.matrix(info.type, 5 * 256, inner), 5, activation);
    graph.compare(out, {info.type == Type::kQ4_K ? 300 : 12, 2}, {1, 300}, kModelError);
  }
  trial.subject = "mixed types";
  TestGraph graph(trial);
  const ValueId routes = graph.route(graph.input(40), {8});
  graph.compare(graph.experts(graph.input(256), routes, graph.matrix(Type::kQ4_K, 40 * 64, 256),
                              &graph.matrix(Type::kQ6_K, 40 * 64, 256),
                              graph.matrix(Type::kQ8_0, 40 * 256, 64), 40, Activation::kSilu),
                {40, 2}, {1, 3, 40}, kModelError, {{}, {.sequences = 1}});
}

void recurrences(Trial& trial) {
  const std::vector<Pattern> patterns{{}, {.draft_tokens = 2}};
  const std::vector<int> lengths{90, 1, 7};
  for (const int taps : {2, 3, 4}) {
    trial.subject = fmt::format("a convolution of {} taps", taps);
    TestGraph graph(trial);
    const ValueId out = graph.convolve(graph.input(600), graph.matrix(Type::kF32, 600, taps),
                                       taps == 4 ? nullptr : &graph.vector(600, -1, 1),
                                       taps == 3 ? Activation::kIdentity : Activation::kSilu);
    graph.compare(out, lengths, {1, 2, 90}, kFloatError, patterns);
  }
  for (const DeltaShape& shape :
       {DeltaShape{1, 3, 128, 128, 1e-6F}, {2, 4, 16, 24, 1e-6F}, {2, 2, 64, 32, 1e-6F}}) {
    trial.subject = fmt::format("a delta net of {} x {}", shape.key_size, shape.value_size);
    TestGraph graph(trial);
    const int heads = shape.value_heads;
    const ValueId qkv =
        graph.input(2 * shape.key_heads * shape.key_size + heads * shape.value_size);
    const ValueId alpha = graph.input(heads);
    const ValueId out =
        graph.gated_delta(qkv, alpha, graph.input(heads), graph.vector(heads, -0.5F, -0.01F),
                          graph.vector(heads, -1, 1), shape);
    graph.compare(out, lengths, {1, 5, 90}, kFp16Error, patterns);
  }
  for (const ScanShape& shape : {ScanShape{150, 1, 1, 16}, {4, 64, 2, 128, 0.3F}, {6, 20, 1, 24}}) {
    trial.subject = fmt::format("a scan of {} heads of {}", shape.heads, shape.head_size);
    TestGraph graph(trial);
    const bool mamba1 = shape.head_size == 1;
    const ValueId x = graph.input(shape.heads * shape.head_size);
    const ValueId step = graph.input(shape.heads);
    const ValueId b = graph.input(shape.groups * shape.state_size);
    const ValueId out = graph.scan(
        x, step, b, graph.input(shape.groups * shape.state_size),
        graph.vector(shape.heads * (mamba1 ? shape.state_size : 1), -1, -0.01F),
        mamba1 ? nullptr : &graph.vector(shape.heads, -1, 1), graph.vector(shape.heads), shape);
    graph.compare(out, lengths, {1, 5, 90}, kFloatError, patterns);
  }
}

void attention_kinds(Trial& trial) {
  struct Kind {
    int heads, kv_heads, size, window, latent;
    float soft_cap;
    bool causal = true;
  };
  for (const Kind& kind : {Kind{4, 2, 64, 45, 0, 0},
                           {2, 1, 256, 64, 0, 2},
                           {4, 1, 128, 300, 0, 0},
                           {3, 3, 96, 5, 0, 0},
                           {4, 2, 128, 0, 0, 3},
                           {2, 1, 512, 0, 0, 0},
                           {2, 2, 160, 0, 0, 0},
                           {10, 1, 576, 0, 512, 0},
                           {3, 1, 48, 0, 32, 0},
                           {6, 6, 32, 0, 0, 0, false},
                           {2, 2, 64, 0, 0, 0, false}}) {
    trial.subject = fmt::format("{}/{} heads of {}, window {}, latent {}, cap {}{}", kind.heads,
                                kind.kv_heads, kind.size, kind.window, kind.latent, kind.soft_cap,
                                kind.causal ? "" : ", bidirectional");
    TestGraph graph(trial);
    const ValueId queries = graph.input(kind.heads * kind.size);
    const ValueId later_queries = graph.input(kind.heads * kind.size);
    const ValueId keys = graph.input(kind.kv_heads * kind.size);
    const CacheId cache =
        kind.latent != 0
            ? graph.latent_cache(keys, kind.latent)
            : graph.cache(keys, graph.input(kind.kv_heads * kind.size), kind.size, kind.window);
    const float scale = 1.5F / std::sqrt(static_cast<float>(kind.size));
    ValueId out = graph.attend(queries, cache, scale, kind.soft_cap, kind.causal);
    if (kind.soft_cap != 0)
      out = graph.add(out,
                      // A second layer that shares the KV cache.
                      graph.attend(later_queries, cache, scale));
    graph.compare(out, {kind.window == 300 ? 900 : 150, 1, 3, 33},
                  kind.causal ? std::vector{1, 70, 2000} : std::vector{2000}, kFp16Error,
                  {{}, {.cache_types = kQ8Cache}, {.cache_types = kQ4Cache}});
  }
}

Program hybrid_program(RandomWeights& weights, std::deque<Tensor>& tensors, Type type) {
  constexpr int kHidden = 256;
  Builder graph;
  const auto matrix = [&](int rows, int columns, Type of) -> const Tensor& {
    return tensors.emplace_back(weights.matrix("matrix", of, rows, columns));
  };
  const auto vector = [&](int size, float least = 0.5F, float most = 1.5F) -> const Tensor& {
    return tensors.emplace_back(weights.vector("vector", size, least, most));
  };
  const auto linear = [&](ValueId in, int rows) {
    return graph.linear(in, matrix(rows, graph.width(in), type));
  };
  const auto norm = [&](ValueId in, int size = 256) { return graph.norm(in, vector(size), 1e-6F); };
  const Tensor& signs = graph.constant(random_signs(weights.random(), kHidden));
  const auto rotate = [&](ValueId in) { return graph.rotate(in, &signs, 128); };

  const ValueId embedded = graph.rotate(
      graph.embed(tensors.emplace_back(weights.matrix("table", type, 259, kHidden, 16))), &signs,
      128, true);
  const ValueId normed = norm(embedded);
  const ValueId rotated = rotate(normed);
  const ValueId qkv = linear(rotated, 512);
  const ValueId gate = linear(rotated, kHidden);
  const ValueId alpha = graph.linear(normed, matrix(2, kHidden, Type::kBF16));
  const ValueId beta = graph.linear(normed, matrix(2, kHidden, Type::kBF16));
  const ValueId mixed =
      graph.gated_delta(graph.convolve(qkv, matrix(512, 4, Type::kF32), nullptr, Activation::kSilu),
                        alpha, beta, vector(2, -0.5F, -0.1F), vector(2), {1, 2, 128, 128, 1e-6F});
  ValueId x = graph.add(
      embedded, linear(rotate(graph.gated(gate, norm(mixed, 128), Activation::kSilu)), kHidden));

  for (const int window : {40, 0}) {
    const ValueId in = norm(x);
    const ValueId queries = linear(in, kHidden);
    const ValueId keys = linear(in, 64);
    const CacheId cache = graph.cache(keys, linear(in, 64), 64, window);
    x = graph.add(x, linear(graph.attend(queries, cache, 0.125F), kHidden));
  }

  // Router logits come from an embedding table, so that a near tie cannot choose different experts
  // on different devices.
  const ValueId routes =
      graph.route(graph.select_rows(graph.embed(matrix(259, 6, Type::kF32))), {2});
  x = graph.select_rows(x);
  x = graph.add(x, graph.experts(norm(x), routes, matrix(6 * 256, kHidden, type),
                                 &matrix(6 * 256, kHidden, type), matrix(6 * kHidden, 256, type), 6,
                                 Activation::kSilu));
  return graph.finish(graph.soft_cap(linear(rotate(norm(x)), 259), 30));
}

void hybrids(Trial& trial) {
  for (const Type type : {Type::kQ1_0, Type::kQ4_K}) {
    trial.subject = type_info(type).name;
    std::deque<Tensor> tensors;
    const Program program = hybrid_program(trial.weights, tensors, type);
    const auto texts = random_texts(trial.weights.random(), {110, 5, 34}, 259);
    trial.compare(program, texts, {1, 3, 200}, kModelError);
    trial.compare(program, texts, {1}, kModelError, {.sequences = 1, .draft_tokens = 3});
    trial.compare(program, texts, {1, 16}, kModelError, {.sequences = 1, .output_period = 40});
  }
}

}  // namespace onebit::gate
