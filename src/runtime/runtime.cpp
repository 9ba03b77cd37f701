#include "runtime/runtime.h"

#include <set>
#include <sstream>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "gate/gate.h"
#include "models/vision/tower.h"
#include "runtime/vision.h"

namespace onebit::runtime {
namespace {

// The least context, and the fewest state checkpoints, to which Runtime::fit halves a plan to save
// memory.
constexpr int kMinChosenContext = 512;
constexpr int kMinCheckpoints = 2;

// Parses --spec-type, and takes llama.cpp's names too. In a comma-separated list, the first name
// that is implemented counts.
Speculation::Kind parse_spec_type(const std::string& list) {
  using enum Speculation::Kind;
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) {
    if (name == "none") return kOff;
    if (name == "lookup" || name.starts_with("ngram-")) return kLookup;
    if (name == "draft" || name == "draft-simple") return kModel;
    if (name == "draft-mtp") return kHead;
  }
  fail(ErrorCode::kUsage,
       "--spec-type '{}' is not implemented; the choices are none, lookup, draft and draft-mtp",
       printable(list));
}

// Throws if the kind of speculation that the options name is unavailable for this model.
Speculation resolve_speculation(const ModelOptions& options, const Platform& platform,
                                const Metadata& metadata) {
  Speculation speculation = options.plan.speculation;
  if (!options.draft_model.empty()) speculation.kind = Speculation::Kind::kModel;
  if (!options.spec_type.empty()) speculation.kind = parse_spec_type(options.spec_type);
  if (speculation.kind == Speculation::Kind::kHead && !has_drafting_head(metadata)) {
    fail(ErrorCode::kUnsupported,
         "--spec-type draft-mtp needs a qwen35 or qwen35moe model with a head for multi-token "
         "prediction");
  }
  if (speculation.kind != Speculation::Kind::kModel) return speculation;
  if (options.draft_model.empty()) fail(ErrorCode::kUsage, "--spec-type draft needs --model-draft");
  speculation.model_path = platform.resolve(options.draft_model);
  build_program(open_model_file(speculation.model_path));  // throws if the draft model cannot run
  return speculation;
}

// -ngl 0 means the CPU, whatever --device says.
bool uses_npu(const DeviceOptions& options, const Platform& platform) {
  return options.device == "npu" && options.gpu_layers != "0" && platform.open_npu;
}

// Builds the model's compute graph. It first sets `plan.speculation`, on which the graph depends.
Model build_model(ModelFile file, const ModelOptions& options, const Platform& platform,
                  PlanOptions& plan) {
  try {
    plan.speculation = resolve_speculation(options, platform, file.metadata);
  } catch (const Error& error) {
    if (!options.spec_is_optional) throw;
    log_warning(fmt::format("there will be no speculation, which changes only the speed: {}",
                            error.what()));
    plan.speculation = {};
  }
  if (options.hidden_states) plan.speculation = {};
  ProgramOptions program = program_options(plan);
  program.hidden_states = options.hidden_states;
  if (!options.adapters.empty() && uses_npu(options.device, platform))
    fail(ErrorCode::kUnsupported,
         "the NPU's runtime takes no LoRA adapters; use --device cpu or gpu");
  if (uses_npu(options.device, platform)) {
    program.why_no_images = "the NPU's runtime is given no images; use --device cpu or gpu";
  } else if (options.vision.wanted && !options.hidden_states) {
    open_vision(file, options.vision, program);
  }
  return make_model(std::move(file), program, options.adapters);
}

// Logs the device with the matmul kernels that it will use, and the context with its memory.
void log_plan(const ModelProgram& graph, const DeviceInfo& device, const Plan& plan,
              bool context_was_given) {
  std::set<std::string> matmul_kernels;
  for (size_t i = 0; i < graph.program.nodes.size(); ++i) {
    if (std::holds_alternative<Linear>(graph.program.nodes[i].op))
      matmul_kernels.insert(plan.kernels[i]);
  }
  std::string kernels;
  for (const std::string& name : matmul_kernels) kernels += (kernels.empty() ? "" : "; ") + name;
  log_info(fmt::format("device: {}, {} ({})", device.name, device.description, kernels));

  const int context = plan.limits.context;
  std::string reason;
  if (!context_was_given) {
    reason = context == graph.trained_context
                 ? ", the model's own"
                 : fmt::format(", what fits of the model's {}", graph.trained_context);
  }
  log_info(fmt::format("context: {} tokens{} ({})", context, reason, itemise(plan.memory)));
}

// The CPU or a GPU.
class BackendDevice final : public Device {
 public:
  BackendDevice(const DeviceOptions& options, Platform platform)
      : backend_(open_device(options)), platform_(std::move(platform)) {}

