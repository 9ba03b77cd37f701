// Runs a user's own model on a device, and compares its logits with the CPU reference's by mean KL
// divergence.

#include "backends/cpu/backend.h"
#include "base/fail.h"
#include "gate/gate.h"
#include "gate/harness.h"
#include "sampling/sampler.h"

namespace onebit::gate {
namespace {

constexpr double kMaxDivergence = 0.015;
constexpr int kMaxTokens = 192;
constexpr int kLongContext = 4096;

constexpr std::string_view kProse =
    "The harbour dries at low water, and the boats sit on the mud until the tide returns. Twice a "
    "day the sea comes in "
    "over the flats, faster than a person can walk, and twice a day it leaves. The times shift by "
    "about fifty minutes "
    "from one day to the next, because the moon has moved on in its orbit while the earth has "
    "turned once. At new moon "
    "and at full moon the sun pulls along the same line, and the range between high and low water "
    "is greatest. A week "
    "later the two pull at right angles, and the range is least. Fishermen keep a printed table "
    "beside the door, but "
    "most of them can tell the state of the tide from the smell of the wind and the sound of the "
    "birds. Visitors are "
    "less careful. Every summer a few cars are left on the slipway below the line of dried weed, "
    "and every summer the "
    "same tractor pulls them out again the next morning.";

double mean_divergence(const Logits& got, const Logits& wanted) {
  if (std::ranges::count(got.argmax, -1) + std::ranges::count(wanted.argmax, -1) > 0)
    return INFINITY;
  double total = 0;
  for (size_t row = 0; row < wanted.rows.size(); ++row) {
    const double got_sum = log_sum_exp(got.rows[row]);
    const double wanted_sum = log_sum_exp(wanted.rows[row]);
    for (size_t i = 0; i < wanted.rows[row].size(); ++i) {
      const double logprob = wanted.rows[row][i] - wanted_sum;
      total += std::exp(logprob) * (logprob - (got.rows[row][i] - got_sum));
    }
  }
  return total / static_cast<double>(wanted.rows.size());
}

Result judge(const std::string& name, const Logits& got, const Logits& wanted) {
  const double divergence = mean_divergence(got, wanted);
  return {name, divergence <= kMaxDivergence,
          fmt::format("mean KL {:.2g}, of {} allowed", divergence, kMaxDivergence)};
}

}  // namespace

void check_model(Backend& device, const Model& model, const Report& report) {
  const Program& program = model.graph.program;
  const auto missing = std::ranges::count_if(program.nodes, [&](const Node& node) {
    return !device.supports(program, node.op).supported;
  });
  report({"the model: ops off the device", missing == 0, std::to_string(missing)});
  if (missing > 0) return;

  Tokens text = model.tokenizer.encode(kProse, {.add_bos = true});
  text.resize(std::min<size_t>(text.size(), kMaxTokens));
  const Logits wanted = run_program(*cpu::make_backend({.isa = "reference"}), program, {text});
  report(judge("the model: prefill", run_program(device, program, {text}), wanted));
  if (!is_causal(program)) return;
  const Logits decoded = run_program(device, program, {text}, {.chunk = 1});
  report(judge("the model: decode", decoded, wanted));
  report({"the model: repeatable output",
          run_program(device, program, {text}, {.chunk = 1}) == decoded});

  // The CPU reference is too slow for a long prompt, so the device is compared with itself at two
  // prefill chunk sizes.
  Tokens long_text(std::min(kLongContext, model.graph.trained_context));
  for (size_t i = 0; i < long_text.size(); ++i) long_text[i] = text[i % text.size()];
  report(judge(fmt::format("the model: {} tokens, two chunk sizes", long_text.size()),
               run_program(device, program, {long_text}, {.chunk = 31, .output_period = 61}),
               run_program(device, program, {long_text}, {.chunk = 256, .output_period = 61})));
}

}  // namespace onebit::gate
