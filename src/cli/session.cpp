#include "cli/session.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <set>
#include <sstream>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/progress.h"
#include "gate/gate.h"
#include "hub/settings.h"
#include "npu/device.h"

namespace onebit::cli {
namespace {

std::string product_kernels(const Program& program, const Plan& plan) {
  std::set<std::string> names;
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    if (std::holds_alternative<Linear>(program.nodes[i].op)) names.insert(plan.kernels[i]);
  }
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : "; ") + name;
  return text;
}

// llama.cpp's names too. It takes a list, of which the first that is implemented counts.
Speculation::Kind parse_spec_type(const ModelOptions& options) {
  using enum Speculation::Kind;
  std::istringstream names(options.spec_type);
  for (std::string name; std::getline(names, name, ',');) {
    if (name == "none") return kOff;
    if (name == "lookup" || name.starts_with("ngram-")) return kLookup;
    if (name == "draft" || name == "draft-simple") return kModel;
    if (name == "draft-mtp") return kHead;
  }
  fail(ErrorCode::kUsage,
       "--spec-type '{}' is not implemented; the choices are none, lookup, draft and draft-mtp",
       printable(options.spec_type));
}

void settle_speculation(const ModelOptions& options, const Metadata& metadata,
                        Speculation& speculation) {
  if (!options.draft_model.empty()) speculation.kind = Speculation::Kind::kModel;
  if (!options.spec_type.empty()) speculation.kind = parse_spec_type(options);
  const std::string architecture = metadata.string("general.architecture").value_or("");
  if (speculation.kind == Speculation::Kind::kHead &&
      (!architecture.starts_with("qwen35") ||
       metadata.integer(architecture + ".nextn_predict_layers").value_or(0) == 0)) {
    fail(ErrorCode::kUnsupported,
         "--spec-type draft-mtp needs a qwen35 or qwen35moe model with a head for multi-token "
         "prediction");
  }
  if (speculation.kind != Speculation::Kind::kModel) return;
  if (options.draft_model.empty()) fail(ErrorCode::kUsage, "--spec-type draft needs --model-draft");
  speculation.model_path = local_model_path(options.draft_model);
  build_program(
      open_model_file(speculation.model_path));  // so that one which cannot run is found out here
}

}  // namespace

Model open_model(const ModelOptions& options, PlanOptions& plan, bool hidden_states) {
  ModelFile file = fetch_and_open(options);
  try {
    settle_speculation(options, file.metadata, plan.speculation);
  } catch (const Error& error) {
    if (!options.spec_is_optional) throw;
    log_warning(fmt::format("there will be no speculation, which changes only the speed: {}",
                            error.what()));
    plan.speculation = {};
  }
  if (hidden_states) plan.speculation = {};
  ProgramOptions wanted = program_options(plan);
  wanted.hidden_states = hidden_states;
  return make_model(std::move(file), wanted);
}

ModelFile fetch_and_open(const ModelOptions& options) {
  const auto open = options.device.device == "npu" ? npu::open_model_file : open_model_file;
  return open(local_model_path(options.model), options.tokenizer);
}

std::unique_ptr<Engine> start_engine(const Model& model, Backend& backend,
                                     const PlanOptions& options) {
  if (const auto* npu = dynamic_cast<npu::Device*>(&backend))
    return npu->start(model, options, progress_bar());
  const Plan plan = make_plan(model.graph, backend, options);
  require_fit(plan, backend);
  const int context = plan.limits.context;
  const int trained = model.graph.trained_context;
  std::string reason;
  if (options.context == 0) {
    reason = context == trained ? ", the model's own"
                                : fmt::format(", what fits of the model's {}", trained);
  }
  log_info(fmt::format("device: {}, {} ({})", backend.info().name, backend.info().description,
                       product_kernels(model.graph.program, plan)));
  log_info(fmt::format("context: {} tokens{} ({})", context, reason, itemise(plan.memory)));
  if (plan.limits.expert_bytes > 0) {
    log_info(fmt::format("experts: {}read from the disk as they are needed, through a cache of {}",
                         options.streams_experts ? "" : "they do not fit in memory, so they are ",
                         format_bytes(plan.limits.expert_bytes)));
  }
  if (context > trained) {
    log_warning(fmt::format("the model was trained on {} tokens, and its answers degrade past them",
                            trained));
  }
  const auto prove = [](Backend& device) {
    if (!device.info().proven)
      gate::check_once(device, hub::settings_from_environment().onebit_cache, ONEBIT_VERSION);
  };
  prove(backend);
  if (options.state.prefill_device) prove(*open_device(*options.state.prefill_device));
  return make_engine(model, backend, plan);
}

void require_fit(const Model& model, int context, std::string_view text) {
  if (context == 0) context = model.graph.trained_context;
  if (std::ssize(text) <= context) return;
  const EncodeOptions options{.parse_special = true, .max_tokens = static_cast<size_t>(context)};
  if (model.tokenizer.encode(text, options).size() <= options.max_tokens) return;
  fail(ErrorCode::kBadInput, "the prompt is longer than the context of {} tokens; see -c", context);
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  fail(ErrorCode::kIo, "cannot write to standard output: {}", std::strerror(errno));
}

void log_outcome(const Outcome& outcome) {
  if (outcome.reason == FinishReason::kContext)
    log_warning("the context is full, so the answer is cut short; see -c");
  const std::string cached =
      outcome.cached_tokens > 0 ? fmt::format(" ({} cached)", outcome.cached_tokens) : "";
  const std::string guessed = outcome.drafted_tokens > 0
                                  ? fmt::format(" ({} of {} guesses right)",
                                                outcome.accepted_tokens, outcome.drafted_tokens)
                                  : "";
  log_info(fmt::format("prompt: {} tokens{}, {:.1f} tokens/s; answer: {} tokens, {:.1f} tokens/s{}",
                       outcome.prompt_tokens, cached, outcome.prompt_rate(), outcome.tokens.size(),
                       outcome.generation_rate(), guessed));
}

}  // namespace onebit::cli