  DeviceInfo info() const override { return backend_->info(); }
  Backend* backend() override { return backend_.get(); }
  Plan plan(const ModelProgram& graph, const PlanOptions& options) const override {
    return make_plan(graph, *backend_, options);
  }

  std::unique_ptr<Engine> load(const Model& model, const PlanOptions& options) override {
    const Plan planned = plan(model.graph, options);
    require_fit(planned, info());
    if (platform_.logs_plan) log_plan(model.graph, info(), planned, options.context > 0);
    if (planned.limits.expert_bytes > 0) {
      log_info(
          fmt::format("experts: {}read from the disk as they are needed, through a cache of {}",
                      options.streams_experts ? "" : "they do not fit in memory, so they are ",
                      format_bytes(planned.limits.expert_bytes)));
    }
    if (const int trained = model.graph.trained_context; planned.limits.context > trained) {
      log_warning(fmt::format(
          "the model was trained on {} tokens, and its answers degrade past them", trained));
    }
    for (size_t i = 0; platform_.logs_plan && i < model.adapters.size(); ++i) {
      const LoraOption& adapter = model.adapters[i];
      log_info(fmt::format("LoRA adapter {}: {}, at scale {}", i, adapter.path, adapter.scale));
    }
    if (!planned.why_no_images.empty()) {
      log_warning("the model reads only text, since " + planned.why_no_images);
    } else if (platform_.logs_plan && model.graph.vision) {
      log_info("vision tower: " + printable(model.graph.vision->file.path, 400));
    }
    check_if_untried(*backend_);
    if (options.state.prefill_device) check_if_untried(*open_device(*options.state.prefill_device));
    return make_engine(model, *backend_, planned);
  }

 private:
  // A kind of device that no release has run on must first match the CPU reference.
  void check_if_untried(Backend& device) const {
    if (!device.info().proven) gate::check_once(device, platform_.gate_cache(), ONEBIT_VERSION);
  }

  const std::unique_ptr<Backend> backend_;
  const Platform platform_;
};

}  // namespace

ModelFile open_file(const ModelOptions& options, const Platform& platform) {
  const std::string path = platform.resolve(options.model);
  return uses_npu(options.device, platform) ? platform.open_file_for_npu(path, options.tokenizer)
                                            : open_model_file(path, options.tokenizer);
}

Runtime::Runtime(const ModelOptions& options, const Platform& platform,
                 std::optional<ModelFile> file)
    : plan_options(options.plan),
      device_(uses_npu(options.device, platform)
                  ? platform.open_npu()
                  : std::make_unique<BackendDevice>(options.device, platform)),
      model_(build_model(file ? std::move(*file) : open_file(options, platform), options, platform,
                         plan_options)) {}

// To meet the memory ceiling it halves the number of state checkpoints (saved states for prefix
// reuse) before the context, since they affect only speed.
Plan Runtime::fit(const Ceilings& ceilings) {
  const bool context_is_open = plan_options.context == 0;
  for (;;) {
    Plan planned = plan();
    const int context = planned.limits.context;
    if (context_is_open && ceilings.context > 0 && context > ceilings.context) {
      plan_options.context = ceilings.context;
      continue;
    }
    plan_options.context = context;
    plan_options.checkpoints = planned.checkpoints;
    const bool too_large = planned.memory.total() > ceilings.memory;
    if (too_large && planned.checkpoints >= 2 * kMinCheckpoints) {
      plan_options.checkpoints = planned.checkpoints / 2;
    } else if (too_large && context_is_open && context >= 2 * kMinChosenContext) {
      plan_options.context = context / 2;
    } else {
      require_fit(planned, device());
      return planned;
    }
  }
}

void Runtime::require_prompt_fits(std::string_view text) const {
  const int context =
      plan_options.context > 0 ? plan_options.context : model_.graph.trained_context;
  if (std::ssize(text) <= context) return;
  const EncodeOptions options{.parse_special = true, .max_tokens = static_cast<size_t>(context)};
  if (model_.tokenizer.encode(text, options).size() <= options.max_tokens) return;
  fail(ErrorCode::kBadInput, "the prompt is longer than the context of {} tokens; see -c", context);
}

}  // namespace onebit::runtime
