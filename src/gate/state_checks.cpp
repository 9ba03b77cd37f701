// Checks a device against the CPU reference on what an executor exchanges besides tokens and
// logits: KV pages and recurrent state, the draft head's steps, and named inputs and outputs.

#include <array>

#include "gate/trial.h"
#include "quant/decode.h"

namespace onebit::gate {
namespace {

// Runs one sequence on its own executor, with pages numbered in order.
class SingleSequence {
 public:
  static constexpr int kPages = 4;

  SingleSequence(Backend& backend, const Program& program, KvCacheTypes types)
      : program_(program),
        executor_(backend.load(program, {.rows = kPages * kPageTokens,
                                         .outputs = 1,
                                         .sequences = 1,
                                         .context = kPages * kPageTokens,
                                         .pages = kPages,
                                         .cache_types = types,
                                         .window_pages = kPages,
                                         .slots = 2})) {}

  // Runs a step and appends its last row's logits to `logits`. A draft step writes state slot 1, so
  // that slot 0 is preserved.
  void step(std::span<const int32_t> tokens, int position, int32_t slot_in, bool drafting = false) {
    const int32_t pages[kPages] = {0, 1, 2, 3};
    const int32_t slot_out[] = {drafting ? 1 : 0};
    const auto rows = static_cast<int>(tokens.size());
    const auto table = std::span(pages).first(ceil_div(position + rows, kPageTokens));
    const StepResult result =
        executor_->run({.tokens = {tokens.begin(), tokens.end()},
                        .sequences = {{0, rows, position, table, table, slot_in, slot_out}},
                        .output_rows = {rows - 1},
                        .drafting = drafting});
    logits.rows.emplace_back(result.logits.begin(), result.logits.end());
  }

  void copy_state_from(SingleSequence& other, int pages) {
    for (CacheId id = 0; id < std::ssize(program_.caches); ++id) {
      std::vector<uint16_t> fp16(page_fp16_count(program_.caches[id]));
      for (int page = 0; page < pages; ++page) {
        other.executor_->read_page(id, page, fp16.data());
        executor_->write_page(id, page, fp16.data());
      }
    }
    for (StateId id = 0; id < std::ssize(program_.states); ++id) {
      std::vector<float> floats(program_.states[id].floats);
      other.executor_->read_state(id, 0, floats.data());
      executor_->write_state(id, 0, floats.data());
    }
  }

  Logits logits;

