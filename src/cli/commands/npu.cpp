#include "cli/commands/npu.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "formats/q4nx/q4nx.h"
#include "npu/device.h"
#include "npu/repack.h"

namespace onebit::cli {
namespace {

constexpr int kGateContext = 512;
constexpr int kGateTokens = 32;
// How far below the CPU's likeliest logit the NPU's choice may lie. The NPU's logits are BF16, in
// steps of 1/8 at 16.
constexpr float kGateMargin = 0.5F;

constexpr const char* kGatePrompts[] = {
    "The capital of France is", "def fibonacci(n):\n", "Count from one to twenty: one, two, three,",
    ("A kettle boils faster on a mountain because the air is thinner there, so water turns to "
     "steam at a lower "
     "temperature. For the same reason, an egg that is boiled on a mountain")};

// It follows the NPU's own tokens, so one near tie does not spoil the rest. Returns the widest gap.
float widest_gap(Engine& cpu, const Tokenizer& tokenizer, const std::vector<Token>& prompt,
                 const std::vector<Token>& answer, int& same) {
  Request request{
      .prompt = prompt, .max_tokens = 0, .first_logits = static_cast<int>(prompt.size()) - 1};
  request.prompt.insert(request.prompt.end(), answer.begin(), answer.end() - 1);
  float widest = 0;
  request.on_prompt_logits = [&](int position, std::span<const float> logits) {
    const Token token = answer.at(position + 1 - prompt.size());
    float chosen = logits[token];
    for (const Token end : tokenizer.end_tokens()) {  // the runtime does not say which it was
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
    if (model.graph.architecture == "qwen35moe") text += "<think>\n\n</think>\n\n";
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
  const npu::Diagnosis machine = npu::diagnose(*options.npu);
  const npu::Finding& device = machine.findings.front();
  if (!device.remedy.empty() && options.device.device != "npu") {
    return print(fmt::format("npu: none: {}; --device npu says more\n", device.state));
  }
  print(fmt::format("npu: {}\n", machine.usable() ? npu::Device(*options.npu).info().description +
                                                        "; untried, which --gate checks"
                                                  : "unusable"));
  for (const npu::Finding& finding : machine.findings) {
    const bool found = finding.remedy.empty();
    print(fmt::format("  {}  {}: {}{}{}\n", found ? "found  " : "MISSING", finding.part,
                      finding.state, found ? "" : "; ", finding.remedy));
  }
}

void run_npu_gate(const ModelOptions& options) {
  std::optional<Model> source;
  std::optional<Model> repack;
  std::unique_ptr<Backend> host;
  std::unique_ptr<Engine> on_npu;
  std::unique_ptr<Engine> on_cpu;
  try {
    const npu::Device device(*options.npu);
    if (options.model.empty())
      fail(ErrorCode::kUsage, "the NPU runs only whole models, so it needs a MODEL");
    source = make_model(fetch_and_open(options));
    on_npu = device.start(*source, {.context = kGateContext}, progress_bar());
    repack = make_model(open_model_file(npu::q4nx_folder_of(source->file, progress_bar()).string(),
                                        options.tokenizer));
    host = open_device(
        {.device = "cpu", .isa = options.device.isa, .threads = options.device.threads});
    on_cpu = start_engine(*repack, *host, {.context = kGateContext});
    print(fmt::format("onebit {} on the {}: {}\n", ONEBIT_VERSION, device.info().name,
                      device.info().description));
  } catch (const Error& error) {
    fail(ErrorCode::kUsage, "the gate could not run: {}",
         error.what());  // status 2, where a failure is 1
  }
  const int failures = count_failures(*on_npu, *on_cpu, *repack);
  if (failures > 0) fail(ErrorCode::kDevice, "{} of the gate's checks failed", failures);
}

}  // namespace onebit::cli
