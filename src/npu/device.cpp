#include "npu/device.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "models/container.h"
#include "npu/supervisor.h"
#include "tokenizer/corrections.h"
#include "tokenizer/tokenizer_json.h"

namespace onebit::npu {
namespace {

// The memory that FastFlowLM, the NPU's runtime, locks beyond the weights.
constexpr size_t kRuntimeBytes = size_t{512} << 20;

MemoryNeeds estimate_memory(const Program& program, int context) {
  MemoryNeeds memory{.scratch = kRuntimeBytes};
  for (const Tensor* tensor : program.weights) {
    const uint64_t weights = tensor->matrix.rows * tensor->matrix.columns;
    memory.weights += weights * 5 / 8;  // Q4_1 tiles take 5 bits a weight
    if (tensor->name == "token_embd.weight") memory.weights += weights * 2;  // and a BF16 copy
  }
  constexpr uint64_t kKeyAndValueBytes = 2 * sizeof(uint16_t);
  for (const KvCache& cache : program.caches)
    memory.cache += kKeyAndValueBytes * cache.kv_heads * cache.head_size * context;
  return memory;
}

}  // namespace

Device::Device(Options options, ProgressFn progress)
    : options_(std::move(options)), machine_(diagnose(options_)), progress_(std::move(progress)) {
  std::string faults;
  for (const Finding& finding : machine_.findings) {
    if (!finding.remedy.empty())
      faults += fmt::format("\n  {}: {}; {}", finding.part, finding.state, finding.remedy);
  }
  if (!faults.empty()) fail(ErrorCode::kDevice, "the NPU cannot be used:{}", faults);
}

DeviceInfo Device::info() const {
  if (options_.stands_in()) {
    return {.kind = DeviceKind::kNpu,
            .name = "npu-stand-in",
            .description = fmt::format("not an NPU: the tree {}, with {}", options_.root.string(),
                                       machine_.runtime.program.string())};
  }
  return {.kind = DeviceKind::kNpu,
          .name = "npu",
          .description = "XDNA 2 through " + machine_.runtime.name()};
}

Plan Device::plan(const ModelProgram& model, const PlanOptions& options) const {
  if (options.cache_types != KvCacheTypes{})
    fail(ErrorCode::kUnsupported, "the NPU's runtime has no KV cache with {}",
         describe(options.cache_types));
  size_t available = available_host_bytes();
  if (options.memory_budget > 0) available = std::min(available, options.memory_budget);
  const auto fits = [&](int tokens) {
    return estimate_memory(model.program, tokens).total() <= available / 10 * 9;
  };
  const int context =
      options.context > 0 ? options.context : largest_context(model.trained_context, fits);
  return {.limits = {.sequences = 1, .context = context, .pages = ceil_div(context, kPageTokens)},
          .memory = estimate_memory(model.program, context),
          .available = available,
          .kernels = std::vector<std::string>(model.program.nodes.size(), "the runtime's own")};
}

std::unique_ptr<Engine> Device::load(const Model& model, const PlanOptions& options) {
  const StateOptions& state = options.state;
  // Lookup drafting is on by default and affects only speed, so it is dropped rather than refused.
  if (options.speculation.kind > Speculation::Kind::kLookup || !state.cache_folder.empty() ||
      state.prefill_device || !state.provider.empty()) {
    fail(ErrorCode::kUsage,
         "the NPU's runtime returns neither logits nor its KV cache, so it cannot use a draft "
         "model, "
         "--cache-dir or disaggregated prefill");
  }
  if (model.graph.output_width != model.graph.vocabulary)
    fail(ErrorCode::kUnsupported, "the NPU's runtime only generates text, for run, chat and serve");
  const ListedModel listed_model = find_listed_model(machine_.runtime, model.file);
  const DeviceInfo device = info();
  const Plan planned = plan(model.graph, options);
  require_fit(planned, device);
  if (const size_t locked = planned.memory.weights + kRuntimeBytes; locked > machine_.memlock) {
    fail(ErrorCode::kDevice, "this model needs a memlock limit of {}, and it is {}; {}",
         format_bytes(locked), format_bytes(machine_.memlock), kMemlockRemedy);
  }
  Limits limits = planned.limits;
  if (options.context == 0) limits.context = std::min(limits.context, listed_model.context);
  log_info(fmt::format("device: {}, {} (the kernels of {})", device.name, device.description,
                       printable(listed_model.tag)));
  log_info(fmt::format(
      "context: {} tokens; the runtime has no min-p, and keeps no prefix between requests",
      limits.context));
  return make_npu_engine(model, machine_, listed_model, limits, options_.timeout, progress_);
}

ModelFile open_model_file(const std::string& path, const std::string& tokenizer_path) {
  ModelFile file = open_container(path, tokenizer_path, Unpack::kShapesOnly);
  const std::string refusal =
      why_not_run(file.metadata.string("general.architecture").value_or(""));
  if (!refusal.empty()) throw Error(ErrorCode::kUnsupported, refusal);
  correct_known_faults(file.metadata);
  if (!tokenizer_path.empty()) replace_tokenizer(tokenizer_path, file.metadata);
  return file;
}

}  // namespace onebit::npu