 private:
  const Program& program_;
  std::unique_ptr<Executor> executor_;
};

// Builds a program with every kind of KV cache and recurrent state. Each feeds its own columns of
// the logits.
Program stateful_program(Trial& trial, std::deque<Tensor>& tensors) {
  Builder graph;
  const auto input = [&](int width) {
    return graph.embed(tensors.emplace_back(trial.activations(97, width)));
  };
  const auto vector = [&](float least, float most) -> const Tensor& {
    return tensors.emplace_back(trial.weights.vector("vector", 2, least, most));
  };
  ValueId out = graph.attend(input(160), graph.latent_cache(input(80), 48), 0.1F);
  for (const int window : {0, 40})
    out = graph.join(
        out, graph.attend(input(128), graph.cache(input(128), input(128), 64, window), 0.2F));
  const ValueId mixed = graph.convolve(
      input(160), tensors.emplace_back(trial.weights.matrix("taps", Type::kF32, 160, 4)), nullptr,
      Activation::kSilu);
  out = graph.join(out, graph.gated_delta(mixed, input(2), input(2), vector(-0.1F, -0.01F),
                                          vector(-1, 0), {1, 2, 32, 48, 1e-6F}));
  const ValueId scanned = graph.scan(input(48), input(2), input(16), input(16),
                                     vector(-0.5F, -0.1F), nullptr, vector(0, 1), {2, 24, 1, 16});
  return graph.finish(graph.select_rows(graph.join(out, graph.scale(scanned, 0.02F))));
}

Program drafting_program(Trial& trial, std::deque<Tensor>& tensors) {
  Builder graph;
  const Tensor& table = tensors.emplace_back(trial.activations(97, 128));
  const auto matrix = [&](int rows, int columns) -> const Tensor& {
    return tensors.emplace_back(trial.weights.matrix("matrix", Type::kF16, rows, columns));
  };
  const Tensor& body = matrix(128, 128);
  const Tensor& to_keys = matrix(64, 256);
  const Tensor& to_values = matrix(64, 256);
  const Tensor& head = matrix(97, 128);
  StateId hidden_before = kNone;

  ValueId embedded = graph.embed(table);
  ValueId hidden = graph.linear(embedded, body);
  ValueId pair = graph.join(embedded, graph.previous(hidden, hidden_before));
  const ValueId keys = graph.linear(pair, to_keys);
  const CacheId cache = graph.cache(keys, graph.linear(pair, to_values), 64);
  graph.begin_draft(graph.linear(graph.select_rows(hidden), head));

  embedded = graph.embed(table);
  pair = graph.join(embedded, graph.previous(embedded, hidden_before));
  const ValueId queries = graph.linear(pair, matrix(128, 256));
  const ValueId later_keys = graph.linear(pair, to_keys);
  graph.rewrite_cache(cache, later_keys, graph.linear(pair, to_values));
  hidden = graph.attend(queries, cache, 0.3F);
  graph.previous(hidden, hidden_before);
  return graph.finish(graph.linear(graph.select_rows(hidden), head));
}

}  // namespace

void state_transfers(Trial& trial) {
  std::deque<Tensor> tensors;
  const Program program = stateful_program(trial, tensors);
  const Tokens text = random_texts(trial.weights.random(), {65}, 97)[0];
  const std::span<const int32_t> start(text.data(), 64);
  for (const KvCacheTypes types :
       {KvCacheTypes{}, kQ8Cache, kQ4Cache, {KvCacheType::kQ8, KvCacheType::kQ4}}) {
    if (!trial.device.supports_cache(types)) continue;
    trial.subject = describe(types);
    SingleSequence prefiller(trial.reference(), program, {});
    SingleSequence device_prefiller(trial.device, program, types);
    SingleSequence decoder(trial.reference(), program, {});
    SingleSequence device_decoder(trial.device, program, types);
    for (SingleSequence* each : {&prefiller, &device_prefiller}) each->step(start, 0, -1);
    decoder.copy_state_from(device_prefiller, 2);
    device_decoder.copy_state_from(prefiller, 2);
    prefiller.logits = {};
    for (SingleSequence* each : {&prefiller, &decoder, &device_decoder})
      each->step({&text[64], 1}, 64, 0);
    const double tolerance = cache_error(types);
    trial.judge("from the device", decoder.logits, prefiller.logits, tolerance);
    trial.judge("to the device", device_decoder.logits, prefiller.logits, tolerance);
  }
}

// Tests named inputs and outputs. The results of the norm and the matmul would be fused away if
// they were not outputs.
void ports(Trial& trial) {
  constexpr int kWidth = 101;
  constexpr int kRows = 5;
  const Tensor table = trial.activations(kRows, kWidth);
  const Tensor matrix = trial.weights.matrix("matrix", Type::kF32, kWidth, kWidth);
  const Tensor scales = trial.weights.vector("scales", kWidth, 0.5F, 1.5F);
  const auto finish = [&](Builder& graph, ValueId in, size_t logits_at) {
    const ValueId normed = graph.norm(in, scales, 1e-5F);
    const ValueId projected = graph.linear(normed, matrix);
    const std::array values{normed, projected, graph.add(projected, in)};
    graph.output("normed", normed);
    graph.output("projected", projected);
    return graph.finish(graph.select_rows(values[logits_at]));
  };
  Builder graph;
  const Program program = finish(graph, graph.input("hidden", kWidth), 2);
  const auto executor = trial.device.load(
      program, {.rows = kRows, .outputs = kRows, .sequences = 1, .context = kRows, .pages = 1});
  const std::vector<float> hidden = decode_matrix(table.matrix);
  const int32_t page[] = {0};
  const StepResult result = executor->run({.tokens = Tokens(kRows),
                                           .sequences = {{0, kRows, 0, page}},
                                           .output_rows = counting(kRows),
                                           .inputs = {hidden}});

  // The CPU reference looks up the same input rows in an embedding table. It runs once for each of
  // the three results, with that result as its logits.
  const std::array<std::span<const float>, 3> results{result.outputs[0], result.outputs[1],
                                                      result.logits};
  for (size_t i = 0; i < results.size(); ++i) {
    Builder expected;
    const Program looked_up = finish(expected, expected.embed(table), i);
    Logits got;
    for (size_t at = 0; at < results[i].size(); at += kWidth)
      got.rows.emplace_back(&results[i][at], &results[i][at] + kWidth);
    trial.subject = i < program.outputs.size() ? program.outputs[i].name : "logits";
    trial.judge("from a named input", got,
                run_program(trial.reference(), looked_up, {counting(kRows)}), kFp16Error);
  }
}

void draft_heads(Trial& trial) {
  std::deque<Tensor> tensors;
  const Program program = drafting_program(trial, tensors);
  const Tokens text = random_texts(trial.weights.random(), {40}, 97)[0];
  const auto run = [&](Backend& backend) {
    SingleSequence sequence(backend, program, {});
    sequence.step({text.data(), 30}, 0, -1);
    for (int position = 30; position < 36; position += 2) {
      for (int i = 0; i < 3; ++i)
        sequence.step({&text[position + i], 1}, position + i, i == 0 ? 0 : 1, true);
      sequence.step({&text[position], 2}, position, 0);
    }
    return sequence.logits;
  };
  trial.subject = "a draft head";
  trial.judge("between plain steps", run(trial.device), run(trial.reference()), kMatmulError);
}

}  // namespace onebit::gate
