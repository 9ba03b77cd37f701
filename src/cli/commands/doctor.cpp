// The command `doctor`: it lists the devices or, with --gate, checks one against the CPU reference.

#include <algorithm>

#include "backends/gpu/vendor/vendors.h"
#include "backends/gpu/vulkan/backend.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/flags/options.h"
#include "cli/output.h"
#include "cli/platform.h"
#include "cli/progress.h"
#include "gate/gate.h"
#include "models/family.h"

#include "npu/repack.h"

namespace onebit::cli {
namespace {

void show_device(const std::string& name, DeviceOptions options, std::string_view note = "") {
  options.device = name;
  try {
    const auto backend = open_device(options);
    print(fmt::format("{}: {}; {} free{}{}\n", name, backend->info().description,
                      format_bytes(backend->available_bytes()),
                      backend->info().proven ? "" : "; an untried kind, which --gate checks",
                      note));
  } catch (const Error& error) {
    print(fmt::format("{}: unusable: {}\n", name, error.what()));
  }
}

void show_devices(const DeviceOptions& options) {
  show_device("cpu", options);
  std::vector<gpu::DetectedGpu> gpus = gpu::all_gpus();
  const gpu::vulkan::Devices vulkan = gpu::vulkan::find_devices();
  if (gpus.empty()) {
    print(fmt::format("gpu: none: {}; {}\n", gpu::survey().why_none,
                      vulkan.found.empty() ? vulkan.why_none : "Vulkan has only software devices"));
  }
  std::erase_if(gpus, [](const auto& gpu) { return gpu.label.starts_with("Vulkan"); });
  for (const gpu::DetectedGpu& gpu : gpus) {
    if (gpu.problem.empty()) {
      show_device(gpu.label, {});
    } else {
      print(fmt::format("{}: unusable: {}\n", gpu.label, gpu.problem));
    }
  }
  for (size_t i = 0; i < vulkan.found.size(); ++i) {
    show_device(
        fmt::format("Vulkan{}", i), {.gpu_backend = "vulkan"},
        vulkan.found[i].is_software ? "; software, so only --gpu-backend vulkan takes it" : "");
  }
}

// Prints whether the NPU is usable and, if there is one or --device npu was given, each
// requirement.
void show_npu(const ModelOptions& options) {
  const npu::Diagnosis machine = npu::diagnose(npu_options());
  const npu::Finding& device = machine.findings.front();
  if (!device.remedy.empty() && options.device.device != "npu") {
    return print(fmt::format("npu: none: {}; --device npu says more\n", device.state));
  }
  const std::string state = machine.usable() ? platform().open_npu()->info().description +
                                                   "; untried, which --gate checks"
                                             : "unusable";
  print(fmt::format("npu: {}\n", state));
  for (const npu::Finding& finding : machine.findings) {
    const bool found = finding.remedy.empty();
    print(fmt::format("  {}  {}: {}{}{}\n", found ? "found  " : "MISSING", finding.part,
                      finding.state, found ? "" : "; ", finding.remedy));
  }
}

constexpr int kGateContext = 512;
constexpr int kGateTokens = 32;
// For `doctor --gate` on the NPU: the CPU's logit for the token that the NPU chose may lie this far
// below the CPU's highest logit. The NPU computes logits in BF16, whose values near 16 are 1/8
// apart.
constexpr float kGateMargin = 0.5F;

constexpr const char* kGatePrompts[] = {
    "The capital of France is", "def fibonacci(n):\n", "Count from one to twenty: one, two, three,",
    ("A kettle boils faster on a mountain because the air is thinner there, so water turns to "
     "steam at a lower temperature. For the same reason, an egg that is boiled on a mountain")};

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

gate::Result compare_answer(Engine& npu, Engine& cpu, const Model& model, std::string text) {
  if (models::find_architecture(model.graph.architecture)->npu.opens_thinking)
    text += "<think>\n\n</think>\n\n";
  const std::vector<Token> prompt =
      model.tokenizer.encode(text, {.add_bos = true, .parse_special = true});
  const std::vector<Token> answer =
      npu.run({.prompt = prompt, .max_tokens = kGateTokens, .sampling = {.temperature = 0}}).tokens;
  int same = 0;
  const float gap = answer.empty() ? 0 : widest_gap(cpu, model.tokenizer, prompt, answer, same);
  return {
      fmt::format("'{}'", printable(text, 30)), !answer.empty() && gap <= kGateMargin,
      fmt::format(
          "{} of {} tokens are the CPU's choice; the widest gap in logits is {:.2f}, of {} allowed",
          same, answer.size(), gap, kGateMargin)};
}

// Throws kUsage (exit status 2), so that a --gate check that could not run differs from one that
// failed (status 1).
[[noreturn]] void cannot_run(const Error& error) {
  fail(ErrorCode::kUsage, "the gate could not run: {}", error.what());
}

void print_heading(const DeviceInfo& device) {
  print(fmt::format("onebit {} on the {}: {}\n", ONEBIT_VERSION, device.name, device.description));
}

void check_backend(const ModelOptions& options, const gate::Report& report) {
  std::unique_ptr<Backend> backend;
  std::optional<Model> model;
  try {
    backend = open_device(options.device);
    if (!options.model.empty()) model = make_model(runtime::open_file(options, platform()));
  } catch (const Error& error) {
    cannot_run(error);
  }
  print_heading(backend->info());
  try {
    gate::check_ops(*backend, gate::Form::kFull, report);
    if (model) gate::check_model(*backend, *model, report);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kOutOfMemory) cannot_run(error);
    throw;
  }
}

// `doctor --gate` for the NPU. It gives no logits, so its greedy tokens are compared with the CPU's
// logits for the same weights, in the NPU's Q4NX format.
void check_npu(ModelOptions options, const gate::Report& report) {
  std::optional<Runtime> source;
  std::optional<Runtime> repack;
  std::unique_ptr<Engine> on_npu;
  std::unique_ptr<Engine> on_cpu;
  try {
    const DeviceInfo device = platform().open_npu()->info();
    if (options.model.empty())
      fail(ErrorCode::kUsage, "the NPU runs only whole models, so it needs a MODEL");
    options.plan = {.context = kGateContext};
    on_npu = source.emplace(options, platform()).load();
    options.model = npu::q4nx_folder_of(source->model().file, progress_bar()).string();
    options.device.device = "cpu";
    on_cpu = repack.emplace(options, platform()).load();
    print_heading(device);
  } catch (const Error& error) {
    cannot_run(error);
  }
  for (const char* text : kGatePrompts)
    report(compare_answer(*on_npu, *on_cpu, repack->model(), text));
}

}  // namespace

void doctor(const ModelOptions& model, bool gate) {
  if (!gate) {
    show_devices(model.device);
    return show_npu(model);
  }
  int failures = 0;
  const auto report = [&](const gate::Result& result) {
    failures += result.passed ? 0 : 1;
    print(fmt::format("{}  {}{}{}\n", result.passed ? "passed" : "FAILED", result.name,
                      result.detail.empty() ? "" : ": ", result.detail));
  };
  model.device.device == "npu" ? check_npu(model, report) : check_backend(model, report);
  if (failures > 0) fail(ErrorCode::kDevice, "{} of the gate's checks failed", failures);
}

}  // namespace onebit::cli
