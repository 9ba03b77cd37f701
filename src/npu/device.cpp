#include "npu/device.h"

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "models/container.h"
#include "npu/supervisor.h"
#include "tokenizer/corrections.h"
#include "tokenizer/tokenizer_json.h"

namespace onebit::npu {
namespace {

constexpr size_t kRuntimeBytes =
    size_t{512} << 20;  // what FastFlowLM adds to the weights when it asks to lock memory

[[noreturn]] void refuse_program() {
  fail(ErrorCode::kUnsupported, "the NPU's runtime only generates text, for run, chat and serve");
}

}  // namespace

Device::Device(Options options) : options_(std::move(options)), machine_(diagnose(options_)) {
  std::string faults;
  for (const Finding& finding : machine_.findings) {
    if (!finding.remedy.empty())
      faults += fmt::format("\n  {}: {}; {}", finding.part, finding.state, finding.remedy);
  }
  if (!faults.empty()) fail(ErrorCode::kDevice, "the NPU cannot be used:{}", faults);
}

DeviceInfo Device::info() const {
  return {.kind = DeviceKind::kNpu,
          .name = options_.stands_in() ? "npu-stand-in" : "npu",
          .description = description()};
}

std::string Device::description() const {
  if (options_.stands_in())
    return fmt::format("not an NPU: the tree {}, with {}", options_.root.string(),
                       machine_.runtime.program.string());
  return "XDNA 2 through " + machine_.runtime.name();
}

Support Device::supports(const Program& /*program*/, const Op& /*op*/) const {
  return {true, "the runtime's own"};
}

MemoryNeeds Device::needs(const Program& program, const Limits& limits) const {
  MemoryNeeds memory{.scratch = kRuntimeBytes};
  for (const Tensor* tensor : program.weights) {
    const size_t weights = tensor->matrix.rows * tensor->matrix.columns;
    memory.weights += weights * 5 / 8 + (tensor->name == "token_embd.weight" ? weights * 2 : 0);
  }
  for (const KvCache& cache : program.caches)
    memory.cache += size_t{4} * cache.kv_heads * cache.head_size * limits.context;
  return memory;
}

std::unique_ptr<Executor> Device::load(const Program& /*program*/, const Limits& /*limits*/) {
  refuse_program();
}
double Device::measure_read_bandwidth(size_t /*bytes*/) { refuse_program(); }
size_t Device::available_bytes() const { return available_host_bytes(); }

std::unique_ptr<Engine> Device::start(const Model& model, const PlanOptions& options,
                                      const ProgressFn& progress) const {
  const StateOptions& state = options.state;
  // Lookup is the default, and changes only the speed.
  if (options.speculation.kind > Speculation::Kind::kLookup || !state.cache_folder.empty() ||
      state.prefill_device || !state.provider.empty()) {
    fail(ErrorCode::kUsage,
         "the NPU's runtime gives neither logits nor state, so it has no drafts, no prompt cache "
         "and no hand-off "
         "of prompts");
  }
  if (model.graph.output_width != model.graph.vocabulary) refuse_program();
  const Twin twin = find_twin(machine_.runtime, model.file);
  const Plan plan =
      make_plan(model.graph, *this, {.context = options.context, .cache_type = options.cache_type});
  require_fit(plan, *this);
  if (const size_t locked = plan.memory.weights + kRuntimeBytes; locked > machine_.memlock) {
    fail(ErrorCode::kDevice, "this model needs a memlock limit of {}, and it is {}; {}",
         format_bytes(locked), format_bytes(machine_.memlock), kMemlockRemedy);
  }
  Limits limits = plan.limits;
  if (options.context == 0) limits.context = std::min(limits.context, twin.context);
  log_info(fmt::format("device: {}, {} (the kernels of {})", info().name, description(),
                       printable(twin.tag)));
  log_info(fmt::format(
      "context: {} tokens; the runtime has no min-p, and keeps no prefix between requests",
      limits.context));
  return make_npu_engine(model, machine_, twin, limits, options_.timeout, progress);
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
