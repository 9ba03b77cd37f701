// Checks a device against the CPU reference on the ops of dense models, with every tensor type.
// Also holds the list of all op checks.

#include "gate/trial.h"
#include "models/registry.h"

namespace onebit::gate {
namespace {

void matmuls(Trial& trial) {
  for (const TypeInfo& info : all_types()) {
    for (const auto& [rows, least_columns] : {std::pair{37, 101}, {129, 576}, {299, 1280}}) {
      const int columns = round_up(least_columns, info.block_weights);
      trial.subject =
          std::string(info.name) + " " + std::to_string(rows) + " x " + std::to_string(columns);
      const int tokens = rows == 129 ? 141 : 19;
      const Tensor input = trial.activations(tokens, columns);
      const Tensor matrix = trial.weights.matrix("matrix", info.type, rows, columns);
      const Tensor bias = trial.weights.vector("bias", rows, -1, 1);
      Builder graph;
      const ValueId out = graph.linear(graph.select_rows(graph.embed(input)), matrix,
                                       rows == 37 ? &bias : nullptr, 0.75F);
      trial.compare(graph.finish(out), {counting(tokens)}, {1, 2, 7, tokens},
                    info.block_weights == 1 && !trial.on_gpu() ? 1e-5 : kMatmulError);
    }
  }
}

void outliers(Trial& trial) {
  for (const TypeInfo& info : all_types()) {
    for (const float typical : {1.0F, 1e-9F, 1e6F}) {
      trial.subject = std::string(info.name) + " times values near " + std::to_string(typical);
      const Tensor input = trial.activations(9, 1024, 150, typical);
      const Tensor matrix = trial.weights.matrix("matrix", info.type, 96, 1024);
      Builder graph;
      const ValueId out = graph.linear(graph.select_rows(graph.embed(input)), matrix);
      trial.compare(graph.finish(out), {counting(9)}, {1, 9}, kMatmulError);
    }
  }
}

// Tests the two-bit types with weights that include the code for +2.
void twos(Trial& trial) {
  trial.weights.ternary = false;
  for (const TypeInfo& info : all_types()) {
    if (!has_code_for_two(info.type)) continue;
    for (const unsigned outlier_period : {0, 150}) {
      trial.subject = info.name;
      const Tensor input = trial.activations(9, 1024, outlier_period);
      const Tensor matrix = trial.weights.matrix("matrix", info.type, 96, 1024);
      Builder graph;
      const ValueId out = graph.linear(graph.select_rows(graph.embed(input)), matrix);
      trial.compare(graph.finish(out), {counting(9)}, {1, 9}, kMatmulError);
    }
  }
}

// Tests the integer sums nearest to overflow: every weight code and every activation is at an
// extreme.
void saturation(Trial& trial) {
  for (const TypeInfo& info : all_types()) {
    if (info.block_weights == 1) continue;
    for (const int fill : {0x00, 0x80, 0xFF}) {
      trial.subject = std::string(info.name) + " filled with " + std::to_string(fill);
      std::vector<uint8_t> bytes(tensor_bytes(info.type, 32, 256), static_cast<uint8_t>(fill));
      const size_t end = bytes.size() - info.trailer_bytes;
      for (size_t block = 0; block < end; block += info.block_bytes) {
        set_block_scale(info.type, 0.01F, &bytes[block]);
      }
      if (info.trailer_bytes > 0) store_unaligned(&bytes[end], 0.01F);
      const Tensor matrix{"matrix", {256, 32}, {info.type, 32, 256, bytes.data()}};
      std::vector<float> values(4 * 256, 3.0F);
      std::fill_n(values.begin(), 2 * 256, -3.0F);
      const Tensor input = trial.weights.floats("input", 4, 256, values);
      const Tensor bias = trial.weights.vector("bias", 32);
      Builder graph;
      const ValueId out = graph.linear(graph.select_rows(graph.embed(input)), matrix, &bias);
      trial.compare(graph.finish(out), {counting(4)}, {1, 4}, kMatmulError);
    }
  }
}

void embeddings(Trial& trial) {
  trial.weights.ternary = false;
  for (const TypeInfo& info : all_types()) {
    for (const bool tied : {false, true}) {
      trial.subject = std::string(info.name) + (tied ? ", tied" : "");
      const Tensor table = trial.weights.matrix("table", info.type, 45, 768);
      Builder graph;
      const ValueId rows = graph.select_rows(graph.embed(table));
      if (tied) graph.linear(rows, table);
      trial.compare(graph.finish(rows), {counting(45)}, {1, 45}, 1e-6);
    }
  }
}

void row_ops(Trial& trial) {
  trial.subject = "row ops";
  const Tensor first = trial.activations(70, 576, 200);
  const Tensor second = trial.activations(70, 576);
  const Tensor whole = trial.weights.vector("whole", 576);
  const Tensor per_head = trial.weights.matrix("per head", Type::kF16, 1, 96, 10);
  for (const auto pairing : {RopeTable::Pairing::kAdjacent, RopeTable::Pairing::kHalves}) {
    for (const Activation activation : {Activation::kSilu, Activation::kReluSquared}) {
      Builder graph;
      RopeTable table{pairing, {}, 1.2F};
      for (int i = 0; i < 32; ++i)
        table.frequencies.push_back(std::pow(0.8F, static_cast<float>(i)));
      const ValueId a = graph.embed(first);
      const ValueId rotated = graph.rope(graph.norm(graph.embed(second), per_head, 1e-5F),
                                         graph.add_rope_table(table), 96);
      const ValueId sum =
          graph.add(graph.norm(graph.gated(a, rotated, activation), whole, 1e-5F), rotated);
      trial.compare(graph.finish(graph.select_rows(sum)), {counting(70), counting(3)}, {1, 70},
                    1e-4);
    }
  }
}

void attention(Trial& trial) {
  struct Shape {
    int heads, kv_heads, size;
  };
  std::vector<Shape> shapes{{4, 4, 64},  {9, 3, 64},  {4, 2, 128}, {8, 1, 32},
                            {7, 1, 128}, {2, 1, 256}, {2, 2, 80}};
  if (!trial.on_gpu()) shapes.push_back({3, 3, 100});
  for (const auto [heads, kv_heads, size] : shapes) {
    trial.subject = std::to_string(heads) + "/" + std::to_string(kv_heads) + " heads of " +
                    std::to_string(size);
    const Tensor queries = trial.activations(97, heads * size);
    const Tensor keys = trial.activations(97, kv_heads * size);
    const Tensor values = trial.activations(97, kv_heads * size);
    Builder graph;
    const ValueId q = graph.embed(queries);
    const ValueId k = graph.embed(keys);
    const ValueId out = graph.attention(q, k, graph.embed(values), size,
                                        1.5F / std::sqrt(static_cast<float>(size)));
    const auto texts =
        random_texts(trial.weights.random(), {size == 32 ? 1100 : 150, 1, 33, 64}, 97);
    const Program program = graph.finish(graph.select_rows(out));
    trial.compare(program, texts, {1, 5, 70, 2000}, kFp16Error);
    trial.compare(program, texts, {1, 2000}, kQ8CacheError, {.cache_types = kQ8Cache});
    if (size == 32 || heads > 4) continue;
    using enum KvCacheType;
    for (const KvCacheTypes types : {kQ4Cache, {kQ8, kQ4}, {kQ4, kF16}, {kF16, kQ8}})
      trial.compare(program, texts, {1, 2000}, cache_error(types), {.cache_types = types});
  }
}

void families(Trial& trial) {
  for (const ModelShape& shape :
       std::vector<ModelShape>{{.architecture = "qwen3", .type = Type::kQ1_0, .head_size = 128},
                               {.architecture = "qwen3", .type = Type::kQ4_K, .tied = false},
                               {.architecture = "qwen2", .type = Type::kQ2_0},
                               {.architecture = "llama",
                                .type = Type::kQ8_0,
                                .hidden = 576,
                                .feed_forward = 352,
                                .heads = 9,
                                .kv_heads = 3},
                               {.architecture = "llama", .type = Type::kF16, .tied = false},
                               {.architecture = "bitnet", .type = Type::kTQ1_0},
                               {.architecture = "bitnet-b1.58", .type = Type::kI2_S}}) {
    trial.subject = shape.architecture + " " + std::string(type_info(shape.type).name);
    const ModelFile file = random_model(trial.weights, shape);
    const Program program = build_program(file).program;
    const auto texts = random_texts(trial.weights.random(), {70, 5, 34}, shape.vocabulary);
    trial.compare(program, texts, {1, 3, 100}, kModelError);
    trial.compare(program, texts, {3}, kModelError, {.cache_types = kQ8Cache});
    trial.compare(program, texts, {16}, kModelError,
                  {.sequences = 1, .output_period = 40});  // some steps have no outputs
  }
}

void non_finite_values(Trial& trial) {
  for (const Type type : {Type::kF16, Type::kQ8_0, Type::kQ4_K, Type::kQ1_0, Type::kTQ2_0}) {
    trial.subject = type_info(type).name;
    std::vector<float> values(3 * 256, 1.0F);
    values[256 + 77] = NAN;
    values[512 + 130] = INFINITY;
    const Tensor input = trial.weights.floats("input", 3, 256, values);
    const Tensor matrix = trial.weights.matrix("matrix", type, 64, 256);
    Builder graph;
    const Program program =
        graph.finish(graph.linear(graph.select_rows(graph.embed(input)), matrix));
    for (const int chunk : {1, 3}) {
      const std::vector<int32_t> got =
          run_program(trial.device, program, {counting(3)}, {.chunk = chunk}).argmax;
      trial.require(got[0] >= 0 && got[1] == -1 && got[2] == -1,
                    "a NaN or an infinity went unreported");
    }
  }
}

void long_context(Trial& trial) {
  const ModelShape shape{.type = Type::kQ1_0, .layers = 1, .heads = 2, .kv_heads = 1};
  const ModelFile file = random_model(trial.weights, shape);
  trial.subject = "9,000 tokens";
  trial.compare(build_program(file).program,
                random_texts(trial.weights.random(), {9000}, shape.vocabulary), {1, 509},
                kModelError, {.output_period = 1000});
}

void repeatability(Trial& trial) {
  const ModelFile file = random_model(trial.weights, {.type = Type::kQ1_0});
  const Program program = build_program(file).program;
  const auto texts = random_texts(trial.weights.random(), {300, 40, 7}, 259);
  for (const int chunk : {1, 300}) {
    trial.subject = fmt::format("chunks of {}", chunk);
    const auto run = [&] { return run_program(trial.device, program, texts, {.chunk = chunk}); };
    const Logits first = run();
    trial.require(run() == first, "two runs differ");
  }
}

void placement(Trial& trial) {
  for (const char* architecture : {"llama", "qwen2", "qwen3", "bitnet", "bitnet-b1.58"}) {
    for (const TypeInfo& info : all_types()) {
      trial.subject = fmt::format("{} {}", architecture, info.name);
      const ModelFile file = random_model(
          trial.weights, {.architecture = architecture, .type = info.type, .layers = 1});
      const Program program = build_program(file).program;
      for (const Node& node : program.nodes) {
        const Support support = trial.device.supports(program, node.op);
        trial.require(support.supported, support.text);
      }
    }
  }
}

struct Check {
  std::string_view name;
  void (*run)(Trial&);
  Form form;  // kShort: both forms of check_ops() run this check; kFull: only the full one
};

constexpr Check kChecks[] = {
    {"matmuls of every type at odd shapes", matmuls, Form::kFull},
    {"outliers and extreme magnitudes", outliers, Form::kShort},
    {"the two-bit code for +2", twos, Form::kFull},
    {"saturated values", saturation, Form::kFull},
    {"embeddings of every type", embeddings, Form::kFull},
    {"norms, RoPE and activations", row_ops, Form::kShort},
    {"paged attention", attention, Form::kFull},
    {"windows, soft caps, latent caches and encoders' attention", attention_kinds, Form::kFull},
    {"layer norms, activations and gathers", small_ops, Form::kShort},
    {"Hadamard rotations", rotations, Form::kShort},
    {"per-head matmuls", head_matmuls, Form::kFull},
    {"routing", routing, Form::kShort},
    {"experts of every type", experts, Form::kFull},
    {"convolutions, delta nets and scans", recurrences, Form::kFull},
    {"dense families", families, Form::kShort},
    {"a rotated hybrid with windows and experts", hybrids, Form::kShort},
    {"state transfer to and from the device", state_transfers, Form::kFull},
    {"a draft head", draft_heads, Form::kFull},
    {"named inputs and outputs", ports, Form::kFull},
    {"values that are not finite", non_finite_values, Form::kShort},
    {"a long context", long_context, Form::kFull},
    {"repeatable output", repeatability, Form::kShort},
    {"no op of any family and type is off the device", placement, Form::kFull},
};

}  // namespace

std::vector<std::string> op_check_names() {
  std::vector<std::string> names;
  for (const Check& check : kChecks) names.emplace_back(check.name);
  return names;
}

Result check_op(Backend& device, size_t index) {
  Trial trial(device);
  kChecks[index].run(trial);
  return trial.result(kChecks[index].name);
}

void check_ops(Backend& device, Form form, const Report& report) {
  for (size_t index = 0; index < std::size(kChecks); ++index) {
    if (form == Form::kFull || kChecks[index].form == Form::kShort) report(check_op(device, index));
  }
}

}  // namespace onebit::gate
