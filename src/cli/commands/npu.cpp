#include "cli/commands/npu.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "cli/output.h"
#include "cli/platform.h"
#include "cli/progress.h"
#include "models/family.h"
#include "npu/device.h"
#include "npu/repack.h"

namespace onebit::cli {
namespace {

constexpr int kGateContext = 512;
constexpr int kGateTokens = 32;
// How far below the CPU's highest logit the logit of the NPU's token may lie. The NPU's logits are
// BF16, whose values near 16 are 1/8 apart.
constexpr float kGateMargin = 0.5F;

constexpr const char* kGatePrompts[] = {
    "The capital of France is", "def fibonacci(n):\n", "Count from one to twenty: one, two, three,",
    ("A kettle boils faster on a mountain because the air is thinner there, so water turns to "
     "steam at a lower "
     "temperature. For the same reason, an egg that is boiled on a mountain")};

// Runs the NPU's `answer` through the CPU (teacher forcing), so that one near tie does not change
// the tokens after it. Returns the largest gap between the CPU's highest logit and its logit for
// the NPU's token, and adds the positions with no gap to `same`.
float widest_gap(Engine& cpu, const Tokenizer& tokenizer, const std::vector<Token>& prompt,
                 const std::vector<Token>& answer, int& same) {
  Request request{
      .prompt = prompt, .max_tokens = 0, .first_logits = static_cast<int>(prompt.size()) - 1};
  request.prompt.insert(request.prompt.end(), answer.begin(), answer.end() - 1);
  float widest = 0;
  request.on_prompt_logits = [&](int position, std::span<const float> logits) {
    const Token token = answer.at(position + 1 - prompt.size());
    float chosen = logits[token];
    for (const Token end : tokenizer.end_tokens()) {  // the NPU does not say which end token
      if (tokenizer.is_end(token)) chosen = std::max(chosen, logits[end]);
    }
    const float gap = std::ranges::max(logits) - chosen;
    same += gap == 0 ? 1 : 0;
    widest = std::max(widest, gap);
  };
  cpu.run(std::move(request));
  return widest;
}

int count_failures(Engine& npu, Engine& cpu, const Model& model) {
  int failures = 0;
  for (std::string text : kGatePrompts) {
    if (models::find_architecture(model.graph.architecture)->npu.opens_thinking)
      text += "<think>\n\n</think>\n\n";
    const std::vector<Token> prompt =
        model.tokenizer.encode(text, {.add_bos = true, .parse_special = true});
    const Outcome answer =
        npu.run({.prompt = prompt, .max_tokens = kGateTokens, .sampling = {.temperature = 0}});
    int same = 0;
    const float gap =
        answer.tokens.empty() ? 0 : widest_gap(cpu, model.tokenizer, prompt, answer.tokens, same);
    const bool passed = !answer.tokens.empty() && gap <= kGateMargin;
    failures += passed ? 0 : 1;
    print(
        fmt::format("{}  '{}': {} of {} tokens are the CPU's choice; the widest gap in logits is "
                    "{:.2f}, of {} allowed\n",
                    passed ? "passed" : "FAILED", printable(text, 30), same, answer.tokens.size(),
                    gap, kGateMargin));
  }
  return failures;
}

}  // namespace

void show_npu(const ModelOptions& options) {
  const npu::Diagnosis machine = npu::diagnose(npu_options());
  const npu::Finding& device = machine.findings.front();
  if (!device.remedy.empty() && options.device.device != "npu") {
    return print(fmt::format("npu: none: {}; --device npu says more\n", device.state));
  }
  print(fmt::format("npu: {}\n", machine.usable() ? npu::Device(npu_options()).info().description +
                                                        "; untried, which --gate checks"
                                                  : "unusable"));
  for (const npu::Finding& finding : machine.findings) {
    const bool found = finding.remedy.empty();
    print(fmt::format("  {}  {}: {}{}{}\n", found ? "found  " : "MISSING", finding.part,
                      finding.state, found ? "" : "; ", finding.remedy));
  }
}

void run_npu_gate(const ModelOptions& options) {
  std::optional<Runtime> source;
  std::optional<Runtime> repack;  // the Q4NX weights that the NPU runs, on the CPU
  std::unique_ptr<Engine> on_npu;
  std::unique_ptr<Engine> on_cpu;
  try {
    const DeviceInfo device = npu::Device(npu_options()).info();
    if (options.model.empty())
      fail(ErrorCode::kUsage, "the NPU runs only whole models, so it needs a MODEL");
    ModelOptions gate{.model = options.model,
                      .tokenizer = options.tokenizer,
                      .device = options.device,
                      .plan = {.context = kGateContext}};
    on_npu = source.emplace(gate, platform()).load();
    gate.model = npu::q4nx_folder_of(source->model().file, progress_bar()).string();
    gate.device.device = "cpu";
    on_cpu = repack.emplace(gate, platform()).load();
    print(
        fmt::format("onebit {} on the {}: {}\n", ONEBIT_VERSION, device.name, device.description));
  } catch (const Error& error) {
    // Status 2 tells a gate that could not run from one that failed (status 1).
    fail(ErrorCode::kUsage, "the gate could not run: {}", error.what());
  }
  const int failures = count_failures(*on_npu, *on_cpu, repack->model());
  if (failures > 0) fail(ErrorCode::kDevice, "{} of the gate's checks failed", failures);
}

}  // namespace onebit::cli
