#include "engine/plan.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"
#include "cache/scheduler.h"
#include "engine/model.h"

namespace onebit {
namespace {

constexpr int kLeastChosenContext = 512;
constexpr int kLeastOutputs = 32;  // so that a prompt whose every logit is wanted still goes in chunks
constexpr size_t kCheckpointBytes = size_t{2} << 30;
constexpr int kCheckpointsPerSequence = 4;

std::vector<std::string> place(const Program& program, const Backend& backend) {
  std::vector<std::string> kernels;
  for (const Node& node : program.nodes) {
    Support support = backend.supports(program, node.op);
    if (!support.supported) {
      std::string what(op_name(node.op));
      if (const WeightId id = op_main_weight(node.op); id != kNone) {
        const Tensor& tensor = *program.weights[id];
        what += fmt::format(" with {} ({})", tensor.name, type_info(tensor.matrix.type).name);
      }
      if (node.layer != kNone) what += fmt::format(" in layer {}", node.layer);
      fail(ErrorCode::kUnsupported, "the {} cannot run {}: {}", backend.device(), what, support.text);
    }
    kernels.push_back(std::move(support.text));
  }
  return kernels;
}

// Drafts pay while few sequences run, so those share the room for one or two.
int guessed_rows(const PlanOptions& options) {
  return options.speculation.kind == Speculation::Kind::kOff
             ? 0
             : options.speculation.most * std::min(options.sequences, 2);
}

void check_positions(const Program& program, int context) {
  for (const Node& node : program.nodes) {
    const auto* embed = std::get_if<Embed>(&node.op);
    if (embed == nullptr || embed->index != Embed::Index::kPosition) continue;
    if (const int64_t positions = program.weights[embed->table]->matrix.rows; context > positions) {
      fail(ErrorCode::kUsage, "a context of {} tokens was asked for, but the model has only {} positions", context,
           positions);
    }
  }
}

// Sizes the pools for a context, with that many checkpoints beside the running sequences.
Limits limits_for(const Program& program, int context, int checkpoints, const Backend& backend,
                  const PlanOptions& options) {
  const bool causal = is_causal(program);
  int tokens = std::max(context, options.cache_tokens);
  const int wanted_rows = options.batch_rows > 0 ? options.batch_rows : backend.preferred_rows();
  int rows = std::max(std::min(wanted_rows, tokens), options.sequences + guessed_rows(options));
  if (!causal) {  // each input is read whole, and holds its pages for that step only
    rows = std::max({context, wanted_rows, options.sequences});
    tokens = rows + options.sequences * kPageTokens;
  }
  Limits limits{
      .rows = rows,
      .outputs = causal ? std::min(rows, std::max(options.sequences + guessed_rows(options), kLeastOutputs)) : rows,
      .sequences = options.sequences,
      .context = context,
      .pages = ceil_div(tokens, kPageTokens),
      .cache_type = options.cache_type};
  if (!program.states.empty())
    limits.slots = options.sequences + std::min(guessed_rows(options), kGuessSlots) + checkpoints;
  if (const int window = widest_window(program); window > 0) {
    const int64_t each = ceil_div(std::min(window, context), kPageTokens) + 2;
    const int64_t wanted = each * (options.sequences + checkpoints) + ceil_div(rows, kPageTokens);
    limits.window_pages = static_cast<int>(std::min<int64_t>(wanted, limits.pages));
  }
  return limits;
}

// The model's, and those of its draft model if it has one.
MemoryNeeds needs_at(const Program& program, int context, int checkpoints, const Backend& backend,
                     const PlanOptions& options, const Model* draft) {
  const MemoryNeeds own = backend.needs(program, limits_for(program, context, checkpoints, backend, options));
  if (draft == nullptr) return own;
  const MemoryNeeds more = needs_at(draft->graph.program, context, 0, backend, options, nullptr);
  return {own.weights + more.weights, own.cache + more.cache, own.scratch + more.scratch};
}

// As many as kCheckpointBytes and half of the spare memory hold.
int choose_checkpoints(const Program& program, int context, const Backend& backend, const PlanOptions& options,
                       const Plan& plan) {
  if (options.checkpoints) return *options.checkpoints;
  if (program.states.empty() && widest_window(program) == 0) return 0;
  const auto total = [&](int count) {
    return needs_at(program, context, count, backend, options, plan.draft.get()).total();
  };
  const size_t bare = total(0);
  const size_t budget = std::min(kCheckpointBytes, (plan.available - std::min(plan.available, bare)) / 2);
  const size_t each = std::max<size_t>(1, total(1) - bare);
  return static_cast<int>(std::min<size_t>(budget / each, kCheckpointsPerSequence * (options.sequences + size_t{1})));
}

// The model's whole context if that leaves a tenth of the memory free, else the most that does in steps of 512 tokens.
int choose_context(const ModelProgram& model, const Backend& backend, const PlanOptions& options, const Plan& plan) {
  const auto fits = [&](int context) {
    const int checkpoints = options.checkpoints.value_or(kCheckpointsPerSequence);
    return needs_at(model.program, context, checkpoints, backend, options, plan.draft.get()).total() <=
           plan.available / 10 * 9;
  };
  if (model.trained_context <= kLeastChosenContext || fits(model.trained_context)) return model.trained_context;
  int least = 1;
  for (int most = model.trained_context / kLeastChosenContext; least < most;) {
    const int middle = (least + most + 1) / 2;
    if (fits(middle * kLeastChosenContext)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least * kLeastChosenContext;
}

}  // namespace

Plan make_plan(const ModelProgram& model, const Backend& backend, const PlanOptions& options) {
  if (!backend.supports_cache(options.cache_type)) {
    fail(ErrorCode::kUnsupported, "the {} ({}) has no 8-bit cache", backend.device(), backend.description());
  }
  Plan plan{.available = backend.available_bytes(), .kernels = place(model.program, backend)};
  plan.speculation = options.speculation;
  plan.state = options.state;
  if (options.speculation.kind == Speculation::Kind::kHead && model.program.draft_start == kNone) {
    fail(ErrorCode::kUnsupported, "--spec-type draft-mtp needs a model with a head for multi-token prediction");
  }
  if (options.speculation.kind == Speculation::Kind::kModel) {
    plan.draft = std::make_shared<Model>(
        make_model(open_model_file(options.speculation.model_path), {.context = options.context}));
    place(plan.draft->graph.program, backend);
  }
  const int context = options.context > 0 ? options.context : choose_context(model, backend, options, plan);
  check_positions(model.program, context);
  plan.checkpoints = choose_checkpoints(model.program, context, backend, options, plan);
  plan.limits = limits_for(model.program, context, plan.checkpoints, backend, options);
  if (plan.draft) plan.draft_limits = limits_for(plan.draft->graph.program, context, 0, backend, options);
  plan.memory = needs_at(model.program, context, plan.checkpoints, backend, options, plan.draft.get());
  return plan;
}

ProgramOptions program_options(const PlanOptions& options) {
  ProgramOptions made;
  made.context = options.context;
  return made;
}

std::string itemise(const MemoryNeeds& memory) {
  return fmt::format("weights {} + cache {} + scratch {} = {}", format_bytes(memory.weights),
                     format_bytes(memory.cache), format_bytes(memory.scratch), format_bytes(memory.total()));
}

void require_fit(const Plan& plan, const Backend& backend) {
  if (plan.fits()) return;
  const bool weights_fit = plan.memory.weights < plan.available && plan.limits.context > kLeastChosenContext;
  fail(ErrorCode::kOutOfMemory,
       "the model does not fit on the {} with a context of {} tokens: {}, but {} is free; try {}{}", backend.device(),
       plan.limits.context, itemise(plan.memory), format_bytes(plan.available),
       weights_fit ? "a smaller -c" : "a smaller model", backend.device() == "cpu" ? "" : ", or --device cpu");
}

}  // namespace onebit
